"""The options that all experiments take."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import torch

Value = TypeVar("Value")


@dataclass(frozen=True)
class Options:
    """`steps` and `samples` replace what `size` would choose."""

    size: Literal["quick", "default", "full"] = "default"
    seeds: int = 3
    steps: int | None = None
    samples: int | None = None
    data: Path | None = None
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def pick(self, quick: Value, default: Value, full: Value) -> Value:
        """The value for this size."""
        return {"quick": quick, "default": default, "full": full}[self.size]

    def step_count(self, quick: int, default: int, full: int) -> int:
        """How many steps each network trains for."""
        return self.steps or self.pick(quick, default, full)

    def sample_count(self, quick: int, default: int, full: int) -> int:
        """How much training data there is."""
        return self.samples or self.pick(quick, default, full)
