import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from circuits import BASES, LATERALS, TRUNK
from support import QUICK, World, assert_honest, scored

from gridse import InputError, Plant, Scenario, Status, load, propose, train
from gridse.evaluation.corruption import one_in_each, spoil
from gridse.evaluation.least_squares.three_phase import PhaseLeastSquares
from gridse.evaluation.scores import Voltages, rms
from gridse.evaluation.unbalance import unbalance
from gridse.network.dss.circuit import Circuit
from gridse.network.grid import BRANCH_COLUMNS
from gridse.tables.schema import Channel, Node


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


def test_each_phase_is_estimated_with_honest_bars_and_bad_readings_found(small, tmp_path):
    small.estimator.save(tmp_path / "model")
    estimator, readings = load(tmp_path / "model"), small.pv3.read("smart")
    clean = scored(estimator, small.pv3, readings)
    assert clean["error_pu"] < 1e-3 and not estimator.phase_warnings()
    assert_honest(clean)
    dirty = scored(estimator, small.pv3, spoil(readings, one_in_each(readings, np.random.default_rng(0))))
    assert dirty["error_pu"] < 2.5 * clean["error_pu"] and (dirty["status"] != Status.ok).mean() > 0.8


def test_the_twin_learns_the_coupling_between_phases(small):
    layout, twin = small.estimator.layout, small.estimator.twin.parts.twin
    row, column = layout.nodes.index(Node("5", "b")), layout.inputs.index(Channel("p_mw", "5", phase="a"))
    # Five lines' mutual impedance, in per unit on 1 MVA a phase, turned from phase a's frame into b's.
    expected_pu = 5 * 0.15 * (0.16 + 0.5j) / 2.4**2 * np.exp(2j * np.pi / 3)
    assert -complex(*twin.response[row, column]) == pytest.approx(expected_pu, rel=0.1)


@pytest.mark.parametrize("meters", ["phasor", "smart"])
def test_wrong_phase_labels_are_named(small, meters):
    labels = {Node("x", "b"): "c", Node("4", "a"): "b", Node("4", "b"): "a"}
    history = small.history.read(meters)
    channels = tuple(channel._replace(phase=labels.get(channel.node, channel.phase)) for channel in history.channels)
    estimator = train(replace(history, channels=channels), "s", settings=QUICK)
    found = {(one["bus"], one["phase"]): one["label"] for one in estimator.notes["mislabelled"]}
    assert found == labels
    assert "The meter at bus x is labelled phase c, but behaves as phase b." in estimator.summary()
    states = estimator.estimate(replace(history, channels=channels).rows(slice(3)).to_table())
    np.testing.assert_allclose(states.query("bus == 'x'").va_degree, -120, atol=5)


def test_the_unbalance_factor_by_hand():
    # One phase 3% low gives a negative sequence of 1%, and a positive one of 99%.
    voltages = Voltages(np.array([[1, 0.97, 1, 1]]), np.array([[0.0, -120, 120, 0]]))
    factors = unbalance(voltages, [*(Node("1", phase) for phase in "abc"), Node("2", "a")])
    assert factors == {"1": pytest.approx([0.01 / 0.99])}


def test_a_proposal_for_one_phase(small):
    snapshot = small.held_out.read("smart").rows(slice(1))
    before = propose(small.estimator, snapshot, {"5": Plant(0)}, vm_min_pu=0.5).voltages
    lowest = before.loc[before.vm_pu.idxmin()]
    raised = propose(small.estimator, snapshot, {("5", lowest.phase.upper()): Plant(0, 0.5)}, vm_min_pu=lowest.vm_pu)
    assert raised.holds and raised.actions.absorb_mvar[0] < 0


def test_it_gives_no_loads_flows_or_branches_and_says_so(small):
    estimator, readings = small.estimator, small.held_out.rows(slice(2)).read("smart").to_table()
    states = estimator.estimate(readings)
    assert states[["p_mw", "q_mvar", "p_mw_std", "q_mvar_std"]].isna().all(axis=None)
    assert estimator.forward(states).p_mw.notna().all() and len(estimator.estimate(states)) == len(states)
    assert estimator.branches().empty and "only a header" in " ".join(estimator.summary())
    with pytest.raises(InputError, match="three-phase"):
        estimator.flows(readings)


def test_the_commands_work_by_node(gridse):
    Path("small.dss").write_text(TRUNK + LATERALS + BASES)
    gridse("run", "--feeder", "small.dss", "--hours", 900, "--steps", 10)
    report = Path("out/small/report.html").read_text()
    assert "Voltage by phase along the feeder" in report and "The unbalance factor reaches" in report
    model, simulation = "out/small/model.safetensors", "out/small/simulation"
    for command in ("validate", "stress"):
        gridse(command, model, simulation, "--no-baselines")
        assert json.loads(Path("out", command, "results.json").read_text())["scores"][0]["error_pu"] < 2e-3
    assert Path("out/small/model.branches.csv").read_text().splitlines() == [",".join(BRANCH_COLUMNS)]
    # The readings do not exist, so the refusal comes before they are opened.
    assert "no flows" in gridse("estimate", model, "absent.csv", "--out", "s.csv", "--flows", "f.csv", status=2)
    refusal = gridse("train", simulation, "--network", "small.dss", "--out", "model", status=2)
    assert "takes only a balanced network" in refusal
