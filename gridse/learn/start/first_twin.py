"""The twin that the fit starts from, and its priors: of a given network, or of the graph that the history shows."""

from dataclasses import replace

import numpy as np
import torch

from gridse.learn.fit.guess import Priors
from gridse.learn.fit.likelihood import History
from gridse.learn.fit.priors.equipment import UNREAD_SOURCE_STD_PU, Equipment
from gridse.learn.fit.priors.impedances import CIRCUIT_STDS, GIVEN_STDS, ImpedancePrior
from gridse.learn.fit.priors.varying import FIRST_FLOW_SHARE, FIRST_VOLTAGE_PU
from gridse.learn.start import flow_meters
from gridse.learn.start.learned_grid import LearnedGrid
from gridse.learn.start.load_prior import USUAL_Q_OVER_P, share_of, typical_load
from gridse.learn.start.readings import Readings, taken
from gridse.learn.start.windings import with_windings
from gridse.model.loads import LoadPrior
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import GROWTHS, Meters, Problem
from gridse.network.grid import Grid
from gridse.network.phase_network import PhaseNetwork
from gridse.network.tree import INFEED
from gridse.tables.schema import POWERS

# If the history shows no impedance at all, a branch is taken to drop what it could not show, and at least this.
LEAST_DROP_PU = 1e-4
# Without Q, a history shows only r + x Q/P. Where the customers are houses, X/R is taken to lie between that of a
# street's cable, 0.15, and that of a service with its transformer, about 1. Elsewhere it is that of an overhead line.
HOUSE_MVA, SERVICE_X_OVER_R, LINE_X_OVER_R = 0.01, 0.4, 1.2


def from_network(readings: Readings, network: PhaseNetwork, device: torch.device) -> Priors:
    """Its lines, ratios and capacitors may be wrong."""
    grid, start = network.grid, given_twin(readings, network)
    lines = network.lines[grid.branches.z_pu[network.lines] != 0]
    spreads = np.broadcast_to(network.spreads, len(grid.labels))
    equipment = Equipment(
        start,
        History.of(start, readings.z, readings.std, device),
        False,
        network.transformers,
        network.regulators,
        network.capacitor_mvar,
    )
    stds = GIVEN_STDS if readings.layout.is_balanced else CIRCUIT_STDS
    return Priors.of(equipment, ImpedancePrior.given(grid, lines, spreads, stds))


def given_twin(readings: Readings, network: PhaseNetwork) -> Problem:
    """A network as it came. Its loads without a meter are like those with one."""
    layout, metered = readings.layout, readings.loads
    meters, rated_mva = flow_meters.named(readings.flow_channels, network), np.zeros(len(network.grid.shunt_pu))
    rated_mva[list(layout.loads)] = [
        network.rated_mva[node] or network.rated_mva.mean() + 1e-9 for node in layout.loads
    ]
    if len(metered.buses):
        typical, per_rating = typical_load(metered), metered.size_mva.sum() / rated_mva[metered.buses].sum()
    else:
        typical, size_mva = share_of(_infeed_mva(readings, meters))
        per_rating = size_mva / rated_mva.sum()
    buses = np.setdiff1d(layout.loads, metered.buses).astype(int)
    size_mva = per_rating * rated_mva[buses]
    unmetered = typical.some(0 * buses).turned(size_mva[:, None, None] * np.eye(2))
    loads = LoadPrior.joined([metered, replace(unmetered, buses=buses, size_mva=size_mva)])
    return _problem(readings, network.grid, loads.starting_at(np.array(layout.loads)), meters, network.source_pu)


