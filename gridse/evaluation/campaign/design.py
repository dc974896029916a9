"""What a feeder is made of, in terms that neither solver owns.

A balanced feeder has one conductor, which carries the whole power at the voltage between lines. In per unit, that is
the same as three equal phases.
"""

from dataclasses import dataclass, field, replace

import networkx as nx
import numpy as np

from gridse.tables.schema import Node

SOURCE = "source"
# The name of the open line.
TIE = "tie"
# OpenDSS's numbers for these conductors. The phases are 1 to 3.
EARTH, NEUTRAL = 0, 4


@dataclass(frozen=True)
class Line:
    """It has the name of the bus that it feeds."""

    near: str
    far: str
    conductors: tuple[int, ...]
    z_ohm: np.ndarray
    """A row and a column for each conductor, at 20 degrees Celsius."""
    is_trunk: bool = False

    def without_neutral(self) -> "Line":
        """The line with the same drops from phase to neutral, given that the neutral is earthed only at the source."""
        if NEUTRAL not in self.conductors:
            return self
        count = len(self.conductors) - 1
        loops = np.column_stack([np.eye(count), -np.ones(count)])
        return replace(self, conductors=self.conductors[:-1], z_ohm=loops @ self.z_ohm @ loops.T)


@dataclass(frozen=True)
class Transformer:
    """A unit on one conductor."""

    near: str
    far: str
    conductor: int
    rated_kva: float
    z_percent: complex
    core_loss_percent: float = 0.0
    tap: float = 1.0
    is_regulator: bool = False


@dataclass(frozen=True)
class Customer:
    """A bus has at most one."""

    bus: str
    conductor: int
    mean_kw: float


@dataclass
class Design:
    """Every bus comes after the one that feeds it."""

    phases: int
    base_kv: dict[str, float]
    """Of each bus's conductors."""
    conductors: dict[str, tuple[int, ...]]
    """The live ones of each bus."""
    has_neutral: bool = False
    lines: list[Line] = field(default_factory=list)
    transformers: list[Transformer] = field(default_factory=list)
    customers: list[Customer] = field(default_factory=list)
    capacitors_kvar: dict[str, float] = field(default_factory=dict)
    tie: Line | None = None
    """It is open. In a transfer it feeds its far bus, and that bus's own line is open."""

    @property
    def head(self) -> list[Line]:
        """The first line of each feeder."""
        return [line for line in self.lines if line.near == SOURCE]

    @property
    def feeding(self) -> dict[str, str]:
        """The bus that feeds each other bus."""
        return {line.far: line.near for line in self.lines} | {unit.far: unit.near for unit in self.transformers}

    def below(self, bus: str) -> set[str]:
        """A bus and all that it feeds."""
        return nx.descendants(nx.DiGraph((near, far) for far, near in self.feeding.items()), bus) | {bus}

    def node(self, bus: str, conductor: int) -> Node:
        """As tables name it."""
        return Node(bus, "abc"[conductor - 1] if self.phases == 3 else None)

    def add_line(self, line: Line) -> None:
        """And its far bus."""
        self.lines.append(line)
        self.base_kv[line.far] = self.base_kv[line.near]
        self.conductors[line.far] = tuple(number for number in line.conductors if number != NEUTRAL)

    def add_transformer(self, transformer: Transformer, far_kv: float) -> None:
        """And its far bus, or one more conductor of that bus."""
        self.transformers.append(transformer)
        self.base_kv[transformer.far] = far_kv
        self.conductors[transformer.far] = (*self.conductors.get(transformer.far, ()), transformer.conductor)
