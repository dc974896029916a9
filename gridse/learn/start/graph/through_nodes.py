"""Place nodes without load more finely than the search does, where their voltmeters allow it."""

import numpy as np

from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import Voltmeters

# In units of chi-square: seven deviations.
PLAIN = 50.0


def with_through_nodes(history: History, tree: Tree) -> Tree:
    """A node lies on the way to a subtree if its difference from a neighbour follows that subtree's load."""
    wiring, is_read = history.wiring, history.is_read
    for node in np.setdiff1d(np.flatnonzero(is_read), wiring.nodes[history.loads]):
        parents, homes = tree.links
        beside = np.flatnonzero((homes == homes[node]) & is_read & (np.arange(len(homes)) != node))
        branches = np.flatnonzero(parents == homes[node])
        if homes[node] < 0 or not len(beside) or not len(branches):
            continue
        meters = wiring.meters[node]
        others = wiring.meters[beside[(wiring.meters[beside][:, meters >= 0] >= 0).sum(axis=1).argmax()]]
        gains = np.zeros(len(branches))
        for index, branch in enumerate(branches.tolist()):
            fed = wiring.meters[tree.nodes(branch)]
            if (fed[:, meters < 0] < 0).all():
                for phase in np.flatnonzero((meters >= 0) & (others >= 0)):
                    flow_mva = history.s_mva[fed[fed[:, phase] >= 0, phase]].sum(axis=0).astype(complex)
                    gains[index] += _gain(history.voltmeters[phase], meters[phase], others[phase], flow_mva)
        if max(gains) > PLAIN:
            tree = tree.joined(np.isin(np.arange(len(homes)), [node, *tree.nodes(branches[gains.argmax()])])[None])
    return tree


def _gain(voltmeters: tuple[Voltmeters, Voltmeters], meter: int, neighbour: int, flow_mva: np.ndarray) -> float:
    """Twice the log-likelihood of an impedance between the two that carries this flow; zero if it would be negative."""
    flows, gain, forward = np.column_stack([flow_mva.real, flow_mva.imag]), 0.0, 0.0
    flows -= flows.mean(axis=0)
    for meters in voltmeters:
        if np.isin([meter, neighbour], meters.columns).all():
            drop = np.subtract(*meters.values[np.searchsorted(meters.columns, [neighbour, meter])])
            explained = flows @ np.linalg.lstsq(flows, drop)[0]
            gain += len(drop) * np.log((drop.var() + 1e-24) / ((drop - explained).var() + 1e-24))
            forward += explained @ flows[:, 0]
    return gain * (forward > 0)
