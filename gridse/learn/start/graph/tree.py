"""A radial feeder, described by the nodes that each branch feeds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Tree:
    """Branches under one source. Junctions need no names: of two branches, one is below the other or they are apart."""

    feeds: sparse.csr_array
    """A one where a branch carries a node's load, shape (branches, nodes). No branch comes before one above it."""
    z_pu: np.ndarray

    @classmethod
    def bare(cls, nodes: int) -> "Tree":
        """Every node at the source."""
        return cls(sparse.csr_array((0, nodes)), np.zeros(0, dtype=complex))

    @classmethod
    def of(cls, feeds: np.ndarray | sparse.csr_array, z_pu: np.ndarray) -> "Tree":
        """Without branches that feed nothing, and with those in series as one."""
        matrix = sparse.csr_array(feeds, dtype=float, copy=True)
        matrix.eliminate_zeros()
        matrix.sort_indices()
        sizes = np.diff(matrix.indptr)
        used = np.flatnonzero(sizes)
        # In a tree, two branches that feed as many nodes and have one in common feed the same.
        keys = matrix.indices[matrix.indptr[used]] - sizes[used].astype(int) * matrix.shape[1]
        _, first, series = np.unique(keys, return_index=True, return_inverse=True)
        total_z_pu = np.zeros(len(first), dtype=complex)
        np.add.at(total_z_pu, series, z_pu[used])
        return cls(matrix[used[first]], total_z_pu)

    @classmethod
    def linked(cls, parents: np.ndarray, homes: np.ndarray, z_pu: np.ndarray) -> "Tree":
        """The tree with these `links`. Its branches may come in any order."""
        nodes = np.flatnonzero(homes >= 0)
        steps = [np.array([homes[nodes], nodes])]
        while steps[-1].size:
            branches, nodes = steps[-1]
            steps.append(np.array([parents[branches], nodes])[:, parents[branches] >= 0])
        branches, nodes = np.hstack(steps)
        return cls.of(sparse.csr_array((np.ones(len(nodes)), (branches, nodes)), (len(parents), len(homes))), z_pu)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many nodes each branch feeds."""
        return np.diff(self.feeds.indptr)

    @cached_property
    def firsts(self) -> np.ndarray:
        """The first node that each branch feeds."""
        return self.feeds.indices[self.feeds.indptr[:-1]]

    @cached_property
    def dense(self) -> np.ndarray:
        """`feeds` as an array, which only a small tree can afford."""
        return self.feeds.toarray()

    @cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """The branch just above each branch, and the one at whose end each node lies; -1 is the source."""
        paths = self.feeds.tocsc()
        is_fed = np.diff(paths.indptr) > 0
        before = np.roll(paths.indices, 1)
        before[paths.indptr[:-1][is_fed]] = -1
        parents = np.empty(len(self.z_pu), dtype=int)
        parents[paths.indices] = before
        homes = np.full(len(is_fed), -1)
        homes[is_fed] = paths.indices[paths.indptr[1:][is_fed] - 1]
        return parents, homes

    @cached_property
    def parts(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The nodes of each subtree, then each node without a branch of its own; and the branches they hang from."""
        parents, homes = self.links
        lone = np.flatnonzero(np.append(self.sizes, 0)[homes] != 1)
        return sparse.vstack([self.feeds, one_hot(lone, len(homes))], format="csr"), np.r_[parents, homes[lone]]

    def shared_z_pu(self) -> np.ndarray:
        """The impedance that the paths of two nodes of a small tree share, shape (nodes, nodes)."""
        return self.dense.T * self.z_pu.real @ self.dense + 1j * (self.dense.T * self.z_pu.imag @ self.dense)

    def nodes(self, branch: int) -> np.ndarray:
        """Those that a branch feeds."""
        return self.feeds.indices[self.feeds.indptr[branch] : self.feeds.indptr[branch + 1]]

    def some(self, kept: np.ndarray) -> "Tree":
        """With only the marked branches."""
        return Tree(self.feeds[kept], self.z_pu[kept])

    def joined(self, feeds: np.ndarray | sparse.csr_array, z_pu: np.ndarray | None = None) -> "Tree":
        """With further branches, which have no impedance unless it is given."""
        added_z_pu = np.zeros(feeds.shape[0]) if z_pu is None else z_pu
        return Tree.of(sparse.vstack([self.feeds, sparse.csr_array(feeds)], format="csr"), np.r_[self.z_pu, added_z_pu])

    def gathered(self, is_inside: np.ndarray, is_above: np.ndarray) -> "Tree":
        """With a branch that feeds just some nodes, below some branches. Any other that feeds both kinds is split."""
        inside = sparse.csr_array(is_inside[None], dtype=float)
        above = self.feeds[is_above].maximum(inside[np.zeros(is_above.sum(), dtype=int)])
        others = self.some(~is_above)
        feeds = sparse.vstack([above, others.feeds * is_inside, others.feeds * ~is_inside, inside], format="csr")
        return Tree.of(feeds, np.r_[self.z_pu[is_above], others.z_pu, others.z_pu, 0])


def one_hot(columns: np.ndarray, count: int) -> sparse.csr_array:
    """A row for each of these columns, with a one in it."""
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), count))


def least_in_rows(marks: sparse.sparray, values: np.ndarray) -> np.ndarray:
    """For each row, the marked column that has the least value, or the first of several; -1 if none is marked."""
    if not len(values):
        return np.full(marks.shape[0], -1)
    order = np.argsort(values, kind="stable")[::-1]
    ranks = np.argsort(order) + 1
    return np.r_[-1, order][(marks * ranks).max(axis=1).toarray().astype(int)]
