"""A first tree, from which meters' voltages move alike."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from gridse.learn.start.graph.errors import Errors
from gridse.learn.start.graph.tree import Tree, least_in_rows, one_hot
from gridse.learn.start.patterns import distances

# Patterns count by this power of their variance. At a half, the daily curve would sort meters by depth alone.
FLATTENING = 0.25


def first_tree(errors: Errors, movable: np.ndarray) -> Tree:
    """Ward's clustering of the strong patterns in each phase's errors, above the tree that left them."""
    history, tree = errors.history, errors.tree
    parts, hangs = tree.parts
    tops = parts[hangs < 0]
    count = tops.shape[0]
    top = least_in_rows(tops.T, np.arange(count))[history.wiring.nodes]
    is_left = tops @ movable > 0
    unread = history.loads[(tops @ history.is_read)[top[history.loads]] == 0]
    for kind in errors.magnitudes:
        meters = len(kind.series)
        if meters < 2:
            continue
        # The meters of one subtree are put in one place, so that they stay together.
        mates = one_hot(top[kind.meters.columns], count)
        places = mates @ (mates.T @ kind.meters.swings(kind.series, FLATTENING))
        places /= (mates @ mates.sum(axis=0))[:, None]
        homes = least_in_rows(mates.T, np.arange(meters))
        # A load without a voltmeter starts beside the meter whose drop follows it most.
        strays = unread[history.wiring.phases[unread] == kind.phase]
        followers = history.load_span.slopes(kind.series, history.s_mva.real[strays]).argmax(axis=0)
        homes[top[strays]] = homes[top[kind.meters.columns[followers]]]
        homes[~is_left] = -1
        is_left &= homes < 0
        parents = np.full(2 * meters - 1, -1)
        parents[linkage(distances(places), "ward")[:, :2].astype(int)] = meters + np.arange(meters - 1)[:, None]
        tree = tree.joined(Tree.linked(parents, homes, np.zeros(len(parents))).feeds @ tops)
    return tree
