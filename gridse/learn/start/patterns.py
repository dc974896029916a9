"""What many series have in common. The work grows in proportion to the series, once they outnumber the snapshots."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

# The largest eigenvalue of pure noise (Marchenko and Pastur) gets this margin for heavy tails.
EDGE_MARGIN = 1.1
# Gaps start from a line between their neighbours in time, and are then filled from so many patterns in turn. With all
# of them at once, that line's error over a long gap would be a pattern itself, and stay.
FILLING_PATTERNS = (2, 6, None)
# A meter that lacks this much more than the usual one would make a pattern of its gaps. It is regressed on the others',
# with at least so many readings for each.
THIN_SHARE, LEAST_PER_PATTERN = 0.1, 20
# Enough rows for a fast product, in some tens of megabytes.
DISTANCE_ROWS = 256


@dataclass(frozen=True)
class Patterns:
    """The principal components that stand out of even noise, the strongest first."""

    vectors: np.ndarray
    """Orthonormal, shape (series, patterns)."""
    variances: np.ndarray
    noise_variance: float

    @classmethod
    def of(cls, series: np.ndarray, *, least: int = 0) -> "Patterns":
        """From series without a mean, shape (series, snapshots). The `least` strongest count even if they are weak."""
        count, snapshots = series.shape
        is_wide = count <= snapshots
        squares, vectors = _eigen(series if is_wide else series.T)
        variances = squares.astype(float) / snapshots
        # The noise if 0, 1, 2, ... patterns are strong. One direction is taken to have been removed as the common one.
        directions = np.maximum(count - 1 - np.arange(len(variances)), 1)
        noises = np.maximum(variances[::-1].cumsum()[::-1] / directions, np.finfo(float).eps)
        is_noise = variances <= EDGE_MARGIN * (1 + np.sqrt(count / snapshots)) ** 2 * noises
        is_noise[min(count - 1, snapshots) // 2 :] = True
        is_noise[: min(least, len(variances) - 1)] = False
        strong = int(is_noise.argmax())
        vectors = vectors[:, :strong]
        if not is_wide:
            vectors = unit(series @ vectors)
        return cls(np.ascontiguousarray(vectors), variances[:strong], float(noises[strong]))

    @property
    def excess_variances(self) -> np.ndarray:
        """Beyond the noise."""
        return np.maximum(self.variances - self.noise_variance, 0)


def principal_times(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of squares and the orthonormal courses in time of all principal components, the strongest first."""
    is_wide = len(series) <= series.shape[1]
    squares, vectors = _eigen(series if is_wide else series.T)
    is_real = squares > 100 * np.finfo(series.dtype).eps * squares.max(initial=0)
    return squares[is_real], unit(series.T @ vectors[:, is_real]) if is_wide else vectors[:, is_real]


def _eigen(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the rows' products, the largest first."""
    squares, vectors = eigh(rows @ rows.T, driver="evd", overwrite_a=True, check_finite=False)
    return np.maximum(squares[::-1], 0), np.ascontiguousarray(vectors[:, ::-1])


def distances(points: np.ndarray) -> np.ndarray:
    """Between all pairs of rows, as scipy's `pdist` gives them, but many times faster in many dimensions."""
    points = points.astype(float)
    squares = np.vecdot(points, points)
    found = np.empty(len(points) * (len(points) - 1) // 2)
    end = 0
    for start in range(0, len(points), DISTANCE_ROWS):
        rows = slice(start, start + DISTANCE_ROWS)
        block = squares[rows, None] + squares[start:] - 2 * points[rows] @ points[start:].T
        pairs = block[np.arange(len(block))[:, None] < np.arange(block.shape[1])]
        found[end : end + len(pairs)] = np.sqrt(np.maximum(pairs, 0))
        end += len(pairs)
    return found


def fill_gaps(values: np.ndarray, std: np.ndarray) -> None:
    """Put in each gap what the other meters say of it. `values` is shaped (meters, snapshots), and is changed."""
    gaps = ~np.isfinite(values)
    if not gaps.any():
        return
    times = np.arange(values.shape[1])
    for row, gap in zip(values, gaps, strict=True):
        row[gap] = np.interp(times[gap], times[~gap], row[~gap])
    is_thin = gaps.mean(axis=1) > np.median(gaps.mean(axis=1)) + THIN_SHARE
    for most in FILLING_PATTERNS:
        mean = values.mean(axis=1, keepdims=True)
        scaled = (values - mean) * (~is_thin / std)[:, None].astype(values.dtype)
        vectors = Patterns.of(scaled).vectors[:, :most]
        scores = vectors.T @ scaled
        np.copyto(values, (std[:, None] * vectors).astype(values.dtype) @ scores + mean, where=gaps)
    regressors = np.vstack([np.ones(len(times)), scores]).T
    for meter in np.flatnonzero(is_thin).tolist():
        gap = gaps[meter]
        few = regressors[:, : 1 + (~gap).sum() // LEAST_PER_PATTERN]
        values[meter, gap] = few[gap] @ np.linalg.lstsq(few[~gap], values[meter, ~gap])[0]


def basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span these."""
    vectors, sizes, _ = np.linalg.svd(unit(columns), full_matrices=False)
    return vectors[:, sizes > 1e-9]


def without(known: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What some orthonormal columns leave of others."""
    return columns - known @ (known.T @ columns)


def unit(columns: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
    """Each column with length one, or zero where only rounding errors are left of what it was `before`."""
    lengths = np.sqrt(dots(columns, columns))
    least = 0 if before is None else np.finfo(columns.dtype).eps ** 0.6 * np.sqrt(dots(before, before))
    return columns / np.where(lengths > least, lengths, np.inf)


def dots(columns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The product of each column with its counterpart."""
    return np.einsum("ij,ij->j", columns, others)
