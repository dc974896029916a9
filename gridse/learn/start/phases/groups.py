"""Where a history is too short to regress on every load, meters that move alike are taken together."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, logsumexp

from gridse.learn.start.patterns import Patterns, basis, distances, dots, unit, without
from gridse.learn.start.phases.connections import BETWEEN_LOG_ODDS
from gridse.learn.start.phases.series import Series

# A group has two slopes and a noise, so half of the snapshots are left to measure that noise.
SNAPSHOTS_PER_GROUP = 6
# The work grows with the cube of the groups, and takes some seconds at this number.
MOST_GROUPS = 150
# A connection that no group has, as between two phases, is 30 degrees from the nearest. Chance takes some off that.
STRANGER_SHARE = np.sin(np.radians(25)) ** 2
# A pattern with more than this share of its variance within the groups is that of some services, and shows no phase.
LOCAL_SHARE = 0.25
# The prior odds against one voltmeter being behind a load's transformer, and showing it, are its rivals times this.
MATE_ODDS = 10.0
# By chance, one voltmeter among 10,000 follows a load so plainly for about this share of the loads.
MATE_DEVIATIONS, FALSE_MATE_CHANCE = 6.0, 1e-5


@dataclass(frozen=True)
class Groups:
    """Sets of meters that are taken to be on one phase. With few meters, each is a group of its own."""

    numbers: np.ndarray
    """The group of each meter."""
    likeness: np.ndarray
    """The log-likelihood that each meter is on the phase of each group, against its being like none."""
    services: np.ndarray
    """A number that the voltmeters behind one transformer share, where their loads plainly show it."""

    @classmethod
    def of(cls, series: Series, is_source: np.ndarray) -> "Groups":
        """Ward's clustering of the directions in which the magnitudes swing. A source's meters stay apart."""
        meters = np.flatnonzero(~is_source)
        is_read = series.drops.any(axis=0) & ~is_source
        most = min(len(series.drops) // SNAPSHOTS_PER_GROUP, MOST_GROUPS)
        if len(meters) <= most:
            return cls(np.arange(len(is_source)), np.zeros((len(is_source),) * 2), np.arange(len(is_source)))
        swings = _swings(series, is_read)
        # Three phases make at least two patterns.
        scores = unit(swings @ Patterns.of(swings.T, least=2).vectors)
        rest = without(scores, swings)
        loadings = swings.T @ scores / np.sqrt(np.maximum(dots(rest, rest), 1e-6) / len(rest))[:, None]
        loads = np.sqrt(len(rest)) * unit(without(series.factors, series.p_mw))
        rest = unit(rest, swings)
        # A load without a voltmeter goes with the voltmeter that follows it most, as one behind its transformer does.
        # With fine voltmeters, the transformer's drop is one of the strong patterns.
        responses = np.maximum(loads[:, ~is_read].T @ rest, loads[:, ~is_read].T @ swings)
        directions = unit(loadings.T).T
        directions[~is_read] = directions[responses.argmax(axis=1)]
        numbers = most + 1 + np.arange(len(is_source))
        numbers[meters] = fcluster(linkage(distances(directions[meters]), "ward"), most, "maxclust")
        numbers = np.unique(numbers, return_inverse=True)[1]
        likeness = _likeness(loadings, numbers)
        mates = np.maximum(responses, 0) ** 2 / 2 - np.log(MATE_ODDS * max(is_read.sum(), 1))
        for group in range(likeness.shape[1]):
            likeness[~is_read, group] = logsumexp(mates[:, numbers == group], axis=1)
        return cls(numbers, likeness, _services(loads * is_read, rest))

    @property
    def members(self) -> sparse.csr_array:
        """Shape (meters, groups)."""
        return _members(self.numbers)

    def meter_phases(self, log_probabilities: np.ndarray, told: np.ndarray) -> np.ndarray:
        """The log-odds of each meter's phases, given those of the groups and what else is known of the meter."""
        by_likeness = np.logaddexp(logsumexp(self.likeness[..., None] + log_probabilities, axis=1), -np.log(3))
        is_alone = np.bincount(self.numbers)[self.numbers] == 1
        own = log_softmax(np.where(is_alone[:, None], log_probabilities[self.numbers], by_likeness + told), axis=1)
        by_mates = log_softmax((_members(self.services).T @ own)[self.services] - own, axis=1)
        return own + np.logaddexp(by_mates, np.log(FALSE_MATE_CHANCE))


def _members(numbers: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(numbers)), (np.arange(len(numbers)), numbers)))


def _swings(series: Series, is_read: np.ndarray) -> np.ndarray:
    """The drops without what all phases share, each with length one."""
    shared = [series.drops[:, is_read].sum(axis=1), series.drops[:, ~is_read].sum(axis=1)]
    shared += [series.p_mw.sum(axis=1), series.q_mvar.sum(axis=1)]
    return unit(without(basis(np.column_stack([series.factors, *shared])), series.drops * is_read), series.drops)


def _services(loads: np.ndarray, drops: np.ndarray) -> np.ndarray:
    """Join each load with the other voltmeter that follows it most. Their products are in deviations."""
    responses = loads.T.astype(np.float32) @ drops.astype(np.float32)
    np.fill_diagonal(responses, 0)
    joined = np.flatnonzero(responses.max(axis=1) > MATE_DEVIATIONS)
    links = sparse.csr_array((np.ones(len(joined)), (joined, responses.argmax(axis=1)[joined])), responses.shape)
    return connected_components(links, directed=False)[1]


def _likeness(loadings: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """By how far a meter's loadings are from the direction of each group's other members."""
    sums = _members(numbers).T @ loadings
    within = loadings - (sums / np.bincount(numbers)[:, None])[numbers]
    is_shared = dots(within, within) < LOCAL_SHARE * dots(loadings, loadings)
    loadings = loadings[:, is_shared]
    sums = sums[:, is_shared]
    count = max(is_shared.sum(), 1)
    along = loadings @ unit(sums.T)
    along[np.arange(len(numbers)), numbers] = dots(loadings.T, unit((sums[numbers] - loadings).T, loadings.T))
    squares = np.sum(loadings**2, axis=1, keepdims=True)
    misses = squares - np.maximum(along, 0) ** 2
    least = misses.min(axis=1, keepdims=True)
    stranger = np.maximum(least, STRANGER_SHARE * squares + count)
    # What even the likest group misses beyond the noise counts as more noise.
    return (stranger - misses) / (2 * np.maximum(least / count, 1)) - BETWEEN_LOG_ODDS
