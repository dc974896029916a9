"""Putting right the elements that OpenDSS saves wrongly.

It saves the properties that were set, but what they mean depends on their order, on the options of that moment and on
what has acted since. An element whose admittance matrix comes back changed is described again by its figures.
"""

import math
from typing import Any

import numpy as np

from gridse.network.dss.description import Description, Part
from gridse.network.dss.engine import activate, new_engine, open_conductors, primitive_siemens, value_of
from gridse.network.dss.ratings import rated_amps

# Properties are saved with 15 digits, and an inversion loses a few.
SAME_SHARE = 1e-9
WHOLE_MATRIX = 2
# What settles each kind, in an order in which none undoes another.
FIGURES = {
    "load": "basefreq kw kvar",
    "capacitor": "basefreq numsteps cuf r xl states",
    "generator": "basefreq kw kvar maxkvar minkvar kva",
    "fault": "r",
    "vsource": "basefreq frequency basekv z1 z0 z2",
    "storage": "kwhstored state kw kvar",
    "transformer": "basefreq xscarray %noloadloss %imag ppm_antifloat leadlag xrconst",
    "autotrans": "basefreq xscarray %noloadloss %imag ppm_antifloat leadlag xrconst",
}
WINDING = {"transformer": "conn kv kva tap %r rneut xneut", "autotrans": "conn kv kva tap %r"}


def primitives(engine: Any, labels: list[str]) -> dict[str, np.ndarray]:
    """Each element's admittance matrix in service, with its conductors closed. The engine is left so."""
    for label in labels:
        element = activate(engine, label)
        element.Enabled(True)
        # Closing also renews a matrix that an option has made stale.
        for terminal, conductor in open_conductors(element) or [(1, 1)]:
            element.Close(terminal, conductor)
    engine.Solution.BuildYMatrix(WHOLE_MATRIX, True)
    return {label: primitive_siemens(engine, label) for label in labels}


def differing(description: Description, wanted: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The matrices of the described elements that are not the wanted ones."""
    found = primitives(new_engine(description.building()), list(wanted))
    return {label: y for label, y in found.items() if not _is_same(y, wanted[label])}


def repaired(description: Description, engine: Any, wanted: dict[str, np.ndarray]) -> Description:
    """With the figures that the engine has, wherever the saved properties give others."""
    if not (unlike := differing(description, wanted)):
        return description
    by_matrix = {"line": _line, "reactor": _reactor}
    parts = [
        by_matrix[part.kind](part, engine, wanted[part.label]) if part.kind in by_matrix else _by_figures(part, engine)
        for part in description.parts
        if part.label in unlike
    ]
    # A line that loses its code keeps the rating, if the code had one.
    amps = rated_amps(engine, description)
    parts = [part.plus(("normamps", amps[part.label])) if part.label in amps else part for part in parts]
    description = description.with_parts(parts)
    if not (loads := [part for part in parts if part.kind == "load"]):
        return description
    # What is left of a load's difference is its growth to the circuit's year.
    unlike, grown = differing(description, wanted), []
    for part in loads:
        if part.label in unlike and unlike[part.label][0, 0]:
            factor, given = abs(wanted[part.label][0, 0] / unlike[part.label][0, 0]), dict(part.properties)
            grown.append(
                part.without("kw", "kvar").plus(*((key, factor * float(given[key])) for key in ("kw", "kvar")))
            )
    return description.with_parts(grown)


def _is_same(found: np.ndarray, wanted: np.ndarray) -> bool:
    return found.shape == wanted.shape and np.abs(found - wanted).max() <= SAME_SHARE * np.abs(wanted).max()


def _by_figures(part: Part, engine: Any) -> Part:
    def figures(keys: str) -> list[tuple[str, str]]:
        return [(key, value) for key in keys.split() if (value := value_of(engine, part.label, key))]

    if part.kind in WINDING:
        buses, part = activate(engine, part.label).BusNames(), part.plus(*figures("phases windings"))
        for winding in range(1, len(buses) + 1):
            engine.Properties.Value("wdg", str(winding))
            part = part.plus(("wdg", winding), *figures(WINDING[part.kind]))
        return part.plus(*figures(FIGURES[part.kind])).on_buses(buses)
    # A tuning would set the reactance again.
    return part.without("harm").plus(*figures(FIGURES.get(part.kind, "")))


def _line(part: Part, engine: Any, y_siemens: np.ndarray) -> Part:
    """By its matrices for each unit of its length, which no code, geometry or earth model can change."""
    count, length = len(y_siemens) // 2, float(value_of(engine, part.label, "length"))
    z_ohm = np.linalg.inv(-y_siemens[:count, count:]) / length
    b_siemens = 2 * (y_siemens[:count, :count] + y_siemens[:count, count:]).imag / length
    c_nf = 1e9 * b_siemens / (2 * math.pi * engine.Solution.Frequency())
    matrices = _triangles(rmatrix=z_ohm.real, xmatrix=z_ohm.imag, cmatrix=c_nf)
    switch = [("switch", "yes")] * (value_of(engine, part.label, "switch").lower() == "yes")
    units = value_of(engine, part.label, "units")
    kept = [pair for pair in part.properties if pair[0] == "enabled"]
    line = Part(part.kind, part.name, ()).plus(("phases", count)).on_buses(activate(engine, part.label).BusNames())
    return line.plus(*switch, *matrices, ("length", length), ("units", units), *kept)


def _reactor(part: Part, engine: Any, y_siemens: np.ndarray) -> Part:
    """By its matrices, unless it is in delta."""
    buses, count = activate(engine, part.label).BusNames(), len(y_siemens) // 2
    if len(buses) == 1:
        return part.plus(("basefreq", value_of(engine, part.label, "basefreq")))
    z_ohm = np.linalg.inv(y_siemens[:count, :count])
    reactor = Part(part.kind, part.name, ()).plus(("phases", count)).on_buses(buses)
    return reactor.plus(*_triangles(rmatrix=z_ohm.real, xmatrix=z_ohm.imag))


def _triangles(**matrices: np.ndarray) -> list[tuple[str, str]]:
    return [
        (key, " | ".join(" ".join(map(repr, row[: index + 1])) for index, row in enumerate(values.tolist())))
        for key, values in matrices.items()
    ]
