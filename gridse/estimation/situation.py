"""What state the feeder is in at each snapshot, and the estimates that go with it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
from scipy.special import softmax

from gridse.estimation.operated import LEAST_PROBABILITY, Carried, Operated, operated
from gridse.estimation.outages import Group
from gridse.estimation.twins import Twins
from gridse.model.problem import State
from gridse.network.switching import TAP_KINDS, USUAL, Configuration
from gridse.solve.estimate import Estimate, Method
from gridse.tables.schema import Status
from gridse.tables.snapshots import Snapshots

# Of the snapshots, this share begins an outage, and as many a failure of communication: one in six years of hours.
EVENT_RATE = 2e-5


@dataclass(frozen=True)
class Darkness:
    """One group of meters, over the snapshots in a row in which it is dark."""

    group: Group
    rows: np.ndarray
    probability: float
    """That it is an outage, and no failure of communication."""
    is_dead: np.ndarray
    """By node, if it is one."""


@dataclass(frozen=True)
class Situation:
    """Of some `known` readings."""

    twins: Twins
    known: Snapshots
    operated: Operated
    dark: list[Darkness]

    @classmethod
    def of(cls, twins: Twins, known: Snapshots, states: Snapshots, carried: Carried | None = None) -> "Situation":
        """`states` are the readings of switches and taps. An outage could pass for switching, so it is sought first."""
        groups, is_blind = twins.dark_groups(USUAL, known), np.zeros(len(known), bool)
        is_blind[list(groups)] = True
        found = operated(twins, known, states, is_blind, carried)
        best, rows_of = found.probabilities.argmax(axis=1), defaultdict(list)
        for number in np.unique(best).tolist():
            rows, configuration = np.flatnonzero(best == number), found.configurations[number]
            here = (
                groups
                if not number
                else {int(rows[i]): g for i, g in twins.dark_groups(configuration, known.rows(rows)).items()}
            )
            for row in sorted(row for row in here if best[row] == number):
                for group, chance in here[row].items():
                    rows_of[configuration, group].append((row, chance))
        dark = [
            _darkness(twins, known, configuration, group, dict(pair for _, pair in run))
            for (configuration, group), rows in rows_of.items()
            for _, run in groupby(enumerate(rows), lambda pair: pair[1][0] - pair[0])
        ]
        return cls(twins, known, found, [one for one in dark if one])

    def latest(self) -> "Situation":
        """The last snapshot alone, as all the snapshots show it."""
        found = replace(self.operated, probabilities=self.operated.probabilities[-1:])
        dark = [replace(one, rows=np.arange(1)) for one in self.dark if one.rows[-1] == len(self.known) - 1]
        return Situation(self.twins, self.known.rows(slice(-1, None)), found, dark)

    @cached_property
    def likeliest(self) -> dict[Configuration, np.ndarray | slice]:
        """The snapshots of each configuration, with its outages."""
        if len(self.operated.configurations) == 1 and not self.dark:
            return {self.operated.configurations[0]: slice(None)}
        each = [self.operated.configurations[number] for number in self.operated.probabilities.argmax(axis=1)]
        for one in self.dark:
            for row in one.rows.tolist() if one.probability > 0.5 else ():
                each[row] |= {one.group.outage}
        rows = defaultdict(list)
        for row, configuration in enumerate(each):
            rows[configuration].append(row)
        return {configuration: np.array(some) for configuration, some in rows.items()}

    @cached_property
    def is_usual(self) -> np.ndarray:
        """Which snapshots are in the usual configuration, with every customer supplied. Taps may be anywhere."""
        is_usual = np.zeros(len(self.known), dtype=bool)
        for configuration, rows in self.likeliest.items():
            is_usual[rows] = all(change.kind in TAP_KINDS for change in configuration)
        return is_usual

    @cached_property
    def energised(self) -> np.ndarray:
        """The probability that each node has supply, shape (snapshots, nodes)."""
        nodes = len(self.twins.usual.layout.nodes)
        energised = np.ones((len(self.known), nodes))
        for configuration, probabilities in zip(
            self.operated.configurations, self.operated.probabilities.T, strict=True
        ):
            if configuration and (found := self.twins.configured(configuration)):
                energised[:, found.is_dead[:nodes]] -= probabilities[:, None]
        for one in self.dark:
            energised[np.ix_(one.rows, one.is_dead)] *= 1 - one.probability
        return energised

    def estimate(self, method: Method) -> Estimate[np.ndarray]:
        """That of the likeliest configuration, widened by the others. A dead node has the voltage that it would get."""
        parts = [
            (rows, self.twins.estimate(one, self.known.rows(rows), method)) for one, rows in self.likeliest.items()
        ]
        estimate, probabilities = Estimate.joined(parts, len(self.known)), self.operated.probabilities
        values, stds = np.array([[State.vm_pu, State.va_degree], [State.vm_pu_std, State.va_degree_std]])
        for number, configuration in enumerate(self.operated.configurations if probabilities.shape[1] > 1 else ()):
            is_rival = (probabilities[:, number] > LEAST_PROBABILITY) & (probabilities.argmax(axis=1) != number)
            if len(rows := np.flatnonzero(is_rival)):
                rival = self.twins.estimate(configuration, self.known.rows(rows), method).states[values]
                misses = np.sqrt(probabilities[rows, number, None]) * (rival - estimate.states[np.ix_(values, rows)])
                estimate.states[np.ix_(stds, rows)] = np.hypot(estimate.states[np.ix_(stds, rows)], misses)
        for one in self.dark:
            if LEAST_PROBABILITY < one.probability < 1 - LEAST_PROBABILITY:
                estimate.status[one.rows] = Status.suspect
        return estimate

    def flows(self) -> dict[str, np.ndarray]:
        """Those of the likeliest configuration, as `Twins.flows` gives them."""
        parts = [(rows, self.twins.flows(one, self.known.rows(rows))) for one, rows in self.likeliest.items()]
        if len(parts) == 1:
            return parts[0][1]
        order = np.argsort(np.concatenate([np.arange(len(self.known))[rows] for rows, _ in parts]))
        return {name: np.vstack([flows[name] for _, flows in parts])[order] for name in parts[0][1]}


def _darkness(
    twins: Twins, known: Snapshots, now: Configuration, group: Group, chances: dict[int, float]
) -> Darkness | None:
    """An outage, lost communication, or only chance, which is no event. The other readings decide."""
    if (cut := twins.configured(now | {group.outage})) is None:
        return None
    rows = np.array(list(chances))
    alive, dead = (twins.misfits(one, known.rows(rows), with_cost=True)[1] for one in (now, now | {group.outage}))
    # An unusual load or a silent meter stays so for hours, so the snapshots are far from independent.
    by_readings, by_chance = np.sum(
        [(alive - dead) / 2, np.log(np.add(list(chances.values()), 1e-30))], axis=1
    ) / np.sqrt(len(rows))
    outage, _, chance = softmax([by_readings, 0, by_chance - np.log(EVENT_RATE)])
    return None if chance > 0.5 else Darkness(group, rows, float(outage), cut.is_dead[: len(twins.usual.layout.nodes)])
