"""A first tree, from which meters' voltages move alike."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from gridse.training.topology.history import Sums
from gridse.training.topology.tree import Tree
from gridse.training.topology.voltmeters import strong_patterns

POWER = 0.25


def first_tree(sums: Sums) -> Tree:
    """Ward's clustering of the voltages' strong patterns. `sums` are those of a bare tree."""
    nodes, features = sums.tree.feeds.shape[1], []
    metered = sums.errors[0].meters.nodes
    if len(metered) < 2:
        return sums.tree
    for errors in sums.errors:
        meters = errors.meters
        if np.isin(metered, meters.nodes).all():
            patterns, strengths, noise = strong_patterns(meters.differences(errors.products), sums.snapshots)
            feature = meters.std[:, None] * patterns * (strengths / noise - 1) ** POWER
            features.append(feature[np.isin(meters.nodes, metered)] / np.median(meters.std))
    feeds = list(np.eye(nodes, dtype=bool)[metered])
    for one, other in linkage(np.column_stack([np.zeros(len(metered)), *features]), "ward")[:, :2].astype(int):
        feeds.append(feeds[one] | feeds[other])
    return Tree(np.array(feeds), np.zeros(len(feeds), dtype=complex))
