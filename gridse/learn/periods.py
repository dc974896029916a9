"""Learn from a history in which the feeder was not always in one configuration.

A period that the network's switches explain is brought to the usual configuration, and joins the one fit. Any other
gets a twin of its own, by which it is recognised when it comes again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridse.errors import InputError
from gridse.estimation.checks import LEAST_HISTORY
from gridse.estimation.situation import Situation
from gridse.estimation.twin import Twin
from gridse.estimation.twins import GROSS_COST, Twins
from gridse.learn.audited import BRANCH_PRICE, Audited, Fit, fit_audited, is_present
from gridse.learn.dipdnn.envelope import with_envelope
from gridse.learn.dipdnn.learning import estimated_states
from gridse.learn.network_alone import judged_by, network_model
from gridse.learn.switched import as_usual, switching_faults
from gridse.learn.two_states import state_changes
from gridse.model.faults import Fault, without_faults
from gridse.model.habits import Habits
from gridse.network.arrays import Network
from gridse.network.phase_network import PhaseNetwork
from gridse.network.switching import Switching
from gridse.progress import log
from gridse.tables.local_time import clock_text
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import DAY, usual_step

# These show in a meter's own readings, whatever the twin.
SILENT_KINDS = ("dead", "stuck")


@dataclass(frozen=True)
class Periods:
    """How to fit a part of a history, and that history's readings of switches."""

    fit: Fit
    source_buses: Collection[str]
    network: Network | PhaseNetwork | None
    states: Snapshots

    def __call__(self, history: Snapshots) -> Audited:
        """A history in one configuration is fitted as `fit_audited` fits it."""
        audited = self._by_state(self._as_told(history))
        if not (switching := _of_lines(audited.fitted.switching)).ties:
            return audited
        # Each state was fitted as if the network were as given. The twin of the one in which it was explains the rest.
        situations = [self._situation(history, audited.faults, audited.fitted.twin, switching, {})]
        if passing := _passing(audited.faults, history):  # they may be only the shadows of a switching
            others = [one for one in audited.faults if one not in passing]
            twins = audited.fitted.twin, *audited.earlier.values()
            situations = [*(self._situation(history, others, twin, switching, {}) for twin in twins), *situations]
        situation = situations[_regrets(situations).argmin() if passing else 0]
        if not (changes := switching_faults(situation)):
            return audited
        log.info("The feeder was switched. Fitting all periods as if it had not been")
        audited = self._by_state(as_usual(history, situation))
        # A wrong impedance of the tie leaves a misfit in those periods, which the audit would lay on something else.
        is_usual = ~np.any([one.period.holds(history.timestamps) for one in changes], axis=0)
        switched = history.timestamps[~is_usual]
        if is_usual.sum() >= LEAST_HISTORY and any(
            one.period.holds(switched).any() for one in _passing(audited.faults, history)
        ):
            log.info("The network explains the switched periods only roughly. Fitting the others")
            audited = replace(self, states=self.states.rows(is_usual))._by_state(history.rows(is_usual))
        return replace(audited, faults=audited.faults + changes)

    def _as_told(self, history: Snapshots) -> Snapshots:
        """Where the states of switches are read, the network alone can undo the switching roughly."""
        if self.network is None or not (
            self.network.switching.ties and self.states.of_quantities(("closed",)).channels
        ):
            return history
        rough = network_model(self.network, history.channels)
        rough = judged_by(self.network, rough, known := rough.layout.known(history))
        twins = replace(rough, switching=_of_lines(rough.switching)).twins()
        return as_usual(history, Situation.of(twins, known, self.states))

    def _by_state(self, history: Snapshots) -> Audited:
        """Two states get a twin each if that fits better by more than the further impedances would anyway."""
        whole = self._audited(history)
        passing = _passing(whole.faults, history)
        known = whole.fitted.twin.layout.known(without_faults(history, (f for f in whole.faults if f not in passing)))
        if not (changes := state_changes(whole.fitted.twin, known.rows(is_present(known.timestamps, whole.faults)))):
            return whole
        log.info("The feeder may have had two states. Fitting each")
        try:
            apart = self._audited(history, [*(one for one in whole.faults if one.kind == "network-changed"), *changes])
        except InputError:  # too few meters reported in the last state
            return whole
        both = [
            self._situation(history, one.faults, one.fitted.twin, Switching(), one.earlier) for one in (whole, apart)
        ]
        whole_cost, apart_cost = _regrets(both)
        if whole_cost < apart_cost + BRANCH_PRICE * len(apart.fitted.twin.problem.grid.labels):
            return whole
        unseen = [one for one in changes if both[1].is_usual[one.period.holds(history.timestamps)].all()]
        return replace(apart, faults=[one for one in apart.faults if one not in unseen])

    def _audited(self, history: Snapshots, changes: Sequence[Fault] = ()) -> Audited:
        audited = fit_audited(history, self.source_buses, self.fit, changes, has_network=self.network is not None)
        return replace(audited, earlier=dict(self._earlier_twins(audited, history)))

    def _earlier_twins(self, audited: Audited, history: Snapshots) -> Iterator[tuple[str, Twin]]:
        """Of the states that the fit left out. One that is too short, or that shows other nodes, gets none."""
        times = history.timestamps
        if (is_kept := is_present(times, audited.faults)).all():
            return
        sound = without_faults(history, audited.faults)
        sound = sound.select(sound.rows(is_kept).without_empty_channels().channels)
        is_changed = defaultdict[tuple, np.ndarray](lambda: np.zeros(len(times), bool))
        for fault in (one for one in audited.faults if one.kind == "network-changed"):
            is_changed[fault.places] |= fault.period.holds(times)
        states = np.unique(list(is_changed.values()), axis=1, return_inverse=True)[1]
        for state in dict.fromkeys(states[~is_kept]):
            if len(part := sound.rows(states == state)) < LEAST_HISTORY:
                continue
            try:
                found = self.fit(part)
            except InputError:  # too few meters reported then
                continue
            if found.twin.layout == audited.fitted.twin.layout:
                seen = estimated_states(found)
                days, every = len(part) * usual_step(times) / DAY, np.ones(len(seen.rows), bool)
                twin = with_envelope(found.twin, seen.voltages, seen.distance, every, days)
                twin = replace(twin, to_shifts=np.zeros((0, twin.problem.shift_count)))
                yield clock_text(part.timestamps[0], history.timezone), twin

    def _situation(
        self, history: Snapshots, faults: list[Fault], twin: Twin, switching: Switching, earlier: dict[str, Twin]
    ) -> Situation:
        twins = Twins(twin, Habits.none(len(twin.problem.loads.buses)), switching, earlier)
        return Situation.of(twins, twin.layout.known(without_faults(history, faults)), self.states)


def _passing(faults: list[Fault], history: Snapshots) -> list[Fault]:
    """Those that only the twin shows, and that begin or end within the history."""
    return [one for one in faults if one.kind not in SILENT_KINDS and not one.period.holds(history.timestamps).all()]


def _of_lines(switching: Switching) -> Switching:
    """The fit itself learns how capacitors and taps move."""
    return replace(switching, capacitors=(), taps=())


def _regrets(situations: list[Situation]) -> np.ndarray:
    """Each one's cost beyond the least of each snapshot, on the readings that all of them keep.

    No one snapshot counts for more than a gross error.
    """
    costs = np.empty((len(situations), len(situations[0].known)))
    for own, one in zip(costs, situations, strict=True):
        is_dropped = np.any([np.isnan(other.known.select(one.known.channels).values) for other in situations], axis=0)
        known = replace(one.known, values=np.where(is_dropped, np.nan, one.known.values))
        for configuration, rows in one.likeliest.items():
            own[rows] = one.twins.misfits(configuration, known.rows(rows), with_cost=True)[1]
    return np.minimum(costs - costs.min(axis=0), GROSS_COST).sum(axis=1)
