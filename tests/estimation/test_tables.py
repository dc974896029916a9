"""The estimator's side of the tables, with the faults that users report of other estimators."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from support import QUICK, World, phasors, scored

from gridse import Conventions, InputError, Scenario, simulate, train
from gridse.simulation.builtin import build_net

POWERS = ["p_mw", "q_mvar"]


@pytest.fixture(scope="module")
def table(bus8):
    return bus8.held_out.rows(slice(48)).read("smart").to_table()


def test_the_states_table_and_the_order_of_rows(bus8, table):
    states = bus8.estimator.estimate(table)
    assert list(states) == [
        "timestamp",
        "bus",
        "vm_pu",
        "va_degree",
        "vm_pu_std",
        "va_degree_std",
        "residual",
        "status",
        "p_mw",
        "q_mvar",
        "p_mw_std",
        "q_mvar_std",
        "energised",
    ]
    assert len(states) == 48 * 8 and set(states.status) == {"ok"}
    pd.testing.assert_frame_equal(bus8.estimator.estimate(table.sample(frac=1, random_state=0)), states)


def test_an_absent_row_and_an_empty_cell_mean_the_same_and_not_zero(bus8, table):
    at_5 = table.bus == "5"
    no_row = bus8.estimator.estimate(table[~at_5])
    empty = bus8.estimator.estimate(table.assign(**table[[*POWERS, "vm_pu"]].mask(at_5)))
    np.testing.assert_allclose(phasors(no_row), phasors(empty))
    assert np.abs(phasors(no_row) - phasors(bus8.estimator.estimate(table))).max() < 0.005


def test_all_faults_come_in_one_message(bus8, table):
    wrong = table.assign(**(table[POWERS] * 1000), bus=table.bus.replace("8", "08"))
    wrong.loc[3, "vm_pu_std"] = -0.002
    with pytest.raises(InputError) as raised:
        bus8.estimator.estimate(wrong)
    assert len(raised.value.faults) == 3
    for cause in ("vm_pu_std", "does not know bus 08", "kW given as MW"):
        assert cause in str(raised.value)


def test_generation_positive_powers_are_flagged_and_an_option_settles_them(bus8, table):
    flipped = table.assign(**table[POWERS].where(table.bus.isna(), -table[POWERS]))
    with pytest.raises(InputError, match="signs look flipped"):
        bus8.estimator.estimate(flipped)
    settled = bus8.estimator.estimate(flipped, conventions=Conventions(sign="generation"))
    pd.testing.assert_frame_equal(settled, bus8.estimator.estimate(table))


def test_powers_far_too_small_are_flagged(bus8, table):
    with pytest.raises(InputError, match="MW in kW columns"):
        bus8.estimator.estimate(table.rename(columns=lambda name: name.replace("_mw", "_kw").replace("_mvar", "_kvar")))


def test_a_noon_of_export_is_not_taken_for_flipped_signs(bus8):
    readings = bus8.pv3.read("smart").to_table()
    noon = readings.timestamp[readings.p_mw.where(readings.line.notna()).idxmin()]
    assert set(bus8.estimator.estimate(readings[readings.timestamp == noon]).status) == {"extrapolated"}


def test_the_source_voltage_is_estimated_not_fixed(bus8, table):
    states = bus8.estimator.estimate(table[table.bus != "1"])
    true = bus8.held_out.rows(slice(48)).truth.query("bus == '1'").vm_pu.to_numpy()
    assert np.abs(states.query("bus == '1'").vm_pu - true).max() < 0.003


def test_each_snapshot_is_judged_by_its_own_meters(bus8, table):
    first = table.timestamp == table.timestamp[0]
    bars = bus8.estimator.estimate(table[~first | table.bus.isin(["1"])]).query("bus == '6'").vm_pu_std.to_numpy()
    assert bars[0] > 5 * bars[1:].max()


def test_readings_that_the_model_has_no_channel_for_are_listed_with_the_reason(ieee123):
    table = ieee123.held_out.rows(slice(3)).read("smart").to_table()
    extra = pd.DataFrame(
        {
            "timestamp": table.timestamp.unique(),
            "bus": ["13", "13", None],
            "line": [None, None, "L7"],
            "side": [None, None, "to"],
            "p_mw": [-0.5, 0, 1],
        }
    )
    outcome = ieee123.estimator.assess(pd.concat([table, extra], ignore_index=True))
    assert outcome.rejected[["value", "reason"]].values.tolist() == [
        [v, "the history had no such meter"] for v in (-0.5, 1)
    ]
    assert outcome.states().query("bus == '13'").status.tolist() == ["suspect", "ok", "ok"]


def test_pandapowers_measurement_table_gives_its_power_flow():
    net = build_net("bus8")
    net.bus["name"] = None
    estimator = train(simulate(net, Scenario(hours=500, noise=0)).readings, 0, settings=QUICK)
    net.load["scaling"] = 0.5
    pp.runpp(net, numba=False)
    pp.create_measurement(net, "v", "bus", 1.04, 0.001, 0)
    for bus in net.load.bus:
        for kind, name in (("p", "p_mw"), ("q", "q_mvar")):
            pp.create_measurement(net, kind, "bus", net.res_bus[name][bus], 0.001, bus)
    np.testing.assert_allclose(phasors(estimator.estimate(net.measurement)), phasors(net.res_bus), atol=1e-6)


def test_meters_on_both_sides_of_a_closed_switch_add_up_and_an_open_one_isolates():
    net = build_net("bus8")
    joined, cut_off = (pp.create_bus(net, 11, name=name) for name in ("6b", "dead"))
    for bus, closed in ((joined, True), (cut_off, False)):
        pp.create_switch(net, 5, bus, "b", closed=closed)
        pp.create_load(net, bus, 0.5, 0.1)
    world = World.of(net, Scenario(hours=1000, noise=0))
    assert world.history.feeder.dead_buses == ["dead"]
    assert scored(world.estimator, world.pv3, world.pv3.read("injections"))["error_pu"] < 1e-6


def test_results_do_not_depend_on_the_base_power(short_bus8):
    net = build_net("bus8")
    net.sn_mva = 100
    np.testing.assert_allclose(simulate(net, Scenario(hours=24)).exact.values, short_bus8.exact.values[:24], atol=1e-9)


def test_readings_by_phase_give_states_by_phase():
    """Three uncoupled phases, each a feeder of its own."""
    phases = {phase: simulate("bus8", Scenario(hours=500, seed=seed)) for seed, phase in enumerate("abc")}

    def joined(table_of):
        parts = [table_of(simulation).assign(phase=phase) for phase, simulation in phases.items()]
        table = pd.concat(parts, ignore_index=True)
        return table.assign(va_degree=table.va_degree + table.phase.map({"a": 0, "b": -120, "c": 120}))

    readings = joined(lambda simulation: simulation.readings)
    states = train(readings, "1", settings=QUICK).estimate(readings.drop(columns=["va_degree", "va_degree_std"]))
    truth = states[["timestamp", "bus", "phase"]].merge(joined(lambda simulation: simulation.truth))
    assert np.sqrt(np.mean(np.abs(phasors(states) - phasors(truth)) ** 2)) < 1.5e-3
