"""Training from a utility's circuit, with OpenDSS as the truth."""

from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from circuits import MIXED, MIXED_BASES
from support import QUICK, assert_honest, phasors, scored

from gridse import InputError, Scenario, load, report, simulate, train
from gridse.network.corrected import changes_table
from gridse.network.dss.circuit import Circuit
from gridse.network.phase_network import Changes
from gridse.simulation.dss.wrong import wrong_circuit
from gridse.tables.schema import Node
from gridse.tables.writers import write_table

# Six transformers of three houses each, along a row of lines that no meter tells apart.
STREET = (
    "New Line.p0 bus1=4 bus2=p0 linecode=wire length=0.1\n"
    + "".join(
        f"New Line.u{n} bus1=p{n} bus2=m{n} linecode=wire length=0.2\n"
        f"New Line.v{n} bus1=m{n} bus2=p{n + 1} linecode=wire length=0.1\n"
        f"New Transformer.t{n} phases=1 buses=[p{n + 1}.{1 + n % 3} x{n}.1] kvs=[7.2 .277] "
        "kvas=[25 25] xhl=2 %loadloss=1.6\n"
        + "".join(
            f"New Line.s{n}{h} phases=1 bus1=x{n}.1 bus2=h{n}{h}.1 rmatrix=[.03] xmatrix=[.01] cmatrix=[0] length=1\n"
            f"New Load.h{n}{h} phases=1 bus1=h{n}{h}.1 kv=.277 kw=8 pf=0.95 vminpu=0.5 vmaxpu=1.5\n"
            for h in range(3)
        )
        for n in range(6)
    )
    + "New Line.spare bus1=m2 bus2=nowhere linecode=wire length=0.5\n"
)
WRONG = Changes(
    lengths={"on": 0.6},
    ratios={"transformer.rb": 1.0125},
    rehung={"one": Node("1", "c"), "transformer.t4": Node("p5", "a"), "s01": Node("x3", "a")},
)


@pytest.fixture(scope="module")
def town():
    return simulate(Circuit.from_script(MIXED + STREET + MIXED_BASES, "town"), Scenario(hours=2184, meters="smart"))


def held_out_scores(estimator, simulation):
    hours = simulation.rows(estimator.held_out(simulation.exact.timestamps))
    return scored(estimator, hours, hours.read("smart"))


def test_a_correct_circuit_comes_back_with_no_correction(town):
    estimator = train(town.read("smart"), network=town.feeder, settings=QUICK)
    assert changes_table(town.feeder, estimator.calibration).empty and not estimator.phase_warnings()
    assert estimator.nodes == town.feeder.nodes
    assert held_out_scores(estimator, town)["error_pu"] < 5e-4


@pytest.mark.parametrize(
    ("unit", "load", "kv_per_amp"),
    [
        ("buses=[b c] conns=[delta wye] kvs=[12.47 .48]", "bus1=c kv=.48", 12.47 * 3**0.5),
        ("buses=[b c] conns=[wye wye] kvs=[12.47 .48]", "bus1=c kv=.48", 12.47 * 3**0.5),
        ("phases=1 buses=[b.1.2 c.1] kvs=[12.47 .277]", "phases=1 bus1=c.1 kv=.277", 12.47),
    ],
)
def test_a_transformers_loading_is_against_its_nameplate(unit, load, kv_per_amp):
    script = f"""New Circuit.t basekv=12.47 bus1=s
    New Line.head bus1=s bus2=b length=0.1
    New Transformer.t {unit} kvas=[100 100] xhl=1 %loadloss=0.5
    New Load.c {load} kw=60 pf=1
    Set VoltageBases=[12.47 .48]
    CalcVoltageBases"""
    week = simulate(Circuit.from_script(script, "one"), Scenario(hours=100, meters="smart", pv_scale=0))
    estimator = train(week.read("smart"), network=week.feeder, settings=QUICK)
    true = week.truth.query("bus == 'c'").groupby("timestamp")
    kva = 1000 * np.hypot(true.p_mw.sum(), true.q_mvar.sum()) / true.vm_pu.mean()
    flows = estimator.flows(week.readings).query("line == 'transformer.t'").groupby("timestamp")
    np.testing.assert_allclose(flows.loading_percent.mean(), kva, rtol=0.04)
    np.testing.assert_allclose(flows.i_ka.mean(), kva / kv_per_amp / 1000, rtol=0.04)
    peaks = report(estimator, week.readings).loading.query("line == 'transformer.t'")
    assert peaks.loading_percent.mean() == pytest.approx(kva.max(), rel=0.04)
    assert peaks.rated_kva.sum() == pytest.approx(100)


def test_every_bus_is_estimated_with_honest_bars_from_a_wrong_circuit(town):
    estimator = train(town.read("smart"), network=wrong_circuit(town.feeder, 1)[0], settings=QUICK)
    record = held_out_scores(estimator, town)
    assert estimator.nodes == town.feeder.nodes and record["error_pu"] < 6e-4
    assert_honest(record, high=0.999)
    flows = estimator.flows(town.rows(np.arange(20)).readings).query("line == 'head'")
    true = town.rows(np.arange(20)).truth.query("line == 'head'")
    np.testing.assert_allclose(flows[["p_mw", "i_ka"]], true[["p_mw", "i_ka"]], rtol=0.02, atol=1e-3)


