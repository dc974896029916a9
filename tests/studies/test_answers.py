"""An engineer's questions, against brute force in pandapower and OpenDSS."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import gridse as api
from gridse import InputError, Scenario, Settings, simulate, train
from gridse.evaluation.scores import Voltages, rms
from gridse.evaluation.withheld import live_channels
from gridse.network.feeder import runpp
from gridse.simulation.radial import radial_net
from gridse.studies.headroom import _reach
from gridse.tables.ratings import read_ratings

BRIEF = Settings(steps=1)


@pytest.fixture(scope="module")
def town():
    net = radial_net(20, 3)
    net.line["max_i_ka"] = 0.06
    return simulate(net, Scenario(1700, "smart", noise=0.5))


@pytest.fixture(scope="module")
def learned(town):
    return train(town.readings, "0", settings=BRIEF)


@pytest.fixture(scope="module")
def given_network(town):
    return train(town.readings, network=town.feeder, settings=BRIEF)


@pytest.fixture(scope="module")
def day(town):
    return town.rows(slice(720, 744))


def solved(day, hour, bus=None, added_kw=0.0):
    """pandapower's net in one hour."""
    net, truth = copy.deepcopy(day.feeder.net), day.rows(slice(hour, hour + 1)).truth.dropna(subset="bus")
    truth = truth.set_index(truth.bus.astype(int))
    net.load[["p_mw", "q_mvar"]] = truth.loc[net.load.bus, ["p_mw", "q_mvar"]].to_numpy()
    net.ext_grid["vm_pu"] = truth.vm_pu[0]
    if bus is not None:
        pp.create_load(net, int(bus), added_kw / 1000)
    runpp(net)
    return net


@pytest.mark.parametrize(("model", "is_rated"), [("learned", False), ("given_network", True)])
def test_hosting_capacity_is_what_pandapower_finds(request, day, model, is_rated):
    hours = day.rows(np.array([11, 13, 19]))
    table = api.hosting(request.getfixturevalue(model), hours.readings, vm_min=0.9, vm_max=1.1).set_index("bus")
    assert table.limit.str.startswith("overload").any() == is_rated
    row = table.loc[bus := table.pv_kw.idxmin()]
    for name, sign, count in (("pv_kw", -1, 2), ("load_kw", 1, 3)):

        def excess(kw, sign=sign, count=count):
            nets = [solved(hours, hour, bus, sign * kw) for hour in range(count)]
            beyond = [(net.res_bus.vm_pu[net.load.bus] - 1).abs().max() - 0.1 for net in nets]
            return max(beyond + [net.res_line.loading_percent.max() - 100 for net in nets] * is_rated)

        true_kw = brentq(excess, 0.7 * row[name], 1.3 * row[name], rtol=2e-3)
        assert row[name] == pytest.approx(true_kw, rel=0.02 if is_rated else 0.1)
        assert row[f"{name}_low"] < true_kw < row[f"{name}_high"] < 1.5 * true_kw


def test_a_violation_that_is_there_stops_only_what_makes_it_worse(learned, day):
    table = api.hosting(learned, day.readings, vm_max=0.99, vm_min=0.9)
    assert table.limit.str.endswith("there already").all() and table.pv_kw.max() > 3 * table.pv_kw.min() > 0
    np.testing.assert_allclose(table.load_kw, api.hosting(learned, day.readings, vm_max=1.1, vm_min=0.9).load_kw, 0.01)


def test_one_meter_alone_has_a_capacity():
    rng, times = np.random.default_rng(0), pd.date_range("2025-06-02", periods=3000, freq="15min", tz="UTC")
    p_kw, street_pu = rng.lognormal(0.5, 0.5, 3000), 1.02 + 0.01 * np.sin(np.arange(3000) * 2 * np.pi / 96)
    vm_pu = (street_pu + np.sqrt(street_pu**2 - 4 * 0.002 * p_kw)) / 2  # across a resistance of 0.002 pu a kW
    readings = pd.DataFrame({"timestamp": times, "bus": "h", "p_kw": p_kw, "q_kvar": 0.0, "vm_pu": vm_pu})
    estimator = train(readings, "street", unmetered_source=True, settings=BRIEF)
    is_day = pd.Series(times.tz_convert("Europe/Berlin").time).between(
        *pd.to_datetime(["9:00", "15:00"], format="%H:%M").time
    )
    true_kw = (1.05 * (1.05 - street_pu) / 0.002 + p_kw)[is_day].min()
    found = api.hosting(estimator, readings, timezone="Europe/Berlin").iloc[0]
    assert found.pv_kw == pytest.approx(true_kw, rel=0.02) and found.pv_kw_low < true_kw < found.pv_kw_high
    with pytest.raises(InputError, match="--timezone"):
        api.hosting(estimator, readings)


