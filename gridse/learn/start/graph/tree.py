"""A radial feeder, described by the nodes that each branch feeds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Tree:
    """Branches under one source. Junctions need no names: of two branches, one is below the other or they are apart."""

    feeds: np.ndarray
    """Whether each branch carries each node's load, shape (branches, nodes)."""
    z_pu: np.ndarray

    @classmethod
    def bare(cls, nodes: int) -> "Tree":
        """Every node at the source."""
        return cls(np.zeros((0, nodes), dtype=bool), np.zeros(0, dtype=complex))

    @classmethod
    def of(cls, feeds: np.ndarray, z_pu: np.ndarray) -> "Tree":
        """Without branches that feed nothing, and with those in series as one."""
        series: dict[bytes, list[int]] = {}
        for branch in np.flatnonzero(feeds.any(axis=1)):
            series.setdefault(feeds[branch].tobytes(), []).append(int(branch))
        z_pu = np.array([z_pu[branches].sum() for branches in series.values()], dtype=complex)
        return cls(feeds[[branches[0] for branches in series.values()]], z_pu)

    @classmethod
    def linked(cls, parents: np.ndarray, homes: np.ndarray, z_pu: np.ndarray) -> "Tree":
        """The tree with these `links`."""
        feeds, nodes = np.zeros((len(parents), len(homes)), dtype=bool), np.flatnonzero(homes >= 0)
        branches = homes[nodes]
        while len(nodes):
            feeds[branches, nodes] = True
            nodes, branches = nodes[parents[branches] >= 0], parents[branches][parents[branches] >= 0]
        return cls.of(feeds, z_pu)

    @cached_property
    def downwards(self) -> np.ndarray:
        """The branches, each after all that are above it."""
        return np.argsort(-self.feeds.sum(axis=1), kind="stable")

    @cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """The branch just above each branch, and the one at whose end each node lies; -1 is the source."""
        parents, homes = np.empty(len(self.feeds), dtype=int), np.full(self.feeds.shape[1], -1)
        for branch in self.downwards:
            parents[branch] = homes[self.feeds[branch].argmax()]
            homes[self.feeds[branch]] = branch
        return parents, homes

    @cached_property
    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of each subtree, then each node without a branch of its own; and the branches they hang from."""
        parents, homes = self.links
        is_lone = ~self.feeds[self.feeds.sum(axis=1) == 1].any(axis=0)
        return np.vstack([self.feeds, np.eye(len(homes), dtype=bool)[is_lone]]), np.r_[parents, homes[is_lone]]

    @cached_property
    def paths(self) -> np.ndarray:
        """Whether each branch is reached through each branch, itself included."""
        sizes = self.feeds.sum(axis=1)
        return self.feeds[:, self.feeds.argmax(axis=1)].T & (sizes >= sizes[:, None])

    def shared_z_pu(self) -> np.ndarray:
        """The impedance that the paths of two nodes to the source share, shape (nodes, nodes)."""
        feeds = sparse.csr_array(self.feeds, dtype=float)
        return feeds.T @ (self.z_pu[:, None] * self.feeds)
