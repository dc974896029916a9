"""A feeder that is switched, cut off or silent, against the simulator's truth."""

import json
from dataclasses import replace

import numpy as np
import pandapower.networks
import pandas as pd
import pytest
from support import QUICK

import gridse
from gridse import InputError, Scenario, simulate
from gridse.estimation.streaming import estimate_file
from gridse.simulation.simulate import open_feeder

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


def test_a_dead_lateral_is_not_taken_for_one_phase_of_the_trunk_above_it():
    days = simulate("ieee123-3ph", Scenario(6, "smart", outages=("l107@4+1",)))
    model = gridse.from_network("ieee123-3ph")
    (event,) = model.assess(days.readings).events().itertuples()
    assert event.kind == "outage" and event.line in ("l105", "l107") and event.customers == 5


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


def mixed_history(is_switched):
    usual, other = (
        simulate("ieee123", replace(SCENARIO, **changes)).read("smart").rows(slice(HISTORY))
        for changes in ({}, TRANSFER | {"switch_hour": 0})
    )
    values = np.where(is_switched[:, None], other.select(usual.channels).values, usual.values)
    return replace(usual, values=values)


def error_pu(estimator, days):
    both = beside_truth(estimator.estimate(days.readings), days)
    return np.sqrt(np.square(both.vm_pu - both.vm_pu_true).mean())


def test_a_history_that_is_mostly_switched_is_used_whole_and_dated(model):
    history = mixed_history(np.arange(HISTORY) >= 200)
    found = gridse.train(history, network="ieee123", settings=replace(QUICK, steps=10))
    assert found.notes["snapshots"] == model.notes["snapshots"]
    findings = found.findings()
    assert sorted(findings.line) == ["Sw5", "Sw7"] and findings.end.isna().all()
    assert (findings.start == history.timestamps[200]).all()
    for days in (later(), later(**TRANSFER | {"switch_hour": 0})):
        assert error_pu(found, days) < 1.3 * error_pu(model, days)


def test_a_history_that_is_switched_throughout_needs_its_switches_read(model):
    history, wrong = mixed_history(np.ones(HISTORY, bool)), open_feeder("ieee123")
    wrong = wrong.changed(*np.random.default_rng(0).uniform(0.7, 1.3, (2, len(wrong.line_labels))))
    told = [
        pd.DataFrame({"timestamp": history.timestamps, "line": line, "closed": line == "Sw7"})
        for line in ("Sw5", "Sw7")
    ]
    found = gridse.train(pd.concat([history.to_table(), *told]), network=wrong, settings=replace(QUICK, steps=10))
    assert sorted(found.findings().line) == ["Sw5", "Sw7"]
    days = later(**TRANSFER | {"switch_hour": 0})
    assert error_pu(found, days) < 1.3 * error_pu(model, days)
    assert found.assess(later().readings).events().empty


def test_without_a_network_an_earlier_state_is_recognised_again(tmp_path):
    history = mixed_history(np.arange(HISTORY) < 330)
    gridse.train(history, "150", settings=replace(QUICK, steps=10)).save(tmp_path / "model")
    found, days = gridse.load(tmp_path / "model"), later(**TRANSFER)
    outcome = found.assess(days.readings)
    assert outcome.events()[["kind", "start"]].values.tolist() == [["earlier", days.exact.timestamps[DAY]]]
    assert error_pu(found, days) < 6e-4 and (outcome.states().status == "suspect").mean() < 0.05
    head = found.flows(days.readings).groupby("timestamp").p_mw.max()
    np.testing.assert_allclose(head, -days.truth.query("bus == '150'").p_mw, rtol=0.03)


def test_a_tap_that_moves_unread_is_estimated():
    net = pandapower.networks.create_cigre_network_mv()
    net.trafo[["tap_side", "tap_changer_type"]] = "hv", "Ratio"
    net.trafo[["tap_pos", "tap_neutral", "tap_min", "tap_max", "tap_step_percent"]] = 0, 0, -9, 9, 1.5
    given, rows = gridse.from_network(net), []
    for hour, position in enumerate([0, 0, 0, -3, -3, -2]):
        net.trafo.loc[0, "tap_pos"] = position
        pandapower.runpp(net, numba=False)
        rows.append(net.res_bus.assign(bus=net.bus.name, timestamp=pd.Timestamp(2025, 1, 1, hour)))
    truth = pd.concat(rows, ignore_index=True)
    outcome = given.assess(truth.drop(columns="va_degree"))
    assert outcome.events()[["kind", "line", "start"]].values.tolist() == [["tap", "trafo 0", truth.timestamp[45]]]
    both = outcome.states().merge(truth, on=["timestamp", "bus"])
    assert (both.vm_pu_x - both.vm_pu_y).abs().max() < 5e-4
