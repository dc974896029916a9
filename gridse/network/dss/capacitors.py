"""A circuit's shunt capacitors, on or off."""

from gridse.network.dss.description import Description, Part
from gridse.network.dss.engine import activate
from gridse.network.dss.repairs import value_of
from gridse.network.dss.wiring import Conductor, Wiring
from gridse.tables.schema import Node


def capacitor_nodes(wiring: Wiring, description: Description) -> dict[Part, list[Node]]:
    """A disabled capacitor has no conductors, so they are read from the name of its bus."""
    found = {}
    for part in (part for part in description.parts if part.kind == "capacitor"):
        element = activate(wiring.engine, part.label)
        (bus, *numbers), *others = (name.lower().split(".") for name in element.BusNames())
        count = max(element.NumPhases(), 2 * (value_of(wiring.engine, part.label, "conn") == "delta"))
        conductors = [Conductor(bus, int(number)) for number in [*numbers, *range(len(numbers) + 1, count + 1)][:count]]
        nodes = list(dict.fromkeys(wiring.node_of[c] for c in conductors if c in wiring.node_of))
        if nodes and all(other[0] == bus or set(other[1:]) == {"0"} for other in others):
            found[part] = nodes
    return found
