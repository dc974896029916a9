"""A utility's three-phase network as arrays, and the corrections that a history can make to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gridse.network.grid import Grid
from gridse.network.switching import Switching
from gridse.tables.schema import Node


class Terminal(NamedTuple):
    """Where a winding of a three-winding transformer meets its bus."""

    label: str
    branches: np.ndarray
    """All of the transformer's."""
    buses: np.ndarray
    rated_mva: float
    """Of each phase."""
    base_kv: float
    shunt_pu: np.ndarray
    """The transformer's part of the admittances at those buses, such as the path to earth that a delta gives."""


@dataclass(frozen=True)
class PhaseNetwork:
    """The buses of its grid are its nodes, in this order. A branch has the label of the element that it is part of."""

    nodes: tuple[Node, ...]
    grid: Grid
    source_pu: np.ndarray
    """The magnitude at each of the grid's sources."""
    base_kv: np.ndarray
    """Of each node, to earth; that of a 120/240 V service is between its legs."""
    rated_mva: np.ndarray
    """The size of each node's loads and generators. It is positive wherever there is one."""
    lines: np.ndarray
    """The branches that are conductors of lines with a length, which switches are not."""
    transformers: np.ndarray
    """The branches that are windings. Their from end is the one nearer to the source."""
    regulators: np.ndarray
    """Those of them that have a control, or the same voltage level on both sides."""
    capacitor_mvar: np.ndarray
    """The size of the capacitors at each of the grid's buses, whether they are on or off."""
    switchable: np.ndarray
    """The buses whose capacitors may switch: those with a control, or all if the network has no such control."""
    spreads: np.ndarray | float = 1.0
    """Each branch's doubt in length, over one line's. It is less where a branch stands for several lines in a row."""
    terminals: list[Terminal] = field(default_factory=list)
    mismatch_pu: np.ndarray | float = 0.0
    """How far each node's voltage is from the circuit's own, where the arrays cannot hold all of the circuit."""
    notes: tuple[str, ...] = ()
    """Sentences that say what was left out or simplified."""
    switching: Switching = field(default_factory=Switching)


@dataclass(frozen=True)
class Changes:
    """Elements and nodes have the names that they had before any change."""

    lengths: dict[str, float] = field(default_factory=dict)
    """A factor on each line's length."""
    ratios: dict[str, float] = field(default_factory=dict)
    """A factor on each transformer's `turns`, so that one above 1 lowers the voltage behind it."""
    rehung: dict[str, Node] = field(default_factory=dict)
    """Single-phase lines and transformers, and the node that each now hangs from. All below takes that node's phase."""
    loads: dict[Node, str] = field(default_factory=dict)
    """Nodes whose single-phase loads and generators are on another phase of the same bus, and that phase."""
    capacitors: dict[Node, float] = field(default_factory=dict)
    """How many Mvar more the capacitors at a node give at 1 pu."""
