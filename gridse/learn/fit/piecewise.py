"""Calibrate a feeder region by region, from the ends to the sources, so that the work grows with its size alone."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch

from gridse.learn.fit.calibration import Calibration
from gridse.learn.fit.doubt import with_doubt
from gridse.learn.fit.meter_errors import shared_variance, with_noise
from gridse.learn.fit.overview import Overview
from gridse.learn.fit.part import Boundary, Part
from gridse.learn.fit.regions import regions_of
from gridse.learn.start.load_prior import typical_load
from gridse.learn.start.readings import Readings
from gridse.model.loads import LoadPrior
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import Detail, Meters, Problem
from gridse.network.tree import INFEED, Role
from gridse.progress import track
from gridse.solve.solver import FLOAT32_SHARE, Solver, is_settled
from gridse.threads import one_blas_thread

# A smaller region's matrices gain nothing from a second BLAS thread.
THREADED_BUSES = 800


@dataclass(frozen=True)
class Calibrated:
    """A fitted feeder or region."""

    problem: Problem
    branch_stds: np.ndarray
    """Of each branch's r and x, and of the logarithm of its ratio."""
    length_spreads: np.ndarray
    """For each branch, by what share the lengths of the lines around it turned out to be off."""
    gain_std: float
    """How far the voltmeters' gains spread."""
    std_factor: float
    residual_pu: float


