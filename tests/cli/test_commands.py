import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import phasors

from gridse import load

METHODS = {"refined", "analytic", "twin", "untaught", "regression", "mlp", "wls", "wls-wrong-network"}


def scores(folder):
    return pd.DataFrame(json.loads(Path(folder, "results.json").read_text())["scores"])


@pytest.fixture
def model(bus8, tmp_path):
    bus8.estimator.save(tmp_path / "model")
    return "model"


def test_run_does_the_whole_job(gridse):
    output = gridse("run", "--feeder", "bus8", "--hours", 1000, "--steps", 50)
    table = scores("out/bus8")
    with_classes = table[table.case == "class-errors"].set_index("method")
    assert with_classes.vm_coverage["refined"] > 0.9
    table = table[table.case != "class-errors"]
    for meters, methods in (("smart", METHODS | {"readings-regression"}), ("injections", METHODS)):
        assert table[table.meters == meters].groupby("case").method.agg(set).to_dict() == dict.fromkeys(
            ["held-out", "pv3", "pv3-load3"], methods
        )
    assert table.query("method == 'refined' and meters == 'smart' and case != 'pv3-load3'").error_pu.max() < 1e-3
    assert "regression" in output and "synthetic" in output
    others = json.loads(Path("out/bus8/results.json").read_text())["other_runs"]
    assert (
        others["smart-history"]["scenario"]["meters"] == "smart" and others["realistic"]["scenario"]["smart_inverters"]
    )
    ours = table.query("method == 'refined' and meters == 'smart' and case == 'held-out'").error_pu.item()
    answer = f"After a history with a phasor meter at every bus, it errs by {ours:.1e} pu ({120 * ours:.2g} V)"
    assert output.index("2. From all") < output.index(answer) < output.index("From powers alone: error")
    assert "After a history with smart meters alone" in output and "In the realistic scenario" in output
    page = Path("out/bus8/report.html").read_text()
    for part in (
        "RMS error by bus",
        "Angle node by node",
        "Voltage over time",
        "Error against PV",
        "Training loss",
        "mixture weight",
        "Calibration",
    ):
        assert part in page
    assert "<script src" not in page
    assert len(pd.read_csv("out/bus8/model.branches.csv")) >= 7
    assert "--overwrite" in gridse("run", "--feeder", "bus8", status=2)


def test_the_steps_one_by_one(gridse):
    gridse("simulate", "--feeder", "bus8", "--hours", 1000, "--out", "sim")
    gridse("train", "sim", "--out", "model", "--steps", 50)
    gridse("train", "sim/readings.parquet", "--source-bus", 1, "--out", "again", "--steps", 50)
    assert Path("model").read_bytes() == Path("again").read_bytes()
    branches = pd.read_csv("model.branches.csv", dtype={"from_bus": str, "to_bus": str})
    pd.testing.assert_frame_equal(branches, load("model").branches())
    Path("model").rename("moved")
    assert "model.branches.csv exists" in gridse("train", "sim", "--out", "model", status=2)
    Path("moved").rename("model")
    gridse("estimate", "model", "sim/readings.parquet", "--out", "states.csv")
    truth = pd.read_parquet("sim/truth.parquet").dropna(subset="bus")
    misses = np.abs(phasors(pd.read_csv("states.csv")) - phasors(truth)).reshape(1000, 8)
    assert list(pd.read_csv("states.rejected.csv"))[-3:] == ["value", "expected", "reason"]

    gridse("validate", "model", "sim/readings.parquet", "--truth", "sim/truth.parquet", "--network", "sim/network.json")
    validated = scores("out/validate").set_index("method")
    assert set(validated.index) == METHODS
    assert validated.error_pu["refined"] == pytest.approx(np.sqrt(np.mean(misses[672:840] ** 2)), rel=1e-3)
    gridse("stress", "model", "sim", "--load-scale", 1.5, "--no-baselines")
    assert set(scores("out/stress").case) == {"pv3-load1.5"}


