"""The zones that acting regulators make.

A regulator undoes the drop above it, so the zone below seems to hang from the source. Only the differences within a
zone show the impedances as they are.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from gridse.learn.start.graph.errors import Errors
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.patterns import distances

# Steps of 0.625% leave at least 0.18% RMS that no load explains, and a short history's regression takes half of that.
LEAST_GAP_PU = 1e-3
# Capacitors move the means smoothly, so a tap that stands still makes a zone only if it leaves a gap of 1%.
MEAN_SHARE = 0.1
# Fewer meters may stand apart for an unmetered load, and have few differences to go by.
LEAST_METERS = 8


def with_zones(errors: Errors, sources: np.ndarray) -> Errors:
    """Part each phase's meters where there is a gap in what no load explains of their magnitudes."""
    history = errors.history
    voltmeters = list(history.voltmeters)
    for kind in errors.magnitudes:
        meters = kind.meters
        if len(meters.columns) <= LEAST_METERS:
            continue
        swings = np.column_stack([MEAN_SHARE * kind.mean, meters.swings(history.load_span.beyond(kind.series))])
        zones = apart(swings, LEAST_GAP_PU)
        if (is_large := np.bincount(zones)[zones] >= LEAST_METERS).any():
            is_stray = ~is_large & ~np.isin(history.wiring.nodes[meters.columns], sources)
            zones[is_stray] = zones[is_large][cdist(swings[is_stray], swings[is_large]).argmin(axis=1)]
            voltmeters[kind.phase] = replace(meters, zones=zones), voltmeters[kind.phase][1]
    kinds = [replace(kind, meters=voltmeters[kind.phase][kind.is_angle]) for kind in errors.kinds]
    return replace(errors, history=replace(history, voltmeters=voltmeters), kinds=kinds)


def apart(points: np.ndarray, gap: float) -> np.ndarray:
    """A number for each set of points that a gap parts from the others."""
    return fcluster(linkage(distances(points)), gap, "distance")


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
    sizes = members.sum(axis=0)
    # From the ends upwards; the last stands for the source.
    feeds = sparse.vstack([tree.feeds[::-1], sparse.csr_array(is_fed[None])], format="csr")
    fed = feeds[:, nodes] @ members
    unregulated = feeds[:, nodes] @ ~members.any(axis=1)
    lowest = feeds[[np.argmax(2 * fed[:, zone] >= sizes[zone])]].toarray()[0]
    path = np.flatnonzero(feeds @ lowest == lowest.sum())
    # A zone that the way up has passed through lies above, though at the source it is whole again.
    parted = np.maximum.accumulate(np.delete(np.minimum(fed, sizes - fed)[path], zone, axis=1).sum(axis=1))
    top = (parted + unregulated[path] - fed[path, zone]).argmin()
    is_inside = feeds[[path[top]]].toarray()[0] > 0
    is_inside[nodes] = members[:, zone] | members @ (2 * fed[path[top]] > sizes)
    return tree.gathered(is_inside, np.isin(np.arange(len(tree.z_pu))[::-1], path[top + 1 : -1]))
