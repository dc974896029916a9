"""A grid laid out for elimination: a tree from each source, and ties that close its loops."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import networkx as nx
import numpy as np

from gridse.network.grid import Grid

INFEED = -1


class Role(IntEnum):
    """What joins a point to its parent. Only a branch has an impedance."""

    source = 0
    branch = 1
    tap = 2
    p_meter = 3
    q_meter = 4
    current_meter = 5


class FlowMeter(NamedTuple):
    """It reads what flows from a bus into a branch, or from a source into the whole `INFEED`."""

    role: Role
    bus: int
    branch: int


@dataclass(frozen=True)
class Tree:
    """Points in depth-first order, each with the branch from its parent.

    Fixed ratios are taken out: a point's voltage is `base_pu` times the one that the tree works with, so that every
    voltage lies near 1 and no ratio appears in the laws. A branch that closes a loop ends in a point of its own, which
    a tie holds at the voltage of the branch's far bus.
    """

    role: np.ndarray
    parent: np.ndarray
    z_pu: np.ndarray
    shunt_pu: np.ndarray
    base_pu: np.ndarray
    ties: np.ndarray
    """Pairs of points, shape (ties, 2)."""
    bus_points: np.ndarray
    branch_points: np.ndarray
    is_reversed: np.ndarray
    """For each branch, whether its from end is the one further from the source."""
    load_points: np.ndarray
    meter_points: np.ndarray
    meter_signs: np.ndarray
    """1 for a meter that reads away from the source, and -1 for one that reads towards it."""

    @classmethod
    def of(cls, grid: Grid, load_buses: np.ndarray, meters: Sequence[FlowMeter]) -> "Tree":
        """A load gets a point of its own if its bus is a source, or has another load already."""
        return _Builder(grid, load_buses, meters).tree()

    @property
    def tie_ratios(self) -> np.ndarray:
        """The first point's voltage over the second's."""
        return self.base_pu[self.ties[:, 1]] / self.base_pu[self.ties[:, 0]]

    @property
    def tap_branches(self) -> np.ndarray:
        """The branches whose taps move, in the order of the taps' points."""
        branches = np.flatnonzero(self.role[self.parent[self.branch_points]] == Role.tap)
        return branches[self.branch_points[branches].argsort()]

    def z_scales(self, grid: Grid) -> np.ndarray:
        """Each branch's impedance in the tree, over that in the grid."""
        turns = np.where(self.is_reversed, np.abs(grid.branches.turns), 1)
        return np.square(turns / np.abs(self.base_pu[self.branch_points]))

    def tie_shares(self) -> np.ndarray:
        """How much of each tie's current flows in each point's branch."""
        shares = np.zeros((len(self.parent), len(self.ties)), dtype=complex)
        for tie, (ends, ratio) in enumerate(zip(self.ties, self.tie_ratios, strict=True)):
            for point, share in zip(ends, (1, -ratio.conjugate()), strict=True):
                while point >= 0:
                    shares[point, tie] += share
                    point = self.parent[point]
        return shares

    def tie_admittance_pu(self) -> np.ndarray:
        """From the voltages across the open ties to the currents that close them."""
        shares = self.tie_shares()
        return np.linalg.pinv(shares.conj().T * self.z_pu @ shares)


