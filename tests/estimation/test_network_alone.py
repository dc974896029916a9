"""A network and no history, against pandapower's and power-grid-model's own power flows."""

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest
from power_grid_model import PowerGridModel, initialize_array
from power_grid_model.utils import json_serialize

import gridse
from gridse import Scenario, simulate
from gridse.simulation.simulate import open_feeder


def solved(net):
    pp.runpp(net, numba=False)
    return net


def metered(net):
    table = solved(net).res_bus.dropna()
    return table.assign(bus=table.index.astype(str), p_mw_std=1e-4, q_mvar_std=1e-4, vm_pu_std=1e-4).drop(
        columns="va_degree"
    )


def case33():
    net = pn.case33bw()
    net.bus["name"] = net.bus.index.astype(str)
    return net


def test_a_nets_own_measurements_give_its_power_flow():
    net = solved(case33())
    pp.create_measurement(net, "v", "bus", net.res_bus.vm_pu[0], 1e-3, 0)
    for bus in net.load.bus:
        for kind, column in (("p", "p_mw"), ("q", "q_mvar")):
            pp.create_measurement(net, kind, "bus", net.res_bus[column][bus], 1e-3, bus)
    states = gridse.estimate(net)
    np.testing.assert_allclose(states[["vm_pu", "va_degree"]], net.res_bus[["vm_pu", "va_degree"]], atol=1e-4)


def test_every_kind_of_pandapowers_measurements_is_taken(caplog):
    def three_windings():
        net = pp.create_empty_network()
        high, middle, low, far = (pp.create_bus(net, kv, index=10 + n) for n, kv in enumerate((110, 20, 10, 20)))
        pp.create_ext_grid(net, high, 1.02, va_degree=30)
        pp.create_transformer3w(net, high, middle, low, "63/25/38 MVA 110/20/10 kV")
        pp.create_line(net, middle, far, 3, "NA2XS2Y 1x240 RM/25 12/20 kV")
        pp.create_loads(net, [middle, middle, low, far], [4, 1, 9, 3], [1, 0.2, 2, 1])
        pp.create_sgen(net, middle, 2)
        return net

    true, net = three_windings(), three_windings()
    true.load["scaling"], true.sgen["scaling"] = [1.5, 0.4, 0.6, 1.3], 0.3
    pp.runpp(true, numba=False, calculate_voltage_angles=True)
    pp.create_measurement(net, "v", "bus", 1.021, 1e-3, 10)
    pp.create_measurement(net, "v", "bus", 1.016, 2e-3, 10)
    pp.create_measurement(net, "va", "bus", true.res_bus.va_degree[13], 0.01, 13)
    for kind, unit in (("p", "mw"), ("q", "mvar")):
        pp.create_measurement(net, kind, "line", true.res_line[f"{kind}_to_{unit}"][0], 1e-3, 0, side=13)
        pp.create_measurement(net, kind, "trafo3w", true.res_trafo3w[f"{kind}_lv_{unit}"][0], 1e-3, 0, side="lv")
        for element, index in (("load", 0), ("load", 1), ("sgen", 0)):
            pp.create_measurement(net, kind, element, true[f"res_{element}"][f"{kind}_{unit}"][index], 1e-3, index)
    states = gridse.estimate(net)
    assert (states.status == "ok").all() and "not used" not in caplog.text
    np.testing.assert_allclose(states.vm_pu, true.res_bus.vm_pu, atol=2e-5)
    np.testing.assert_allclose(states.va_degree, true.res_bus.va_degree - 30, atol=1e-3)

    net.measurement = net.measurement[net.measurement.element_type != "sgen"]
    assert gridse.estimate(net).p_mw_std[1] > 10 * states.p_mw_std[1] and "load 0, load 1" in caplog.text


def test_buses_that_only_the_prior_holds_are_named():
    net = solved(case33())
    outcome = gridse.from_network(net).assess(pd.DataFrame({"bus": ["0"], "vm_pu": 1.0}))
    assert "unobservable" in outcome.summary()[-1]
    assert (np.abs(outcome.states().vm_pu - net.res_bus.vm_pu) <= 2 * outcome.states().vm_pu_std).all()


def test_a_line_that_is_out_of_service_can_be_found_closed():
    net, switched = case33(), case33()
    switched.line.loc[[35, 14], "in_service"] = True, False
    outcome = gridse.from_network(net).assess(metered(switched))
    assert outcome.events()[["kind", "line"]].values.tolist() == [["closed", "35"], ["opened", "14"]]
    np.testing.assert_allclose(outcome.states().vm_pu, switched.res_bus.vm_pu, atol=3e-4)


