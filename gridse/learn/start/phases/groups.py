"""A first guess of the phases, for whole groups of meters whose magnitudes move alike."""

from itertools import permutations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from gridse.learn.start.phases.evidence import TRUSTED, favouring, from_drops, tempered
from gridse.learn.start.phases.series import Series, dots

# The groups settle in a few rounds; this bounds those that go round in circles.
MOST_ROUNDS = 8
# Directions from which to split the meters into three, over the third of a turn that the split repeats in.
STARTS = 12
# A group has about this many meters at least. There are enough groups for three phases behind ten regulators.
GROUP_METERS, MOST_GROUPS = 4, 30


def first_phases(series: Series, told: np.ndarray) -> np.ndarray:
    """Given the log-odds of each meter's phases from elsewhere. What is weak for one meter is plain for a group."""
    is_read = series.swings.any(axis=0)
    if is_read.sum() < 3:
        return told.argmax(axis=1)
    phases, groups = _named(series, _thirds(series), told), np.arange(len(told)) + MOST_GROUPS + 1
    count = int(np.clip(is_read.sum() // GROUP_METERS, min(is_read.sum(), 3 * GROUP_METERS), MOST_GROUPS))
    groups[is_read] = fcluster(linkage(series.directions[is_read], "ward"), count, "maxclust")
    for _ in range(MOST_ROUNDS):
        totals = np.zeros((groups.max() + 1, 3))
        np.add.at(totals, groups, told + tempered(from_drops(series, phases))[:, 0] + favouring(phases, 0.1))
        before, phases = phases, totals.argmax(axis=1)[groups]
        if (before == phases).all():
            break
    return phases


def _thirds(series: Series) -> np.ndarray:
    """Without what they share, the phases' swings lie in a plane, a third of a turn apart."""
    products, plane, splits = series.correlations, series.patterns[:, -2:] @ [1, 1j], []
    for start in np.arange(STARTS) / STARTS:
        thirds = np.floor(np.angle(plane) * 3 / (2 * np.pi) + start).astype(int) % 3
        for _ in range(MOST_ROUNDS):
            members = favouring(thirds, 1.0)
            sums = products @ members
            lengths = np.sqrt(np.maximum(dots(members, sums), 1e-9))
            thirds = ((sums - members * products.diagonal()[:, None]) / lengths).argmax(axis=1)
        splits.append((-lengths.sum(), start, thirds))
    return min(splits)[2]


def _named(series: Series, thirds: np.ndarray, told: np.ndarray) -> np.ndarray:
    """The names that agree best with what is told. The rotation also shows in how loads act on the other phases."""
    names, each = [np.array(name)[thirds] for name in permutations(range(3))], np.arange(len(thirds))
    rotations = [np.log1p(from_drops(series, phases)[each, 0, phases] / TRUSTED).sum() for phases in names[:2]]
    return names[np.argmax(np.array(rotations)[[0, 1, 1, 0, 0, 1]] + [told[each, phases].sum() for phases in names])]
