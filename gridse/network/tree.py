"""A grid laid out for elimination: a tree from each source, and ties that close its loops."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from gridse.network.grid import Grid

INFEED = -1


class Role(IntEnum):
    """What joins a point to its parent. Only a branch has an impedance."""

    source = 0
    branch = 1
    winding = 2
    tap = 3
    p_meter = 4
    q_meter = 5
    current_meter = 6


class FlowMeter(NamedTuple):
    """It reads what flows from a bus into a branch, or from a source into the whole `INFEED`."""

    role: Role
    bus: int
    branch: int
    is_total: bool = False
    """Whether it adds up all the phases of that bundle or source."""


@dataclass(frozen=True)
class Tree:
    """Points in depth-first order, each with the branch from its parent.

    Fixed ratios are taken out: a point's voltage is `base_pu` times the one that the tree works with, so that every
    voltage lies near 1 and no ratio appears in the laws. A branch that closes a loop ends in a point of its own, which
    a tie holds at the voltage of the branch's far bus. The phases of one place are a *bundle* of neighbouring
    points. Their parents lie in one bundle too, and at most one of them is a tap or a meter.
    """

    role: np.ndarray
    parent: np.ndarray
    first: np.ndarray
    """The first point of each point's bundle."""
    feeds: sparse.coo_array
    """From the voltages above to that at the top of each point's branch. Only a winding has more than its parent."""
    z_pu: np.ndarray
    shunt_pu: np.ndarray
    mutual_z_pu: sparse.coo_array
    mutual_shunt_pu: sparse.coo_array
    base_pu: np.ndarray
    ties: np.ndarray
    """Pairs of points, shape (ties, 2)."""
    bus_points: np.ndarray
    branch_points: np.ndarray
    is_reversed: np.ndarray
    """For each branch, whether its from end is the one further from the source."""
    tap_branches: np.ndarray
    """The branches whose taps move."""
    load_points: np.ndarray
    meter_points: np.ndarray
    meter_signs: np.ndarray
    """1 for a meter that reads away from the source, and -1 for one that reads towards it."""
    meter_reach: np.ndarray
    """Pairs of a meter and a point whose flow it reads, shape (2, pairs)."""

    @property
    def tie_ratios(self) -> np.ndarray:
        """The first point's voltage over the second's."""
        return self.base_pu[self.ties[:, 1]] / self.base_pu[self.ties[:, 0]]

    @cached_property
    def levels(self) -> list[tuple[np.ndarray, sparse.csr_array]]:
        """The points at each depth below the sources, with their rows of `feeds` in single precision."""
        depths, feeds = np.zeros(len(self.parent), dtype=int), sparse.csr_array(self.feeds, dtype=np.complex64)
        for point in np.flatnonzero(self.parent >= 0).tolist():
            depths[point] = depths[self.parent[point]] + 1
        groups = np.split(depths.argsort(kind="stable"), np.bincount(depths).cumsum()[:-1])
        return [(points, feeds[points]) for points in groups[1:]]

    def tops(self, *roles: Role, also: np.ndarray | None = None) -> np.ndarray:
        """The first source, point with one of these roles, or one of the points `also`, on each point's way up."""
        is_top = np.isin(self.role, [Role.source, *roles])
        is_top[slice(0) if also is None else also] = True
        tops = np.where(is_top, np.arange(len(self.parent)), self.parent)
        while not is_top[tops].all():
            tops = tops[tops]
        return tops

    def ends(self, grid: Grid) -> np.ndarray:
        """Each branch's bus nearer to the source, and its other one."""
        ends = np.array([grid.branches.from_points, grid.branches.to_points])
        return np.where(self.is_reversed, ends[::-1], ends)

    def frames(self, grid: Grid) -> np.ndarray:
        """From a voltage along each branch in the grid to that in the tree."""
        return np.where(self.is_reversed, grid.branches.turns, 1) / self.base_pu[self.branch_points]

    def z_scales(self, grid: Grid) -> np.ndarray:
        """Each branch's impedance in the tree, over that in the grid."""
        return np.square(np.abs(self.frames(grid)))

    def currents(self, drawn: np.ndarray) -> np.ndarray:
        """In each point's branch, from those that the points draw; shape (points, columns)."""
        return spsolve_triangular(sparse.csr_array(-self.feeds.conj().T), drawn, lower=False, unit_diagonal=True)

    def voltages(self, rises: np.ndarray) -> np.ndarray:
        """At each point, from those that the points' branches add; shape (points, columns)."""
        return spsolve_triangular(sparse.csr_array(-self.feeds), rises, lower=True, unit_diagonal=True)

    def along_paths(self, variances: np.ndarray) -> np.ndarray:
        """Summed over the branches between each point and its source; shape (points, columns)."""
        return spsolve_triangular(sparse.csr_array(-(abs(self.feeds) ** 2)), variances, lower=True, unit_diagonal=True)

    def drops(self, currents: np.ndarray) -> np.ndarray:
        """Along each point's branch, from currents of the shape (points, columns)."""
        return self.z_pu[:, None] * currents + self.mutual_z_pu @ currents

    def tie_shares(self) -> np.ndarray:
        """How much of each tie's current flows in each point's branch."""
        drawn, ties = np.zeros((len(self.parent), len(self.ties)), dtype=complex), np.arange(len(self.ties))
        drawn[self.ties[:, 0], ties], drawn[self.ties[:, 1], ties] = 1, -self.tie_ratios.conj()
        return self.currents(drawn) if len(ties) else drawn

    def tie_admittance_pu(self) -> np.ndarray:
        """From the voltages across the open ties to the currents that close them."""
        shares = self.tie_shares()
        return np.linalg.pinv(shares.conj().T @ self.drops(shares))
