"""The choice of solver and precision."""

from functools import partial

import numpy as np

from gridse.model.problem import Figure, Problem, Solution
from gridse.solve import reference, tuned
from gridse.solve.packing import TOLERANCE_PU

# Gauss-Newton needs one or two steps for a usual snapshot, and under ten close to a collapse.
MOST_STEPS = 20
# Float32 rounds by 6e-8, so it serves readings whose deviation is at least this share of them.
FLOAT32_SHARE = 5e-5
# A snapshot has a solution if its last step was no larger than float32 ever stops at.
SETTLED_PU = TOLERANCE_PU[np.float32]


class Solver:
    """Solves snapshots with the kernel, or with the reference where that is asked for or there is no kernel."""

    def __init__(self, problem: Problem, *, use_reference: bool = False) -> None:
        self.problem = problem
        self._single, self._double = (
            tuned.Kernel(problem, real)
            if tuned.is_available() and not use_reference
            else partial(reference.solve, problem)
            for real in (np.float32, np.float64)
        )

    def __call__(
        self,
        z: np.ndarray,
        std: np.ndarray | None,
        shifts: np.ndarray | None = None,
        *,
        in_float64: bool = False,
        most_steps: int = MOST_STEPS,
        details: bool = False,
    ) -> Solution:
        """`std` has the shape of `z` or of one row. `shifts` are those that `Problem.shift_count` counts."""
        return (self._double if in_float64 else self._single)(z, std, shifts, most_steps=most_steps, details=details)


def is_settled(figures: np.ndarray) -> np.ndarray:
    """Which snapshots have a solution."""
    is_possible = np.isfinite(figures[:, Figure.chi_square]) & (figures[:, Figure.finest] >= 0)
    return is_possible & (figures[:, Figure.step] <= SETTLED_PU)
