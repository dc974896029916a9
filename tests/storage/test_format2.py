"""Files of format 2 keep opening, and estimate as they did."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gridse
from gridse.simulation.store import READINGS, TRUTH, read_stored

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format2"
MODELS = ["learned", "calibrated", "regulated", "utc_with_finding", "three_phase", "circuit"]
# The kernel works in float32, and each width of vector rounds in its own way.
VM_TOLERANCE_PU = 2e-5


def opened(name):
    return gridse.load(FIXTURES / name / "model.safetensors", device="cpu")


def stored(name, table):
    return pd.read_parquet(FIXTURES / name / f"{table}.parquet")


def assert_close(found, expected):
    """Labels and statuses are equal, and figures agree to a small part of their bars."""
    for name, column in found.items():
        if column.dtype.kind != "f":
            assert column.tolist() == expected[name].tolist(), name
        elif name == "vm_pu":
            np.testing.assert_allclose(column, expected[name], rtol=0, atol=VM_TOLERANCE_PU)
        elif name == "va_degree":
            np.testing.assert_allclose(column, expected[name], rtol=0, atol=np.degrees(VM_TOLERANCE_PU))
        else:
            share = 0.02 if name.endswith("_std") or name == "residual" else 2e-3
            np.testing.assert_allclose(column, expected[name], rtol=share, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_states_and_flows_that_it_gave(name):
    estimator, readings, states = opened(name), stored(name, "readings"), stored(name, "states")
    assert_close(estimator.estimate(readings).drop(columns="energised"), states)
    assert_close(estimator.flows(readings), stored(name, "flows"))
    analytic = estimator.estimate(readings, "analytic")
    np.testing.assert_allclose(analytic.vm_pu, states.analytic_vm_pu, rtol=0, atol=VM_TOLERANCE_PU)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_survives_being_saved_again(name, tmp_path):
    estimator, readings = opened(name), stored(name, "readings")
    estimator.save(tmp_path / "model")
    again = gridse.load(tmp_path / "model", device="cpu")
    pd.testing.assert_frame_equal(again.estimate(readings), estimator.estimate(readings), check_exact=True)
    pd.testing.assert_frame_equal(again.branches(), estimator.branches(), check_exact=True)
    assert again.summary() == estimator.summary()


def test_habits_that_went_by_utc_still_do_and_serve_no_times_without_a_zone():
    estimator, readings = opened("utc_with_finding"), stored("utc_with_finding", "readings")
    in_utc = estimator.estimate(readings).vm_pu
    in_sydney = estimator.estimate(readings.assign(timestamp=readings.timestamp.dt.tz_convert("Australia/Sydney")))
    naive = estimator.estimate(readings.assign(timestamp=readings.timestamp.dt.tz_localize(None)))
    assert in_sydney.vm_pu.equals(in_utc) and not naive.vm_pu.equals(in_utc)


def test_the_models_remember_what_training_found():
    assert opened("regulated").dipdnn_share == 1
    assert opened("utc_with_finding").findings()[["kind", "bus"]].to_numpy().tolist() == [["voltage-bias", "5"]]
    assert opened("three_phase").phase_warnings() == ["The meter at bus x is labelled phase c, but behaves as phase b."]
    assert len(opened("calibrated").calibration["r_factor"]) == 7


def test_a_model_without_q_gives_the_arrays_that_it_gave():
    """One voltmeter was finer than its history said. Format 2 took it below the noise that it showed, by a tenth."""
    estimator, arrays = gridse.load(FIXTURES / "no_q.safetensors"), np.load(FIXTURES / "no_q.npz")
    assert estimator.dipdnn_share > 0
    for method in ("refined", "analytic"):
        estimate = estimator.estimate_array(arrays["z"], None, method)
        assert (np.abs(estimate.vm_pu - arrays[method]) < 0.1 * estimate.vm_pu_std).all()


@pytest.mark.parametrize("name", ["simulation", "three_phase_simulation"])
def test_a_simulation_opens_and_gives_its_own_hours_again(name):
    simulation = read_stored(FIXTURES / name)
    again = gridse.simulate(simulation.feeder(), simulation.scenario)
    for file, table in ((TRUTH, again.truth), (READINGS, again.readings)):
        numbers = pd.read_parquet(simulation.folder / file).select_dtypes(float)
        np.testing.assert_allclose(table[numbers.columns], numbers, atol=1e-7)
