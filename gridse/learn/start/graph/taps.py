"""The zones that acting regulators make.

A regulator undoes the drop above it, so the zone below seems to hang from the source. Only the differences within a
zone show the impedances as they are.
"""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial.distance import cdist

from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.sums import Sums
from gridse.learn.start.graph.tree import Tree

# Steps of 0.625% leave at least 0.18% RMS that no load explains, and a short history's regression takes half of that.
LEAST_GAP_PU = 1e-3
# Capacitors move the means smoothly, so a tap that stands still makes a zone only if it leaves a gap of 1%.
MEAN_SHARE = 0.1
# Fewer meters may stand apart for an unmetered load, and have few differences to go by.
LEAST_METERS = 8


def with_zones(sums: Sums, sources: np.ndarray) -> History:
    """Part each phase's meters where there is a gap in what no load explains of their magnitudes."""
    history, voltmeters = sums.history, list(sums.history.voltmeters)
    for phase, (meters, angles) in enumerate(history.voltmeters):
        if len(meters.columns) <= LEAST_METERS:
            continue
        swings = _swings(sums, phase)
        zones = fclusterdata(swings, LEAST_GAP_PU, "distance")
        if (is_large := np.bincount(zones)[zones] >= LEAST_METERS).any():
            nearest = zones[is_large][cdist(swings, swings[is_large]).argmin(axis=1)]
            zones = np.where(np.isin(history.wiring.nodes[meters.columns], sources), zones, nearest)
            voltmeters[phase] = replace(meters, zones=zones), angles
    return replace(history, voltmeters=voltmeters)


def _swings(sums: Sums, phase: int) -> np.ndarray:
    meters = sums.history.voltmeters[phase][0]
    patterns, variances, noise = meters.patterns(sums.beyond_loads(sums.errors[phase][0]))
    return np.column_stack(
        [MEAN_SHARE * sums.errors[phase][0].mean, meters.std[:, None] * patterns * np.sqrt(variances - noise)]
    )


def with_whole_zones(history: History, tree: Tree, sources: np.ndarray) -> Tree:
    """The tree with a branch for each zone's regulator, which on that phase feeds just the zone and those below it."""
    for meters, _ in history.voltmeters:
        nodes = history.wiring.nodes[meters.columns]
        is_source = np.isin(nodes, sources)
        for source in range(len(sources)) if len(set(meters.zones)) > 1 else ():
            is_fed = np.isin(np.arange(len(history.supply)), sources, invert=True) & (history.supply == source)
            zones = meters.zones[is_fed[nodes]]
            members = zones[:, None] == np.setdiff1d(zones, meters.zones[is_source])
            for zone in range(members.shape[1]):
                tree = _with_whole_zone(tree, is_fed, nodes[is_fed[nodes]], members, zone)
    return tree


def _with_whole_zone(tree: Tree, is_fed: np.ndarray, nodes: np.ndarray, members: np.ndarray, zone: int) -> Tree:
    """Of the branches that feed half of the zone, the regulator is the one that leaves the fewest meters to move.

    `members` says which regulated zone each of the `nodes` is in, if any.
    """
    upwards, sizes = tree.downwards[::-1], members.sum(axis=0)
    feeds = np.vstack([tree.feeds[upwards], is_fed])  # the last stands for the source
    fed, unregulated = feeds[:, nodes] @ members.astype(float), feeds[:, nodes[~members.any(axis=1)]].sum(axis=1)
    path = np.flatnonzero(feeds[:, feeds[np.argmax(2 * fed[:, zone] >= sizes[zone])]].all(axis=1))
    # A zone that the way up has passed through lies above, though at the source it is whole again.
    parted = np.maximum.accumulate(np.delete(np.minimum(fed, sizes - fed)[path], zone, axis=1).sum(axis=1))
    top = (parted + unregulated[path] - fed[path, zone]).argmin()
    is_inside = feeds[path[top]]
    is_inside[nodes] = members[:, zone] | members @ (2 * fed[path[top]] > sizes)
    is_above = np.isin(np.arange(len(upwards)), upwards[path[top + 1 : -1]])
    others, z_pu = tree.feeds[~is_above], tree.z_pu[~is_above]
    feeds = np.vstack([tree.feeds[is_above] | is_inside, others & is_inside, others & ~is_inside, is_inside])
    return Tree.of(feeds, np.r_[tree.z_pu[is_above], z_pu, z_pu, 0])
