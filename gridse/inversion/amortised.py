"""What the methods with an inverse network share: how a goal enters that network."""

import torch
from torch import Tensor

from gridse.inversion.arrays import Goals
from gridse.inversion.ensemble import Ensemble
from gridse.inversion.surrogate import Surrogate


class Conditions:
    """Standardised targets and fixed inputs, for goals like those that a network was trained on."""

    def __init__(self, surrogate: Ensemble | Surrogate, examples: Goals) -> None:
        self.centre = torch.cat([surrogate.y_centre, surrogate.x_centre])
        self.scale = torch.cat([surrogate.y_scale, surrogate.x_scale])
        is_given = ~self._values(examples).isnan()
        self.sometimes, self.always = is_given.any(dim=0), is_given.all(dim=0)
        self._used, self._flagged = (torch.nonzero(m)[:, 0] for m in (self.sometimes, self.sometimes & ~self.always))
        self.width = len(self._used) + len(self._flagged)

    def __call__(self, goals: Goals) -> Tensor:
        """A column that is given only in some goals has a flag beside it."""
        values = (self._values(goals) - self.centre) / self.scale
        return torch.cat([values[:, self._used].nan_to_num(0.0), values[:, self._flagged].isnan()], dim=1)

    def check(self, goals: Goals) -> None:
        """Refuse goals of a kind that training never showed."""
        is_given = ~self._values(goals).isnan()
        if (is_given & ~self.sometimes).any() or (~is_given & self.always).any():
            raise ValueError("the network was trained with other outputs masked, or other inputs fixed")

    @staticmethod
    def _values(goals: Goals) -> Tensor:
        return torch.cat([goals.targets, goals.fixed], dim=1)


def parted(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Row numbers for validation, and for training."""
    if count < 10:
        raise ValueError(f"an inverse network needs at least 10 examples, not {count}")
    checked, rest = torch.randperm(count).to(device).tensor_split([min(count // 10, 500)])
    return checked, rest
