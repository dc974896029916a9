"""The twin that the fit starts from: a given network, or the graph that the history shows."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gridse.estimation.layout import FLOW_QUANTITIES, Layout
from gridse.estimation.sparse.loads import FACTORS, LoadPrior
from gridse.estimation.sparse.problem import GROWTHS, Meters, Problem
from gridse.network.arrays import Branches, Network
from gridse.network.coupling import Coupling
from gridse.network.grid import Grid, bus_labels
from gridse.network.tree import INFEED
from gridse.tables.schema import POWERS, Channel
from gridse.training.frames import SHIFT_STEP_RAD, frames
from gridse.training.screening import explored
from gridse.training.sparse import flow_meters
from gridse.training.sparse.beliefs import Beliefs, ImpedancePrior
from gridse.training.sparse.calibration import UNREAD_SOURCE_STD_PU, Calibration
from gridse.training.sparse.load_prior import fit_loads, share_of, typical_load
from gridse.training.sparse.noise import Noise
from gridse.training.sparse.parameters import Parameters
from gridse.training.topology import learn_graph

# If the history shows no impedance at all, a branch is taken to drop what it could not show, and at least this.
LEAST_DROP_PU = 1e-4


@dataclass(frozen=True)
class Readings:
    """A history by channel, and what its loads show."""

    layout: Layout
    z: np.ndarray
    """Without the loads' wild readings if they were screened, and without their variation that is only noise."""
    std: np.ndarray
    loads: LoadPrior
    """Of the nodes with a power meter."""
    filled_mva: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, layout: Layout, z: np.ndarray, std: np.ndarray, *, screen: bool) -> "Readings":
        """`z` is changed, and kept."""
        columns = layout.input_columns[len(layout.sources) :].numpy().reshape(2, -1).T
        is_metered = ~np.isnan(_taken(z, columns)).all(axis=(0, 2))
        buses, columns = np.array(layout.loads)[is_metered], columns[is_metered]
        read_mva = _taken(z, columns)
        if not len(buses):
            none = LoadPrior(buses, *(np.zeros((0, *shape)) for shape in ((2,), (2, FACTORS), (2, 2), ())))
            return cls(layout, z, std, none, read_mva, np.zeros((len(z), FACTORS)))
        fitted = fit_loads(buses, read_mva, screen=screen)
        is_read = ~(np.isnan(read_mva) | fitted.is_wild)
        variance = np.square(np.where(is_read, _taken(std, columns), 0)).sum(axis=0) / np.maximum(
            is_read.sum(axis=0), 1
        )
        filled_mva, is_ever = fitted.filled_mva, is_read.any(axis=0)
        filled_mva[:, is_ever] = explored(
            torch.tensor(filled_mva[:, is_ever]), torch.tensor(variance[is_ever]), 0
        ).numpy()
        z[:, columns[columns >= 0]] = np.where(is_read, filled_mva, np.nan)[:, columns >= 0]
        return cls(layout, z, std, fitted.prior, filled_mva, fitted.factors)

    def voltages(self, values: np.ndarray) -> np.ndarray:
        """The columns of the magnitudes and angles [rad], shape (snapshots, 2, nodes)."""
        position = {channel: index for index, channel in enumerate(self.layout.channels)}
        columns = np.array([position.get(channel, -1) for channel in self.layout.voltages]).reshape(2, -1)
        return _taken(values, columns) * [[1], [np.radians(1)]]

    @property
    def flow_channels(self) -> list[Channel]:
        """Those that the layout has."""
        wanted = (flow._replace(quantity=quantity) for flow in self.layout.flows for quantity in FLOW_QUANTITIES)
        return [channel for channel in wanted if channel in self.layout.channels]


