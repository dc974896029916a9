"""From a history to a graph."""

import numpy as np

from gridse.training.topology.graph import Graph, graph_of
from gridse.training.topology.history import History
from gridse.training.topology.impedances import Prior
from gridse.training.topology.search import improved
from gridse.training.topology.start import first_tree
from gridse.training.topology.tree import Tree
from gridse.training.topology.voltmeters import Voltmeters

PASSES = 4


def learn_graph(
    vm_pu: np.ndarray,
    va_rad: np.ndarray,
    vm_variance: np.ndarray,
    va_variance: np.ndarray,
    s_mva: np.ndarray,
    sources: np.ndarray,
) -> Graph:
    """The graph of a balanced feeder, with impedances to start a calibration from."""
    sources = np.atleast_1d(np.asarray(sources, dtype=int))
    nodes = np.arange(vm_pu.shape[1])
    members = [np.setdiff1d(nodes, sources[1:]), *sources[1:, None]]
    own = members[0]
    magnitudes = Voltmeters.read(np.log(vm_pu[:, own]), vm_variance[own])
    source = int(np.searchsorted(own, sources[0]))
    level = magnitudes.values[magnitudes.nodes == source] if source in magnitudes.nodes else magnitudes.values
    s_own = s_mva.T[own]
    s_own[source] = 0
    history = History(
        magnitudes,
        Voltmeters.read(va_rad[:, own], va_variance[own]),
        s_own,
        np.exp(level.mean(axis=0)) if len(level) else np.ones(len(vm_pu)),
    )
    tree, prior = _learn_tree(history, source)
    trees = [tree] + [Tree.bare(1)] * (len(sources) - 1)
    return graph_of(trees, members, sources, prior.usual_z_pu.imag / prior.usual_z_pu.real)


def _learn_tree(history: History, source: int) -> tuple[Tree, Prior]:
    nodes = len(history.s_mva)
    sums = history.sums(Tree.bare(nodes))
    movable = history.s_mva.any(axis=1)
    movable[history.magnitudes.nodes] = movable[history.angles.nodes] = True
    movable[source] = False
    tree = first_tree(sums)
    tree = Tree.of(tree.feeds & movable, tree.z_pu)
    prior = Prior(np.exp(1j * np.pi / 4) * 0.01 / max(np.abs(history.s_mva.sum(axis=0)).max(), 1e-6))
    for turn in range(PASSES):
        misfit = sums.misfit(tree, patterned=turn > 0)
        tree = improved(misfit, tree, prior, movable)
        if len(tree.z_pu):
            angle = np.clip(np.median(np.angle(tree.z_pu)), 0.05, 1.5)
            prior = Prior(np.median(np.abs(tree.z_pu)) * np.exp(1j * angle))
        if turn < 2:
            sums = history.sums(tree)
    return tree, prior
