"""A design as OpenDSS commands."""

from collections.abc import Iterator

import numpy as np

from gridse.evaluation.campaign.design import EARTH, NEUTRAL, SOURCE, TIE, Customer, Design, Line, Transformer
from gridse.evaluation.campaign.feeder import USUAL_Q_OVER_P
from gridse.evaluation.campaign.hours import SET_POINT_PU

# Near enough to nothing, and far enough from it for the solver.
STIFF_PU = 1e-6j
# Measured feeders draw about 0.7% more P and 2.5% more Q for each 1% of voltage.
VOLTAGE_DEPENDENT = "model=4 cvrwatts=0.7 cvrvars=2.5"


def commands(design: Design, *, source_z_pu: complex = STIFF_PU, voltage_dependent: bool = False) -> Iterator[str]:
    """The circuit at its mean loads. The source's impedance is per unit on the sum of those."""
    source_kv = design.base_kv[SOURCE] * np.sqrt(design.phases)
    z_ohm = source_z_pu * 1000 * source_kv**2 / sum(customer.mean_kw for customer in design.customers)
    impedance = f"r1={z_ohm.real} x1={z_ohm.imag} r0={z_ohm.real} x0={z_ohm.imag}"
    yield f"New Circuit.campaign phases={design.phases} bus1={SOURCE} basekv={source_kv} pu={SET_POINT_PU} {impedance}"
    yield from (_line(line, line.far) for line in design.lines)
    if design.tie is not None:
        yield f"{_line(design.tie, TIE)} enabled=no"
    for transformer in design.transformers:
        yield from _transformer(design, transformer)
    for bus, kvar in design.capacitors_kvar.items():
        yield f"New Capacitor.{bus} phases={design.phases} bus1={bus} kv={source_kv} kvar={kvar}"
    for customer in design.customers:
        power = f"kw={customer.mean_kw} kvar={USUAL_Q_OVER_P * customer.mean_kw}"
        model = VOLTAGE_DEPENDENT if voltage_dependent else "model=1"
        yield f"New Load.{customer.bus} {connection(design, customer)} {power} {model}"
    yield f"Set VoltageBases=[{' '.join(str(np.sqrt(3) * kv) for kv in sorted(set(design.base_kv.values())))}]"
    yield "CalcVoltageBases"


def connection(design: Design, customer: Customer) -> str:
    """The properties of a load on a customer's conductors, which keeps its model at any plausible voltage."""
    bus = f"{customer.bus}.{customer.conductor}.{NEUTRAL if design.has_neutral else EARTH}"
    return f"phases=1 bus1={bus} kv={design.base_kv[customer.bus]} vminpu=0.5 vmaxpu=1.5"


def _line(line: Line, name: str) -> str:
    near = [EARTH if number == NEUTRAL and line.near == SOURCE else number for number in line.conductors]
    ends = f"bus1={_terminal(line.near, near)} bus2={_terminal(line.far, list(line.conductors))}"
    matrices = {"r": line.z_ohm.real, "x": line.z_ohm.imag, "c": np.zeros(line.z_ohm.shape)}
    spelled = " ".join(f"{letter}matrix=[{_lower_triangle(matrix)}]" for letter, matrix in matrices.items())
    return f"New Line.{name} phases={len(line.conductors)} {ends} {spelled} length=1"


def _terminal(bus: str, conductors: list[int]) -> str:
    return ".".join([bus, *map(str, conductors)])


def _lower_triangle(matrix: np.ndarray) -> str:
    return " | ".join(" ".join(map(str, row[: index + 1])) for index, row in enumerate(matrix))


def _transformer(design: Design, unit: Transformer) -> Iterator[str]:
    name, near_kv, far_kv = f"{unit.far}_{unit.conductor}", design.base_kv[unit.near], design.base_kv[unit.far]
    yield (
        f"New Transformer.{name} phases=1 buses=[{unit.near}.{unit.conductor} {unit.far}.{unit.conductor}] "
        f"kvs=[{near_kv} {far_kv}] kvas=[{unit.rated_kva} {unit.rated_kva}] taps=[1 {unit.tap}] ppm=0 "
        f"xhl={unit.z_percent.imag} %loadloss={unit.z_percent.real} %noloadloss={unit.core_loss_percent}"
    )
    if unit.is_regulator:
        yield f"New RegControl.{name} transformer={name} winding=2 vreg=123 band=1.5 ptratio={1000 * far_kv / 120}"
