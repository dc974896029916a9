"""A first tree, from which meters' voltages move alike."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from gridse.learn.start.graph.sums import Sums
from gridse.learn.start.graph.tree import Tree

# Patterns count by this power of their variance. At a half, the daily curve would sort meters by depth alone.
FLATTENING = 0.25


def first_tree(sums: Sums, movable: np.ndarray) -> Tree:
    """Ward's clustering of the strong patterns in each phase's errors, above the subtrees that `sums` are of."""
    history, nodes, (parts, hangs) = sums.history, sums.history.wiring.nodes, sums.tree.parts
    tops = parts[hangs < 0]
    top, is_left, subtrees = tops.argmax(axis=0)[nodes], movable.copy(), [sums.tree.feeds]
    unread = np.flatnonzero(~(tops @ history.is_read)[top[history.loads]])
    for phase, is_angle, meters, errors in sums.kinds():
        if is_angle or len(meters.columns) < 2:
            continue
        patterns, variances, noise = meters.patterns(errors.products)
        places = np.column_stack([0 * meters.std, meters.std[:, None] * patterns * (variances - noise) ** FLATTENING])
        # The meters of one subtree are put in one place, so that they stay together.
        feeds, is_mate = tops[top[meters.columns]], top[meters.columns, None] == top[meters.columns]
        places = is_mate @ places / is_mate.sum(axis=1, keepdims=True)
        # A load without a voltmeter starts beside the meter whose drop follows it most.
        if len(here := unread[history.wiring.phases[history.loads[unread]] == phase]):
            strays, first = np.unique(top[history.loads[here]], return_index=True)
            np.logical_or.at(feeds, sums.slopes(errors)[:, here[first]].argmax(axis=0), tops[strays])
        clusters = list(feeds & is_left)
        for one, other in linkage(places, "ward")[:, :2].astype(int):
            clusters.append(clusters[one] | clusters[other])
        is_left &= ~clusters[-1]
        subtrees.append(np.array(clusters))
    feeds = np.vstack(subtrees)
    return Tree.of(feeds, np.pad(sums.tree.z_pu, (0, len(feeds) - len(sums.tree.z_pu))))
