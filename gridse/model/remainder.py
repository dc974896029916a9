"""What moves many voltages together, beyond the loads and the taps."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Remainder:
    """A few directions, each with a size of unit variance that is estimated afresh in every snapshot."""

    warming: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """For each direction, the share by which it raises every conductor's resistance, as the weather does."""
    steps: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """The share by which it raises the voltage across each branch, away from the source; (directions, branches)."""
