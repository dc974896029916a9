"""The few tensor records and operations that several parts of the model share."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Readings:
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