class Piecewise:
    """The state of the fit of a whole feeder. A small feeder is one region."""

    def __init__(self, whole: Calibration, z: np.ndarray, device: torch.device) -> None:
        beliefs, self.whole, self.device = whole.beliefs, whole, device
        start, transformers = whole.parameters.start, beliefs.transformers if beliefs.is_given else beliefs.lines[:0]
        is_read = np.append(~np.isnan(z).all(axis=0), False)[start.voltage_columns[:, 0]]
        loads = whole.parameters.load_nodes
        regions = regions_of(
            start.grid,
            transformers,
            np.flatnonzero(is_read),
            loads,
            regulators=beliefs.taps.branches,
            is_thin=2 * len(start.loads.buses) < len(loads),
            is_learned=not beliefs.is_given,
        )
        self.problem = whole.rough()
        """The whole twin as it was last fitted."""
        usual_pu = _usual_pu(
            self.problem, np.ma.median(np.ma.masked_invalid(z[:: 1 + len(z) // 200]), axis=0).filled(np.nan)
        )
        self.parts = [Part(whole, region, usual_pu) for region in regions]
        self._shown: dict[Part, tuple[float, float]] = {}

    def run(self, readings: Readings, rng: np.random.Generator) -> Calibrated:
        """Fit the history, or go on from the last fit with a cleaner one."""
        sample = slice(None, None, 1 + len(readings.z) // 100)
        is_fine = bool((readings.std[sample] < FLOAT32_SHARE * np.abs(readings.z[sample])).any())
        if len(readings.loads.buses):
            self.whole.use_loads(readings.loads, typical_load(readings.loads))
        beliefs, roots = self.whole.beliefs, [part.region.root for part in self.parts if len(part.region.root) > 1]
        sizes_mvar = dict(zip(beliefs.switchable.tolist(), beliefs.capacitor_mvar[beliefs.switchable], strict=True))
        is_small = max(len(part.buses) for part in self.parts) < THREADED_BUSES
        with one_blas_thread() if is_small else nullcontext():
            # Only a fitted twin has the overview right, so the first fit is done twice if any region needs one.
            for _ in range(1 + (not self.parts[0].fits and bool(roots or sizes_mvar))):
                overview = Overview.of(self.problem, readings, np.array([*chain(*roots)], dtype=int), sizes_mvar)
                found = self._joined(list(self._fits(readings, overview, rng, in_float64=is_fine)))
                self.problem = found.problem
        problem = overview.with_capacitors(found.problem, sizes_mvar, len(self.whole.parameters.load_nodes))
        shared = shared_variance(found.gain_std, readings.z[:, problem.voltage_columns[beliefs.gains.nodes, 0]])
        meters = replace(problem.node_meters, blind_variance=problem.node_meters.blind_variance + shared)
        return replace(found, problem=replace(problem, node_meters=meters))

    def _fits(
        self, readings: Readings, overview: Overview, rng: np.random.Generator, *, in_float64: bool
    ) -> Iterator[Calibrated]:
        boundaries: dict[int, Boundary] = {}
        for part in track(self.parts, "Fitting the regions") if len(self.parts) > 1 else self.parts:
            below = [boundaries.pop(cut) for cut in part.region.cuts]
            squares, count = np.sum([(0.0, 0.0), *(one for other, one in self._shown.items() if other is not part)], 0)
            fit = part.fit(readings, below, overview, (squares, count), self.device, in_float64=in_float64)
            self._shown[part] = fit.beliefs.gains.shown
            boundaries |= part.boundaries() if part.is_cut else {}
            ratios = fit.parameters.ratio
            stds, spreads = (
                fit.stds[[*fit.parameters.impedance[:, : len(ratios)], ratios]].T,
                np.full(len(ratios), fit.beliefs.impedances.stds[0]),
            )
            problem = with_noise(part.with_unseen(with_doubt(fit, rng)), fit)
            yield Calibrated(problem, stds, spreads, fit.beliefs.gains.std, fit.std_factor, fit.residual_pu)
            del fit.history, fit.root  # all regions' together would double the memory

    def _joined(self, fits: list[Calibrated]) -> Calibrated:
        start = self.whole.parameters.start
        grid, count, meters = start.grid, len(start.nodes), start.meters
        z_pu, turns, tap_std = grid.impedances_pu, grid.branches.turns + 0j, grid.tap_std.copy()
        shunt_pu, stds, loads = grid.shunt_pu + 0j, np.zeros((len(turns), 3)), []
        spreads = np.zeros(len(turns))
        doubt, load_variance = np.zeros((len(shunt_pu), *start.doubt.shape[1:])), np.zeros(len(shunt_pu))
        meter_table = np.zeros((len(vars(start.node_meters)), len(shunt_pu)))
        at_buses, on_branches, units, variance = (part.copy() for part in list(vars(meters).values())[1:])
        for part, fit in zip(self.parts[::-1], fits[::-1], strict=True):
            found, branches, own = fit.problem, part.region.branches, slice(len(part.region.branches))
            z_pu[branches], turns[branches] = found.grid.branches.z_pu[own], found.grid.branches.turns[own]
            z_pu[len(turns) :][np.isin(grid.coupling.mutuals[:, 0], branches)] = found.grid.coupling.mutual_z_pu
            tap_std[branches], stds[branches] = found.grid.tap_std[own], fit.branch_stds[own]
            spreads[branches] = fit.length_spreads[own]
            shunt_pu[part.buses[part.is_own]] = found.grid.shunt_pu[part.is_own]
            # A region's error is measured from its root, whose own error comes on top, unless a tap takes it up.
            nodes = np.arange(len(part.nodes) - len(part.stubs))
            inherited = np.zeros(found.doubt[nodes].shape) + (
                doubt[part.region.root].mean(axis=0) if part.is_cut else 0
            )
            inherited[found.tree.parent[found.tree.tops(Role.tap)[found.node_points[nodes]]] >= 0, 0] = 0
            doubt[part.buses[nodes]] = found.doubt[nodes] + inherited
            meter_table[:, part.buses[nodes]] = _below(NodeMeters(*meter_table), part, found)[:, nodes]
            load_variance[part.buses[nodes]] += found.load_variance[nodes] * part.is_own[nodes]
            some = found.loads.some(part.is_own[found.loads.buses])
            loads.append(replace(some, buses=part.buses[some.buses]))
            at_buses[part.meters] = part.buses[found.meters.buses]
            on_branches[part.meters] = np.append(branches, INFEED)[found.meters.branches]
            units[part.meters], variance[part.meters] = found.meters.units, found.meters.variance
        problem = replace(
            start,
            grid=replace(
                grid, shunt_pu=shunt_pu, tap_std=tap_std, branches=replace(grid.branches, turns=turns)
            ).with_impedances(z_pu),
            loads=LoadPrior.joined(loads).starting_at(self.whole.parameters.load_nodes),
            meters=Meters(meters.channels, at_buses, on_branches, units, variance),
            node_meters=NodeMeters(*meter_table[:, :count]),
            source_pu=fits[-1].problem.source_pu,
            source_variance=fits[-1].problem.source_variance,
            unbalance_variance=fits[-1].problem.unbalance_variance,
            doubt=doubt[:count],
            load_variance=load_variance[:count],
        )
        residual_pu = np.average([fit.residual_pu for fit in fits], weights=[len(part.buses) for part in self.parts])
        std_factor = max(fit.std_factor for fit in fits)
        return Calibrated(problem, stds, spreads, fits[-1].gain_std, std_factor, float(residual_pu))


def _below(above: NodeMeters, part: Part, found: Problem) -> np.ndarray:
    """A region's `NodeMeters` as a table. The region above has found what its root's estimate erred by."""
    own = found.node_meters
    if part.is_cut:
        at_point = np.zeros(len(found.tree.parent), dtype=int)
        at_point[found.node_points[found.grid.sources]] = part.region.root
        roots = at_point[found.tree.tops()[found.node_points]]
        # Behind a tap, a voltmeter says nothing of the root.
        is_beside = found.tree.parent[found.tree.tops(Role.tap)[found.node_points]] < 0
        own = replace(
            own,
            gains=own.gains + is_beside * above.gains[roots],
            blind_variance=own.blind_variance + is_beside * above.blind_variance[roots],
        )
    return np.array(list(vars(own).values()))


def _usual_pu(problem: Problem, usual_z: np.ndarray) -> np.ndarray:
    """Each bus's voltage at the usual readings, or without load if the first twin cannot carry those."""
    solution = Solver(problem)(usual_z[None], None, in_float64=True, details=True)
    v = solution.phasor(Detail.v)[:, 0] if is_settled(solution.figures)[0] else problem.source_pu.mean()
    return (v * problem.tree.base_pu)[problem.tree.bus_points]