def test_flows_are_written_with_the_states_and_replace_nothing(gridse, bus8, model):
    table = bus8.held_out.rows(slice(5)).read("smart").to_table()
    table.to_parquet("readings.parquet")
    arguments = "estimate", model, "readings.parquet", "--flows", "other/flows.parquet"
    assert "flows.parquet" in gridse(*arguments, "--out", "states.csv")
    pd.testing.assert_frame_equal(pd.read_parquet("other/flows.parquet"), bus8.estimator.flows(table))
    assert "flows.parquet exists" in gridse(*arguments, "--out", "second.csv", status=2)
    assert not list(Path().glob("second*"))
    gridse(*arguments, "--out", "second.csv", "--overwrite")


def test_a_states_table_serves_as_readings_and_as_truth(gridse, bus8, model):
    bus8.held_out.rows(slice(30)).read("smart").to_table().to_parquet("readings.parquet")
    gridse("estimate", model, "readings.parquet", "--out", "states.csv")
    assert "30 ok" in gridse("estimate", model, "states.csv", "--out", "again.csv")
    np.testing.assert_allclose(phasors(pd.read_csv("again.csv")), phasors(pd.read_csv("states.csv")), atol=1e-4)
    gridse("validate", model, "readings.parquet", "--truth", "states.csv", "--no-baselines")
    assert scores("out/validate").set_index("method").error_pu["refined"] < 1e-6


