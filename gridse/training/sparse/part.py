"""One region as a small feeder of its own. Its root is a source, and each region below it is one smart meter."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gridse.estimation.sparse.loads import LoadPrior
from gridse.estimation.sparse.problem import GROWTHS, Meters, Problem, State
from gridse.estimation.sparse.solver import Solver, is_settled
from gridse.network.arrays import Branches
from gridse.network.coupling import Coupling
from gridse.network.grid import Grid
from gridse.network.tree import INFEED
from gridse.tables.schema import POWERS, VOLTAGES, Channel, Node
from gridse.training.sparse.beliefs import Beliefs
from gridse.training.sparse.calibration import UNREAD_SOURCE_STD_PU, Calibration
from gridse.training.sparse.evidence import History
from gridse.training.sparse.first_twin import Readings
from gridse.training.sparse.load_prior import regressed_loads
from gridse.training.sparse.noise import MATERIAL_SHARE
from gridse.training.sparse.parameters import Parameters
from gridse.training.sparse.regions import Region

# No prior at all, beside the hundredths of a radian by which a root's angle moves.
ROOT_ANGLE_VARIANCE = 1.0
# A variance that is all rounding can come out as zero.
LEAST_STD = 1e-10
# Of the default deviations. A large graph may hang an unloaded bus on the wrong feeder, and the fit would invent loads
# to mimic a finer voltmeter there.
ROUGH_STD_SHARE = 0.25


@dataclass(frozen=True)
class Boundary:
    """What a region's own readings say of its root, by snapshot: the magnitude, the angle, and the P and Q it draws."""

    z: np.ndarray
    std: np.ndarray


