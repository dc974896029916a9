"""What can be operated in a network: its switches, its open ties, its capacitors and its taps."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gridse.tables.schema import Channel, Node


@dataclass(frozen=True)
class Tie:
    """A line or switch that is usually open, between two energised buses. It has a conductor for each pair of nodes."""

    label: str
    ends: tuple[tuple[Node, Node], ...]
    z_pu: np.ndarray
    """Shape (conductors, conductors)."""
    ka_per_pu: float
    rated_ka: float


class Capacitor(NamedTuple):
    """A bank, and what it gives each of its nodes at 1 pu when it is on."""

    label: str
    nodes: tuple[Node, ...]
    mvar: float
    is_on: bool


class Tap(NamedTuple):
    """A tap changer. At a position, the transformer's ratio is `turns * (1 + step * (position - neutral)) ** power`."""

    label: str
    turns: float
    step: float
    neutral: float
    power: float


class Change(NamedTuple):
    """One way in which a configuration differs from the usual one."""

    kind: str
    """`opened`, `closed`, `outage`, `tap`, `loose` for a tap at any position, or `earlier` for a remembered twin."""
    label: str
    position: float = 0.0
    """Of a tap."""
    phases: str = "abc"
    """Those that an outage has cut."""


Configuration = frozenset[Change]
USUAL: Configuration = frozenset()
TAP_KINDS = ("tap", "loose")


@dataclass(frozen=True)
class Switching:
    """By labels and nodes, so that it holds however a grid is numbered."""

    switches: dict[str, str] = field(default_factory=dict)
    """For each switch that is usually closed, the label of the branch that it opens."""
    ties: tuple[Tie, ...] = ()
    capacitors: tuple[Capacitor, ...] = ()
    taps: tuple[Tap, ...] = ()
    aliases: dict[str, str] = field(default_factory=dict)
    """Further names of any of these, such as that of a line's own switch."""
    dead_buses: tuple[str, ...] = ()
    """Those that no source reaches in the usual configuration."""

    def change_of(self, channel: Channel, branches: Collection[str]) -> Change | None:
        """The change that a reading of a state can tell of, if the network has what it names, in any letter case."""
        kinds = dict.fromkeys((tap.label for tap in self.taps), "tap")
        if channel.quantity == "closed":
            kinds = dict.fromkeys((*branches, *self.switches), "opened") | {tie.label: "closed" for tie in self.ties}
            kinds |= {one.label: "opened" if one.is_on else "closed" for one in self.capacitors}
        names = self.aliases | {label: label for label in kinds}
        names = {name.casefold(): label for name, label in names.items()} | names
        label = names.get(str(channel.line), names.get(str(channel.line).casefold()))
        return Change(kinds[label], label) if label in kinds else None

    def among(self, nodes: Collection[Node]) -> "Switching":
        """Without the ties and capacitors at nodes that are gone, as those of a lateral on another phase are."""
        known = set(nodes)
        ties = tuple(tie for tie in self.ties if known.issuperset(node for pair in tie.ends for node in pair))
        return replace(self, ties=ties, capacitors=tuple(one for one in self.capacitors if known.issuperset(one.nodes)))
