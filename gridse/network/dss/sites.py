"""Buses whose phases come from different neighbours, as several places that are each fed whole."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from gridse.errors import InputError
from gridse.network.dss.bundles import Bundle
from gridse.network.dss.wiring import WOUND, Wiring
from gridse.tables.schema import Node


def by_site(joined: list[Bundle], wiring: Wiring, source_buses: list[str]) -> tuple[dict[Node, int], list[Bundle]]:
    """Each node's site, and the bundles in parts that each join two sites. Parts lose their mutual impedance."""
    at_bus = defaultdict(list)
    for bundle in joined:
        for near, far, ratios in ((bundle.near, bundle.far, bundle.ratios), (bundle.far, bundle.near, bundle.ratios.T)):
            at_bus[near[0].bus].append(
                [(node, [near[i] for i in row.nonzero()[0]]) for node, row in zip(far, ratios, strict=True)]
            )
    sites: dict[Node, int] = {}
    whole, partial = deque(wiring.at_bus[bus] for bus in source_buses), deque[list[Node]]()
    while whole or partial:
        # A part of a bus becomes a site only when nothing feeds the whole of any bus.
        if not (nodes := [node for node in (whole or partial).popleft() if node not in sites]):
            continue
        sites |= dict.fromkeys(nodes, min(wiring.position[node] for node in nodes))
        for conductors in at_bus[nodes[0].bus]:
            if fed := [node for node, drawn in conductors if drawn and set(drawn) <= set(nodes)]:
                (whole if len(fed) == len(wiring.at_bus[fed[0].bus]) else partial).append(fed)
    if unfed := [node for node in wiring.nodes if node not in sites]:
        raise InputError(f"gridse cannot model {unfed[0]}: no line or winding feeds it from one place")
    return sites, [part for bundle in joined for part in _parts(bundle, sites)]


def _parts(bundle: Bundle, sites: dict[Node, int]) -> list[Bundle]:
    if all(len({sites[node] for node in end}) == 1 for end in (bundle.near, bundle.far)):
        return [bundle]
    rows = defaultdict(list)
    for row, (node, ratios) in enumerate(zip(bundle.far, bundle.ratios, strict=True)):
        if len(starts := {sites[bundle.near[i]] for i in ratios.nonzero()[0]}) != 1:
            label = next((part.label for part in bundle.elements if part.kind in WOUND), bundle.elements[0].label)
            raise InputError(f"gridse cannot model {label}: it spans phases that come from different neighbours")
        rows[min(starts), sites[node]].append(row)
    return [
        replace(
            bundle,
            far=[bundle.far[row] for row in some],
            ratios=bundle.ratios[some],
            z_pu=bundle.z_pu[np.ix_(some, some)],
            charging_pu=bundle.charging_pu[np.ix_(some, some)],
        )
        for some in rows.values()
    ]
