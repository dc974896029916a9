"""Each change is held to a script that has it written in by hand."""

import numpy as np
import pytest
from network.zoo import BASES, HOUSE, START, TAP, ZOO, Z, assert_same_volts

from gridse.errors import InputError
from gridse.network.dss.circuit import Circuit
from gridse.network.phase_network import Changes
from gridse.simulation.dss.builtin import build_circuit
from gridse.simulation.dss.wrong import wrong_circuit
from gridse.tables.schema import Node

LATERAL = f"""{START}
New Line.lat phases=1 bus1=b.3 bus2=m.3 {Z}
New Line.on phases=1 bus1=n.3 bus2=m.3 {Z}
New Capacitor.n phases=1 bus1=n.3 kv=7.2 kvar=50
New Transformer.t {TAP} buses=[n.3 x.1.0 x.0.2]{HOUSE}
New Transformer.u {TAP} buses=[a.2 y.1.0 y.0.2]
{BASES}"""
BANK = ZOO["capacitor off"]
ON = BANK.replace("states=[0]", "")
AT_B = [Node("b", phase) for phase in "abc"]
UNIT = "New Capacitor.more phases=1 bus1=b.{} kv=7.19955785679463 kvar={}\nSet Volt"
CASES = {
    "length": (ZOO["geometry"], Changes(lengths={"c": 1.5}), {"length=3": "length=4.5"}),
    "length of a code": (ZOO["centre tap"], Changes(lengths={"drop": 0.5}), {"length=80": "length=40"}),
    "ratio": (ZOO["wye wye"], Changes(ratios={"transformer.t": 1.04}), {"1.025": "1.066"}),
    "regulator": (ZOO["open-delta regulators"], Changes(ratios={"transformer.r1": 1.05}), {"1.05]": "1]"}),
    "ratio of two units": (
        ZOO["centre tap of two units"],
        Changes(ratios={"transformer.t": 1.02}),
        {"xhl=2": "xhl=2 taps=[1.02 1]"},
    ),
    "lateral": (LATERAL, Changes(rehung={"lat": Node("b", "a")}), {"b.3": "b.1", "m.3": "m.1", "n.3": "n.1"}),
    "service": (LATERAL, Changes(rehung={"drop": Node("y", "b")}), {"bus1=x.1.2": "bus1=y.1.2"}),
    "onto a moved lateral": (
        LATERAL,
        Changes(rehung={"lat": Node("a", "a"), "transformer.u": Node("m", "c")}),
        {"b.3": "a.1", "m.3": "m.1", "n.3": "n.1", "[a.2": "[m.1"},
    ),
    "two units": (ZOO["centre tap of two units"], Changes(rehung={"transformer.t": Node("a", "b")}), {"b.3": "a.2"}),
    "between phases": (ZOO["centre tap between phases"], Changes(rehung={"transformer.t": AT_B[2]}), {"2.3": "3.1"}),
    "load": (LATERAL, Changes(loads={Node("b", "a"): "b"}), {"bus1=b.1": "bus1=b.2"}),
    "capacitor on": (BANK, Changes(capacitors=dict(zip(AT_B, (0.19, 0.2, 0.22), strict=True))), {"[0]": "[1]"}),
    "controlled capacitor on": (
        ZOO["capacitor controlled"],
        Changes(capacitors=dict.fromkeys(AT_B, 0.2)),
        {"New CapControl": "!"},
    ),
    "capacitor off": (ZOO["capacitor in delta"], Changes(capacitors=dict.fromkeys(AT_B, -0.21)), {"New Cap": "!"}),
    "capacitor step": (ZOO["capacitor steps"], Changes(capacitors=dict.fromkeys(AT_B, -0.11)), {"1 1 0": "1 0 0"}),
    "capacitor resized": (ON, Changes(capacitors=dict.fromkeys(AT_B, 0.05)), {"600": "750"}),
    "one phase's unit": (
        ON,
        Changes(capacitors={AT_B[0]: -0.2}),
        {"New Cap": "!", "Set Volt": UNIT.format(2, 200).replace("Set Volt", UNIT.format(3, 200).replace("more", "z"))},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_gives_the_circuit_that_has_it(case):
    script, changes, edits = CASES[case]
    changed = Circuit.from_script(script, case).changed(changes)
    for old, new in edits.items():
        assert old in script
        script = script.replace(old, new)
    assert_same_volts(changed.script(), script)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (Changes(lengths={"nowhere": 2}), "no line nowhere"),
        (Changes(lengths={"lat": 0}), "positive"),
        (Changes(rehung={"l2": Node("s", "a")}), "single-phase lateral"),
        (Changes(rehung={"lat": Node("n", "c")}), "below itself"),
        (Changes(rehung={"drop": Node("m", "c")}), "cannot hang from m.c"),
        (Changes(loads={Node("m", "c"): "a"}), "cannot move"),
    ],
)
def test_an_impossible_change_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        Circuit.from_script(LATERAL, "x").changed(changes)


def test_a_wrong_model_has_about_the_faults_asked_for():
    true = build_circuit("ieee123-3ph")
    wrong, changes = wrong_circuit(true, 1, lengths=0.3, phases=0.1)
    assert changes == wrong_circuit(true, 1, lengths=0.3, phases=0.1)[1]
    loads = [{p.name: c.wiring.nodes_at(p) for p in c.parts("load")} for c in (true, wrong)]
    assert sum(loads[0][name] != loads[1][name] for name in loads[0]) in range(7, 11)
    ohms = [c.network.grid.branches.z_pu[c.network.lines] for c in (true, wrong)]
    assert 0.25 < np.abs(ohms[1] / ohms[0] - 1).max() <= 0.3


def test_a_wrong_model_hangs_a_service_on_the_neighbour():
    wrong, changes = wrong_circuit(Circuit.from_script(LATERAL, "x"), 0, lengths=0, phases=0, customers=1)
    assert changes == Changes(rehung={"drop": Node("y", "b")}) and Node("h", "b") in wrong.customers
