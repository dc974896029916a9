"""Which configuration each snapshot is in, from the readings and from any switch states that were read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gridse.estimation.twins import LOST_COST, Twins
from gridse.model.problem import Detail
from gridse.network.switching import USUAL, Change, Configuration
from gridse.solve.solver import is_settled
from gridse.tables.snapshots import Snapshots

# Costs are minus twice a log-probability. A feeder is switched about once in ten thousand snapshots.
OPERATION_COST = 2 * np.log(1e4)
# That of one which a reading has just told of.
TOLD_COST = 2 * np.log(10)
# A configuration is first tried so many snapshots before and after those that speak for it.
NEAR_SNAPSHOTS = 24
# For each snapshot away from the usual, since the twin's own errors last and would add up to any odds.
AWAY_COST = 2.0
# About one telemetered state in a hundred is wrong.
MISREAD_COST = 2 * np.log(99)
# Other configurations are tried where the misfit over so many snapshots is so many deviations above the usual.
WINDOWS, SURPRISE_SIGMAS = (1, 4, 16, 64), 3.5
# No one snapshot counts for more in that, so that a lasting change comes before a burst of bad readings.
MOST_SIGMAS = 6.0
# A try takes one tile of snapshots, and keeps the few best rivals.
TRIED_SNAPSHOTS, KEPT_RIVALS = 16, 3
# A rival with less than this is dropped, and widens no bar.
LEAST_PROBABILITY = 0.02
# The search ends after so many tries that found nothing, and one more for each thousand snapshots.
MOST_MISSES = 3


@dataclass(frozen=True)
class Operated:
    """Some configurations, of which the first is the usual one, and each one's probability in each snapshot."""

    configurations: list[Configuration]
    probabilities: np.ndarray
    """Shape (snapshots, configurations)."""
    after_first: Mapping[Configuration, float] = field(default_factory=lambda: {USUAL: 1.0})
    """The probabilities in the first snapshot, given none of the later ones."""
    is_unexplained: bool = False
    """Whether some snapshots were surprising, and no configuration was found for them."""


@dataclass(frozen=True)
class Carried:
    """What earlier snapshots have shown, for a window that slides along a live feed."""

    before: Mapping[Configuration, float] = field(default_factory=lambda: {USUAL: 1.0})
    """The configurations that are in question, each with its probability just before the window."""
    may_search: bool = True
    """Whether others are sought if the latest snapshots are surprising."""


