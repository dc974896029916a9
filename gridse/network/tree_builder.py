"""Walk a grid from its sources, a bundle of conductors at a time, and number the points of its tree."""

from collections import defaultdict
from collections.abc import Sequence

import networkx as nx
import numpy as np
from scipy import sparse

from gridse.errors import InputError
from gridse.network.grid import Grid
from gridse.network.tree import INFEED, FlowMeter, Role, Tree


def tree_of(grid: Grid, load_buses: np.ndarray, meters: Sequence[FlowMeter]) -> Tree:
    """A load gets a point of its own if its bus is a source, or has another load already."""
    builder = _Builder(grid, load_buses, meters)
    return builder.tree(builder.walk())


def grouped(keys: np.ndarray) -> dict[int, list[int]]:
    """The places of each key."""
    places = defaultdict(list)
    for place, key in enumerate(keys.tolist()):
        places[key].append(place)
    return places


class _Builder:
    def __init__(self, grid: Grid, load_buses: np.ndarray, meters: Sequence[FlowMeter]) -> None:
        self.grid, self.meters, branches, coupling = grid, meters, grid.branches, grid.coupling
        self.points: list[tuple[Role, int, int]] = []  # the role, the parent, and the first of the bundle
        self.base_pu: list[complex] = []
        self.windings: list[tuple[int, int, complex]] = []
        self.reach: list[tuple[int, int]] = []
        self.tap_branches: list[int] = []
        self.ends, self.turns = np.array([branches.from_points, branches.to_points]).tolist(), branches.turns.tolist()
        self.loads_at, self.spans = grouped(load_buses), defaultdict(list)
        self.meters_at: dict[tuple[int, int], list[int]] = defaultdict(list)
        for (branch, bus), share in zip(coupling.windings.tolist(), coupling.winding_shares, strict=True):
            self.spans[branch].append((bus, share))
        for index, meter in enumerate(meters):
            self.meters_at[meter.bus, INFEED if meter.branch == INFEED else coupling.bundles[meter.branch]] += [index]
        self.bus_points, self.feed_points = np.zeros((2, len(grid.shunt_pu)), dtype=int)
        self.branch_points, self.near_points, self.is_reversed = np.zeros((3, len(grid.labels)), dtype=int)
        self.load_points = np.zeros(len(load_buses), dtype=int)
        self.meter_points, self.meter_signs = np.zeros((2, len(meters)), dtype=int)

    def walk(self) -> np.ndarray:
        """Add all points, and return the ties."""
        grid, sites, bundles = self.grid, self.grid.coupling.sites, grouped(self.grid.coupling.bundles)
        ends = {bundle: [int(sites[end[some[0]]]) for end in self.ends] for bundle, some in bundles.items()}
        graph, sources = nx.MultiGraph(), grouped(sites[grid.sources])
        graph.add_nodes_from(sites.tolist())
        # Only a bundle with all the phases of a site can feed it. Of parallel ones, the widest comes first.
        graph.add_edges_from((*pair, (-len(bundles[bundle]), bundle)) for bundle, pair in ends.items())
        widths, lengths = np.bincount(sites).tolist(), np.abs(grid.branches.z_pu).tolist()

        def length(_: int, far: int, parallel: dict[tuple[int, int], dict]) -> float | None:
            conductors = bundles[min(parallel)[1]]
            return lengths[conductors[0]] if len(conductors) == widths[far] else None

        # The shortest ways from the sources, so that the tree alone is near the meshed solution.
        paths = nx.multi_source_dijkstra_path(graph, list(sources), weight=length)
        if len(paths) < len(graph):
            raise InputError("some bus is not reached on all its phases by one line or transformer from a source")
        feeding = {min(graph[site][path[-2]])[1]: path[-2] for site, path in paths.items() if len(path) > 1}
        leaving = defaultdict(list)
        for bundle, pair in ends.items():
            leaving[feeding.get(bundle, pair[0])].append(bundle)
        stubs: list[tuple[int, int]] = []
        for site, some in sources.items():
            buses = grid.sources[some].tolist()
            self.bus_points[buses] = roots = self._add(
                Role.source, [-1] * len(some), np.exp(1j * grid.source_rad[some])
            )
            self._arrive(buses, self._metered(roots, buses, INFEED, sign=1), is_source=True)
            waiting = leaving[site][::-1]
            while waiting:
                bundle = waiting.pop()
                is_reversed = feeding.get(bundle, ends[bundle][0]) != ends[bundle][0]
                buses, points = self._cross(bundle, bundles[bundle], is_reversed)
                if bundle in feeding:
                    self.bus_points[buses] = points
                    self._arrive(buses, points)
                    waiting += leaving[ends[bundle][not is_reversed]][::-1]
                else:
                    stubs += zip(points, buses, strict=True)
        return np.array([(point, self.feed_points[far]) for point, far in stubs], dtype=int).reshape(-1, 2)

    def tree(self, ties: np.ndarray) -> Tree:
        """Give the points their impedances and shunts, in the tree's own frame."""
        grid, coupling, (role, parent, first) = self.grid, self.grid.coupling, np.array(self.points).T
        base_pu, is_reversed, turns = np.array(self.base_pu), self.is_reversed > 0, grid.branches.turns
        far, near, shape = self.branch_points, self.near_points, (len(role), len(role))
        along = np.where(is_reversed, turns, 1) / base_pu[far]
        # The voltage of the grid at each bus, and at each branch's two ends on the far side of its ratio.
        at_buses, at_far = base_pu[self.feed_points], base_pu[far] / np.where(is_reversed, turns, 1)
        at_near = base_pu[near] / np.where(is_reversed, 1, turns)
        z_pu, shunt_pu, half_pu = np.zeros_like(base_pu), np.zeros_like(base_pu), grid.branches.y_shunt_pu / 2
        z_pu[far] = grid.branches.z_pu * np.square(np.abs(along))
        for points, frames, y_pu in (
            (self.feed_points, at_buses, grid.shunt_pu),
            (near, at_near, half_pu),
            (far, at_far, half_pu),
        ):
            np.add.at(shunt_pu, points, y_pu * np.square(np.abs(frames)))

        def between(points: np.ndarray, frames: np.ndarray, pairs: np.ndarray, values: np.ndarray) -> sparse.coo_array:
            one, other = np.vstack([pairs, pairs[:, ::-1]]).T
            entries = np.tile(values, 2) * frames[one] * frames[other].conj()
            return sparse.coo_array((entries, (points[one], points[other])), shape)

        mutual_shunt_pu = between(self.feed_points, at_buses.conj(), coupling.shunts, coupling.shunt_pu)
        for points, frames in ((near, at_near), (far, at_far)):
            mutual_shunt_pu += between(points, frames.conj(), coupling.mutuals, coupling.mutual_y_pu / 2)
        plain = np.flatnonzero((parent >= 0) & (role != Role.winding))
        below, above, shares = np.vstack([np.column_stack([plain, parent[plain], 0 * plain + 1]), *self.windings]).T
        return Tree(
            role=role,
            parent=parent,
            first=first,
            feeds=sparse.coo_array((shares + 0j, (below.real.astype(int), above.real.astype(int))), shape),
            z_pu=z_pu,
            shunt_pu=shunt_pu,
            mutual_z_pu=between(far, along, coupling.mutuals, coupling.mutual_z_pu),
            mutual_shunt_pu=sparse.coo_array(mutual_shunt_pu),
            base_pu=base_pu,
            ties=ties,
            bus_points=self.bus_points,
            branch_points=far,
            is_reversed=is_reversed,
            tap_branches=np.array(self.tap_branches, dtype=int),
            load_points=self.load_points,
            meter_points=self.meter_points,
            meter_signs=self.meter_signs,
            meter_reach=np.array(self.reach, dtype=int).reshape(-1, 2).T,
        )

    def _add(self, role: Role, parents: list[int], ratios: Sequence[complex] | np.ndarray = (1, 1, 1)) -> list[int]:
        """A bundle below some points."""
        first = len(self.points)
        for parent, ratio in zip(parents, ratios, strict=False):
            self.points.append((role, parent, first))
            self.base_pu.append(ratio * (self.base_pu[parent] if parent >= 0 else 1))
        return list(range(first, len(self.points)))

    def _add_one(self, role: Role, parents: list[int], place: int) -> list[int]:
        """A bundle in which one point has this role, and the others pass through."""
        points = self._add(Role.branch, parents)
        self.points[points[place]] = role, parents[place], points[0]
        return points

    def _metered(self, points: list[int], buses: list[int], bundle: int, *, sign: int) -> list[int]:
        for place, bus in enumerate(buses):
            for index in self.meters_at.get((bus, bundle), ()):
                points = self._add_one(self.meters[index].role, points, place)
                self.meter_points[index], self.meter_signs[index] = points[place], sign
                self.reach += [(index, point) for point in (points if self.meters[index].is_total else [points[place]])]
        return points

    def _arrive(self, buses: list[int], points: list[int], *, is_source: bool = False) -> None:
        for bus, point in zip(buses, points, strict=True):
            self.feed_points[bus] = point
            for place, load in enumerate(self.loads_at.get(bus, ())):
                self.load_points[load] = self._add(Role.branch, [point])[0] if place or is_source else point

    def _cross(self, bundle: int, branches: list[int], is_reversed: bool) -> tuple[list[int], list[int]]:
        """The far buses and their points, past the meters at either end, any windings, taps and the impedance."""
        near, far = ([self.ends[end][branch] for branch in branches] for end in (is_reversed, not is_reversed))
        spans = [self.spans.get(branch, []) for branch in branches]
        drawn = list(dict.fromkeys([*near, *(bus for span in spans for bus, _ in span)]))
        at = dict(zip(drawn, self._metered(self.feed_points[drawn].tolist(), drawn, bundle, sign=1), strict=True))
        points = [at[bus] for bus in near]
        if any(spans):
            if is_reversed:
                raise InputError(f"{self.grid.labels[branches[0]]} is fed from its secondary side through a loop")
            points = self._wound(
                [
                    [(at[bus], share) for bus, share in [(one, 1.0), *span]]
                    for one, span in zip(near, spans, strict=True)
                ]
            )
        self.near_points[branches], self.is_reversed[branches] = points, is_reversed
        for place, branch in enumerate(branches):
            if self.grid.tap_std[branch]:
                points = self._add_one(Role.tap, points, place)
                self.tap_branches.append(branch)
        ratios = [self.turns[branch] if is_reversed else 1 / self.turns[branch] for branch in branches]
        self.branch_points[branches] = points = self._add(Role.branch, points, ratios)
        return far, self._metered(points, far, bundle, sign=-1)

    def _wound(self, windings: list[list[tuple[int, float]]]) -> list[int]:
        """A bundle of points, each with a sum of shares of the voltages at some points."""
        points = self._add(Role.winding, [terms[0][0] for terms in windings])
        for point, terms in zip(points, windings, strict=True):
            self.base_pu[point] = sum(share * self.base_pu[above] for above, share in terms)
            self.windings += [
                (point, above, share * self.base_pu[above] / self.base_pu[point]) for above, share in terms
            ]
        return points
