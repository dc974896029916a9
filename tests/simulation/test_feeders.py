import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from scipy.io import loadmat

from gridse import Scenario, simulate
from gridse.evaluation.scores import Voltages
from gridse.simulation.batch_flow import solve_batch
from gridse.simulation.builtin import build_net, feeder_tables
from gridse.simulation.simulate import open_feeder
from gridse.tables.schema import Limits


def test_bus8_reproduces_the_reference_states(data_dir):
    states = loadmat(data_dir / "feeders/bus8/Node8_randPF_solar.mat")
    s_mva = states["P_vec"] + 1j * states["Q_vec"]
    s_mva[:, 0] = 0
    network = open_feeder("bus8").network
    v_pu = solve_batch(network, s_mva, states["v_vec"][:, :1])[:, network.node_points]
    assert v_pu.shape == (8760, 8)
    assert np.abs(v_pu - states["v_vec"] * np.exp(1j * np.radians(states["theta_vec"]))).max() < 1e-8


@pytest.fixture(scope="module")
def solved_ieee123():
    net = build_net("ieee123", published_taps=True)
    pp.runpp(net, numba=False)
    return net


def test_ieee123_has_the_published_loads_and_nearly_the_published_losses(solved_ieee123):
    loads = feeder_tables("ieee123")["loads"]
    assert (loads.p_kw.sum(), loads.q_kvar.sum(), loads.bus.nunique()) == (3490, 1920, 85)
    infeed = solved_ieee123.res_ext_grid.iloc[0] * 1000
    assert infeed.p_mw == pytest.approx(3620.5, rel=0.015)
    assert infeed.q_mvar == pytest.approx(1324.8, rel=0.03)
    assert 1000 * solved_ieee123.res_line.pl_mw.sum() == pytest.approx(95.6, rel=0.08)


def test_ieee123_is_near_the_published_voltages(solved_ieee123, data_dir):
    published = pd.read_csv(data_dir / "feeders/ieee123/ieee_published_voltages.csv", dtype={"node": str})
    published["node"] = published.node.replace({"RG1": "150r", "RG2": "9r", "RG3": "25r", "RG4": "160r", "XF1": "61s"})
    by_bus = published.groupby("node").vm_pu.agg(["mean", "size"])
    difference = (solved_ieee123.res_bus.vm_pu.set_axis(solved_ieee123.bus.name) - by_bus["mean"]).dropna().abs()
    assert len(difference) == 130
    assert difference[by_bus["size"] == 3].max() < 0.002
    assert difference.mean() < 0.006
    assert difference.max() < 0.025


def test_the_large_feeder_is_eight_of_ieee123_on_one_source():
    one, eight = open_feeder("ieee123"), open_feeder("ieee123x8")
    alone, together = (feeder.net.res_bus.vm_pu.set_axis(feeder.net.bus.name) for feeder in (one, eight))
    assert len(together) == 1033 and len(eight.head) == 8
    np.testing.assert_allclose(together["H-" + alone.index.drop("150")], alone.drop("150"), atol=1e-8)


@pytest.mark.parametrize(("name", "every"), [("ieee123", 5), ("ieee123-3ph", 49)])
def test_the_default_year_keeps_within_limits_and_three_times_the_pv_breaks_them(name, every):
    feeder = open_feeder(name)

    def some_hours(**scales):
        return simulate(feeder, Scenario(**scales), only=lambda hours: np.arange(len(hours)) % every == 0)

    usual, sunny = (Voltages.read(some_hours(pv_scale=scale).exact, feeder.nodes).vm_pu for scale in (1, 3))
    assert Limits().violated(usual).any(axis=1).mean() < 0.03
    assert (sunny > Limits().high_pu).any(axis=1).mean() > 0.04
    heavy = some_hours(pv_scale=3, load_scale=3)
    assert len(heavy.unsolved) < 0.02 * len(heavy.exact)
