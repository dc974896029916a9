"""How badly a tree explains the voltages, as a quadratic in its impedances.

A branch of impedance r + jx that carries P and Q, each over |V|^2, lowers ln|V| of all that it feeds by rP + xQ, and
their angles by xP - rQ. The weighted squared error of a whole history then needs only a few matrices over the nodes.
With three phases, each has its own voltmeters and sees its own mixture of the loads, and their errors add up.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridse.learn.start.graph.tree import Tree


@dataclass(frozen=True)
class Misfit:
    """The squared error is a constant, less twice `pull` times z, plus z times `curvature` times z.

    Branches are given as rows of zeros and ones, which mark the nodes that they feed.
    """

    products: np.ndarray
    """The weights of magnitudes and of angles, and the sums of PP, PQ, QP and QQ; (6, phases, nodes, nodes)."""
    pulls: np.ndarray
    """The weighted drops times the loads, for r and for x; (2, nodes, nodes)."""

    def pull(self, feeds: np.ndarray) -> np.ndarray:
        """How strongly the drops ask for r and x in each branch, shape (2, branches)."""
        return np.vecdot(feeds @ self.pulls, feeds)

    def curvature(self, feeds: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Between the r and x of two sets of branches, shape (2, branches, 2, other branches)."""
        curvature = np.zeros((2, len(feeds), 2, len(others)))
        for products, is_read in self._phases:
            rows = np.flatnonzero(feeds @ is_read)
            columns = np.flatnonzero(others @ is_read)
            blocks = _blocks(*(feeds[rows] @ (products @ others[columns].T)))
            if len(rows) == len(feeds) and len(columns) == len(others):
                curvature += blocks.swapaxes(1, 2)
            else:
                curvature.swapaxes(1, 2)[..., rows[:, None], columns] += blocks
        return curvature

    def own_curvature(self, feeds: np.ndarray) -> np.ndarray:
        """Between each branch's own r and x, shape (branches, 2, 2)."""
        curvature = np.zeros((len(feeds), 2, 2))
        for products, is_read in self._phases:
            rows = np.flatnonzero(feeds @ is_read)
            curvature[rows] += _blocks(*np.vecdot(feeds[rows] @ products, feeds[rows])).transpose(2, 0, 1)
        return curvature

    @cached_property
    def _phases(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each phase's products, without the angles' weights if it reads none, and the nodes that it reads."""
        return [
            (each[[2, 3, 4, 5, 0, 1] if each[1].any() else [2, 3, 4, 5, 0]], each[:2].any(axis=(0, 1)))
            for each in self.products.swapaxes(0, 1)
            if each[:2].any()
        ]

    def along(self, direction: complex) -> list[tuple[np.ndarray, np.ndarray]]:
        """For impedances of one angle: the weights and the load products, of magnitudes and of angles."""
        vm, va, pp, pq, qp, qq = self.products
        r, x = direction.real, direction.imag
        mixed = r * x * (pq + qp)
        factors = [*zip(vm, r * r * pp + mixed + x * x * qq, strict=True)]
        factors += zip(va, x * x * pp - mixed + r * r * qq, strict=True)
        return [pair for pair in factors if pair[0].any()]

    def explained(self, tree: Tree) -> np.ndarray:
        """The part of the pulls that a tree's drops make."""
        shared_z_pu = tree.shared_z_pu()
        r, x = shared_z_pu.real.copy(), shared_z_pu.imag.copy()
        pulls = np.zeros_like(self.pulls)
        for (pp, pq, qp, qq, vm, *angles), _ in self._phases:
            pulls += vm @ [r @ pp + x @ qp, r @ pq + x @ qq]
            for va in angles:
                pulls += va @ [r @ qq - x @ pq, x @ pp - r @ qp]
        return pulls


def drop_slopes(z_pu: np.ndarray, is_angle: bool) -> np.ndarray:
    """How the drops across some impedances follow P and then Q."""
    return np.hstack([z_pu.imag, -z_pu.real] if is_angle else [z_pu.real, z_pu.imag])


def _blocks(
    pp: np.ndarray, pq: np.ndarray, qp: np.ndarray, qq: np.ndarray, vm: np.ndarray, va: np.ndarray | None = None
) -> np.ndarray:
    if va is None:
        return np.array([[vm * pp, vm * pq], [vm * qp, vm * qq]])
    return np.array([[vm * pp + va * qq, vm * pq - va * qp], [vm * qp - va * pq, vm * qq + va * pp]])
