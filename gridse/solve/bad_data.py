"""Set bad readings aside, one at a time, and say whether the rest agree with the twin."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import chdtri

from gridse.errors import InputError, listing
from gridse.model.loads import tail_cost
from gridse.model.problem import Detail, Figure, Problem, Solution, State
from gridse.solve.solver import FLOAT32_SHARE, MOST_STEPS, SETTLED_PU, Solver, is_settled

# The chance that a clean snapshot fails a test: about twice in a year of hours. Every threshold follows from it.
FALSE_ALARM_RATE = 2e-4
# Meters fail one by one. If more voltmeters than this seem to, the network has more likely changed under them.
FAILED_VOLTMETERS, FAILED_SHARE = 2, 0.01
# The search ends after this many readings, and twice that share of the channels.
MOST_SET_ASIDE = 6
# The bar of a snapshot that has no solution.
UNKNOWN_PU = 1.0
# The figures that have a limit. The last has a lower one.
TESTED = np.array([Figure.chi_square, Figure.misfit, Figure.evidence, Figure.step, Figure.finest])
SIGNS = np.array([1.0, 1, 1, 1, -1])


@dataclass(frozen=True)
class Judged:
    """The estimates of some snapshots, without their bad readings."""

    states: np.ndarray
    figures: np.ndarray
    is_suspect: np.ndarray
    aside_rows: np.ndarray
    """The snapshots in which some reading may have been set aside."""
    expected: np.ndarray
    """For those, what the other readings imply for each one that was. NaN for all others."""

    def without_bad(self, z: np.ndarray) -> np.ndarray:
        """A copy of the readings with those emptied."""
        z = z.copy()
        z[self.aside_rows] = np.where(np.isnan(self.expected), z[self.aside_rows], np.nan)
        return z

    @property
    def widening(self) -> np.ndarray:
        """The factor on the bars of a snapshot that contradicts the twin, as if one error caused all the excess."""
        excess = np.nan_to_num(self.figures[:, Figure.chi_square] - self.figures[:, Figure.redundancy], nan=1e12)
        return np.sqrt(1 + self.is_suspect * np.clip(excess, 0, 1e12))


@cache
def limits(channels: int, loads: int) -> np.ndarray:
    """By redundancy, the limits of `TESTED`. The whole misfit and the single readings each have half the rate."""
    redundancy = np.arange(channels + 1)
    whole = chdtri(np.maximum(redundancy, 1), FALSE_ALARM_RATE / 2)
    single = chdtri(1, FALSE_ALARM_RATE / 2 / (1 + redundancy + 2 * loads))
    return np.column_stack(np.broadcast_arrays(whole, single, single, SETTLED_PU, -FLOAT32_SHARE))


def judge(
    solver: Solver,
    z: np.ndarray,
    std: np.ndarray | None,
    shifts: np.ndarray | None = None,
    first: Solution | None = None,
    most_aside: int | None = None,
) -> Judged:
    """The `first` solution, in float32, serves the snapshots that raise no doubt. The others are decided in float64."""
    first = first or solver(z, std, shifts)
    most_aside = most_aside or MOST_SET_ASIDE + int(2 * FAILED_SHARE * z.shape[1])
    rows = np.flatnonzero(~_passed(solver.problem, first.figures).all(axis=1))
    judged = Judged(
        first.states, first.figures, np.zeros(len(z), bool), rows, np.empty((len(rows), z.shape[1]), z.dtype)
    )
    # A few at a time, since the details of many would take far more memory than the estimates do.
    size = 1 + 2**18 // len(solver.problem.tree.parent)
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        stds = None if std is None else np.broadcast_to(std, z.shape)[some].astype(float)
        found = _search(solver, z[some].astype(float), stds, None if shifts is None else shifts[some], most_aside)
        judged.states[:, some], judged.figures[some], judged.is_suspect[some] = (
            found.states,
            found.figures,
            found.is_suspect,
        )
        judged.expected[start : start + size] = found.expected
    return judged


def _passed(problem: Problem, figures: np.ndarray) -> np.ndarray:
    """Which of `TESTED` are within their limits."""
    redundancy = np.fmax(figures[:, Figure.redundancy], 0).astype(int)
    return figures.take(TESTED, axis=1) * SIGNS <= limits(len(problem.channels), len(problem.loads.buses))[redundancy]


def _tests(problem: Problem, figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which snapshots contradict the twin or have no solution, and which have a reading to set aside."""
    whole, single, no_culprit = _passed(problem, figures).T[:3]
    return ~(whole & single & is_settled(figures)), ~no_culprit & ~np.isnan(figures[:, Figure.evidence])


