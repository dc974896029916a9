"""A synthetic medium-voltage feeder that is modelled down to its customers, as a European utility's GIS has it."""

from collections.abc import Iterator

import numpy as np

from gridse.network.dss.circuit import Circuit

# Of each substation. With its two buses, that makes 346 nodes.
STREETS, POLES, HOUSES = 4, 20, 100
# A bus continues the line that is being built this often; otherwise it starts a branch anywhere on it.
CONTINUING_SHARE = 0.8
HOUSE_KW = (1.0, 3.0)
# About those of 240 mm² and 185 mm² aluminium cables and a 25 mm² service, in ohms and nF for each km.
LINE_CODES = {
    "trunk": "nphases=3 r1=0.125 x1=0.11 r0=0.5 x0=0.35 c1=300 c0=300 normamps=400",
    "street": "nphases=3 r1=0.164 x1=0.075 r0=0.66 x0=0.3 c1=0 c0=0 normamps=310",
    "service": "nphases=1 rmatrix=[2.4] xmatrix=[0.16] cmatrix=[0] normamps=100",
}
TRUNK_KM, STREET_KM, SERVICE_KM = (0.1, 0.5), (0.015, 0.04), (0.008, 0.03)


def town_circuit(substations: int, seed: int) -> Circuit:
    """A 22 kV trunk, with delta-wye substations whose streets feed single-phase houses. A hundred have 34,603 nodes."""
    return Circuit.from_script("\n".join(_commands(substations, np.random.default_rng(seed))), "town")


def _commands(substations: int, rng: np.random.Generator) -> Iterator[str]:
    yield "Set DefaultBaseFrequency=50"
    yield "New Circuit.town bus1=grid basekv=22 pu=1.03 r1=0 x1=1e-5 r0=0 x0=1e-5"
    yield from (f"New LineCode.{name} {code} units=km" for name, code in LINE_CODES.items())
    trunk = [f"m{number}" for number in range(substations)]
    yield from _lines("grid", trunk, "trunk", TRUNK_KM, rng)
    for number, bus in enumerate(trunk):
        yield from _substation(bus, f"s{number}", rng)
    yield from ("Set VoltageBases=[22 0.4]", "CalcVoltageBases")


def _substation(primary: str, name: str, rng: np.random.Generator) -> Iterator[str]:
    windings = f"buses=[{primary} {name}] conns=[delta wye] kvs=[22 0.4] kvas=[400 400]"
    yield f"New Transformer.{name} {windings} xhl=4 %loadloss=1.1 %noloadloss=0.15"
    streets = [[f"{name}_{street}_{pole}" for pole in range(POLES)] for street in range(STREETS)]
    for poles in streets:
        yield from _lines(name, poles, "street", STREET_KM, rng)
    for number in range(HOUSES):
        house, pole, phase = f"{name}_h{number}", streets[number % STREETS][rng.integers(POLES)], rng.integers(1, 4)
        ends = f"phases=1 bus1={pole}.{phase} bus2={house}.{phase}"
        yield f"New Line.{house} {ends} linecode=service length={rng.uniform(*SERVICE_KM):.4f} units=km"
        yield f"New Load.{house} phases=1 bus1={house}.{phase} kv=0.23 kw={rng.uniform(*HOUSE_KW):.2f} pf=0.95"


def _lines(
    root: str, buses: list[str], code: str, lengths_km: tuple[float, float], rng: np.random.Generator
) -> Iterator[str]:
    """A random tree, with one line from the root."""
    for index, bus in enumerate(buses):
        if index == 0:
            near = root
        elif rng.random() < CONTINUING_SHARE:
            near = buses[index - 1]
        else:
            near = buses[rng.integers(index)]
        yield f"New Line.{bus} bus1={near} bus2={bus} linecode={code} length={rng.uniform(*lengths_km):.4f} units=km"
