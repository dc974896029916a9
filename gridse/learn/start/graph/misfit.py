"""How badly a tree explains the voltages, as a quadratic in its impedances.

A branch of impedance r + jx that carries P and Q, each over |V|^2, lowers ln|V| of all that it feeds by rP + xQ, and
their angles by xP - rQ. The weighted squared error of a whole history then needs only a few matrices over the nodes.
With three phases, each has its own voltmeters and sees its own mixture of the loads, and their errors add up.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gridse.learn.start.graph.tree import Tree

# Up to this size a dense product is faster than making a sparse matrix.
DENSE_NODES = 100


@dataclass(frozen=True)
class Misfit:
    """The squared error is a constant, less twice `pull` times z, plus z times `curvature` times z."""

    products: np.ndarray
    """The weights of magnitudes and of angles, and the sums of PP, PQ, QP and QQ; (6, phases, nodes, nodes)."""
    pulls: np.ndarray
    """The weighted drops times the loads, for r and for x; (2, nodes, nodes)."""

    def pull(self, feeds: np.ndarray) -> np.ndarray:
        """How strongly the drops ask for r and x in each branch, shape (2, branches)."""
        return (_summed(feeds, self.pulls) * feeds).sum(axis=2)

    def curvature(self, feeds: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Between the r and x of two sets of branches, shape (2, branches, 2, other branches)."""
        curvature = np.zeros((len(feeds), 2, 2, len(others)))
        for products, is_read in self._phases:
            rows = _rows(feeds, is_read)
            sums = _summed(feeds[rows], _summed(others, products.mT).mT)
            curvature[rows] += _blocks(*sums).transpose(2, 0, 1, 3)
        return curvature.swapaxes(0, 1).copy()

    def own_curvature(self, feeds: np.ndarray) -> np.ndarray:
        """Between each branch's own r and x, shape (branches, 2, 2)."""
        curvature = np.zeros((len(feeds), 2, 2))
        for products, is_read in self._phases:
            rows = _rows(feeds, is_read)
            curvature[rows] += _blocks(*np.vecdot(_summed(feeds[rows], products), feeds[rows])).transpose(2, 0, 1)
        return curvature

    @cached_property
    def _phases(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each phase's products, without the angles' weights if it reads none, and the nodes that it reads."""
        return [
            (each[[2, 3, 4, 5, 0, 1] if each[1].any() else [2, 3, 4, 5, 0]], each[:2].any(axis=(0, 1)))
            for each in self.products.swapaxes(0, 1)
            if each[:2].any()
        ]

    def along(self, direction: complex) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """For impedances of one angle: the pulls, and the weights and load products of magnitudes and of angles."""
        (vm, va, pp, pq, qp, qq), r, x = self.products, direction.real, direction.imag
        mixed = r * x * (pq + qp)
        factors = [*zip(vm, r * r * pp + mixed + x * x * qq, strict=True)]
        factors += zip(va, x * x * pp - mixed + r * r * qq, strict=True)
        return r * self.pulls[0] + x * self.pulls[1], [pair for pair in factors if pair[0].any()]

    def among(self, groups: np.ndarray, fixed: Tree) -> "Misfit":
        """With each group of nodes as one node, and what some fixed branches explain taken out."""
        rows = _summed(groups, self.products)
        vm, va = _summed(fixed.feeds, rows[:2].mT).mT
        pp, qp, pq, qq = _summed(fixed.feeds, rows[2:].mT)
        r, x = fixed.z_pu.real[:, None], fixed.z_pu.imag[:, None]
        explained = [vm @ (r * pp + x * qp) - va @ (x * pq - r * qq), vm @ (r * pq + x * qq) + va @ (x * pp - r * qp)]
        products = _summed(groups, rows.mT).mT
        return Misfit(products, _summed(groups, _summed(groups, self.pulls).mT).mT - np.sum(explained, axis=1))


def _summed(feeds: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """The rows of each matrix, added up over the nodes that each branch feeds."""
    if feeds.shape[1] <= DENSE_NODES:
        return feeds.astype(float) @ matrices
    adder = sparse.csr_array(feeds, dtype=float)
    sums = np.zeros((*matrices.shape[:-2], len(feeds), matrices.shape[-1]))
    for index in np.ndindex(matrices.shape[:-2]):
        sums[index] = adder @ matrices[index]
    return sums


def _rows(feeds: np.ndarray, is_read: np.ndarray) -> np.ndarray | slice:
    """The branches that feed a voltmeter."""
    is_seen = feeds[:, is_read].any(axis=1)
    return slice(None) if is_seen.all() else np.flatnonzero(is_seen)


def _blocks(
    pp: np.ndarray, pq: np.ndarray, qp: np.ndarray, qq: np.ndarray, vm: np.ndarray, va: np.ndarray | None = None
) -> np.ndarray:
    if va is None:
        return np.array([[vm * pp, vm * pq], [vm * qp, vm * qq]])
    return np.array([[vm * pp + va * qq, vm * pq - va * qp], [vm * qp - va * pq, vm * qq + va * pp]])
