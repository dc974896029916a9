"""A feeder that is switched, cut off or silent, against the simulator's truth."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import QUICK

import gridse
from gridse import InputError, Scenario, simulate
from gridse.estimation.streaming import estimate_file

HISTORY, DAY = 900, 24
SCENARIO = Scenario(HISTORY + 2 * DAY, "smart", seed=5)
TRANSFER = {"open_switches": ("Sw5",), "close_switches": ("Sw7",), "switch_hour": HISTORY + DAY}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    history = simulate("ieee123", SCENARIO).read("smart").rows(slice(HISTORY))
    path = tmp_path_factory.mktemp("switching") / "model"
    gridse.train(history, network="ieee123", settings=replace(QUICK, steps=10)).save(path)
    return gridse.load(path)


def later(**changes):
    return simulate("ieee123", replace(SCENARIO, **changes), only=lambda times: times >= times[HISTORY])


def beside_truth(states, days):
    return states.merge(days.truth, on=["timestamp", "bus"], suffixes=("", "_true"))


def test_a_transfer_is_followed_and_dated(model):
    days = later(**TRANSFER)
    outcome, start = model.assess(days.readings), days.exact.timestamps[DAY]
    events = outcome.events()
    assert events[["kind", "line", "start"]].values.tolist() == [["closed", "Sw7", start], ["opened", "Sw5", start]]
    assert events.end.isna().all()
    both = beside_truth(outcome.states(), days)
    assert (both.vm_pu - both.vm_pu_true).abs().max() < 2e-3 and "suspect" not in set(both.status)
    flows = model.flows(days.readings).set_index(["line", "timestamp"]).p_mw
    assert (flows["Sw7"][:DAY] == 0).all() and (flows["Sw7"][DAY:].abs() > 0.01).any()
    assert model.audit(days.readings).empty


def test_a_switch_that_is_read_counts_unless_the_meters_contradict_it(model):
    days = later(**TRANSFER)
    times, is_later = days.exact.timestamps, np.arange(2 * DAY) >= DAY
    told = pd.concat(
        pd.DataFrame({"timestamp": times, "line": line, "closed": state})
        for line, state in (("sw7", np.where(is_later, "closed", "open")), ("Sw5", ~is_later))
    )
    heads = days.readings.query("line.notna() or bus == '150'")
    outcome = model.assess(pd.concat([heads, told]))
    assert set(outcome.events().line) == {"Sw5", "Sw7"} and outcome.rejected.empty
    assert model.assess(pd.concat([later().readings, told])).events().empty
    with pytest.raises(InputError, match="closed must be 1 or 0"):
        model.estimate(pd.concat([heads, told.assign(closed=2)]))


def test_an_outage_is_told_from_lost_communication(model, tmp_path):
    span = f"L67@{HISTORY + 18}+3"
    days = later(outages=(span,))
    days.readings.to_parquet(tmp_path / "in.parquet")
    estimate_file(model, tmp_path / "in.parquet", tmp_path / "states.csv")
    (event,) = pd.read_csv(tmp_path / "states.events.csv", parse_dates=["start", "end"]).itertuples()
    assert (event.kind, event.line, event.start, event.end) == ("outage", "L67", *days.exact.timestamps[[18, 20]])
    both = beside_truth(model.estimate(days.readings), days)
    assert ((both.energised < 0.5) == (both.vm_pu_true == 0)).all() and (
        both.vm_pu - both.vm_pu_true
    ).abs().max() < 2e-3
    assert (
        event.customers
        == both.query("vm_pu_true == 0").bus.drop_duplicates().isin(days.readings.dropna(subset="p_mw").bus).sum()
    )
    assert gridse.report(model, days.readings, vm_min=0.9, vm_max=1.1).violations.empty

    silent = model.assess(later(silences=(span,)).readings)
    assert silent.events().kind.tolist() == ["silent"] and silent.states().vm_pu.min() > 0.9


def test_meters_that_read_zero_are_an_outage_too(model):
    days = later(outages=(f"L67@{HISTORY + 18}+1",))
    dead = days.truth.query("vm_pu == 0 and bus in @days.readings.bus")[["timestamp", "bus", "vm_pu", "p_mw"]]
    assert model.assess(pd.concat([days.readings, dead])).events().kind.tolist() == ["outage"]


def test_a_transfer_is_predicted_before_it_is_made(model, gridse, tmp_path):
    usual, days = later(), later(**TRANSFER | {"switch_hour": 0})
    model.save("model"), usual.readings.to_parquet("usual.parquet")
    gridse("stress", "model", "usual.parquet", "--open", "Sw5", "--close", "Sw7", "--out", "what")
    both = beside_truth(pd.read_parquet(next(tmp_path.glob("what/*.parquet"))), days)
    misses = (both.vm_pu - both.vm_pu_true).abs()
    assert misses.max() < 2e-3 < (usual.truth.vm_pu - days.truth.vm_pu).abs().max() / 2
    assert (misses < 1.96 * both.vm_pu_std).mean() > 0.85
    tie = next(
        row for row in json.loads((tmp_path / "what/results.json").read_text())["loading"] if row["line"] == "Sw7"
    )
    assert tie["peak_a_before"] == 0 < tie["peak_a_after"]


def test_without_a_network_a_new_configuration_is_named_with_those_who_moved(ieee123):
    days = simulate(
        "ieee123", replace(ieee123.history.scenario, hours=48, meters="smart", **TRANSFER | {"switch_hour": 24})
    )
    events = ieee123.estimator.assess(days.readings).events()
    assert set(events.kind) == {"changed"} and events.start[0] == days.exact.timestamps[24]
    assert events.bus[0] in {str(bus) for bus in range(101, 115)}  # those behind Sw5
