"""A circuit's shunt capacitors, on or off, and changes to what they give."""

import math
from dataclasses import replace

import numpy as np

from gridse.errors import InputError
from gridse.network.dss.description import Description, Part
from gridse.network.dss.engine import activate, terminals, value_of
from gridse.network.dss.wiring import Conductor, Wiring
from gridse.tables.schema import Node

# A change within this share of a step's size is that step. Units are made to within 10% of their rating.
SWITCHED_SHARE = 0.2
LEAST_MVAR = 1e-6


def capacitor_nodes(wiring: Wiring, description: Description) -> dict[Part, list[Node]]:
    """Those of each capacitor that is not in series."""
    found = {}
    for part in (part for part in description.parts if part.kind == "capacitor"):
        (bus, numbers), *others = terminals(wiring.engine, part.label)
        nodes = [node for number in numbers if (node := wiring.node_of.get(Conductor(bus, number)))]
        if nodes and all(other == bus or not any(far) for other, far in others):
            found[part] = list(dict.fromkeys(nodes))
    return found


def capacitor_mvar(wiring: Wiring, description: Description) -> np.ndarray:
    """What all steps would give each of the circuit's nodes at 1 pu."""
    sizes_mvar = dict.fromkeys(wiring.nodes, 0.0)
    for part, nodes in capacitor_nodes(wiring, description).items():
        for node in nodes:
            sizes_mvar[node] += capacitor_steps(wiring, description, part, nodes)[0].sum()
    return np.array(list(sizes_mvar.values()))


def switchable(wiring: Wiring, description: Description) -> np.ndarray:
    """The places of the nodes whose capacitors have a control. A model without any may just have left them out."""
    controls = (part for part in description.parts if part.kind == "capcontrol")
    names = {value_of(wiring.engine, part.label, "capacitor").lower().removeprefix("capacitor.") for part in controls}
    nodes = {
        node
        for part, some in capacitor_nodes(wiring, description).items()
        if part.name in names or not names
        for node in some
    }
    return np.flatnonzero([node in nodes for node in wiring.nodes])


def with_capacitors(wiring: Wiring, description: Description, more_mvar: dict[Node, float]) -> Description:
    """Steps are switched where that explains a change. Otherwise a bank is resized, and a phase's excess is added."""
    at_nodes, left_mvar = capacitor_nodes(wiring, description), dict(more_mvar)
    if unknown := set(more_mvar) - set(wiring.nodes):
        raise InputError(f"the circuit has no node {min(map(str, unknown))}")
    banks = {part: capacitor_steps(wiring, description, part, nodes) for part, nodes in at_nodes.items()}
    parts: dict[Part, Part] = {}
    for part, (steps_mvar, is_on) in banks.items():
        wanted_mvar = np.array([left_mvar.get(node, 0.0) for node in at_nodes[part]])
        changes_mvar = np.append(0, steps_mvar.cumsum()) - steps_mvar[is_on].sum()
        count = int(np.abs(changes_mvar - wanted_mvar.mean()).argmin())
        if np.abs(wanted_mvar - changes_mvar[count]).max() < SWITCHED_SHARE * abs(changes_mvar[count]):
            parts[part] = _set(part, np.arange(len(is_on)) < count)
            left_mvar |= dict.fromkeys(at_nodes[part], 0.0)
    for part, (steps_mvar, is_on) in banks.items():
        least_mvar, on_mvar = min(left_mvar.get(node, 0.0) for node in at_nodes[part]), steps_mvar[is_on].sum()
        if part not in parts and abs(change_mvar := max(least_mvar, -on_mvar)) > LEAST_MVAR:
            is_on = is_on if on_mvar else ~is_on
            factor = (on_mvar + change_mvar) / steps_mvar[is_on].sum()
            key = "cuf" if "cuf" in dict(part.properties) else "kvar"
            sizes = " ".join(map(repr, (factor * _array(wiring, part, key)).tolist()))
            parts[part] = _set(part.plus((key, sizes)), is_on) if factor else _set(part, is_on & False)
            left_mvar |= {node: left_mvar.get(node, 0.0) - change_mvar for node in at_nodes[part]}
    taken = {part.name for part in description.parts if part.kind == "capacitor"}
    added = [_unit(wiring, node, mvar, taken) for node, mvar in left_mvar.items() if mvar > LEAST_MVAR]
    opened = tuple(place for place in description.opened if place[0] not in {part.label for part in parts})
    # One that is off is also disconnected, as by a control: OpenDSS cannot solve an unearthed wye without steps.
    for part in (part for part in parts.values() if "1" not in dict(part.properties)["states"]):
        opened += tuple((part.label, 1, i + 1) for i in range(activate(wiring.engine, part.label).NumPhases()))
    return replace(description.with_parts([*parts.values(), *added]), opened=opened)


def _array(wiring: Wiring, part: Part, key: str) -> np.ndarray:
    return np.array(value_of(wiring.engine, part.label, key).replace(",", " ").split(), dtype=float)


def capacitor_steps(
    wiring: Wiring, description: Description, part: Part, nodes: list[Node]
) -> tuple[np.ndarray, np.ndarray]:
    """What each step gives a node at 1 pu, and whether it is on."""
    element = activate(wiring.engine, part.label)
    units, is_live = element.NumPhases(), element.Enabled() and not element.IsOpen(1, 0)
    is_across = value_of(wiring.engine, part.label, "conn") == "delta" or len(nodes) > units
    unit_kv = wiring.base_kv[nodes[0]] * (math.sqrt(3) if is_across and len(nodes) > 1 else 1)
    siemens = 2 * math.pi * description.frequency_hz * 1e-6 * _array(wiring, part, "cuf")
    return siemens * unit_kv**2 * units / len(nodes), (_array(wiring, part, "states") > 0) & is_live


def _set(part: Part, is_on: np.ndarray) -> Part:
    return part.without("enabled", "states").plus(("states", " ".join(str(int(step)) for step in is_on)))


def _unit(wiring: Wiring, node: Node, mvar: float, taken: set[str]) -> Part:
    name = f"gridse_{node.bus}_{node.phase}"
    while name in taken:
        name += "_"
    numbers = [*(leg.number for leg in wiring.legs[node]), wiring.references.get(node.bus, Conductor("", 0)).number]
    unit = Part("capacitor", name, ()).plus(("phases", 1)).on_buses([f"{node.bus}.{number}" for number in numbers[:2]])
    return unit.plus(("kv", wiring.base_kv[node]), ("kvar", 1000 * mvar))
