"""The twin that the fit starts from: a given network, or the graph that the history shows."""

from dataclasses import replace
from typing import Any

import numpy as np

from gridse.auditing.balance import Balance
from gridse.learn.fit.beliefs import Beliefs, ImpedancePrior
from gridse.learn.fit.calibration import UNREAD_SOURCE_STD_PU, Calibration
from gridse.learn.fit.gains import GainPrior
from gridse.learn.fit.likeness import Likeness, first_conductors
from gridse.learn.fit.noise import Noise
from gridse.learn.fit.parameters import Parameters
from gridse.learn.fit.regions import USUAL_BUSES
from gridse.learn.fit.taps import Taps
from gridse.learn.start import flow_meters
from gridse.learn.start.learned_grid import LearnedGrid
from gridse.learn.start.load_prior import USUAL_Q_OVER_P, share_of, typical_load
from gridse.learn.start.readings import Readings, taken
from gridse.learn.start.steps import DRIFT_PU, with_steps
from gridse.learn.start.windings import with_windings
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import GROWTHS, Meters, Problem
from gridse.network.grid import Grid
from gridse.network.phase_network import PhaseNetwork
from gridse.network.tree import INFEED
from gridse.tables.schema import POWERS

# If the history shows no impedance at all, a branch is taken to drop what it could not show, and at least this.
LEAST_DROP_PU = 1e-4
# On a smaller feeder calibration finds the ratios by itself, and too few voltmeters would hold each free tap.
STEPPED_NODES = 500
# Without Q, a history shows only r + x Q/P. Where the customers are houses, X/R is taken to lie between that of a
# street's cable, 0.15, and that of a service with its transformer, about 1. Either r is then within 15%.
HOUSE_MVA, SERVICE_X_OVER_R = 0.03, 0.4


def from_network(readings: Readings, network: PhaseNetwork) -> Calibration:
    """Its lines, ratios and capacitors may be wrong. Its loads without a meter are like those with one."""
    layout, metered, grid = readings.layout, readings.loads, network.grid
    meters, rated_mva = flow_meters.named(readings.flow_channels, network), np.zeros(len(grid.shunt_pu))
    rated_mva[list(layout.loads)] = [
        network.rated_mva[node] or network.rated_mva.mean() + 1e-9 for node in layout.loads
    ]
    if len(metered.buses):
        typical, per_rating = typical_load(metered), metered.size_mva.sum() / rated_mva[metered.buses].sum()
    else:
        typical, size_mva = share_of(_infeed_mva(readings, meters))
        per_rating = size_mva / rated_mva.sum()
    rated_mva[metered.buses] = 0
    lines = first_conductors(grid, network.lines[grid.branches.z_pu[network.lines] != 0])
    spreads = np.broadcast_to(network.spreads, len(grid.labels))[lines]
    start = _problem(readings, grid, meters, network.source_pu)
    beliefs = _beliefs(
        readings,
        start,
        lines=lines,
        impedances=ImpedancePrior.given(grid.branches.z_pu[lines], spreads, lengths_only=not layout.is_balanced),
        likeness=Likeness.of(grid, lines),
        transformers=_not_hidden(start, readings, network),
        regulators=lines[:0],
        capacitor_mvar=network.capacitor_mvar,
        taps=Taps.free(network.regulators),
        switchable=network.switchable,
        buses=lines[:0],
        expected_mva=per_rating * rated_mva,
    )
    return Calibration(Parameters(start, np.array(layout.loads), typical, beliefs.without_q), beliefs)


