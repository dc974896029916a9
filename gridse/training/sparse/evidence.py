"""What a history says of a twin's parameters: the slope of the estimator's objective, and its curvature.

The estimator gives each redundant reading a score, its weighted misfit, with every snapshot's own gaps and deviations.
A parameter's slope is the sum of those scores times its effect on the readings. That effect is taken at the currents
which the loads alone give: they know nothing of the voltmeters' noise, so it cannot bias the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gridse.errors import GridseError
from gridse.estimation.sparse import reference
from gridse.estimation.sparse.objective import Snapshot, System, Unknowns, flows_at, objective, polar
from gridse.estimation.sparse.problem import Detail, Figure, Problem, State
from gridse.estimation.sparse.solver import Solver, is_settled
from gridse.network.tree import Role
from gridse.training.sparse.parameters import Effects

SPREADS = {"ratio": Detail.ratio_score, "p": Detail.p_score, "q": Detail.q_score}
SPREADS |= {"vm": Detail.vm_score, "va": Detail.va_score, "meter": Detail.meter_score}
# Points times snapshots at a time: 40 MB of details.
CHUNK_CELLS = 500_000
# Right-hand sides at a time, so that they stay in the cache.
SOLVED_TOGETHER = 64
# The linear view errs by some 7% of a misfit. Of a chi-square this large, that is about what a new parameter costs.
LINEAR_MISFIT = 4000.0
LEAST_SOLVED_SHARE = 0.5


class NoPowerFlow(GridseError):
    """The twin has no solution for most of the history."""


@dataclass(frozen=True)
class History:
    """Readings, their deviations, and the series of `Parameters.series`."""

    z: np.ndarray
    std: np.ndarray
    series: np.ndarray
    in_float64: bool = False
    std_factor: float = 1.0
    """Below 1 where the deviations are plainly overstated."""
    taps: np.ndarray | None = None

    def scaled(self, std_factor: float) -> "History":
        """With another factor. Deviations that small need float64."""
        return self if std_factor == self.std_factor else replace(self, std_factor=std_factor, in_float64=True)

    @cached_property
    def usual(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's median, and the deviation that has its mean weight. A few very precise readings do not count."""
        z, std = (part[:: 1 + len(part) // 1000] for part in (self.z, self.std))
        weight = np.ma.masked_array(np.square(1 / std), np.isnan(z))
        weight = np.ma.minimum(weight, 3 * np.ma.median(weight, axis=0)).filled(0).mean(axis=0)
        return np.ma.median(np.ma.masked_invalid(z), axis=0).filled(np.nan), self.std_factor / np.sqrt(weight + 1e-300)


@dataclass(frozen=True)
class Spread:
    """Sums over the history, at each point, of a score, its square, its variance, and that variance's square."""

    score: np.ndarray
    squared: np.ndarray
    variance: np.ndarray
    squared_variance: np.ndarray


class Linearised:
    """The estimator's linear system at the twin's mean load, for a snapshot with some deviations or with no reading."""

    def __init__(self, problem: Problem, std: np.ndarray | None = None) -> None:
        self.at, none = Unknowns(problem), np.full(len(problem.channels), np.nan)
        at, snapshot = self.at, Snapshot.of(problem, none, np.zeros(len(none) + 1))
        self.state = reference.power_flow(problem, snapshot, at)
        if std is not None:
            # Only the matrix is wanted, and that depends on the readings only through the loads' forecast.
            values = np.zeros(len(none) + 1)
            values[problem.load_columns] = problem.loads.mean_mva
            snapshot = Snapshot.of(problem, values[:-1], problem.weights(values[None, :-1], std[None])[0])
            # Loads that are all at their mean would make the silent ones seem far surer than they usually are.
            usual = problem.loads.forecast(
                values[None, problem.load_columns], snapshot.weights[None, problem.load_columns], widening=1
            )
            snapshot = replace(snapshot, forecast=usual)
        self.system = system = System(objective(problem, snapshot, at, self.state), len(self.state))
        self.v, points = self.state[at.v] @ [1, 1j], np.arange(len(at.v))
        nu = [(points, system.rows["voltage law"], np.tile(np.eye(2), (len(points), 1, 1)))]
        ratio, powers = reference.ratio_scores(system, at, self.state), reference.load_scores(system, self.v, points)
        nus, ratios, loads = (system.picking(slopes, len(points)) for slopes in (nu, ratio, powers))
        self.places = sparse.vstack([nus[::2], nus[1::2], ratios, loads[::2], loads[1::2]], format="csr")
        """The places of `Effects`, among the system's rows."""

    def between(self, figures: sparse.csr_array) -> np.ndarray:
        """The system's inverse between some figures and every place."""
        inverse = np.empty((figures.shape[0], self.places.shape[0]))
        for start in range(0, len(inverse), SOLVED_TOGETHER):
            rows = slice(start, start + SOLVED_TOGETHER)
            inverse[rows] = (self.places @ self.system.solve(figures[rows].toarray().T)).T
        return inverse


class Evidence:
    """One pass of the estimator over the history."""

    def __init__(
        self,
        problem: Problem,
        history: History,
        effects_of: Callable[[Problem, np.ndarray], Effects],
        free_sources: np.ndarray,
    ) -> None:
        """`free_sources` are the sources that have no voltmeter."""
        self.problem, self.usual_std = problem, history.usual[1]
        self.is_read = ~np.isnan(np.append(history.usual[0], np.nan)[problem.voltage_columns])
        series, crossed = self._estimate(history)
        if self.count < LEAST_SOLVED_SHARE * len(history.z):
            raise NoPowerFlow
        self.usual = Linearised(problem, self.usual_std)
        self.effects = effects = effects_of(problem, self.usual.v)
        self.level_weight = self._level_weight()
        """How much the readings' mean misfit counts, beside how it varies."""
        means, constant = series.mean(axis=1, keepdims=True), 2 * len(problem.tree.parent)
        crossed -= (1 - self.level_weight) * means * crossed[constant]
        series -= (1 - np.sqrt(self.level_weight)) * means
        moves = self._moves()
        self.slope = np.zeros(effects.places.shape[1])
        for places, which, coefficients in zip(*vars(effects).values(), strict=True):
            used = np.flatnonzero(coefficients)
            for some in np.array_split(used, 1 + len(used) // 1000):
                self.slope[some] += coefficients[some] * np.vecdot(moves.T[places[some]], crossed[which[some]])
        del moves, crossed
        self.covariance = self.usual.between(-self.usual.places)
        """Of the scores at every two places, in a usual snapshot."""
        self._parts = [(self.covariance, series @ series.T)]
        if len(free_sources) and self.count > 1:
            self._add_steady_sources(np.diff(series), free_sources)

    def _estimate(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """Sets the sums, and returns the series, and their products with the readings' scores."""
        problem, tree = self.problem, self.problem.tree
        points, solver, is_ammeter = (
            len(tree.parent),
            Solver(problem),
            tree.role[tree.meter_points] == Role.current_meter,
        )
        series, crossed, sources = np.zeros((2 * points + len(history.series), len(history.z))), 0.0, []
        sums = np.zeros((len(SPREADS), 4, points))
        residuals = []
        self.count, self.chi_square, self.redundancy, size = 0, 0.0, 0.0, 1 + CHUNK_CELLS // points
        for start in range(0, len(history.z), size):
            rows = slice(start, start + size)
            taps, std = None if history.taps is None else history.taps[rows], history.std[rows] * history.std_factor
            solution = solver(history.z[rows], std, taps, in_float64=history.in_float64, details=True)
            kept, details = is_settled(solution.figures), solution.details
            assert details is not None
            details = details if kept.all() else details[..., kept]
            for total, first in zip(sums, SPREADS.values(), strict=True):
                score, variance = details[first : first + 2]
                total[:3] += [score.sum(axis=1), np.vecdot(score, score), variance.sum(axis=1)]
                total[3] += np.vecdot(variance, variance, dtype=float)

            at_meters = details[:, tree.meter_points]
            score = at_meters[Detail.meter_score]
            # An ammeter sees the part of the current that lies along it, and that direction turns with the flow.
            currents = at_meters[Detail.i : Detail.i + 2, is_ammeter]
            along = currents / (np.hypot(*currents) + 1e-30) * score[is_ammeter]
            voltmeters = [
                details[Detail.vm_score + 2 * part, problem.node_points[self.is_read[:, part]]] for part in range(2)
            ]
            scores = np.vstack([*voltmeters, score[~is_ammeter], *along])
            some = np.vstack(
                [*details[Detail.start_i : Detail.start_i + 2], history.series[:, rows][:, kept]], dtype=scores.dtype
            )
            series[:, self.count : self.count + kept.sum()], crossed = some, crossed + (some @ scores.T).astype(float)

            sources.append(solution.states[np.ix_([State.vm_pu, State.vm_pu_std], kept, problem.grid.sources)])
            residuals.append(solution.figures[kept, Figure.residual])
            self.count += int(kept.sum())
            self.chi_square += solution.figures[kept, Figure.chi_square].sum()
            self.redundancy += solution.figures[kept, Figure.redundancy].sum()
        self.spreads = {name: Spread(*total) for name, total in zip(SPREADS, sums, strict=True)}
        self.residual_pu = float(np.median(np.concatenate(residuals))) if self.count else np.inf
        self.source_pu, self.source_std = np.concatenate(sources, axis=1)
        return series[:, : self.count], np.asarray(crossed)

    def _level_weight(self) -> float:
        """A twin that lacks a regulator misses the means by thousands of their deviations, which would bend every line."""
        spreads = [self.spreads[name] for name in ("vm", "va", "meter")]
        scores, variances = (np.concatenate([getattr(one, name) for one in spreads]) for name in ("score", "variance"))
        squares = np.square(scores[variances > 0]) / variances[variances > 0]
        return min(1.0, (LINEAR_MISFIT + len(squares)) / (squares.sum() + 1e-30))

    def _moves(self) -> np.ndarray:
        """How each of those readings follows each place. The curvature assumes the same, so no noise passes for a slope."""
        problem, tree, flow = self.problem, self.problem.tree, Linearised(self.problem)
        is_ammeter, units = tree.role[tree.meter_points] == Role.current_meter, problem.meter_units
        voltages = flow.system.picking(polar(problem, flow.at, flow.v)[1], len(problem.nodes))
        figures = [voltages[part::2][self.is_read[:, part]] for part in range(2)]
        if len(points := tree.meter_points[~is_ammeter]):
            powers = flows_at(problem, flow.at, flow.state, points, tree.role[points])[1]
            figures.append(flow.system.picking(powers, len(points)) * units[~is_ammeter, None])
        unknowns = sparse.eye_array(flow.system.size, format="csr")
        figures += [unknowns[part] * units[is_ammeter, None] for part in flow.at.i[tree.meter_points[is_ammeter]].T]
        return flow.between(sparse.vstack(figures, format="csr"))

    def _add_steady_sources(self, changes: np.ndarray, free_sources: np.ndarray) -> None:
        """A source without a voltmeter may wander with the time of day, but hardly follows the load from step to step."""
        problem, usual, effects = self.problem, self.usual, self.effects
        magnitudes = usual.at.v[problem.tree.bus_points[problem.grid.sources[free_sources]], 0]
        steps_pu = np.diff(self.source_pu[:, free_sources], axis=0)
        # A source that no voltmeter shows does not move at all, and its steps say nothing.
        per_std = 1 / np.maximum(
            np.sqrt(np.square(steps_pu).mean(axis=0)), np.median(self.source_std[:, free_sources], axis=0)
        )
        moves = usual.between(sparse.eye_array(usual.system.size, format="csr")[magnitudes]).T * per_std
        crossed = changes @ (steps_pu * per_std)
        self.slope -= (effects.coefficients * np.vecdot(moves[effects.places], crossed[effects.series])).sum(axis=0)
        self._parts.append((moves @ moves.T, changes @ changes.T))

    def information(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The objective's curvature between some parameters and some others."""
        left, right, total = self.effects.of(rows), self.effects.of(columns), np.zeros((len(rows), len(columns)))
        for a, b in np.ndindex(2, 2):
            i, j = np.flatnonzero(left.coefficients[a]), np.flatnonzero(right.coefficients[b])
            for covariance, gram in self._parts:
                block = covariance[np.ix_(left.places[a, i], right.places[b, j])]
                block *= gram[np.ix_(left.series[a, i], right.series[b, j])]
                block *= left.coefficients[a, i, None]
                block *= right.coefficients[b, j]
                total[np.ix_(i, j) if block.shape != total.shape else ...] += block
        return total

    def own_information(self, parameters: np.ndarray) -> np.ndarray:
        """Its diagonal."""
        places, series, coefficients = vars(self.effects.of(parameters)).values()
        products = sum(c[places[:, None], places] * g[series[:, None], series] for c, g in self._parts)
        return (products * coefficients[:, None] * coefficients).sum(axis=(0, 1))
