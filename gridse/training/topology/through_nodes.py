"""Place nodes without load more finely than the search does, where their voltmeters allow it."""

import numpy as np

from gridse.training.topology.history import History
from gridse.training.topology.tree import Tree

# In units of chi-square: seven deviations.
PLAIN = 50.0


def with_through_nodes(history: History, tree: Tree) -> Tree:
    """A node lies on the way to a subtree if its difference from a neighbour follows that subtree's load."""
    for node in np.setdiff1d(history.voltmeters[0].nodes, history.loads):
        parents, homes = tree.links
        beside = np.intersect1d(np.flatnonzero(homes == homes[node]), history.voltmeters[0].nodes)
        branches = np.flatnonzero(parents == homes[node])
        if homes[node] < 0 or len(beside) < 2 or not len(branches):
            continue
        neighbour = beside[beside != node][0]
        gains = [
            _gain(history, node, neighbour, history.s_mva[:, tree.feeds[branch]].sum(axis=1)) for branch in branches
        ]
        if max(gains) > PLAIN:
            feeds = tree.feeds[branches[np.argmax(gains)]] | (np.arange(len(homes)) == node)
            tree = Tree.of(np.vstack([tree.feeds, feeds]), np.append(tree.z_pu, 0))
    return tree


def _gain(history: History, node: int, neighbour: int, flow_mva: np.ndarray) -> float:
    """Twice the log-likelihood of an impedance between the two that carries this flow; zero if it would be negative."""
    flows, gain, forward = np.column_stack([flow_mva.real, flow_mva.imag]), 0.0, 0.0
    flows -= flows.mean(axis=0)
    for meters in history.voltmeters:
        if np.isin([node, neighbour], meters.nodes).all():
            drop = np.subtract(*meters.values[np.searchsorted(meters.nodes, [neighbour, node])])
            explained = flows @ np.linalg.lstsq(flows, drop)[0]
            gain += len(drop) * np.log((drop.var() + 1e-24) / ((drop - explained).var() + 1e-24))
            forward += explained @ flows[:, 0]
    return gain * (forward > 0)
