"""Faults that come together, and field conditions that are no faults."""

from dataclasses import replace

import numpy as np
import pytest

from gridse import Scenario, Settings, audit, simulate, train
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.draw import Draw
from gridse.evaluation.scores import Voltages, rms
from gridse.network.calibrated import wrong_sigmas
from gridse.simulation.radial import radial_net

BRIEF, HISTORY = Settings(steps=1), 1200
FAULTS = ("voltage-bias:7=0.01", "stuck:4", "unmetered-load:12=0.5", "swapped:9=20")
NAMED = {("voltage-bias", "7"), ("stuck", "4"), ("unmetered-load", "12"), ("swapped", "9"), ("swapped", "20")}


@pytest.fixture(scope="module")
def whole():
    return simulate(radial_net(25, 3), Scenario(HISTORY + 336, "smart", noise=0.5, meter_class=0.2, seed=4))


@pytest.fixture(scope="module")
def model(whole):
    return train(whole.rows(slice(HISTORY)).readings, "0", settings=BRIEF)


def spoiled(whole, rows, hours):
    faults = tuple(f"{fault}@{hour}" for fault, hour in zip(FAULTS, hours, strict=True))
    return replace(whole.rows(rows), scenario=replace(whole.scenario, faults=faults))


def named(findings):
    return set(zip(findings.kind, findings.bus, strict=True))


def test_faults_that_begin_together_are_each_named(whole, model):
    found = audit(model, spoiled(whole, slice(HISTORY, None), [HISTORY + 100] * 4).readings)
    assert named(found) == NAMED and (found.probability > 0.8).all()


def test_a_history_with_several_faults_trains_as_well_as_a_sound_one(whole, model):
    hours = [300, 450, 550, 900]
    estimator = train(spoiled(whole, slice(HISTORY), hours).readings, "0", settings=BRIEF)
    assert named(estimator.findings()) == NAMED

    def error_pu(one, later):
        return rms(one.assess(later.read("smart")).estimate.vm_pu - Voltages.read(later.exact, one.nodes).vm_pu)

    later = slice(HISTORY, None)
    assert error_pu(estimator, spoiled(whole, later, hours)) < 1.5 * error_pu(model, whole.rows(later))


@pytest.mark.parametrize(
    "conditions",
    [
        Conditions(capacitor="daily", network="right", noise_pu=0.0005),
        Conditions(warm_lines=True, noise_pu=0.0005),
        Conditions(pv_share=0.6, level="lv", head_meter="none"),
        Conditions(noise="slow", history_days=14),
        Conditions(regulator=True),
        Conditions(phases=3, level="lv", poles=8, neutral=True, history_days=28),
    ],
    ids=["switched capacitor", "warm lines", "much PV", "slow noise", "regulator", "four wires"],
)
def test_sound_meters_in_field_conditions_are_accused_of_nothing(conditions):
    draw = Draw.of(1, conditions)
    estimator, later = draw.train(BRIEF), draw.readings.rows(draw.hours.is_later).to_table()
    assert estimator.findings().empty and audit(estimator, later).empty and not estimator.phase_warnings()
    summary = " ".join(estimator.summary())
    assert "without a meter" not in summary and ("as a regulator" in summary) == conditions.regulator
    if found := estimator.calibration:
        assert not wrong_sigmas(np.array(found["r_factor"]), np.array(found["r_factor_std"])).any()
