"""An OpenDSS circuit with the labels that tables use: its nodes, customers and feeder head."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from gridse.errors import InputError, listing
from gridse.estimation.layout import MAX_LEARNED_NODES
from gridse.simulation.dss.description import (
    Description,
    as_input_faults,
    described,
    inert,
    magnitudes_pu,
    solved_engine,
)
from gridse.simulation.operation import Ratings
from gridse.tables.schema import Node

PHASES = {1: "a", 2: "b", 3: "c"}
LIVE_PU = (0.05, 5.0)
# How likely a customer on each phase is to have PV, relative to the others.
PV_ODDS = {"a": 4.0, "b": 2.0, "c": 1.0}
SOURCES, CUSTOMERS = ("vsource",), ("load", "generator", "pvsystem", "storage", "isource")
QUOTES = (('"', '"'), ("'", "'"), ("(", ")"), ("[", "]"), ("{", "}"))


@dataclass(frozen=True)
class Element:
    """A part of the circuit, with the node of each conductor at each of its terminals; None for a neutral or earth."""

    kind: str
    name: str
    terminals: list[list[Node | None]]
    is_closed: bool

    @property
    def buses(self) -> list[str]:
        """The bus of each terminal that has a phase."""
        return [next(node.bus for node in nodes if node) for nodes in self.terminals if any(nodes)]


@dataclass(frozen=True)
class Circuit:
    """A named circuit. Its buses have OpenDSS's lower-case names, and conductors 1, 2 and 3 are phases a, b and c."""

    name: str
    description: Description

    @classmethod
    def from_script(cls, script: str, name: str) -> "Circuit":
        """Run OpenDSS commands, and check what they build."""
        return cls(name, described(script, name)).checked()

    @classmethod
    def from_file(cls, path: Path) -> "Circuit":
        """Run a user's script."""
        text = str(path.resolve())
        left, right = next((pair for pair in QUOTES if pair[1] not in text), QUOTES[0])
        return cls.from_script(f"Redirect {left}{text}{right}", path.stem)

    @classmethod
    def from_json(cls, path: Path, name: str) -> "Circuit":
        """Open a stored description."""
        try:
            return cls(name, inert(json.loads(path.read_bytes()))).checked()
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, OSError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from error

    def checked(self) -> "Circuit":
        """The circuit, if it can be simulated."""
        if any(vm_pu > LIVE_PU[1] for vm_pu in self._vm_pu.values()):
            raise InputError(
                f"{self.name} lacks base voltages: end it with Set VoltageBases=[...] and CalcVoltageBases"
            )
        if len(self.nodes) > MAX_LEARNED_NODES:
            raise InputError(f"{self.name} has {len(self.nodes):,} nodes; the limit is {MAX_LEARNED_NODES:,}")
        if not self.parts("load"):
            raise InputError(f"{self.name} has no load that a source reaches")
        return self

    @cached_property
    def engine(self) -> Any:
        """Solved at the rated loads. It is for looking things up, and never changed."""
        with as_input_faults(self.name):
            return solved_engine(self.description)

    @cached_property
    def _vm_pu(self) -> dict[Node, float]:
        named = ((name.rpartition("."), vm_pu) for name, vm_pu in magnitudes_pu(self.engine).items())
        return {Node(bus, PHASES[int(number)]): vm_pu for (bus, _, number), vm_pu in named if int(number) in PHASES}

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The energised ones, bus by bus."""
        order = {bus: index for index, bus in enumerate(self.engine.Circuit.AllBusNames())}
        live = (node for node, vm_pu in self._vm_pu.items() if vm_pu > LIVE_PU[0])
        return tuple(sorted(live, key=lambda node: (order[node.bus], node.phase)))

    @property
    def dead_buses(self) -> list[str]:
        """Buses that no source reaches; tables leave them out."""
        return sorted({node.bus for node in self._vm_pu} - {node.bus for node in self.nodes})

    @cached_property
    def elements(self) -> list[Element]:
        """Those in service that touch an energised node."""
        engine, live, found = self.engine, set(self.nodes), []
        for label in engine.Circuit.AllElementNames():
            engine.Circuit.SetActiveElement(label)
            element, (kind, name) = engine.CktElement, label.lower().split(".", 1)
            if element.Enabled() and not kind.endswith("control"):
                buses = [bus.split(".")[0].lower() for bus in element.BusNames()]
                conductors = np.reshape(element.NodeOrder(), (len(buses), -1))
                nodes = [
                    [Node(bus, PHASES.get(number, "")) for number in row]
                    for bus, row in zip(buses, conductors, strict=True)
                ]
                terminals = [[node if node in live else None for node in row] for row in nodes]
                is_closed = not any(element.IsOpen(terminal + 1, 0) for terminal in range(len(buses)))
                found += [Element(kind, name, terminals, is_closed)] * any(map(any, terminals))
        return found

    def parts(self, *kinds: str) -> list[Element]:
        """The elements of some kinds."""
        return [element for element in self.elements if element.kind in kinds]

    @property
    def source_buses(self) -> list[str]:
        """The labels of the infeeds."""
        return list(dict.fromkeys(source.buses[0] for source in self.parts(*SOURCES)))

    @cached_property
    def customers(self) -> list[Node]:
        """The nodes with load or generation."""
        used, sources = {node for part in self.parts(*CUSTOMERS) for node in part.terminals[0]}, self.source_buses
        return [node for node in self.nodes if node in used and node.bus not in sources]

    @cached_property
    def head(self) -> list[tuple[str, str]]:
        """The (line, side) of each line that leaves a substation: a source, and its transformers and reactors."""
        graph = self._graph(self.parts("transformer", "autotrans", "reactor"))
        station = set().union(*(nx.node_connected_component(graph, bus) for bus in self.source_buses))
        ends = ((line.name, [bus in station for bus in line.buses]) for line in self.parts("line") if line.is_closed)
        return [(name, "from" if inside[0] else "to") for name, inside in ends if sum(inside) == 1]

    def ratings(self) -> Ratings:
        """The rated figures that a history is drawn around."""
        engine, loads, generators = self.engine, self.parts("load"), self.parts("generator", "pvsystem")

        def rated_mva(part: Element) -> complex:
            kind = {"load": engine.Loads, "generator": engine.Generators, "pvsystem": engine.PVsystems}[part.kind]
            kind.Name(part.name)
            return (kind.Pmpp() if part.kind == "pvsystem" else complex(kind.kW(), kind.kvar())) / 1000

        def source_pu(part: Element) -> float:
            engine.Vsources.Name(part.name)
            return engine.Vsources.PU()

        return Ratings(
            np.array([rated_mva(load) for load in loads], dtype=complex),
            np.array([rated_mva(generator) for generator in generators], dtype=complex),
            np.array([generator.kind == "pvsystem" for generator in generators], dtype=bool),
            np.array([source_pu(source) for source in self.parts(*SOURCES)]),
            [load.buses[0] for load in loads],
            np.array([np.mean([PV_ODDS[str(node.phase)] for node in load.terminals[0] if node]) for load in loads]),
        )

    def switched(self, to_open: Sequence[str], to_close: Sequence[str]) -> "Circuit":
        """A copy with some lines opened or closed. It must feed the same nodes."""
        lines = {line.name for line in self.parts("line")}
        if unknown := [name for name in (*to_open, *to_close) if name.lower() not in lines]:
            raise InputError(f"{self.name} has no line or switch {listing(unknown)}")
        if both := {name.lower() for name in to_open} & {name.lower() for name in to_close}:
            raise InputError(f"switch {listing(sorted(both))} is to be both opened and closed")
        commands = [f"Open Line.{name} 1" for name in to_open]
        commands += [f"Close Line.{name} {terminal}" for name in to_close for terminal in (1, 2)]
        switched = Circuit(self.name, self.description | {"PostCommands": self.description["PostCommands"] + commands})
        if differing := sorted(map(str, set(self.nodes) ^ set(switched.nodes))):
            raise InputError(f"the switching must keep the same nodes energised, but it changes {listing(differing)}")
        return switched

    def layout(self) -> tuple[dict[str, list[float]], list[tuple[str, str]]]:
        """Each bus's position on a map, and the pairs of buses that are joined."""
        graph = self._graph([element for element in self.elements if element.is_closed])
        places = {bus["Name"]: [bus["X"], bus["Y"]] for bus in self.description["Bus"] if "X" in bus and "Y" in bus}
        if not set(graph) <= set(places):
            places = nx.bfs_layout(nx.Graph([*graph.edges, *((-1, bus) for bus in self.source_buses)]), -1)
        return {bus: [float(value) for value in places[bus]] for bus in graph}, list(graph.edges)

    def _graph(self, elements: list[Element]) -> nx.Graph:
        graph = nx.Graph((part.buses[0], bus) for part in elements for bus in part.buses[1:] if bus != part.buses[0])
        graph.add_nodes_from(node.bus for node in self.nodes)
        return graph