def from_network(readings: Readings, network: Network) -> Calibration:
    """Its lines and its transformers' ratios may be wrong. Its loads without a meter are like those with one."""
    layout, metered = readings.layout, readings.loads
    grid = Grid.of(network, layout.nodes, layout.sources)
    ends = network.branches.from_points, network.branches.to_points
    meters = flow_meters.named(
        readings.flow_channels, grid, layout.nodes, 1 / (np.sqrt(3) * network.base_kv[np.array(ends)])
    )
    rated = dict(zip(network.nodes, network.rated_mva, strict=True))
    rated_mva = np.zeros(len(grid.shunt_pu))
    rated_mva[list(layout.loads)] = [
        rated[layout.nodes[node]] or network.rated_mva.mean() + 1e-9 for node in layout.loads
    ]
    if len(metered.buses):
        typical, per_rating = typical_load(metered), metered.size_mva.sum() / rated_mva[metered.buses].sum()
    else:
        typical, size_mva = share_of(_infeed_mva(readings, grid, meters))
        per_rating = size_mva / rated_mva.sum()
    rated_mva[metered.buses] = 0
    source_pu = dict(zip((network.nodes[index] for index in network.sources), np.abs(network.source_v_pu), strict=True))
    start = _problem(readings, grid, meters, np.array([source_pu[layout.nodes[index]] for index in layout.sources]))
    lines = np.flatnonzero(grid.branches.z_pu[: len(network.lines)])
    beyond = (grid.branches.from_points + grid.branches.to_points)[meters.branches] - meters.buses
    balancing = np.unique(np.where(meters.branches == INFEED, meters.buses, beyond))
    prior = ImpedancePrior.given(grid.branches.z_pu[lines])
    beliefs = _beliefs(readings, grid, lines, prior, network.transformers, lines[:0], per_rating * rated_mva, balancing)
    return Calibration(Parameters(start, np.array(layout.loads), typical), beliefs)


