"""What the loads do at each hour of a working day and of a weekend, for snapshots in which few of them are read."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gridse.model.loads import FACTORS
from gridse.model.problem import Problem

SLOTS = 48
# Where more of the usual load meters report, they say more of the others than the clock does.
MOST_READ_SHARE = 0.5


@dataclass(frozen=True)
class Habits:
    """The loads' prior, given the time. Every array begins with the slot."""

    factor_means: np.ndarray
    factor_roots: np.ndarray
    """The factors are their mean plus this matrix times new ones of unit variance."""
    own_means_mva: np.ndarray
    """What each load draws beyond its mean and the factors, shape (slots, loads, 2)."""
    own_shares: np.ndarray
    """Of each load's own variance."""
    timezone: str | None
    """The zone whose clock the slots go by. None is the own clock of a history without one."""
    is_utc: bool
    """Whether the history gave no zone but UTC, so that `timezone` need not be the feeder's."""

    @classmethod
    def none(cls, loads: int) -> "Habits":
        """Of a model that has no history to tell them from."""
        shapes = (0, FACTORS), (0, FACTORS, FACTORS), (0, loads, 2), (0, loads)
        means, roots, own_means, shares = map(np.zeros, shapes)
        return cls(means, roots, own_means, shares, None, False)

    @cached_property
    def is_habitual(self) -> np.ndarray:
        """Which loads have habits of their own."""
        return np.asarray(self.own_means_mva[..., 0].any(axis=0))

    def slots(self, times: pd.DatetimeIndex, read_shares: np.ndarray) -> np.ndarray:
        """That of each snapshot, or -1 where the habits do not serve."""
        # Times without a zone are on the feeder's clock. No habits are better than those of another hour.
        knows_clock = not self.is_utc if times.tz is None else self.timezone is not None
        if not len(self.factor_means) or times.hasnans or not knows_clock or (read_shares >= MOST_READ_SHARE).all():
            return np.full(len(times), -1)
        return np.where(read_shares < MOST_READ_SHARE, slots_of(times, self.timezone), -1)

    def problem(self, problem: Problem, slot: int) -> Problem:
        """The twin at such a time."""
        loads, mean, root = problem.loads, self.factor_means[slot], self.factor_roots[slot]
        loads = replace(
            loads,
            mean_mva=loads.mean_mva + loads.loadings_mva @ mean + self.own_means_mva[slot],
            loadings_mva=loads.loadings_mva @ root,
            own_covariance=loads.own_covariance * self.own_shares[slot, :, None, None],
        )
        # The doubt is a quadratic form in 1 and the factors, and goes over to the new ones.
        levels, (first, second) = (
            np.block([[np.eye(1, 1 + FACTORS)], [mean[:, None], root]]),
            np.triu_indices(1 + FACTORS),
        )
        products = levels[first][:, first] * levels[second][:, second]
        products += (first != second) * levels[first][:, second] * levels[second][:, first]
        doubt = np.concatenate([problem.doubt[..., :-1] @ products, problem.doubt[..., -1:]], axis=2)
        return replace(problem, loads=loads, doubt=doubt)


def slots_of(times: pd.DatetimeIndex, timezone: str | None) -> np.ndarray:
    """The hour in a zone, and 24 more on a Saturday or Sunday. Times without a zone are taken as they are."""
    if times.tz is not None:
        times = times.tz_convert(timezone)
    return np.asarray(times.hour + 24 * (times.dayofweek >= 5))