def _search(solver: Solver, z: np.ndarray, std: np.ndarray | None, shifts: np.ndarray | None, most: int) -> Judged:
    problem, rows = solver.problem, np.arange(len(z))
    if std is not None:
        if (is_bad := ((std <= 0) & ~np.isnan(z)).any(axis=0)).any():
            raise InputError(
                f"deviations must be positive: {listing(problem.channels[i] for i in np.flatnonzero(is_bad))}"
            )
        z[np.isinf(std)] = np.nan
    is_aside = problem.is_impossible(z)
    states, figures = np.empty((len(State), len(z), len(problem.nodes))), np.empty((len(z), len(Figure)))
    expected, has_solution = np.empty_like(z), np.empty(len(z), dtype=bool)

    def solved(
        rows: np.ndarray, is_out: np.ndarray, *, details: bool = False, most_steps: int = MOST_STEPS
    ) -> Solution:
        stds, some_shifts = (None if part is None else part[rows] for part in (std, shifts))
        kept = np.where(is_out, np.nan, z[rows])
        return solver(kept, stds, some_shifts, in_float64=True, details=details, most_steps=most_steps)

    def cost_without(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        found = solved(rows, is_aside[rows] | (columns[:, None] == np.arange(z.shape[1]))).figures
        return np.where(is_settled(found), found[:, Figure.chi_square] + tail_cost(found[:, Figure.oddness]), np.inf)

    def solve(rows: np.ndarray, most_steps: int = MOST_STEPS) -> np.ndarray:
        details = bool(is_aside[rows][:, problem.meter_columns].any())
        found = solved(rows, is_aside[rows], details=details, most_steps=most_steps)
        states[:, rows], figures[rows], expected[rows] = found.states, found.figures, _implied(problem, found)
        return is_settled(found.figures)

    oddest_by_chance = limits(len(problem.channels), len(problem.loads.buses))[0, 1]
    for count in range(most + 1):
        has_solution[rows] = solve(rows)
        # A gross error can lead the steps astray. The first of them still shows it, unless it is in a load.
        if len(astray := rows[~has_solution[rows]]):
            solve(astray, most_steps=1)
        if not count:
            residual = figures[:, Figure.residual].copy()
        is_odd = figures[rows, Figure.oddness] > oddest_by_chance
        going = (is_odd & ~has_solution[rows]) | _tests(problem, figures[rows])[1]
        if count == most or not going.any():
            break
        rows, is_odd = rows[going], is_odd[going]
        culprits, oddest = np.nan_to_num(figures[np.ix_(rows, [Figure.worst, Figure.oddest])]).astype(int).T
        # The test is linear, and a large error is not. Where an odd load could be to blame, both stories are solved.
        if len(rivals := np.flatnonzero(is_odd & (culprits != oddest))):
            by_test, by_oddness = (cost_without(rows[rivals], some[rivals]) for some in (culprits, oddest))
            culprits[rivals] = np.where(by_test < by_oddness, culprits[rivals], oddest[rivals])
        is_aside[rows, culprits] = True

    voltmeters = problem.voltage_columns[problem.voltage_columns >= 0]
    too_many = is_aside[:, voltmeters].sum(axis=1) > FAILED_VOLTMETERS + FAILED_SHARE * figures[:, Figure.redundancy]
    is_suspect = np.logical_or(*_tests(problem, figures)) | too_many | ~has_solution
    figures[:, Figure.residual] = np.fmin(residual, UNKNOWN_PU)
    judged = Judged(states, figures, is_suspect, np.arange(len(z)), np.where(is_aside, np.nan_to_num(expected), np.nan))
    # Where the twin is in doubt, the voltmeters that were set aside may have been right.
    magnitudes = problem.voltage_columns[:, 0]
    was_aside = is_aside[:, magnitudes] & (magnitudes >= 0) & is_suspect[:, None]
    misses = z[:, magnitudes] / (1 + problem.node_meters.gains) - states[State.vm_pu]
    misses = np.where(was_aside, np.clip(misses, -UNKNOWN_PU, UNKNOWN_PU), 0)
    _widen(judged, np.square(misses).sum(axis=1) / np.maximum(was_aside.sum(axis=1), 1), has_solution)
    return judged


def _widen(judged: Judged, miss_variance: np.ndarray, has_solution: np.ndarray) -> None:
    states = judged.states
    states[[State.vm_pu_std, State.va_degree_std, State.p_mw_std, State.q_mvar_std]] *= judged.widening[:, None]
    states[State.vm_pu_std] = np.fmin(np.hypot(states[State.vm_pu_std], np.sqrt(miss_variance)[:, None]), UNKNOWN_PU)
    # A changed network moves angles about as far as magnitudes, also where no meter shows them.
    least_degree = np.degrees(states[State.vm_pu_std]) * judged.is_suspect[:, None]
    states[State.va_degree_std] = np.fmin(np.hypot(states[State.va_degree_std], least_degree), np.degrees(UNKNOWN_PU))
    # Without a solution there is no power to give, and a nominal voltage with the widest bar.
    is_lost = ~has_solution[:, None] & ~(np.abs(states[State.vm_pu] - 1) + 0 * states[State.va_degree] < UNKNOWN_PU)
    states[State.vm_pu][is_lost], states[State.va_degree][is_lost] = 1, 0
    states[State.vm_pu_std, ~has_solution], states[State.va_degree_std, ~has_solution] = (
        UNKNOWN_PU,
        np.degrees(UNKNOWN_PU),
    )
    states[State.p_mw :, ~has_solution] = np.nan


def _implied(problem: Problem, solution: Solution) -> np.ndarray:
    """What each channel should read. Flow meters need the solution's details."""
    states, implied = solution.states, np.full((len(solution.figures), len(problem.channels) + 1), np.nan)
    at_nodes = np.minimum(problem.loads.buses, len(problem.nodes) - 1)
    for part in range(2):
        implied[:, problem.voltage_columns[:, part]] = states[State.vm_pu + part]
        implied[:, problem.load_columns[:, part]] = states[State.p_mw + part][:, at_nodes]
    if solution.details is not None:
        implied[:, problem.meter_columns] = solution.detail(Detail.metered)[problem.tree.meter_points].T
    return implied[:, :-1] / problem.corrections[:, 0]
