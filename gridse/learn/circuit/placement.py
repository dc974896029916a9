"""Where a circuit's single-phase parts and meters are taken to be."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gridse.learn.given_network import network_channels
from gridse.model.layout import Layout
from gridse.model.wiring import Wiring
from gridse.network.phase_network import PhaseNetwork
from gridse.network.tree import Tree
from gridse.network.tree_builder import grouped, tree_of
from gridse.tables.schema import PHASES, POWERS, Channel, Node


@dataclass(frozen=True)
class Placement:
    """A circuit and a history's channels, with what was moved. Buses and branches keep their numbers."""

    given: PhaseNetwork
    channels: Sequence[Channel]
    seats: dict[Node, int]
    """For each single-phase meter at a bus of several phases, as the history names it, the node that it is on."""
    hangs: dict[int, int] = field(default_factory=dict)
    """For each single-phase branch that was moved, the node that it now hangs from."""

    @classmethod
    def of(cls, given: PhaseNetwork, channels: Sequence[Channel]) -> "Placement":
        """As the circuit has it, or else as the labels do."""
        start, seats = cls(given, channels, {}), {}
        for places, nodes in start.metered_buses:
            free = list(nodes)
            for place in places:
                seats[place] = max(free, key=lambda node: start.support(place, node))
                free.remove(seats[place])
        return cls(given, channels, seats)

    @cached_property
    def _nodes_at(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index, node in enumerate(self.given.nodes):
            found[node.bus].append(index)
        return found

    @cached_property
    def _powered(self) -> set[Node | None]:
        return {channel.node for channel in self.channels if channel.quantity in POWERS}

    @cached_property
    def source_buses(self) -> list[str]:
        """The labels of the infeeds."""
        return list(dict.fromkeys(self.given.nodes[source].bus for source in self.given.grid.sources))

    @cached_property
    def metered_buses(self) -> list[tuple[list[Node], list[int]]]:
        """The single-phase meters and the nodes of each bus that has several phases, other than a source."""
        places, found = dict[str, list[Node]](), []
        for place in dict.fromkeys(c.node for c in self.channels if c.node and c.bus not in self.source_buses):
            places.setdefault(place.bus, []).append(place)
        for bus, some in places.items():
            nodes, labelled = self._nodes_at[bus], [place for place in some if place.phase]
            is_single = some[0] in self._powered and np.count_nonzero(self.given.rated_mva[nodes]) <= 1
            if 1 < len(nodes) >= len(labelled) and (labelled or is_single):
                found.append((labelled or some, nodes))
        return found

    def support(self, place: Node, node: int) -> float:
        """From 0 to 1.5: what speaks for a meter's being on a node before any voltage does. The circuit counts most."""
        is_labelled, rated_mva = place.phase == self.given.nodes[node].phase, self.given.rated_mva
        if (
            place in self._powered
            and rated_mva[self._nodes_at[place.bus]].any()
            and not rated_mva[self._nodes_at[place.bus]].all()
        ):
            return float(rated_mva[node] > 0) + is_labelled / 2
        return float(is_labelled)

    @cached_property
    def moved_loads(self) -> dict[int, int]:
        """Nodes whose load a meter on another phase reads, and that meter's node."""
        moved: dict[int, int] = {}
        for places, nodes in self.metered_buses:
            read = {self.seats[place] for place in places if place in self._powered}
            rated = {node for node in nodes if self.given.rated_mva[node] > 0}
            moved |= dict(zip(sorted(rated - read), sorted(read - rated), strict=False))
        return moved

    @cached_property
    def given_tree(self) -> Tree:
        """Of the circuit as it came."""
        return tree_of(self.given.grid, np.zeros(0, dtype=int), [])

    @cached_property
    def network(self) -> PhaseNetwork:
        """The circuit with these moves made."""
        grid, tree, rated_mva = self.given.grid, self.given_tree, self.given.rated_mva.copy()
        (near, far), phases = tree.ends(grid), grid.coupling.phases.copy()
        near[list(self.hangs)] = list(self.hangs.values())
        below, widths = grouped(near), np.bincount(grid.coupling.sites)[grid.coupling.sites]
        for _ in range(2):  # a service may have gone to a lateral that moves later
            waiting = list(self.hangs)
            while waiting:
                branch = waiting.pop()
                phases[far[branch]] = phases[near[branch]]
                waiting += [one for one in below.get(far[branch], []) if widths[far[one]] == 1]
        for node, other in self.moved_loads.items():
            rated_mva[[node, other]] = 0, rated_mva[node]
        from_points, to_points = np.where(tree.is_reversed, [far, near], [near, far])
        branches = replace(grid.branches, from_points=from_points, to_points=to_points)
        return replace(
            self.given,
            nodes=tuple(Node(node.bus, PHASES[phase]) for node, phase in zip(self.given.nodes, phases, strict=True)),
            grid=replace(grid, branches=branches, coupling=replace(grid.coupling, phases=phases)),
            rated_mva=rated_mva,
        )

    @cached_property
    def layout(self) -> Layout:
        """A polyphase meter's total is shared out as the circuit's loads are."""
        nodes, rated_mva = self.network.nodes, self.network.rated_mva
        found = {place: {nodes[node]: 1.0} for place, node in self.seats.items() if place != nodes[node]}
        for place in self._powered:
            if place and not place.phase and place not in self.seats and place.bus not in self.source_buses:
                loaded = [node for node in self._nodes_at[place.bus] if rated_mva[node] > 0]
                sizes_mva = (
                    {node: float(rated_mva[node]) for node in loaded}
                    if len(loaded) > 1
                    else dict.fromkeys(self._nodes_at[place.bus], 1.0)
                )
                if len(sizes_mva) > 1:
                    found[place] = {
                        nodes[node]: size_mva / sum(sizes_mva.values()) for node, size_mva in sizes_mva.items()
                    }
        wiring = Wiring(nodes, self.source_buses, dict(sorted(found.items(), key=str)))
        is_injecting = (rated_mva > 0) & ~np.isin(np.arange(len(nodes)), self.network.grid.sources)
        known = {None, *nodes, *map(Node, self.source_buses)}
        channels = [channel for channel in wiring.parts(self.channels) if channel.node in known]
        return Layout.of([*channels, *network_channels(nodes, is_injecting)], self.source_buses, wiring)

    @cached_property
    def labels(self) -> dict[str, str | None]:
        """The phase that most of each bus's channels have."""
        counts = Counter((channel.bus, channel.phase) for channel in self.channels if channel.bus)
        return {bus: phase for (bus, phase), _ in counts.most_common()[::-1]}
