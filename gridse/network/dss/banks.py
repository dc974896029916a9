"""A circuit's passive elements in groups, each with its admittance matrix between nodes, in per unit."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from gridse.network.dss.description import Description
from gridse.network.dss.engine import new_engine, primitive_siemens
from gridse.network.dss.repairs import WHOLE_MATRIX
from gridse.network.dss.wiring import PASSIVE, PHASES, SOURCES, WOUND, Conductor, Element, Wiring
from gridse.tables.schema import Node

BASE_VA = 1e6
NO_SHUNTS = (("%imag", 0), ("%noloadloss", 0), ("ppm_antifloat", 0))
# Below this share of the largest, an admittance is rounding. A jumper has 1e7 times a transformer's.
ROUNDING_SHARE = 1e-11


@dataclass(frozen=True)
class Bank:
    """Elements that join the same buses on different conductors, or else the shunt elements of a bus."""

    elements: list[Element]
    nodes: list[Node]
    series_pu: np.ndarray
    shunt_pu: np.ndarray
    """The rest: charging, magnetising, capacitors."""


def banks(wiring: Wiring, description: Description) -> Iterator[Bank]:
    """Neutrals that lines carry are taken to be at earth. Every other conductor that is no node is eliminated."""
    passive = [p for p in wiring.elements if p.kind in PASSIVE and any(c in wiring.node_of for c in _all(p))]
    groups = _side_by_side([part for part in passive if part.joins], wiring)
    users: dict[Conductor, set[int]] = defaultdict(set)
    for index, group in enumerate(groups):
        for conductor in (c for part in group for c in _all(part) if _is_neutral(c, wiring)):
            users[conductor].add(index)
    carried = {c for part in wiring.elements if part.kind in ("line", *SOURCES) for c in _all(part)}
    carried |= set(wiring.neutrals.values())
    earthed = {conductor for conductor, some in users.items() if len(some) > 1 or conductor in carried}

    shunts: dict[str, list[Element]] = defaultdict(list)
    for part in (part for part in wiring.elements if part.kind in PASSIVE and not part.joins):
        owner = next((min(users[c]) for c in _all(part) if c in users and c not in earthed), None)
        (shunts[part.conductors[0][0].bus] if owner is None else groups[owner]).append(part)
    bare = _without_shunts(description) if any(part.kind in WOUND for part in passive) else {}
    for group in (*groups, *shunts.values()):
        conductors = list(dict.fromkeys(c for part in group for c in _all(part) if c.number and c not in earthed))
        nodes = list(dict.fromkeys(wiring.node_of[c] for c in conductors if c in wiring.node_of))
        if nodes:
            whole, series = assembled(group, conductors, wiring), np.zeros((len(conductors),) * 2, dtype=complex)
            for part in group:
                ends, y_siemens = _ends(part, conductors), primitive_siemens(wiring.engine, part.label)
                if part.joins:
                    series += ends.T @ (bare[part.label] if part.kind in WOUND else _through(part, y_siemens)) @ ends
                elif not any(c in wiring.node_of for c in _all(part)):  # it earths a neutral
                    series += ends.T @ y_siemens @ ends
            is_wound = any(part.kind in WOUND for part in group)
            whole, series = (_between_nodes(y, conductors, nodes, wiring, is_wound=is_wound) for y in (whole, series))
            yield Bank([part for part in group if part.joins], nodes, series, whole - series)


def assembled(parts: list[Element], conductors: list[Conductor], wiring: Wiring) -> np.ndarray:
    """The admittance matrix [S] of some elements, with their other conductors at earth."""
    ends = [_ends(part, conductors) for part in parts]
    return np.sum(
        [e.T @ primitive_siemens(wiring.engine, p.label) @ e for p, e in zip(parts, ends, strict=True)], axis=0
    )


def _ends(part: Element, conductors: list[Conductor]) -> np.ndarray:
    return np.array([[c == other for other in conductors] for c in _all(part)], dtype=float)


def leg_volts(wiring: Wiring, conductor: Conductor) -> float:
    """A conductor's voltage when its node has 1 pu."""
    node = wiring.node_of[conductor]
    return 1000 * wiring.base_kv[node] * wiring.legs[node][conductor] / len(wiring.legs[node])


