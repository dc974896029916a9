"""A sparse symmetric system that is nearly a tree: its solutions, its determinant, and parts of its inverse.

This is the multifrontal method, with Takahashi's recursion for the inverse. scipy's sparse LU has no such recursion.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgetrf, dgetri

# Each halves the spread of the logarithms of the rows' largest entries, which starts at some twenty decades.
BALANCING_ROUNDS = 4


@dataclass(frozen=True)
class Front:
    """A group of unknowns, once all that come before it are eliminated."""

    own: slice
    boundary: np.ndarray
    """The later unknowns that it is coupled with."""
    inverse: np.ndarray
    transfer: np.ndarray
    """How its own unknowns give way to those of the boundary."""
    children: list[int]


class Elimination:
    """The factors of a matrix, which need not be definite. Each group's own block must be regular in its turn."""

    def __init__(self, matrix: sparse.sparray, groups: np.ndarray, pairs: np.ndarray | None = None) -> None:
        """Groups are eliminated in ascending order. `between` can also join the `pairs`, of the shape (2, pairs)."""
        self._matrix = sparse.csr_array(matrix)
        order = np.argsort(groups, kind="stable")
        scale = _balancing(self._matrix)
        self._into = sparse.csr_array((scale[order], order, np.arange(len(order) + 1)), matrix.shape)
        self._starts = np.flatnonzero(np.diff(groups[order], prepend=np.nan))
        self._fronts: list[Front] = []
        self.log_determinant = -2 * float(np.log(scale).sum())
        """Of its absolute value."""

        entries = sparse.coo_array(self._into @ self._matrix @ self._into.T)
        wanted = np.zeros((2, 0), dtype=int) if pairs is None else np.sort(np.argsort(order)[pairs], axis=0)
        cells = np.hstack([entries.coords, wanted])
        self._eliminate(sparse.csr_array((np.pad(entries.data, (0, wanted.shape[1])), cells), matrix.shape))

    def _eliminate(self, matrix: sparse.csr_array) -> None:
        count, rows = matrix.shape[0], np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        position = np.zeros(count, dtype=int)
        waiting: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        for group, (start, end) in enumerate(zip(self._starts, [*self._starts[1:], count], strict=True)):
            cells = np.arange(matrix.indptr[start], matrix.indptr[end])
            cells = cells[matrix.indices[cells] >= start]
            updates = waiting.pop(group, {})
            reached = np.concatenate([matrix.indices[cells], *(self._fronts[child].boundary for child in updates)])
            boundary, size = np.unique(reached[reached >= end]), end - start
            position[start:end], position[boundary] = np.arange(size), size + np.arange(len(boundary))
            dense = np.zeros((size + len(boundary),) * 2)
            dense[rows[cells] - start, position[matrix.indices[cells]]] = matrix.data[cells]
            for child, update in updates.items():
                places = position[self._fronts[child].boundary]
                dense[places[:, None], places] += update
            factors, pivots, is_singular = dgetrf(dense[:size, :size])
            if is_singular:
                raise np.linalg.LinAlgError("the matrix is singular")
            self.log_determinant += np.log(np.abs(factors.diagonal())).sum()
            inverse = dgetri(factors, pivots, overwrite_lu=True)[0]
            transfer = inverse @ dense[:size, size:]
            self._fronts.append(Front(slice(start, end), boundary, inverse, transfer, list(updates)))
            if len(boundary):
                parent = int(self._starts.searchsorted(boundary[0], side="right")) - 1
                waiting[parent][group] = dense[size:, size:] - dense[:size, size:].T @ transfer

    def solve(self, right: np.ndarray) -> np.ndarray:
        """For one right side, or for each column."""
        x = self._into @ right
        for front in self._fronts:
            x[front.boundary] -= front.transfer.T @ x[front.own]
        for front in reversed(self._fronts):
            x[front.own] = front.inverse @ x[front.own] - front.transfer @ x[front.boundary]
        return self._into.T @ x

    def solve_closely(self, right: np.ndarray) -> np.ndarray:
        """`solve`, with a second pass for the last digits."""
        x = self.solve(right)
        return x + self.solve(right - self._matrix @ x)

    def between(self, left: sparse.sparray, right: sparse.sparray) -> np.ndarray:
        """The diagonal of `left @ inverse @ right.T`. All unknowns in one row of both must be coupled directly."""
        sides = [sparse.csr_array(side @ self._into.T) for side in (left, right)]
        firsts = np.full(left.shape[0], len(self._into.indices))
        for side in sides:
            np.minimum.at(firsts, np.repeat(np.arange(len(firsts)), np.diff(side.indptr)), side.indices)
        order = np.argsort(firsts, kind="stable")
        edges = firsts[order].searchsorted([*self._starts, len(self._into.indices)])
        sides = [side[order] for side in sides]
        rows = [np.repeat(np.arange(len(order)), np.diff(side.indptr)) for side in sides]
        position, found = np.zeros(len(self._into.indices), dtype=int), np.zeros(len(order))
        above: dict[int, np.ndarray] = {}
        for group, front in reversed(list(enumerate(self._fronts))):
            size, outer = len(front.inverse), above.pop(group, np.zeros((0, 0)))
            inverse = np.empty((size + len(outer),) * 2)
            inverse[:size, size:] = crossed = -front.transfer @ outer
            inverse[:size, :size] = front.inverse - crossed @ front.transfer.T
            inverse[size:, :size], inverse[size:, size:] = crossed.T, outer
            position[front.own], position[front.boundary] = np.arange(size), size + np.arange(len(outer))
            for child in front.children:
                places = position[self._fronts[child].boundary]
                above[child] = inverse[places[:, None], places]
            first, end = edges[group : group + 2]
            dense = np.zeros((2, end - first, len(inverse)))
            for block, side, row in zip(dense, sides, rows, strict=True):
                cells = slice(side.indptr[first], side.indptr[end])
                block[row[cells] - first, position[side.indices[cells]]] = side.data[cells]
            found[order[first:end]] = np.vecdot(dense[0] @ inverse, dense[1])
        return found


def _balancing(matrix: sparse.csr_array) -> np.ndarray:
    """Ruiz's scaling, which brings each row's largest entry near 1, so that pivots are chosen by their merit."""
    scale, sizes = np.ones(matrix.shape[0]), np.abs(matrix.data)
    for _ in range(BALANCING_ROUNDS):
        scale /= np.sqrt(scale * np.maximum.reduceat(sizes * scale[matrix.indices], matrix.indptr[:-1]))
    return scale


def subtree_groups(parents: np.ndarray, sizes: np.ndarray, most: float) -> np.ndarray:
    """For each member of a forest in which parents come first, a number that ascends towards the roots.

    Neighbours share a number while their `sizes` add up to at most `most`, since each front costs some Python.
    """
    totals, is_top = sizes.tolist(), np.ones(len(parents), dtype=bool)
    for member, parent in reversed(list(enumerate(parents.tolist()))):
        if parent >= 0 and (not totals[member] or totals[parent] + totals[member] <= most):
            totals[parent] += totals[member]
            is_top[member] = False
    tops = np.where(is_top, np.arange(len(parents)), parents)
    while not is_top[tops].all():
        tops = tops[tops]
    return -tops
