"""Loads, flows, losses and loading, against pandapower's results."""

import copy
from dataclasses import dataclass

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from support import QUICK

from gridse import Estimator, train
from gridse.network.feeder import runpp

HOURS, NEW_HOURS = 150, 50
FIGURES = ["p_mw", "q_mvar", "i_ka", "loss_mw", "loading_percent"]


def cable_net(*, meshed):
    """A substation and five buses. The line `back` has its from end far from the source, and `c` has no load."""
    net = pp.create_empty_network()
    bus = {name: pp.create_bus(net, 110 if name == "grid" else 20, name) for name in ("grid", *"sabcde")}
    pp.create_ext_grid(net, bus["grid"], 1.02)
    pp.create_transformer(net, bus["grid"], bus["s"], "25 MVA 110/20 kV", tap_pos=-1)
    ends = {"head": "sa", "back": "ba", "spur": "ac", "left": "cd", "right": "ce"} | ({"tie": "bd"} if meshed else {})
    for km, (name, (start, end)) in enumerate(ends.items(), 2):
        pp.create_line(net, bus[start], bus[end], km, "NA2XS2Y 1x95 RM/25 12/20 kV", name)
    for name, p_mw in zip("abde", (1.0, 0.8, 2.0, 1.2), strict=True):
        pp.create_load(net, bus[name], p_mw, 0.4 * p_mw)
    return net


def solved_hours(net, rng):
    net, buses, branches = copy.deepcopy(net), [], []
    rated = net.load[["p_mw", "q_mvar"]].to_numpy()
    for timestamp in pd.date_range("2025-03-03", periods=HOURS, freq="h"):
        net.load[["p_mw", "q_mvar"]] = rated * rng.uniform(0.3, 1.2, rated.shape)
        net.ext_grid.vm_pu = rng.normal(1.02, 0.003)
        runpp(net, recycle={"bus_pq": True, "gen": True, "trafo": False})
        buses.append(net.res_bus.assign(timestamp=timestamp, bus=net.bus.name))
        lines = net.res_line[["p_from_mw", "q_from_mvar", "i_from_ka", "pl_mw"]]
        # pandapower's own loading is that of the end with the more current.
        lines = lines.assign(loading_percent=100 * lines.i_from_ka / net.line.max_i_ka)
        trafo = net.res_trafo[["p_hv_mw", "q_hv_mvar", "i_hv_ka", "pl_mw"]]
        trafo = trafo.assign(loading_percent=100 * trafo.i_hv_ka * np.sqrt(3) * 110 / 25)
        figures = pd.DataFrame(np.vstack([lines, trafo]), columns=FIGURES)
        branches.append(figures.assign(timestamp=timestamp, line=[*net.line.name, "trafo 0"]))
    return pd.concat(buses, ignore_index=True), pd.concat(branches, ignore_index=True)


@dataclass
class Case:
    estimator: Estimator
    readings: pd.DataFrame
    """Of the hours after the history."""
    buses: pd.DataFrame
    branches: pd.DataFrame

    def flows(self, readings):
        return self.estimator.flows(readings).merge(self.branches, on=["timestamp", "line"], suffixes=("", "_true"))


@pytest.fixture(scope="module", params=["radial", "meshed"])
def case(request):
    net, rng = cable_net(meshed=request.param == "meshed"), np.random.default_rng(0)
    buses, branches = solved_hours(net, rng)
    readings = buses.drop(columns="va_degree")
    readings["vm_pu"] += rng.normal(0, np.where(readings.bus == "grid", 0.001, 0.002))
    readings[["p_mw", "q_mvar"]] *= rng.normal(1, 0.01, (len(readings), 2))
    readings.loc[readings.bus.isin(["s", "c"]), ["p_mw", "q_mvar"]] = np.nan
    is_new = readings.timestamp >= readings.timestamp.unique()[-NEW_HOURS]
    return Case(train(readings[~is_new], network=net, settings=QUICK), readings[is_new], buses, branches)


def assert_near(table, name, share):
    """Each row within a share of its place's usual size, and bars that cover without being twice too wide."""
    misses, place = table[name] - table[f"{name}_true"], table["line" if "line" in table else "bus"]
    relative = (misses**2).groupby(place).mean() ** 0.5 / (table[f"{name}_true"] ** 2).groupby(place).mean() ** 0.5
    assert (relative < share).all(), relative
    sigmas = misses / table[f"{name}_std"]
    assert (sigmas.abs() < 1.96).mean() > 0.9, (sigmas.abs() < 1.96).groupby(place).mean()
    assert (sigmas**2).mean() ** 0.5 > 0.5, (sigmas**2).groupby(place).mean() ** 0.5


