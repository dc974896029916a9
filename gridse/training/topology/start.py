"""A first tree, from which meters' voltages move alike."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from gridse.training.topology.history import Sums
from gridse.training.topology.tree import Tree

# Patterns count by this power of their variance. At a half, the daily curve would sort meters by depth alone.
FLATTENING = 0.25


def first_tree(sums: Sums, movable: np.ndarray) -> Tree:
    """Ward's clustering of the strong patterns in the magnitudes. `sums` are those of a bare tree."""
    history, nodes = sums.history, sums.history.wiring.nodes
    is_left, subtrees = movable.copy(), [sums.tree.feeds]
    unread = np.flatnonzero(~history.is_read[nodes[history.loads]])
    for phase, is_angle, meters, errors in sums.kinds():
        if is_angle or len(meters.columns) < 2:
            continue
        patterns, variances, noise = meters.patterns(errors.products)
        places = np.column_stack([0 * meters.std, meters.std[:, None] * patterns * (variances - noise) ** FLATTENING])
        feeds = np.eye(len(movable), dtype=bool)[nodes[meters.columns]]
        # A load without a voltmeter starts beside the meter whose drop follows it most.
        if len(here := unread[history.wiring.phases[history.loads[unread]] == phase]):
            loads, first = np.unique(nodes[history.loads[here]], return_index=True)
            feeds[sums.slopes(errors)[:, here[first]].argmax(axis=0), loads] = True
        clusters = list(feeds & is_left)
        for one, other in linkage(places, "ward")[:, :2].astype(int):
            clusters.append(clusters[one] | clusters[other])
        is_left &= ~clusters[-1]
        subtrees.append(np.array(clusters))
    return Tree.of(np.vstack(subtrees), np.zeros(sum(map(len, subtrees))))
