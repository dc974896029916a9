"""Base voltages for the buses that a script leaves without one, or with that of another level."""

import math
from typing import Any

from gridse.network.dss.engine import activate, value_of
from gridse.network.dss.syntax import word
from gridse.network.dss.wiring import SAME_LEVEL_SHARE

# Beyond the √3 between a winding's rating and its voltage to earth.
OTHER_LEVEL_FACTOR = 1.9


def complete_bases(engine: Any) -> None:
    """The levels are those that the sources and the windings are rated for."""
    engine.Text.Command("MakeBusList")
    given_kv, rated_kv = bases_kv(engine), _rated_kv(engine)
    levels_kv = set(given_kv.values()) - {0.0}
    if all(given_kv.values()) and all(any(_is_near(kv, level) for level in levels_kv) for kv in rated_kv):
        return
    for kv in rated_kv:
        if all(abs(kv / level - 1) > SAME_LEVEL_SHARE for level in levels_kv):
            levels_kv.add(kv)
    engine.Commands([f"Set VoltageBases={[kv * math.sqrt(3) for kv in sorted(levels_kv)]}", "CalcVoltageBases"])
    for bus, kv in bases_kv(engine).items():
        if _is_near(given_kv[bus], kv):
            engine.Text.Command(f"SetkVBase bus={word(bus)} kVLN={given_kv[bus]!r}")


def _is_near(kv: float, other_kv: float) -> bool:
    return kv < OTHER_LEVEL_FACTOR * other_kv and other_kv < OTHER_LEVEL_FACTOR * kv


def bases_kv(engine: Any) -> dict[str, float]:
    """Of each bus, to earth; zero where it has none."""
    found = {}
    for index, bus in enumerate(engine.Circuit.AllBusNames()):
        engine.Circuit.SetActiveBusi(index)
        found[bus] = engine.Bus.kVBase()
    return found


def _rated_kv(engine: Any) -> list[float]:
    """To earth. Those of three-phase parts come first, since a single-phase one may lie between two phases."""
    found = set()
    for label in engine.Circuit.AllElementNames():
        if key := {"vsource": "basekv", "transformer": "kvs", "autotrans": "kvs"}.get(label.lower().split(".")[0]):
            is_single = activate(engine, label).NumPhases() == 1
            ratings_kv = map(float, value_of(engine, label, key).split(","))
            found |= {(is_single, kv if is_single else kv / math.sqrt(3)) for kv in ratings_kv}
    return [kv for _, kv in sorted(found)]
