"""Transfers on random pandapower nets with every kind of switch, named or not, against pandapower's power flow."""

import copy

import networkx as nx
import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gridse

CABLE = "NA2XS2Y 1x95 RM/25 12/20 kV"


def random_net(seed):
    """With its tie, and what to open in that one's loop: each as a table and an index."""
    rng, net, tree = np.random.default_rng(seed), pp.create_empty_network(), nx.Graph()
    named_share = rng.choice([0, 0.6, 1])

    def join(a, b, closed):
        line, switch = (f"{kind}{a}_{b}" if rng.random() < named_share else None for kind in "LS")
        if rng.random() < 0.5:
            return "switch", pp.create_switch(net, a, b, "b", closed, name=switch, z_ohm=rng.choice([0, 0.05]) * closed)
        has_switch = rng.random() < 0.5
        index = pp.create_line(net, a, b, rng.uniform(0.5, 3), CABLE, name=line, in_service=closed or has_switch)
        return ("switch", pp.create_switch(net, b, index, "l", closed, name=switch)) if has_switch else ("line", index)

    pp.create_buses(net, 10, 20, name=[f"B{bus}" for bus in range(10)])
    pp.create_ext_grid(net, 0, 1.02), pp.create_line(net, 0, 1, 1, CABLE, name="head")
    for bus in range(2, 10):
        above = int(rng.integers(max(1, bus - 4), bus))
        tree.add_edge(above, bus, gear=join(above, bus, True))
        pp.create_load(net, bus, rng.uniform(0.2, 0.8), rng.uniform(0.05, 0.2))
    pp.create_shunt(net, int(rng.integers(2, 10)), -1.0)
    loop = nx.shortest_path(tree, *rng.choice(list(nx.non_edges(tree))).tolist())
    tie, cut = join(loop[0], loop[-1], False), rng.integers(len(loop) - 1)
    net.line["c_nf_per_km"] = 0.0  # a cable that is open at one end still charges, which the twin leaves out
    return net, tie, tree.edges[loop[cut], loop[cut + 1]]["gear"]


def name_of(net, table, index):
    return net[table].name[index] or (f"switch {index}" if table == "switch" else str(index))


def readings_of(net):
    pp.runpp(net, numba=False)
    powers = net.load.set_index("bus")[["p_mw", "q_mvar"]]
    return powers.reindex(net.bus.index).assign(bus=net.bus.name, vm_pu=net.res_bus.vm_pu)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 10_000))
@example(0)
def test_a_transfer_is_predicted_as_pandapower_solves_it(seed):
    net, tie, cut = random_net(seed)
    after = copy.deepcopy(net)
    for (table, index), is_closed in ((tie, True), (cut, False)):
        after[table].loc[index, "closed" if table == "switch" else "in_service"] = is_closed
    now = readings_of(net).assign(timestamp=pd.Timestamp("2026-01-01", tz="UTC"))
    states = gridse.stress(gridse.from_network(net), now, opened=name_of(net, *cut), closed=name_of(net, *tie))
    assert states.set_index("bus").vm_pu.to_dict() == pytest.approx(
        readings_of(after).set_index("bus").vm_pu.to_dict(), abs=1e-5
    )


def test_switches_that_fit_alike_are_followed_into_the_hours_of_light_load():
    net = pp.create_empty_network()
    pp.create_buses(net, 30, 20, name=[f"B{bus}" for bus in range(30)]), pp.create_ext_grid(net, 0)
    lines = [(0, 1, 1), (1, 2, 0.1), (2, 3, 0.1), (3, 4, 0.1), (0, 5, 4), (5, 4, 1)]
    for a, b, km in lines + [(0, bus, 1) for bus in range(6, 30)]:
        line = pp.create_line_from_parameters(net, a, b, km, 0.3, 0.3, 0, 1, name=f"L{a}_{b}")
        pp.create_switch(net, a, line, "l", closed=(a, b) != (5, 4), name=f"S{a}_{b}")
    pp.create_loads(net, [1, 4, 5], 1.0, 0.25)

    def hours(count, p_mw, opened):
        """Buses 2 and 3 have no load and no meter, so three switches have the same effect."""
        now = copy.deepcopy(net)
        now.load[["p_mw", "q_mvar"]], now.switch["closed"] = [p_mw, p_mw / 4], now.switch.name != opened
        return [readings_of(now).drop([2, 3])] * count

    each = hours(300, 1, "S5_4") + hours(4, 5, "S2_3") + hours(200, 1.5, "S2_3")
    times = pd.date_range("2026-01-01", periods=len(each), freq="h", tz="UTC")
    readings = pd.concat(one.assign(timestamp=at) for one, at in zip(each, times, strict=True))
    tie = gridse.from_network(net).assess(readings).events().query("kind == 'closed'")
    assert tie.start.tolist() == [times[300]] and tie.end.isna().all()
