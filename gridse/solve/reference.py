"""The plain solver: Gauss-Newton on `objective`, one snapshot at a time, by sparse LU in float64."""

import math
from dataclasses import replace

import numpy as np

from gridse.model.loads import tail_cost
from gridse.model.objective import (
    Slopes,
    Snapshot,
    System,
    Unknowns,
    flows_at,
    log_determinant,
    metered_flows,
    objective,
    pairs,
    per_power,
    polar,
)
from gridse.model.problem import LEAST_EVIDENCE, WEAK_SOURCE_PU, Detail, Figure, Problem, Solution, State
from gridse.network.tree import Role
from gridse.progress import track

# Steps end outside these. Going on would only overflow, and SuperLU crashes on figures that are not finite.
TOLERANCE_PU, DIVERGED_PU = 1e-9, 1e3
POWER_FLOW_STEPS = 10


def solve(
    problem: Problem,
    z: np.ndarray,
    std: np.ndarray | None,
    shifts: np.ndarray | None,
    *,
    most_steps: int,
    details: bool,
) -> Solution:
    """A snapshot without a solution is left NaN."""
    at, weights = Unknowns(problem), problem.weights(z, std)
    states = np.full((len(State), len(z), len(problem.nodes)), np.nan, dtype=z.dtype)
    figures = np.full((len(z), len(Figure)), np.nan)
    described = np.zeros((Detail.count, len(problem.tree.parent), len(z))) if details else None
    for row in track(np.flatnonzero(~problem.is_impossible(z).any(axis=1)).tolist(), "Estimating"):
        with np.errstate(all="ignore"):  # wild readings make the steps diverge
            snapshot = Snapshot.of(problem, z[row], weights[row], None if shifts is None else shifts[row])
            odd = np.square(snapshot.forecast.surprise_mva[0]) / snapshot.forecast.surprise_variance[0]
            figures[row, [Figure.oddness, Figure.oddest]] = odd.max(), problem.load_columns.flat[odd.argmax()]
            try:
                start = power_flow(problem, snapshot, at)
                result = _Result(problem, snapshot, at, *minimise(problem, snapshot, at, start, most_steps))
            except RuntimeError:  # splu's word for a singular matrix
                continue
            result.write(start, states[:, row], figures[row])
            if described is not None:
                result.describe(start, described[..., row])
    return Solution(states, figures, described)


def minimise(
    problem: Problem, snapshot: Snapshot, at: Unknowns, state: np.ndarray, most_steps: int
) -> tuple[np.ndarray, System]:
    """The last state at which the problem was linearised, and its system there."""
    for step in range(1, most_steps + 1):
        system = System(objective(problem, snapshot, at, state), len(state))
        if step == most_steps or not TOLERANCE_PU < np.abs(system.solution[at.v]).max() < DIVERGED_PU:
            break
        state = state + system.solution[: len(state)]
    return state, system


def power_flow(problem: Problem, snapshot: Snapshot, at: Unknowns) -> np.ndarray:
    """The state that the loads' forecast and the sources give, without the redundant readings."""
    sources, weights = problem.voltage_columns[problem.grid.sources, 0], np.zeros_like(snapshot.weights)
    # A firm reading is taken as it is, even where the other phases of its source disagree.
    weights[sources] = (snapshot.weights[sources] * WEAK_SOURCE_PU**2 >= 1) / TOLERANCE_PU**2
    return minimise(problem, replace(snapshot, weights=weights), at, at.flat_start, POWER_FLOW_STEPS)[0]


def load_scores(system: System, v: np.ndarray, points: np.ndarray) -> Slopes:
    """The scores of a P and a Q drawn at some points."""
    return [(np.arange(len(points)), system.rows["current law"][points], per_power(v[points]))]


def ratio_scores(system: System, at: Unknowns, state: np.ndarray) -> Slopes:
    """The score of the logarithm of each branch's ratio."""
    return [(np.arange(len(at.ratio)), system.rows["taps"], state[at.ratio, None])]