def from_history(readings: Readings, phases: np.ndarray | None) -> Calibration:
    """Any branch of the learned graph may have a ratio, and any bus a shunt or a load without a meter."""
    layout, metered, learned = readings.layout, readings.loads, LearnedGrid.of(readings, phases)
    grid, count = learned.grid, len(layout.nodes)
    # A learned graph has no base current, and without any Q nothing else gives an ammeter its scale.
    has_q = any(channel.quantity == "q_mvar" for channel in layout.channels)
    flows = [channel for channel in readings.flow_channels if has_q or channel.quantity != "i_ka"]
    if is_angle_held := not has_q and np.median(metered.size_mva) < HOUSE_MVA:
        shown_pu = grid.impedances_pu.real + USUAL_Q_OVER_P * grid.impedances_pu.imag
        grid = grid.with_impedances(shown_pu * (1 + 1j * SERVICE_X_OVER_R) / (1 + USUAL_Q_OVER_P * SERVICE_X_OVER_R))
        learned = replace(learned, grid=grid, x_over_r=SERVICE_X_OVER_R)
    meters = flow_meters.meters_at(dict.fromkeys(flows, (grid.sources[0], INFEED, 1.0)))
    start = _problem(readings, grid, meters, np.full(len(grid.sources), learned.usual_pu))
    rough = Noise.wide(start, metered.size_mva.sum()).apply(start)
    steps = np.zeros(0, dtype=int)
    if is_stepped := phases is not None and count > STEPPED_NODES:
        grid = with_steps(replace(rough, meters=flow_meters.meters_at({})), readings)
        steps = np.flatnonzero(~np.isclose(grid.branches.turns, learned.grid.branches.turns))
    if phases is not None:
        grid = with_windings(replace(rough, grid=grid), readings)
        start, rough = replace(start, grid=grid), replace(rough, grid=grid)
    start = replace(start, meters=flow_meters.located(rough, readings.z, readings.std))
    branches, buses = np.arange(len(grid.labels)), np.arange(len(grid.shunt_pu))
    lines, least_pu = first_conductors(grid, branches), max(learned.unseen_pu, LEAST_DROP_PU) / metered.size_mva.sum()
    impedances = ImpedancePrior.learned(z_pu := grid.branches.z_pu[lines], learned.x_over_r, least_pu)
    if phases is not None and count > USUAL_BUSES:
        tree, drawn = start.tree, np.zeros((len(start.tree.parent), 1), dtype=complex)
        np.add.at(drawn[:, 0], tree.bus_points[metered.buses], metered.size_mva)
        fed_mva = np.abs(tree.currents(drawn)[tree.branch_points[lines], 0])
        impedances = ImpedancePrior.graded(z_pu, learned.x_over_r, np.maximum(fed_mva, np.median(metered.size_mva)))
    beliefs = _beliefs(
        readings,
        start,
        lines=lines,
        impedances=replace(impedances, is_angle_held=bool(is_angle_held)),
        likeness=Likeness.of(grid, lines, learned.mutual_share),
        transformers=branches,
        regulators=branches,
        capacitor_mvar=np.zeros(len(buses)),
        taps=Taps.free(steps),
        most_ratio=2 * DRIFT_PU if is_stepped else np.inf,
        most_load_mva=Balance.of(start, readings.z).room_mva,
        switchable=buses[:0],
        buses=np.setdiff1d(buses, [*grid.sources, *flow_meters.metering_junctions(grid, count)]),
        expected_mva=np.zeros(len(buses)),
    )
    return Calibration(Parameters(start, np.array(layout.loads), typical_load(metered), beliefs.without_q), beliefs)


def _not_hidden(start: Problem, readings: Readings, network: PhaseNetwork) -> np.ndarray:
    """The transformers, less those that only feed regulators. Nothing would tell their ratio from those taps."""
    tree, is_read = start.tree, ~np.isnan(taken(readings.z, start.voltage_columns[:, 0])).all(axis=0)
    is_seen, is_regulator = np.zeros((2, len(tree.parent)), dtype=bool)
    is_seen[tree.first[start.node_points[is_read]]] = is_regulator[tree.branch_points[network.regulators]] = True
    for point in np.flatnonzero((tree.parent >= 0) & ~is_regulator)[::-1]:
        is_seen[tree.first[tree.parent[point]]] |= is_seen[tree.first[point]]
    return np.union1d(
        network.regulators, network.transformers[is_seen[tree.first[tree.branch_points[network.transformers]]]]
    )


