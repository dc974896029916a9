"""Users' arrays, and what is asked of an inversion."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

Box = tuple[Any, Any]
Regulariser = Callable[[Tensor], Tensor]
"""From designs, shape (rows, inputs), to a cost for each."""


def as_rows(values: Any, like: Tensor, name: str) -> Tensor:
    """A table as wide as the vector `like`, on its device and at its precision. A vector is one row, or one column."""
    rows = (values.detach() if isinstance(values, Tensor) else torch.tensor(np.array(values, dtype=float))).to(like)
    rows = rows.reshape(-1, 1) if rows.ndim < 2 and len(like) == 1 else torch.atleast_2d(rows)
    if rows.ndim != 2 or rows.shape[1] != len(like) or not len(rows):
        raise ValueError(f"{name} must have the shape (rows, {len(like)}), not {tuple(rows.shape)}")
    if rows.isinf().any():
        raise ValueError(f"{name} must not be infinite")
    return rows


@dataclass(frozen=True)
class Goals:
    """The wanted outputs, NaN where any will do, and the inputs to hold, NaN where they are free."""

    targets: Tensor
    fixed: Tensor

    @classmethod
    def of(cls, targets: Any, fixed: Any, x_like: Tensor, y_like: Tensor) -> "Goals":
        """Check users' arrays. One row of `fixed` serves for all targets."""
        targets = as_rows(targets, y_like, "targets")
        fixed = as_rows(x_like * math.nan if fixed is None else fixed, x_like, "fixed")
        if len(fixed) not in (1, len(targets)):
            raise ValueError(f"fixed has {len(fixed)} rows, but there are {len(targets)} targets")
        if targets.isnan().all(dim=1).any():
            raise ValueError("a target that is all NaN asks for nothing")
        return cls(targets, fixed.expand(len(targets), -1))

    def rows(self, which: Tensor | slice) -> "Goals":
        """Some of them."""
        return Goals(self.targets[which], self.fixed[which])

    def held(self, x: Tensor) -> Tensor:
        """Designs with the fixed inputs put in."""
        return torch.where(self.fixed.isnan(), x, self.fixed)

    def misfit(self, y: Tensor) -> Tensor:
        """Each row's mean squared error in the wanted outputs."""
        is_wanted = ~self.targets.isnan()
        return ((y - self.targets.nan_to_num(0.0)) * is_wanted).square().sum(dim=-1) / is_wanted.sum(dim=-1)


@dataclass(frozen=True)
class Designs:
    """One design for each target."""

    x: Tensor
    surrogate_error: Tensor
    """The misfit that the surrogate expects, which may be far below the real one."""
    status: Sequence[str] = field(default_factory=list)
    """The solver's word on each, from methods that have one."""
