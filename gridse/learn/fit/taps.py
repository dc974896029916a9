"""A given network's taps, or a learned one's plain steps. They are free until they are seen to stand still."""

from dataclasses import dataclass

import numpy as np

from gridse.learn.fit.evidence import History
from gridse.learn.fit.noise import LEAST_TAP_STD, MATERIAL_SHARE, SIGMAS
from gridse.model.problem import Detail, Problem
from gridse.solve.solver import Solver, is_settled

# Regulators reach 10% either way.
RATIO_STD = 0.05
# Points times snapshots that are measured: 180 MB of details.
SAMPLE_CELLS = 1_000_000


@dataclass(frozen=True)
class Taps:
    """Those that may move, and by how much."""

    branches: np.ndarray
    variance: np.ndarray
    is_measured: bool = False

    @classmethod
    def free(cls, branches: np.ndarray) -> "Taps":
        """Before the history has its say."""
        return cls(branches, np.full(len(branches), RATIO_STD**2))

    def measured(self, problem: Problem, history: History, *, keep_unsure: bool) -> "Taps":
        """Only those whose estimates vary by more than their own error, and perhaps those that the others hide."""
        tree, rows = problem.tree, slice(None, None, 1 + len(history.z) * len(problem.tree.parent) // SAMPLE_CELLS)
        z, std, columns = history.z[rows], history.std[rows] * history.std_factor, problem.load_columns
        solution = Solver(problem)(z, std, history.shifts(problem, rows), in_float64=True, details=True)
        is_kept, points = is_settled(solution.figures), tree.branch_points[self.branches]
        scores, weights = (solution.detail(Detail.ratio_score + part)[points][:, is_kept] for part in range(2))
        # A score over its variance is what the readings alone say of a tap. That variance also holds the prior's,
        # which the solver widens in a snapshot whose loads are unusual.
        forecast = problem.loads.forecast(np.pad(z, ((0, 0), (0, 1)))[:, columns], problem.weights(z, std)[:, columns])
        weights, prior = (
            np.maximum(weights, 1e-30),
            np.outer(self.variance, np.maximum(forecast.own_growth[is_kept], 1)),
        )
        own = np.maximum(np.median(1 / weights - prior, axis=1), 0)
        excess = (scores / weights).var(axis=1) - own
        moves = excess > np.maximum(max(MATERIAL_SHARE, SIGMAS * np.sqrt(2 / is_kept.sum())) * own, LEAST_TAP_STD**2)
        if keep_unsure:  # one step of expectation-maximisation
            excess = np.maximum(np.square(prior * scores) + prior * (1 - prior * weights), 0).mean(axis=1)
            moves = excess > LEAST_TAP_STD**2
        return Taps(self.branches[moves], excess[moves], is_measured=True)
