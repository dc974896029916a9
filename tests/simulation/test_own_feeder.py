import copy

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest
from support import World, assert_honest, column, scored

from gridse import InputError, Scenario, simulate
from gridse.simulation.batch_flow import source_phasors
from gridse.simulation.builtin import build_net
from gridse.simulation.operation import operate
from gridse.simulation.powerflow import node_consumption, ratings
from gridse.simulation.profile_files import Profile, read_load_profile, read_pv_profile
from gridse.simulation.regulators import Regulators
from gridse.simulation.simulate import open_feeder
from gridse.simulation.store import read_stored, write_simulation

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def meshed_cigre():
    net = pn.create_cigre_network_mv("pv_wind")
    net.switch["closed"] = True
    return net


def two_infeeds():
    net = build_net("bus8")
    pp.create_ext_grid(net, 7, vm_pu=1.03, va_degree=-1)
    return net


@pytest.mark.parametrize(
    ("make", "hours"),
    [
        (meshed_cigre, 1000),
        (pn.create_cigre_network_lv, 1000),
        (pn.create_kerber_landnetz_freileitung_1, 1000),
        (two_infeeds, 1000),
        (pn.case14, 300),
    ],
)
def test_users_networks_train_and_are_left_unchanged(make, hours):
    net = make()
    before = copy.deepcopy(net)
    world = World.of(net, Scenario(hours=hours))
    record = scored(world.estimator, world.held_out, world.held_out.read("smart"))
    assert record["error_pu"] < 2e-3
    assert_honest(record, low=0.85, high=1)
    assert pp.toolbox.nets_equal(net, before)


def voltage_dependent():
    net = build_net("bus8")
    net.load[["const_z_p_percent", "const_z_q_percent"]] = 50.0
    return net


@pytest.mark.parametrize("make", [pn.case14, voltage_dependent])
def test_what_the_batch_cannot_represent_is_a_fresh_runpp_each_hour(make):
    feeder, scenario = open_feeder(make()), Scenario(hours=13)
    truth, last, net = simulate(feeder, scenario).truth, operate(ratings(feeder), scenario), make()
    net.load["p_mw"], net.load["q_mvar"] = last.load_mva[-1].real, last.load_mva[-1].imag
    pp.create_sgens(net, net.load.bus, last.pv_mw[-1])
    net.ext_grid["vm_pu"] = last.source_vm_pu[-1]
    pp.runpp(net, numba=False)
    buses = truth[truth.timestamp == truth.timestamp.max()].dropna(subset="bus")
    np.testing.assert_allclose(buses[["vm_pu", "va_degree"]], net.res_bus[["vm_pu", "va_degree"]], atol=1e-6)
    shunts = net.res_shunt.q_mvar.groupby(net.shunt.bus).sum().reindex(net.bus.index, fill_value=0.0)
    np.testing.assert_allclose(buses.q_mvar, net.res_bus.q_mvar - shunts, atol=1e-5)


def test_buses_go_by_index_where_names_repeat():
    net = build_net("bus8")
    net.bus.loc[1, "name"] = "3"
    assert open_feeder(net).bus_labels.tolist() == list("01234567")


def test_active_regulators_hold_their_relay_voltages_in_band():
    feeder, scenario = open_feeder("ieee123"), Scenario(hours=48, regulators="active")
    operation, regulators = operate(ratings(feeder), scenario), Regulators.of(feeder)
    s_mva = node_consumption(feeder, operation)
    taps, _ = regulators.taps(s_mva, source_phasors(feeder.network, operation.source_vm_pu))
    assert np.array_equal(taps, taps.round()) and len(np.unique(taps, axis=0)) > 3
    net = build_net("ieee123")
    net.trafo.loc[regulators.table.index, "tap_pos"] = taps[-1]
    net.load["p_mw"], net.load["q_mvar"] = s_mva[-1, net.load.bus].real, s_mva[-1, net.load.bus].imag
    net.ext_grid["vm_pu"] = operation.source_vm_pu[-1]
    pp.runpp(net, numba=False, max_iteration=30)
    for regulator in regulators.table.itertuples():
        result = net.res_trafo.loc[regulator.Index]
        volts = result.vm_lv_pu * 4160 / np.sqrt(3)
        amperes = -(result.p_lv_mw - 1j * result.q_lv_mvar) * 1e6 / (3 * volts)
        relay_v = volts / 20 - complex(regulator.r_v, regulator.x_v) * amperes / regulator.ct_primary_a
        assert abs(abs(relay_v) - regulator.set_v) <= regulator.band_v / 2
    exact = simulate(feeder, scenario).exact
    assert exact.values[-1, column(exact, "vm_pu", "114")] == pytest.approx(
        net.res_bus.vm_pu[net.bus.name == "114"].item()
    )
    with pytest.raises(InputError, match="bus8 has none"):
        simulate("bus8", scenario)


