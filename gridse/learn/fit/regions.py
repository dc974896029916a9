"""Cut a large feeder into regions that can be fitted one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from gridse.errors import InputError
from gridse.network.grid import Grid

# A fit's work grows with the cube of a region's buses. Below the second figure a region has too few voltmeters.
USUAL_BUSES, LEAST_BUSES = 250, 40
# On each phase of a root that has several. One without them would be free to take any voltage.
LEAST_VOLTMETERS = 3
# Where most loads have no meter, the flow meters must weigh them all together, so regions are as large as is bearable.
THIN_BUSES = 1200
# Only loops, or very many small laterals at one bus, make a region larger. This many take about 16 GB.
MOST_BUSES = 4000
SUPPLY = -1


@dataclass(frozen=True)
class Region:
    """All that lies below a bus, as far as the next cuts. That bus itself belongs to the region above."""

    root: np.ndarray
    """That bus's phases. There are none for the region of the sources."""
    buses: np.ndarray
    branches: np.ndarray
    cuts: np.ndarray
    """Those of its buses that are the root of another region."""


def regions_of(
    grid: Grid,
    transformers: np.ndarray,
    voltmeters: np.ndarray,
    loads: np.ndarray,
    *,
    regulators: Sequence[int] | np.ndarray = (),
    is_thin: bool = False,
    is_learned: bool = False,
) -> list[Region]:
    """Each comes after those that it feeds. No cut crosses a loop.

    Nor is one made just above one of the `transformers` that feeds most of the region below, which could not tell
    its ratio from the supply. If the graph `is_learned`, its lines of several phases stay together: with three free
    voltages at its root, a region would explain the graph's faults by huge capacitors and loads.
    A region is held best by a root among the buses with `voltmeters`, so another serves only if those hold too little.
    """
    sites = np.unique(grid.coupling.sites, return_inverse=True)[1]
    ends = sites[np.column_stack([grid.branches.from_points, grid.branches.to_points])]
    bundles = ends[np.unique(grid.coupling.bundles, return_index=True)[1]]
    graph = nx.MultiGraph(
        [*((SUPPLY, source) for source in dict.fromkeys(sites[grid.sources].tolist())), *bundles.tolist()]
    )
    tree, bridges = nx.bfs_tree(graph, SUPPLY), set(map(frozenset, nx.bridges(graph)))
    ratios, read, roots = set(map(frozenset, ends[transformers].tolist())), set(sites[voltmeters].tolist()), []
    # A bus of several phases counts as two: it is more work than one, but needs more voltmeters around it too.
    loaded, weights = set(sites[loads].tolist()), (1 + (np.bincount(sites) > 1)).tolist()
    # By site and phase, the voltmeters at or below it, as far as a regulator. The last row is the supply's.
    counts, has_phase, phases = (
        np.zeros((len(weights) + 1, 3), dtype=int),
        np.zeros((len(weights), 3), dtype=bool),
        grid.coupling.phases,
    )
    counts[sites[voltmeters], phases[voltmeters]], has_phase[sites, phases] = 1, True
    regulated = set(map(frozenset, ends[list(regulators)].tolist()))
    sizes, offers = dict[int, int](), dict[int, list[int]]()  # what hangs on each bus, and where that could be cut
    for above, bus in reversed(list(nx.bfs_edges(tree, SUPPLY))):
        sizes[bus] = weights[bus] + sum(sizes[below] for below in tree[bus])
        offers[bus] = [offer for below in tree[bus] for offer in offers.pop(below)]
        if bus in loaded:
            loaded.add(above)
        if sizes[bus] > (THIN_BUSES if is_thin else USUAL_BUSES):
            roots += offers[bus]
            sizes[bus], offers[bus] = sizes[bus] - sum(sizes[root] - 1 for root in offers[bus]), []
        counts[above] += counts[bus] * ({above, bus} not in regulated)
        main = max(tree[bus], key=sizes.__getitem__, default=None)
        is_clear = {above, bus} in bridges and {bus, main} not in ratios
        is_clear &= weights[bus] == 1 or (counts[bus, has_phase[bus]].min() >= LEAST_VOLTMETERS and not is_learned)
        is_better = bus in read or 2 * sum(sizes[offer] for offer in offers[bus]) < sizes[bus] - LEAST_BUSES
        if is_clear and is_better and bus in loaded and sizes[bus] >= LEAST_BUSES:
            offers[bus] = [bus]

    owner, is_root = np.full(len(weights), SUPPLY), np.isin(np.arange(len(weights)), roots)
    feeding = np.full(len(owner), SUPPLY)
    for above, below in nx.bfs_edges(tree, SUPPLY):
        feeding[below] = above
        owner[below] = SUPPLY if above == SUPPLY else above if is_root[above] else owner[above]
    # A branch goes with its lower end. The two ends of one that closes a loop may include a root, above the other.
    is_first_lower = (feeding[ends[:, 0]] == ends[:, 1]) | (owner[ends[:, 0]] == ends[:, 1])
    branch_owner = owner[np.where(is_first_lower, ends[:, 0], ends[:, 1])]
    regions = []
    for root in [bus for bus in reversed(list(tree)) if bus == SUPPLY or is_root[bus]]:
        buses = np.flatnonzero(owner[sites] == root)
        if len(buses) > MOST_BUSES:
            raise InputError(
                f"{len(buses):,} buses are joined by loops or hang on one bus; the limit is {MOST_BUSES:,}"
            )
        regions.append(
            Region(
                np.flatnonzero(sites == root), buses, np.flatnonzero(branch_owner == root), buses[is_root[sites[buses]]]
            )
        )
    return regions
