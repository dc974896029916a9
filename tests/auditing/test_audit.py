"""Lasting faults, on a synthetic feeder whose meters have class errors."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import changed

from gridse import Scenario, Settings, Status, audit, load, simulate, train
from gridse.auditing.silence import silent_faults
from gridse.auditing.standing import hidden_loads
from gridse.estimation.verdict import Verdict
from gridse.evaluation.corruption import spoil
from gridse.evaluation.scores import Voltages, rms
from gridse.simulation.radial import radial_net
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots

BRIEF, HISTORY, ONSET, DAY = Settings(steps=1), 1700, 1800, pd.Timedelta(days=1)
COLUMNS = ["kind", "bus", "phase", "line", "start", "end", "size", "unit", "probability", "detail"]


@pytest.fixture(scope="module")
def whole():
    return simulate(radial_net(25, 3), Scenario(ONSET + 336, "smart", noise=0.5, meter_class=0.5))


@pytest.fixture(scope="module")
def model(whole):
    return train(part(whole, 0, HISTORY).read("smart"), "0", settings=BRIEF)


def part(whole, first, end, **options):
    return replace(whole.rows(slice(first, end)), scenario=replace(whole.scenario, **options))


def misses(estimator, simulation, readings=None):
    """Of the magnitudes, and their deviations."""
    estimate = estimator.assess(readings or simulation.read("smart")).estimate
    return estimate.vm_pu - Voltages.read(simulation.exact, estimator.nodes).vm_pu, estimate.vm_pu_std


def coverage(estimator, simulation, bus=None):
    errors_pu, std_pu = misses(estimator, simulation)
    return np.mean((np.abs(errors_pu) < 1.96 * std_pu)[:, [bus in (None, node.bus) for node in estimator.nodes]])


def test_class_errors_are_learned_and_are_no_finding(whole, model):
    later = part(whole, HISTORY, None)
    errors_pu = misses(model, later)[0]
    assert rms(errors_pu - errors_pu.mean()) < 5e-4  # the gains alone spread by 29e-4
    assert coverage(model, later) > 0.92
    assert model.findings().empty and audit(model, later.readings).empty


def test_class_errors_accuse_no_line_of_a_true_network(whole):
    found = train(part(whole, 0, HISTORY).read("smart"), network=whole.feeder, settings=BRIEF).calibration
    assert (np.abs(np.subtract(found["r_factor"], 1)) < 3.5 * np.array(found["r_factor_std"])).all()


def test_the_noise_is_measured_whatever_is_assumed(whole):
    readings = part(whole, 0, HISTORY, noise=0.1).readings
    estimator = train(readings.drop(columns="vm_pu_std"), "0", settings=BRIEF)
    assert np.median(estimator.twin.problem.node_meters.noise_pu) == pytest.approx(2e-4, rel=0.2)


@pytest.mark.parametrize(
    ("fault", "size"),
    [
        ("voltage-bias:12=-0.005", -0.5),
        ("drift:12=0.02", 2.0),
        ("stuck:12", None),
        ("dead:12", None),
        ("reversed:12", None),
        ("swapped:12=20", None),
        ("clock:12=1", 1.0),
    ],
)
def test_a_new_fault_is_named_with_its_start_and_size(whole, model, fault, size):
    found = audit(model, part(whole, HISTORY, None, faults=(f"{fault}@{ONSET}",)).readings)
    assert list(found) == COLUMNS and set(found.kind) == {kind := fault.split(":")[0]}
    assert set(found.bus) == ({"12", "20"} if kind == "swapped" else {"12"})
    assert (abs(found.start - whole.exact.timestamps[ONSET]) <= DAY * (1 + (kind == "drift"))).all()
    assert found.end.isna().all() and (size is None or found["size"][0] == pytest.approx(size, rel=0.25))


def test_a_bypass_is_given_in_kwh(whole, model):
    truth = whole.truth.query("timestamp >= @whole.exact.timestamps[@ONSET] and bus != '0'").groupby("bus").p_mw.sum()
    bus = truth.idxmax()
    found = audit(model, part(whole, HISTORY, None, faults=(f"unmetered-load:{bus}=0.5@{ONSET}",)).readings)
    assert found[["kind", "bus", "unit"]].to_numpy().tolist() == [["unmetered-load", bus, "kWh"]]
    assert found["size"][0] == pytest.approx(500 * truth[bus], rel=0.2)


def test_loads_without_a_meter_are_reported_only_as_far_as_the_head_bears_them_out(whole):
    some, lost = part(whole, 0, HISTORY), [node.bus for node in whole.feeder.customers[:4]]
    read = some.read("smart")
    history = read.select([channel for channel in read.channels if channel.bus not in lost])
    true_kwh = 1000 * some.exact.select([Channel("p_mw", bus) for bus in lost]).values.sum()
    estimator = train(history, "0", settings=BRIEF)
    assert estimator.findings()["size"].sum() == pytest.approx(true_kwh, rel=0.2)

    twin, known = estimator.twin, estimator.layout.known(history)
    mean_mva = twin.problem.loads.mean_mva.copy()
    mean_mva[len(estimator.layout.loads) :] *= 10
    invented = replace(twin, problem=replace(twin.problem, loads=replace(twin.problem.loads, mean_mva=mean_mva)))
    (found,) = hidden_loads(invented, *known.arrays, history.timestamps)
    assert found.size == pytest.approx(true_kwh, rel=0.2) and "could not place" in found.detail


def with_longer_line(whole):
    factors = np.where(np.arange(len(whole.feeder.line_labels)) == 1, 3.0, 1.0)
    return simulate(whole.feeder.changed(factors, factors), whole.scenario)


def test_a_changed_line_is_not_taken_for_bad_meters(whole, model):
    exact = Snapshots.joined(
        [whole.exact.rows(slice(HISTORY, ONSET)), with_longer_line(whole).exact.rows(slice(ONSET, None))]
    )
    found = model.audit(replace(whole, exact=exact).read("smart"))
    assert found.kind.tolist() == ["network-changed"] and abs(found.start[0] - exact.timestamps[100]) <= DAY


def test_training_on_several_files_learns_the_network_as_it_is_now(whole):
    after = with_longer_line(whole)
    estimator = train([part(whole, 0, 900).readings, part(after, 900, ONSET).readings], "0", settings=BRIEF)
    later = part(after, ONSET, None)
    assert "network-changed" in estimator.findings().kind.tolist()
    assert np.mean(estimator.assess(later.read("smart")).estimate.status == Status.suspect) < 0.02
    assert coverage(estimator, later) > 0.9


@pytest.mark.parametrize("fault", ["voltage-bias:12=0.02", "stuck:12@900", "swapped:12=20@900", "reversed:12"])
def test_a_fault_of_the_history_is_allowed_for_until_it_is_repaired(whole, fault, tmp_path):
    train(part(whole, 0, HISTORY, faults=(fault,)).read("smart"), "0", settings=BRIEF).save(tmp_path / "model")
    estimator = load(tmp_path / "model")
    assert [fault.split(":")[0], "12"] in estimator.findings()[["kind", "bus"]].to_numpy().tolist()
    faulty = part(whole, 0, None, faults=(fault,))
    errors_pu, std_pu = (some[HISTORY:] for some in misses(estimator, faulty))
    assert np.mean(np.abs(errors_pu) < 1.96 * std_pu) > 0.85 and np.abs(errors_pu).max() < 0.004
    assert coverage(estimator, part(whole, HISTORY, None), "12") > 0.85


@pytest.mark.parametrize(("start", "end"), [(150, None), (600, None), (1300, None), (0, 600)])
def test_a_meter_is_turned_round_only_for_the_time_that_it_was_reversed(whole, start, end):
    history = part(whole, 0, HISTORY).read("smart")
    history.values[start:end, [c.bus == "12" and c.quantity != "vm_pu" for c in history.channels]] *= -1
    found = train(history, "0", settings=BRIEF).findings()
    assert found[["kind", "bus"]].to_numpy().tolist() == [["reversed", "12"]]
    assert abs(found.start[0] - history.timestamps[start]) <= DAY
    assert abs(found.end[0] - history.timestamps[end]) <= DAY if end else pd.isna(found.end[0])


def test_a_new_generator_is_no_reversed_meter(whole):
    net = radial_net(25, 3)
    load_at = net.load.index[net.load.bus == 12]
    net.load.loc[load_at, ["p_mw", "q_mvar"]] *= -1
    after = simulate(net, whole.scenario).exact.rows(slice(600, HISTORY))
    assert np.mean(after.select([Channel("p_mw", "12")]).values < 0) > 0.9
    history = replace(whole, exact=Snapshots.joined([whole.exact.rows(slice(600)), after])).read("smart")
    assert train(history, "0", settings=BRIEF).findings().empty


def test_a_voltmeter_at_the_end_of_a_line_is_not_taken_for_a_tap(whole, model):
    for bus in sorted({node.bus for node in whole.feeder.customers})[:8]:
        found = model.audit(part(whole, 0, HISTORY, faults=(f"voltage-bias:{bus}=-0.02@300",)).read("smart"))
        assert found[["kind", "bus"]].to_numpy().tolist() == [["voltage-bias", bus]]


@pytest.mark.parametrize("options", [{"volt_step": 1 / 240}, {"interval_means": True}])
def test_bars_hold_with_whole_volts_and_with_interval_means(whole, options):
    estimator = train(part(whole, 0, HISTORY, **options).read("smart"), "0", settings=BRIEF)
    assert coverage(estimator, part(whole, HISTORY, None, **options)) > 0.85 and estimator.findings().empty


def with_spikes(readings):
    return spoil(readings, np.random.default_rng(0).random(readings.values.shape) < 0.01)


def test_spikes_are_no_lasting_fault(whole, model):
    history = with_spikes(part(whole, 0, HISTORY).read("smart"))
    assert model.audit(history).empty and train(history, "0", settings=BRIEF).findings().empty


def test_spikes_hide_no_lasting_fault(whole, model):
    later = part(whole, HISTORY, None, faults=(f"voltage-bias:7=0.005@{ONSET}",))
    found = model.audit(with_spikes(later.read("smart")))
    assert found[["kind", "bus"]].to_numpy().tolist() == [["voltage-bias", "7"]]


def test_an_outage_is_no_finding(whole):
    readings = part(whole, 0, HISTORY).read("smart")
    readings.values[300:304, [channel.bus not in (None, "0") for channel in readings.channels]] = 0
    estimator = train(readings, "0", settings=BRIEF)
    assert estimator.findings().empty and coverage(estimator, part(whole, HISTORY, None)) > 0.9


def test_a_new_customer_is_listed_and_counts_as_unmetered_load(whole, model):
    later = part(whole, HISTORY, None)
    readings = changed(later.read("smart"), "p_mw", "12", lambda p_mw: p_mw / 2).to_table()
    new = readings.query("bus == '12'").assign(bus="new", q_mvar=0.0)
    outcome = model.assess(pd.concat([readings, new], ignore_index=True))
    assert set(outcome.rejected.query("reason.str.contains('does not know')").bus) == {"new"}
    assert np.mean(outcome.estimate.status == Status.suspect) < 0.05
    np.testing.assert_allclose(outcome.estimate.vm_pu, model.assess(later.read("smart")).estimate.vm_pu, atol=1e-3)


def test_more_live_meters_narrow_the_bars(whole, model):
    readings, bars = part(whole, HISTORY, None).read("smart"), []
    for count in (0, 2, 5, 12, 14, 25):
        live = [c for c in readings.channels if c.line or int(c.bus) <= count]
        bars.append(model.assess(readings.select(live)).estimate.vm_pu_std.mean(axis=0))
    assert (np.diff(bars, axis=0) < 1e-6).all()


def test_the_commands(gridse, whole, model):
    model.save("model")
    part(whole, HISTORY, None, faults=(f"stuck:12@{ONSET}",)).readings.to_parquet("new.parquet")
    assert "Stuck at bus 12" in gridse("audit", "model", "new.parquet", "--out", "audit")
    assert pd.read_csv("audit/findings.csv").kind.tolist() == ["stuck"]
    assert "--overwrite" in gridse("audit", "model", "new.parquet", "--out", "audit", status=2)
    assert "bus 12 could not be checked" in gridse("validate", "model", "new.parquet", "--no-baselines")

    whole.readings.to_parquet("all.parquet")
    gridse("validate", "model", "all.parquet", "--live", 12, "--live", 20, "--out", "live")
    scores = pd.DataFrame(json.loads(Path("live/results.json").read_text())["scores"]).set_index("method")
    assert set(scores.meters) == {"live"} and scores.error_pu["refined"] < 1.1 * scores.error_pu["readings-regression"]
    assert "no meter" in gridse("validate", "model", "all.parquet", "--live", 99, "--overwrite", status=2)


@given(st.sampled_from(["15min", "30min", "1h"]), st.integers(1, 100), st.integers(0, 2**16))
def test_a_voltmeter_is_stuck_after_a_time_whatever_the_interval(step, hours, seed):
    times = pd.date_range("2025-01-01", "2025-01-15", freq=step)
    values = np.random.default_rng(seed).normal(1, 0.002, (len(times), 1))
    values[(times >= times[0] + 2 * DAY) & (times < times[0] + 2 * DAY + pd.Timedelta(hours=hours))] = 1
    found = silent_faults(Snapshots(times, (Channel("vm_pu", "7"),), values, 0.002 + 0 * values), [])
    assert [(fault.kind, fault.period.start) for fault in found] == [("stuck", times[0] + 2 * DAY)] * (hours >= 12)


@pytest.mark.parametrize(("read_factor", "remedy_factor", "fits"), [(1.0, 0.6, False), (1 / 0.6, 0.6, True)])
def test_a_model_may_mend_a_wrong_ratio_but_not_invent_an_odd_voltage(whole, model, read_factor, remedy_factor, fits):
    readings, place = part(whole, 0, 48).read("smart"), [node.bus for node in model.nodes].index("12")
    estimate = model.assess(readings).estimate
    read_pu = estimate.vm_pu.copy()
    read_pu[:, place] *= read_factor
    estimate.vm_pu[:, place] = remedy_factor * read_pu[:, place]
    misfit = Verdict.of(model.twin, estimate, read_pu).misfit
    assert misfit is None if fits else "it puts bus 12 far from" in misfit