def test_a_file_as_people_save_it_gives_the_clean_result(gridse, bus8, model):
    table = bus8.held_out.rows(slice(5)).read("smart").to_table()
    table.to_parquet("clean.parquet")
    saved = table.assign(p_kw=table.pop("p_mw") * 1000, p_kw_std=table.pop("p_mw_std") * 1000, note="x")[::-1]
    text = saved.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y %H:%M")
    Path("saved.csv").write_text("Meter export\n\n" + text, encoding="utf-8-sig", newline="\r\n")
    for name in ("clean.parquet", "saved.csv"):
        gridse("estimate", model, name, "--out", f"{name}.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("saved.csv.parquet"), pd.read_parquet("clean.parquet.parquet"))


def test_bad_readings_are_named_and_deviation_options_count(gridse, bus8, model):
    table = bus8.held_out.rows(slice(5)).read("smart").to_table().filter(regex="(?<!_std)$")
    table.loc[table.bus == "4", "vm_pu"] += 0.03
    table.to_csv("readings.csv", index=False)
    assert "vm_pu at bus 4 (5)" in gridse("estimate", model, "readings.csv", "--out", "states.csv")
    rejected = pd.read_csv("states.rejected.csv")
    np.testing.assert_allclose(rejected.value - rejected.expected, 0.03, atol=0.007)
    assert "5 ok" in gridse("estimate", model, "readings.csv", "--out", "states.csv", "--vm-std", 0.05, "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --feeder nowhere", "neither a file nor one of bus8"),
        ("run --feeder bus8 --hours 10", "too few hours"),
        ("run --vm-min 1.1", "voltage limits"),
        ("simulate --feeder bus8 --out sim --hours 0", "--hours"),
        ("simulate --feeder bus8 --out sim --meters all", "--meters"),
        ("simulate --feeder bus8 --out model/sim", "model is a file"),
        ("train empty.csv --source-bus 1 --out new", "empty"),
        ("train . --out new", "not a simulation"),
        ("estimate model absent.csv --out states.csv", "absent.csv"),
        ("estimate empty.csv empty.csv --out states.csv", "not a gridse model"),
        ("estimate model empty.csv --out states.txt", ".csv or .parquet"),
        ("estimate model empty.csv --out empty.csv --overwrite", "also an input"),
        ("estimate model empty.csv --out states.csv --flows flows.txt", ".csv or .parquet"),
        ("estimate model empty.csv --out states.csv --flows ./states.csv", "clashes"),
        ("estimate model empty.csv --out states.csv --flows states.rejected.csv", "clashes"),
        ("estimate model empty.csv --out states.csv --flows states.csv/flows.csv", "clashes"),
        ("estimate model empty.csv --out states.csv --flows empty.csv --overwrite", "also an input"),
    ],
)
def test_bad_input_exits_with_2_names_the_cause_and_leaves_nothing(gridse, model, arguments, cause):
    Path("empty.csv").touch()
    assert cause in gridse(*arguments.split(), status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["empty.csv", "model"]


def test_a_failure_while_writing_leaves_nothing(gridse, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("gridse.simulation.network_file.write_net", full_disk)
    assert "No space left" in gridse("simulate", "--feeder", "bus8", "--hours", 5, "--out", "new/sim", status=1)
    assert not list(Path().iterdir())


def test_help_imports_no_torch():
    script = "import sys; sys.modules.update(torch=None, pandas=None); from gridse.cli.app import main; main()"
    assert "estimate" in subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)


def test_bench_gives_each_speed_beside_its_error(gridse):
    gridse("bench", "--feeder", "bus8", "--hours", 900, "--steps", 10)
    timings = pd.DataFrame(json.loads(Path("out/bench/results.json").read_text())["timings"]).set_index(["job", "tool"])
    interfaces, timings = timings.dropna(subset="interface"), timings[timings.interface.isna()]
    by_command = set(interfaces.query("interface == 'command' and snapshots == 900").feature)
    assert by_command == {"import", "estimate", "flows", "audit", "report", "hosting"}
    errors_pu = timings.error_pu
    assert errors_pu["estimate", "gridse refined"] == pytest.approx(errors_pu["estimate", "power-grid-model"], rel=0.2)
    assert errors_pu["power flow", "power-grid-model"] < 1e-6
    assert errors_pu["estimate", "pandapower"] < 2e-3
    assert timings.floor_us["estimate", "gridse refined"] > 0
    assert timings.floor_us["estimate", "gridse refined"] < timings.us["estimate", "gridse refined"]
    training = timings.loc["training", "gridse"]
    assert training.twin_seconds > 0 and 0 <= training.dipdnn_seconds < training.seconds


def test_bench_runs_from_a_saved_simulation_without_pandapower(gridse):
    gridse("simulate", "--feeder", "bus8", "--hours", 900, "--out", "saved")
    blocked = "import sys; sys.modules.update(pandapower=None, pvlib=None, power_grid_model=None)"
    script = f"{blocked}; from gridse.cli.app import main; main()"
    subprocess.run([sys.executable, "-c", script, "bench", "--simulation", "saved", "--steps", "10"], check=True)
    timings = pd.DataFrame(json.loads(Path("out/bench/results.json").read_text())["timings"]).set_index(["job", "tool"])
    assert 3e-4 < timings.error_pu["estimate", "gridse refined"] < 1e-3
    assert "power-grid-model" not in timings.index.get_level_values("tool")


def test_ctrl_c_while_writing_keeps_the_earlier_result(gridse, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    gridse("simulate", "--feeder", "bus8", "--hours", 5, "--out", "saved")
    before = {path: path.read_bytes() for path in Path("saved").iterdir()}
    monkeypatch.setattr("gridse.simulation.network_file.write_net", interrupt)
    gridse("simulate", "--feeder", "bus8", "--hours", 9, "--out", "saved", "--overwrite", status=130)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("opendssdirect", ["simulate", "--feeder", "ieee123-3ph", "--out", "x"], "opendss"),
        ("pyram", ["experiment", "sonar"], "experiments"),
        ("sklearn", ["experiment", "faces"], "experiments"),
        ("power_grid_model", ["bench"], "classical"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(gridse, monkeypatch, module, arguments, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in gridse(*arguments, status=2)
