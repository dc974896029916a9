"""The periods of a history in which switches were not as usual: their readings without that, and their dates."""

from dataclasses import replace

import numpy as np

from gridse.estimation.situation import Situation
from gridse.estimation.twins import Twins
from gridse.model.arrays import runs
from gridse.model.faults import Fault, Period
from gridse.model.problem import Detail, State
from gridse.network.switching import USUAL, Configuration
from gridse.tables.schema import VOLTAGES, Channel
from gridse.tables.snapshots import Snapshots

WORDS = {"opened": "open", "closed": "closed"}


def switched_parts(situation: Situation) -> dict[Configuration, np.ndarray]:
    """The rows of each configuration but the usual one."""
    operated = situation.operated
    best = operated.probabilities.argmax(axis=1)
    return {operated.configurations[number]: np.flatnonzero(best == number) for number in np.unique(best) if number}


def as_usual(history: Snapshots, situation: Situation) -> Snapshots:
    """Each voltage and flow less what the switching did to it, by the twin. A bus that it cut off has no voltage."""
    twins, values = situation.twins, history.values.copy()
    wiring, index = twins.usual.layout.wiring, {node: place for place, node in enumerate(twins.usual.layout.nodes)}
    for configuration, rows in switched_parts(situation).items():
        known = situation.known.rows(rows)
        inputs = twins.as_inputs(known, twins.estimate(configuration, known, "refined"))
        (states, flows), (usual_states, usual_flows) = (
            _power_flow(twins, one, inputs) for one in (configuration, USUAL)
        )
        moves = np.where(situation.energised[rows] < 0.5, np.nan, states - usual_states)
        for column, channel in enumerate(history.channels):
            if channel in usual_flows:
                values[rows, column] -= flows.get(channel, 0) - usual_flows[channel]
            elif channel.quantity in VOLTAGES and channel.node:
                nodes = [index[node] for node in wiring.shares(channel.node) if node in index]
                values[rows, column] -= moves[State[channel.quantity]][:, nodes].mean(axis=1) if nodes else np.nan
    return replace(history, values=values)


def _power_flow(
    twins: Twins, configuration: Configuration, inputs: Snapshots
) -> tuple[np.ndarray, dict[Channel, np.ndarray]]:
    """The states, and what each flow meter that carries anything would read."""
    solution, problem = twins.solution(configuration, inputs)
    flows = solution.detail(Detail.metered)[problem.tree.meter_points] * problem.meter_units[:, None]
    return solution.states, dict(zip(problem.meters.channels, flows, strict=True))


def switching_faults(situation: Situation) -> list[Fault]:
    """A finding for each time that the feeder was switched."""
    faults, probabilities = [], situation.operated.probabilities.max(axis=1)
    for configuration, rows in switched_parts(situation).items():
        places = tuple(Channel("", line=change.label) for change in sorted(configuration))
        detail = " and ".join(f"{change.label} was {WORDS[change.kind]}" for change in sorted(configuration))
        for run in runs(rows):
            period = Period.of(situation.known.timestamps, slice(run[0], run[-1] + 1))
            sure = float(probabilities[run].max())
            faults.append(Fault("network-changed", places, period, None, None, sure, f"Switched: {detail}."))
    return faults