def _all(part: Element) -> list[Conductor]:
    return [conductor for row in part.conductors for conductor in row]


def _is_neutral(conductor: Conductor, wiring: Wiring) -> bool:
    is_spare = conductor.number not in PHASES or conductor.bus in wiring.services
    is_spare |= wiring.neutrals.get(conductor.bus) == conductor
    return conductor.number > 0 and is_spare and conductor not in wiring.node_of


def _side_by_side(joining: list[Element], wiring: Wiring) -> list[list[Element]]:
    """An element that spans what another does is in parallel with it, and begins a new group."""
    between: dict[frozenset[str], list[tuple[list[Element], set[frozenset[Conductor]]]]] = defaultdict(list)
    for part in joining:
        far = wiring.far_bus(part)
        spans: set[frozenset[Conductor]] = set()
        for row in (row for row in part.conductors if row[0].bus == far):
            live = [c for index, c in enumerate(row) if c in wiring.node_of and index not in part.opened]
            sizes = (1,) if part.kind not in WOUND else (len(live),) if part.phases == 1 else (1, 2)
            spans |= {frozenset(span) for size in sizes for span in combinations(live, size)}
        groups = between[frozenset(part.buses)]
        if (group := next((group for group in groups if not group[1] & spans), None)) is None:
            groups.append(group := ([], set()))
        group[0].append(part)
        group[1].update(spans)
    return [parts for groups in between.values() for parts, _ in groups]


def _without_shunts(description: Description) -> dict[str, np.ndarray]:
    """Each transformer's matrix without its magnetising branch."""
    wound = [part.plus(*NO_SHUNTS) for part in description.parts if part.kind in WOUND]
    codes = [part for part in description.parts if part.kind == "xfmrcode"]
    labels = {part.label for part in wound if ("enabled", "no") not in part.properties}
    opened = tuple(place for place in description.opened if place[0] in labels)
    engine = new_engine(replace(description, parts=(*codes, *wound), opened=opened).building(opened=True))
    engine.Solution.BuildYMatrix(WHOLE_MATRIX, True)
    return {label: primitive_siemens(engine, label) for label in labels}


def _through(part: Element, y_siemens: np.ndarray) -> np.ndarray:
    """A line's matrix without its charging."""
    count = len(y_siemens) // 2
    across = y_siemens[:count, count:].copy()
    across[list(part.opened)] = across[:, list(part.opened)] = 0
    return np.block([[-across, across], [across, -across]])


def _between_nodes(
    y_siemens: np.ndarray, conductors: list[Conductor], nodes: list[Node], wiring: Wiring, *, is_wound: bool
) -> np.ndarray:
    """A service's legs have opposite voltages, or opposite currents at a transformer, whose halves may differ."""
    ways = [[c == other for c in conductors] for other in conductors if other not in wiring.node_of]
    services = [wiring.legs[node] for node in nodes if is_wound and len(wiring.legs[node]) > 1]
    ways += [
        [c in legs for c in conductors]
        for legs in services
        if all(wiring.rank[min(legs).bus] >= wiring.rank[n.bus] for n in nodes)
    ]
    if ways:
        free = np.array(ways, dtype=float)
        inner = np.linalg.pinv(free @ y_siemens @ free.T, rcond=ROUNDING_SHARE)
        y_siemens = y_siemens - y_siemens @ free.T @ inner @ free @ y_siemens
    legs = np.array([[leg_volts(wiring, c) if wiring.node_of.get(c) == n else 0 for n in nodes] for c in conductors])
    return legs.T @ y_siemens @ legs / BASE_VA
