"""What the training history covered."""

from dataclasses import dataclass

import torch
from torch import Tensor

DISTANCE_QUANTILE = 0.997
MARGIN = 1.1
LEAST_REACH_PU = 0.005
# A history of this many days has shown about half the range that its own weather and habits will bring.
HALF_RANGE_DAYS = 6.0


@dataclass(frozen=True, eq=False)
class Envelope:
    """The range of each voltage, and the largest usual distance of the inputs from their mean."""

    centre: Tensor
    reach: Tensor
    distance: Tensor

    @classmethod
    def of(cls, voltages: Tensor, distance: Tensor, is_validation: Tensor, days: float) -> "Envelope":
        """From the estimates of a history. Under 1% of its validation snapshots fall outside."""
        low, high = voltages.aminmax(dim=0)
        limit = max(
            part.quantile(DISTANCE_QUANTILE, interpolation="higher") for part in (distance, distance[is_validation])
        )
        unseen = 1 + HALF_RANGE_DAYS / days
        reach = (MARGIN * unseen * (high - low) / 2).clamp_min(LEAST_REACH_PU)
        return cls((low + high) / 2, reach, MARGIN * unseen**2 * limit)

    def excludes(self, voltages: Tensor, distance: Tensor) -> Tensor:
        """Which snapshots lie outside."""
        beyond = (voltages - self.centre).abs_().sub_(self.reach).amax(dim=1)
        return torch.logical_or(beyond > 0, distance > self.distance)
