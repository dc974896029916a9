"""A circuit as the arrays of a three-phase network."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gridse.errors import InputError
from gridse.network.arrays import Branches
from gridse.network.coupling import Coupling
from gridse.network.dss.banks import Bank, banks
from gridse.network.dss.bundles import Bundle, bundles
from gridse.network.dss.capacitors import capacitor_mvar, switchable
from gridse.network.dss.description import Description
from gridse.network.dss.engine import value_of
from gridse.network.dss.neutrals import with_neutrals
from gridse.network.dss.ratings import rated_amps, rated_kva, rated_mva
from gridse.network.dss.sites import by_site
from gridse.network.dss.wiring import CUSTOMERS, SAME_LEVEL_SHARE, WOUND, Element, Wiring
from gridse.network.grid import Grid
from gridse.network.phase_network import PhaseNetwork, Terminal
from gridse.tables.schema import PHASES, Node

# A customer that the circuit gives no size is still one.
LEAST_RATED_MVA = 1e-4
# A winding spans a phase that has at least this share of its largest ratio.
SPANNED_SHARE = 0.25


class _Conductor(NamedTuple):
    part: Element
    bundle: int
    near: int
    far: int
    z_pu: complex
    y_pu: complex
    turns: float
    rated_ka: float


def phase_network(wiring: Wiring, description: Description, source_buses: list[str]) -> PhaseNetwork:
    """In per unit on 1 MVA a phase. The sources' own impedances are left out."""
    nodes, at = wiring.nodes, wiring.position
    joined: list[Bundle] = []
    three_winding: list[tuple[Bank, np.ndarray]] = []
    shunts: dict[tuple[int, int], complex] = defaultdict(complex)
    for bank in banks(wiring, description):
        some, rest_pu = bundles(bank, wiring)
        joined += some
        three_winding += [(bank, rest_pu)] * (len({node.bus for node in bank.nodes}) > 2)
        for row, column in zip(*rest_pu.nonzero(), strict=True):
            if (one := bank.nodes[row]).bus == (other := bank.nodes[column]).bus and at[one] <= at[other]:
                shunts[at[one], at[other]] += rest_pu[row, column]
    site, joined = by_site(with_neutrals(joined, wiring), wiring, source_buses)
    shunts = {pair: y_pu for pair, y_pu in shunts.items() if site[nodes[pair[0]]] == site[nodes[pair[1]]]}
    kvas = rated_kva(wiring.engine, description)
    conductors, windings, mutuals = _conductors(joined, wiring, rated_amps(wiring.engine, description), kvas)
    if not conductors:
        raise InputError(f"the circuit {description.name} has no line or transformer that a source reaches")
    shunt_pu = np.array([shunts.pop((index, index), 0j) for index in range(len(nodes))])

    parts, numbers, near, far, z_pu, y_pu, turns, rated_ka = (
        np.array([conductor[field] for conductor in conductors]) for field in range(len(_Conductor._fields))
    )
    coupling = Coupling(
        np.unique([site[node] for node in nodes], return_inverse=True)[1],
        np.array([PHASES.index(str(node.phase)) for node in nodes]),
        numbers,
        _pairs(mutuals),
        np.array([z for z, _ in mutuals.values()], dtype=complex),
        np.array([y for _, y in mutuals.values()], dtype=complex),
        _pairs(windings),
        np.array(list(windings.values()), dtype=float),
        _pairs(shunts),
        np.array(list(shunts.values()), dtype=complex),
    )
    base_kv = np.array([wiring.base_kv[node] for node in nodes])
    sources = np.array([at[node] for bus in source_buses for node in nodes if node.bus == bus])
    source_pu = np.array([wiring.phasor_v(nodes[index]) for index in sources]) / (1000 * base_kv[sources])
    # A three-phase unit is rated by the current in its lines, and any other by that in its winding.
    spans = np.where([part.phases == 3 for part in parts], 1, coupling.spans(near))
    grid = Grid(
        shunt_pu=shunt_pu,
        sources=sources,
        source_rad=np.angle(source_pu / source_pu[0]),
        branches=Branches(near, far, z_pu, y_pu, turns),
        labels=tuple(part.name if part.kind == "line" else part.label for part in parts),
        ka_per_pu=1 / (base_kv[near] * spans),
        rated_ka=np.where(rated_ka > 0, rated_ka / spans, np.nan),
        tap_std=np.zeros(len(parts)),
        coupling=coupling,
    )
    is_wound = np.array([part.kind in WOUND for part in parts])
    controlled = {
        dict(p.properties).get("transformer", "").lower() for p in description.parts if p.kind == "regcontrol"
    }
    is_level = np.abs(base_kv[near] / base_kv[far] - 1) < SAME_LEVEL_SHARE
    return PhaseNetwork(
        nodes=nodes,
        grid=grid,
        source_pu=np.abs(source_pu),
        base_kv=base_kv,
        rated_mva=_rated_mva(wiring),
        lines=np.flatnonzero([has_length(wiring.engine, part) for part in parts]),
        transformers=np.flatnonzero(is_wound),
        regulators=np.flatnonzero(is_wound & (is_level | [part.name in controlled for part in parts])),
        capacitor_mvar=capacitor_mvar(wiring, description),
        switchable=switchable(wiring, description),
        terminals=[one for bank in three_winding for one in _terminals(*bank, wiring, parts, kvas)],
    )


