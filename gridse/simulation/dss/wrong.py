"""A utility's GIS model of a true circuit: partly wrong, as real ones are."""

from collections import deque

import numpy as np

from gridse.errors import InputError
from gridse.network.dss.arrays import has_length
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.rewiring import lateral
from gridse.network.dss.wiring import CUSTOMERS, WOUND, Element, Wiring
from gridse.network.phase_network import Changes
from gridse.tables.schema import Node

SECONDARY_KV = 1.0
NEIGHBOURS = 3
DRAWS = 5


def wrong_circuit(
    circuit: Circuit, seed: int, *, lengths: float = 0.3, phases: float = 0.05, customers: float = 0.0
) -> tuple[Circuit, Changes]:
    """The model, and the changes that make it from the true circuit. Taps and capacitors stay where they are.

    Each line's length is off by up to the share `lengths`. About the share `phases` of the single-phase customers is on
    a wrong phase, and the share `customers` of the services on a neighbouring transformer.
    """
    if not (0 <= lengths < 1 and 0 <= phases <= 1 and 0 <= customers <= 1):
        raise InputError("lengths must be a share from 0 to below 1, and phases and customers from 0 to 1")
    for_lengths, for_phases, for_services = np.random.default_rng(seed).spawn(3)
    lines = [line.name for line in circuit.parts("line") if line.joins and has_length(circuit.engine, line)]
    factors = dict(zip(lines, (1 + lengths * for_lengths.uniform(-1, 1, len(lines))).tolist(), strict=True))
    services = _wrong_services(circuit, customers, for_services)
    for _ in range(DRAWS):
        rehung, loads = _wrong_phases(circuit, phases, for_phases)
        changes = Changes(lengths=factors if lengths else {}, rehung=rehung | services, loads=loads)
        try:
            return circuit.changed(changes), changes
        except InputError as error:  # the moved load may be more than a phase can carry
            fault = error
    raise fault


def _label(part: Element) -> str:
    return part.name if part.kind == "line" else part.label


def _wrong_phases(circuit: Circuit, share: float, rng: np.random.Generator) -> tuple[dict[str, Node], dict[Node, str]]:
    """Laterals and loads in a random order, each taken if it brings the count of customers no further than the goal."""
    wiring = circuit.wiring
    single = {nodes[0] for part in circuit.parts(*CUSTOMERS) if len(nodes := wiring.nodes_at(part)) == 1}
    choices: list[tuple[Node, Element | None, int]] = [
        (node, None, 1) for node in circuit.customers if node in single and len(wiring.at_bus[node.bus]) > 1
    ]
    for bus in (bus for bus, nodes in wiring.at_bus.items() if len(nodes) == 1 and wiring.feeders(bus)):
        part, terminal = wiring.feeders(bus)[0]
        near = wiring.nodes_at(part, terminal)
        if part.kind in ("line", *WOUND) and len(wiring.at_bus[near[0].bus]) > len(near):
            below = (node for other in lateral(wiring, bus) or () for node in wiring.at_bus.get(other, ()))
            choices.append((near[0], part, len(single.intersection(below))))
    wanted, rehung, loads = max(round(share * len(single)), share > 0), {}, {}
    for node, feeder, count in (choices[index] for index in rng.permutation(len(choices))):
        if 0 < count <= wanted:
            others = [other for other in wiring.at_bus[node.bus] if other != node]
            other, wanted = others[rng.integers(len(others))], wanted - count
            if feeder is None:
                loads[node] = str(other.phase)
            else:
                rehung[_label(feeder)] = other
    return rehung, loads


def _wrong_services(circuit: Circuit, share: float, rng: np.random.Generator) -> dict[str, Node]:
    """A service is the line that reaches a customer behind a single-phase transformer."""
    wiring = circuit.wiring
    services = [
        node
        for node in circuit.customers
        if _is_secondary(wiring, node.bus)
        and wiring.feeders(node.bus)[0][0].kind == "line"
        and lateral(wiring, node.bus)
    ]
    rehung = {}
    for index in rng.permutation(len(services))[: round(share * len(services))]:
        line, terminal = wiring.feeders(services[index].bus)[0]
        if others := _neighbours(wiring, wiring.nodes_at(line, terminal)[0]):
            rehung[_label(line)] = others[rng.integers(len(others))]
    return rehung


def _is_secondary(wiring: Wiring, bus: str) -> bool:
    return bus in wiring.services and wiring.base_kv[wiring.at_bus[bus][0]] < SECONDARY_KV


def _neighbours(wiring: Wiring, start: Node) -> list[Node]:
    """The secondaries of the other transformers of its kind that are the fewest elements away."""
    waiting, seen = deque([start.bus]), {start.bus}
    found: list[Node] = []
    while waiting and len(found) <= NEIGHBOURS:
        bus = waiting.popleft()
        if _is_secondary(wiring, bus) and wiring.feeders(bus)[0][0].kind in WOUND:
            node = wiring.at_bus[bus][0]
            is_alike = len(wiring.legs[node]) == len(wiring.legs[start])
            found += [node] * (not found or (is_alike and wiring.base_kv[node] == wiring.base_kv[start]))
        others = sorted({other for part in wiring.links[bus] for other in part.buses} - seen)
        waiting += others
        seen.update(others)
    return found[1:]  # the first is its own