class Part:
    """Its buses are the nodes, then a further node at each cut for the load below it, then the junctions."""

    def __init__(self, whole: Calibration, region: Region) -> None:
        self.whole, self.region, start = whole, region, whole.parameters.start
        ends = region.cuts if region.root is None else np.append(region.root, region.cuts)
        nodes = np.union1d(region.buses[region.buses < len(start.nodes)], ends)
        self.buses = np.concatenate([nodes, region.cuts, np.setdiff1d(region.buses, nodes)])
        """The whole feeder's bus at each of its own."""
        self.stubs = len(nodes) + np.arange(len(region.cuts))
        self.place = np.full(len(start.grid.shunt_pu), -1)
        self.place[self.buses[::-1]] = np.arange(len(self.buses))[::-1]
        self.is_own = np.isin(np.arange(len(self.buses)), self.place[region.buses])
        """False for the root and for those further nodes."""
        labels = start.grid.bus_labels(start.nodes)
        self.nodes = tuple(Node(label, None) for label in (*labels[nodes], *("~below " + labels[region.cuts])))
        at_root = np.isin(start.meters.buses, region.buses) & (start.meters.branches == INFEED)
        self.meters = np.flatnonzero(np.isin(start.meters.branches, region.branches) | at_root)
        self.load_nodes = np.append(self._own(whole.parameters.load_nodes), self.stubs)
        self.channels = (
            *(Channel(name, node.bus) for node in self.nodes[: len(nodes)] for name in VOLTAGES),
            *(Channel(name, self.nodes[node].bus) for node in self.load_nodes for name in POWERS),
            *(start.meters.channels[meter] for meter in self.meters),
        )
        self.calibration: Calibration | None = None
        self._blur = np.zeros(len(self.channels))  # the variance that the fit added to each channel

    def fit(self, readings: Readings, below: list[Boundary], device: torch.device, *, in_float64: bool) -> Calibration:
        """Or go on from the last fit. `below` has one for each cut."""
        whole, is_first = self.whole.parameters, self.calibration is None
        columns = whole.start.columns(self.channels)
        z, std = (np.where(columns >= 0, part[:, columns], np.nan) for part in (readings.z, readings.std))
        powers = 2 * (len(self.nodes) - len(below) + len(self.load_nodes) - len(below))
        for number, (cut, boundary) in enumerate(zip(self.place[self.region.cuts], below, strict=True)):
            places = [2 * cut, 2 * cut + 1, powers + 2 * number, powers + 2 * number + 1]
            z[:, places], std[:, places] = boundary.z, boundary.std
        drawn_mva, drawn_std = (part[:, powers : powers + 2 * len(below)].reshape(len(z), -1, 2) for part in (z, std))
        own = whole.start.loads.some(np.isin(whole.start.loads.buses, self.region.buses))
        drawn = regressed_loads(self.stubs, drawn_mva, drawn_std, readings.factors)
        loads = LoadPrior.joined([replace(own, buses=self.place[own.buses]), drawn])
        if self.calibration is None:
            start = self._problem(loads, z)
            self.calibration = Calibration(Parameters(start, self.load_nodes, whole.typical), self._beliefs(start, z))
        if self.region.root is not None:
            # The root's angle is free, so all may be turned. That saves steps, and keeps the turn out of the misfit.
            source_degree = np.degrees(self.calibration.parameters.start.grid.source_rad)
            self.turn_degree = np.nan_to_num(z[:, 2 * self.place[self.region.root] + 1] - source_degree)
            z[:, 1 : 2 * (len(self.nodes) - len(below)) : 2] -= self.turn_degree[:, None]
        if self.calibration.beliefs.is_rough:
            share, floor = self.calibration.parameters.start.std_rules.T
            least, in_float64 = ROUGH_STD_SHARE * np.fmax(share * np.abs(z), floor), False
            self._blur, std = np.fmax(np.square(least) - np.square(std), 0).mean(axis=0), np.maximum(std, least)
        self.calibration.use_loads(loads, whole.typical)
        self.calibration.run(History(z, std, whole.series(readings.factors), in_float64, device), is_first=is_first)
        return self.calibration

    def with_unseen(self, problem: Problem) -> Problem:
        """The fitted problem, also in doubt by the misfit that the added variance could have hidden."""
        unseen, doubt = MATERIAL_SHARE * self._blur, problem.doubt.copy()
        count = len(self.nodes) - len(self.stubs)
        is_own = ~np.isin(np.arange(count), self.place[self.region.cuts])  # a cut's own voltmeter is read below it
        doubt[:count, :, 0] += unseen[: 2 * count].reshape(-1, 2) * np.square([1, np.radians(1)]) * is_own[:, None]
        meters = replace(problem.meters, variance=problem.meters.variance + unseen[problem.meter_columns])
        return replace(problem, doubt=doubt, meters=meters)

    def boundary(self) -> Boundary:
        """After a fit. The root's prior is lifted, or it would pass for a reading."""
        assert self.calibration is not None
        history, problem = self.calibration.history, replace(self.calibration.problem, source_variance=np.ones(1))
        solution = Solver(problem)(history.z, history.std * history.std_factor, in_float64=True)
        at_root = np.where(is_settled(solution.figures), solution.states[..., problem.grid.sources[0]], np.nan)
        z = at_root[[State.vm_pu, State.va_degree, State.p_mw, State.q_mvar]].T * [1, 1, -1, -1]
        std = at_root[[State.vm_pu_std, State.va_degree_std, State.p_mw_std, State.q_mvar_std]].T
        z[:, 1] += self.turn_degree
        is_shown = std[:, :2] < UNREAD_SOURCE_STD_PU * np.array([1, np.degrees(problem.angle_variance > 0)])
        z[:, :2] = np.where(is_shown, z[:, :2], np.nan)
        return Boundary(z, np.maximum(std, LEAST_STD) / history.std_factor)

    def _own(self, buses: np.ndarray) -> np.ndarray:
        return self.place[buses[np.isin(buses, self.region.buses)]]

    def _branches(self, branches: np.ndarray) -> np.ndarray:
        return self.region.branches.searchsorted(branches[np.isin(branches, self.region.branches)])

    def _problem(self, loads: LoadPrior, z: np.ndarray) -> Problem:
        start, region, count = self.whole.parameters.start, self.region, len(self.nodes)
        grid, meters, is_cut = start.grid, start.meters, region.root is not None
        sources = np.array([region.root]) if is_cut else grid.sources
        base_pu, none = start.tree.base_pu[start.tree.bus_points[sources]], np.zeros(len(self.stubs))

        def longer(values: np.ndarray, more: np.ndarray = none) -> np.ndarray:
            return np.append(values[region.branches], more)

        lines = grid.branches
        branches = Branches(
            self.place[longer(lines.from_points, region.cuts)],
            longer(self.place[lines.to_points], self.stubs),
            longer(lines.z_pu),
            longer(lines.y_shunt_pu),
            longer(lines.turns, none + 1),
        )
        labels = (*(grid.labels[branch] for branch in region.branches), *(self.nodes[stub].bus for stub in self.stubs))
        figures = map(longer, (grid.ka_per_pu, grid.rated_ka, grid.tap_std))
        at = meters.branches[self.meters]
        return Problem(
            nodes=self.nodes,
            channels=self.channels,
            grid=Grid(
                grid.shunt_pu[self.buses] * self.is_own,
                self.place[sources],
                np.angle(base_pu),
                branches,
                labels,
                *figures,
                Coupling.none(len(self.buses), len(labels)),
            ),
            loads=loads,
            meters=Meters(
                self.channels[len(self.channels) - len(at) :],
                self.place[meters.buses[self.meters]],
                np.where(at == INFEED, INFEED, region.branches.searchsorted(at)),
                meters.units[self.meters],
                meters.variance[self.meters],
            ),
            source_pu=np.abs(base_pu) * (start.source_pu.mean() if is_cut else start.source_pu),
            source_variance=np.full(len(sources), UNREAD_SOURCE_STD_PU**2),
            doubt=np.zeros((count, 2, GROWTHS)),
            load_variance=np.zeros(count),
            usual_range=np.zeros((2, count, 2)),
            angle_variance=ROOT_ANGLE_VARIANCE * (is_cut and not np.isnan(z[:, 1 : 2 * (count - len(none)) : 2]).all()),
        )

    def _beliefs(self, start: Problem, z: np.ndarray) -> Beliefs:
        beliefs, is_cut = self.whole.beliefs, self.region.root is not None
        expected_mva = beliefs.expected_mva[self.buses] * self.is_own
        regulators, tree = self._branches(beliefs.regulators), start.tree
        if is_cut and np.isnan(z[:, 2 * start.grid.sources[0]]).all():
            # A ratio on every branch from an unread root would only move the root, so the main one has none.
            leaving = np.flatnonzero(start.grid.branches.from_points == start.grid.sources[0])
            leaving = leaving[tree.branch_points[leaving].argsort()]
            sizes = np.diff(tree.branch_points[leaving], append=len(tree.parent))
            regulators = np.setdiff1d(regulators, leaving[sizes.argsort()[-1:]])
        return Beliefs(
            lines=self._branches(beliefs.lines),
            impedances=beliefs.impedances.some(np.isin(beliefs.lines, self.region.branches)),
            regulators=regulators,
            buses=self._own(beliefs.buses),
            expected_mva=expected_mva,
            is_unread=beliefs.is_unread[self.buses] & self.is_own[:, None],
            free_sources=np.zeros(1, dtype=int) if is_cut else beliefs.free_sources,
            total_mva=start.loads.size_mva.sum() + expected_mva.sum(),
            balancing=self._own(beliefs.balancing),
            is_cut=is_cut,
            is_rough=not beliefs.is_given and (is_cut or len(self.stubs) > 0),
        )
