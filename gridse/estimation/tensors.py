"""The base of the model's parts, and the few tensor operations that several of them share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

DUST = 1e-18


@dataclass(frozen=True, eq=False)
class Tensors:
    """A record whose fields are all tensors, so that it can be moved, sliced and stored as one."""

    def tensors(self) -> dict[str, Tensor]:
        """The fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device, dtype: torch.dtype = torch.float64) -> Self:
        """The same on another device, or with real numbers of another precision."""
        moved = {k: v.to(device, dtype if v.is_floating_point() else v.dtype) for k, v in self.tensors().items()}
        if dtype == torch.float32:
            # Rounding dust would give denormal products, which are many times slower.
            moved = {k: v * (v.abs() > DUST) if v.is_floating_point() else v for k, v in moved.items()}
        return replace(self, **moved)

    def rows(self, which: Tensor | slice) -> Self:
        """Some rows of every field."""
        if isinstance(which, Tensor) and which.dtype == torch.long:  # far quicker than indexing
            return replace(self, **{name: tensor.index_select(0, which) for name, tensor in self.tensors().items()})
        return replace(self, **{name: tensor[which] for name, tensor in self.tensors().items()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of several records, one after another."""
        if len(parts) == 1:
            return parts[0]
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0].tensors()})

    def put(self, which: Tensor | slice, other: Self) -> None:
        """Overwrite some rows of every field."""
        for name, tensor in self.tensors().items():
            tensor[which] = getattr(other, name)


@dataclass(frozen=True, eq=False)
class Readings(Tensors):
    """Readings of the inputs and of the outputs, with their variances. NaN is a reading that is absent."""

    x: Tensor
    x_variance: Tensor
    y: Tensor
    y_variance: Tensor


def row_chunks(rows: int, columns: int, cells: int) -> list[slice]:
    """Runs of rows that each hold about this many cells."""
    size = 1 + cells // columns
    return [slice(start, start + size) for start in range(0, rows, size)]


def wrapped(angle_rad: Tensor) -> Tensor:
    """The same angle, from -pi to pi."""
    return torch.add(angle_rad, (angle_rad / (2 * math.pi)).round_(), alpha=-2 * math.pi)


def column_means(values: Tensor, default: float = 0.0) -> Tensor:
    """The mean of each column's present values."""
    return values.nanmean(dim=0).nan_to_num(default)
