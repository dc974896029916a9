"""The audit of a feeder whose regulators act. A tap that moves is neither a faulty meter nor a changed network."""

from dataclasses import replace

import pandas as pd
import pytest

from gridse import Scenario, Settings, audit, simulate, train

HISTORY, ONSET, END = 8 * 168, 8 * 168 + 100, 11 * 168


@pytest.fixture(scope="module")
def whole():
    return simulate("ieee123", Scenario(END, "smart", regulators="active", meter_class=0.2, seed=1))


@pytest.fixture(scope="module", params=["learned", "network"])
def model(whole, request):
    network = whole.feeder if request.param == "network" else None
    return train(whole.rows(slice(HISTORY)).readings, "150", network=network, settings=Settings(steps=1))


def later_readings(whole, *faults):
    return replace(whole.rows(slice(HISTORY, None)), scenario=replace(whole.scenario, faults=faults)).readings


def test_a_sound_history_gives_no_finding(model):
    assert model.findings().empty


def test_sound_later_readings_give_no_finding(whole, model):
    assert audit(model, later_readings(whole)).empty


@pytest.mark.parametrize(("kind", "value"), [("voltage-bias", "=0.00625"), ("reversed", ""), ("stuck", "")])
def test_a_faulty_meter_is_named_and_nothing_else(whole, model, kind, value):
    """Bus 76 is behind two regulators, and the bias is as large as one step of their taps."""
    found = audit(model, later_readings(whole, f"{kind}:76{value}@{ONSET}"))
    assert found[["kind", "bus"]].to_numpy().tolist() == [[kind, "76"]]
    assert abs(found.start[0] - whole.exact.timestamps[ONSET]) <= pd.Timedelta(days=1)
