import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from network.zoo import ZOO, assert_same_volts, plain_volts

from gridse import InputError, Scenario, simulate
from gridse.evaluation.scores import Voltages
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.engine import magnitudes_pu
from gridse.simulation.dss.builtin import build_circuit
from gridse.simulation.dss.ratings import circuit_ratings
from gridse.simulation.operation import operate
from gridse.simulation.profile_files import read_load_profile
from gridse.simulation.simulate import open_feeder
from gridse.simulation.store import read_stored, write_simulation
from gridse.tables.schema import Channel, Node

SMALL = """
New Circuit.small bus1=Sub basekv=12.47 pu=1 r1=0 x1=1e-6 r0=0 x0=1e-6
New Line.main bus1=Sub bus2=far r1=2 x1=3 r0=2 x0=3 c1=0 c0=0
New Line.idle bus1=nowhere bus2=beyond
New Load.one phases=1 bus1=far.2 kv=7.2 kw=300 kvar=100 vminpu=0.5
"""
BASES = "Set VoltageBases=[12.47]\nCalcVoltageBases\n"


@pytest.fixture(scope="module")
def three_phase():
    return open_feeder("ieee123-3ph")


def test_the_published_voltages(data_dir):
    published = pd.read_csv(data_dir / "feeders" / "ieee123" / "ieee_published_voltages.csv", dtype={"node": str})
    solved_pu = magnitudes_pu(build_circuit("ieee123-3ph", published_taps=True).engine)
    ours_pu = (published.node + "." + published.phase.map({"A": "1", "B": "2", "C": "3"})).map(solved_pu)
    gaps_pu = (ours_pu - published.vm_pu)[published.node != "610"].dropna()
    assert len(gaps_pu) > 250 and gaps_pu.abs().max() < 0.002


def test_one_phase_keeps_to_the_closed_form_and_the_tables_signs(tmp_path):
    (tmp_path / "small.DSS").write_text(SMALL + BASES)
    simulation = simulate(tmp_path / "small.DSS", Scenario(hours=24))
    operation, truth = operate(circuit_ratings(simulation.feeder), simulation.scenario), simulation.truth
    load, source, line = (
        truth.query(f"{place} and phase == 'b'") for place in ("bus == 'far'", "bus == 'sub'", "line == 'main'")
    )
    s_mva, base_kv = operation.load_mva[:, 0] - operation.pv_mw[:, 0], 12.47 / math.sqrt(3)
    np.testing.assert_allclose(load.p_mw + 1j * load.q_mvar, s_mva, atol=1e-7)
    v_kv, source_kv = (
        base_kv * t.vm_pu.to_numpy() * np.exp(1j * np.radians(t.va_degree.to_numpy())) for t in (load, source)
    )
    np.testing.assert_allclose(source_kv - v_kv, (2 + 3j) * np.conj(s_mva / v_kv), atol=1e-6)
    np.testing.assert_allclose(source.va_degree, -120, atol=1e-4)
    np.testing.assert_allclose(line.p_mw, -source.p_mw, atol=1e-6)
    np.testing.assert_allclose(line.i_ka, np.abs(s_mva / v_kv), atol=1e-7)
    assert operation.pv_mw.any() and simulation.metered == {Node("far", "b")}
    assert simulation.feeder.dead_buses == ["beyond", "nowhere"]


def test_a_script_leaves_the_working_directory_as_it_was(tmp_path, monkeypatch):
    (folder := tmp_path / "my (circuits)").mkdir()
    (folder / "parts.dss").write_text(
        SMALL + "New Generator.g bus1=far kv=12.47 kw=50\nNew PVSystem.p bus1=far kv=12.47\n"
    )
    (folder / "master.dss").write_text(f"Clear\nRedirect parts.dss\n{BASES}Solve\nShow Voltages\nExport Currents\n")
    monkeypatch.chdir(tmp_path)
    simulation = simulate("my (circuits)/master.dss", Scenario(hours=13, pv_scale=0))
    assert Path.cwd() == tmp_path and {path.name for path in tmp_path.rglob("*.*")} == {"parts.dss", "master.dss"}
    made_mw = operate(circuit_ratings(simulation.feeder), simulation.scenario).generator_mva.real.sum(axis=1)
    np.testing.assert_allclose(
        simulation.exact.select([Channel("p_mw", "far", phase="a")]).values[:, 0], -made_mw / 3, atol=1e-4
    )