def test_taps_and_capacitors_follow_their_readings():
    net, changed = pn.simple_four_bus_system(), pn.simple_four_bus_system()
    for one in (net, changed):
        one.bus["name"] = one.bus.index.astype(str)
        pp.create_shunt(one, 3, -0.02, name="bank")
    changed.trafo["tap_pos"], changed.shunt["in_service"] = 2, False
    readings = metered(changed).assign(vm_pu=lambda table: table.vm_pu.where(table.bus == "0"))[
        ["bus", "vm_pu", "p_mw", "q_mvar"]
    ]
    told = pd.DataFrame({"line": ["trafo 0", "bank"], "tap_pos": [2, None], "closed": [None, 0]})
    states = gridse.estimate(
        net,
        pd.concat(
            [
                readings.assign(
                    p_mw=readings.p_mw.where(readings.bus != "0"), q_mvar=readings.q_mvar.where(readings.bus != "0")
                ),
                told,
            ]
        ),
    )
    np.testing.assert_allclose(states.vm_pu, changed.res_bus.vm_pu, atol=2e-4)


def test_wrong_lines_widen_the_bars():
    feeder, days = open_feeder("ieee123"), simulate("ieee123", Scenario(48, "smart"))
    wrong = feeder.changed(*np.random.default_rng(0).uniform(0.7, 1.3, (2, len(feeder.line_labels))))
    both = gridse.estimate(wrong, days.readings).merge(days.truth, on=["timestamp", "bus"], suffixes=("", "_true"))
    assert ((both.vm_pu - both.vm_pu_true).abs() < 1.96 * both.vm_pu_std).mean() > 0.85


def test_a_circuit_alone_and_a_short_history_are_models(tmp_path):
    days = simulate("ieee123-3ph", Scenario(12, "smart"))
    gridse.train(days.readings, network="ieee123-3ph").save(tmp_path / "model")
    for model in (gridse.from_network("ieee123-3ph"), gridse.load(tmp_path / "model")):
        both = model.estimate(days.readings).merge(days.truth, on=["timestamp", "bus", "phase"], suffixes=("", "_true"))
        assert len(both) == 12 * len(model.nodes) and (both.vm_pu - both.vm_pu_true).abs().max() < 3e-3


def test_one_day_of_history_improves_a_wrong_network():
    feeder = open_feeder("ieee123")
    wrong = feeder.changed(*np.random.default_rng(0).uniform(0.7, 1.3, (2, len(feeder.line_labels))))
    days = simulate(feeder, Scenario(72, "smart", seed=4))
    trained = gridse.train(days.read("smart").rows(slice(24)), network=wrong, settings=gridse.Settings(steps=5))
    later, errors_pu = days.rows(slice(24, None)), []
    for model in (gridse.from_network(wrong), trained):
        both = model.estimate(later.readings).merge(later.truth, on=["timestamp", "bus"], suffixes=("", "_true"))
        errors_pu.append(np.sqrt(np.square(both.vm_pu - both.vm_pu_true).mean()))
        assert ((both.vm_pu - both.vm_pu_true).abs() < 1.96 * both.vm_pu_std).mean() > 0.85
    assert errors_pu[1] < 0.9 * errors_pu[0] and trained.findings().empty


def components(**tables):
    data = {}
    for kind, columns in tables.items():
        data[kind] = initialize_array("input", kind, len(columns["id"]))
        for name, values in columns.items():
            data[kind][name] = values
    return data


@pytest.mark.parametrize("sensor", ["power", "current"])
def test_power_grid_models_file_gives_its_own_power_flow(sensor, tmp_path):
    joined = {"from_status": 1, "to_status": 1}
    windings = {
        "u1": 10e3,
        "u2": 400,
        "sn": 4e5,
        "uk": 0.04,
        "pk": 4e3,
        "i0": 0.02,
        "p0": 0,
        "winding_from": 2,
        "winding_to": 1,
        "clock": 5,
    }
    taps = {"tap_side": 0, "tap_pos": 1, "tap_min": -2, "tap_max": 2, "tap_nom": 0, "tap_size": 250}
    data = components(
        node={"id": [1, 2, 3], "u_rated": [10e3, 10e3, 400]},
        line={"id": [4], "from_node": 1, "to_node": 2, "r1": 3, "x1": 2, "c1": 1e-6, "tan1": 0} | joined,
        transformer={"id": [5], "from_node": 2, "to_node": 3} | joined | windings | taps,
        source={"id": [6], "node": 1, "status": 1, "u_ref": 1.02, "sk": 1e20},
        sym_load={"id": [7], "node": 3, "status": 1, "type": 0, "p_specified": 2e5, "q_specified": 6e4},
    )
    flow = PowerGridModel(data).calculate_power_flow()
    node, line = flow["node"], flow["line"][0]
    at_line = {"id": [9], "measured_object": 4, "measured_terminal_type": 0}
    powers = {"p_measured": line["p_from"], "q_measured": line["q_from"], "power_sigma": 100}
    angle_rad = -np.arctan2(line["q_from"], line["p_from"])
    phasor = {
        "angle_measurement_type": 1,
        "i_measured": line["i_from"],
        "i_angle_measured": angle_rad,
        "i_sigma": 0.1,
        "i_angle_sigma": 0.01,
    }
    data |= components(
        sym_voltage_sensor={"id": [8], "measured_object": 1, "u_measured": node["u"][0], "u_sigma": 1},
        **{f"sym_{sensor}_sensor": at_line | (powers if sensor == "power" else phasor)},
    )
    data["sym_load"]["p_specified"] = 1e5
    (tmp_path / "input.json").write_text(json_serialize(data))
    states = gridse.estimate(tmp_path / "input.json")
    assert states.bus.tolist() == ["1", "2", "3"]
    np.testing.assert_allclose(
        states.vm_pu * np.exp(1j * np.radians(states.va_degree)), node["u_pu"] * np.exp(1j * node["u_angle"]), atol=2e-5
    )


