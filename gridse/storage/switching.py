"""What can be operated in a model's network, to and from the JSON of its file."""

import math
from typing import Any

import numpy as np

from gridse.network.switching import Capacitor, Switching, Tap, Tie
from gridse.storage.schema import as_pairs, as_phasors, require
from gridse.tables.schema import Node


def switching_record(switching: Switching) -> dict[str, Any]:
    """JSON has no NaN, so a tie without a rating has none."""
    ties = [
        [tie.label, tie.ends, as_pairs(tie.z_pu).tolist(), tie.ka_per_pu, tie.rated_ka if tie.rated_ka > 0 else None]
        for tie in switching.ties
    ]
    return vars(switching) | {"ties": ties}


def read_switching(record: dict[str, Any] | None, nodes: tuple[Node, ...]) -> Switching:
    """A model without the record has nothing that can be operated."""
    if record is None:
        return Switching()
    ties = tuple(
        Tie(
            str(label),
            tuple((Node(*a), Node(*b)) for a, b in ends),
            as_phasors(np.array(z_pu, float)),
            ka,
            rated or math.nan,
        )
        for label, ends, z_pu, ka, rated in record["ties"]
    )
    capacitors = tuple(
        Capacitor(str(label), tuple(Node(*node) for node in some), float(mvar), bool(is_on))
        for label, some, mvar, is_on in record["capacitors"]
    )
    require(all(tie.z_pu.shape == (len(tie.ends),) * 2 for tie in ties), "each tie must have a matrix of impedances")
    require(
        set(nodes).issuperset(node for one in capacitors for node in one.nodes), "its capacitors must be at its nodes"
    )
    taps = tuple(Tap(str(label), *map(float, figures)) for label, *figures in record["taps"])
    return Switching(
        dict(record["switches"]), ties, capacitors, taps, dict(record["aliases"]), tuple(record["dead_buses"])
    )
