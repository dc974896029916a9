"""What a history says of a twin's parameters: the slope of the estimator's objective, and its curvature.

The estimator gives each redundant reading a score, its weighted misfit, with every snapshot's own gaps and deviations.
A parameter's slope is the sum of those scores times its effect on the readings. That effect is taken at the currents
which the loads alone give: they know nothing of the voltmeters' noise, so it cannot bias the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from gridse.device import CPU, crossed_rows
from gridse.errors import GridseError
from gridse.learn.fit.parameters import Effects
from gridse.learn.fit.response import Linearised, Response, true_currents
from gridse.model.problem import Detail, Figure, Problem, State
from gridse.model.tensors import row_chunks
from gridse.network.tree import Role
from gridse.solve.solver import Solver, is_settled
from gridse.threads import in_threads, summed

SPREADS = {"ratio": Detail.ratio_score, "p": Detail.p_score, "q": Detail.q_score}
SPREADS |= {"vm": Detail.vm_score, "va": Detail.va_score, "meter": Detail.meter_score}
# Points times snapshots at a time: 40 MB of details.
CHUNK_CELLS = 500_000
# Parameters at a time, so that their rows stay in the cache.
CHUNK_PARAMETERS = 64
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
    device: torch.device = CPU
    """Where the sums over all snapshots are formed."""
    std_factor: float = 1.0
    """Below 1 where the deviations are plainly overstated."""
    switched_mvar: np.ndarray | None = None
    """What the switching of capacitors adds to the Q of a problem's `shifted_loads`, shape (snapshots, loads)."""

    def shifts(self, problem: Problem, rows: slice) -> np.ndarray | None:
        """As the solver takes them."""
        if self.switched_mvar is None:
            return None
        shifts = np.zeros((len(self.z[rows]), problem.shift_count))
        shifts[:, len(problem.tree.tap_branches) + 1 :: 2] = self.switched_mvar[rows]
        return shifts

    def scaled(self, std_factor: float) -> "History":
        """With another factor. Deviations that small need float64."""
        return self if std_factor == self.std_factor else replace(self, std_factor=std_factor, in_float64=True)

    @cached_property
    def usual(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's median, and the deviation that has its mean weight, less a few very precise readings."""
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


class Evidence:
    """One pass of the estimator over the history."""

    def __init__(
        self,
        problem: Problem,
        history: History,
        effects_of: Callable[[Problem, Linearised], Effects],
        free_sources: np.ndarray,
        response: Response | None = None,
        *,
        is_cut: bool,
        has_free_taps: bool = False,
    ) -> None:
        """`free_sources` have no voltmeter. An earlier `response` serves as long as the twin has changed little."""
        self.problem, self.usual_std, self._is_adrift = problem, history.usual[1], is_cut or has_free_taps
        self.is_read = ~np.isnan(np.append(history.usual[0], np.nan)[problem.voltage_columns])
        series, crossed = self._estimate(history)
        if self.count < LEAST_SOLVED_SHARE * len(history.z):
            raise NoPowerFlow
        self.response = response = response or Response(problem, self.usual_std, self.is_read)
        self.effects = effects = effects_of(problem, response.usual)
        self.level_weight = self._level_weight()
        """How much the readings' mean misfit counts, beside how it varies."""
        means, constant = series.mean(axis=1, keepdims=True, dtype=float), 2 * len(problem.tree.parent)
        crossed -= (1 - self.level_weight) * means * crossed[constant]
        self.slope = np.zeros(effects.places.shape[1])
        for places, which, coefficients in zip(*vars(effects).values(), strict=True):
            used = np.flatnonzero(coefficients)
            for some in np.array_split(used, 1 + len(used) // CHUNK_PARAMETERS):
                self.slope[some] += coefficients[some] * np.vecdot(response.moves[places[some]], crossed[which[some]])
        del crossed
        self._parts = [
            (response.covariance, _products(series, (1 - np.sqrt(self.level_weight)) * means, history.device))
        ]
        if len(free_sources) and self.count > 1 and not is_cut:
            self._add_steady_sources(np.diff(series).astype(float), free_sources)

    def _estimate(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """Sets the sums, and returns the series, and their products with the readings' scores."""
        problem, tree = self.problem, self.problem.tree
        points, count, solver = len(tree.parent), len(history.z), Solver(problem)
        is_ammeter = tree.role[tree.meter_points] == Role.current_meter
        series = np.empty((2 * points + len(history.series), count), float if history.in_float64 else np.float32)
        figures, sources = np.empty((count, len(Figure))), np.empty((2, count, len(problem.grid.sources)))

        def sums_of(rows: slice) -> list[np.ndarray]:
            std = history.std[rows] * history.std_factor
            solution = solver(
                history.z[rows], std, history.shifts(problem, rows), in_float64=history.in_float64, details=True
            )
            kept, details = is_settled(solution.figures), solution.details
            assert details is not None
            figures[rows] = solution.figures
            if self._is_adrift and self.is_read[:, 0].any():  # the usual residual would be how far root or taps move
                read = problem.node_points[self.is_read[:, 0]]
                vm_pu = np.hypot(*details[Detail.v : Detail.i, read]).T * np.abs(tree.base_pu[read])
                columns = problem.voltage_columns[self.is_read[:, 0], 0]
                misses_pu = history.z[rows][:, columns] * problem.corrections[columns, 0] - vm_pu
                figures[rows, Figure.residual] = np.sqrt(np.square(np.nan_to_num(misses_pu).clip(-1, 1)).mean(axis=1))
            sources[:, rows] = solution.states[..., problem.grid.sources][[State.vm_pu, State.vm_pu_std]]
            details[..., ~kept] = 0
            currents = true_currents(tree, *details[Detail.start_i : Detail.start_i + 2])
            series[:, rows] = np.vstack([*currents, history.series[:, rows] * kept])
            sums = [
                [
                    score.sum(axis=1),
                    np.vecdot(score, score),
                    variance.sum(axis=1),
                    np.square(variance, dtype=float).sum(axis=1),
                ]
                for score, variance in (details[first : first + 2] for first in SPREADS.values())
            ]
            at_meters = details[:, tree.meter_points]
            # An ammeter sees the part of the current that lies along it, and that direction turns with the flow.
            through, score = at_meters[Detail.i : Detail.i + 2, is_ammeter], at_meters[Detail.meter_score]
            along = through / (np.hypot(*through) + 1e-30) * score[is_ammeter]
            voltmeters = [details[Detail.vm_score + 2 * n, problem.node_points[self.is_read[:, n]]] for n in range(2)]
            scores = np.vstack([*voltmeters, score[~is_ammeter], *along])
            return [np.array(sums, dtype=float), crossed_rows(series[:, rows], scores, history.device).astype(float)]

        sums, crossed = summed(in_threads(sums_of, row_chunks(count, points, CHUNK_CELLS)))
        self.spreads = {name: Spread(*total) for name, total in zip(SPREADS, sums, strict=True)}
        figures = figures[kept := is_settled(figures)]
        self.count, (self.source_pu, self.source_std) = len(figures), sources[:, kept]
        self.chi_square, self.redundancy = figures[:, [Figure.chi_square, Figure.redundancy]].sum(axis=0)
        self.residual_pu = float(np.median(figures[:, Figure.residual])) if self.count else np.inf
        return series if kept.all() else series[:, kept], crossed

    def _level_weight(self) -> float:
        """A twin that lacks a regulator misses the means by thousands of deviations, which would bend every line."""
        spreads = [self.spreads[name] for name in ("vm", "va", "meter")]
        scores, variances = (np.concatenate([getattr(one, name) for one in spreads]) for name in ("score", "variance"))
        squares = np.square(scores[variances > 0]) / variances[variances > 0]
        return min(1.0, (LINEAR_MISFIT + len(squares)) / (squares.sum() + 1e-30))

    def _add_steady_sources(self, changes: np.ndarray, free_sources: np.ndarray) -> None:
        """A source without a voltmeter may wander over the day, but hardly follows the load from step to step."""
        problem, usual, effects = self.problem, self.response.usual, self.effects
        magnitudes = usual.at.v[problem.tree.bus_points[problem.grid.sources[free_sources]], 0]
        steps_pu = np.diff(self.source_pu[:, free_sources], axis=0)
        # A source that no voltmeter shows does not move at all, and its steps say nothing.
        per_std = 1 / np.maximum(
            np.sqrt(np.square(steps_pu).mean(axis=0)), np.median(self.source_std[:, free_sources], axis=0)
        )
        moves = usual.between(sparse.eye_array(usual.system.size, format="csr")[magnitudes]) * per_std
        crossed = changes @ (steps_pu * per_std)
        self.slope -= (effects.coefficients * np.vecdot(moves[effects.places], crossed[effects.series])).sum(axis=0)
        self._parts.append((moves @ moves.T, changes @ changes.T))

    def information(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The objective's curvature between some parameters and some others."""
        total, right = np.zeros((len(rows), len(columns))), self.effects.of(columns)
        # The terms that are there, as a sum: most parameters have fewer than the most.
        cells = np.nonzero(right.coefficients.T)[::-1]
        adder = sparse.csr_array(
            (right.coefficients[cells], (cells[1], np.arange(len(cells[1])))), (len(columns), len(cells[1]))
        )
        at_places, at_series = right.places[cells], right.series[cells]

        def add(start: int) -> None:
            some = slice(start, start + CHUNK_PARAMETERS)
            terms = np.zeros((len(rows[some]), len(at_places)))
            for places, series, coefficients in zip(*vars(self.effects.of(rows[some])).values(), strict=True):
                for covariance, gram in self._parts if coefficients.any() else ():
                    block = covariance[places].take(at_places, axis=1)
                    block *= gram[series].take(at_series, axis=1)
                    terms += coefficients[:, None] * block
            total[some] = (adder @ terms.T).T

        starts = range(0, len(rows), CHUNK_PARAMETERS)
        list(in_threads(add, starts) if len(starts) > 8 else map(add, starts))
        return total

    def own_information(self, parameters: np.ndarray) -> np.ndarray:
        """Its diagonal."""
        places, series, coefficients = vars(self.effects.of(parameters)).values()
        products = sum(c[places[:, None], places] * g[series[:, None], series] for c, g in self._parts)
        return (products * coefficients[:, None] * coefficients).sum(axis=(0, 1))


def _products(series: np.ndarray, offsets: np.ndarray, device: torch.device) -> np.ndarray:
    """Summed over time in float64, a part of the history in each thread."""

    def products_of(part: np.ndarray) -> list[np.ndarray]:
        return [crossed_rows(moved := part - offsets, moved, device)]

    return summed(in_threads(products_of, np.array_split(series, 1 + series.size // (8 * CHUNK_CELLS), axis=1)))[0]
