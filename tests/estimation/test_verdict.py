"""Whether a model fits, and what may be asked of one that does or does not."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gridse as api
from gridse import InputError, Scenario, Settings, Status, UnfitWarning, load, simulate, train
from gridse.evaluation.scores import Voltages
from gridse.simulation.radial import radial_net

BRIEF = Settings(steps=1)


@pytest.fixture(scope="module")
def town():
    return simulate(radial_net(15, 3), Scenario(1000, "smart", meter_class=0.5))


@pytest.fixture(scope="module")
def model(town):
    return train(town.readings, "0", settings=BRIEF)


@pytest.fixture(scope="module")
def shuffled(town):
    """Each voltmeter's readings are in an order of their own."""
    readings, rng = town.read("smart"), np.random.default_rng(0)
    is_voltage = np.array([channel.quantity == "vm_pu" for channel in readings.channels])
    return replace(readings, values=np.where(is_voltage, rng.permuted(readings.values, axis=0), readings.values))


def test_a_sound_model_says_that_it_fits(model):
    assert model.is_fit and "The model fits the held-out weeks." in model.summary()


def test_a_model_that_does_not_fit_is_written_only_on_request_and_accuses_nobody(gridse, shuffled):
    shuffled.to_table().to_parquet("history.parquet")
    words = ("train", "history.parquet", "--source-bus", 0, "--steps", 1, "--out", "model", "--overwrite")
    Path("model").write_text("last month's")
    assert "does not fit" in gridse(*words, status=3) and Path("model").read_text() == "last month's"
    gridse(*words, "--keep-unfit")
    unfit = load("model")
    assert not unfit.is_fit and unfit.findings().empty and unfit.audit(shuffled).empty


def test_python_warns_of_it(shuffled):
    with pytest.warns(UnfitWarning, match="does not fit"):
        assert not train(shuffled.rows(slice(300)), "0", settings=BRIEF).is_fit


def test_a_meter_that_fails_in_a_held_out_week_is_no_fault_of_the_model(town):
    readings = town.read("smart")
    readings.values[672:840, [c.bus == "7" and c.quantity == "vm_pu" for c in readings.channels]] *= 1.03
    assert train(readings, "0", settings=BRIEF).is_fit


def test_a_history_of_tiny_loads_is_too_flat():
    flat = simulate(radial_net(15, 3), Scenario(100, "smart", load_scale=0.01, pv_scale=0))
    assert "too short or too flat" in " ".join(train(flat.readings, "0", settings=BRIEF).summary())


def test_one_snapshot_gives_validate_no_verdict(gridse, town, model):
    model.save("model")
    town.rows(slice(700, 701)).readings.to_parquet("one.parquet")
    assert "no verdict" in gridse("validate", "model", "one.parquet", "--no-baselines")


@pytest.mark.parametrize(("ask", "options"), [(api.hosting, {}), (api.place, {}), (api.stress, {"load_scale": 2})])
def test_another_feeders_readings_are_refused(town, model, ask, options):
    factors = np.resize([3.0, 0.3], len(town.feeder.line_labels))
    other = simulate(town.feeder.changed(factors, factors), replace(town.scenario, hours=100))
    with pytest.raises(InputError, match="contradict the model"):
        ask(model, other.readings, **options)


def test_readings_finer_than_the_history_keep_their_status_and_their_bars(town):
    means = town.readings.drop(columns=town.readings.filter(like="_std").columns)
    means = means.groupby([means.timestamp.dt.floor("4h"), "bus"]).mean(numeric_only=True).reset_index()
    estimator, later = train(means, "0", settings=BRIEF), town.rows(slice(672, 840))
    estimate = estimator.assess(later.readings[means.columns].dropna(subset="bus")).estimate
    errors_pu = estimate.vm_pu - Voltages.read(later.exact, estimator.nodes).vm_pu
    assert np.mean(estimate.status == Status.suspect) < 0.03
    assert np.mean(np.abs(errors_pu) < 1.96 * estimate.vm_pu_std) > 0.9


def test_the_analytic_bars_have_the_error_that_all_meters_share(town, model):
    z, std = model.layout.known(town.rows(slice(50)).read("smart")).arrays
    tuned, plain = (model.estimate_array(z, std, "analytic", reference=one).vm_pu_std for one in (False, True))
    np.testing.assert_allclose(tuned, plain, rtol=0.02)


def test_held_out_takes_a_column(town, model):
    times = town.readings.timestamp
    np.testing.assert_array_equal(model.held_out(times), (times - times.min()) // pd.Timedelta(weeks=1) == 4)