def from_history(readings: Readings, phases: np.ndarray | None, device: torch.device) -> Priors:
    """Any branch of the learned graph may have a ratio, and any bus a shunt or a load without a meter."""
    layout, loads, learned = readings.layout, readings.loads, LearnedGrid.of(readings, phases)
    grid, x_over_r = learned.grid, learned.x_over_r
    # A learned graph has no base current, and without any Q nothing else gives an ammeter its scale.
    has_q = any(channel.quantity == "q_mvar" for channel in layout.channels)
    flows = [channel for channel in readings.flow_channels if has_q or channel.quantity != "i_ka"]
    if np.isnan(taken(readings.z, layout.input_columns[-len(layout.loads) :])).all():
        x_over_r = SERVICE_X_OVER_R if np.median(loads.size_mva) < HOUSE_MVA else LINE_X_OVER_R
        grid = grid.with_impedances(
            _shown_pu(grid.impedances_pu) * (1 + 1j * x_over_r) / (1 + USUAL_Q_OVER_P * x_over_r)
        )
    meters = flow_meters.meters_at(dict.fromkeys(flows, (grid.sources[0], INFEED, 1.0)))
    start = _problem(readings, grid, loads, meters, np.full(len(grid.sources), learned.usual_pu))
    if phases is not None:
        start = replace(start, grid=with_windings(rough(start), readings))
    start = replace(start, meters=flow_meters.located(rough(start), readings.z, readings.std))
    none = np.zeros(0, dtype=int)
    equipment = Equipment(
        start, History.of(start, readings.z, readings.std, device), True, none, none, np.zeros(len(grid.shunt_pu))
    )
    is_x_shown = (
        not equipment.is_unread[:, 1].all() or equipment.is_read[equipment.is_fed[: len(layout.nodes)], 1].any()
    )
    least_pu = max(learned.unseen_pu, LEAST_DROP_PU) / loads.size_mva.sum()
    usual_pu = _usual_sizes_pu(start, least_pu) * np.sign(1 + 1j * x_over_r)
    # Nothing but the search's own guess shows the trunk below a source without a voltmeter.
    is_trunk = np.isin(grid.branches.from_points, grid.sources[~equipment.is_read[grid.sources, 0]])
    is_trunk &= (equipment.voltmeters_fed == equipment.is_read[:, 0].sum()) & (grid.branches.z_pu != 0)
    usual_pu[is_trunk] *= _shown_pu(grid.branches.z_pu[is_trunk]) / _shown_pu(usual_pu[is_trunk])
    return Priors.of(
        equipment,
        ImpedancePrior.learned(start.grid, usual_pu, learned.mutual_share, has_q=is_x_shown, is_trunk=is_trunk),
    )


def rough(problem: Problem, voltage_pu: float = FIRST_VOLTAGE_PU) -> Problem:
    """A twin that is not fitted yet, so that the estimator does not bend the loads to meet the readings."""
    doubt = np.zeros_like(problem.doubt)
    doubt[..., 0] = voltage_pu**2
    variance = np.square(FIRST_FLOW_SHARE * problem.loads.size_mva.sum() * problem.meters.units)
    return replace(problem, doubt=doubt, meters=replace(problem.meters, variance=variance))


def _shown_pu(z_pu: np.ndarray) -> np.ndarray:
    """The drop for each MW at the usual power factor."""
    return z_pu.real + USUAL_Q_OVER_P * z_pu.imag


def _usual_sizes_pu(problem: Problem, least_pu: float) -> np.ndarray:
    """A branch is like those that feed about as much: in per unit, a service is some hundred times the primary's."""
    tree, sizes_pu = problem.tree, np.abs(problem.grid.branches.z_pu)
    drawn = np.zeros((len(tree.parent), 1), dtype=complex)
    drawn[tree.load_points, 0] = problem.loads.size_mva
    fed = np.log(np.maximum(np.abs(tree.currents(drawn)[tree.branch_points, 0]), np.median(problem.loads.size_mva)))
    if not (is_found := sizes_pu > 0).any():
        return np.full(len(fed), least_pu)
    fed, sizes = fed - fed[is_found].mean(), np.log(sizes_pu[is_found])
    slope = np.clip(fed[is_found] @ sizes / (fed[is_found] @ fed[is_found] + 1), -1, 0)
    return np.exp(sizes.mean() + slope * fed)


def _problem(readings: Readings, grid: Grid, loads: LoadPrior, meters: Meters, guess_pu: np.ndarray) -> Problem:
    """A source is never taken to be steady, as long as any voltmeter can show what it does."""
    layout, count = readings.layout, len(readings.layout.nodes)
    read_pu = np.ma.masked_invalid(taken(readings.z, layout.input_columns[: len(guess_pu)]))
    has_voltmeter = np.isfinite(readings.z[:, [channel.quantity == "vm_pu" for channel in layout.channels]]).any()
    return Problem(
        nodes=layout.nodes,
        channels=layout.channels,
        grid=grid,
        loads=loads,
        meters=meters,
        node_meters=NodeMeters.ideal(count),
        source_pu=read_pu.mean(axis=0).filled(guess_pu),
        source_variance=np.full(len(guess_pu), 1.0 if has_voltmeter else UNREAD_SOURCE_STD_PU**2),
        doubt=np.zeros((count, 2, GROWTHS)),
        load_variance=np.zeros(count),
        usual_range=np.zeros((2, count, 2)),
    )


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