def test_the_command_corrects_each_kind_and_writes_a_circuit_that_solves_as_the_twin(town, gridse):
    Path("gis.dss").write_text(script := town.feeder.changed(WRONG).script())
    table = town.readings
    table["bus"], table.loc[table.bus.str.startswith("h", na=False), "phase"] = table.bus.str.upper(), None
    write_table(table, Path("readings.parquet"))
    gridse("train", "readings.parquet", "--network", "gis.dss", "--out", "m.safetensors", "--steps", 10)
    assert Path("gis.dss").read_text() == script
    changes = pd.read_csv("m.lines.csv").set_index("line")
    assert changes.change.to_dict() == {
        "on": "length",
        "transformer.rb": "tap",
        "one": "phase",
        "transformer.t4": "phase",
        "s01": "transformer",
    }
    assert changes.r_factor["on"] == pytest.approx(1 / 0.6, rel=0.1)
    assert pd.read_csv("m.meters.csv").set_index("bus").transformer["H01"] == "transformer.t0"
    hours = simulate("m.network.dss", Scenario(hours=3, meters="injections", noise=0))
    found = load("m.safetensors").estimate(hours.readings.assign(bus=hours.readings.bus.str.upper()))
    assert set(hours.feeder.nodes) == set(town.feeder.nodes)
    both = found.assign(bus=found.bus.str.lower()).merge(
        hours.truth, on=["timestamp", "bus", "phase"], suffixes=("", "_dss")
    )
    assert len(both) == len(found)
    # The circuit leaves out the shunts and taps that the twin has but does not claim.
    apart_pu = np.abs(phasors(both) - both.vm_pu_dss * np.exp(1j * np.radians(both.va_degree_dss)))
    assert (apart_pu < 1.96 * np.hypot(both.vm_pu_std, np.radians(both.va_degree_std))).all()


def test_taps_and_capacitors_that_change_are_followed_in_each_snapshot():
    controls = "".join(f"New RegControl.r{p} transformer=r{p} winding=2 vreg=122 band=1.5 ptratio=60\n" for p in "abc")
    controls += "New Capacitor.bank bus1=p3 kv=12.47 kvar=450\n"
    controls += "New CapControl.bank capacitor=bank element=line.head type=current ctratio=1 on=95 off=75\n"
    circuit = Circuit.from_script(MIXED + STREET + controls + MIXED_BASES, "town")
    simulation = simulate(circuit, Scenario(hours=2184, meters="smart", regulators="active"))
    estimator = train(simulation.read("smart"), network=circuit, settings=QUICK)
    record = held_out_scores(estimator, simulation)
    assert record["vm_rms_pu"] < 1.2e-3 and record["vm_coverage"] > 0.9 and (record["status"] < 3).mean() > 0.95
    assert "transformer.ra" in " ".join(estimator.summary())


def houses(phases):
    """Nine houses along a street: as a circuit with each on these phases, and as a balanced network."""
    script, net = "New Circuit.lv bus1=0 basekv=0.4 r1=0 x1=1e-6 r0=0 x0=1e-6\n", pp.create_empty_network()
    pp.create_ext_grid(net, pp.create_bus(net, 0.4, name="0"))
    for bus in range(1, 10):
        above, size = (bus - 1) // 3, "phases=3 kv=0.4" if phases == 3 else "phases=1 kv=0.23"
        script += f"New Line.l{bus} bus1={above} bus2={bus} r1=0.06 x1=0.01 r0=0.06 x0=0.01 c1=0 c0=0\n"
        script += f"New Load.{bus} bus1={bus}{'' if phases == 3 else f'.{1 + bus % 3}'} {size} kw=5 vminpu=0.5\n"
        pp.create_line_from_parameters(net, above, pp.create_bus(net, 0.4, name=str(bus)), 1, 0.06, 0.01, 0, 1)
        pp.create_load(net, bus, 0.005)
    table = simulate(
        Circuit.from_script(script + "Set VoltageBases=[0.4]\nCalcV\n", "lv"), Scenario(hours=1000, meters="smart")
    ).readings
    by_bus = table.groupby(["timestamp", "bus"], as_index=False)
    return table, by_bus.agg({"p_mw": "sum", "q_mvar": "sum", "vm_pu": "mean"}).mask(lambda t: t == 0), net


def test_single_phase_loads_beside_a_balanced_network_are_said_to_be_so():
    by_phase, by_bus, net = houses(1)
    with pytest.raises(InputError, match="by phase, but the network is a balanced one"):
        train(by_phase, network=net)
    estimator = train(by_bus, network=net, settings=QUICK)
    assert "look single-phase" in " ".join(estimator.summary()) and set(estimator.calibration["r_factor"]) == {1}


def test_a_network_in_the_wrong_unit_is_not_taken_for_single_phase_loads():
    _, by_bus, net = houses(3)
    net.line.length_km /= 3.28
    estimator = train(by_bus, network=net, settings=QUICK)
    assert "single-phase" not in " ".join(estimator.summary()) and np.median(estimator.calibration["r_factor"]) > 2
