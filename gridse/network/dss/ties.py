"""The switches, open ties, capacitors and taps of a circuit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from gridse.errors import InputError
from gridse.network.dss.arrays import phase_network
from gridse.network.dss.capacitors import capacitor_nodes, capacitor_steps
from gridse.network.dss.engine import value_of
from gridse.network.dss.wiring import Element
from gridse.network.phase_network import PhaseNetwork
from gridse.network.switching import Capacitor, Switching, Tap, Tie

if TYPE_CHECKING:
    from gridse.network.dss.circuit import Circuit


def circuit_switching(circuit: "Circuit", network: PhaseNetwork) -> Switching:
    """A tie is a line that is disabled or open, and whose buses are both energised."""
    labels, buses, ties = network.grid.labels, {node.bus for node in network.nodes}, list[Tie]()
    present, names = set(labels), []
    for part in circuit.description.parts:
        if part.kind == "line" and part.name not in present:
            ends = {dict(part.properties).get(key, "").partition(".")[0].lower() for key in ("bus1", "bus2")}
            names += [part.name] * (len(ends & buses) == 2)
    with suppress(InputError):  # a tie that the twin could not hold stays open
        if names:
            closed = circuit.switched((), names)
            ties += _ties(phase_network(closed.wiring, closed.description, closed.source_buses), names)
    others = np.setdiff1d(np.arange(len(labels)), np.append(network.lines, network.transformers))
    capacitors = []
    for part, nodes in capacitor_nodes(circuit.wiring, circuit.description).items():
        steps_mvar, is_on = capacitor_steps(circuit.wiring, circuit.description, part, nodes)
        mvar = steps_mvar[is_on].sum() or steps_mvar.sum()
        capacitors.append(Capacitor(part.label, tuple(nodes), float(mvar), bool(is_on.any())))
    taps, aliases = _taps(circuit, network)
    return Switching(
        switches={labels[branch]: labels[branch] for branch in others if "." not in labels[branch]},
        ties=tuple(ties),
        capacitors=tuple(capacitors),
        taps=tuple(taps),
        aliases=aliases | {one.label.removeprefix("capacitor."): one.label for one in capacitors},
        dead_buses=tuple(circuit.dead_buses),
    )


def _ties(closed: PhaseNetwork, names: list[str]) -> Iterator[Tie]:
    grid = closed.grid
    for name in names:
        if not len(own := np.flatnonzero(np.array(grid.labels) == name)):
            continue
        z_pu = np.diag(grid.branches.z_pu[own])
        for pair, mutual_pu in zip(grid.coupling.mutuals, grid.coupling.mutual_z_pu, strict=True):
            if pair[0] in own:
                one, other = own.searchsorted(pair)
                z_pu[one, other] = z_pu[other, one] = mutual_pu
        pairs = zip(grid.branches.from_points[own], grid.branches.to_points[own], strict=True)
        ends = tuple((closed.nodes[near], closed.nodes[far]) for near, far in pairs)
        yield Tie(name, ends, z_pu, float(grid.ka_per_pu[own[0]]), float(grid.rated_ka[own[0]]))


def _taps(circuit: "Circuit", network: PhaseNetwork) -> tuple[list[Tap], dict[str, str]]:
    """Those of the transformers that have a control, enabled or not, and their further names."""
    engine, taps, aliases = circuit.engine, dict[str, Tap](), dict[str, str]()
    units = {unit.name: unit for unit in circuit.parts("transformer")}
    for control in (part for part in circuit.description.parts if part.kind == "regcontrol"):
        unit = units.get(value_of(engine, control.label, "transformer").lower())
        winding = int(value_of(engine, control.label, "tapwinding"))
        if unit is not None and (tap := _tap(circuit, network, unit, winding)):
            taps[unit.label] = tap
            aliases |= {control.name: unit.label, control.label: unit.label}
    # A name that a transformer shares with another's control is the transformer's.
    return list(taps.values()), aliases | {label.removeprefix("transformer."): label for label in taps}


def _tap(circuit: "Circuit", network: PhaseNetwork, unit: Element, winding: int) -> Tap | None:
    """None unless the tap scales one ratio, which all of the transformer's conductors have."""
    turns = np.abs(network.grid.branches.turns[np.array(network.grid.labels) == unit.label])
    if len(unit.conductors) != 2 or not len(turns) or not np.allclose(turns, turns[0]):
        return None
    far_bus = circuit.wiring.far_bus(unit)
    far = [row[0].bus for row in unit.conductors].index(far_bus)
    # A single winding between two phases, as in an open delta, scales only the voltage between them.
    if unit.phases == 1 and all(conductor in circuit.wiring.node_of for conductor in unit.conductors[far]):
        return None
    transformers = circuit.engine.Transformers
    transformers.Name(unit.name)
    transformers.Wdg(winding)
    lowest, highest, count = transformers.MinTap(), transformers.MaxTap(), transformers.NumTaps()
    if count < 1 or highest <= lowest:
        return None
    # OpenDSS counts its tap numbers from the middle of the range.
    middle, power = (lowest + highest) / 2, -1.0 if winding - 1 == far else 1.0
    at_middle = float(turns[0]) * (middle / transformers.Tap()) ** power
    return Tap(unit.label, at_middle, (highest - lowest) / count / middle, 0.0, power)
