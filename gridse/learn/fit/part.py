"""One region as a small feeder of its own. Its root is a source, and each region below it is one smart meter."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gridse.learn.fit.beliefs import Beliefs
from gridse.learn.fit.calibration import ROUGH_STD_SHARE, UNREAD_SOURCE_STD_PU, Calibration
from gridse.learn.fit.evidence import History
from gridse.learn.fit.gains import MOST_STD, GainPrior
from gridse.learn.fit.likeness import Likeness
from gridse.learn.fit.noise import MATERIAL_SHARE
from gridse.learn.fit.overview import Overview
from gridse.learn.fit.parameters import Parameters
from gridse.learn.fit.regions import Region
from gridse.learn.fit.taps import Taps
from gridse.learn.start.load_prior import regressed_loads
from gridse.learn.start.readings import Readings
from gridse.model.loads import LoadPrior
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import GROWTHS, Meters, Problem, State
from gridse.network.arrays import Branches
from gridse.network.grid import Grid, places
from gridse.network.tree import INFEED, Role
from gridse.solve.solver import Solver, is_settled
from gridse.tables.schema import POWERS, VOLTAGES, Node

# No prior at all, beside the hundredths of a radian by which a root's angle moves.
ROOT_ANGLE_VARIANCE = 1.0
# Of the angles that a region's root is given: as good as exact, unless the region's own meters can show them.
ROOT_STD_DEGREE = {False: 0.05, True: 1.0}
# How far a region's own impedances put its root's voltage off for good, on EPRI's circuit 5.
BOUNDARY_PU = 6e-5
# A variance that is all rounding can come out as zero.
LEAST_STD = 1e-10


@dataclass(frozen=True)
class Boundary:
    """What a region's own readings say of its root, by snapshot: the magnitude, the angle, and the P and Q it draws."""

    z: np.ndarray
    std: np.ndarray
    gain_std: float
    """Of the magnitude's lasting error, which is mostly the mean gain of the region's voltmeters."""


