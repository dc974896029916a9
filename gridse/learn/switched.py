"""The periods of a history in which switches were not as usual: their readings without that, and their dates."""

from collections import defaultdict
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
    """The rows of each configuration but the usual one.

    The twin's errors last, and make two switches of one loop take turns. So each time away from the usual gets one.
    """
    operated, parts = situation.operated, defaultdict(list)
    for run in runs(np.flatnonzero(operated.probabilities.argmax(axis=1))):
        if len(run):
            parts[operated.configurations[1 + operated.probabilities[run, 1:].sum(axis=0).argmax()]].append(run)
    return {configuration: np.concatenate(some) for configuration, some in parts.items()}


def as_usual(history: Snapshots, situation: Situation) -> Snapshots:
    """Each voltage and flow less what the switching did to it, by the twin. A bus that it cut off has no voltage."""
    values = history.values.copy()
    for configuration, rows in switched_parts(situation).items():
        values[rows] -= _moves(situation.twins, configuration, situation.known.rows(rows), history.channels)
    return replace(history, values=values)


def _moves(twins: Twins, configuration: Configuration, known: Snapshots, channels: tuple[Channel, ...]) -> np.ndarray:
    """What a configuration adds to the readings in some channels, which need not be by node."""
    layout, moves = twins.usual.layout, np.zeros((len(known), len(channels)))
    inputs = twins.as_inputs(known, twins.estimate(configuration, known, "refined"))
    (states, flows), (usual_states, usual_flows) = (_power_flow(twins, one, inputs) for one in (configuration, USUAL))
    is_live = ~twins.found(configuration).is_dead
    index = {node: place for place, node in enumerate(layout.nodes) if is_live[place]}
    for column, channel in enumerate(channels):
        if channel in usual_flows:
            moves[:, column] = flows.get(channel, 0) - usual_flows[channel]
        elif channel.quantity in VOLTAGES and channel.node:
            nodes = [index[node] for node in layout.wiring.shares(channel.node) if node in index]
            switched, usual = (some[State[channel.quantity]][:, nodes] for some in (states, usual_states))
            moves[:, column] = (switched - usual).mean(axis=1) if nodes else np.nan
    return moves


def _power_flow(
    twins: Twins, configuration: Configuration, inputs: Snapshots
) -> tuple[np.ndarray, dict[Channel, np.ndarray]]:
    """The states, and what each flow meter that carries anything would read."""
    solution, problem = twins.solution(configuration, inputs)
    flows = solution.detail(Detail.metered)[problem.tree.meter_points] * problem.meter_units[:, None]
    return solution.states, dict(zip(problem.meters.channels, flows, strict=True))


def switching_faults(situation: Situation) -> list[Fault]:
    """A finding for each time that the feeder was switched."""
    faults, probabilities = [], 1 - situation.operated.probabilities[:, 0]
    for configuration, rows in switched_parts(situation).items():
        places = tuple(Channel("", line=change.label) for change in sorted(configuration))
        detail = " and ".join(f"{change.label} was {WORDS[change.kind]}" for change in sorted(configuration))
        for run in runs(rows):
            period = Period.of(situation.known.timestamps, slice(run[0], run[-1] + 1))
            sure = float(probabilities[run].max())
            faults.append(Fault("network-changed", places, period, None, None, sure, f"Switched: {detail}."))
    return faults
