"""The single-phase parts of a circuit that could be somewhere else: laterals, and customers' services."""

from dataclasses import dataclass

import numpy as np

from gridse.network.phase_network import PhaseNetwork
from gridse.network.tree import Tree
from gridse.network.tree_builder import grouped, tree_of

# A transformer with a lower secondary than this serves customers directly.
SERVICE_KV = 1.0


@dataclass(frozen=True)
class Movable:
    """A branch, the node that it hangs from, and all nodes below it."""

    branch: int
    top: int
    nodes: np.ndarray


class Parts:
    """Of one circuit. Nothing on a loop can move."""

    def __init__(self, network: PhaseNetwork) -> None:
        self.network, grid = network, network.grid
        self.tree: Tree = tree_of(grid, np.zeros(0, dtype=int), [])
        (self.near, self.far), sites = self.tree.ends(grid), grid.coupling.sites
        self.widths, self.order = np.bincount(sites)[sites], self.tree.bus_points.argsort()
        is_feeding = self.tree.branch_points == self.tree.bus_points[self.far]
        self.feeding = np.full(len(sites), -1)
        self.feeding[self.far[is_feeding]] = np.flatnonzero(is_feeding)
        fed = self.order[self.feeding[self.order] >= 0]
        self.sizes, self.is_fixed = np.ones(len(sites), dtype=int), np.zeros(len(sites), dtype=bool)
        self.is_fixed[[*self.near[~is_feeding], *self.far[~is_feeding], *self.far[grid.coupling.windings[:, 0]]]] = True
        self.is_fixed |= self.widths > 1
        for node in fed[::-1]:
            above = self.near[self.feeding[node]]
            self.sizes[above] += self.sizes[node]
            self.is_fixed[above] |= self.is_fixed[node]
        self.transformers = np.full(len(sites), -1)
        """For each node, the winding of the service transformer that feeds it, or -1."""
        is_service = np.isin(self.feeding, np.setdiff1d(network.transformers, network.regulators)) & (
            network.base_kv < SERVICE_KV
        )
        for node in fed:
            self.transformers[node] = (
                self.feeding[node] if is_service[node] else self.transformers[self.near[self.feeding[node]]]
            )

    def _movables(self, is_top: np.ndarray) -> list[Movable]:
        """A single-phase subtree is a run of the nodes in the tree's order."""
        rank = self.order.argsort()
        return [
            Movable(branch, int(self.near[branch]), self.order[rank[node] : rank[node] + self.sizes[node]])
            for node in np.flatnonzero(is_top & ~self.is_fixed & (self.feeding >= 0))
            for branch in [int(self.feeding[node])]
        ]

    def laterals(self) -> list[Movable]:
        """Whatever leaves a bus of several phases on one of them."""
        return self._movables(self.widths[self.near[self.feeding]] > 1)

    def services(self, customers: np.ndarray) -> list[Movable]:
        """The lines from a single-phase transformer's secondary that each feed one of these nodes, and no other."""
        counts = np.isin(np.arange(len(self.sizes)), customers).astype(int)
        for node in self.order[self.feeding[self.order] >= 0][::-1]:
            counts[self.near[self.feeding[node]]] += counts[node]
        above = self.near[self.feeding]
        is_own = (
            (counts == 1) & (self.transformers >= 0) & (self.transformers != self.feeding) & (self.widths[above] == 1)
        )
        return self._movables(is_own & ~is_own[above])

    def secondaries(self, services: list[Movable]) -> dict[int, list[int]]:
        """For each single-phase service transformer, the nodes that a service could hang from."""
        is_open = (self.transformers >= 0) & (self.widths == 1)
        for service in services:
            is_open[service.nodes] = False
        nodes = np.flatnonzero(is_open)
        return {winding: nodes[some].tolist() for winding, some in grouped(self.transformers[nodes]).items()}
