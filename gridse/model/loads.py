"""What the history says of the loads: the prior that stands in for a silent meter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The level of load, the sun, its direction, and one to spare. The kernel is compiled for this number.
FACTORS = 4
# Of a Student-t, so that a snapshot whose read loads are unusual expects the same of its silent ones.
TAIL_DEGREES = 4.0
# Only what is unusual by more than this widens the prior, so that a further ordinary reading never widens a bar.
CHANCE_SIGMAS = 2.5
# A reading whose deviation is under this share of itself or of its load's size is firm: the prior has no say in it.
WEAK_SHARE = 0.05


@dataclass(frozen=True)
class LoadPrior:
    """Each load's P and Q are a mean, a few factors that all loads share, and a part of its own."""

    buses: np.ndarray
    mean_mva: np.ndarray
    """Shape (loads, 2)."""
    loadings_mva: np.ndarray
    """Shape (loads, 2, factors). The factors have unit variance."""
    own_covariance: np.ndarray
    """Shape (loads, 2, 2)."""
    size_mva: np.ndarray

    def some(self, which: np.ndarray) -> "LoadPrior":
        """Some of the loads."""
        return LoadPrior(*(part[which] for part in vars(self).values()))

    @staticmethod
    def joined(priors: Sequence["LoadPrior"]) -> "LoadPrior":
        """The loads of several priors that share their factors."""
        return LoadPrior(*map(np.concatenate, zip(*(vars(prior).values() for prior in priors), strict=True)))

    def starting_at(self, buses: np.ndarray) -> "LoadPrior":
        """In another order: the first load at each of these buses, and then the others."""
        known, first = np.unique(self.buses, return_index=True)
        first = first[known.searchsorted(buses)]
        return self.some(np.append(first, np.setdiff1d(np.arange(len(self.buses)), first)))

    def turned(self, turns: np.ndarray) -> "LoadPrior":
        """With each load's P and Q multiplied by a matrix."""
        mean_mva, own = np.matvec(turns, self.mean_mva), turns @ self.own_covariance @ turns.mT
        return LoadPrior(self.buses, mean_mva, turns @ self.loadings_mva, own, self.size_mva)

    def forecast(self, read_mva: np.ndarray, weight: np.ndarray, *, widening: float | None = None) -> "Forecast":
        """Condition on readings with these inverse variances, which are zero where there is none."""
        return Forecast(self, read_mva, weight, widening)


class Forecast:
    """The loads of some snapshots, given only their own readings. Arrays begin (snapshots, loads, P and Q).

    One row of weights may serve all snapshots. The prior's variances widen with the readings' distance from the mean,
    unless a `widening` is given.
    """

    def __init__(self, prior: LoadPrior, read_mva: np.ndarray, weight: np.ndarray, widening: float | None) -> None:
        self._prior, self._weight, self._read_mva = prior, weight, np.where(weight > 0, read_mva, 0.0)
        information = weight[..., None] * _inverse(np.eye(2) + prior.own_covariance * weight[:, :, None])
        weighed, count = information @ prior.loadings_mva, (weight > 0).sum(axis=(1, 2))
        unknown = np.linalg.inv(np.eye(FACTORS) + np.tensordot(weighed, prior.loadings_mva, ([1, 2], [0, 1])))
        offset_mva = (self._read_mva - prior.mean_mva).reshape(len(read_mva), -1)
        self.factors = np.matvec(unknown, np.vecmat(offset_mva, weighed.reshape(len(weight), -1, FACTORS)))
        self._left_mva = self._read_mva - prior.mean_mva - np.tensordot(self.factors, prior.loadings_mva, (1, 2))
        pull = information[..., 0] * self._left_mva[..., :1] + information[..., 1] * self._left_mva[..., 1:]
        own_distance = (pull * self._left_mva).sum(axis=(1, 2))
        distance = own_distance + np.square(self.factors).sum(axis=1)
        self.distance = distance / np.maximum(count, 1)
        """The readings' squared Mahalanobis distance from the mean, for each reading."""
        self.own_growth = (TAIL_DEGREES + own_distance) / (TAIL_DEGREES + count)
        """The same for the part that the factors leave. Both are about 1 in the history."""
        # A plant that no meter reads varies more as the sun's factor grows, which a hundred usual readings would hide.
        spread = np.maximum(_widening(distance, count), _widening(np.square(self.factors).sum(axis=1), FACTORS))
        self._spread = spread if widening is None else np.full_like(spread, widening)
        self.factor_covariance = self._spread[:, None, None] * unknown

        shared = np.vecdot(weighed @ unknown[:, None], weighed)
        self.lone_variance = variance = 1 / np.maximum(np.diagonal(information, axis1=2, axis2=3) - shared, 1e-30)
        """Of each reading given all the others, in a usual snapshot."""
        self.surprise_mva = pull * variance
        """How far each reading lies from what the other readings imply; zero where there is none."""
        others = np.maximum(distance[:, None, None] - pull * self.surprise_mva, 0)
        self.surprise_variance = variance / (TAIL_DEGREES - 1 + count[:, None, None]) * (TAIL_DEGREES + others)

    @property
    def mean_mva(self) -> np.ndarray:
        """The readings, drawn towards what the factors imply as far as they are weak."""
        return self.shifted_mva(0.0)

    def shifted_mva(self, shift_mva: np.ndarray | float) -> np.ndarray:
        """The same, if each load is expected this far from what the factors imply."""
        return self._read_mva - np.matvec(self._openness, self._left_mva - shift_mva)

    @property
    def covariance(self) -> np.ndarray:
        """Of each load's P and Q, if the factors were known."""
        firm = np.divide(1, self._weight, out=np.zeros_like(self._read_mva), where=~self._is_open)
        return self._openness @ self._own_covariance * self._is_open[:, :, None] + np.eye(2) * firm[..., None]

    @property
    def loadings_mva(self) -> np.ndarray:
        """How the loads follow what is still unknown of the factors."""
        return self._openness @ self._prior.loadings_mva

    @cached_property
    def _own_covariance(self) -> np.ndarray:
        return self._spread[:, None, None, None] * self._prior.own_covariance

    @cached_property
    def _is_open(self) -> np.ndarray:
        size_mva = np.maximum(np.abs(self._read_mva), self._prior.size_mva[:, None])
        return self._weight * np.square(WEAK_SHARE * size_mva) < 1

    @cached_property
    def _openness(self) -> np.ndarray:
        """The share of each mean that comes from the prior."""
        return _inverse(np.eye(2) + self._own_covariance * self._weight[:, :, None]) * self._is_open[..., None]


def _widening(distance: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    chance = CHANCE_SIGMAS * np.sqrt(2 / (TAIL_DEGREES + count))
    return np.maximum((TAIL_DEGREES + distance) / (TAIL_DEGREES + count) - chance, 1)


def tail_cost(squared: np.ndarray) -> np.ndarray:
    """The prior's cost of a squared normalised distance. Far out it grows in proportion, as real loads have tails."""
    return 2 * np.sqrt(1 + squared) - 2


def _inverse(matrices: np.ndarray) -> np.ndarray:
    """Of 2 x 2 matrices, in closed form, which is many times quicker than LAPACK on each."""
    (a, b), (c, d) = np.moveaxis(matrices, (-2, -1), (0, 1))
    return np.stack([d, -b, -c, a], axis=-1).reshape(matrices.shape) / (a * d - b * c)[..., None, None]