class _Builder:
    def __init__(self, grid: Grid, load_buses: np.ndarray, meters: Sequence[FlowMeter]) -> None:
        self.grid, self.meters = grid, meters
        self.role: list[Role] = []
        self.parent: list[int] = []
        self.z_pu: list[complex] = []
        self.shunt_pu: list[complex] = []
        self.base_pu: list[complex] = []
        self.loads_at, self.meters_at = defaultdict(list), defaultdict(list)
        for load, bus in enumerate(load_buses):
            self.loads_at[bus].append(load)
        for index, meter in enumerate(meters):
            self.meters_at[meter.bus, meter.branch].append(index)
        self.bus_points, self.feed_points = np.zeros((2, len(grid.shunt_pu)), dtype=int)
        self.branch_points, self.is_reversed = np.zeros((2, len(grid.labels)), dtype=int)
        self.load_points = np.zeros(len(load_buses), dtype=int)
        self.meter_points, self.meter_signs = np.zeros((2, len(meters)), dtype=int)

    def tree(self) -> Tree:
        grid, ends = self.grid, np.column_stack([self.grid.branches.from_points, self.grid.branches.to_points]).tolist()
        graph = nx.MultiGraph()
        graph.add_nodes_from(range(len(grid.shunt_pu)))
        graph.add_edges_from((*pair, branch) for branch, pair in enumerate(ends))
        # The shortest ways from the sources, so that the tree alone is near the meshed solution.
        paths = nx.multi_source_dijkstra_path(
            graph, grid.sources.tolist(), weight=lambda _, __, parallel: abs(grid.branches.z_pu[min(parallel)])
        )
        feeding = {min(graph[bus][path[-2]]): (path[-2], bus) for bus, path in paths.items() if len(path) > 1}
        leaving = defaultdict(list)
        for branch, pair in enumerate(ends):
            near, far = feeding.get(branch, pair)
            leaving[near].append((branch, near, far))

        stubs = []
        for source, angle_rad in zip(grid.sources.tolist(), grid.source_rad, strict=True):
            self.bus_points[source] = root = self._add(Role.source, -1, ratio=np.exp(1j * angle_rad))
            self._arrive(source, self._meter(root, source, INFEED, sign=1), is_source=True)
            waiting = leaving[source][::-1]
            while waiting:
                branch, near, far = waiting.pop()
                point = self._cross(branch, near, far)
                if branch in feeding:
                    self.bus_points[far] = point
                    self._arrive(far, point)
                    waiting += leaving[far][::-1]
                else:
                    stubs.append((point, far))

        base_pu = np.array(self.base_pu)
        return Tree(
            role=np.array(self.role),
            parent=np.array(self.parent),
            z_pu=np.array(self.z_pu) / np.abs(base_pu) ** 2,
            shunt_pu=np.array(self.shunt_pu) * np.abs(base_pu) ** 2,
            base_pu=base_pu,
            ties=np.array([(point, self.feed_points[far]) for point, far in stubs], dtype=int).reshape(-1, 2),
            bus_points=self.bus_points,
            branch_points=self.branch_points,
            is_reversed=self.is_reversed.astype(bool),
            load_points=self.load_points,
            meter_points=self.meter_points,
            meter_signs=self.meter_signs,
        )

    def _add(self, role: Role, parent: int, *, z_pu: complex = 0, ratio: complex = 1) -> int:
        self.role.append(role)
        self.parent.append(parent)
        self.z_pu.append(z_pu)
        self.shunt_pu.append(0j)
        self.base_pu.append(ratio * (self.base_pu[parent] if parent >= 0 else 1))
        return len(self.role) - 1

    def _meter(self, point: int, bus: int, branch: int, *, sign: int) -> int:
        for index in self.meters_at[bus, branch]:
            self.meter_points[index] = point = self._add(self.meters[index].role, point)
            self.meter_signs[index] = sign
        return point

    def _arrive(self, bus: int, point: int, *, is_source: bool = False) -> None:
        self.feed_points[bus] = point
        self.shunt_pu[point] += self.grid.shunt_pu[bus]
        for place, load in enumerate(self.loads_at[bus]):
            self.load_points[load] = self._add(Role.branch, point) if place or is_source else point

    def _cross(self, branch: int, near: int, far: int) -> int:
        """The points of one branch: its meters at either end, its tap, and its impedance."""
        branches = self.grid.branches
        turns, z_pu, half_pu = branches.turns[branch], branches.z_pu[branch], branches.y_shunt_pu[branch] / 2
        near_pu, far_pu, ratio = half_pu / abs(turns) ** 2, half_pu, 1 / turns
        if near != branches.from_points[branch]:
            self.is_reversed[branch] = True
            near_pu, far_pu, ratio, z_pu = far_pu, near_pu, turns, z_pu * abs(turns) ** 2
        point = self._meter(self.feed_points[near], near, branch, sign=1)
        self.shunt_pu[point] += near_pu
        if self.grid.tap_std[branch]:
            point = self._add(Role.tap, point)
        self.branch_points[branch] = point = self._add(Role.branch, point, z_pu=z_pu, ratio=ratio)
        self.shunt_pu[point] += far_pu
        return self._meter(point, far, branch, sign=-1)