@pytest.mark.parametrize("pv_scale", [1, 3])
def test_a_circuits_own_pv_grows_with_the_scale(pv_scale):
    circuit = Circuit.from_script(f"{SMALL}New PVSystem.p bus1=far kv=12.47 pmpp=500 kva=500\n{BASES}", "x")
    simulation = simulate(circuit, Scenario(hours=120, pv_scale=pv_scale))
    made_mw = operate(circuit_ratings(circuit), simulation.scenario).generator_mva.real[:, 0]
    read_mw = simulation.exact.select([Channel("p_mw", "far", phase="a")]).values[:, 0]
    np.testing.assert_allclose(-3 * read_mw[made_mw.argmax()], made_mw.max(), rtol=1e-3)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("New Nonsense.x", "OpenDSS cannot use"),
        ("", "OpenDSS cannot use"),
        (SMALL.replace("New Load", "!") + BASES, "no load"),
    ],
)
def test_a_faulty_script_is_named(tmp_path, script, cause):
    (tmp_path / "bad.dss").write_text(script)
    with pytest.raises(InputError, match=cause):
        simulate(tmp_path / "bad.dss", Scenario(hours=2))


@pytest.mark.parametrize(("path", "nodes"), [("ieee13/IEEE13Nodeckt.dss", 41), ("ieee123/IEEE123Master.dss", 278)])
def test_the_public_circuits(data_dir, path, nodes):
    simulation = simulate(data_dir / "feeders" / path, Scenario(hours=24))
    assert len(simulation.exact) == 24 and len(simulation.feeder.nodes) == nodes
    at_buses = simulation.truth.dropna(subset="bus").groupby("timestamp").p_mw
    assert (at_buses.sum() / at_buses.min()).between(0.005, 0.15).all()  # the losses, against a phase's infeed


def test_a_stored_circuit_gives_the_same_hours_and_runs_no_command(three_phase, tmp_path):
    simulation = simulate(three_phase, Scenario(hours=5))
    write_simulation(simulation, tmp_path)
    stored, planted = json.loads((tmp_path / "circuit.json").read_text()), tmp_path / "planted.csv"
    stored["options"]["datapath"], stored["commands"] = str(tmp_path), [f"Export Voltages {planted}"]
    (tmp_path / "circuit.json").write_text(json.dumps(stored))
    again = simulate(read_stored(tmp_path).feeder(), simulation.scenario)
    np.testing.assert_array_equal(again.exact.values, simulation.exact.values)
    assert not planted.exists()


def test_pv_is_uneven_and_regulators_and_switches_act(three_phase):
    pv_mw = operate(circuit_ratings(three_phase), Scenario(hours=24, pv_scale=3)).pv_mw.max(axis=0)
    by_phase = (
        pd.Series(pv_mw)
        .groupby([three_phase.wiring.nodes_at(load)[0].phase for load in three_phase.parts("load")])
        .sum()
    )
    assert by_phase["a"] > 2 * by_phase["c"]

    def magnitudes(**options):
        return Voltages.read(simulate(three_phase, Scenario(hours=6, **options)).exact, three_phase.nodes).vm_pu

    fixed, switched = magnitudes(), magnitudes(open_switches=("Sw5",), close_switches=("Sw7",), switch_hour=3)
    regulated = magnitudes(regulators="active")
    assert regulated.max() < 1.06 and np.abs(regulated - fixed).max() > 0.01
    assert np.abs(switched - fixed)[:3].max() < 1e-7 and np.abs(switched - fixed)[3:].max() > 0.01
    with pytest.raises(InputError, match="same nodes energised"):
        magnitudes(open_switches=("Sw5",))