class Part:
    """Its buses are the nodes, then a further node at each cut for the load below it, then the junctions."""

    def __init__(self, whole: Calibration, region: Region, usual_pu: np.ndarray) -> None:
        """`usual_pu` is about each bus's mean voltage."""
        self.whole, self.region, start = whole, region, whole.parameters.start
        ends, self.root_pu, self.is_cut = (
            np.append(region.root, region.cuts),
            usual_pu[region.root],
            len(region.root) > 0,
        )
        nodes = np.union1d(region.buses[region.buses < len(start.nodes)], ends)
        self.buses = np.concatenate([nodes, region.cuts, np.setdiff1d(region.buses, nodes)])
        """The whole feeder's bus at each of its own."""
        self.stubs = len(nodes) + np.arange(len(region.cuts))
        self.place = places(self.buses, len(start.grid.shunt_pu))
        self.is_own = np.isin(np.arange(len(self.buses)), self.place[region.buses])
        """False for the root and for those further nodes."""
        named = (start.nodes[bus] if bus < len(start.nodes) else Node(f"~bus {bus}") for bus in nodes)
        self.nodes = (*named, *(Node(f"~below {bus}") for bus in region.cuts))
        at_root = np.isin(start.meters.buses, region.buses) & (start.meters.branches == INFEED)
        self.meters = np.flatnonzero(np.isin(start.meters.branches, region.branches) | at_root)
        self.load_nodes = np.append(self._own(whole.parameters.load_nodes), self.stubs)
        self.channels = (
            *(node.channel(name) for node in self.nodes[: len(nodes)] for name in VOLTAGES),
            *(self.nodes[node].channel(name) for node in self.load_nodes for name in POWERS),
            *(start.meters.channels[meter] for meter in self.meters),
        )
        self.calibration: Calibration | None = None
        self.fits, self.has_angles = 0, False
        self._blur = np.zeros(len(self.channels))  # the variance that the fit added to each channel

    def fit(
        self,
        readings: Readings,
        below: list[Boundary],
        overview: Overview,
        elsewhere: tuple[float, float],
        device: torch.device,
        *,
        in_float64: bool,
    ) -> Calibration:
        """Or go on from the last fit. `below` has one for each cut, and `elsewhere` is as in `GainPrior`."""
        whole, self.fits = self.whole.parameters, self.fits + 1
        columns = whole.start.columns(self.channels)
        z, std = (np.where(columns >= 0, part[:, columns], np.nan) for part in (readings.z, readings.std))
        powers = 2 * (len(self.nodes) - len(below) + len(self.load_nodes) - len(below))
        for number, (cut, boundary) in enumerate(zip(self.place[self.region.cuts], below, strict=True)):
            taken = [2 * cut, 2 * cut + 1, powers + 2 * number, powers + 2 * number + 1]
            z[:, taken], std[:, taken] = boundary.z, boundary.std
        root_degree = [overview.angles_degree[bus] for bus in self.region.root if bus in overview.angles_degree]
        self.has_angles = not np.isnan(z[:, 1 : 2 * (len(self.nodes) - len(below)) : 2]).all()
        for root, usual_pu, angle_degree in zip(self.place[self.region.root], self.root_pu, root_degree, strict=False):
            angle_degree = np.nan_to_num(angle_degree, nan=np.angle(usual_pu, deg=True))
            is_unread = np.isnan(z[:, 2 * root + 1])
            z[is_unread, 2 * root + 1], std[is_unread, 2 * root + 1] = (
                angle_degree[is_unread],
                ROOT_STD_DEGREE[self.has_angles],
            )
        drawn_mva, drawn_std = (part[:, powers : powers + 2 * len(below)].reshape(len(z), -1, 2) for part in (z, std))
        own = whole.start.loads.some(np.isin(whole.start.loads.buses, self.region.buses))
        drawn = regressed_loads(self.stubs, drawn_mva, drawn_std, readings.factors)
        loads = LoadPrior.joined([replace(own, buses=self.place[own.buses]), drawn])
        if self.calibration is None:
            start = self._problem(loads, z)
            beliefs = self._beliefs(start, z)
            self.calibration = Calibration(
                Parameters(start, self.load_nodes, whole.typical, beliefs.without_q), beliefs
            )
        gains, known_stds = self.calibration.beliefs.gains, np.full(len(self.nodes), np.nan)
        known_stds[self.place[self.region.cuts]] = [boundary.gain_std for boundary in below]
        gains = replace(gains, known_stds=known_stds[gains.nodes], elsewhere=elsewhere)
        self.calibration.beliefs = replace(self.calibration.beliefs, gains=gains)
        if self.is_cut:
            # The root's angle is free, so all may be turned. That saves steps, and keeps the turn out of the misfit.
            source_degree = np.degrees(self.calibration.parameters.start.grid.source_rad[0])
            self.turn_degree = np.nan_to_num(z[:, 2 * self.place[self.region.root[0]] + 1] - source_degree)
            z[:, 1 : 2 * (len(self.nodes) - len(below)) : 2] -= self.turn_degree[:, None]
        if self.calibration.beliefs.is_rough:
            share, floor = self.calibration.parameters.start.std_rules.T
            least, in_float64 = ROUGH_STD_SHARE * np.fmax(share * np.abs(z), floor), False
            self._blur, std = np.fmax(np.square(least) - np.square(std), 0).mean(axis=0), np.maximum(std, least)
        self.calibration.use_loads(loads, whole.typical)
        parameters = self.calibration.parameters
        p_mw = z[:, parameters.start.columns([self.nodes[node].channel("p_mw") for node in parameters.without_q])]
        history = History(z, std, parameters.series(readings.factors, p_mw), in_float64, device)
        if len(switchable := self.buses[self.calibration.beliefs.switchable]):
            history = replace(
                history, switched_mvar=np.column_stack([overview.switched_mvar[bus] for bus in switchable])
            )
        self.calibration.run(history, is_first=self.fits <= 1 + bool(overview.angles_degree or overview.states_mvar))
        return self.calibration

    def with_unseen(self, problem: Problem) -> Problem:
        """The fitted problem, also in doubt by the misfit that the added variance could have hidden."""
        unseen, doubt = MATERIAL_SHARE * self._blur, problem.doubt.copy()
        count = len(self.nodes) - len(self.stubs)
        is_own = ~np.isin(np.arange(count), self.place[self.region.cuts])  # a cut's own voltmeter is read below it
        # What a region below says of its root is an estimate. Its misfit is no error of the twin's at that bus.
        assert self.calibration is not None
        estimated = self.place[
            np.append(self.region.cuts, self.region.root if len(self.region.root) > 1 else []).astype(int)
        ]
        doubt[estimated, :, 0] -= self.calibration.noise.voltmeters[estimated]
        doubt[:count, :, 0] += unseen[: 2 * count].reshape(-1, 2) * np.square([1, np.radians(1)]) * is_own[:, None]
        meters = replace(problem.meters, variance=problem.meters.variance + unseen[problem.meter_columns])
        return replace(problem, doubt=doubt, meters=meters)

    def boundaries(self) -> dict[int, Boundary]:
        """After a fit, for each phase of the root. The root's prior is lifted, or it would pass for a reading."""
        assert self.calibration is not None
        history, problem = self.calibration.history, self.calibration.lifted
        solution = Solver(problem)(
            history.z, history.std * history.std_factor, history.shifts(problem, slice(None)), in_float64=True
        )
        at_root = np.where(is_settled(solution.figures)[:, None], solution.states[..., problem.grid.sources], np.nan)
        z = at_root[[State.vm_pu, State.va_degree, State.p_mw, State.q_mvar]].T * [1, 1, -1, -1]
        std = at_root[[State.vm_pu_std, State.va_degree_std, State.p_mw_std, State.q_mvar_std]].T
        z[..., 1] += self.turn_degree
        is_shown = std[..., :2] < UNREAD_SOURCE_STD_PU * np.array([1, np.degrees(self.has_angles)])
        z[..., :2] = np.where(is_shown, z[..., :2], np.nan)
        gains, tops = self.calibration.beliefs.gains, problem.tree.tops(Role.tap)[problem.node_points]
        is_beside = tops[problem.grid.sources, None] == tops[gains.nodes]
        gain_stds = np.hypot((is_beside @ (gains.stds + LEAST_STD) ** -2 + MOST_STD**-2) ** -0.5, BOUNDARY_PU)
        return dict(
            zip(
                self.region.root.tolist(),
                map(Boundary, z, np.maximum(std, LEAST_STD) / history.std_factor, gain_stds),
                strict=True,
            )
        )

    def _own(self, buses: np.ndarray) -> np.ndarray:
        return self.place[buses[np.isin(buses, self.region.buses)]]

    def _branches(self, branches: np.ndarray) -> np.ndarray:
        return self.region.branches.searchsorted(branches[np.isin(branches, self.region.branches)])

    def _grid(self) -> Grid:
        grid, stubs = self.whole.parameters.start.grid.among(self.buses, self.region.branches), self.stubs
        coupling, none, fresh = grid.coupling, np.zeros(len(stubs)), 1 + np.arange(len(stubs))
        to_stubs = Branches(self.place[self.region.cuts], stubs, none, none, none + 1)
        sites, is_own = coupling.sites.copy(), self.is_own[coupling.shunts[:, 0]]
        sites[stubs] = sites.max() + fresh
        return Grid(
            shunt_pu=grid.shunt_pu * self.is_own,
            sources=self.place[self.region.root] if self.is_cut else grid.sources,
            source_rad=np.angle(self.root_pu) if self.is_cut else grid.source_rad,
            branches=Branches(*map(np.append, vars(grid.branches).values(), vars(to_stubs).values())),
            labels=(*grid.labels, *(self.nodes[stub].bus for stub in stubs)),
            ka_per_pu=np.append(grid.ka_per_pu, none),
            rated_ka=np.append(grid.rated_ka, none),
            tap_std=np.append(grid.tap_std, none),
            coupling=replace(
                coupling,
                sites=sites,
                bundles=np.append(coupling.bundles, coupling.bundles.max(initial=0) + fresh),
                shunts=coupling.shunts[is_own],
                shunt_pu=coupling.shunt_pu[is_own],
            ),
        )

    def _problem(self, loads: LoadPrior, z: np.ndarray) -> Problem:
        start, region, count, grid = self.whole.parameters.start, self.region, len(self.nodes), self._grid()
        meters, at = start.meters, start.meters.branches[self.meters]
        has_angles = not np.isnan(z[:, 1 : 2 * (count - len(self.stubs)) : 2]).all()
        return Problem(
            nodes=self.nodes,
            channels=self.channels,
            grid=grid,
            loads=loads,
            meters=Meters(
                self.channels[len(self.channels) - len(at) :],
                self.place[meters.buses[self.meters]],
                np.where(at == INFEED, INFEED, region.branches.searchsorted(at)),
                meters.units[self.meters],
                meters.variance[self.meters],
            ),
            node_meters=NodeMeters.ideal(count),
            source_pu=np.abs(self.root_pu) if self.is_cut else start.source_pu,
            source_variance=np.full(len(grid.sources), UNREAD_SOURCE_STD_PU**2),
            doubt=np.zeros((count, 2, GROWTHS)),
            load_variance=np.zeros(count),
            usual_range=np.zeros((2, count, 2)),
            angle_variance=ROOT_ANGLE_VARIANCE * (self.is_cut and has_angles),
        )

    def _beliefs(self, start: Problem, z: np.ndarray) -> Beliefs:
        beliefs, is_cut, grid = self.whole.beliefs, self.is_cut, start.grid
        expected_mva = beliefs.expected_mva[self.buses] * self.is_own
        transformers, lines = self._branches(beliefs.transformers), self._branches(beliefs.lines)
        is_read = ~np.isnan(z[:, : 2 * (len(self.nodes) - len(self.stubs)) : 2]).all(axis=0)
        if is_cut and np.isnan(z[:, 2 * grid.sources]).all():
            main = np.setdiff1d(_main_branches(start, np.flatnonzero(is_read)), self._branches(beliefs.taps.branches))
            transformers = np.setdiff1d(transformers, main)
        return Beliefs(
            lines=lines,
            impedances=beliefs.impedances.some(np.isin(beliefs.lines, self.region.branches)),
            likeness=Likeness.of(grid, lines, beliefs.likeness.mutual_share),
            gains=GainPrior.of(np.flatnonzero(is_read)),
            transformers=transformers,
            lone=self._branches(beliefs.lone),
            lone_nodes=self._own(beliefs.lone_nodes),
            regulators=np.intersect1d(transformers, self._branches(beliefs.regulators)),
            capacitor_mvar=beliefs.capacitor_mvar[self.buses] * self.is_own,
            taps=Taps.free(np.intersect1d(transformers, self._branches(beliefs.taps.branches))),
            switchable=self._own(beliefs.switchable),
            splits=self._own(beliefs.splits),
            buses=self._own(beliefs.buses),
            expected_mva=expected_mva,
            is_unread=beliefs.is_unread[self.buses] & self.is_own[:, None],
            free_sources=np.arange(len(grid.sources)) if is_cut else beliefs.free_sources,
            total_mva=start.loads.size_mva.sum() + expected_mva.sum(),
            most_ratio=beliefs.most_ratio,
            most_load_mva=beliefs.most_load_mva,
            is_cut=is_cut,
            is_rough=not beliefs.is_given and (is_cut or len(self.stubs) > 0),
        )


def _main_branches(problem: Problem, voltmeters: np.ndarray) -> list[int]:
    """From each phase of an unread root, the way past the first fork. With a ratio there, the root would be free."""
    tree, main = problem.tree, []
    counts = np.bincount(problem.node_points[voltmeters], minlength=len(tree.parent))
    for point in np.flatnonzero(tree.parent >= 0)[::-1]:
        counts[tree.parent[point]] += counts[point]
    for root in tree.bus_points[problem.grid.sources]:
        point = root
        while counts[point] == counts[root] and len(below := np.flatnonzero(tree.parent == point)):
            main.append(point := below[counts[below].argmax()])
    return np.flatnonzero(np.isin(tree.branch_points, main)).tolist()
