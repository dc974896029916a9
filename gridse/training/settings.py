"""The options of training."""

import math
from dataclasses import dataclass, replace

from gridse.errors import InputError

USUAL_STEPS, USUAL_PENALTY = 3000, 1e-2
# Training does less of several things on a feeder with more inputs than this.
WIDE_INPUTS = 400


@dataclass(frozen=True)
class Settings:
    """How the DipDNN is built and trained. The defaults serve every feeder that we tried."""

    steps: int | None = None
    """By default 3,000, and fewer on feeders of over 200 loads, whose steps cost far more."""
    rate: float = 4e-2
    blocks: int = 3
    slope: float | None = None
    """The paper's fixed Leaky ReLU slope; by default each unit learns its own."""
    penalty: float | None = None
    """The weight of the inverse-weight penalty: by default 0.01, and none above 200 loads, where it is dear."""
    seed: int = 0

    def __post_init__(self) -> None:
        rules = {
            "steps must be from 1 to 1,000,000": self.steps is None or 1 <= self.steps <= 1_000_000,
            "rate must be positive": 0 < self.rate < math.inf,
            "blocks must be from 1 to 32": 1 <= self.blocks <= 32,
            "slope must be from 0.05 to 20": self.slope is None or 0.05 <= self.slope <= 20,
            "penalty must not be negative": self.penalty is None or 0 <= self.penalty < math.inf,
            "seed must be from 0 to 2^63 - 1": 0 <= self.seed < 2**63,
        }
        if not all(rules.values()):
            raise InputError(*(rule for rule, holds in rules.items() if not holds))

    def for_inputs(self, inputs: int) -> "Settings":
        """With the defaults settled for a network of this width."""
        steps = self.steps or round(USUAL_STEPS * min(1, WIDE_INPUTS / inputs) ** 2)
        penalty = USUAL_PENALTY * (inputs <= WIDE_INPUTS) if self.penalty is None else self.penalty
        return replace(self, steps=steps, penalty=penalty)