class _Result:
    """The estimate, its variances, and the test of each reading."""

    def __init__(self, problem: Problem, snapshot: Snapshot, at: Unknowns, state: np.ndarray, system: System) -> None:
        self.problem, self.snapshot, self.at, self.state, self.system = problem, snapshot, at, state, system
        self.final = state + system.solution[: len(state)]
        self.v, self.final_v = (part[at.v] @ [1, 1j] for part in (state, self.final))

    def _variances(self, slopes: Slopes) -> np.ndarray:
        count = len(slopes[0][0])
        return self.system.responses(self.system.picking(slopes, count)).reshape(count, -1)

    def _scores(self, slopes: Slopes) -> tuple[np.ndarray, np.ndarray]:
        variances = -self._variances(slopes)
        return (self.system.picking(slopes, len(variances)) @ self.system.solution).reshape(variances.shape), variances

    def _reading_scores(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        rows = self.system.rows[name]
        if not len(rows):
            return np.zeros(rows.shape), np.zeros(rows.shape)
        return self._scores([(np.arange(len(rows)), rows, -np.eye(len(rows[0])) * self.system.present[rows, None])])

    def _flows(self, points: np.ndarray, role: Role) -> tuple[np.ndarray, np.ndarray]:
        flows, slopes = flows_at(self.problem, self.at, self.state, points, role)
        return flows + self.system.picking(slopes, len(points)) @ self.system.solution, self._variances(slopes)[:, 0]

    def write(self, start: np.ndarray, states: np.ndarray, figures: np.ndarray) -> None:
        problem, system, at, tree = self.problem, self.system, self.at, self.problem.tree
        (score, score_variance), doubt = self._reading_scores("voltmeters"), self.snapshot.doubt(problem)
        weight = 1 / np.diagonal(system.terms["voltmeters"].covariance, axis1=1, axis2=2)
        # A voltmeter also shows some of the twin's own error at its node.
        kept = np.maximum(1 - weight * doubt, 0)
        voltages = polar(problem, at, self.final_v)[0] + doubt * score
        variances = np.maximum(self._variances(polar(problem, at, self.v)[1]), 0) * kept**2 + doubt * kept
        stds = np.sqrt(variances + np.outer(problem.node_meters.blind_variance, [1, 0]))
        states[: State.p_mw] = voltages[:, 0], np.degrees(voltages[:, 1]), stds[:, 0], np.degrees(stds[:, 1])

        powers, sources = np.zeros((2, len(tree.parent), 2)), tree.bus_points[problem.grid.sources]
        own = [(np.arange(len(at.s)), at.s, np.tile(np.eye(2), (len(at.s), 1, 1)))]
        powers[:, tree.load_points] = self.final[at.s], self._variances(own)
        for part, role in enumerate((Role.p_meter, Role.q_meter)):
            powers[:, sources, part] = self._flows(sources, role) * np.array([[-1], [1]])
        s_mva, variance = powers[:, problem.node_points]
        states[State.p_mw :] = *s_mva.T, *np.sqrt(np.maximum(variance, 0) + problem.load_variance[:, None]).T

        flow_weight = 1 / system.terms["flow meters"].covariance[:, 0]
        tests = [
            (problem.voltage_columns, *_test(score, score_variance, weight)),
            (problem.meter_columns, *_test(*self._reading_scores("flow meters"), flow_weight)),
            (problem.load_columns, *self._test_loads()),
        ]
        columns, squared, support = (
            np.concatenate([part.ravel() for part in parts]) for parts in zip(*tests, strict=True)
        )
        firm = sources[system.present[system.rows["voltage law"][sources, 0]] == 0]
        figures[Figure.chi_square] = system.solution @ system.covariance @ system.solution
        figures[Figure.redundancy] = (weight > 0).sum() + (flow_weight > 0).sum() - len(set(tree.first[firm]))
        figures[[Figure.misfit, Figure.evidence, Figure.worst]] = (
            squared.max(),
            support.max(),
            columns[support.argmax()],
        )
        figures[Figure.distance] = self.snapshot.forecast.distance[0]
        voltages[:, 1] = np.angle(np.exp(1j * voltages[:, 1]) / tree.base_pu[problem.node_points])
        low, high = problem.usual_range
        figures[Figure.beyond] = np.maximum(low - voltages, voltages - high).max(initial=0)
        moved = np.square(np.abs(self.final_v - start[at.v] @ [1, 1j]))[problem.node_points].mean()
        misread = np.square(score / weight)[weight > 0]
        figures[Figure.residual] = math.sqrt(moved + misread.sum() / max(1, len(misread)))
        figures[[Figure.step, Figure.finest]] = np.abs(self.final_v - self.v).max(), 1
        priors = system.terms["voltage law"].covariance[sources, 0, 0], system.terms["balance"].covariance.ravel()
        units = np.square(problem.meter_units)[flow_weight[:, 0] > 0]
        log_priors = np.log(np.nan_to_num(np.concatenate(priors), posinf=1)).sum()
        figures[Figure.log_determinant] = log_determinant(system.matrix) + np.log(units).sum() - log_priors

    def _test_loads(self) -> tuple[np.ndarray, np.ndarray]:
        """A load's reading is wrong if the redundant readings say so. The prior picks among those that fit alike."""
        score, variance = self._scores(load_scores(self.system, self.v, self.problem.tree.load_points))
        surprise, spread = self.snapshot.forecast.surprise_mva[0], self.snapshot.forecast.surprise_variance[0]
        variance = np.maximum(variance, 1e-6 / spread)
        change = (score - surprise / spread) / (variance + 1 / spread)
        physics = change * (2 * score - variance * change)
        prior = tail_cost(surprise**2 / spread) - tail_cost((surprise + change) ** 2 / spread)
        return score**2 / variance * (surprise != 0), (physics + prior) * ((surprise != 0) & (physics > LEAST_EVIDENCE))

    def describe(self, start: np.ndarray, details: np.ndarray) -> None:
        problem, system, at, tree = self.problem, self.system, self.at, self.problem.tree
        points = np.arange(len(tree.parent))
        details[Detail.v : Detail.i] = self.final[at.v].T
        for first, state in ((Detail.i, self.final), (Detail.start_i, start)):
            details[first : first + 2] = (state[at.i] * state[at.ratio]).T
        for place, role in enumerate((Role.p_meter, Role.q_meter, Role.current_meter)):
            details[Detail.p_variance + place] = self._flows(points, role)[1]
        flows, slopes = metered_flows(problem, at, self.state)
        flows = flows + system.picking(slopes, len(flows)) @ system.solution
        details[Detail.metered, tree.meter_points] = flows * problem.meter_units
        for first, places, (score, variance) in (
            (Detail.ratio_score, points, self._scores(ratio_scores(system, at, self.state))),
            (Detail.p_score, points, self._scores(load_scores(system, self.v, points))),
            (Detail.vm_score, problem.node_points, self._reading_scores("voltmeters")),
            (Detail.meter_score, tree.meter_points, self._reading_scores("flow meters")),
        ):
            details[first : first + 2 * score.shape[1], places] = (
                pairs(score + 1j * variance).reshape(len(places), 2 * score.shape[1]).T
            )
        details[Detail.meter_score : Detail.nu, tree.meter_points] /= [problem.meter_units, problem.meter_units**2]
        details[Detail.nu :] = system.solution[system.rows["voltage law"]].T


def _test(score: np.ndarray, variance: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A redundant reading's squared normalised residual. One that nothing checks has no variance left, and passes."""
    squared = np.square(score) / np.maximum(variance, 1e-5 * weight + 1e-30)
    return squared, squared
