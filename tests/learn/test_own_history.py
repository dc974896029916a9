"""Histories as utilities have them: no angles, a wrong network, regulators, unmetered loads, switching."""

import re
from dataclasses import replace

import numpy as np
import pandapower as pp
import pytest
from support import QUICK, World, assert_honest, scored

from gridse import InputError, Scenario, Settings, Status, simulate, train
from gridse.evaluation.learned_baselines import train_baselines, twin_alone
from gridse.evaluation.panel import least_squares, wrong_network
from gridse.evaluation.scores import Voltages, rms
from gridse.network.calibrated import calibrated_feeder, changed_ratios, wrong_lines
from gridse.simulation.builtin import build_net
from gridse.simulation.radial import radial_net


def keeping(snapshots, keep):
    return snapshots.select([channel for channel in snapshots.channels if keep(channel)])


def error_pu(method, simulation, readings, nodes):
    return rms(method(readings).distance_pu(Voltages.read(simulation.exact, nodes)))


def test_smart_meters_alone_give_magnitudes_and_phasor_meters_tighten_the_angles(bus8):
    records, bars = [], []
    for with_angles in ((), ("6", "8"), ("2", "3", "4", "6", "7", "8")):
        history = keeping(
            bus8.history.read("phasor"), lambda c, buses=with_angles: c.quantity != "va_degree" or c.bus in buses
        )
        estimator = train(history, "1", settings=QUICK)
        records.append(scored(estimator, bus8.pv3, bus8.pv3.read("smart")))
        bars.append(estimator.assess(bus8.pv3.read("smart")).estimate.va_degree_std[:, 5].mean())
        assert records[-1]["vm_rms_pu"] < 7e-4
        assert_honest(records[-1], low=0.85, high=1)
    assert bars[2] < bars[1] < bars[0]


@pytest.mark.parametrize(
    "lacks", [lambda c: c.quantity == "q_mvar", lambda c: c.bus == "1", lambda c: c[:2] == ("vm_pu", "5")]
)
def test_a_history_without_q_or_a_voltmeter_trains_with_bars_to_match(bus8, lacks):
    history, readings = (keeping(part.read("smart"), lambda c: not lacks(c)) for part in (bus8.history, bus8.held_out))
    estimator = train(history, "1", settings=QUICK, unmetered_source=True)
    record = scored(estimator, bus8.held_out, readings)
    assert_honest(record, low=0.85, high=1)
    assert (record["status"] != Status.ok).mean() < 0.05
    assert np.median(estimator.assess(readings).estimate.vm_pu_std) < 2e-3


def test_a_wrong_network_is_calibrated_to_match_least_squares_on_the_true_one(ieee123):
    feeder, wrong = ieee123.history.feeder, wrong_network(ieee123.history.feeder)
    estimator = train(ieee123.history.read("smart"), network=wrong.net, settings=QUICK)
    readings = ieee123.pv3.read("smart")
    record = scored(estimator, ieee123.pv3, readings)
    assert len(estimator.nodes) == 130
    assert record["error_pu"] < 1.3 * error_pu(
        least_squares(estimator, feeder, None)["wls"], ieee123.pv3, readings, estimator.nodes
    )
    corrections = estimator.calibration
    true_factors = (feeder.net.line.x_ohm_per_km / wrong.net.line.x_ohm_per_km).to_numpy()
    assert 0.6 < rms((corrections["x_factor"] - true_factors) / corrections["x_factor_std"]) < 1.3