@pytest.mark.parametrize("oddity", ["no reactance", "one busbar", "a dead voltmeter", "no loads"])
def test_an_odd_network_gets_an_answer(oddity):
    net = pp.create_empty_network()
    head, end, dead = pp.create_buses(net, 3, 10.0, name=["0", "1", "2"])
    (
        pp.create_ext_grid(net, head),
        pp.create_load(net, end, 1.0, 0.2),
        pp.create_switch(net, end, dead, "b", closed=False),
    )
    if oddity == "one busbar":
        pp.create_switch(net, head, end, "b")
    else:
        pp.create_line_from_parameters(net, head, end, 1.0, 0.5, 0.3 * (oddity != "no reactance"), 0, 0.3)
    drop_pu = 0 if oddity == "one busbar" else (0.5 + 0.06 * (oddity != "no reactance")) / 100
    readings = pd.DataFrame(
        {"bus": ["0", "1", "2"], "vm_pu": [1, None, 0], "p_mw": [None, 1, None], "q_mvar": [None, 0.2, None]}
    )
    net.load = net.load[: int(oddity != "no loads")]
    states = gridse.estimate(net, readings[: 2 + (oddity == "a dead voltmeter")])
    np.testing.assert_allclose(states.vm_pu, [1, 1 - drop_pu], atol=1e-4)


def test_the_commands_take_a_network_as_their_model(gridse):
    gridse("simulate", "--feeder", "bus8", "--hours", 30, "--meters", "smart", "--out", "sim")
    network, readings = "sim/network.json", "sim/readings.parquet"
    gridse("train", readings, "--network", network, "--out", "short")
    for model in (network, "short"):
        gridse("estimate", model, readings, "--out", "states.csv", "--overwrite")
        true_pu = pd.read_parquet("sim/truth.parquet").dropna(subset="bus").vm_pu
        np.testing.assert_allclose(pd.read_csv("states.csv").vm_pu, true_pu, atol=3e-3)
    for command, *options in (["audit"], ["report"], ["hosting"], ["stress", "--add-pv", "4=100"]):
        gridse(command, network, readings, *options)


def test_voltmeters_with_class_errors_do_not_contradict_a_right_network():
    day = gridse.simulate("ieee123", gridse.Scenario(24, "smart", seed=3))
    readings = day.read("smart")
    is_voltage = np.array([channel.quantity == "vm_pu" for channel in readings.channels])
    readings.values[:, is_voltage] *= 1 + np.random.default_rng(0).uniform(-0.005, 0.005, is_voltage.sum())
    both = gridse.estimate("ieee123", readings.to_table()).merge(day.truth, on=["timestamp", "bus"])
    assert (both.status == "ok").mean() > 0.9
    assert ((both.vm_pu_x - both.vm_pu_y).abs() < 1.96 * both.vm_pu_std).mean() > 0.9


def test_place_and_validate_take_a_network(gridse, bus8, short_bus8):
    short_bus8.rows(slice(100)).read("smart").to_table().to_parquet("days.parquet")
    gridse("simulate", "--feeder", "bus8", "--hours", 1, "--out", "hour")
    assert "voltmeters were withheld" in gridse("validate", "hour/network.json", "days.parquet", "--no-baselines")
    gridse("place", "hour/network.json", "days.parquet", "--count", 2)
    bus8.estimator.save("model"), gridse("place", "model", "days.parquet", "--count", 2, "--out", "trained")
    alone, trained = (pd.read_csv(f"{folder}/sensors.csv").vm_pu_std for folder in ("out/place", "trained"))
    assert alone.is_monotonic_decreasing and (alone / trained).between(0.5, 5).all()
