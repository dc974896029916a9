"""Nets with pandapower's less usual elements."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

from gridse import InputError, Scenario, Settings, simulate, train
from gridse.evaluation.findings import Findings
from gridse.evaluation.panel import least_squares, rivals
from gridse.evaluation.scores import Voltages
from gridse.network.feeder import runpp
from gridse.tables.schema import Limits

SHORT = Scenario(hours=3, noise=0)


def plain(names=("b0", "b1", "b2", "b3")):
    net = pp.create_empty_network()
    pp.create_buses(net, 4, 20, name=list(names))
    pp.create_ext_grid(net, 0, 1.05)
    pp.create_lines_from_parameters(net, [0, 1, 2], [1, 2, 3], 2, 0.3, 0.35, 0, 0.4, name=["l0", "l1", "l2"])
    return net


def loaded(add=lambda net: None, **options):
    net = plain(**options)
    pp.create_loads(net, [1, 3], 1.0, 0.3)
    add(net)
    return net


def converters(net):
    ends = [pp.create_bus_dc(net, 20) for _ in range(2)]
    pp.create_line_dc_from_parameters(net, *ends, 1, 0.1, 1)
    for bus, end, mode, value in ((2, ends[0], "vm_pu", 1.0), (3, ends[1], "p_mw", 0.3)):
        controls = {"control_mode_ac": "q_mvar", "control_value_ac": 0.1}
        pp.create_vsc(net, bus, end, 0.1, 2, 0.1, **controls, control_mode_dc=mode, control_value_dc=value)


ZIP = {"const_z_p_percent": 100, "const_z_q_percent": 100}
ELEMENTS = {
    "ward": lambda net: pp.create_ward(net, 2, 0.2, 0.1, 0, 0),
    "xward": lambda net: pp.create_xward(net, 2, 0.2, 0.1, 0, 0, 1, 8, 1.04),
    "voltage-dependent": lambda net: pp.create_loads(net, [2, 3], [2, 0.01], 0.0, **ZIP),
    "svc": lambda net: pp.create_svc(net, 2, 1, -10, 1.045, 135),
    "ssc": lambda net: pp.create_ssc(net, 2, 0, 5, 1.045),
    "tcsc": lambda net: pp.create_tcsc(net, 2, 3, 1, -10, -0.3, 150),
    "vsc": converters,
    "dcline": lambda net: pp.create_dcline(net, 2, 3, 0.5, 1, 0.01, 1.043, 1.045),
    "unlimited Q": lambda net: pp.create_gen(net, 2, 0.5, 1.045, min_q_mvar=-np.inf, max_q_mvar=np.inf),
    "asymmetric load": lambda net: pp.create_asymmetric_load(net, 2, 0.3, 0.2, 0.1, 0.1),
    "motor": lambda net: pp.create_motor(net, 2, 0.3, 0.9),
}


@pytest.mark.parametrize("name", ELEMENTS)
def test_the_truths_powers_give_its_voltages_on_the_bare_lines(name):
    simulation = simulate(loaded(ELEMENTS[name]), SHORT)
    assert len(simulation.exact) == 3
    last, bare = simulation.rows(slice(2, 3)).truth.dropna(subset="bus"), plain()
    pp.create_loads(bare, [1, 2, 3], last.p_mw[1:].to_numpy(), last.q_mvar[1:].to_numpy())
    bare.ext_grid["vm_pu"] = last.vm_pu.iloc[0]
    runpp(bare)
    np.testing.assert_allclose(bare.res_bus[["vm_pu", "p_mw"]], last[["vm_pu", "p_mw"]], atol=1e-7)
    assert "b2" in simulation.read("smart").to_table().dropna(subset="p_mw").bus.tolist()


def test_a_wards_impedance_is_the_networks_and_least_squares_is_exact():
    simulation = simulate(loaded(lambda net: pp.create_ward(net, 2, 0.2, 0.1, 0.5, 0.3)), SHORT)
    np.testing.assert_allclose(simulation.truth.query("bus == 'b2'").p_mw, 0.2, atol=1e-7)
    found = least_squares(simulation.feeder, simulation.feeder, None)["wls"](simulation.read("smart"))
    assert found.distance_pu(Voltages.read(simulation.exact, simulation.feeder.nodes)).max() < 1e-7
    assert "ward" in " ".join(simulation.summary())


def test_asymmetric_loads_vary_like_any_other():
    net = plain()
    pp.create_asymmetric_load(net, 3, 0.5, 0.3, 0.2, 0.1, 0.1, 0.1)
    same = plain()
    pp.create_load(same, 3, 1.0, 0.3)
    np.testing.assert_allclose(*(simulate(one, Scenario(hours=24)).exact.values for one in (net, same)), atol=1e-9)


@pytest.mark.parametrize("change", [{"x_ohm_per_km": 1e-9}, {"x_ohm_per_km": 0.0}, {"length_km": 0.0}])
def test_a_switch_written_as_a_line_without_impedance(change):
    net = loaded()
    net.line.loc[0, ["r_ohm_per_km", *change]] = 0.0, *change.values()
    simulation = simulate(net, Scenario(hours=100))
    vm_pu = Voltages.read(simulation.exact, simulation.feeder.nodes).vm_pu
    assert len(vm_pu) == 100 and np.abs(vm_pu[:, 0] - vm_pu[:, 1]).max() < 1e-6
    estimate = train(simulation.readings, network=net, settings=Settings(steps=1)).estimate(simulation.readings)
    assert np.abs(estimate.vm_pu - vm_pu.ravel()).max() < 0.002


def test_an_impedance_that_differs_by_direction_is_simulated_but_named_elsewhere(bus8):
    net = loaded(lambda net: pp.create_impedance(net, 1, 3, 0.01, 0.02, 1, rtf_pu=0.012, xtf_pu=0.03))
    simulation, findings = simulate(net, Scenario(hours=80)), Findings("", bus8.estimator, Limits())
    assert "wls" not in rivals(findings, None, simulation.feeder) and "differs by direction" in findings.notes[0]
    with pytest.raises(InputError, match="differs by direction"):
        train(simulation.readings, network=net)


@pytest.mark.parametrize("names", [("b0", "b1", "b2", "b3"), ("1", "2", "3", "4")])
def test_a_measurement_table_goes_by_index_beside_named_buses(names):
    net = loaded(names=names)
    readings = simulate(net, Scenario(hours=100, meters="injections")).readings
    table = readings.melt(["timestamp", "bus"], ["p_mw", "q_mvar", "vm_pu"]).dropna()
    table = table.assign(measurement_type=table.variable.str[0], element_type="bus", element=table.bus.map(names.index))
    table = table.drop(columns=["bus", "variable"])
    by_index, by_name = (train(one, network=net, settings=Settings(steps=1)) for one in (table, readings))
    for estimator in (by_index, by_name):
        pd.testing.assert_frame_equal(estimator.estimate(table), by_name.estimate(readings), atol=1e-6)
