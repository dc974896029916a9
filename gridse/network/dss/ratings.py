"""The sizes that a circuit gives its lines, loads and generators."""

from typing import Any

import numpy as np

from gridse.network.dss.description import Description
from gridse.network.dss.engine import activate, phasors, value_of
from gridse.network.dss.wiring import WOUND, Element

# What OpenDSS gives a line without a rating, and how it saves that where a line code has handed it on.
PLACEHOLDER_A, HANDED_ON = 400.0, "ratings=400 normamps=400 emergamps=600"
PLACEHOLDER_KVA = 1000.0


def rated_amps(engine: Any, description: Description) -> dict[str, float]:
    """By label, the normal rating of each line and reactor that was given one."""
    codes = {part.name for part in description.parts if part.kind == "linecode" and "normamps" in dict(part.properties)}
    found = {}
    for part in (part for part in description.parts if part.kind in ("line", "reactor")):
        own, amps = dict(part.properties), activate(engine, part.label).NormalAmps()
        is_set = "normamps" in own and HANDED_ON not in " ".join(map("=".join, part.properties))
        is_inherited = (
            amps != PLACEHOLDER_A or own.get("linecode", "").lower() in codes or {"geometry", "spacing"} & {*own}
        )
        # A reactor's rating otherwise follows from the default size of a shunt reactor.
        if is_set or (part.kind == "line" and is_inherited):
            found[part.label] = amps
    return found


def rated_kva(engine: Any, description: Description) -> dict[str, np.ndarray]:
    """By label, the rating of each winding of each transformer; NaN unless it or its code was given one."""
    given = {part.label: dict(part.properties) for part in description.parts if part.kind in (*WOUND, "xfmrcode")}
    found = {}
    for part in (part for part in description.parts if part.kind in WOUND):
        keys = {*given[part.label], *given.get(f"xfmrcode.{given[part.label].get('xfmrcode', '').lower()}", ())}
        kvas = np.array(value_of(engine, part.label, "kvas").split(","), dtype=float)
        found[part.label] = kvas if keys & {"kva", "kvas"} or (kvas != PLACEHOLDER_KVA).any() else kvas * np.nan
    return found


def rated_mva(engine: Any, part: Element) -> complex:
    """A load's consumption or a generator's output at 1 pu, with the circuit's multiplier where that applies."""
    if part.kind == "pvsystem":
        engine.PVsystems.Name(part.name)
        return complex(engine.PVsystems.Pmpp()) / 1000
    if part.kind == "storage":
        return complex(float(value_of(engine, part.label, "kwrated"))) / 1000
    if part.kind == "isource":
        return -complex(phasors(activate(engine, part.label).Powers()).sum()) / 1000
    if part.kind == "generator":  # OpenDSS gives its present output, which has the multiplier in it
        engine.Generators.Name(part.name)
        return complex(engine.Generators.kW(), engine.Generators.kvar()) / 1000
    factor = engine.Solution.LoadMult() if value_of(engine, part.label, "status").lower() == "variable" else 1.0
    engine.Loads.Name(part.name)
    return factor * complex(engine.Loads.kW(), engine.Loads.kvar()) / 1000
