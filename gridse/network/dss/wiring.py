"""Which of OpenDSS's conductors make up each node.

Conductors 1, 2 and 3 of a source or a transformer are phases a, b and c, and a line passes each on, whatever its number
at the other end. A bus behind a single-phase transformer is one node, of the phase that feeds it: its one leg, or the
voltage between its two. Where customers are connected to a neutral that lines carry, voltages are to that neutral.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse

from gridse.network.dss.description import CONTROLS, Description
from gridse.network.dss.engine import activate, magnitudes_pu, open_conductors, volts
from gridse.tables.schema import Node

PHASES = {1: "a", 2: "b", 3: "c"}
LIVE_PU = 0.05
WOUND, SOURCES = ("transformer", "autotrans"), ("vsource",)
PASSIVE = ("line", "reactor", "capacitor", "fault", *WOUND)
CUSTOMERS = ("load", "generator", "pvsystem", "storage", "isource")
# A secondary takes its winding's rating if its bus's base is further from it: that was chosen for three phases.
SAME_LEVEL_SHARE = 0.1


class Conductor(NamedTuple):
    """What OpenDSS calls a node. Number 0 is the earth."""

    bus: str
    number: int

    def __str__(self) -> str:
        return f"{self.bus}.{self.number}"


@dataclass(frozen=True)
class Element:
    """A part that is in service."""

    kind: str
    name: str
    phases: int
    conductors: list[list[Conductor]]
    """Those of each terminal."""
    opened: frozenset[int]
    """The positions, from 0, at which some terminal is open."""

    @property
    def label(self) -> str:
        """OpenDSS's name for it."""
        return f"{self.kind}.{self.name}"

    @property
    def buses(self) -> list[str]:
        """The bus of each terminal that is not all earth."""
        return [row[0].bus for row in self.conductors if any(conductor.number for conductor in row)]

    @property
    def is_closed(self) -> bool:
        """Whether any phase passes."""
        return not self.opened >= set(range(self.phases))

    @property
    def joins(self) -> bool:
        """Whether it carries power from one bus to another."""
        return self.kind in PASSIVE and self.is_closed and len(set(self.buses)) > 1


