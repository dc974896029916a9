"""A three-phase feeder without a network: find each meter's phase, and then fit the twin by node."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gridse.claims import is_claimed
from gridse.estimation.twin import Twin
from gridse.learn.start.graph import service_transformers
from gridse.learn.start.phases import find_phases
from gridse.learn.start.readings import Readings
from gridse.learn.twin import Fit, Fitted
from gridse.model.draws import Draws
from gridse.model.layout import Layout
from gridse.model.problem import Problem
from gridse.model.wiring import Wiring
from gridse.network.tree import INFEED
from gridse.tables.schema import PHASES, POWERS, Channel, Node
from gridse.tables.snapshots import Snapshots

# The 95% bars then just reach a delta-wye transformer's shift of 30 degrees, or another phase's 120, with a margin.
SHIFT_STD_RAD, UNNAMED_STD_RAD = math.radians(30) / 1.8, math.radians(120) / 1.8
# Of a polyphase customer's load on one phase, about its share of the total: as if each phase were a household.
SPLIT_SHARE = 0.5
# Of the load that it serves. A service transformer's core draws 0.2% of its rating, and its mean load is a tenth.
CORE_SHARE = 0.02


def fit_phases(history: Snapshots, source_buses: list[str], fit: Fit) -> Fitted:
    """The meters get the phases that the history shows, and their labels only where it shows nothing else."""
    places = dict.fromkeys(channel.node for channel in history.channels if channel.node)
    labelled = {*source_buses, *(place.bus for place in places if place.phase)}
    sources = [Node(bus, phase) for bus in source_buses for phase in PHASES]
    meters = list(dict.fromkeys([*sources, *(place for place in places if place.phase or place.bus not in labelled)]))
    as_labelled = Wiring(tuple(meters), source_buses).by_node(history)
    layout = Layout.of(as_labelled.channels, source_buses, Wiring(tuple(meters), source_buses))
    known = layout.known(as_labelled)
    readings, buses = Readings.screened(layout, known.values, known.stds), [meter.bus for meter in meters]
    vm_pu, va_rad = readings.voltages(readings.z).swapaxes(0, 1)
    labels = np.array([PHASES.index(meter.phase) if meter.phase else -1 for meter in meters])
    sites = np.unique(buses, return_inverse=True)[1]
    flows_mw = _flows_mw(known, source_buses)
    found = find_phases(vm_pu, va_rad, readings.s_mva, labels, sites, np.arange(len(sources)), flows_mw)
    del readings, known, vm_pu, va_rad, as_labelled

    # Legs of one service keep their labels, since they are on one phase. A source has only the phases that are used.
    legs, used = set(sites[found.is_second_leg]), set(found.phases[len(sources) :])
    nodes = {
        meter: (meter if site in legs else Node(meter.bus, PHASES[phase]), phase)
        for meter, site, phase in zip(meters, sites, found.phases, strict=True)
        if meter in places or phase in used
    }
    moved = {meter: {node: 1.0} for meter, (node, _) in nodes.items() if meter != node}
    wiring = Wiring(tuple(node for node, _ in nodes.values()), source_buses, moved)
    totals = (
        c.node
        for c in history.channels
        if c.node and c.quantity in POWERS and c.bus in labelled - {*source_buses} and not c.phase
    )
    wiring = replace(wiring, found=moved | {place: wiring.shares(place) for place in totals})
    layout = Layout.of(list(wiring.parts(history.channels)), source_buses, wiring)
    known = layout.known(history)
    fitted = fit(layout, None, known.values, known.stds, np.array([phase for _, phase in nodes.values()]))
    problem, grid = fitted.twin.problem, fitted.twin.problem.grid
    branches, bundles = grid.branches, grid.coupling.bundles
    feeding = service_transformers(branches.from_points, branches.to_points, branches.z_pu, bundles, len(layout.nodes))
    if not fitted.notes["has_angles"]:
        problem = _with_unseen_shifts(problem, feeding >= 0, SHIFT_STD_RAD if found.is_named else UNNAMED_STD_RAD)
    names = dict(zip(bundles, grid.labels, strict=True))
    draws = _with_unseen_cores(fitted.twin, feeding >= 0)
    fitted = replace(fitted, twin=replace(fitted.twin, problem=problem, draws=draws))
    probabilities = dict(zip(meters, found.probabilities.tolist(), strict=True))
    return with_meters(fitted, history.channels, [names.get(bundle) for bundle in feeding], probabilities)


def with_meters(
    fitted: Fitted,
    channels: Sequence[Channel],
    transformers: Sequence[str | None],
    probabilities: Mapping[Node, float] | None = None,
) -> Fitted:
    """Note where each meter is, given each node's transformer. How a total divides among phases stays in doubt.

    `probabilities` are those of the meters' phases, by the bus and label that the history gives each meter.
    """
    layout, problem = fitted.twin.layout, fitted.twin.problem
    index, variance = {node: place for place, node in enumerate(layout.nodes)}, problem.load_variance.copy()
    sizes_mva = dict(zip(layout.loads, problem.loads.size_mva, strict=False))
    variance[layout.split_loads] += np.square([SPLIT_SHARE * sizes_mva[node] for node in layout.split_loads])
    meters: list[list[Any]] = []
    for place in dict.fromkeys(c.node for c in channels if c.node and c.bus not in layout.source_buses):
        nodes = [index[node] for node in layout.wiring.shares(place) if node in index]
        phases = "".join(sorted(PHASES[phase] for phase in problem.grid.coupling.phases[nodes]))
        meters.append([*place, phases, transformers[nodes[0]] if nodes else None, (probabilities or {}).get(place)])
    mislabelled = [
        {"bus": bus, "label": label, "phase": phase}
        for bus, label, phase, _, probability in meters
        if label and label != phase and Node(bus, label) not in layout.wiring.shares(Node(bus, label))
        if probability is None or is_claimed(probability)
    ]
    twin = replace(fitted.twin, problem=replace(problem, load_variance=variance))
    return replace(fitted, twin=twin, notes=fitted.notes | {"meters": meters, "mislabelled": mislabelled})


def _flows_mw(history: Snapshots, source_buses: list[str]) -> np.ndarray:
    """What the meters of the sources and of the lines read by phase, shape (snapshots, meters, 3)."""
    places = dict.fromkeys(
        channel._replace(phase=None)
        for channel in history.channels
        if channel.quantity == "p_mw" and channel.phase and (channel.line or channel.bus in source_buses)
    )
    flows_mw = history.select([place._replace(phase=phase) for place in places for phase in PHASES]).values
    return flows_mw.reshape(len(history), len(places), 3)


def _with_unseen_cores(twin: Twin, is_behind_transformer: np.ndarray) -> Draws:
    """Only a power meter above the service transformers shows their cores, and only as far as all loads have meters."""
    problem, draws, loads = twin.problem, twin.draws, twin.problem.loads
    core_mw = CORE_SHARE * loads.size_mva[np.isin(loads.buses, np.flatnonzero(is_behind_transformer))].sum()
    signs, drawn_mva = np.resize([1, -1], len(draws.core_loss_mw)), draws.drawn_mva.copy()
    if any(channel.quantity == "p_mw" for channel in problem.meters.channels):
        core_mw = min(core_mw, np.abs(loads.mean_mva[len(twin.layout.loads) :, 0]).sum())
    else:
        drawn_mva[problem.grid.sources[0]] += core_mw * signs
    return replace(draws, drawn_mva=drawn_mva, core_loss_mw=draws.core_loss_mw + core_mw * signs)


def _with_unseen_shifts(problem: Problem, is_behind_transformer: np.ndarray, std_rad: float) -> Problem:
    """Magnitudes do not show a shift. Only a meter by phase at the source shows that there is none above the lines."""
    meters, sources, doubt = problem.meters, problem.grid.sources, problem.doubt.copy()
    at_source = np.isin(meters.buses, sources) | (meters.branches == INFEED)
    shifts = is_behind_transformer + int(
        not any(c.phase and at for c, at in zip(meters.channels, at_source, strict=True))
    )
    shifts[sources] = 0
    doubt[:, 1, 0] += np.square(std_rad * shifts)
    return replace(problem, doubt=doubt)