def test_sandias_meter(data_dir):
    file = pd.read_csv(data_dir / "meters/mohca_loc1.csv.gz")
    readings = pd.DataFrame({"timestamp": file.datetime, "bus": "h", "vm_pu": file.v_reading / 120})
    readings = readings.assign(p_kw=file.kw_reading, q_kvar=file.kvar_reading)
    estimator = train(readings, "street", unmetered_source=True, settings=BRIEF)
    assert api.hosting(estimator, readings, timezone="UTC").pv_kw[0] == pytest.approx(7.14, abs=0.15)


@given(*[st.floats(0.01, 0.9)] * 3)
def test_each_bound_is_where_the_bars_reach_the_limit(bar, slope, share):
    room, slopes, spread = np.ones(1), np.array([slope]), np.array([share * slope])
    low, size, high = (_reach(room, side * bar, slopes, side * spread)[0] for side in (1, 0, -1))
    assert size == pytest.approx(1 / slope)
    assert [1 - slope * low, slope * high - 1] == pytest.approx(np.hypot(bar, spread * [low, high]))


def test_a_charger_lowers_the_voltages_as_in_pandapower(gridse, learned, day):
    learned.save("model")
    day.readings.to_csv("day.csv", index=False)
    assert "lowest predicted voltage" in gridse("stress", "model", "day.csv", "--add-load", "12=300")
    states, truth = pd.read_parquet("out/stress/states.parquet"), solved(day, 23, "12", 300).res_bus
    pd.testing.assert_frame_equal(states, api.stress(learned, "day.csv", add_load={"12": 300}))
    last = states[states.timestamp == states.timestamp.max()]
    misses = last.vm_pu - truth.vm_pu[last.bus.astype(int)].to_numpy()
    assert (misses.abs() < 3 * last.vm_pu_std).all() and misses.abs().max() < 0.002
    assert (solved(day, 23).res_bus.vm_pu - truth.vm_pu).max() > 0.01
    assert "not negative" in gridse("stress", "model", "day.csv", "--add-load", "12=-3", "--overwrite", status=2)


def test_of_customers_who_are_always_out_of_limits_the_furthest_comes_first(given_network, day):
    found = api.report(given_network, day.readings, vm_min=1.1, vm_max=1.2).violations
    assert (found.hours == 24).all() and found.vm_pu.is_monotonic_increasing


@pytest.mark.parametrize("step", ["1h", "15min"])
def test_a_report_has_pandapowers_violations_loadings_and_losses(given_network, day, step, tmp_path):
    nets, hours = [solved(day, hour) for hour in range(24)], pd.Timedelta(step) / pd.Timedelta("1h")
    vm_pu = pd.DataFrame([net.res_bus.vm_pu for net in nets]).rename(columns=str)
    (tmp_path / "map.csv").write_text("meter,bus,nominal_volts\n" + "".join(f"m{bus},{bus},230\n" for bus in vm_pu))
    readings = replace(day.read("smart"), timestamps=pd.date_range("2030-01-01", periods=24, freq=step)).to_table()
    limit = float(vm_pu.min(axis=1).median())
    found = api.report(given_network, readings, vm_min=limit, vm_max=1.2, meter_map=tmp_path / "map.csv")

    worst = found.violations.iloc[0]
    assert worst.kind == "undervoltage" and worst.probability == 1
    assert worst.hours == pytest.approx(hours * (vm_pu[worst.bus] < limit).sum(), abs=hours)
    assert worst.volts == pytest.approx(230 * vm_pu[worst.bus].min(), abs=0.3)
    lines = found.loading.set_index("line").loc[day.feeder.line_labels]
    true = pd.DataFrame([net.res_line.loading_percent for net in nets]).max()
    np.testing.assert_allclose(lines.loading_percent, true, atol=0.5)
    energy = found.energy.set_index("energy")
    true_kwh = 1000 * hours * sum(net.res_line.pl_mw.sum() for net in nets)
    assert energy.kwh["technical losses"] == pytest.approx(true_kwh, rel=0.03)
    assert abs(energy.kwh["unaccounted"]) < 2 * energy.kwh_std["unaccounted"]


def test_what_bypasses_a_meter_is_unaccounted(learned, town):
    week = replace(town.rows(slice(672, 840)), scenario=replace(town.scenario, faults=("unmetered-load:12=0.5",)))
    found = api.report(learned, week.readings)
    true_kwh = 500 * week.truth.query("bus == '12'").p_mw.sum()
    assert found.energy.set_index("energy").kwh["unaccounted"] == pytest.approx(true_kwh, rel=0.15)
    assert found.findings.kind.tolist() == ["unmetered-load"]


