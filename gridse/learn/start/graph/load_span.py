"""Regressions on all the loads at once, without any network."""

from dataclasses import dataclass

import numpy as np

from gridse.learn.start.patterns import principal_times, unit

# The daily curve, how unevenly customers follow it, and the sun.
COMMON_FACTORS = 3
# A factor is told from single loads only where there are so many P and Q for each.
COURSES_PER_FACTOR = 40


@dataclass(frozen=True)
class LoadSpan:
    """The courses in time that the loads' P and Q take. Series are shaped (rows, snapshots), and have no mean."""

    courses: np.ndarray
    """Orthonormal columns, the strongest first."""
    squares: np.ndarray
    """The loads' sum of squares along each, where every P and every Q has length one."""
    ridge: float
    """Shrinks the slopes as far as the history is short."""

    @classmethod
    def of(cls, s_mva: np.ndarray) -> "LoadSpan":
        """From the loads' complex powers."""
        pq = np.vstack([s_mva.real, s_mva.imag])
        squares, courses = principal_times(unit((pq - pq.mean(axis=1, keepdims=True)).T, pq.T).T)
        return cls(courses, squares, (len(pq) / pq.shape[1]) ** 2 / 10)

    def beyond(self, series: np.ndarray) -> np.ndarray:
        """Series whose sums of products are what no linear function of the loads explains of these."""
        explained = 1 - np.sqrt(self.ridge / (self.squares + self.ridge))
        return series - (series @ self.courses * explained) @ self.courses.T

    def slopes(self, series: np.ndarray, p_mw: np.ndarray) -> np.ndarray:
        """Of each series on some of the loads' P, up to a factor for each load; shape (series, loads)."""
        return series @ (self.courses @ (p_mw @ self.courses / (self.squares + self.ridge)).T)

    def without_factors(self, series: np.ndarray) -> np.ndarray:
        """What the loads' common factors leave."""
        factors = self.courses[:, : min(COMMON_FACTORS, len(self.squares) // COURSES_PER_FACTOR)]
        return series - series @ factors @ factors.T
