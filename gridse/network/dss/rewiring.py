"""Moving laterals, services and loads to other nodes."""

from gridse.errors import InputError
from gridse.network.dss.description import CONTROLS, LIBRARIES, Description
from gridse.network.dss.engine import activate, terminals
from gridse.network.dss.wiring import CUSTOMERS, PHASES, SAME_LEVEL_SHARE, WOUND, Conductor, Element, Wiring
from gridse.tables.schema import Node

NUMBERS = {phase: number for number, phase in PHASES.items()}
Terminal = tuple[str, list[int]]


def lateral(wiring: Wiring, bus: str) -> list[str] | None:
    """A bus and those below it, if they all have one phase and hang from one other bus."""
    feeders = wiring.feeders(bus)
    above, buses = {part.conductors[terminal][0].bus for part, terminal in feeders}, [bus]
    top, seen = {part.label for part, _ in feeders}, {bus}
    for near in buses:
        if len(above) != 1 or near in above or len(wiring.at_bus.get(near, ())) > 1:
            return None
        others = {far for part in wiring.links[near] if part.label not in top for far in part.buses} - seen
        buses += sorted(others)
        seen |= others
    return buses


def rewired(wiring: Wiring, description: Description, hung: dict[str, Node], loads: dict[Node, str]) -> Description:
    """`hung` has the first bus of each lateral or service that moves, and the node that it now hangs from."""
    swaps = _swaps(wiring, hung)
    moved: dict[str, dict[int, Terminal]] = {}
    for bus, node in hung.items():
        for part, terminal in wiring.feeders(bus):
            moved[part.label] = {terminal: _hung_from(wiring, part, terminal, node)}
    for node, phase in loads.items():
        if not {node, Node(node.bus, phase)} <= set(wiring.at_bus.get(node.bus, ())):
            raise InputError(f"the loads of {node} cannot move to phase {phase}: the circuit lacks one of those nodes")
    for part in wiring.elements:
        if part.kind in CUSTOMERS and len(nodes := wiring.nodes_at(part)) == 1 and nodes[0] in loads:
            (leg,) = wiring.legs[Node(nodes[0].bus, loads[nodes[0]])]
            numbers = [leg.number if c in wiring.node_of else c.number for c in part.conductors[0]]
            moved[part.label] = {0: (nodes[0].bus, numbers)}

    parts = []
    for entry in (entry for entry in description.parts if entry.kind not in (*LIBRARIES, *CONTROLS)):
        before = terminals(wiring.engine, entry.label)
        ends = (moved.get(entry.label, {}).get(index, end) for index, end in enumerate(before))
        after = [(bus, [swaps.get(bus, {}).get(number, number) for number in numbers]) for bus, numbers in ends]
        if after != before:
            phases = activate(wiring.engine, entry.label).NumPhases()
            written = ((bus, numbers if any(numbers[phases:]) else numbers[:phases]) for bus, numbers in after)
            parts.append(entry.on_buses([".".join([bus, *map(str, numbers)]) for bus, numbers in written]))
    return description.with_parts(parts)


def _swaps(wiring: Wiring, hung: dict[str, Node]) -> dict[str, dict[int, int]]:
    """For each bus of one conductor that changes its phase, the two numbers that change places."""
    heads: dict[str, str] = {}
    for bus in sorted(hung, key=wiring.rank.__getitem__):  # a lateral within another keeps its own buses
        if (buses := lateral(wiring, bus)) is None:
            raise InputError(f"bus {bus} cannot be moved: it does not begin a single-phase lateral or service")
        heads |= dict.fromkeys(buses, bus)

    def phase(node: Node) -> str:
        for _ in range(len(hung) + 1):
            if node.bus not in heads:
                return str(node.phase)
            node = hung[heads[node.bus]]
        raise InputError(f"bus {node.bus} cannot hang from a bus below itself")

    swaps = {}
    for node in (node for bus in heads for node in wiring.at_bus.get(bus, ())):
        before, after = NUMBERS[str(node.phase)], NUMBERS[phase(node)]
        if list(wiring.legs[node]) == [Conductor(node.bus, before)]:
            swaps[node.bus] = {before: after, after: before}
    return swaps


def _hung_from(wiring: Wiring, part: Element, terminal: int, node: Node) -> Terminal:
    """The element's terminal at its new node. A winding between two phases keeps their sequence."""
    first, *others = wiring.nodes_at(part, terminal)
    if node not in wiring.legs or len(wiring.legs[node]) != len(wiring.legs[first]):
        raise InputError(f"{part.label} cannot hang from {node}: the circuit has no such node with its conductors")
    if abs(wiring.base_kv[node] / wiring.base_kv[first] - 1) > SAME_LEVEL_SHARE:
        raise InputError(f"{part.label} cannot hang from {node}, which is at another voltage level")
    ordered = (sorted(wiring.legs[end], key=wiring.legs[end].__getitem__) for end in (first, node))
    numbers = {old.number: new.number for old, new in zip(*ordered, strict=True)}
    for other in others:
        shifted = (NUMBERS[str(other.phase)] + NUMBERS[str(node.phase)] - NUMBERS[str(first.phase)] - 1) % 3 + 1
        if part.kind not in WOUND or not (legs := wiring.legs.get(Node(node.bus, PHASES[shifted]))):
            raise InputError(f"{part.label} cannot hang from {node}: it needs a second phase there")
        numbers[min(wiring.legs[other]).number] = min(legs).number
    return node.bus, [numbers.get(conductor.number, conductor.number) for conductor in part.conductors[terminal]]
