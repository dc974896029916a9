"""From the buses and phases that a table names to the nodes of a three-phase feeder."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gridse.tables.schema import POWERS, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots

# How far a phase's magnitude strays from the mean of the three: at a customer, where 2% is the usual limit, and at a
# source, which is stiffer.
UNBALANCE_PU, SOURCE_UNBALANCE_PU = 0.01, 0.003

Shares = dict[Node, float]


@dataclass(frozen=True)
class Wiring:
    """Where the meters are. Unless `found` says otherwise, a row belongs to the node that it names, or else to its
    bus's only node, and a row without a phase belongs to all of the bus's nodes alike.
    """

    nodes: tuple[Node, ...]
    source_buses: Collection[str]
    found: dict[Node, Shares] = field(default_factory=dict)
    """For a place as the history names it, its nodes and the share of its power at each."""

    @cached_property
    def at_bus(self) -> dict[str, list[Node]]:
        """Each bus's nodes."""
        nodes = defaultdict(list)
        for node in self.nodes:
            nodes[node.bus].append(node)
        return dict(nodes)

    @cached_property
    def _last_parts(self) -> dict[tuple[Channel, ...], dict[Channel, list[tuple[int, float]]]]:
        """The next table mostly has the same channels."""
        return {}

    def shares(self, place: Node) -> Shares:
        """The nodes of a place. One that is not known stands for itself."""
        nodes = self.at_bus.get(place.bus, [])
        if place in self.found:
            return self.found[place]
        return dict.fromkeys(nodes, 1 / len(nodes)) if len(nodes) == 1 or (nodes and not place.phase) else {place: 1.0}

    def parts(self, channels: Sequence[Channel]) -> dict[Channel, list[tuple[int, float]]]:
        """For each channel by node, the columns that read it, and its share in each of those."""
        if self.nodes[0].phase is None:
            return {channel: [(column, 1.0)] for column, channel in enumerate(channels)}
        places = {channel.node for channel in channels if channel.node is not None}
        # A table that also reads the phase which a meter was moved to, as a states table does, means what it says.
        literal = {
            place.bus
            for place, shares in self.found.items()
            if place.phase and place in places and any(node in places and node not in self.found for node in shares)
        }
        own, split = defaultdict(list), dict[Channel, list[tuple[int, float]]]()
        for column, channel in enumerate(channels):
            place, is_infeed = channel.node, channel.bus in self.source_buses and channel.quantity in POWERS
            if place is None or (place.bus in literal if place.phase else is_infeed):
                own[channel].append((column, 1.0))
            elif len(shares := self.shares(place)) == 1:
                own[next(iter(shares)).channel(channel.quantity)].append((column, 1.0))
            elif channel.quantity == "va_degree":  # several phases have no one angle
                own[channel].append((column, 1.0))
            else:
                split |= {node.channel(channel.quantity): [(column, share)] for node, share in shares.items()}
        return {**own, **{channel: part for channel, part in split.items() if channel not in own}}

    def by_node(self, readings: Snapshots) -> Snapshots:
        """A total is shared out among its phases. A mean magnitude counts for each, as far as they are alike."""
        if readings.is_by_node or self.nodes[0].phase is None:
            return readings
        parts = self._last_parts.get(readings.channels) or self.parts(readings.channels)
        self._last_parts.clear()
        self._last_parts[readings.channels] = parts
        columns = [first for (first, _), *_ in parts.values()]
        if columns == list(range(len(readings.channels))):
            return replace(readings, channels=tuple(parts), is_by_node=True)
        values, stds = readings.values.take(columns, axis=1), readings.stds.take(columns, axis=1)
        for index, (channel, ((column, share), *others)) in enumerate(parts.items()):
            if others:
                some = [column, *(other for other, _ in others)]
                values[:, index], stds[:, index] = _merged(channel, readings.values[:, some], readings.stds[:, some])
            elif share < 1 and channel.quantity in POWERS:
                values[:, index], stds[:, index] = share * values[:, index], share * stds[:, index]
            elif share < 1:
                is_source = channel.bus in self.source_buses
                std_pu = np.nan_to_num(
                    stds[:, index], nan=Deviations().share_and_floor(channel, at_source=is_source)[1]
                )
                stds[:, index] = np.hypot(math.sqrt(3) * std_pu, SOURCE_UNBALANCE_PU if is_source else UNBALANCE_PU)
        return Snapshots(readings.timestamps, tuple(parts), values, stds, is_by_node=True)


def _merged(channel: Channel, values: np.ndarray, stds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Several labels of one node are the legs of a service if they report together, and else one meter, relabelled."""
    is_read = ~np.isnan(values)
    if not is_read.all(axis=1).any() or channel.quantity == "va_degree":
        rows, first = np.arange(len(values)), is_read.argmax(axis=1)
        return values[rows, first], stds[rows, first]
    share = 1 if channel.quantity in POWERS else 1 / values.shape[1]
    return share * values.sum(axis=1), share * np.linalg.norm(stds, axis=1)
