import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from circuits import BASES, LATERALS, MIXED, MIXED_BASES, TRUNK
from support import QUICK, World, assert_honest, scored

from gridse import Plant, Scenario, Status, load, propose, simulate, train
from gridse.evaluation.corruption import one_in_each, spoil
from gridse.evaluation.least_squares.three_phase import PhaseLeastSquares
from gridse.evaluation.scores import Voltages, rms
from gridse.network.dss.circuit import Circuit
from gridse.studies.unbalance import unbalance
from gridse.tables.schema import POWERS, Channel, Node


@pytest.fixture(scope="module")
def mixed():
    return simulate(Circuit.from_script(MIXED + MIXED_BASES, "mixed"), Scenario(hours=1700))


def test_it_matches_asymmetric_least_squares():
    world = World.of(Circuit.from_script(TRUNK + BASES, "trunk"), Scenario(hours=3400))
    classical, nodes, hours = (
        PhaseLeastSquares(world.history.feeder, world.estimator.nodes),
        world.estimator.nodes,
        world.pv3,
    )
    true = Voltages.read(hours.exact, nodes)
    assert rms(classical(hours.read("smart", noise=0)).distance_pu(true)) < 1e-4
    rival_pu = rms(classical(hours.read("smart")).distance_pu(true))
    assert scored(world.estimator, hours, hours.read("smart"))["error_pu"] < 1.3 * rival_pu


def test_each_phase_is_estimated_with_honest_bars_and_bad_readings_found(unbalanced, tmp_path):
    unbalanced.estimator.save(tmp_path / "model")
    estimator, readings = load(tmp_path / "model"), unbalanced.pv3.read("smart")
    clean = scored(estimator, unbalanced.pv3, readings)
    assert clean["error_pu"] < 1e-3 and not estimator.phase_warnings()
    assert_honest(clean, low=0.85)  # at 3x PV the angles' errors are one draw of a few impedances' errors
    dirty = scored(estimator, unbalanced.pv3, spoil(readings, one_in_each(readings, np.random.default_rng(0))))
    assert dirty["error_pu"] < 2.5 * clean["error_pu"] and (dirty["status"] != Status.ok).mean() > 0.8


def test_the_meters_table_has_probabilities_unless_the_model_is_older(unbalanced, monkeypatch):
    estimator = unbalanced.estimator
    assert (estimator.meters().probability > 0.99).all()
    monkeypatch.setitem(estimator.notes, "meters", [row[:4] for row in estimator.notes["meters"]])
    assert len(estimator.meters()) and estimator.meters().probability.isna().all()


def test_the_twin_learns_the_coupling_between_phases(unbalanced):
    layout, twin = unbalanced.estimator.layout, unbalanced.estimator.twin
    x = np.tile(twin.prior.mean, (2, 1))
    x[1, layout.inputs.index(Channel("p_mw", "5", phase="a"))] += 0.01
    vm_pu, va_rad = np.diff(twin.power_flow(x)[0], axis=0).reshape(2, -1)[:, layout.nodes.index(Node("5", "b"))]
    # Five lines' mutual impedance, in per unit on 1 MVA a phase, turned from phase a's frame into b's.
    expected_pu = 5 * 0.15 * (0.16 + 0.5j) / 2.4**2 * np.exp(2j * np.pi / 3)
    assert -complex(vm_pu, va_rad) / 0.01 == pytest.approx(expected_pu, rel=0.2)


@pytest.mark.parametrize("meters", ["phasor", "smart"])
def test_wrong_phase_labels_are_named(unbalanced, meters):
    labels = {Node("x", "b"): "c", Node("4", "a"): "b", Node("4", "b"): "a"}
    history = unbalanced.history.read(meters)
    channels = tuple(channel._replace(phase=labels.get(channel.node, channel.phase)) for channel in history.channels)
    estimator = train(replace(history, channels=channels), "s", settings=QUICK)
    found = {(one["bus"], one["phase"]): one["label"] for one in estimator.notes["mislabelled"]}
    assert found == labels
    assert "The meter at bus x is labelled phase c, but behaves as phase b." in estimator.summary()
    assert estimator.meters().query("bus == 'x'")[["label", "phase"]].to_numpy().tolist() == [["c", "b"]]
    mislabelled, right = (
        estimator.estimate(some.rows(slice(3)).to_table()) for some in (replace(history, channels=channels), history)
    )
    states = mislabelled.merge(unbalanced.history.truth, on=["timestamp", "bus", "phase"], suffixes=("", "_true"))
    assert len(states) == len(mislabelled) and (states.status != "suspect").all()
    np.testing.assert_allclose(states.va_degree, states.va_degree_true, atol=1)
    # A label that is mended afterwards is understood too.
    np.testing.assert_allclose(*(one.query("bus == 'x'").p_mw for one in (right, mislabelled)), rtol=0.05)


