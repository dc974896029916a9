"""Base voltages for the buses that a script leaves without one."""

import math
from typing import Any

from gridse.network.dss.engine import activate, value_of
from gridse.network.dss.syntax import word
from gridse.network.dss.wiring import SAME_LEVEL_SHARE


def complete_bases(engine: Any) -> None:
    """The levels are those that the sources and the windings are rated for."""
    engine.Text.Command("MakeBusList")
    given_kv = {}
    for index, bus in enumerate(engine.Circuit.AllBusNames()):
        engine.Circuit.SetActiveBusi(index)
        given_kv[bus] = engine.Bus.kVBase()
    if all(given_kv.values()):
        return
    levels_kv, single_kv = {kv * math.sqrt(3) for kv in given_kv.values() if kv}, set[float]()
    for label in engine.Circuit.AllElementNames():
        if key := {"vsource": "basekv", "transformer": "kvs", "autotrans": "kvs"}.get(label.lower().split(".")[0]):
            rated_kv = map(float, value_of(engine, label, key).split(","))
            (levels_kv if activate(engine, label).NumPhases() > 1 else single_kv).update(rated_kv)
    # A single-phase winding is rated to earth, and adds a level only if it is near none that is known.
    for kv in sorted(kv * math.sqrt(3) for kv in single_kv):
        if all(abs(kv / level - 1) > SAME_LEVEL_SHARE for level in levels_kv):
            levels_kv.add(kv)
    engine.Commands([f"Set VoltageBases={sorted(levels_kv)}", "CalcVoltageBases"])
    for bus, kv in given_kv.items():
        if kv:
            engine.Text.Command(f"SetkVBase bus={word(bus)} kVLN={kv!r}")
