"""The choice of solver and precision."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from gridse.model.problem import Figure, Problem, Solution
from gridse.solve import reference
from gridse.solve.packing import TOLERANCE_PU
from gridse.solve.tuned import Kernel

# Gauss-Newton needs one or two steps for a usual snapshot, and under ten close to a collapse.
MOST_STEPS = 20
# Float32 rounds by 6e-8, so it serves readings whose deviation is at least this share of them.
FLOAT32_SHARE = 5e-5
# A snapshot has a solution if its last step was no larger than float32 ever stops at.
SETTLED_PU = TOLERANCE_PU[np.float32]
# From a problem and a precision, it makes what `tuned.Kernel` is.
Engine = Callable[..., Callable[..., Solution]]


def plain(problem: Problem, _real: type[np.floating]) -> Callable[..., Solution]:
    """The engine of the reference solver, which always works in float64."""
    return partial(reference.solve, problem)


class Solver:
    """Solves snapshots, by default with the CPU's kernel."""

    def __init__(self, problem: Problem, engine: Engine = Kernel) -> None:
        self.problem, self.engine = problem, engine

    @cached_property
    def single(self) -> Callable[..., Solution]:
        """The kernel in float32."""
        return self.engine(self.problem, np.float32)

    @cached_property
    def double(self) -> Callable[..., Solution]:
        """And in float64."""
        return self.engine(self.problem, np.float64)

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
        return (self.double if in_float64 else self.single)(z, std, shifts, most_steps=most_steps, details=details)


def is_settled(figures: np.ndarray) -> np.ndarray:
    """Which snapshots have a solution."""
    is_possible = np.isfinite(figures[:, Figure.chi_square]) & (figures[:, Figure.finest] >= 0)
    return is_possible & (figures[:, Figure.step] <= SETTLED_PU)
