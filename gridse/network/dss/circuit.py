"""An OpenDSS circuit with the labels that tables use: its nodes, customers and feeder head."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx

from gridse.errors import InputError, listing
from gridse.network.dss.agreement import compared
from gridse.network.dss.arrays import phase_network
from gridse.network.dss.capture import described
from gridse.network.dss.changes import changed
from gridse.network.dss.description import Description
from gridse.network.dss.engine import activate, as_input_faults
from gridse.network.dss.released import from_first_format
from gridse.network.dss.ties import circuit_switching
from gridse.network.dss.wiring import CUSTOMERS, SOURCES, WOUND, Element, Wiring
from gridse.network.grid import FeederMap
from gridse.network.phase_network import Changes, PhaseNetwork
from gridse.tables.schema import Node

# No level is this far from its base: a bus without one has its voltage in volts.
HIGHEST_PU = 5.0


@dataclass(frozen=True)
class Circuit:
    """A named circuit. Its buses and elements have OpenDSS's lower-case names."""

    name: str
    description: Description
    notes: tuple[str, ...] = ()
    """Sentences that say what its script had, and the description lacks."""

    @classmethod
    def from_script(cls, script: str, name: str) -> "Circuit":
        """Run OpenDSS commands, and check what they build."""
        return cls(name, *described(lambda runner: runner.run(script, name), name)).checked()

    @classmethod
    def from_file(cls, path: str | Path) -> "Circuit":
        """Run a user's script."""
        name = Path(path).stem
        return cls(name, *described(lambda runner: runner.run_file(Path(path)), name)).checked()

    @classmethod
    def from_json(cls, path: Path, name: str) -> "Circuit":
        """Open a stored description."""
        try:
            stored = json.loads(path.read_bytes())
            return cls(
                name, Description.from_data(stored) if "parts" in stored else from_first_format(stored, name)
            ).checked()
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, OSError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from error

    def __reduce__(self) -> tuple[type["Circuit"], tuple[str, Description, tuple[str, ...]]]:
        """An engine cannot be pickled."""
        return Circuit, (self.name, self.description, self.notes)

    def checked(self) -> "Circuit":
        """The circuit, if it can be simulated."""
        if not self.description.base_kv or max(self.engine.Circuit.AllBusMagPu()) > HIGHEST_PU:
            raise InputError(
                f"{self.name} has wrong base voltages: end it with Set VoltageBases=[...] and CalcVoltageBases"
            )
        if not self.engine.Solution.Converged():
            raise InputError(f"{self.name} has no power-flow solution at its own loads; check its units")
        return self

    def script(self) -> str:
        """One text that OpenDSS compiles and solves to this circuit's voltages, and that needs no other file."""
        return "\n".join(self.description.commands()) + "\n"

    @cached_property
    def engine(self) -> Any:
        """Solved at the rated loads. It is for looking things up, and never changed."""
        with as_input_faults(self.name):
            return self.description.solved()

    @cached_property
    def wiring(self) -> Wiring:
        """Its nodes, and their conductors in OpenDSS."""
        return Wiring(self.engine, self.description)

    @cached_property
    def network(self) -> PhaseNetwork:
        """Its arrays, which give OpenDSS's own voltages at the rated loads."""
        with as_input_faults(self.name):
            network = phase_network(self.wiring, self.description, self.source_buses)
            network = compared(network, self.wiring, self.name)
            switching = circuit_switching(self, network)
        return replace(network, notes=(*self.notes, *network.notes), switching=switching)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The energised ones, bus by bus."""
        return self.wiring.nodes

    @property
    def dead_buses(self) -> list[str]:
        """Buses that no source reaches; tables leave them out."""
        return sorted(set(self.description.base_kv) - {node.bus for node in self.nodes})

    @property
    def has_regulators(self) -> bool:
        """Whether any transformer has a control."""
        return any(part.kind == "regcontrol" for part in self.description.parts)

    @cached_property
    def elements(self) -> list[Element]:
        """Those in service that touch an energised node."""
        live = self.wiring.node_of
        return [part for part in self.wiring.elements if any(c in live for row in part.conductors for c in row)]

    def parts(self, *kinds: str) -> list[Element]:
        """The elements of some kinds."""
        return [element for element in self.elements if element.kind in kinds]

    @cached_property
    def source_buses(self) -> list[str]:
        """The labels of the infeeds."""
        return list(dict.fromkeys(source.buses[0] for source in self.parts(*SOURCES) if source.is_closed))

    @cached_property
    def customers(self) -> list[Node]:
        """The nodes with load or generation."""
        used = {node for part in self.parts(*CUSTOMERS) for node in self.wiring.nodes_at(part)}
        return [node for node in self.nodes if node in used and node.bus not in self.source_buses]

    @cached_property
    def head(self) -> list[tuple[str, str]]:
        """The (line, side) of each line that leaves a substation: a source, and its transformers and reactors."""
        graph = self.graph(self.parts(*WOUND, "reactor"))
        station = set().union(*(nx.node_connected_component(graph, bus) for bus in self.source_buses))
        ends = ((line.name, [bus in station for bus in line.buses]) for line in self.parts("line") if line.joins)
        return [(name, "from" if inside[0] else "to") for name, inside in ends if sum(inside) == 1]

    def switched(self, to_open: Sequence[str], to_close: Sequence[str]) -> "Circuit":
        """A copy with some lines opened or closed; closing also enables. It must feed the same nodes."""
        lines = {part.name: part for part in self.description.parts if part.kind == "line"}
        if unknown := [name for name in (*to_open, *to_close) if name.lower() not in lines]:
            raise InputError(f"{self.name} has no line or switch {listing(unknown)}")
        opening, closing = ({lines[name.lower()] for name in names} for names in (to_open, to_close))
        if both := opening & closing:
            raise InputError(f"switch {listing(sorted(line.name for line in both))} is to be both opened and closed")
        opened = [place for place in self.description.opened if place[0] not in {line.label for line in closing}]
        for label in sorted(line.label for line in opening):
            opened += [(label, 1, index + 1) for index in range(activate(self.engine, label).NumPhases())]
        description = self.description.with_parts([line.without("enabled") for line in closing])
        switched = Circuit(self.name, replace(description, opened=tuple(opened)))
        if added := set(switched.engine.Circuit.AllBusNames()) - set(description.base_kv):
            raise InputError(f"the switching must keep the same nodes energised, but it adds {listing(sorted(added))}")
        if differing := sorted(map(str, set(self.nodes) ^ set(switched.nodes))):
            raise InputError(f"the switching must keep the same nodes energised, but it changes {listing(differing)}")
        return switched

    def changed(self, changes: Changes) -> "Circuit":
        """A copy with other lengths, taps, phases and capacitors."""
        with as_input_faults(self.name):
            return Circuit(self.name, changed(self.wiring, self.description, changes)).checked()

    def layout(self) -> FeederMap | None:
        """Its map, if a quarter of its buses have coordinates. Any other, such as a service, is put at the nearest."""
        graph, places = self.graph(self.elements), self.description.places
        if 4 * len(placed := [bus for bus in graph if bus in places]) < len(graph):
            return None
        nearest = {bus: centre for centre, cell in nx.voronoi_cells(graph, placed).items() for bus in cell}
        return {bus: list(places[nearest[bus]]) for bus in graph if nearest[bus] in places}, list(graph.edges)

    def graph(self, elements: list[Element]) -> nx.Graph:
        """Its buses, joined by some of its elements."""
        graph = nx.Graph()
        graph.add_nodes_from(node.bus for node in self.nodes)
        for part in filter(lambda part: part.joins, elements):
            nx.add_star(graph, [bus for bus in dict.fromkeys(part.buses) if bus in graph])
        return graph
