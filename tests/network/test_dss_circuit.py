"""Circuits open as they are, and their arrays are the same circuits. Plain OpenDSS is the reference."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from network.zoo import BASES, LOAD_C, START, WIRES, ZOO, Z, assert_same_volts

from gridse.errors import InputError
from gridse.network.dss.agreement import gap_pu
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.engine import magnitudes_pu
from gridse.simulation.simulate import open_feeder
from gridse.tables.schema import Node

FIRST_FORMAT = Path(__file__).parents[1] / "fixtures" / "format1" / "circuit.json"


@pytest.mark.parametrize("kind", ZOO)
def test_each_kind_of_part_is_kept_and_modelled(kind):
    circuit = Circuit.from_script(ZOO[kind], kind)
    assert_same_volts(circuit.script(), ZOO[kind])
    assert np.abs(gap_pu(circuit.network, circuit.wiring)).max() < 1e-6


@pytest.mark.parametrize(
    ("kind", "phase", "degree"),
    [
        ("centre tap", "c", 120),
        ("centre tap reversed", "b", -120),
        ("centre tap between phases", "b", -90),
        ("centre tap of two units", "c", 120),
        ("two-wire service", "b", -120),
    ],
)
def test_a_service_is_one_node_of_its_primarys_phase(kind, phase, degree):
    circuit = Circuit.from_script(ZOO[kind], kind)
    network, house = circuit.network, Node("h", phase)
    assert [node for node in circuit.nodes if node.bus in "xh"] == [Node("x", phase), house]
    assert circuit.wiring.phasor_v(house) == pytest.approx(240 * np.exp(1j * np.radians(degree)), rel=0.04)
    assert network.base_kv[network.nodes.index(house)] == 0.24 and len(network.transformers) == 1


@pytest.mark.parametrize(
    ("kind", "labels", "bundles"),
    [
        ("three single lines", ["c1", "c2", "c3"], 3),
        ("parallel lines", ["twin"] * 3, 3),
        ("open-delta regulators", ["jumper", "transformer.r1", "transformer.r3"], 3),
        ("parallel transformers", ["lv"] * 3 + ["transformer.t"] * 3 + ["transformer.u"] * 3, 5),
    ],
)
def test_elements_side_by_side_are_one_bundle(kind, labels, bundles):
    grid = Circuit.from_script(ZOO[kind], kind).network.grid
    assert sorted(set(grid.labels) - {"l1", "l2"}) == sorted(set(labels)) and len(grid.labels) == 6 + len(labels)
    assert len(set(grid.coupling.bundles)) == bundles


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ("New IndMach012.pump bus1=b kv=12.47 kw=300 kva=400", "no element like indmach012.pump"),
        (
            "New PVSystem.roof bus1=b kv=12.47 kva=700\nNew XYCurve.v npts=2 xarray=[.5 1.5] yarray=[1 0]\n"
            "New InvControl.k mode=voltvar vvc_curve1=v",
            "pvsystem.roof is set by a control .* invcontrol.k",
        ),
        (
            f"New Line.c phases=2 bus1=b.1.2 bus2=c.1.2 {Z}\nNew Line.d phases=1 bus1=a.3 bus2=c.3 {Z}\n"
            f"New Line.e bus1=c bus2=e {Z}\nNew Load.e bus1=e kv=12.47 kw=900",
            "across e at bus e",
        ),
    ],
)
def test_what_is_left_out_is_named(parts, cause):
    (note,) = Circuit.from_script(f"{START}{parts}\n{BASES}", "x").network.notes
    assert re.search(cause, note)


def test_a_part_of_the_network_that_cannot_be_kept_is_refused_by_name():
    with pytest.raises(InputError, match=r"no element like gicline\.g"):
        Circuit.from_script(f"{START}New GICLine.g bus1=b bus2=c r=2\n{LOAD_C}{BASES}", "x")


@pytest.mark.parametrize("name", ["a b", "(u)", "s,t", "k=v", "x!y", "p//q"])
def test_names_with_punctuation(name):
    script = f"""{START}New "Transformer.{name}" buses=[b "{name}"] kvs=[12.47 4.16]
        New Line.c bus1="{name}.1.2.3" bus2=c {Z}
        New "Load.{name}" bus1="{name}" kv=4.16 kw=150\n{BASES}"""
    assert_same_volts(Circuit.from_script(script, "x").script(), script)


@pytest.mark.parametrize("kind", ["delta wye", "centre tap", "three windings", "regulators"])
@pytest.mark.parametrize("given", ["", "Set VoltageBases=[12.47]\nCalcV\n", "Set VoltageBases=[0.208]\nCalcV\n"])
def test_base_voltages_follow_from_the_ratings(kind, given):
    found, wanted = (Circuit.from_script(ZOO[kind].replace(BASES, bases), "x").network for bases in (given, BASES))
    assert found.nodes == wanted.nodes
    np.testing.assert_allclose(found.base_kv, wanted.base_kv, rtol=1e-3)


def test_a_text_path_opens_and_the_working_folder_stays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Master.txt").write_text(START)
    assert Circuit.from_file("Master.txt").nodes == open_feeder("Master.txt").nodes and Path.cwd() == tmp_path


def test_a_line_passes_its_phase_on_whatever_the_conductors_number():
    service = f"New Line.s phases=1 bus1=b.3 bus2=h.1 {Z}\nNew Load.h phases=1 bus1=h.1 kv=7.2 kw=9\n"
    circuit = Circuit.from_script(START + service + BASES, "x")
    assert circuit.customers[-1] == Node("h", "c")
    assert np.angle(circuit.wiring.phasor_v(Node("h", "c")), deg=True) == pytest.approx(120, abs=1)


@pytest.mark.parametrize(
    ("part", "amps"),
    [
        (f"Line.c {Z}", np.nan),
        ("Line.c switch=y", np.nan),
        ("Line.c linecode=bare", np.nan),
        ("Reactor.c r=0.1 x=2", np.nan),
        ("Line.c linecode=rated", 400),
        ("Line.c linecode=bare normamps=400", 400),
        ("Line.c switch=y normamps=400", 400),
        ("Line.c geometry=g", 530),
        ("Reactor.c r=0.1 x=2 normamps=90", 90),
    ],
)
@pytest.mark.parametrize("later", ["", "Edit LineCode.bare r1=3\nEdit LineCode.rated r1=3\n"])
def test_a_rating_that_nobody_gave_is_unknown(part, amps, later):
    codes = f"{WIRES}New LineCode.bare {Z}\nNew LineCode.rated {Z} normamps=400\n"
    script = f"{START}{codes}New {part} bus1=b bus2=c\n{LOAD_C}{later}{BASES}"
    for text in (script, Circuit.from_script(script, "x").script()):
        grid = Circuit.from_script(text, "x").network.grid
        np.testing.assert_allclose(1000 * grid.rated_ka[[label.endswith("c") for label in grid.labels]], [amps] * 3)


def test_a_script_changes_none_of_the_users_files(tmp_path, monkeypatch):
    (tmp_path / "Parts").mkdir()
    files = {
        "t_EXP_VOLTAGES.csv": "mine",
        "Parts/shape.csv": "1,300\n2,800\n",
        "Parts/xy.csv": "s,0,0\na,1,0\nb,2,5\n",
        "Parts/c.dss": f"""Clear{START}/* Load.a.kw=1
            */
            New LoadShape.k npts=2 mult=(file=SHAPE.csv, col=2) useactual=y act=dblsave
            New Generator.g bus1=b kv=12.47 kw=1 debugtrace=yes ! a comment, with file=none
            New Load.c bus1=b kv=12.47 yearly=k
            New EnergyMeter.m line.l1 action=save\n{BASES}Solve\nExp Voltages""",
        "run.dss": f"""var @model=parts\\C.dss\nComp (@model)\nBusCoords xy.csv\nShow Voltages\nSave Circuit\nDump
            CD ..\nExport Voltages\nExport Voltages {tmp_path}/t_EXP_VOLTAGES.csv\nSave Circuit dir={tmp_path}/saved
            Set DataPath={tmp_path}/results demand=true casename=../case\nExport Currents\nEstimate
            Solve mode=daily number=2 tracecontrol=yes datapath={tmp_path}\nCloseDI""",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    circuit = Circuit.from_file(Path("run.dss"))
    found = {str(path.relative_to(tmp_path)): path.is_file() and path.read_text() for path in tmp_path.rglob("*")}
    assert found == files | {"Parts": False}
    assert circuit.layout()[0]["b"] == [2, 5] and "kw=800" in circuit.script()


def test_a_fault_in_a_script_has_its_file_and_line(tmp_path):
    (tmp_path / "run.dss").write_text("Redirect lines")
    (tmp_path / "lines.dss").write_text("New Circuit.c\nNew Line.l colour=red")
    with pytest.raises(InputError, match=r"lines\.dss, line 2"):
        Circuit.from_file(tmp_path / "run.dss")
    (tmp_path / "lines.dss").write_text("Redirect run.dss")
    with pytest.raises(InputError, match="redirects to itself"):
        Circuit.from_file(tmp_path / "run.dss")


@pytest.mark.parametrize(
    "part",
    [
        ["xycurve", "c", [["csvfile", "x.csv"]]],
        ["xycurve", "c", [["csv", "x.csv"]]],
        ["xycurve", "c", [["npts", "2"], ["xarray", "file=x.csv"]]],
        ["load", "c", [["bus1", "b\nExport Voltages"]]],
        ["monitor", "c", []],
    ],
)
def test_a_stored_circuit_holds_only_data(tmp_path, part):
    stored = Circuit.from_script(START + BASES, "x").description.data()
    (tmp_path / "circuit.json").write_text(json.dumps(stored | {"parts": [*stored["parts"], part]}))
    with pytest.raises(InputError, match=r"does not keep|keeps no|no way to write"):
        Circuit.from_json(tmp_path / "circuit.json", "x")


def test_the_first_stored_format_opens_and_runs_no_command(tmp_path):
    stored, planted = json.loads(FIRST_FORMAT.read_text()), tmp_path / "planted.csv"
    stored["PostCommands"] += ["Solve", f"Export Voltages {planted}", f"Open Line.tie 1\nExport Voltages {planted}"]
    (tmp_path / "circuit.json").write_text(json.dumps(stored))
    circuit = pickle.loads(pickle.dumps(Circuit.from_json(tmp_path / "circuit.json", "x")))
    # As the release that wrote it solved it.
    assert [magnitudes_pu(circuit.engine)[f"c.{n}"] for n in "123"] == pytest.approx([1.0085928, 1.0145276, 1.0251576])
    assert not planted.exists()


@pytest.mark.parametrize(
    ("path", "nodes", "customers"),
    [
        ("ieee13/IEEE13Nodeckt.dss", 41, 19),
        ("european_lv/Master.dss", 2721, 55),
        ("ieee8500/Master-unbal.dss", 6177, 1177),
    ],
)
def test_the_public_circuits_are_modelled(data_dir, path, nodes, customers):
    circuit = Circuit.from_file(data_dir / "feeders" / path)
    assert (len(circuit.network.nodes), np.count_nonzero(circuit.network.rated_mva)) == (nodes, customers)
    assert np.abs(gap_pu(circuit.network, circuit.wiring)).max() < 3e-6
