"""The few operations on arrays that several parts of the model share."""

import math

import numpy as np


def row_chunks(rows: int, columns: int, cells: int) -> list[slice]:
    """Runs of rows that each hold about this many cells."""
    size = 1 + cells // columns
    return [slice(start, start + size) for start in range(0, rows, size)]


def wrapped(angle_rad: np.ndarray) -> np.ndarray:
    """The same angle, from -pi to pi."""
    return angle_rad - 2 * math.pi * np.rint(angle_rad / (2 * math.pi))


def runs(rows: np.ndarray) -> list[np.ndarray]:
    """Some rising rows, split wherever one is skipped."""
    return np.split(rows, 1 + np.flatnonzero(np.diff(rows) > 1))
