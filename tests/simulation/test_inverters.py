from dataclasses import replace

import numpy as np
import pytest

from gridse import Scenario, simulate
from gridse.simulation import batch_flow
from gridse.simulation.inverters import CAPACITY_SHARE, PLANTS
from gridse.simulation.simulate import open_feeder, plant_sites
from gridse.simulation.store import read_stored, write_simulation
from gridse.tables.schema import Channel


def test_the_plants_follow_ieee_1547_and_no_meter_reads_them(tmp_path):
    scenario = Scenario(hours=2400, pv_scale=6, smart_inverters=True)
    simulation = simulate("ieee123", scenario, only=lambda times: times.dayofyear > 90)
    feeder = simulation.feeder
    buses = [feeder.nodes[site].bus for site in plant_sites(feeder, scenario)]
    p_mw, q_mvar, vm_pu = (
        simulation.exact.select([Channel(name, bus) for bus in buses]).values for name in ("p_mw", "q_mvar", "vm_pu")
    )
    rated_mva = 6 * CAPACITY_SHARE * feeder.net.load.p_mw.sum() / PLANTS
    absorbed = 0.44 * (np.clip((vm_pu - 1.02) / 0.06, 0, 1) - np.clip((0.98 - vm_pu) / 0.06, 0, 1))
    np.testing.assert_allclose(q_mvar / rated_mva, absorbed, atol=1e-7)
    room = 1 - 0.8 * np.clip((vm_pu - 1.06) / 0.04, 0, 1) + p_mw / rated_mva
    assert room.min() > -1e-7 and ((room < 1e-7) & (vm_pu > 1.06)).any()
    assert len(buses) == PLANTS and not len(simulation.unsolved) and 0 < simulation.runpp_difference_pu < 1e-8
    assert not {channel.bus for channel in simulation.read("smart").channels} & set(buses)
    write_simulation(simulation.rows(slice(2)), tmp_path)
    assert read_stored(tmp_path).scenario == scenario


@pytest.mark.parametrize("seed", range(1, 4))
def test_other_sites_agree_with_pandapower_too(seed):
    assert simulate("ieee123", Scenario(hours=2, seed=seed, smart_inverters=True)).runpp_difference_pu < 1e-8


def test_where_every_bus_has_a_customer_the_plants_buses_lose_their_meters():
    assert len(simulate("bus8", Scenario(hours=24, smart_inverters=True)).metered) == 5


def test_regulators_inverters_and_dependent_loads_act_together():
    scenario = Scenario(hours=2400, pv_scale=3, smart_inverters=True, regulators="active", voltage_dependent=True)
    plain = replace(scenario, pv_scale=0, voltage_dependent=False)
    together, steady = (simulate("ieee123", one, only=lambda times: times.dayofyear > 95) for one in (scenario, plain))
    feeder = together.feeder
    assert not len(together.unsolved) and 0 < together.runpp_difference_pu < 1e-8

    def read(simulation, name, buses):
        return simulation.exact.select([Channel(name, bus) for bus in buses]).values

    plants, customers = [feeder.nodes[n].bus for n in plant_sites(feeder, scenario)], [n.bus for n in feeder.customers]
    vm_pu, rated_mva = read(together, "vm_pu", plants), 3 * CAPACITY_SHARE * feeder.net.load.p_mw.sum() / PLANTS
    absorbed = 0.44 * (np.clip((vm_pu - 1.02) / 0.06, 0, 1) - np.clip((0.98 - vm_pu) / 0.06, 0, 1))
    np.testing.assert_allclose(read(together, "q_mvar", plants) / rated_mva, absorbed, atol=0.005)
    factors = read(together, "q_mvar", customers) / read(steady, "q_mvar", customers)
    np.testing.assert_allclose(factors, read(together, "vm_pu", customers) ** 3, atol=0.002)
    assert np.ptp(read(together, "vm_pu", ["160r"]) / read(together, "vm_pu", ["160"])) > 0.006


def test_the_sparse_power_flow_is_the_dense_one(monkeypatch):
    network = open_feeder("ieee123").network
    s_mva, source_pu = network.rated_mva * np.array([[-1], [0.5], [100], [1 + 0.5j]]), np.ones((4, 1))
    expected = batch_flow.solve_batch(network, s_mva, source_pu)
    monkeypatch.setattr(batch_flow, "MOST_DENSE_LOADS", 0)
    np.testing.assert_allclose(batch_flow.solve_batch(network, s_mva, source_pu), expected, atol=1e-9)
    assert np.isnan(expected[2]).all()