def test_only_the_wrong_line_and_the_stale_tap_are_named():
    net = build_net("bus8")
    net.ext_grid["bus"] = pp.create_bus(net, 33, name="grid")
    pp.create_transformer_from_parameters(net, 8, 0, 20, 33, 11, 0.5, 6, 0, 0, shift_degree=150, name="T1")
    simulation = simulate(net, Scenario(hours=4000))
    factors = np.where(np.arange(7) == 2, 1.5, 1.0)
    wrong = simulation.feeder.changed(factors, factors, 1.02)
    corrections = train(simulation.read("smart"), network=wrong, settings=QUICK).calibration
    assert wrong_lines(wrong, corrections).line.tolist() == ["L3"]
    assert "T1" in changed_ratios(wrong, corrections)[0]
    calibrated = calibrated_feeder(wrong, corrections).net
    np.testing.assert_allclose(calibrated.line.x_ohm_per_km, net.line.x_ohm_per_km, rtol=0.1)
    np.testing.assert_allclose(calibrated.res_bus.vm_pu, simulation.feeder.net.res_bus.vm_pu, atol=1e-3)


def test_a_network_gives_estimates_at_unmetered_buses(bus8):
    history, readings = (keeping(part.read("smart"), lambda c: c.bus != "8") for part in (bus8.history, bus8.pv3))
    estimator = train(history, network=wrong_network(bus8.history.feeder), settings=QUICK)
    record = scored(estimator, bus8.pv3, readings)
    assert len(estimator.nodes) == 8 and record["error_pu"] < 1.5e-3
    assert_honest(record, high=1)


def test_without_voltages_a_network_is_taken_as_it_is_with_wide_bars(short_bus8):
    estimator = train(short_bus8.read("injections"), network=wrong_network(short_bus8.feeder), settings=QUICK)
    assert estimator.calibration["x_factor"] == [1.0] * 7
    assert_honest(scored(estimator, short_bus8, short_bus8.read("injections")), low=0.85, high=1)


@pytest.mark.parametrize("quantities", [("p_mw", "q_mvar"), ("p_mw",)])
def test_with_a_network_power_at_the_source_alone_is_enough(short_bus8, quantities):
    readings = keeping(
        short_bus8.read("smart"), lambda c: c.quantity == "vm_pu" or (c.line and c.quantity in quantities)
    )
    record = scored(train(readings, network=short_bus8.feeder, settings=QUICK), short_bus8, readings)
    assert record["vm_rms_pu"] < 1.6e-3
    assert_honest(record, low=0.85, high=1)


def test_a_meter_on_one_of_several_lines_from_the_source_is_no_unmetered_load():
    simulation = simulate(radial_net(150, 2), Scenario(hours=1500))
    assert (simulation.feeder.net.line.from_bus == 0).sum() == 3
    estimator = train(simulation.read("smart"), "0", settings=Settings(steps=1))
    assert "without a meter" not in " ".join(estimator.summary())


def test_a_head_meter_that_reads_a_little_high_does_not_pass_for_losses(ieee123):
    history = ieee123.history.read("smart")
    history = replace(history, values=history.values * [1.004 if c.line else 1 for c in history.channels])
    estimator = train(history, network=ieee123.history.feeder, settings=Settings(steps=1))
    assert scored(estimator, ieee123.held_out, ieee123.held_out.read("smart"))["error_pu"] < 4.5e-4


def test_a_network_with_acting_regulators_trains():
    simulation = simulate("ieee123", Scenario(hours=1000, regulators="active"))
    estimator = train(simulation.read("smart"), network=simulation.feeder, settings=Settings(steps=10))
    assert "trafo 0, trafo 1, trafo 2, trafo 3 moves" in " ".join(estimator.summary())
    assert_honest(scored(estimator, simulation, simulation.read("smart")), high=1)


def test_a_network_that_does_not_go_with_the_history_is_refused(short_bus8):
    net = build_net("bus8")
    net.bus.loc[7, "name"] = "other"
    with pytest.raises(InputError, match=r"(?s)no energised bus 8.*fed at 1"):
        train(short_bus8.readings, "2", network=net)