@pytest.mark.parametrize("name", FIGURES)
def test_each_figure_of_a_branch_is_pandapowers(case, name):
    flows = case.flows(case.readings)
    assert len(flows) == NEW_HOURS * case.branches.line.nunique()
    # A hundred hours leave one line's resistance uncertain by 3 to 10%, and its loss with it.
    assert_near(flows, name, 0.1 if name == "loss_mw" else 0.03)
    assert flows[name].sum() == pytest.approx(flows[f"{name}_true"].sum(), rel=0.03)


@pytest.mark.parametrize("name", ["p_mw", "q_mvar"])
def test_loads_and_the_infeed_are_pandapowers(case, name):
    states = case.estimator.estimate(case.readings).merge(case.buses, on=["timestamp", "bus"], suffixes=("", "_true"))
    is_junction = states.bus.isin(["s", "c"])
    assert (states[name][is_junction].abs() < 1e-6).all()
    assert_near(states[~is_junction], name, 0.025)


def test_a_silent_load_follows_from_the_infeed(case):
    readings = case.readings[case.readings.bus != "e"]
    states = case.estimator.estimate(readings).merge(case.buses, on=["timestamp", "bus"], suffixes=("", "_true"))
    assert_near(states[states.bus == "e"], "p_mw", 0.08)
    assert_near(case.flows(readings), "p_mw", 0.08)


def test_a_gross_error_does_not_reach_the_flows(case):
    readings = case.readings.copy()
    readings.loc[readings.bus == "a", "vm_pu"] += 0.1
    assert_near(case.flows(readings), "p_mw", 0.025)


def test_the_losses_are_what_the_loads_leave_of_the_infeed(case):
    states, flows = case.estimator.estimate(case.readings), case.estimator.flows(case.readings)
    left_mw = -states.groupby("timestamp").p_mw.sum()
    np.testing.assert_allclose(flows.groupby("timestamp").loss_mw.sum(), left_mw, rtol=0.01)


def test_a_given_networks_branches_keep_their_labels_and_ends(case):
    branches = case.estimator.branches().set_index("branch")
    assert branches.loc[["back", "trafo 0"], ["from_bus", "to_bus"]].to_numpy().tolist() == [["b", "a"], ["grid", "s"]]
    assert branches.ratio["trafo 0"] == pytest.approx(0.985, abs=0.002) and branches.ratio["head"] == 1
    assert branches.r_pu["head"] == pytest.approx(2 * 0.313 / 20**2, rel=0.1)


def test_a_learned_twin_gives_powers_and_losses_but_no_currents(bus8):
    hours = bus8.held_out.rows(slice(100))
    flows, branches = bus8.estimator.flows(hours.read("smart").to_table()), bus8.estimator.branches()
    assert list(flows) == ["timestamp", "line", *FIGURES, *(f"{name}_std" for name in FIGURES)]
    assert flows.line[: len(branches)].tolist() == (branches.from_bus + ">" + branches.to_bus).tolist()
    assert flows.filter(regex="i_ka|loading").isna().all(axis=None)
    true_mw = -hours.truth.dropna(subset="bus").p_mw.sum()
    assert flows.loss_mw.sum() == pytest.approx(true_mw, rel=0.03)


def test_the_states_keep_their_released_columns_first_and_serve_as_readings(world):
    estimator = world.estimator
    states = estimator.estimate(world.held_out.rows(slice(5)).read("smart").to_table())
    assert " ".join(states) == (
        "timestamp bus vm_pu va_degree vm_pu_std va_degree_std residual status p_mw q_mvar p_mw_std q_mvar_std "
        "energised"
    )
    pd.testing.assert_frame_equal(estimator.forward(states), estimator.forward(states.iloc[:, :4]))
    again = estimator.assess(states)
    # The history metered the infeed on its line, so the source's own power has no channel.
    assert set(again.rejected.bus) == set(estimator.layout.source_buses)
    assert set(again.rejected.reason) == {"the history had no such meter"}
    np.testing.assert_allclose(again.states().vm_pu, states.vm_pu, atol=1e-4)