def test_a_service_has_the_power_of_both_legs_and_the_voltage_between_them():
    simulation = simulate(Circuit.from_script(ZOO["centre tap"], "x"), Scenario(hours=1, pv_scale=0))
    operation, house = (
        operate(circuit_ratings(simulation.feeder), simulation.scenario),
        simulation.truth.query("bus == 'h'"),
    )
    loads = zip(("a", "b1", "h1", "h2"), 1000 * operation.load_mva[0], strict=True)
    edits = [f"Edit Load.{name} kw={kva.real} kvar={kva.imag}" for name, kva in loads]
    v = plain_volts("\n".join([ZOO["centre tap"], *edits, f"Edit Vsource.source pu={operation.source_vm_pu[0, 0]}"]))
    assert list(house.phase) == ["c"] and house.p_mw.item() == pytest.approx(operation.load_mva[0, 2:].real.sum())
    assert house.vm_pu.item() == pytest.approx(abs(v["h.1"] - v["h.2"]) / 240)
    assert house.va_degree.item() == pytest.approx(np.angle((v["h.1"] - v["h.2"]) / v["s.1"], deg=True))


@pytest.mark.parametrize("kind", ["multipliers", "growth", "load models", "loads as admittances"])
def test_a_profiles_power_is_what_the_bus_draws(tmp_path, kind):
    (tmp_path / "p.csv").write_text("timestamp,b (kW)\n" + "".join(f"2017-01-01 0{h}:00,{300 + h}\n" for h in range(3)))
    scenario = Scenario(hours=3, pv_scale=0, load_profile=read_load_profile(tmp_path / "p.csv"))
    truth = simulate(Circuit.from_script(ZOO[kind].replace("New Generator", "!"), kind), scenario).truth
    np.testing.assert_allclose(
        truth.query("bus == 'b'").groupby("timestamp").p_mw.sum(), [0.3, 0.301, 0.302], rtol=1e-6
    )


def test_the_ratings_have_the_circuits_multipliers():
    ratings = circuit_ratings(Circuit.from_script(ZOO["multipliers"], "x"))
    np.testing.assert_allclose([*ratings.load_mva.real, *ratings.generator_mva.real], [0.25, 0.1, 0.7, 0.3, 0.8])


def test_a_disabled_tie_closes():
    switched = Circuit.from_script(ZOO["disabled"], "x").switched(["L2"], ["tie"])
    assert_same_volts(switched.script(), f"{ZOO['disabled']}\nEnable Line.tie\nOpen Line.l2 1")


def test_taps_that_are_held_too_high_are_pointed_out():
    script = ZOO["regulators"].replace("vreg=12", "vreg=13").replace("bus1=s\n", "bus1=s pu=1.04\n")
    simulation = simulate(Circuit.from_script(script, "x"), Scenario(hours=6))
    assert "--regulators active" in simulation.summary()[-1]


def test_the_balance_of_a_circuit_is_checked(caplog, monkeypatch):
    script = """New Circuit.t basekv=12.47 bus1=s
    New Line.l bus1=s bus2=b length=1
    New Load.b bus1=b kv=12.47 kw=500
    New Fault.f bus1=b.2 r=300
    Set VoltageBases=[12.47]
    CalcVoltageBases"""
    simulate(circuit := Circuit.from_script(script, "leak"), Scenario(hours=2))
    assert "balance" not in caplog.text
    monkeypatch.setattr("gridse.simulation.dss.hours.BALANCE_SHARE", -1)
    simulate(circuit, Scenario(hours=2))
    assert "miss their balance by 0.0%" in caplog.text