def operated(
    twins: Twins, known: Snapshots, states: Snapshots, is_blind: np.ndarray, carried: Carried | None = None
) -> Operated:
    """`states` are the readings of switches and taps. Where a snapshot `is_blind`, no other reading counts."""
    told, switching = _Told(twins, states), twins.switching
    before = (carried or Carried()).before
    wanted = {one: np.array(rows) for one, rows in told.rows.items() if one}
    wanted |= {one: np.arange(len(known)) for one in before if one}
    if not (switching.ties or switching.capacitors or switching.taps or twins.earlier or wanted):
        return Operated([USUAL], np.ones((len(known), 1)))
    search, is_tried, misses = _Search(twins, known, told, is_blind, before), is_blind.copy(), 0
    search.extend(wanted)
    while misses < MOST_MISSES + len(known) / 1000:
        configurations, best = list(search.costs), search.probabilities.argmax(axis=1)
        sigmas = np.array(list(search.sigmas.values()))[best, np.arange(len(best))]
        if not len(rows := _most_surprising(np.where(is_tried, 0, sigmas), is_live=carried is not None)):
            break
        if carried and (misses or not carried.may_search):
            misses += 1
            break
        now = configurations[np.bincount(best[rows]).argmax()]
        some = known.rows(rows[~is_tried[rows]][:: 1 + (len(rows) - 1) // TRIED_SNAPSHOTS])
        rivals = [*_neighbours(twins, now), *_loosened(twins, now, some)]
        rivals = [one for one in rivals if one not in search.costs or np.isnan(search.costs[one][rows]).any()]
        cost, *others = (twins.misfits(one, some, with_cost=True)[1].sum() for one in (now, *rivals))
        gains = (cost - np.array(others)) * len(rows) / len(some) - AWAY_COST * len(rows)
        if added := [rivals[i] for i in np.argsort(-gains)[:KEPT_RIVALS] if gains[i] > OPERATION_COST / 2]:
            search.extend(dict.fromkeys(added, rows))
        else:
            is_tried[rows], misses = True, misses + 1
    return Operated(list(search.costs), search.probabilities, search.after_first, misses > 0)


class _Search:
    """Each configuration is solved only around the snapshots that speak for it. Its cost is NaN elsewhere."""

    def __init__(
        self, twins: Twins, known: Snapshots, told: "_Told", is_blind: np.ndarray, before: Mapping[Configuration, float]
    ) -> None:
        self._twins, self._known, self._told, self._is_blind = twins, known, told, is_blind
        self._before = before
        self.after_first = {USUAL: 1.0}
        self.sigmas = {USUAL: twins.misfits(USUAL, known, with_cost=False)[0]}
        self.costs = {USUAL: np.full(len(known), np.nan)}
        self.probabilities = np.ones((len(known), 1))

    def extend(self, wanted: dict[Configuration, np.ndarray]) -> None:
        """Solve them around these rows, and further out for as long as one is still a rival at its edge."""
        reach = NEAR_SNAPSHOTS
        while wanted:
            for configuration, rows in wanted.items():
                near = np.unique(np.add.outer(rows, np.arange(-reach, reach + 1)).clip(0, len(self._known) - 1))
                for one in (USUAL, configuration):
                    self._solve(one, near)
            costs = np.array(list(self.costs.values())).T
            is_solved = ~np.isnan(costs[:, 0])
            self.probabilities = np.eye(1, costs.shape[1]).repeat(len(costs), axis=0)
            solved, is_new = np.nan_to_num(costs[is_solved], nan=2 * LOST_COST), self._told.is_new[is_solved]
            before = np.array([self._before.get(one, 0.0) for one in self.costs])
            self.probabilities[is_solved] = smoothed(solved, is_new, before)
            if is_solved[0]:
                first = smoothed(solved[:1], is_new[:1], before)[0]
                self.after_first = dict(zip(self.costs, first.tolist(), strict=True))
            is_open = np.pad(np.isnan(costs), ((1, 1), (0, 0)))
            is_edge = (is_open[:-2] | is_open[2:]) & (self.probabilities > LEAST_PROBABILITY)
            edges = ((one, np.flatnonzero(at)) for one, at in zip(self.costs, is_edge.T, strict=True) if one)
            wanted, reach = {one: rows for one, rows in edges if len(rows)}, 2 * reach

    def _solve(self, configuration: Configuration, rows: np.ndarray) -> None:
        costs, sigmas = (
            one.setdefault(configuration, np.full(len(self._known), np.nan)) for one in (self.costs, self.sigmas)
        )
        if len(rows := rows[np.isnan(costs[rows])]):
            sigmas[rows], cost = self._twins.misfits(configuration, self._known.rows(rows), with_cost=True)
            costs[rows] = cost * ~self._is_blind[rows] + self._told.cost(configuration, rows)


def _most_surprising(sigmas: np.ndarray, *, is_live: bool) -> np.ndarray:
    """The rows of the window whose misfit is least likely, if any is unlikely.

    In a live feed only the windows that end with the last snapshot count, since the others have been looked at.
    """
    sums, rows, most = np.append(0, np.minimum(sigmas, MOST_SIGMAS).cumsum()), np.arange(0), SURPRISE_SIGMAS
    for size in (size for size in WINDOWS if size <= len(sigmas)):
        means = (sums[size:] - sums[:-size]) / np.sqrt(size)
        if is_live:
            means[:-1] = 0
        if means.max() > most:
            rows, most = means.argmax() + np.arange(size), means.max()
    return rows


def _neighbours(twins: Twins, now: Configuration) -> list[Configuration]:
    """One operation away: a change undone, an earlier state, a capacitor switched, a tie closed, or a transfer."""
    switching = twins.switching
    found = [now - {change} for change in now] + [frozenset({Change("earlier", date)}) for date in twins.earlier]
    if any(change.kind == "earlier" for change in now):
        return [one for one in found if one != now]
    found += [now ^ {Change("opened" if one.is_on else "closed", one.label)} for one in switching.capacitors]
    names = {branch: name for name, branch in switching.switches.items()}
    for meshed in [now | {Change("closed", tie.label)} for tie in switching.ties] + found[: len(now)]:
        if (looped := twins.configured(meshed)) is None:
            continue
        usual = twins.usual.problem.grid.labels
        lines = dict.fromkeys(usual[branch] for branch in looped.branches[looped.loop_branches] if branch < len(usual))
        # A network that marks no switch on a loop can be opened at any of its lines.
        opened = [names[line] for line in lines if line in names] or lines
        found += [meshed, *(meshed | {Change("opened", name)} for name in opened)]
    return list(dict.fromkeys(one for one in found if one != now))


def _loosened(twins: Twins, now: Configuration, known: Snapshots) -> list[Configuration]:
    """With one more tap free to be anywhere. A town has a thousand, so only those that promise most are tried."""
    if not (taps := twins.switching.taps) or twins.configured(now) is None:
        return []
    solution, problem = twins.solution(now, known)
    score, variance = (solution.detail(Detail.ratio_score + n)[problem.tree.branch_points] for n in (0, 1))
    gains = (np.square(score) / np.maximum(variance, 1e-9))[:, is_settled(solution.figures)].sum(axis=1)
    by_label = pd.Series(gains, problem.grid.labels).groupby(level=0).sum()
    labels = by_label.reindex([tap.label for tap in taps]).nlargest(KEPT_RIVALS).index
    found = [frozenset(one for one in now if one.label != label) | {Change("loose", label)} for label in labels]
    return [one for one in found if one != now]


def smoothed(costs: np.ndarray, is_told: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
    """Each configuration's probability given all snapshots. By default the feeder was as usual `before` the first."""
    count = costs.shape[1]
    before = np.eye(count)[0] if before is None else before
    # Scaled so that no likelihood underflows to a history that is impossible.
    likelihoods = np.exp(-np.minimum(costs - costs.min(axis=1, keepdims=True), 400) / 2)
    moves = np.exp(-np.where(is_told, TOLD_COST, OPERATION_COST) / 2)
    ahead, behind, belief = np.empty_like(costs), np.empty_like(costs), before
    for row, likelihood in enumerate(likelihoods):
        belief = (belief + moves[row] * (1 - belief)) * likelihood
        ahead[row] = belief = belief / belief.sum()
    belief = np.ones(count)
    for row in range(len(costs))[::-1]:
        behind[row] = belief = belief / belief.sum()
        belief = belief * likelihoods[row]
        belief += moves[row] * (belief.sum() - belief)
    return ahead * behind / (ahead * behind).sum(axis=1, keepdims=True)


class _Told:
    """What the readings of switches and taps say."""

    def __init__(self, twins: Twins, states: Snapshots) -> None:
        self._columns = dict[str, tuple[str, np.ndarray]]()
        for channel, values in zip(states.channels, states.values.T, strict=True):
            if change := twins.switching.change_of(channel, twins.usual.problem.grid.labels):
                self._columns[change.label] = change.kind, values
        self.rows: dict[Configuration, list[int]] = {}
        self.is_new = np.zeros(len(states), dtype=bool)
        """Where they say something else than before. A state that is missing is taken to be the last that was read."""
        last = USUAL
        table = (
            pd.DataFrame({label: values for label, (_, values) in self._columns.items()}).ffill()
            if self._columns
            else ()
        )
        for row, values in enumerate(np.asarray(table).tolist()):
            said = frozenset(filter(None, map(self._change, self._columns, values)))
            self.rows.setdefault(said, []).append(row)
            self.is_new[row], last = said != last, said

    def cost(self, configuration: Configuration, rows: np.ndarray) -> np.ndarray:
        """Of the readings that contradict it, and of any change that no reading tells of."""
        changes = {change.label: change for change in configuration}
        cost = np.full(len(rows), AWAY_COST * bool(changes.keys() - self._columns.keys()))
        for label, (kind, every) in self._columns.items():
            values = every[rows]
            if kind == "tap":
                is_set = label in changes and changes[label].kind == "tap"
                is_wrong = values != (changes[label].position if is_set else np.nan)
            else:
                is_wrong = (values == (kind == "closed")) != (label in changes)
            cost += MISREAD_COST * (is_wrong & ~np.isnan(values))
        return cost

    def _change(self, label: str, value: float) -> Change | None:
        kind = self._columns[label][0]
        if kind == "tap":
            return Change(kind, label, value) if np.isfinite(value) else None
        return Change(kind, label) if value == (kind == "closed") else None
