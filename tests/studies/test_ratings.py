"""Loadings against pandapower's and OpenDSS's own currents."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from network.zoo import BASES, START

import gridse
from gridse.network.dss.circuit import Circuit
from gridse.network.feeder import Feeder

BRIEF = gridse.Settings(steps=10)


def substation():
    net = pp.create_empty_network()
    hv, mv, lv, bar, end = (pp.create_bus(net, kv) for kv in (110, 20, 10, 20, 20))
    pp.create_ext_grid(net, hv)
    pp.create_transformer3w(net, hv, mv, lv, "63/25/38 MVA 110/20/10 kV")
    pp.create_switch(net, mv, bar, "b", in_ka=0.1, name="coupler")
    line = pp.create_line(net, bar, end, 1, "NA2XS2Y 1x240 RM/25 12/20 kV", name="cable")
    pp.create_switch(net, bar, line, "l", in_ka=0.2, name="breaker")
    pp.create_load(net, lv, 45, 5), pp.create_load(net, end, 5, 1)
    return net


def test_pandapowers_three_windings_and_switches():
    net = substation()
    simulation = gridse.simulate(net, gridse.Scenario(hours=200))
    model = gridse.train(simulation.readings, network=net, settings=BRIEF)
    found = gridse.report(model, simulation.readings).loading.set_index("line").loading_percent
    truth = simulation.truth.dropna(subset="bus")
    peak_mva = (np.hypot(truth.p_mw, truth.q_mvar) / truth.vm_pu).groupby(truth.bus).max()
    wanted = {"trafo3w 0 lv": peak_mva["2"] / 38, "trafo3w 0 mv": peak_mva["4"] / 25}
    wanted |= {name: peak_mva["4"] / (3**0.5 * 20 * ka) for name, ka in (("switch coupler", 0.1), ("cable", 0.2))}
    np.testing.assert_allclose(found[list(wanted)], 100 * np.array(list(wanted.values())), rtol=0.03)

    ratings = pd.DataFrame({"line": ["cable", "Total"], "kva": [9000, 9000]})
    loading = gridse.report(model, simulation.readings, ratings=ratings).loading.set_index("line")
    assert loading.rated_kva["cable"] == pytest.approx(9000)


def test_each_of_opendsss_three_windings_has_its_own_rating(tmp_path):
    unit = "New Transformer.t windings=3 buses=[b c d] conns=[wye wye delta] kvs=[12.47 4.16 .48] xhl=6 xht=9 xlt=4"
    loads = "New Load.c bus1=c kv=4.16 kw=400\nNew Load.d bus1=d conn=delta kv=.48 kw=500"
    circuit = Circuit.from_script(f"{START}{unit} kvas=[3000 2500 300]\n{loads}\n{BASES}", "x")
    simulation = gridse.simulate(circuit, gridse.Scenario(hours=200))
    gridse.train(simulation.readings, network=circuit, settings=BRIEF).save(tmp_path / "model.safetensors")
    loading = gridse.report(tmp_path / "model.safetensors", simulation.readings).loading
    truth = simulation.truth.dropna(subset="bus")
    peak_mva = (np.hypot(truth.p_mw, truth.q_mvar) / truth.vm_pu).groupby(truth.bus).max()
    found = loading[loading.line == "transformer.t"].groupby("to_bus").loading_percent.max()
    np.testing.assert_allclose(found[["c", "d"]], 300 * peak_mva[["c", "d"]] / [2.5, 0.3], rtol=0.03)


def test_an_unbalanced_net_says_that_it_is_summed():
    net = substation()
    assert not Feeder.from_net(net, "net").notes
    pp.create_asymmetric_load(net, 4, p_a_mw=0.1)
    assert "summed to a balanced" in " ".join(gridse.simulate(net, gridse.Scenario(hours=24)).summary())