def has_length(engine: Any, part: Element) -> bool:
    """Whether it is a line, and no switch."""
    return part.kind == "line" and value_of(engine, part.label, "switch").lower() != "yes"


def _pairs(by_pair: dict[tuple[int, int], Any]) -> np.ndarray:
    return np.array(list(by_pair), dtype=int).reshape(-1, 2)


def _conductors(
    joined: list[Bundle], wiring: Wiring, amps: dict[str, float], kvas: dict[str, np.ndarray]
) -> tuple[list[_Conductor], dict[tuple[int, int], float], dict[tuple[int, int], tuple[complex, complex]]]:
    """With the further terms of their windings, and their mutual impedances and admittances."""
    conductors: list[_Conductor] = []
    windings: dict[tuple[int, int], float] = {}
    mutuals, at = {}, wiring.position
    for number, bundle in enumerate(joined):
        first = len(conductors)
        for row, (node, ratios) in enumerate(zip(bundle.far, bundle.ratios, strict=True)):
            part, sizes = _owner(bundle, node, wiring), np.abs(ratios)
            if not sizes.any():
                raise InputError(f"gridse cannot model {part.label}: it passes no voltage to {node}")
            is_own = [other.phase == node.phase for other in bundle.near] & (sizes >= SPANNED_SHARE * sizes.max())
            own = int(is_own.argmax() if is_own.any() else sizes.argmax())
            windings |= {
                (first + row, at[bundle.near[i]]): ratios[i] / ratios[own] for i in sizes.nonzero()[0] if i != own
            }
            figures = bundle.z_pu[row, row], bundle.charging_pu[row, row], 1 / ratios[own]
            near, rated_ka = bundle.near[own], amps.get(part.label, 0) / 1000
            if part.kind in WOUND:
                units = [unit for unit in bundle.elements if unit.kind in WOUND] if len(bundle.far) == 1 else [part]
                rated_ka = sum(_winding_mva(unit, near.bus, kvas) for unit in units) / wiring.base_kv[near]
            conductors.append(_Conductor(part, number, at[near], at[node], *figures, rated_ka))
        for row, column in combinations(range(len(bundle.far)), 2):
            mutual = bundle.z_pu[row, column], bundle.charging_pu[row, column]
            if abs(mutual[0]) > 1e-12 * abs(bundle.z_pu[row, row]) or mutual[1]:
                mutuals[first + row, first + column] = mutual
    return conductors, windings, mutuals


def _owner(bundle: Bundle, node: Node, wiring: Wiring) -> Element:
    """The element that names a conductor: a line that reaches its node, or else the winding that begins there."""
    touching = (
        (part.kind in WOUND, position, index)
        for index, part in enumerate(bundle.elements)
        for row in part.conductors
        for position, conductor in enumerate(row)
        if wiring.node_of.get(conductor) == node
    )
    return bundle.elements[min(touching)[2]]


def _terminals(
    bank: Bank, shunt_pu: np.ndarray, wiring: Wiring, parts: np.ndarray, kvas: dict[str, np.ndarray]
) -> Iterator[Terminal]:
    """One for each bus of a three-winding transformer, or of a bank of such units."""
    unit, own = bank.elements[0], np.flatnonzero([part in bank.elements for part in parts])
    for bus in dict.fromkeys(node.bus for node in bank.nodes):
        places = [place for place, node in enumerate(bank.nodes) if node.bus == bus]
        buses, base_kv = (
            np.array([wiring.position[bank.nodes[p]] for p in places]),
            wiring.base_kv[bank.nodes[places[0]]],
        )
        yield Terminal(unit.label, own, buses, _winding_mva(unit, bus, kvas), base_kv, shunt_pu[np.ix_(places, places)])


def _winding_mva(part: Element, bus: str, kvas: dict[str, np.ndarray]) -> float:
    """Of each phase at a bus."""
    return kvas[part.label][[row[0].bus for row in part.conductors].index(bus)] / 1000 / part.phases


def _rated_mva(wiring: Wiring) -> np.ndarray:
    sizes_mva = np.zeros(len(wiring.nodes))
    for part in wiring.elements:
        if part.kind in CUSTOMERS and (nodes := [wiring.position[node] for node in wiring.nodes_at(part)]):
            sizes_mva[nodes] += max(abs(rated_mva(wiring.engine, part)), LEAST_RATED_MVA) / len(nodes)
    return sizes_mva
