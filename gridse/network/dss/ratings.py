"""The sizes that a circuit gives its loads and generators."""

from typing import Any

from gridse.network.dss.engine import activate, phasors
from gridse.network.dss.repairs import value_of
from gridse.network.dss.wiring import Element


def rated_mva(engine: Any, part: Element) -> complex:
    """A load's consumption or a generator's output at 1 pu, with the circuit's multiplier where that applies."""
    if part.kind == "pvsystem":
        engine.PVsystems.Name(part.name)
        return complex(engine.PVsystems.Pmpp()) / 1000
    if part.kind == "storage":
        return complex(float(value_of(engine, part.label, "kwrated"))) / 1000
    if part.kind == "isource":
        return -complex(phasors(activate(engine, part.label).Powers()).sum()) / 1000
    kind, multiplier = {
        "load": (engine.Loads, engine.Solution.LoadMult),
        "generator": (engine.Generators, engine.Solution.GenMult),
    }[part.kind]
    factor = multiplier() if value_of(engine, part.label, "status").lower() == "variable" else 1.0
    kind.Name(part.name)
    return factor * complex(kind.kW(), kind.kvar()) / 1000
