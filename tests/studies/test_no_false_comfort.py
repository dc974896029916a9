"""Answers that must not hide a peak, a collapse, or what the history could not show."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gridse as api
from gridse import Scenario, Settings, simulate, train
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.draw import Draw
from gridse.simulation.radial import radial_net
from gridse.studies.sun import own_sun

BRIEF = Settings(steps=1)


@pytest.fixture(scope="module")
def town():
    net = radial_net(15, 3)
    net.line["max_i_ka"] = 0.1
    return simulate(net, Scenario(700, "smart", noise=0.5))


@pytest.fixture(scope="module")
def model(town):
    return train(town.readings, network=town.feeder, settings=BRIEF)


@pytest.fixture
def files(gridse, town, model):
    model.save("model")
    town.rows(slice(48)).readings.to_csv("days.csv", index=False)
    return "model", "days.csv"


def test_a_load_that_collapses_the_feeder_is_a_violation(gridse, files):
    assert "cannot carry this change for 48 hours" in gridse("stress", *files, "--add-load", "12=500000")
    assert pd.read_parquet("out/stress/states.parquet").vm_pu.isna().all()


def test_an_export_of_the_hosting_capacity_just_reaches_the_limit(town, model):
    noon = town.rows(slice(12, 13)).readings
    row = api.hosting(model, noon, vm_max=1.04, vm_min=0.9).query("limit.str.startswith('overvoltage')").iloc[0]
    states = api.stress(model, noon, add_export={row.bus: row.pv_kw})
    assert states.vm_pu.max() == pytest.approx(1.04, abs=5e-4)


def test_stress_names_an_overload(gridse, files):
    assert "None of the lines" in gridse("stress", *files, "--add-export", "12=1", "--out", "little")
    assert "None of the lines" not in (said := gridse("stress", *files, "--add-export", "12=4000", "--out", "much"))
    assert "would go over their rating" in said


def test_the_peak_of_a_suspect_snapshot_is_within_the_reported_bar(town, model):
    readings = town.rows(slice(48)).read("smart")
    quantities = np.array([channel.quantity for channel in readings.channels])
    usual = api.report(model, readings.to_table()).loading.iloc[0]
    row = readings.timestamps.get_loc(usual.time)
    readings.values[row, np.isin(quantities, ["p_mw", "q_mvar", "i_ka"])] *= 1.5
    readings.values[row, quantities == "vm_pu"] += np.resize([0.01, -0.01], (quantities == "vm_pu").sum())
    assert model.assess(readings).estimate.status[row] == api.Status.suspect
    found = api.report(model, readings.to_table()).loading.set_index("line").loc[usual.line]
    assert found.loading_percent + 1.96 * found.loading_percent_std > 1.4 * usual.loading_percent
    assert found.hours_high >= 1


def test_printed_times_are_local_and_name_their_zone(gridse, town, model):
    model.save("model")
    readings = town.rows(slice(48)).readings
    readings.assign(timestamp=readings.timestamp.dt.tz_localize("UTC")).to_parquet("utc.parquet")
    said = gridse("report", "model", "utc.parquet", "--timezone", "America/New_York", "--vm-min", 1.1, "--vm-max", 1.2)
    worst = pd.Timestamp(pd.read_csv("out/report/violations.csv").time[0]).tz_convert("America/New_York")
    assert f"{worst:%Y-%m-%d %H:%M} EST" in said


def test_the_sun_is_that_of_the_feeders_own_roofs():
    times, rng = pd.date_range("2025-06-01", periods=24 * 30, freq="h"), np.random.default_rng(0)
    sun = np.maximum(np.cos((times.hour.to_numpy() - 2) * np.pi / 12), 0) * rng.uniform(0.2, 1, 30).repeat(24)
    p_mw = rng.lognormal(0, 0.1, (len(times), 12))
    assert own_sun(times, p_mw) is None
    p_mw[:, :4] -= 5 * sun[:, None]
    np.testing.assert_allclose(own_sun(times, p_mw), sun / sun.max(), atol=0.06)


def test_meters_are_placed_beside_a_power_meter_at_the_head():
    draw = Draw.of(0, Conditions(poles=10, history_days=10))
    table = api.place(draw.train(BRIEF), draw.readings.to_table(), 2)
    assert (table.vm_pu_std < table.vm_pu_std_before).all() and len(table) == 2


def test_the_losses_bounds_hold_and_those_of_the_capacities_widen_without_q():
    widths = []
    for reads_q in (True, False):
        draw = Draw.of(2, replace(Conditions(poles=12, head_meter="none", noise_pu=0.0005), reads_q=reads_q))
        estimator, later = draw.train(BRIEF), draw.readings.rows(draw.hours.is_later).to_table()
        truth = draw.truth.rows(draw.hours.is_later).to_table().dropna(subset="bus")
        loss_kwh, std_kwh = api.report(estimator, later).energy.set_index("energy").loc["technical losses"]
        assert abs(loss_kwh + 1000 * truth.p_mw.sum()) < 2.5 * std_kwh
        table = api.hosting(estimator, later, vm_max=1.06, timezone="UTC")
        widths.append((1 - table.pv_kw_low / table.pv_kw).median())
    assert widths[1] > 1.5 * widths[0]
