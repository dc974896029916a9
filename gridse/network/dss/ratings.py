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
    if part.kind == "generator":  # OpenDSS gives its present output, which has the multiplier in it
        engine.Generators.Name(part.name)
        return complex(engine.Generators.kW(), engine.Generators.kvar()) / 1000
    factor = engine.Solution.LoadMult() if value_of(engine, part.label, "status").lower() == "variable" else 1.0
    engine.Loads.Name(part.name)
    return factor * complex(engine.Loads.kW(), engine.Loads.kvar()) / 1000
