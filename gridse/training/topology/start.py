"""A first tree, from which meters' voltages move alike."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from gridse.training.topology.history import Sums
from gridse.training.topology.tree import Tree

# Patterns count by this power of their variance. At a half, the daily curve would sort meters by depth alone.
FLATTENING = 0.25


def first_tree(sums: Sums, movable: np.ndarray) -> Tree:
    """Ward's clustering of the strong patterns in the magnitudes. `sums` are those of a bare tree."""
    meters, errors, loads = sums.history.voltmeters[0], sums.errors[0], sums.history.loads
    if len(meters.nodes) < 2:
        return sums.tree
    patterns, variances, noise = meters.patterns(errors.products)
    places = np.column_stack([0 * meters.std, meters.std[:, None] * patterns * (variances - noise) ** FLATTENING])
    feeds = np.eye(len(movable), dtype=bool)[meters.nodes]
    # A load without a voltmeter starts beside the meter whose drop follows it most.
    unread = ~np.isin(loads, meters.nodes)
    if unread.any():
        slopes = sums.slopes(errors)
        feeds[slopes[:, : len(loads)][:, unread].argmax(axis=0), loads[unread]] = True
    subtrees = list(feeds & movable)
    for one, other in linkage(places, "ward")[:, :2].astype(int):
        subtrees.append(subtrees[one] | subtrees[other])
    return Tree.of(np.array(subtrees), np.zeros(len(subtrees)))
