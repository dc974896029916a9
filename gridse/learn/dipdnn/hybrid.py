"""Let the DipDNN say what the twin can only guess: where the taps stand, and what loads without a meter do."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.estimation.twin import Twin
from gridse.model.inverse import Inverse
from gridse.model.problem import Detail, Figure, Problem
from gridse.model.trust import Trust
from gridse.network.tree import Role
from gridse.solve.solver import Solver, is_settled

# Those that vary most. Each costs a power flow, and two figures in every snapshot.
MOST_LOADS = 128
# Points times snapshots that show how far the unknowns still stray: 180 MB of details.
SAMPLE_CELLS = 2_000_000
# Each round leaves about a third of a variance's error.
ROUNDS = 3


@dataclass(frozen=True)
class Guesses:
    """A twin whose taps and unread loads can be shifted, their deviations, and what each does to the voltages."""

    twin: Twin
    stds: np.ndarray
    effects: np.ndarray
    """Of one deviation, shape (shifts, voltages)."""

    @classmethod
    def of(cls, twin: Twin, z: np.ndarray) -> "Guesses":
        """`z` is the history, which says what is never read."""
        problem = twin.problem
        is_unread = np.append(np.isnan(z).all(axis=0), True)[problem.load_columns]
        variance = np.diagonal(problem.loads.own_covariance, axis1=1, axis2=2) * is_unread
        largest = np.argsort(-variance.sum(axis=1), kind="stable")[: min(MOST_LOADS, is_unread.any(axis=1).sum())]
        twin = replace(twin, problem=replace(problem, shifted_loads=largest))
        stds = np.append(problem.grid.tap_std[problem.tree.tap_branches], np.sqrt(variance[largest]))
        return cls(twin, stds, twin.shift_effects(stds))

    def hybrid(self, dipdnn: Inverse, trust: Trust, z: np.ndarray, std: np.ndarray, stated: np.ndarray) -> Twin:
        """The twin with its DipDNN. Where that says how the unknowns stand, they stray less from what is expected.

        `std` are the deviations that the history showed, and `stated` those that the DipDNN will get in use.
        """
        problem = replace(self.twin.problem, shifted_loads=np.zeros(0, dtype=int))
        alone = replace(self.twin, problem=problem, dipdnn=dipdnn, to_shifts=np.zeros((0, problem.shift_count)))
        if not len(trust.shares):
            return alone
        # The likeliest shifts that move the voltages along each direction.
        to_shifts = trust.directions @ np.linalg.pinv(self.effects, rtol=1e-6) * self.stds
        twin = replace(self.twin, dipdnn=dipdnn, trust=trust, to_shifts=to_shifts)
        sample = slice(None, None, 1 + len(z) * len(twin.problem.tree.parent) // SAMPLE_CELLS)
        z, std, problem = z[sample], std[sample], twin.problem
        shifts = twin.expected_shifts(z, stated[sample])
        assert shifts is not None
        # Voltages alone have earned the trust. The shifts that go with them must suit the other readings too.
        shifted, unshifted = (Solver(problem)(z, std, some).figures[:, Figure.chi_square] for some in (shifts, None))
        if not np.nansum(shifted - unshifted) < 0:
            return alone
        for _ in range(ROUNDS):
            problem = _narrowed(problem, z, std, shifts, self.stds > 0)
        return replace(twin, problem=problem)


def _narrowed(problem: Problem, z: np.ndarray, std: np.ndarray, shifts: np.ndarray, is_open: np.ndarray) -> Problem:
    """Scale each unknown's variance by how much its score varies, over how much it should."""
    solution, tree = Solver(problem)(z, std, shifts, details=True), problem.tree
    kept, points = is_settled(solution.figures), tree.load_points[problem.shifted_loads]

    def factors(score: Detail, points: np.ndarray) -> np.ndarray:
        scores, variances = (solution.detail(score + part)[points][:, kept].astype(float) for part in range(2))
        return np.sqrt((np.square(scores).sum(axis=1) + 1e-30) / (np.maximum(variances, 0).sum(axis=1) + 1e-30))

    tap_std, own, taps = problem.grid.tap_std.copy(), problem.loads.own_covariance.copy(), (tree.role == Role.tap).sum()
    tap_std[tree.tap_branches] *= factors(Detail.ratio_score, tree.branch_points[tree.tap_branches])
    scales = np.column_stack([factors(score, points) for score in (Detail.p_score, Detail.q_score)])
    scales = np.where(is_open[taps:].reshape(-1, 2), np.clip(scales, 0.5, 1), 1)
    # A Q that follows its meter's P goes on doing so: only what is left of it narrows.
    some, turns = own[problem.shifted_loads], scales[:, :, None] * np.eye(2)
    turns[:, 1, 0] = (scales[:, 0] - scales[:, 1]) * some[:, 1, 0] / some[:, 0, 0]
    own[problem.shifted_loads] = turns @ some @ turns.mT
    grid, loads = replace(problem.grid, tap_std=tap_std), replace(problem.loads, own_covariance=own)
    return replace(problem, grid=grid, loads=loads)
