"""The one calculation of what a change of power does to a feeder, and of how sure that is."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridse.estimation.twin import EXACT_STD
from gridse.estimator import Estimator
from gridse.model.draws import SEASON_STD
from gridse.model.loads import Forecast
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import Detail, Figure, State
from gridse.solve.bad_data import UNKNOWN_PU
from gridse.solve.estimate import Estimate
from gridse.solve.flows import branch_flows
from gridse.solve.solver import Solver, is_settled
from gridse.tables.schema import Status

# Of a change of power or current: loads follow the voltage, and so do the losses.
POWER_ERROR = 0.02
# Of its size. A load that varies less by itself shows its line through the common factors.
LEAST_VARYING = 0.1


@dataclass(frozen=True)
class Flow:
    """The twin's power flow. Its arrays are NaN in a snapshot without a solution."""

    states: np.ndarray
    """Shape (`State`, snapshots, nodes)."""
    branches: dict[str, np.ndarray]
    """The `branch_flows`, and what the flow meters would read as `metered`, if those were asked for."""
    is_outside: np.ndarray
    """Whether it lies beyond what the history covered."""


@dataclass(frozen=True)
class Prediction:
    """The states after a change, and the twin's power flows that it was found from."""

    estimate: Estimate[np.ndarray]
    before: Flow
    after: Flow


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
        return np.where(np.isnan(x).any(axis=1, keepdims=True), self.twin.prior.mean, x)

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

    def currents(self, x: np.ndarray) -> np.ndarray:
        """In each point's branch, for those inputs that have a solution; shape (points, snapshots)."""
        solution = self._solver(x, np.full(x.shape[1], EXACT_STD), in_float64=True, details=True)
        return solution.phasor(Detail.i)[:, is_settled(solution.figures)]

    def variance(self, changes: np.ndarray, after: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """Of how far some changes of the inputs `moved` each magnitude and angle [rad]; shape (2, changes, nodes).

        `after` are the states that they lead to. The estimate has fixed the level, so only the impedances count.
        """
        problem, tree, loads = self.twin.problem, self.twin.problem.tree, list(self.layout.loads)
        p_mw, q_mvar = np.hsplit(changes[:, len(self.layout.sources) :], 2)
        points, drawn = tree.load_points[: len(loads)], np.zeros((len(tree.parent), len(changes)), complex)
        v_pu = after[State.vm_pu][:, loads] * np.exp(1j * np.radians(after[State.va_degree][:, loads]))
        drawn[points] = ((p_mw + 1j * q_mvar) * tree.base_pu[points] / np.nan_to_num(v_pu, nan=1)).conj().T
        variance = self.twin.draws.drop_variance(problem, tree.currents(drawn))
        variance[0][:, loads] += np.square(np.hypot(p_mw, q_mvar)) * self._own_variance
        # A regulator may or may not take a step, but undoes no more than the change.
        variance[0] += np.minimum(problem.tap_variance_above, np.square(moved[0]) / 3)
        return variance + np.square(SEASON_STD * moved)

    def predicted(
        self,
        now: Estimate[np.ndarray],
        added: np.ndarray,
        scaled: np.ndarray | None = None,
        *,
        with_branches: bool = False,
    ) -> Prediction:
        """The estimate, plus the change from its inputs to those that are `scaled`, with some power `added`.

        One snapshot may serve all rows of `added`. A change without a solution is `suspect`, and has no voltages.
        """
        x = self.inputs(now)
        scaled = np.broadcast_to(x if scaled is None else scaled, added.shape)
        before, after = self.flow(x, with_branches=with_branches), self.flow(scaled, added, with_branches=with_branches)
        moved = after.states - before.states
        moved[State.va_degree] = (moved[State.va_degree] + 180) % 360 - 180
        angles_rad, is_lost = np.radians(moved[State.va_degree]), np.isnan(moved[State.vm_pu, :, 0])
        variance = self.variance(scaled + added - x, after.states, np.stack([moved[State.vm_pu], angles_rad]))
        vm_std, va_std = np.nan_to_num(np.sqrt(variance), nan=UNKNOWN_PU)
        growth = np.maximum(np.abs(scaled).sum(axis=1) / np.abs(x).sum(axis=1), 1)[:, None]
        states = now.states + moved
        states[State.vm_pu_std] = np.hypot(now.vm_pu_std, vm_std)
        states[State.va_degree_std] = np.hypot(now.va_degree_std, np.degrees(va_std))
        states[State.p_mw_std :] = np.hypot(
            growth * now.states[State.p_mw_std :], POWER_ERROR * moved[State.p_mw : State.p_mw_std]
        )
        status = np.maximum(now.status, np.where(is_lost, Status.suspect, Status.extrapolated * after.is_outside))
        estimate = replace(now, states=states, status=status)
        return Prediction(estimate, before, after)

    @cached_property
    def _own_variance(self) -> np.ndarray | float:
        """Of each customer's own line. A learned graph lacks one that is lost in its voltmeter's noise."""
        if self.estimator.calibration or "spread" in self.estimator.notes:  # its lines were given
            return 0.0
        problem, loads = self.twin.problem, list(self.layout.loads)
        varying = np.trace(problem.loads.own_covariance[: len(loads)], axis1=1, axis2=2)
        varying = np.maximum(varying, np.square(LEAST_VARYING * problem.loads.size_mva[: len(loads)]))
        variance = np.square(problem.node_meters.noise_pu[loads]) / (self.estimator.notes["snapshots"] * varying)
        # However little a customer draws, its line is like the others' lines, whether those are seen or not.
        others = np.square(np.abs(problem.tree.z_pu[problem.node_points[loads]])).mean()
        return np.minimum(variance, max(others, np.median(variance)))

    def _learned_shifts(self, x: np.ndarray) -> np.ndarray:
        """The twin's shifts, as far as the DipDNN is trusted with them."""
        twin, inputs = self.twin, x.copy()
        if not len(twin.trust.shares):
            return np.zeros((len(x), twin.problem.shift_count))
        if not twin.is_read.all():  # it learned from inputs that were never read as the others imply them
            count, sources = len(self.layout.loads), len(self.layout.sources)
            implied = self._forecast(x, twin.is_read[sources:].reshape(2, -1).T).mean_mva[:, :count]
            inputs[:, sources:] = implied.mT.reshape(len(x), -1)
        voltages, is_solved = twin.power_flow(inputs)
        gap = (twin.analytic.dipdnn(inputs) - voltages) * is_solved[:, None]
        shifts = (gap @ twin.trust.directions.T * twin.trust.shares) @ twin.to_shifts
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