def test_meters_as_they_come_share_one_table(unbalanced, tmp_path):
    """Bus 2 has a polyphase meter, x has no phase, and the head reads only totals."""
    table = unbalanced.history.read("smart").to_table().drop(columns=["i_ka", "i_ka_std"])
    is_total = (table.bus == "2") | table.line.notna()
    totals = (
        table[is_total].groupby(["timestamp", "bus", "line", "side"], dropna=False, as_index=False)[list(POWERS)].sum()
    )
    table.loc[is_total, table.filter(regex="^[pq]_").columns], table.loc[table.bus == "x", "phase"] = np.nan, None
    table = pd.concat([table[table.line.isna()], totals])
    train(table, "s", settings=QUICK).save(tmp_path / "model")
    estimator = load(tmp_path / "model")
    states = estimator.estimate(table[estimator.held_out(pd.DatetimeIndex(table.timestamp))])
    both = states.merge(unbalanced.history.truth, on=["timestamp", "bus", "phase"], suffixes=("", "_true"))
    assert len(both) == len(states) and set(states.query("bus == 'x'").phase) == {"b"}
    assert rms(both.vm_pu - both.vm_pu_true) < 1e-3 and (both.status == "ok").mean() > 0.95
    assert (abs(both.vm_pu - both.vm_pu_true) < 1.96 * both.vm_pu_std).mean() > 0.9
    shared = both.query("bus == '2'")
    np.testing.assert_allclose(
        *shared.groupby("timestamp")[["p_mw", "p_mw_true"]].sum().T.to_numpy(), rtol=0.05, atol=2e-3
    )
    assert (abs(shared.p_mw - shared.p_mw_true) < 1.96 * shared.p_mw_std).mean() > 0.9


def test_without_angles_the_bars_allow_for_a_transformers_shift(mixed):
    estimator = train(mixed.read("smart"), "s", settings=QUICK)
    record = scored(estimator, mixed, mixed.read("smart"))
    assert record["va_rms_degree"] > 20 and record["va_coverage"] > 0.85 and record["vm_rms_pu"] < 1.5e-3
    assert Node("h", "b") in estimator.nodes


def test_a_service_given_leg_by_leg_has_its_legs_half_a_turn_apart(unbalanced):
    history = unbalanced.history.read("smart")
    own = [channel for channel in history.channels if channel.bus == "x"]
    legs = tuple(channel._replace(phase="c") for channel in own)
    history = history.select([*history.channels, *own])
    rng, is_power = np.random.default_rng(0), [c.bus == "x" and c.quantity in POWERS for c in history.channels]
    history.values[:, is_power] /= 2
    history.values[:, -1] += 0.002 * rng.standard_normal(len(history))
    history = replace(history, channels=history.channels[: -len(legs)] + legs)
    states = train(history, "s", settings=QUICK).estimate(history.rows(slice(1)).to_table())
    np.testing.assert_allclose(states.query("bus == 'x'").va_degree, [-120, 60], atol=5)


def test_the_unbalance_factor_by_hand():
    # One phase 3% low gives a negative sequence of 1%, and a positive one of 99%.
    voltages = Voltages(np.array([[1, 0.97, 1, 1]]), np.array([[0.0, -120, 120, 0]]))
    factors = unbalance(voltages.vm_pu, voltages.va_degree, [*(Node("1", phase) for phase in "abc"), Node("2", "a")])
    assert factors == {"1": pytest.approx([0.01 / 0.99])}


def test_a_proposal_for_one_phase(unbalanced):
    snapshot = unbalanced.held_out.read("smart").rows(slice(1))
    before = propose(unbalanced.estimator, snapshot, {"5": Plant(0)}, vm_min_pu=0.5).voltages
    lowest = before.loc[before.vm_pu.idxmin()]
    raised = propose(
        unbalanced.estimator, snapshot, {("5", lowest.phase.upper()): Plant(0, 0.5)}, vm_min_pu=lowest.vm_pu
    )
    assert raised.holds and raised.actions.absorb_mvar[0] < 0


def test_loads_and_flows_are_by_phase(unbalanced):
    estimator, hours = unbalanced.estimator, unbalanced.held_out.rows(slice(50))
    states, flows = estimator.estimate(hours.readings), estimator.flows(hours.readings)
    both = states.merge(hours.truth, on=["timestamp", "bus", "phase"], suffixes=("", "_true"))
    np.testing.assert_allclose(both.p_mw, both.p_mw_true, rtol=0.04, atol=2e-3)
    np.testing.assert_allclose(
        flows.query("line == 's>1'").p_mw, hours.truth.query("line == 'l1'").p_mw, rtol=0.03, atol=2e-3
    )
    assert estimator.branches().query("to_bus == 'x'").phases.tolist() == ["b"]
    assert estimator.forward(states).p_mw.notna().all() and len(estimator.estimate(states)) == len(states)


def test_the_commands_work_by_node(gridse):
    Path("small.dss").write_text(TRUNK + LATERALS + BASES)
    gridse("run", "--feeder", "small.dss", "--hours", 900, "--steps", 10)
    report = Path("out/small/report.html").read_text()
    assert "Voltage along the feeder" in report and "The unbalance factor reaches" in report
    model, simulation = "out/small/model.safetensors", "out/small/simulation"
    for command in ("validate", "stress"):
        gridse(command, model, simulation, "--no-baselines")
        assert json.loads(Path("out", command, "results.json").read_text())["scores"][0]["error_pu"] < 2e-3
    gridse("estimate", model, f"{simulation}/readings.parquet", "--out", "s.parquet", "--flows", "f.parquet")
    assert list(pd.read_parquet("f.parquet"))[:4] == ["timestamp", "line", "phase", "p_mw"]
