"""The switches, open ties and capacitors of a circuit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from gridse.errors import InputError
from gridse.network.dss.arrays import phase_network
from gridse.network.dss.capacitors import capacitor_nodes, capacitor_steps
from gridse.network.phase_network import PhaseNetwork
from gridse.network.switching import Capacitor, Switching, Tie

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
    return Switching(
        switches={labels[branch]: labels[branch] for branch in others if "." not in labels[branch]},
        ties=tuple(ties),
        capacitors=tuple(capacitors),
        aliases={one.label.removeprefix("capacitor."): one.label for one in capacitors},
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