def test_unmetered_loads_draw_power_but_have_no_meter():
    plain, partly = (simulate("ieee123", Scenario(hours=2, meters="smart", unmetered=share)) for share in (0, 0.2))
    assert plain.truth.equals(partly.truth)
    assert partly.readings.dropna(subset="p_mw").bus.nunique() == 68


def test_switches_change_at_their_hour():
    switching = {"open_switches": ("Sw5",), "close_switches": ("Sw7",), "switch_hour": 3}
    plain, switched = (simulate("ieee123", Scenario(hours=6, **options)).exact for options in ({}, switching))
    np.testing.assert_allclose(switched.values[:3], plain.values[:3], atol=1e-9)
    at_151, at_300 = (switched.values[3:, column(switched, "vm_pu", bus)] for bus in ("151", "300"))
    assert np.array_equal(at_151, at_300)
    for names, cause in ((("Sw5",), "same buses energised"), (("Sw99",), "no switch Sw99")):
        with pytest.raises(InputError, match=cause):
            simulate("ieee123", Scenario(hours=6, open_switches=names))


def profile(columns, unit=None, start="2020-06-01"):
    table = pd.DataFrame(columns, dtype=float)
    return Profile(table.set_axis(pd.date_range(start, periods=len(table), freq="h")), unit, True, ())


def power_mw(simulation, bus):
    return simulation.exact.values[:, column(simulation.exact, "p_mw", bus)]


def test_a_table_by_bus_gives_those_loads_and_its_gaps_are_left_out(tmp_path):
    load, pv = profile({"2": [100, np.nan, 300], "5": [1, 2, 3]}, "kw"), profile({"5": [0, 1, 2]}, "kw")
    simulation = simulate("bus8", Scenario(load_profile=load, pv_profile=pv, pv_scale=3))
    assert simulation.exact.timestamps.tolist() == load.table.index[[0, 2]].tolist()
    np.testing.assert_allclose([power_mw(simulation, "2"), power_mw(simulation, "5")], [[0.1, 0.3], [0.001, -0.003]])
    assert "1 hours that a profile has no value for" in " ".join(simulation.summary())
    write_simulation(simulation, tmp_path)
    stored = read_stored(tmp_path)
    np.testing.assert_allclose(
        simulate(stored.feeder(), stored.scenario).exact.values, simulation.exact.values, atol=1e-9
    )


def test_columns_without_a_bus_are_shapes_that_peak_at_the_rating():
    shapes = profile({f"customer {number}": [2, 4] for number in range(7)})
    np.testing.assert_allclose(power_mw(simulate("bus8", Scenario(load_profile=shapes, pv_scale=0)), "2"), [0.35, 0.7])
    with pytest.raises(InputError, match="but 99 do not"):
        simulate("bus8", Scenario(load_profile=profile({"2": [1], "99": [1]})))


def test_real_pjm_load_and_tmy3_weather_drive_a_simulation(data_dir):
    load = read_load_profile(data_dir / "pjm/DOM_hourly.csv")
    weather = read_pv_profile(data_dir / "weather/OH-Columbus_Port_Columbus_Intl_A.csv")
    operation = operate(ratings(open_feeder("ieee123")), Scenario(hours=2000, load_profile=load, pv_profile=weather))
    assert load.table.iloc[:2000, 0].corr(pd.Series(operation.load_mva.real.sum(axis=1), operation.timestamps)) > 0.95
    assert np.corrcoef(operation.pv_mw.sum(axis=1)[1:], weather.table.ghi[:1999])[0, 1] > 0.9
