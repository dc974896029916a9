import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from support import phasors

from gridse import Scenario, simulate
from gridse.evaluation.panel import wrong_network
from gridse.simulation.operation import operate
from gridse.simulation.powerflow import ratings


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def test_from_a_meter_export_to_a_report_without_truth(gridse, short_bus8):
    table = short_bus8.read("smart").to_table().dropna(subset="bus")
    export = {"Meter ID": "m" + table.bus, "Interval End": table.timestamp, "Volts": table.vm_pu * 240}
    pd.DataFrame(export | {"kWh": table.p_mw * 1000, "kvarh": table.q_mvar * 1000}).to_csv("export.csv", index=False)
    Path("map.csv").write_text("meter,bus,nominal_volts\n" + "".join(f"m{bus},{bus},240\n" for bus in range(1, 9)))
    gridse("import", "export.csv", "--meter-map", "map.csv", "--out", "readings.csv")
    assert "no angles" in gridse("train", "readings.csv", "--source-bus", 1, "--out", "model", "--steps", 20)
    assert "at the voltmeters that were withheld" in gridse("validate", "model", "readings.csv")
    refined = results("out/validate")["scores"][0]
    assert refined["meter_noise_pu"] == pytest.approx(0.002, rel=0.05)
    assert 0.0019 < refined["error_pu"] < 0.0024
    assert 0.92 < refined["vm_coverage"] < 0.98


def test_training_with_a_network_writes_it_calibrated_with_its_wrong_lines(gridse, bus8):
    feeder = bus8.history.feeder
    pp.to_json(wrong_network(feeder).net, "wrong.json")
    bus8.history.read("smart").to_table().to_parquet("readings.parquet")
    gridse("train", "readings.parquet", "--network", "wrong.json", "--out", "model.safetensors", "--steps", 20)
    np.testing.assert_allclose(
        pp.from_json("model.network.json").line.x_ohm_per_km, feeder.net.line.x_ohm_per_km, rtol=0.08
    )
    lines = pd.read_csv("model.lines.csv").set_index("line")
    true_ohm = feeder.net.line.set_index("name").x_ohm_per_km[lines.index]
    assert len(lines) >= 5 and ((lines.x_ohm - true_ohm).abs() < 4 * lines.x_ohm_std).all()


def test_scaling_a_pv_table_predicts_the_voltages_that_pandapower_gives(gridse, bus8):
    bus8.estimator.save("model")
    bus8.held_out.read("smart").to_table().to_parquet("readings.parquet")
    operation = operate(ratings(bus8.history.feeder), Scenario())
    pv = pd.DataFrame(operation.pv_mw, operation.timestamps.rename("timestamp"), [f"{bus} (MW)" for bus in range(2, 9)])
    pv.to_csv("pv.csv")
    gridse("stress", "model", "readings.parquet", "--pv-table", "pv.csv")
    predicted, truth = pd.read_parquet("out/stress/states.parquet"), bus8.pv3.truth.dropna(subset="bus")
    assert np.sqrt(np.mean(np.abs(phasors(predicted) - phasors(truth)) ** 2)) < 1e-3
    assert (np.abs(predicted.vm_pu - truth.vm_pu.to_numpy()) < 1.96 * predicted.vm_pu_std).mean() > 0.92
    for name in ("p_mw", "q_mvar"):
        misses = (predicted[name] - truth[name].to_numpy()).abs()
        assert misses.mean() < 0.01 * truth[name].abs().mean()
        assert (misses < 1.96 * predicted[f"{name}_std"]).mean() > 0.92
    true_count = ((truth.vm_pu > 1.05) | (truth.vm_pu < 0.95)).sum()
    counts = pd.DataFrame(results("out/stress")["predictions"]).sum(numeric_only=True)
    assert counts.sure_violations <= true_count <= counts.possible_violations


def test_adding_pv_at_a_bus_raises_its_voltage_by_day(gridse, bus8):
    bus8.estimator.save("model")
    summer = simulate("bus8", replace(bus8.history.scenario, hours=4000)).rows(slice(-48, None))
    summer.read("smart").to_table().to_csv("readings.csv", index=False)
    assert "highest predicted voltage" in gridse("stress", "model", "readings.csv", "--add-pv", "6=1000")
    predicted = pd.read_parquet("out/stress/states.parquet").query("bus == '6'").set_index("timestamp").vm_pu
    rise = predicted - summer.truth.query("bus == '6'").set_index("timestamp").vm_pu
    assert rise[rise.index.hour < 4].abs().max() < 0.003 < rise[rise.index.hour == 12].min()
    for options, cause in (
        ((), "--add-pv"),
        (("--add-pv", "99=5"), "no injection at bus 99"),
        (("--add-pv", "6"), "66=250"),
    ):
        assert cause in gridse("stress", "model", "readings.csv", "--overwrite", *options, status=2)


def test_run_takes_a_matpower_case_and_a_pjm_profile(gridse, data_dir):
    case, load = data_dir / "feeders/bus8/case8_stanford.m", data_dir / "pjm/AEP_hourly.csv"
    gridse("run", "--feeder", case, "--load-profile", load, "--hours", 900, "--steps", 20, "--out", "job")
    assert results("job")["scores"][0]["error_pu"] < 2e-3
