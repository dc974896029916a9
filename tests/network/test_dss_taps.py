"""Readings of a circuit's taps, against what OpenDSS gives with its taps at those numbers."""

import numpy as np
import pandas as pd
import pytest

import gridse
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.engine import SOLVER, magnitudes_pu, new_engine

REGULATOR = "kvas=[5000 5000] xhl=0.01 %loadloss=0.001 ppm=0"
GANGED = f"New Transformer.t buses=[b c] kvs=[12.47 12.47] {REGULATOR}"
CONTROL = "New RegControl.k transformer=t winding=2 vreg=124 band=1 ptratio=60"
UNITS = {
    "ganged": f"{GANGED}\n{CONTROL}",
    "tap on the source's side": f"{GANGED}\n{CONTROL} tapwinding=1 vreg=119 band=9",
    "windings reversed": f"{GANGED} buses=[c b]\n{CONTROL} winding=1",
    "uneven range": f"{GANGED} wdg=2 mintap=0.95 maxtap=1.15 numtaps=20\n{CONTROL} band=2",
    "delta to wye": f"{GANGED} conns=[delta wye]\n{CONTROL}",
    "control disabled": f"{GANGED} taps=[1 1.025]\n{CONTROL}\nDisable RegControl.k",
}
BY_PHASE = "\n".join(
    f"New Transformer.t{n} phases=1 buses=[b.{n} c.{n}] kvs=[7.2 7.2] {REGULATOR}\n"
    f"New RegControl.k{n} transformer=t{n} winding=2 vreg=12{n} band=1 ptratio=60"
    for n in "123"
)
LOADS_KW = {"a": 300, "b": 500, "c": 200}


def script(units):
    loads = [
        f"New Load.d{n} phases=1 bus1=d.{n} kv=7.2 kw={kw} kvar={kw / 4} vminpu=0.5 vmaxpu=1.5"
        for n, kw in enumerate(LOADS_KW.values(), start=1)
    ]
    lines = [
        "New Circuit.taps bus1=a basekv=12.47 r1=0 x1=1e-6 r0=0 x0=1e-6",
        "New Line.ab bus1=a bus2=b length=5",
        units,
        "New Line.cd bus1=c bus2=d length=5",
        *loads,
        "Set VoltageBases=[12.47]",
        "CalcVoltageBases",
    ]
    return "\n".join(lines)


def solved_pu(units, positions):
    engine = new_engine([*script(units).splitlines(), SOLVER, "Set controlmode=off"])
    engine.Commands([*(f"Edit RegControl.{name} enabled=yes tapnum={at}" for name, at in positions.items()), "Solve"])
    return magnitudes_pu(engine)


def worst_error_pu(units, positions, read):
    """No voltmeter lies behind the taps, so only their readings can tell of them."""
    true_pu = solved_pu(units, positions)
    rows = [{"line": name, "tap_pos": at} for name, at in read.items()]
    for number, (phase, kw) in enumerate(LOADS_KW.items(), start=1):
        rows.append({"bus": "a", "phase": phase, "vm_pu": true_pu[f"a.{number}"]})
        rows.append({"bus": "d", "phase": phase, "p_mw": kw / 1000, "q_mvar": kw / 4000})
    readings = pd.DataFrame(rows).assign(timestamp=pd.Timestamp("2025-01-01"))
    states = gridse.from_network(Circuit.from_script(script(units), "taps")).estimate(readings)
    wanted_pu = [true_pu[f"{row.bus}.{'abc'.index(row.phase) + 1}"] for row in states.itertuples()]
    return np.abs(states.vm_pu - wanted_pu).max()


@pytest.mark.parametrize("position", [-7, 0, 9])
@pytest.mark.parametrize("case", UNITS)
def test_a_read_tap_gives_the_voltages_of_opendss(case, position):
    assert worst_error_pu(UNITS[case], {"k": position}, {"t": position}) < 2e-5


@pytest.mark.parametrize("name", ["T", "transformer.t", "Transformer.t", "k", "RegControl.K"])
def test_a_reading_names_the_transformer_or_its_control(name):
    assert worst_error_pu(UNITS["ganged"], {"k": -5}, {name: -5}) < 2e-5


@pytest.mark.parametrize("position", [-7, 9])
def test_the_impedance_follows_the_tap(position):
    assert worst_error_pu(f"{GANGED} xhl=8\n{CONTROL}", {"k": position}, {"t": position}) < 2e-5


def test_each_phase_has_its_own_tap():
    positions = {"k1": -4, "k2": 12, "k3": 0}
    assert worst_error_pu(BY_PHASE, positions, positions) < 2e-5
    assert worst_error_pu(BY_PHASE, positions, {}) > 0.01


def test_no_tap_without_a_control_or_in_an_open_delta():
    open_delta = "\n".join(
        f"New Transformer.t{n} phases=1 buses=[b.{n}.2 c.{n}.2] kvs=[12.47 12.47] {REGULATOR}\n"
        f"New RegControl.k{n} transformer=t{n} winding=2 vreg=122 band=2 ptratio=103.9"
        for n in "13"
    )
    for units in (GANGED, f"{open_delta}\nNew Line.jumper phases=1 bus1=b.2 bus2=c.2 switch=y"):
        assert Circuit.from_script(script(units), "taps").network.switching.taps == ()