class Wiring:
    """The elements and energised nodes of a solved circuit."""

    def __init__(self, engine: Any, description: Description) -> None:
        self.engine, self.elements = engine, _elements(engine)
        self.volts = {_conductor(name): v for name, v in volts(engine).items()}
        live: dict[str, list[Conductor]] = defaultdict(list)
        for name, vm_pu in magnitudes_pu(engine).items():
            if vm_pu > LIVE_PU:
                live[name.rpartition(".")[0]].append(_conductor(name))
        self.links: dict[str, list[Element]] = defaultdict(list)
        """The elements that join each bus to others."""
        graph = nx.Graph((-1, part.buses[0]) for part in self.elements if part.kind in SOURCES)
        for part in filter(lambda part: part.joins, self.elements):
            nx.add_star(graph, dict.fromkeys(part.buses))
            for bus in dict.fromkeys(part.buses):
                self.links[bus].append(part)
        self.rank = {bus: index for index, (_, bus) in enumerate(nx.bfs_edges(graph, -1))} if graph else {}
        """Of each bus that a source reaches, in a walk from the sources."""
        self.legs: dict[Node, dict[Conductor, int]] = {}
        """A node's voltage is the sum of its legs', with these signs."""
        self.base_kv: dict[Node, float] = {}
        self.node_of: dict[Conductor, Node] = {}
        self.services: set[str] = set()
        """The buses behind single-phase transformers."""
        self.neutrals: dict[str, Conductor] = {}
        """Of each bus that has one which lines carry."""
        self.references: dict[str, Conductor] = {}
        """Those of them that customers are connected to, anywhere along the wire."""
        for bus in filter(live.__contains__, self.rank):
            phases = self._phases(bus, live[bus])
            if phases and not self._add_service(bus, list(phases), description.base_kv[bus]):
                for conductor, phase in phases.items():
                    self._add(Node(bus, phase), {conductor: 1}, description.base_kv[bus])
        self._find_neutrals()
        order = {bus: index for index, bus in enumerate(description.base_kv)}
        self.nodes = tuple(sorted(self.legs, key=lambda node: (order[node.bus], node.phase)))
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.at_bus = {bus: list(nodes) for bus, nodes in groupby(self.nodes, key=lambda node: node.bus)}

    def nodes_at(self, part: Element, terminal: int = 0) -> list[Node]:
        """Each once, in the order of the conductors."""
        return list(dict.fromkeys(self.node_of[c] for c in part.conductors[terminal] if c in self.node_of))

    def reading(self, engine: Any, *, to_earth: bool = False) -> sparse.csr_array:
        """The matrix from an engine's voltages [V] to the nodes' [pu]."""
        column = {name: index for index, name in enumerate(engine.Circuit.AllNodeNames())}
        cells = [
            (sign / (1000 * self.base_kv[node]), row, column[str(conductor)])
            for row, node in enumerate(self.nodes)
            for conductor, sign in (self.legs[node] if to_earth else self._across(node)).items()
        ]
        values, rows, columns = zip(*cells, strict=True)
        return sparse.csr_array((values, (rows, columns)), shape=(len(self.nodes), len(column)))

    def phasor_v(self, node: Node) -> complex:
        """At the rated loads."""
        return sum(sign * self.volts[conductor] for conductor, sign in self._across(node).items())

    def _across(self, node: Node) -> dict[Conductor, int]:
        legs, neutral = self.legs[node], self.references.get(node.bus)
        return legs | {neutral: -sum(legs.values())} if neutral else legs

    def far_bus(self, part: Element) -> str:
        """The one furthest from the source."""
        return max(part.buses, key=lambda bus: self.rank.get(bus, -1))

    def feeders(self, bus: str) -> list[tuple[Element, int]]:
        """The elements that reach a bus from nearer the source, each with the terminal that it comes from."""
        nearest = (
            (part, int(np.argmin([self.rank.get(row[0].bus, len(self.rank)) for row in part.conductors])))
            for part in self.links[bus]
        )
        return [(part, terminal) for part, terminal in nearest if part.conductors[terminal][0].bus != bus]

    def _phases(self, bus: str, live: list[Conductor]) -> dict[Conductor, str]:
        """The phase of each live conductor that is no neutral."""
        traced = {
            far: self.node_of.get(near)
            for part, terminal in self.feeders(bus)
            if part.kind not in WOUND
            for place, (near, far) in enumerate(
                zip(*(part.conductors[t] for t in (terminal, 1 - terminal)), strict=True)
            )
            if place not in part.opened and (near in self.node_of or self._is_neutral(near))
        }
        by_number = {c: PHASES[c.number] for c in live if c.number in PHASES and traced.get(c, True)}
        phases = by_number | {c: str(node.phase) for c, node in traced.items() if node and c in live}
        return phases if len(set(phases.values())) == len(phases) else by_number

    def _is_neutral(self, conductor: Conductor) -> bool:
        """Any other conductor that is no node may yet be fed from its other end."""
        return conductor.number not in PHASES and conductor not in self.node_of

    def _find_neutrals(self) -> None:
        wires = nx.Graph()
        for part in (part for part in self.elements if part.joins and part.kind not in WOUND):
            for pair in (pair for pair in zip(*part.conductors, strict=True) if not self.node_of.keys() & pair):
                nx.add_path(wires, [conductor for conductor in pair if conductor.number])
        used = {
            c for part in self.elements if part.kind in CUSTOMERS and self.nodes_at(part) for c in part.conductors[0]
        }
        for wire in sorted(nx.connected_components(wires), key=lambda wire: len(used & wire)):
            found = {conductor.bus: conductor for conductor in sorted(wire)}
            if used & wire or any(map(self._is_neutral, wire)):  # or else it is a dead phase
                self.neutrals |= found
            self.references |= found if used & wire else {}

    def _add(self, node: Node, legs: dict[Conductor, int], base_kv: float) -> None:
        self.legs[node], self.base_kv[node] = legs, base_kv
        self.node_of |= dict.fromkeys(legs, node)

    def _add_service(self, bus: str, live: list[Conductor], bus_kv: float) -> bool:
        """Make a bus one node, if it is fed only by one phase's single-phase transformers or their secondaries."""
        feeders = self.feeders(bus)
        is_wound = all(part.kind == "transformer" and part.phases == 1 for part, _ in feeders)
        if not is_wound and not all(
            p.kind not in WOUND and p.conductors[t][0].bus in self.services for p, t in feeders
        ):
            return False
        primaries = [self.nodes_at(part, terminal) for part, terminal in feeders]
        if not all(primaries) or len({frozenset(node.phase for node in nodes) for nodes in primaries}) != 1:
            return False
        primary, ends = primaries[0][0], [row for part, _ in feeders for row in part.conductors if row[0].bus == bus]
        if is_wound:
            windings_kv = self._windings_kv(bus, [part for part, _ in feeders])
            # A centre tap is where one winding ends and the next begins.
            turns = Counter(first for first, _ in windings_kv)
            turns.subtract(second for _, second in windings_kv)
            legs, base_kv = [conductor for conductor in live if turns[conductor]], sum(windings_kv.values())
            base_kv = bus_kv if len(legs) == 1 and abs(bus_kv / base_kv - 1) < SAME_LEVEL_SHARE else base_kv
        else:
            fed = {
                far
                for part, terminal in feeders
                for near, far in zip(part.conductors[terminal], part.conductors[1 - terminal], strict=True)
                if near in self.node_of
            }
            legs = [conductor for conductor in live if conductor in fed]
            base_kv = self.base_kv[primary] * len(legs) / len(self.legs[primary])
        legs_v = [self.volts[leg] for leg in legs]
        is_split = len(legs) == 2 and abs(legs_v[0] - legs_v[1]) > max(map(abs, legs_v))
        if not (len(legs) == 1 or is_split) or not set(live) <= {conductor for row in ends for conductor in row}:
            return False
        sign = 1 if ((legs_v[0] - sum(legs_v[1:])) / self.phasor_v(primary)).real > 0 else -1
        self._add(Node(bus, primary.phase), dict(zip(legs, (sign, -sign), strict=False)), base_kv)
        self.services.add(bus)
        return True

    def _windings_kv(self, bus: str, transformers: list[Element]) -> dict[tuple[Conductor, Conductor], float]:
        found, engine = {}, self.engine.Transformers
        for part in transformers:
            engine.Name(part.name)
            for winding, (first, second) in enumerate(part.conductors, 1):
                if first.bus == bus:
                    engine.Wdg(winding)
                    found[first, second] = engine.kV()
        return found


def _conductor(name: str) -> Conductor:
    bus, _, number = name.rpartition(".")
    return Conductor(bus, int(number))


def _elements(engine: Any) -> list[Element]:
    found = []
    for label in engine.Circuit.AllElementNames():
        element, (kind, name) = activate(engine, label), label.lower().split(".", 1)
        if element.Enabled() and kind not in CONTROLS:
            buses = [bus.split(".")[0].lower() for bus in element.BusNames()]
            numbers = np.reshape(element.NodeOrder(), (len(buses), -1)).tolist()
            conductors = [[Conductor(bus, number) for number in row] for bus, row in zip(buses, numbers, strict=True)]
            if kind == "autotrans":  # its series winding ends at the other terminal's bus
                names = ["earth.0", *map(str.lower, engine.Circuit.YNodeOrder())]
                conductors = [
                    [_conductor(names[i]) for i in row] for row in np.reshape(element.NodeRef(), (len(buses), -1))
                ]
            opened = frozenset(conductor - 1 for _, conductor in open_conductors(element))
            found.append(Element(kind, name, element.NumPhases(), conductors, opened))
    return found
