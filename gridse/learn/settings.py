"""The options of training."""

import math
from dataclasses import dataclass

from gridse.errors import InputError

USUAL_STEPS = 2000


@dataclass(frozen=True)
class Settings:
    """How the DipDNN is built and trained. The defaults serve every feeder that we tried."""

    steps: int | None = None
    """By default 2,000."""
    rate: float = 4e-2
    blocks: int = 3
    slope: float | None = None
    """The paper's fixed Leaky ReLU slope; by default each unit learns its own."""
    penalty: float | None = None
    """The weight of the inverse-weight penalty: by default none, since tied training keeps the inverse tame."""
    seed: int = 0
    width: int = 32
    """How many directions of the voltages its layers act on, at most."""

    def __post_init__(self) -> None:
        rules = {
            "steps must be from 1 to 1,000,000": self.steps is None or 1 <= self.steps <= 1_000_000,
            "rate must be positive": 0 < self.rate < math.inf,
            "blocks must be from 1 to 32": 1 <= self.blocks <= 32,
            "slope must be from 0.05 to 20": self.slope is None or 0.05 <= self.slope <= 20,
            "penalty must not be negative": self.penalty is None or 0 <= self.penalty < math.inf,
            "width must be from 1 to 1,024": 1 <= self.width <= 1024,
            "seed must be from 0 to 2^63 - 1": 0 <= self.seed < 2**63,
        }
        if not all(rules.values()):
            raise InputError(*(rule for rule, holds in rules.items() if not holds))
