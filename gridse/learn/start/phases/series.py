"""The readings, less what all phases share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridse.learn.start.graph.voltmeters import Voltmeters, strong_patterns

# The loads' common factors are told from single loads only where there are this many loads for each.
LOADS_PER_FACTOR = 10
# The daily curve, the sun, and their variants. More would take away what single loads show.
MOST_FACTORS = 8
# Fewer readings than a day of hours show nothing.
LEAST_SNAPSHOTS = 24


@dataclass(frozen=True)
class Series:
    """All are shaped (snapshots, columns), and have no mean."""

    s_mva: np.ndarray
    """Without the common factors."""
    factors: np.ndarray
    """Orthonormal: a constant, and the likes of the daily curve and the sun."""
    swings: np.ndarray
    """Of ln|V|, of length one or else zero, without the factors, the feeder's level and the meter's own load."""
    common: np.ndarray
    """Orthonormal: the factors, and the feeder's level and whole load."""

    @classmethod
    def of(cls, vm_pu: np.ndarray, s_mva: np.ndarray, sources: np.ndarray) -> "Series":
        """A source's own swings are left out, since they are the same on every phase."""
        snapshots, count = s_mva.shape
        factors = _factors(s_mva)
        s_mva = without(factors, s_mva)
        is_read = np.isfinite(vm_pu).sum(axis=0) >= LEAST_SNAPSHOTS
        meters, levels = Voltmeters.read(np.log(vm_pu), np.ones(count), is_read), np.zeros((snapshots, count))
        levels[:, meters.columns] = meters.values.T
        total_mva = s_mva.sum(axis=1)
        shared = [levels.sum(axis=1), levels[:, sources].sum(axis=1), total_mva.real, total_mva.imag]
        common = basis(np.column_stack([factors, *shared]))
        levels[:, sources] = 0
        swings, own_p = without(common, levels), unit(without(common, s_mva.real), s_mva.real)
        own_q = without(common, s_mva.imag)
        for own in (own_p, unit(own_q - own_p * dots(own_p, own_q), s_mva.imag)):
            swings -= own * dots(own, swings)
        return cls(s_mva, factors, unit(swings, levels), common)

    @cached_property
    def correlations(self) -> np.ndarray:
        """Between the swings."""
        return self.swings.T @ self.swings

    @cached_property
    def patterns(self) -> np.ndarray:
        """The swings' strong patterns, the strongest last. Three phases make at least two."""
        variances, patterns = np.linalg.eigh(self.correlations)
        count = max(len(strong_patterns(self.correlations, len(self.swings))[1]), 2)
        return patterns[:, -count:] * np.sqrt(np.maximum(variances[-count:], 0))

    @cached_property
    def directions(self) -> np.ndarray:
        """Each meter's patterns, with length one."""
        return unit(self.patterns.T, self.patterns.T).T

    @cached_property
    def kinship(self) -> np.ndarray:
        """The correlations without their noise."""
        return self.patterns @ self.patterns.T


def _factors(s_mva: np.ndarray) -> np.ndarray:
    parts = s_mva.real
    parts = unit(parts - parts.mean(axis=0), parts)
    parts, ones = parts[:, parts.any(axis=0)], np.ones((len(s_mva), 1))
    most = min(min(parts.shape) // LOADS_PER_FACTOR, MOST_FACTORS)
    if not most:
        return basis(ones)
    patterns = parts @ strong_patterns(parts.T @ parts, len(parts))[0][:, ::-1][:, :most]
    # Losses go with the square of the load.
    return basis(np.hstack([ones, patterns, patterns[:, :1] ** 2]))


def basis(series: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span these."""
    vectors, sizes, _ = np.linalg.svd(unit(series, series), full_matrices=False)
    return vectors[:, sizes > 1e-9]


def without(known: np.ndarray, series: np.ndarray) -> np.ndarray:
    """What some orthonormal series leave of others."""
    return series - known @ (known.T @ series)


def unit(series: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Of length one, or zero where only rounding errors are left of what was there before."""
    length = np.linalg.norm(series, axis=0)
    return series / np.where(length > 1e-9 * np.linalg.norm(before, axis=0), length, np.inf)


def dots(series: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The product of each column with its counterpart."""
    return np.einsum("ij,ij->j", series, others)
