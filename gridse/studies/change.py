"""The one calculation of what a change of power does to a feeder, and of how sure that is."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from gridse.estimation.twin import EXACT_STD
from gridse.estimator import Estimator
from gridse.model.loads import Forecast
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import Detail, Figure, State
from gridse.solve.bad_data import UNKNOWN_PU
from gridse.solve.estimate import Estimate
from gridse.solve.flows import branch_flows
from gridse.solve.solver import Solver, is_settled
from gridse.tables.schema import Status

# A change of voltage is never known better than this share of itself: loads follow the voltage, and lines warm up.
LEAST_SLOPE_ERROR = 0.02
# Without Q, a history shows only r + x Q/P, and a change at unity power factor needs r alone.
NO_Q_SLOPE_ERROR = 0.1
# Of the share of the load that has no meter, and so follows a change of the others only by guess.
UNMETERED_SLOPE_ERROR = 0.1
# A node's doubt beyond this multiple of the usual one is a misfit of its own: three times the deviation.
UNUSUAL_DOUBT = 9.0


@dataclass(frozen=True)
class Flow:
    """The twin's power flow. Its arrays are NaN in a snapshot without a solution."""

    states: np.ndarray
    """Shape (`State`, snapshots, nodes)."""
    branches: dict[str, np.ndarray]
    """The `branch_flows`, and what the flow meters would read as `metered`, if those were asked for."""
    is_outside: np.ndarray
    """Whether it lies beyond what the history covered."""