def test_three_phases_have_their_unbalance_and_a_capacity_each(unbalanced):
    hours, estimator = unbalanced.held_out.rows(slice(48)), unbalanced.estimator
    found, true = api.report(estimator, hours.readings), hours.truth.dropna(subset="bus")
    worst = true[true.bus == found.unbalance.bus[0]]
    v_pu = (worst.vm_pu * np.exp(1j * np.radians(worst.va_degree))).to_numpy().reshape(-1, 3)
    sequences = np.abs(np.fft.fft(v_pu))
    assert found.unbalance.peak_percent[0] == pytest.approx(100 * (sequences[:, 1] / sequences[:, 2]).max(), rel=0.1)
    losses_kwh = found.energy.set_index("energy").kwh["technical losses"]
    assert losses_kwh == pytest.approx(-1000 * true.p_mw.sum(), rel=0.15)
    table = api.hosting(estimator, hours.readings, vm_max=1.1, vm_min=0.85)
    assert list(table)[:3] == ["bus", "phase", "pv_kw"] and len(table) == len(estimator.layout.loads)


def test_placed_meters_beat_others_and_gain_what_was_said(ieee123):
    estimator, readings = ieee123.estimator, ieee123.held_out.read("smart")
    true_pu, loads = Voltages.read(ieee123.held_out.exact, estimator.nodes).vm_pu, list(estimator.layout.loads)

    def error_pu(buses):
        live = readings.select(live_channels(estimator, readings.channels, buses))
        return rms((estimator.assess(live).estimate.vm_pu - true_pu)[:, loads])

    table, rng = api.place(estimator, readings.to_table(), 5, vm_min=0.5, vm_max=1.5), np.random.default_rng(0)
    drawn = [error_pu([estimator.nodes[n].bus for n in rng.choice(loads, 5, replace=False)]) for _ in range(5)]
    assert error_pu(table.bus) < min(drawn) and table.vm_pu_std[4] == pytest.approx(error_pu(table.bus), rel=0.25)
    assert table.bus[0] not in api.place(estimator, readings.to_table(), 2, live=table.bus[0]).bus.tolist()


def test_the_commands_write_their_tables_and_name_faults(gridse, learned, day):
    learned.save("model")
    day.readings.to_csv("day.csv", index=False)
    assert "No rating is known" in gridse("report", "model", "day.csv", "--out", "plain")
    Path("ratings.csv").write_text("Bus;Rating (kVA)\n0;100\n")
    assert "infeed at 0" in gridse("report", "model", "day.csv", "--ratings", "ratings.csv", "--out", "report")
    top = pd.read_csv("report/loading.csv").iloc[0]
    source = day.truth.query("bus == '0'")
    assert top.loading_percent == pytest.approx(
        1000 * (np.hypot(source.p_mw, source.q_mvar) / source.vm_pu).max(), 0.01
    )
    gridse("hosting", "model", "day.csv", "--out", "hosting", "--daytime", "10:30-14")
    gridse("place", "model", "day.csv", "--out", "place", "--count", 3, "--live", 12)
    for folder, table in (("hosting", "hosting"), ("place", "sensors"), ("report", "violations")):
        rows = json.loads(Path(folder, "results.json").read_text())[table]
        assert len(rows) == len(pd.read_csv(f"{folder}/{table}.csv"))
        assert "--overwrite" in gridse(folder, "model", "day.csv", "--out", folder, status=2)
    Path("amps.csv").write_text("bus,amps\n12,100\nnowhere,5\n")
    for words, cause in (
        (("hosting", "--daytime", "15-9"), "--daytime takes"),
        (("hosting", "--ratings", "amps.csv"), "nowhere"),
        (("report", "--ratings", "amps.csv"), "in kVA"),
        (("place", "--count", 0), "--count"),
        (("place", "--live", "x"), "bus x"),
    ):
        assert cause in gridse(words[0], "model", "day.csv", *words[1:], status=2)


@pytest.mark.parametrize(
    "text",
    [
        "line,kva,amps\nT1,50,\nL2,,200\n",
        "Ratings of 2026\n\nBranch;Rated MVA;max_i_ka\nT1;0,05;\n;;\nL2;;0,2\nL3;;\n",
        "name,rating,unit\nT1,50,kVA\nL2,200,A\nL2,200,A\n",
    ],
)
def test_ratings_as_people_write_them(text, tmp_path):
    (tmp_path / "ratings.csv").write_text(text)
    found = read_ratings(tmp_path / "ratings.csv")
    assert found.line.tolist() == ["T1", "L2"]
    np.testing.assert_allclose(found[["rated_mva", "rated_ka"]], [[0.05, np.nan], [np.nan, 0.2]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("line,rating\nT1,50\n", "needs its unit"), ("line,kva\nT1,0\n", "positive"), ("bus,kva\n1,5\n1,6\n", "two")],
)
def test_faults_of_ratings_are_named(text, cause, tmp_path):
    (tmp_path / "ratings.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_ratings(tmp_path / "ratings.csv")
