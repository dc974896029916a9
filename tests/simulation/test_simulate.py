import numpy as np
import pandapower as pp
import pandas as pd
import pytest

from gridse import InputError, Scenario, simulate
from gridse.simulation.builtin import build_net
from gridse.tables.schema import Channel


def test_the_truth_is_pandapowers_power_flow_with_shunts_left_out():
    truth = simulate("ieee123", Scenario(hours=13)).truth
    last = truth[truth.timestamp == truth.timestamp.max()]
    buses, head = last.dropna(subset="bus").set_index("bus"), last.dropna(subset="line").iloc[0]
    net = build_net("ieee123")
    net.load[["p_mw", "q_mvar"]] = buses.loc[net.load.name, ["p_mw", "q_mvar"]].to_numpy()
    net.ext_grid["vm_pu"] = buses.vm_pu["150"]
    pp.runpp(net, numba=False)
    np.testing.assert_allclose(
        buses.loc[net.bus.name, ["vm_pu", "va_degree"]], net.res_bus[["vm_pu", "va_degree"]], atol=1e-7
    )
    assert buses.p_mw["150"] == pytest.approx(-net.res_ext_grid.p_mw[0])
    line = net.res_line[net.line.name == head.line].iloc[0]
    assert (head.p_mw, head.q_mvar, head.i_ka) == pytest.approx((line.p_from_mw, line.q_from_mvar, line.i_from_ka))


@pytest.mark.parametrize(
    ("meters", "counts"),
    [
        ("injections", {"p_mw": 85, "q_mvar": 85, "vm_pu": 1}),
        ("smart", {"p_mw": 86, "q_mvar": 86, "vm_pu": 86, "i_ka": 1}),
        ("phasor", {"p_mw": 86, "q_mvar": 86, "vm_pu": 130, "va_degree": 130, "i_ka": 1}),
    ],
)
def test_meter_sets_and_their_noise(ieee123, meters, counts):
    read = ieee123.held_out.read(meters)
    assert pd.Series([channel.quantity for channel in read.channels]).value_counts().to_dict() == counts
    normalised = (read.values - ieee123.held_out.exact.select(read.channels).values) / read.stds
    assert normalised.std() == pytest.approx(1, abs=0.02)
    assert abs(normalised.mean()) < 0.02


def test_exact_readings_have_tiny_deviations(short_bus8):
    read = short_bus8.read("smart", noise=0)
    assert np.array_equal(read.values, short_bus8.exact.select(read.channels).values)
    assert (read.stds == 1e-9).all()


def test_each_seed_fixes_only_its_part():
    plain, again, noisier, other = (
        simulate("bus8", Scenario(hours=30, **seeds)) for seeds in ({}, {}, {"noise_seed": 1}, {"seed": 1})
    )
    assert plain.readings.equals(again.readings)
    assert plain.truth.equals(noisier.truth) and not plain.readings.equals(noisier.readings)
    assert not plain.truth.equals(other.truth)


def test_at_three_times_the_pv_flow_reverses_and_voltages_pass_the_historys(ieee123):
    def peaks(simulation):
        voltages = simulation.exact.select([Channel("vm_pu", node.bus) for node in ieee123.estimator.nodes])
        return voltages.values.max(), simulation.exact.select([Channel("p_mw", "150")]).values.max()

    (history_pu, _), (stressed_pu, export_mw) = peaks(ieee123.history), peaks(ieee123.pv3)
    assert stressed_pu > history_pu + 0.005
    assert export_mw > 1


def test_hours_without_a_solution_are_counted_and_left_out():
    simulation = simulate("bus8", Scenario(hours=200, load_scale=4.5))
    assert 0 < len(simulation.unsolved) == 200 - len(simulation.exact)
    assert np.isfinite(simulation.exact.values).all()
    assert f"{len(simulation.unsolved)} hours have no power-flow solution" in " ".join(simulation.summary())
    with pytest.raises(InputError, match="no hour has a power-flow solution"):
        simulate("bus8", Scenario(hours=5, load_scale=90))


def test_all_bad_options_are_named_at_once():
    with pytest.raises(InputError) as raised:
        Scenario(hours=0, noise=-1, pv_scale=float("nan"), seed=-1)
    assert [fault.split()[0] for fault in raised.value.faults] == ["--hours", "--noise", "--pv-scale", "--seed"]
