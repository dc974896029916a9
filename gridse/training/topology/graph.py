"""The learned graph."""

from dataclasses import dataclass

import numpy as np

from gridse.training.topology.tree import Tree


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


def graph_of(trees: list[Tree], members: list[np.ndarray], sources: np.ndarray, x_over_r: float) -> Graph:
    """Number the points of each source's tree, whose nodes are that source's `members`."""
    points = sum(map(len, members))
    branches: list[tuple[int, int, complex]] = []
    for tree, nodes, source in zip(trees, members, sources, strict=True):
        (parents, homes), ends = tree.links, {-1: source}
        for branch in tree.downwards:
            here = nodes[homes == branch]
            ends[branch], points = (here[0], points) if len(here) else (points, points + 1)
            branches.append((ends[parents[branch]], ends[branch], tree.z_pu[branch]))
        branches += [(ends[home], node, 0j) for node, home in zip(nodes, homes, strict=True) if ends[home] != node]
    from_points, to_points, z_pu = np.array(branches, dtype=complex).reshape(-1, 3).T
    z_pu = np.maximum(z_pu.real, 0) + 1j * np.maximum(z_pu.imag, 0)
    return Graph(points, from_points.real.astype(int), to_points.real.astype(int), z_pu, x_over_r)
