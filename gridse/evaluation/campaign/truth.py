"""The true states of a draw. OpenDSS solves them, so they share no code with the twin."""

from typing import Any

import numpy as np

from gridse.errors import GridseError
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import NEUTRAL, SOURCE, Design
from gridse.evaluation.campaign.hours import Hours
from gridse.evaluation.campaign.script import STIFF_PU, commands, connection
from gridse.network.dss.engine import SOLVER, as_input_faults, new_engine, phasors
from gridse.simulation.dss.batch import Batch
from gridse.simulation.truth import states
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots

# On the mean load: a substation transformer of 1.2 + 6j percent that is a quarter loaded.
SOURCE_Z_PU = 0.003 + 0.015j
# Of aluminium's resistance, from 20 degrees Celsius.
SHARE_PER_KELVIN, REFERENCE_CELSIUS = 0.004, 20.0
# Each change of the lines costs OpenDSS a new factorisation, so they follow the air in steps.
STEP_KELVIN = 2.0


def true_states(design: Design, conditions: Conditions, hours: Hours) -> Snapshots:
    """Each node's voltage to its neutral and its consumption, and the flow into each feeder."""
    places = [(bus, conductor) for bus, conductors in design.conductors.items() for conductor in conductors]
    with as_input_faults("the campaign's feeder"):
        engine = _engine(design, conditions)
        volts, customers_kva, head_kva = _solve_hours(engine, design, conditions, hours)
        column = {name: index for index, name in enumerate(engine.Circuit.AllNodeNames())}

    # The last column is the earth, which stands in for the neutral of a bus that has none.
    volts = np.column_stack([volts, np.zeros(len(volts))])
    live = [column[f"{bus}.{conductor}"] for bus, conductor in places]
    neutral = [column.get(f"{bus}.{NEUTRAL}", -1) for bus, _ in places]
    v_pu = (volts[:, live] - volts[:, neutral]) / [1000 * design.base_kv[bus] for bus, _ in places]
    v_pu *= np.exp(-1j * np.angle(v_pu[:, :1]))

    s_mva = np.zeros_like(v_pu)
    s_mva[:, [places.index((one.bus, one.conductor)) for one in design.customers]] = customers_kva / 1000
    s_mva[:, : design.phases] = -head_kva.sum(axis=1) / 1000
    flows = {}
    for feeder, line in enumerate(design.head):
        for index, conductor in enumerate(design.conductors[SOURCE]):
            flow_mva = head_kva[:, feeder, index] / 1000
            place = Channel("p_mw", line=line.far, side="from", phase=design.node(SOURCE, conductor).phase)
            flows[place] = flow_mva, np.full(len(flow_mva), np.nan)
    nodes = [design.node(*place) for place in places]
    return states(hours.timestamps, nodes, v_pu, s_mva, flows).without_empty_channels()


def _engine(design: Design, conditions: Conditions) -> Any:
    """Each customer's PV is a second, negative load."""
    source_z_pu = SOURCE_Z_PU if conditions.source == "impedance" else STIFF_PU
    circuit = commands(design, source_z_pu=source_z_pu, voltage_dependent=conditions.voltage_dependent)
    roofs = [f"New Load.pv_{one.bus} {connection(design, one)} kw=0 kvar=0" for one in design.customers]
    return new_engine([*circuit, *roofs, SOLVER, "Solve"])


def _solve_hours(
    engine: Any, design: Design, conditions: Conditions, hours: Hours
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By hour: the volts of OpenDSS's nodes, each customer's net kVA, and the kVA into each feeder's phases."""
    count = len(design.customers)
    loads = Batch(engine, [f"load.{prefix}{one.bus}" for prefix in ("", "pv_") for one in design.customers])
    head = Batch(engine, [f"line.{line.far}" for line in design.head])
    volts, customers_kva, head_kva = [], [], []
    lines_celsius, is_capacitor_on = REFERENCE_CELSIUS, True
    for hour, timestamp in enumerate(hours.timestamps):
        powers_kva = np.concatenate([hours.load_kva[hour], -hours.pv_kw[hour]])
        loads.set("kW", powers_kva.real)
        loads.set("kvar", powers_kva.imag)
        engine.Vsources.PU(hours.source_pu[hour])
        if conditions.warm_lines and abs(hours.air_celsius[hour] - lines_celsius) >= STEP_KELVIN:
            lines_celsius = hours.air_celsius[hour]
            _set_resistances(engine, design, 1 + SHARE_PER_KELVIN * (lines_celsius - REFERENCE_CELSIUS))
        if hours.is_capacitor_on[hour] != is_capacitor_on:
            is_capacitor_on = hours.is_capacitor_on[hour]
            for bus in design.capacitors_kvar:
                engine.Text.Command(f"Edit Capacitor.{bus} states=[{int(is_capacitor_on)}]")
        engine.Solution.Solve()
        if not engine.Solution.Converged():
            raise GridseError(f"OpenDSS finds no power flow of the campaign's feeder at {timestamp}")
        volts.append(phasors(engine.Circuit.AllBusVolts()))
        customers_kva.append(loads.powers_kva().reshape(2, count, 2).sum(axis=(0, 2)))
        head_kva.append(head.powers_kva().reshape(len(design.head), -1)[:, : design.phases])
    return np.array(volts), np.array(customers_kva), np.array(head_kva)


def _set_resistances(engine: Any, design: Design, factor: float) -> None:
    for number, line in enumerate(design.lines, start=1):
        engine.Lines.Idx(number)
        engine.Lines.RMatrix(factor * line.z_ohm.real.ravel())