def _problem(readings: Readings, grid: Grid, meters: Meters, guess_pu: np.ndarray) -> Problem:
    layout, count = readings.layout, len(readings.layout.nodes)
    read_pu = np.ma.masked_invalid(taken(readings.z, layout.input_columns[: len(guess_pu)].numpy()))
    return Problem(
        nodes=layout.nodes,
        channels=layout.channels,
        grid=grid,
        loads=readings.loads,
        meters=meters,
        node_meters=NodeMeters.ideal(count),
        source_pu=read_pu.mean(axis=0).filled(guess_pu),
        source_variance=np.full(len(guess_pu), UNREAD_SOURCE_STD_PU**2),
        doubt=np.zeros((count, 2, GROWTHS)),
        load_variance=np.zeros(count),
        usual_range=np.zeros((2, count, 2)),
    )


def _beliefs(readings: Readings, start: Problem, **parts: Any) -> Beliefs:
    """Those that the caller gives, and those that follow from which readings there are."""
    layout, grid, sources = readings.layout, start.grid, len(start.grid.sources)
    is_never = np.isnan(taken(readings.z, layout.input_columns.numpy())).all(axis=0)
    is_unread = np.zeros((len(grid.shunt_pu), 2), dtype=bool)
    is_unread[list(layout.loads)] = is_never[sources:].reshape(2, -1).T
    # Nothing tells a ratio next to a source without a voltmeter from that source's own magnitude.
    ends = np.array([grid.branches.from_points, grid.branches.to_points])
    is_shown = np.isin(ends, grid.sources[is_never[:sources]]).sum(axis=0) == 0
    parts["taps"] = Taps.free(parts["taps"].branches[is_shown[parts["taps"].branches]])
    parts |= {name: parts[name][is_shown[parts[name]]] for name in ("transformers", "regulators")}
    read = np.flatnonzero(~np.isnan(taken(readings.z, start.voltage_columns[:, 0])).all(axis=0))
    lone, lone_nodes = _lone(start, read, np.setdiff1d(parts["transformers"], parts["taps"].branches))
    parts["regulators"] = np.setdiff1d(parts["regulators"], lone)
    return Beliefs(
        **parts,
        gains=GainPrior.of(read),
        lone=lone,
        lone_nodes=lone_nodes,
        splits=layout.split_loads,
        is_unread=is_unread,
        free_sources=np.flatnonzero(is_never[:sources]),
        total_mva=readings.loads.size_mva.sum() + parts["expected_mva"].sum(),
    )


def _lone(problem: Problem, voltmeters: np.ndarray, branches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the branches that feed just one of these nodes, and those nodes."""
    tree = problem.tree
    counts, sums = np.zeros((2, len(tree.parent) + 1), dtype=int)
    np.add.at(counts, problem.node_points[voltmeters], 1)
    np.add.at(sums, problem.node_points[voltmeters], voltmeters)
    for point, parent in reversed(list(enumerate(tree.parent))):
        counts[parent] += counts[point]
        sums[parent] += sums[point]
    lone = branches[counts[tree.branch_points[branches]] == 1]
    return lone, np.unique(sums[tree.branch_points[lone]])


def _infeed_mva(readings: Readings, meters: Meters) -> np.ndarray:
    """The feeder's whole P and Q, by its sources' own meters or else by the largest flow that is read."""
    columns = np.array([readings.layout.channels.index(channel) for channel in meters.channels])
    infeed_mva = np.full((len(readings.z), 2), np.nan)
    for part, quantity in enumerate(POWERS):
        is_part = np.array([channel.quantity == quantity for channel in meters.channels])
        if (is_infeed := is_part & (meters.branches == INFEED)).any():
            infeed_mva[:, part] = -readings.z[:, columns[is_infeed]].sum(axis=1)
        elif is_part.any():
            ends = np.array([f"{channel.line} {channel.side}" for channel in meters.channels])
            flows = np.column_stack(
                [readings.z[:, columns[is_part & (ends == end)]].sum(axis=1) for end in np.unique(ends[is_part])]
            )
            means = np.nanmean(flows, axis=0)
            infeed_mva[:, part] = (flows * np.sign(means))[:, np.abs(means).argmax()]
    return infeed_mva
