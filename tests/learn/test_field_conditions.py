"""Ordinary feeders whose physics a plain twin lacks, against OpenDSS's and pandapower's truth."""

from dataclasses import replace

import numpy as np
import pandapower.networks as pn
import pytest
from support import scored

import gridse
from gridse import Scenario, Settings, simulate, train
from gridse.device import CPU
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.draw import DONE, Draw
from gridse.learn.dipdnn.learning import estimated_states
from gridse.learn.history import checked_history, fit_feeder
from gridse.tables.conventions import STANDARD

BRIEF = Settings(steps=1)
CASES = {
    "an unread source follows the load": Conditions(
        network="right", source="tap changer", source_voltmeter=False, head_meter="none"
    ),
    "an unread source has an impedance": Conditions(
        network="right", source="impedance", source_voltmeter=False, head_meter="none"
    ),
    "a capacitor that nothing names": Conditions(capacitor="fixed", head_meter="none", meter_class_percent=0.2),
    "a capacitor that switches": Conditions(capacitor="daily", meter_class_percent=0.2),
    "a capacitor of the season": Conditions(capacitor="seasonal", network="right"),
    "warm lines": Conditions(warm_lines=True, network="wrong", noise_pu=0.0005),
    "no Q": Conditions(reads_q=False, head_meter="none", pv_share=0.6),
    "two feeders with energy meters": Conditions(phases=3, poles=12, feeders=2, energy_only_share=0.3),
    "a circuit whose capacitor switches": Conditions(phases=3, poles=12, capacitor="daily", network="right"),
    "a neutral that carries current": Conditions(phases=3, poles=12, level="lv", neutral=True),
}


@pytest.mark.parametrize("case", CASES)
def test_the_bars_hold_at_every_bus_and_the_meters_are_bettered(case):
    record = Draw.of(1, CASES[case]).record(BRIEF, "cpu")
    assert record["outcome"] == DONE
    # A bus falls below a quarter if its lasting error is 2.6 deviations, as the largest of a hundred is.
    assert record["coverage"] > 0.85 and record["worst_coverage"] > 0.25
    assert record["meters_error_pu"] < record["raw_error_pu"]
    assert record["ok_share"] > 0.9 and record["phases_right"] == 1


def test_the_angles_bars_hold_with_a_right_network_and_a_head_meter_within_its_class():
    conditions = Conditions(network="right", head_meter="lines", meter_class_percent=0.5)
    assert np.mean([Draw.of(seed, conditions).record(BRIEF, "cpu")["angle_coverage"] for seed in range(3)]) > 0.7


def test_warm_lines_are_found_and_stored(tmp_path):
    draw = Draw.of(1, CASES["warm lines"])
    estimator, later = draw.train(BRIEF, "cpu"), draw.readings.rows(draw.hours.is_later).to_table()
    # Copper gains 0.4% a kelvin, and the weather moves it by some kelvin.
    assert 0.005 < estimator.twin.problem.remainder.warming.max() < 0.1
    estimator.save(tmp_path / "model.safetensors")
    assert gridse.load(tmp_path / "model.safetensors").estimate(later).equals(estimator.estimate(later))


def test_the_fit_of_a_mesh_to_exact_readings_ends_by_itself():
    history = simulate(pn.case14(), Scenario(hours=100, meters="smart", noise=0))
    estimator = train(history.read("smart"), history.feeder.source_buses, network=history.feeder, settings=BRIEF)
    held_out = history.rows(estimator.held_out(history.exact.timestamps))
    assert not any("ended early" in line for line in estimator.summary())
    assert scored(estimator, held_out, held_out.read("smart"))["error_pu"] < 1e-6


def test_after_a_fine_history_a_larger_stated_deviation_never_counts_as_a_smaller_one(short_bus8):
    history = short_bus8.read("smart", noise=0.1).to_table()
    problem = train(history.loc[:, ~history.columns.str.endswith("_std")], "1", settings=BRIEF).twin.problem
    stated = np.linspace(1e-4, 4e-3, 40)[:, None] + np.zeros(len(problem.channels))
    used = problem.stds(np.ones_like(stated), stated)[:, problem.voltage_columns[1:, 0]]
    assert (np.diff(used, axis=0) >= 0).all()
    assert used[19] == pytest.approx(2e-4, rel=0.3)


def test_the_dipdnn_is_taught_the_inputs_that_it_will_get(short_bus8):
    """Without Q, and with meters that are finer than they say."""
    readings = short_bus8.read("smart", noise=0.2)
    readings = readings.select([channel for channel in readings.channels if channel.quantity != "q_mvar"])
    unstated = replace(readings, stds=np.full(readings.stds.shape, np.nan))
    checked = checked_history(unstated, ["1"], conventions=STANDARD)
    fitted = fit_feeder(checked, STANDARD, np.random.default_rng(0), CPU).fitted
    assert fitted.std_factors.min() < 0.9
    states, is_unread = estimated_states(fitted), ~fitted.twin.is_read
    in_use = fitted.twin.fill(fitted.z, fitted.twin.problem.default_stds(fitted.z))[states.rows]
    np.testing.assert_allclose(states.x[:, is_unread], in_use[:, is_unread], rtol=1e-9)


def test_the_angles_bars_allow_for_the_impedance_that_a_regulator_hides():
    scenario = Scenario(26 * 168, "smart", regulators="active", smart_inverters=True, voltage_dependent=True)
    history = simulate("ieee123", scenario)
    estimator = train(history.read("smart"), "150", settings=Settings(steps=30))
    held_out = history.rows(estimator.held_out(history.exact.timestamps))
    assert scored(estimator, held_out, held_out.read("smart"))["va_coverage"] > 0.85
