"""From a grid's impedances to the drops that they make in its tree."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridse.model.problem import Problem


@dataclass(frozen=True)
class Entries:
    """The entries of the lines' impedance matrices. A mutual impedance has two."""

    impedances: np.ndarray
    """Among `Grid.impedances_pu`."""
    dropping: np.ndarray
    """The branch whose voltage each lowers."""
    carrying: np.ndarray
    """The branch whose current it does so by."""
    frames: np.ndarray
    """From the grid's frame to the tree's."""

    @classmethod
    def of(cls, problem: Problem) -> "Entries":
        """Those of a twin."""
        grid, frames = problem.grid, problem.tree.frames(problem.grid)
        own, mutuals = np.arange(len(grid.labels)), grid.coupling.mutuals
        dropping, carrying = np.vstack([np.column_stack([own, own]), mutuals, mutuals[:, ::-1]]).T
        impedances = np.append(own, np.tile(len(own) + np.arange(len(mutuals)), 2))
        return cls(impedances, dropping, carrying, frames[dropping] * frames[carrying].conj())


def drops_at(problem: Problem, currents: np.ndarray) -> sparse.csr_array:
    """From `Grid.impedances_pu` to each branch's drop, at these currents."""
    entries = Entries.of(problem)
    return sparse.csr_array((entries.frames * currents[entries.carrying], (entries.dropping, entries.impedances)))