def from_history(readings: Readings) -> Calibration:
    """Any branch of the learned graph may have a ratio, and any bus a shunt or a load without a meter."""
    layout, metered, sources = readings.layout, readings.loads, np.array(readings.layout.sources)
    voltages, count = readings.voltages(readings.z), len(layout.nodes)
    frame_rad = frames(
        torch.tensor(voltages).flatten(1), torch.zeros(count, dtype=torch.float64), torch.tensor(sources)
    ).numpy()
    voltages[:, 1] = (voltages[:, 1] - frame_rad + np.pi) % (2 * np.pi) - np.pi
    sample = slice(None, None, 1 + len(voltages) // 500)
    stds = np.ma.masked_array(readings.voltages(readings.std[sample]), np.isnan(voltages[sample]))
    s_mva = np.zeros((len(voltages), count), dtype=complex)
    s_mva[:, metered.buses] = readings.filled_mva @ [1, 1j]
    vm_variance, va_variance = np.square(np.ma.median(stds, axis=0).filled(1))
    flows_mw = readings.z[:, [c.quantity == "p_mw" and c.line is not None for c in layout.channels]]
    graph = learn_graph(voltages[:, 0], voltages[:, 1], vm_variance, va_variance, s_mva, sources, flows_mw)

    # A junction is behind the same transformers as the bus that feeds it.
    shift_rad = np.append(SHIFT_STEP_RAD * np.round(frame_rad / SHIFT_STEP_RAD), np.full(graph.points - count, np.nan))
    while np.isnan(shift_rad).any():
        is_next = np.isnan(shift_rad[graph.to_points]) & ~np.isnan(shift_rad[graph.from_points])
        shift_rad[graph.to_points[is_next]] = shift_rad[graph.from_points[is_next]]
    turns, none = np.exp(1j * (shift_rad[graph.from_points] - shift_rad[graph.to_points])), np.zeros(len(graph.z_pu))
    names = bus_labels(layout.nodes, graph.points)
    grid = Grid(
        shunt_pu=np.zeros(graph.points, dtype=complex),
        sources=sources,
        source_rad=frame_rad[sources],
        branches=Branches(graph.from_points, graph.to_points, graph.z_pu, 0j * none, turns),
        labels=tuple(names[graph.from_points] + ">" + names[graph.to_points]),
        ka_per_pu=none + np.nan,
        rated_ka=none + np.nan,
        tap_std=none,
        coupling=Coupling.none(graph.points, len(none)),
    )
    meters = flow_meters.meters_at(dict.fromkeys(readings.flow_channels, (sources[0], INFEED, 1.0)))
    start = _problem(readings, grid, meters, np.full(len(sources), np.nanmedian(voltages[sample, 0])))
    rough = Noise.wide(start, metered.size_mva.sum()).apply(start)
    start = replace(start, meters=flow_meters.located(rough, readings.z, readings.std))
    branches, buses = (
        np.arange(len(none)),
        np.setdiff1d(np.arange(graph.points), [*sources, *flow_meters.metering_junctions(grid, count)]),
    )
    unseen_pu = max(np.sqrt(np.median(vm_variance[vm_variance < 1]) / len(voltages)), LEAST_DROP_PU)
    prior = ImpedancePrior.learned(graph.z_pu, graph.x_over_r, unseen_pu / metered.size_mva.sum())
    beliefs = _beliefs(readings, grid, branches, prior, branches, buses, np.zeros(graph.points), buses[:0])
    return Calibration(Parameters(start, np.array(layout.loads), typical_load(metered)), beliefs)


def _problem(readings: Readings, grid: Grid, meters: Meters, guess_pu: np.ndarray) -> Problem:
    layout, count = readings.layout, len(readings.layout.nodes)
    read_pu = np.ma.masked_invalid(_taken(readings.z, layout.input_columns[: len(guess_pu)].numpy()))
    return Problem(
        nodes=layout.nodes,
        channels=layout.channels,
        grid=grid,
        loads=readings.loads,
        meters=meters,
        source_pu=read_pu.mean(axis=0).filled(guess_pu),
        source_variance=np.full(len(guess_pu), UNREAD_SOURCE_STD_PU**2),
        doubt=np.zeros((count, 2, GROWTHS)),
        load_variance=np.zeros(count),
        usual_range=np.zeros((2, count, 2)),
    )


def _beliefs(
    readings: Readings,
    grid: Grid,
    lines: np.ndarray,
    prior: ImpedancePrior,
    regulators: np.ndarray,
    buses: np.ndarray,
    expected_mva: np.ndarray,
    balancing: np.ndarray,
) -> Beliefs:
    layout, sources = readings.layout, len(grid.sources)
    is_never = np.isnan(_taken(readings.z, layout.input_columns.numpy())).all(axis=0)
    is_unread = np.zeros((len(grid.shunt_pu), 2), dtype=bool)
    is_unread[list(layout.loads)] = is_never[sources:].reshape(2, -1).T
    total_mva = readings.loads.size_mva.sum() + expected_mva.sum()
    # Nothing tells a ratio next to a source without a voltmeter from that source's own magnitude.
    ends = np.array([grid.branches.from_points, grid.branches.to_points])[:, regulators]
    regulators = regulators[~np.isin(ends, grid.sources[is_never[:sources]]).any(axis=0)]
    return Beliefs(
        lines,
        prior,
        regulators,
        buses,
        expected_mva,
        is_unread,
        np.flatnonzero(is_never[:sources]),
        total_mva,
        balancing,
    )


def _infeed_mva(readings: Readings, grid: Grid, meters: Meters) -> np.ndarray:
    """The feeder's whole P and Q, by its sources' own meters or else by the largest flow that is read."""
    columns = np.array([readings.layout.channels.index(channel) for channel in meters.channels])
    infeed_mva = np.full((len(readings.z), 2), np.nan)
    for part, quantity in enumerate(POWERS):
        is_part = np.array([channel.quantity == quantity for channel in meters.channels])
        if (is_infeed := is_part & (meters.branches == INFEED)).any():
            infeed_mva[:, part] = -readings.z[:, columns[is_infeed]].sum(axis=1)
        elif is_part.any():
            flows = readings.z[:, columns[is_part]]
            means = np.nanmean(flows, axis=0)
            infeed_mva[:, part] = (flows * np.sign(means))[:, np.abs(means).argmax()]
    return infeed_mva


def _taken(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some columns, with NaN for the column -1."""
    return np.where(columns >= 0, values[:, columns], np.nan)
