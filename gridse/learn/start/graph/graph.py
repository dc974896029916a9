"""The learned graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.wiring import Wiring


@dataclass(frozen=True)
class Graph:
    """A forest with a tree for each source, followed by any branches that close loops."""

    points: int
    """The nodes come first, and then the junctions that were inferred."""
    from_points: np.ndarray
    """The end of each branch that is nearer the source."""
    to_points: np.ndarray
    z_pu: np.ndarray
    """On 1 MVA. Neither r nor x is negative, and both are zero where the history cannot tell two nodes apart."""
    x_over_r: float
    """What is common among the branches."""

    @classmethod
    def of(cls, tree: Tree, supplied_by: np.ndarray, x_over_r: float, wiring: Wiring) -> "Graph":
        """Number a tree's points, given each node's source.

        A branch ends at a junction unless a node lies there that has all its phases.
        """
        parents, homes = tree.links
        wanted = np.append(wiring.carried(tree).sum(axis=1), -1)
        whole = np.flatnonzero((wiring.meters >= 0).sum(axis=1) == wanted[homes])[::-1]
        ends = np.full(len(parents), -1)
        ends[homes[whole]] = whole
        points = len(homes) + np.sum(ends < 0)
        ends[ends < 0] = np.arange(len(homes), points)
        ends_or_none = np.r_[ends, -1]
        starts = np.where(parents < 0, supplied_by[tree.firsts], ends_or_none[parents])
        places = np.where(homes < 0, supplied_by, ends_or_none[homes])
        beside = np.flatnonzero(places != np.arange(len(homes)))
        # What a branch's r or x is below zero comes off those beyond it, so that their drops stay as fitted.
        z_pu = tree.z_pu.copy()
        owed_pu = np.zeros(len(parents) + 1, dtype=complex)
        for branch in range(len(parents)):
            wanted_pu = z_pu[branch] + owed_pu[parents[branch]]
            z_pu[branch] = _passive(wanted_pu)
            owed_pu[branch] = wanted_pu - z_pu[branch]
        from_points, to_points = np.r_[starts, places[beside]], np.r_[ends, beside]
        return cls(int(points), from_points, to_points, np.pad(z_pu, (0, len(beside))), x_over_r)

    def closed(self, one: int, other: int, z_pu: complex) -> "Graph":
        """With one more branch."""
        ends = np.r_[self.from_points, one], np.r_[self.to_points, other]
        return Graph(self.points, *ends, np.r_[self.z_pu, z_pu], self.x_over_r)

    def split(self, branch: int, share: float) -> "Graph":
        """With a junction this far along a branch."""
        z_pu = np.insert(self.z_pu, branch, self.z_pu[branch])
        z_pu[branch : branch + 2] *= share, 1 - share
        ends = np.insert(self.from_points, branch + 1, self.points), np.insert(self.to_points, branch, self.points)
        return Graph(self.points + 1, ends[0], ends[1], z_pu, self.x_over_r)

    def without(self, branch: int, nodes: int, sources: np.ndarray) -> Iterator["Graph"]:
        """With a branch opened, if that leaves every point fed; and with its ends merged, if one is a junction."""
        ends = np.array([self.from_points, self.to_points])
        (kept, merged), ends, z_pu = (
            np.sort(ends[:, branch]),
            np.delete(ends, branch, axis=1),
            np.delete(self.z_pu, branch),
        )
        opened = replace(self, from_points=ends[0], to_points=ends[1], z_pu=z_pu)
        if np.isfinite(opened._routes(sources)[0]).all():
            yield opened
        if merged >= nodes:
            ends = np.where(ends == merged, kept, ends - (ends > merged))
            yield Graph(self.points - 1, ends[0], ends[1], z_pu, self.x_over_r)

    def oriented(self, sources: np.ndarray) -> "Graph":
        """With the paths of least impedance from the sources as the forest."""
        distances, before = self._routes(sources)
        is_reversed = distances[self.from_points] > distances[self.to_points]
        starts, ends = np.where(is_reversed, [self.to_points, self.from_points], [self.from_points, self.to_points])
        closes = np.ones(len(ends), dtype=bool)
        on_route = np.flatnonzero(before[ends] == starts)
        closes[on_route[np.unique(ends[on_route], return_index=True)[1]]] = False
        order = np.lexsort((distances[ends], closes))
        return Graph(self.points, starts[order], ends[order], _passive(self.z_pu[order]), self.x_over_r)

    def _routes(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance from the nearest source, and the point before it. No impedance may be zero."""
        lengths = sparse.csr_array((np.abs(self.z_pu), (self.from_points, self.to_points)), (self.points,) * 2)
        return dijkstra(lengths, directed=False, indices=sources, return_predecessors=True, min_only=True)[:2]


def _passive(z_pu: np.ndarray) -> np.ndarray:
    return np.maximum(z_pu.real, 0) + 1j * np.maximum(z_pu.imag, 0)
