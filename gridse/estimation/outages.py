"""Meters that fall silent together, or read zero, below one branch."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import depth_first_order

from gridse.estimation.twin import Twin
from gridse.model.problem import POSSIBLE_PU
from gridse.network.switching import Change
from gridse.tables.schema import PHASES
from gridse.tables.snapshots import Snapshots

# A group that chance makes in more than this share of the snapshots is not looked at.
CHANCE = 3e-3


class Group(NamedTuple):
    """Dark meters, and the outage that would explain them."""

    outage: Change
    bus: str
    """The first that would be dead."""
    customers: int


class Groups:
    """Finds them on one twin's tree. A *meter* is a node whose voltage or power the history read."""

    def __init__(self, twin: Twin, is_dead: np.ndarray) -> None:
        problem, tree = twin.problem, twin.problem.tree
        self._twin, count, nodes = twin, len(tree.parent), len(problem.nodes)
        powers, loads = np.full(nodes, -1), np.array(twin.layout.loads, dtype=int)
        powers[loads] = problem.load_columns[: len(loads), 0]
        is_meter = ((problem.node_meters.assumed_pu > 0) | (powers >= 0)) & ~is_dead[:nodes]
        is_meter[problem.grid.sources] = False
        above = np.where(tree.parent < 0, count, tree.parent)
        links = sparse.csr_array((np.ones(count), (above, np.arange(count))), (count + 1, count + 1))
        order = depth_first_order(links, count, return_predecessors=False)[1:]
        # In this order, all that lies below a point follows it without a break.
        first, sizes = np.argsort(order), np.ones(count + 1, dtype=int)
        for point in order[::-1].tolist():
            sizes[above[point]] += sizes[point]
        self._spans = np.array([first, first + sizes[:-1]])[:, tree.branch_points]
        meters = np.flatnonzero(is_meter)
        meters = meters[first[problem.node_points[meters]].argsort()]
        self._columns = problem.voltage_columns[meters, 0], powers[meters]
        self._ranges = first[problem.node_points[meters]].searchsorted(self._spans)
        self._loads = np.sort(first[tree.load_points[: len(loads)]])
        self._load_buses = [problem.nodes[load].bus for load in loads[first[tree.load_points[: len(loads)]].argsort()]]
        # What a loop feeds from its other side stays alive.
        inside = (first[tree.ties][..., None] >= self._spans[0]) & (first[tree.ties][..., None] < self._spans[1])
        is_cuttable = (inside[:, 0] == inside[:, 1]).all(axis=0) & (self._ranges[1] > self._ranges[0])
        self._branches = np.flatnonzero(is_cuttable)[self._spans[0, is_cuttable].argsort()]
        self._buses = problem.grid.bus_labels(problem.nodes)[tree.ends(problem.grid)[1]]
        self._metered_phases = np.bincount(problem.grid.coupling.bundles, self._ranges[1] > self._ranges[0]).astype(int)

    def __call__(self, known: Snapshots) -> dict[int, dict[Group, float]]:
        """By snapshot, each with how often chance makes one like it.

        A meter is dark if it gives no live voltage, and no power but zero.
        """
        vm_pu, p_mw = (np.where(columns < 0, np.nan, known.values.take(columns, axis=1)) for columns in self._columns)
        is_dark = ~(vm_pu >= POSSIBLE_PU[0]) & ~(np.abs(p_mw) > 0)
        if not len(rows := np.flatnonzero(is_dark.any(axis=1) & ~is_dark.all(axis=1))):
            return {}
        is_zero, meters = (is_dark & (vm_pu < POSSIBLE_PU[0]))[rows], is_dark.shape[1]
        (low, high), dark = self._ranges[:, self._branches], np.pad(is_dark[rows].cumsum(axis=1), ((0, 0), (1, 0)))
        row, which = np.nonzero(dark.take(high, axis=1) - dark.take(low, axis=1) == high - low)
        # The phases of a line count together, so each is given the benefit of all dark meters.
        is_polyphase = self._metered_phases[self._twin.problem.grid.coupling.bundles[self._branches[which]]] > 1
        most = np.where(is_polyphase, dark[row, -1], (high - low)[which])
        is_possible = (_chance(most, dark[row, -1], meters) < CHANCE) | (is_zero.sum(axis=1)[row] > 0)
        by_row = defaultdict(list)
        for place, branch in zip(row[is_possible].tolist(), self._branches[which[is_possible]].tolist(), strict=True):
            by_row[place].append(branch)
        found = {
            int(rows[place]): self._groups(branches, dark[place, -1], is_zero[place])
            for place, branches in by_row.items()
        }
        return {row: groups for row, groups in found.items() if groups}

    def _groups(self, branches: list[int], dark: int, is_zero: np.ndarray) -> dict[Group, float]:
        """Those of the highest branches that chance does not explain. The phases of one line count together."""
        grid, end, lines = self._twin.problem.grid, 0, defaultdict(list)
        # One phase may be dark further up than the others, only because it has no further meter there.
        bundles, ranges = grid.coupling.bundles[branches], list(map(tuple, self._ranges[:, branches].T.tolist()))
        is_whole = np.bincount(bundles)[bundles] == self._metered_phases[bundles]
        of_lines = {span for span, whole in zip(ranges, is_whole, strict=True) if whole}
        for branch, span, whole in zip(branches, ranges, is_whole, strict=True):
            if self._spans[0, branch] >= end and (whole or span not in of_lines):
                end = self._spans[1, branch]
                lines[grid.labels[branch]].append(branch)
        groups = {}
        for label, cut in lines.items():
            own = np.concatenate([np.arange(*self._ranges[:, branch]) for branch in cut])
            # One voltmeter that reads zero has more likely failed.
            is_told = is_zero[own].sum() > 1
            if (
                chance := 0.0 if is_told else float(_chance(np.array(len(own)), np.array(dark), len(is_zero)))
            ) < CHANCE:
                customers = {
                    bus
                    for branch in cut
                    for bus in self._load_buses[slice(*self._loads.searchsorted(self._spans[:, branch]))]
                }
                phases = "".join(sorted(PHASES[phase] for phase in grid.coupling.phases[grid.branches.to_points[cut]]))
                groups[Group(Change("outage", label, phases=phases), self._buses[cut[0]], len(customers))] = chance
        return groups


def _chance(size: np.ndarray, dark: np.ndarray, meters: int) -> np.ndarray:
    """That some group of such a size is silent, if its meters are so as often as the others in that snapshot."""
    return meters / size * ((dark - size + 1) / (meters - size + 2)) ** size