class Response:
    """How a model's feeder answers other inputs. Those are the sources' magnitudes, then P, then Q at each load."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator, self.twin, self.layout = estimator, estimator.twin, estimator.layout
        problem, count = self.twin.problem, len(self.layout.loads)
        self.hidden = np.arange(count, len(problem.loads.buses))
        # A load without a meter must not follow a neighbour's new PV as it would the sun, so it is set by a shift.
        loadings_mva = problem.loads.loadings_mva * (np.arange(len(problem.loads.buses)) < count)[:, None, None]
        self._solver = Solver(
            replace(
                problem,
                channels=tuple(self.layout.inputs),
                node_meters=NodeMeters.ideal(len(problem.nodes)),
                loads=replace(problem.loads, loadings_mva=loadings_mva),
                shifted_loads=self.hidden,
            )
        )

    def inputs(self, estimate: Estimate[np.ndarray]) -> np.ndarray:
        """Those of an estimate. A snapshot without a solution gets the usual ones."""
        loads, sources = list(self.layout.loads), list(self.layout.sources)
        x = np.hstack([estimate.vm_pu[:, sources], estimate.p_mw[:, loads], estimate.q_mvar[:, loads]], dtype=float)
        return np.where(np.isnan(x).any(axis=1, keepdims=True), self.twin.prior.mean.numpy(), x)

    def flow(
        self,
        x: np.ndarray,
        added: np.ndarray | None = None,
        *,
        strays: np.ndarray | float = 0.0,
        with_branches: bool = False,
    ) -> Flow:
        """Loads without a meter go with `x`, while regulators also answer what is `added` to it.

        `strays` are further shifts of the moving taps, and then of the P and Q of each `hidden` load.
        """
        after, taps = x if added is None else x + added, len(self.twin.problem.tree.tap_branches)
        shifts = np.hstack([self._learned_shifts(after)[:, :taps] if taps else after[:, :0], self._hidden_mva(x)])
        solution = self._solver(
            after, np.full(x.shape[1], EXACT_STD), shifts + strays, in_float64=True, details=with_branches
        )
        branches, figures, is_lost = {}, solution.figures, ~is_settled(solution.figures)
        if with_branches:
            with np.errstate(all="ignore"):  # snapshots without a solution
                branches = branch_flows(self._solver.problem, solution, self.twin.branch_stds[:, :2])
            branches["metered"] = solution.detail(Detail.metered)[self._solver.problem.tree.meter_points].T
        for part in (*solution.states, *branches.values()):
            part[is_lost] = np.nan
        is_outside = (figures[:, Figure.beyond] > 0) | (figures[:, Figure.distance] > self.twin.usual_distance)
        return Flow(solution.states, branches, is_outside)

    def variance(self, changes: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """Of how far some changes of the inputs `moved` each magnitude and angle [rad]; shape (2, changes, nodes).

        The estimate has fixed the level, so the twin's error counts only as far as it grows with the change.
        """
        problem, tree, count = self.twin.problem, self.twin.problem.tree, len(self.layout.loads)
        p_mw, q_mvar = np.hsplit(changes[:, len(self.layout.sources) :], 2)
        drawn, spread = np.zeros((len(tree.parent), len(changes)), complex), np.zeros((2, len(tree.parent), 1))
        drawn[tree.load_points[:count]] = (p_mw - 1j * q_mvar).T
        spread[:, tree.branch_points, 0] = np.square(self.twin.branch_stds[:, :2].T * tree.z_scales(problem.grid))
        currents = tree.currents(drawn)
        carried = np.square([currents.real, currents.imag])
        variance = np.stack(
            [tree.along_paths((spread * part).sum(axis=0))[problem.node_points].T for part in (carried, carried[::-1])]
        )
        # That takes the branches' errors for independent, though a fit knows their sum far better than each. How a
        # voltmeter answers the loads is known at least as well as a regression on its own history would show.
        by_load = np.square(p_mw) * self._rarity[:, 0] + np.square(q_mvar) * self._rarity[:, 1]
        with np.errstate(invalid="ignore"):  # no change, at a node without a voltmeter
            variance[0] = np.fmin(variance[0], by_load.sum(axis=1, keepdims=True) * self._regression_variance)
        # A node's own misfit may come from a wrong impedance to its load.
        steady = problem.doubt[..., 0].sum(axis=1)
        misfit = np.maximum(steady - UNUSUAL_DOUBT * np.median(steady), 0)[list(self.layout.loads)]
        swing = np.trace(problem.loads.own_covariance[:count], axis1=1, axis2=2)
        variance[0][:, self.layout.loads] += misfit / swing * (np.square(p_mw) + np.square(q_mvar))
        # A regulator may or may not take a step, but undoes no more than the change.
        variance[0] += np.minimum(problem.tap_variance_above, np.square(moved[0]) / 3)
        return variance + np.square(self._slope_error * moved)

    def predicted(
        self, now: Estimate[np.ndarray], added: np.ndarray, scaled: np.ndarray | None = None
    ) -> Estimate[np.ndarray]:
        """The estimate, plus the change from its inputs to those that are `scaled`, with some power `added`.

        One snapshot may serve all rows of `added`. A change without a solution is `suspect`, and has the widest bars.
        """
        x = self.inputs(now)
        scaled = np.broadcast_to(x if scaled is None else scaled, added.shape)
        after = self.flow(scaled, added)
        moved = after.states - self.flow(x).states
        moved[State.va_degree] = (moved[State.va_degree] + 180) % 360 - 180
        angles_rad, is_lost = np.radians(moved[State.va_degree]), np.isnan(moved[State.vm_pu, :, 0])
        variance = self.variance(scaled + added - x, np.stack([moved[State.vm_pu], angles_rad]))
        vm_std, va_std = np.nan_to_num(np.sqrt(variance), nan=UNKNOWN_PU)
        growth = np.maximum(np.abs(scaled).sum(axis=1) / np.abs(x).sum(axis=1), 1)[:, None]
        return replace(
            now,
            vm_pu=now.vm_pu + np.nan_to_num(moved[State.vm_pu]),
            va_degree=now.va_degree + np.nan_to_num(moved[State.va_degree]),
            vm_pu_std=np.hypot(now.vm_pu_std, vm_std),
            va_degree_std=np.hypot(now.va_degree_std, np.degrees(va_std)),
            p_mw=now.p_mw + moved[State.p_mw],
            q_mvar=now.q_mvar + moved[State.q_mvar],
            p_mw_std=np.hypot(growth * now.p_mw_std, LEAST_SLOPE_ERROR * moved[State.p_mw]),
            q_mvar_std=np.hypot(growth * now.q_mvar_std, LEAST_SLOPE_ERROR * moved[State.q_mvar]),
            status=np.maximum(now.status, np.where(is_lost, Status.suspect, Status.extrapolated * after.is_outside)),
        )

    @torch.no_grad()
    def _learned_shifts(self, x: np.ndarray) -> np.ndarray:
        """The twin's shifts, as far as the DipDNN is trusted with them."""
        twin, inputs = self.twin, torch.tensor(x)
        if not len(twin.trust.shares):
            return np.zeros((len(x), twin.problem.shift_count))
        if not twin.is_read.all():  # it learned from inputs that were never read as the others imply them
            count, sources = len(self.layout.loads), len(self.layout.sources)
            implied = self._forecast(x, twin.is_read[sources:].reshape(2, -1).T).mean_mva[:, :count]
            inputs[:, sources:] = torch.tensor(implied).mT.flatten(1)
        voltages, is_solved = twin.power_flow(inputs)
        gap = (self.estimator.learned.dipdnn.outputs(inputs) - voltages) * is_solved[:, None]
        shifts = (gap @ twin.trust.directions.T * twin.trust.shares).numpy() @ twin.to_shifts
        return shifts.clip(-twin.most_shifts, twin.most_shifts)

    def _forecast(self, x: np.ndarray, is_read: np.ndarray | bool = True) -> Forecast:
        loads, count = self.twin.problem.loads, len(self.layout.loads)
        read_mva, weight = np.zeros((len(x), len(loads.buses), 2)), np.zeros((1, len(loads.buses), 2))
        read_mva[:, :count] = x[:, len(self.layout.sources) :].reshape(len(x), 2, count).mT
        weight[:, :count] = 1e6 / np.square(loads.size_mva[:count, None]) * is_read
        return loads.forecast(read_mva, weight)

    def _hidden_mva(self, x: np.ndarray) -> np.ndarray:
        """How far the P and Q of each load without a meter are expected from their means."""
        problem = self.twin.problem
        if not len(self.hidden):
            return x[:, :0]
        drawn_mva = np.tensordot(self._forecast(x).factors, problem.loads.loadings_mva, (1, 2))
        if np.isin(problem.shifted_loads, self.hidden).any():
            learned = self._learned_shifts(x)[:, len(problem.tree.tap_branches) :]
            drawn_mva[:, problem.shifted_loads] += learned.reshape(len(x), -1, 2)
        return drawn_mva[:, self.hidden].reshape(len(x), -1)

    @cached_property
    def _rarity(self) -> np.ndarray:
        """For each load's P and Q, one over how much it varied by itself, summed over the history."""
        own = self.twin.problem.loads.own_covariance[: len(self.layout.loads)]
        return np.diagonal(np.linalg.pinv(own), axis1=1, axis2=2) / self.estimator.notes["snapshots"]

    @cached_property
    def _regression_variance(self) -> np.ndarray:
        """For each node, what its voltmeter varies by beside the loads. Infinite where no regression is possible."""
        problem, sources = self.twin.problem, len(self.layout.sources)
        noise_pu = problem.node_meters.noise_pu
        level = np.where(
            self.twin.is_read[:sources], np.square(noise_pu[problem.grid.sources]), problem.source_variance
        )
        variance = np.square(noise_pu) + problem.doubt[:, 0, 0] + problem.tap_variance_above + level.max()
        return np.where((noise_pu > 0) & self.twin.is_read[sources:].all(), variance, np.inf)

    @cached_property
    def _slope_error(self) -> float:
        sizes_mva, count = self.twin.problem.loads.size_mva, len(self.layout.loads)
        no_q = np.average(~self.twin.is_read[-count:], weights=sizes_mva[:count])
        unmetered = sizes_mva[count:].sum() / sizes_mva.sum()
        return float(np.linalg.norm([LEAST_SLOPE_ERROR, NO_Q_SLOPE_ERROR * no_q, UNMETERED_SLOPE_ERROR * unmetered]))