def test_with_active_regulators_the_dipdnn_earns_trust(regulated):
    estimator, held_out = regulated.estimator, regulated.held_out
    assert estimator.dipdnn_share > 0.5
    record = scored(estimator, held_out, held_out.read("smart"))
    assert record["error_pu"] < 7e-4
    assert_honest(record, low=0.88, high=1)
    readings = held_out.read("injections")
    assert (scored(estimator, held_out, readings, "analytic")["status"] != Status.ok).mean() < 0.1
    assert scored(estimator, held_out, readings)["error_pu"] < error_pu(
        twin_alone(estimator), held_out, readings, estimator.nodes
    )


def test_with_smart_inverters_that_no_meter_reads_the_hybrid_beats_the_twin_and_keeps_up_with_a_regression():
    history = simulate("ieee123", Scenario(hours=15 * 168, smart_inverters=True))
    estimator = train(history.read("phasor"), "150", settings=Settings(steps=200))
    held_out = history.rows(estimator.held_out(history.exact.timestamps))
    readings = held_out.read("injections")
    record = scored(estimator, held_out, readings)
    seen = history.read("phasor").rows(~estimator.held_out(history.exact.timestamps))
    regression = train_baselines(estimator, seen)["regression"]
    assert record["error_pu"] < 1.05 * error_pu(regression, held_out, readings, estimator.nodes)
    assert record["error_pu"] < 0.97 * error_pu(twin_alone(estimator), held_out, readings, estimator.nodes)
    assert_honest(record, low=0.88, high=1)
    assert_honest(scored(estimator, held_out, held_out.read("smart")), low=0.88, high=1)


def test_the_dipdnn_learns_a_saturating_control_that_the_twin_and_regression_cannot(bus8):
    def boosted(simulation):
        exact = simulation.exact
        load_mw = exact.values[:, [c.quantity == "p_mw" and c.line is not None for c in exact.channels]]
        is_boosted = np.array([c.quantity == "vm_pu" and c.bus in ("5", "6") for c in exact.channels])
        return replace(
            simulation, exact=replace(exact, values=exact.values + is_boosted * 0.02 * np.tanh(2 * (load_mw - 2.5)))
        )

    history, held_out = boosted(bus8.history).read("phasor"), boosted(bus8.held_out)
    estimator, readings = train(history, "1", settings=Settings(steps=1000)), held_out.read("injections", noise=0)
    regression = train_baselines(estimator, history.rows(~estimator.held_out(history.timestamps)))["regression"]
    ours = scored(estimator, held_out, readings)["error_pu"]
    assert all(
        ours < error_pu(rival, held_out, readings, estimator.nodes) / 2 for rival in (regression, twin_alone(estimator))
    )


def test_on_a_fixed_network_the_twin_keeps_all_trust(bus8, ieee123):
    assert bus8.estimator.dipdnn_share == ieee123.estimator.dipdnn_share == 0


def test_unmetered_loads_cost_little_more_than_pseudo_measurements_on_the_true_network():
    world = World.of("ieee123", Scenario(hours=20 * 168, unmetered=0.2))
    readings, wls = world.held_out.read("smart"), least_squares(world.estimator, world.history.feeder, None)["wls"]
    record = scored(world.estimator, world.held_out, readings)
    assert record["error_pu"] < 1.2 * error_pu(wls, world.held_out, readings, world.estimator.nodes)
    assert_honest(record, low=0.88)


def test_a_reconfiguration_is_suspect_and_the_summary_says_since_when(ieee123):
    switched = simulate("ieee123", Scenario(hours=60, open_switches=("Sw5",), close_switches=("Sw7",), switch_hour=30))
    outcome = ieee123.estimator.assess(switched.read("smart"))
    assert (outcome.estimate.status == Status.suspect).tolist() == [False] * 30 + [True] * 30
    assert re.search(r"since 2017-01-02 06:00\. The network has probably changed", " ".join(outcome.summary()))
    assert_honest(scored(ieee123.estimator, switched, switched.read("smart")), high=1)
    assert "changed" not in " ".join(ieee123.estimator.assess(ieee123.held_out.read("smart")).summary())
