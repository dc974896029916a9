"""Where each reading goes in the model.

The *inputs* fix the feeder's state: the source magnitudes, then P, then Q at each load node. The *outputs* follow
from them: the magnitude, then the angle at each node, then P, then Q, then the current of each metered flow. A reading
of an output is redundant.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gridse.errors import InputError
from gridse.model.arrays import wrapped
from gridse.model.wiring import Shares, Wiring
from gridse.tables.schema import POWERS, VOLTAGES, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots, positions_in

FLOW_QUANTITIES = (*POWERS, "i_ka")
# A medium-voltage feeder that is modelled down to its customers has 22,000 to 34,000.
MAX_NODES = 50_000
# A graph's first tree takes the distance between every two voltmeters: 1.2 GB at this size.
MAX_LEARNED_NODES = 12_000


@dataclass(frozen=True)
class Layout:
    """The nodes, flows and channels that a model knows."""

    nodes: tuple[Node, ...]
    sources: tuple[int, ...]
    loads: tuple[int, ...]
    """The nodes with load or generation."""
    flows: tuple[Channel, ...]
    """The metered line ends and infeeds, each as its `p_mw` channel."""
    channels: tuple[Channel, ...]

    found: dict[Node, Shares] = field(default_factory=dict)
    """As in `Wiring`."""

    @classmethod
    def of(cls, channels: Sequence[Channel], source_buses: Collection[str], wiring: Wiring | None = None) -> "Layout":
        """The layout of a history, whose channels are by node if it has a `wiring`.

        Later, a voltage can be read at any node but an unmetered source.
        """
        named = (*(channel.node for channel in channels if channel.node is not None), *map(Node, source_buses))
        nodes = tuple(dict.fromkeys(named)) if wiring is None else wiring.nodes
        if len(nodes) > MAX_NODES:
            raise InputError(f"the readings have {len(nodes):,} nodes; the limit is {MAX_NODES:,}")
        powered = {channel.node for channel in channels if channel.quantity in POWERS}
        is_flow = (c for c in channels if c.quantity in FLOW_QUANTITIES and (c.line or c.bus in source_buses))
        voltages = (
            node.channel(quantity)
            for node in nodes
            for quantity in VOLTAGES
            if node.bus not in source_buses or quantity == "va_degree"
        )
        return cls(
            nodes=nodes,
            sources=tuple(i for i, node in enumerate(nodes) if node.bus in source_buses),
            loads=tuple(i for i, node in enumerate(nodes) if node in powered and node.bus not in source_buses),
            flows=tuple(dict.fromkeys(channel._replace(quantity="p_mw") for channel in is_flow)),
            channels=tuple(dict.fromkeys([*channels, *voltages])),
            found={} if wiring is None else wiring.found,
        )

    @property
    def is_balanced(self) -> bool:
        """Whether its nodes are whole buses, and not their phases."""
        return self.nodes[0].phase is None

    @property
    def source_buses(self) -> list[str]:
        """The labels of the infeeds."""
        return list(dict.fromkeys(self.nodes[index].bus for index in self.sources))

    @cached_property
    def wiring(self) -> Wiring:
        """Which nodes a table's rows belong to."""
        return Wiring(self.nodes, self.source_buses, self.found)

    @property
    def split_loads(self) -> np.ndarray:
        """The load nodes that get a share of a polyphase meter's total."""
        split = {node for shares in self.found.values() if len(shares) > 1 for node in shares}
        return np.array([load for load in self.loads if self.nodes[load] in split], dtype=int)

    def known(self, readings: Snapshots, deviations: Deviations | None = None) -> Snapshots:
        """Some readings in its channels, each with a deviation."""
        stated = self.wiring.by_node(readings).with_default_stds(deviations or Deviations(), self.source_buses)
        return stated.select(self.channels)

    @cached_property
    def inputs(self) -> list[Channel]:
        """What each input is, whether or not it is ever read."""
        return self._at_nodes(["vm_pu"], self.sources) + self._at_nodes(POWERS, self.loads)

    @cached_property
    def outputs(self) -> list[Channel]:
        """What each output is, whether or not it is ever read."""
        flows = [flow._replace(quantity=quantity) for quantity in FLOW_QUANTITIES for flow in self.flows]
        return self._at_nodes(VOLTAGES, range(len(self.nodes))) + flows

    @property
    def voltages(self) -> list[Channel]:
        """The first outputs: every node's magnitude, then its angle."""
        return self.outputs[: 2 * len(self.nodes)]

    @cached_property
    def dipdnn_columns(self) -> np.ndarray:
        """The voltages that the DipDNN maps to the inputs: the sources' magnitudes, and the load nodes' phasors."""
        return np.array([*self.sources, *self.loads, *(len(self.nodes) + load for load in self.loads)])

    @cached_property
    def input_columns(self) -> np.ndarray:
        """Each input's channel, or -1 where it was never read."""
        return self._columns(self.inputs)

    @cached_property
    def output_columns(self) -> np.ndarray:
        """Each output's channel, or -1. A source's magnitude is read as an input."""
        columns = self._columns(self.outputs)
        columns[list(self.sources)] = -1
        return columns

    @cached_property
    def output_units(self) -> np.ndarray:
        """From the tables' units to the model's, whose angles are in radians."""
        units = [math.radians(1) if channel.quantity == "va_degree" else 1.0 for channel in self.outputs]
        return np.array(units, dtype=float)

    def split(self, z: np.ndarray, frame_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Readings by channel as the inputs and the voltages, with angles in radians and in each node's frame."""
        z, count = np.pad(z, ((0, 0), (0, 1)), constant_values=np.nan), len(self.nodes)
        vm_pu, va_degree = np.hsplit(z[:, self.output_columns[: 2 * count]], 2)
        return z[:, self.input_columns], np.hstack([vm_pu, wrapped(np.radians(va_degree) - frame_rad)])

    def _at_nodes(self, quantities: Sequence[str], nodes: Sequence[int]) -> list[Channel]:
        return [self.nodes[i].channel(name) for name in quantities for i in nodes]

    def _columns(self, wanted: Sequence[Channel]) -> np.ndarray:
        return positions_in(self.channels, tuple(wanted)).copy()
