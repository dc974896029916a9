"""A history's corrections, made to a circuit's own elements."""

import math

from gridse.errors import InputError
from gridse.network.dss.capacitors import with_capacitors
from gridse.network.dss.description import Description, Part
from gridse.network.dss.engine import value_of
from gridse.network.dss.rewiring import rewired
from gridse.network.dss.wiring import SAME_LEVEL_SHARE, WOUND, Element, Wiring
from gridse.network.phase_network import Changes


def changed(wiring: Wiring, description: Description, changes: Changes) -> Description:
    """Elements are named as the network's branches are."""
    elements = {part.label: part for part in wiring.elements}
    parts = {part.label: part for part in description.parts}

    def named(name: str, kinds: tuple[str, ...], factor: float = 1.0) -> Element:
        labels = (name.lower() if name.lower().startswith(f"{kind}.") else f"{kind}.{name.lower()}" for kind in kinds)
        if (label := next((label for label in labels if label in elements and elements[label].joins), None)) is None:
            raise InputError(f"the circuit has no {' or '.join(kinds[:2])} {name} in service")
        if not 0 < factor < math.inf:
            raise InputError(f"the factor for {name} must be a positive number, not {factor}")
        return elements[label]

    edited = []
    for name, factor in changes.lengths.items():
        line = parts[named(name, ("line",), factor).label]
        length = factor * float(value_of(wiring.engine, line.label, "length"))
        edited.append(line.without("length").plus(("length", length)))
    controls = [dict(part.properties) for part in description.parts if part.kind == "regcontrol"]
    tapped = {c["transformer"].lower(): int(c.get("tapwinding", c.get("winding", 1))) - 1 for c in controls}
    for name, factor in changes.ratios.items():
        transformer = named(name, WOUND, factor)
        # The units of one service have one label.
        is_service = (bus := wiring.far_bus(transformer)) in wiring.services
        for unit in [unit for unit, _ in wiring.feeders(bus)] if is_service else [transformer]:
            edited.append(_retapped(wiring, unit, parts[unit.label], factor, tapped.get(unit.name)))
    description = description.with_parts(edited)
    if changes.capacitors:
        description = with_capacitors(wiring, description, changes.capacitors)
    hung = {wiring.far_bus(named(name, ("line", *WOUND))): node for name, node in changes.rehung.items()}
    return rewired(wiring, description, hung, changes.loads) if hung or changes.loads else description


def _retapped(wiring: Wiring, unit: Element, part: Part, factor: float, tapped: int | None) -> Part:
    """A regulator's own tap moves. Any other's is on the source's side, which leaves the impedance behind it alone."""
    buses = [row[0].bus for row in unit.conductors]
    near = buses.index(min(unit.buses, key=wiring.rank.__getitem__))
    taps, kvs = ([*map(float, value_of(wiring.engine, unit.label, key).split(","))] for key in ("taps", "kvs"))
    if tapped is None and len(taps) == 2 and abs(kvs[0] / kvs[1] - 1) < SAME_LEVEL_SHARE:
        tapped = 1 - near
    if unit.kind == "autotrans" and kvs[0] > kvs[1]:  # its first winding has only the turns that the second lacks
        common = kvs[1] * taps[1] / (kvs[0] - kvs[1])
        taps[0] = (taps[0] + common) * factor ** (1 - 2 * near) - common
    elif tapped in (None, near) or len(taps) > 2:
        taps[near] *= factor
    else:
        taps[1 - near] /= factor
    return part.without("taps", "tap").plus(("taps", " ".join(map(repr, taps))))
