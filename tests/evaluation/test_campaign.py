import copy
from dataclasses import replace

import networkx as nx
import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from support import phasors

from gridse import InputError, Settings
from gridse.cli.campaigning import parse_seeds
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.draw import Draw, conditions_of
from gridse.evaluation.campaign.feeder import draw_feeder
from gridse.evaluation.campaign.on_file import balanced_net
from gridse.evaluation.campaign.summary import campaign_table, summary
from gridse.evaluation.campaign.tie import with_tie, with_transfer
from gridse.evaluation.campaign.truth import true_states
from gridse.tables.schema import Channel

SHORT = Conditions(poles=9, history_days=2)


def magnitudes(truth):
    return truth.select([channel for channel in truth.channels if channel.quantity == "vm_pu"]).values


def test_the_balanced_truth_is_that_of_pandapower():
    draw = Draw.of(1, replace(SHORT, feeders=2, service_taps=True, capacitor="daily", pv_share=0.6, warm_lines=True))
    assert {unit.tap for unit in draw.design.transformers} - {1}
    for hour in (3, 13):
        truth = draw.truth.rows(slice(hour, hour + 1)).to_table().dropna(subset="bus").set_index("bus")
        net = balanced_net(draw.design)
        net.load[["p_mw", "q_mvar"]] = truth.loc[net.bus.name[net.load.bus], ["p_mw", "q_mvar"]].to_numpy()
        net.ext_grid.vm_pu, net.shunt.in_service = truth.vm_pu["source"], draw.hours.is_capacitor_on[hour]
        net.line.r_ohm_per_km *= 1 + 0.004 * (draw.hours.air_celsius[hour] - 20)
        pp.runpp(net, numba=False)
        # The lines follow the air in steps of 2 K, which is 0.8% of a drop of up to 0.04 pu.
        np.testing.assert_allclose(phasors(net.res_bus), phasors(truth.loc[net.bus.name]), atol=2e-4)
        assert net.res_ext_grid.p_mw[0] == pytest.approx(-truth.p_mw["source"], rel=1e-3)


def test_a_right_circuit_gives_the_voltages_that_the_neutral_gives():
    conditions = replace(SHORT, phases=3, level="lv", neutral=True, network="right")
    draw = Draw.of(0, conditions)
    folded = replace(draw.design, has_neutral=False, lines=[line.without_neutral() for line in draw.design.lines])
    np.testing.assert_allclose(true_states(folded, conditions, draw.hours).values, draw.truth.values, atol=1e-5)
    assert set(draw.network.nodes) == {channel.node for channel in draw.truth.channels if channel.node}


@pytest.mark.parametrize("phases", [1, 3])
@pytest.mark.parametrize(
    "change",
    [
        {"source": "impedance"},
        {"source": "tap changer"},
        {"capacitor": "fixed"},
        {"regulator": True},
        {"warm_lines": True},
        {"voltage_dependent": True},
    ],
    ids=str,
)
def test_each_physical_condition_moves_the_voltages(phases, change):
    plain = replace(SHORT, phases=phases, poles=6, first_day=0)
    before, after = (Draw.of(0, conditions).truth for conditions in (plain, replace(plain, **change)))
    moved_pu = np.abs(magnitudes(after.select(before.channels)) - magnitudes(before)).max()
    assert 3e-4 < moved_pu < 0.06


@pytest.mark.parametrize("noise", ["gaussian", "heavy", "slow"])
def test_the_meters_are_as_the_conditions_say(noise):
    shares = {"unmetered_share": 0.25, "energy_only_share": 0.25, "gap_share": 0.1}
    draw = Draw.of(0, replace(SHORT, poles=30, reads_q=False, head_meter="none", noise=noise, **shares))
    counts = pd.Series([c.quantity for c in draw.readings.channels if c.bus != "source"]).value_counts().to_dict()
    customers = len(draw.design.customers)
    assert counts == pytest.approx({"p_mw": 0.75 * customers, "vm_pu": 0.5 * customers}, abs=1)
    assert Channel("p_mw", "source") not in draw.readings.channels
    errors_pu = magnitudes(draw.readings)[:, 1:] - magnitudes(draw.truth.select(draw.readings.channels))[:, 1:]
    assert np.isnan(errors_pu).mean() == pytest.approx(0.1, abs=0.04)
    assert np.nanstd(errors_pu) == pytest.approx(0.002, rel=0.1)
    assert (pd.Series(errors_pu.ravel()).kurt() > 1) == (noise == "heavy")
    assert (pd.Series(errors_pu.T.ravel()).autocorr() > 0.3) == (noise == "slow")


@pytest.mark.parametrize("change", [{}, {"phases": 3, "network": "right", "phase_labels": False}], ids=str)
def test_an_easy_draw_fails_in_no_way(change):
    record = Draw.of(0, replace(Conditions(poles=10, history_days=28), **change)).record(Settings(steps=1))
    assert record["outcome"] == "done" and record["meters_error_pu"] < 0.5 * record["raw_error_pu"]
    assert record["coverage"] > 0.9 and record["phases_right"] == 1 and not record["false_findings"]


def test_a_transfer_is_that_of_pandapower_on_the_network_on_file():
    draw = Draw.of(1, replace(SHORT, poles=24, feeders=2, network="right"))
    switched = with_transfer(draw.truth, draw.design, draw.conditions, draw.hours, slice(19, 20))
    truth = switched.rows(slice(19, 20)).to_table().dropna(subset="bus").set_index("bus")
    net = copy.deepcopy(draw.network.net)
    assert net.line.name[~net.line.in_service].tolist() == ["tie"]
    net.line["in_service"] = net.line.name != draw.design.tie.far
    net.load[["p_mw", "q_mvar"]] = truth.loc[net.bus.name[net.load.bus], ["p_mw", "q_mvar"]].to_numpy()
    net.ext_grid.vm_pu = truth.vm_pu["source"]
    pp.runpp(net, numba=False)
    np.testing.assert_allclose(phasors(net.res_bus), phasors(truth.loc[net.bus.name]), atol=1e-6)
    assert np.abs(magnitudes(switched) - magnitudes(draw.truth)).max() > 1e-3


@pytest.mark.parametrize("network", ["right", "wrong"])
def test_a_circuit_on_file_has_the_tie(network):
    draw = Draw.of(0, replace(SHORT, phases=3, level="lv", neutral=True, network=network))
    (tie,) = draw.network.network.switching.ties
    assert [(near.bus, far.bus) for near, far in tie.ends] == 3 * [(draw.design.tie.near, draw.design.tie.far)]


def test_a_tie_makes_a_loop_without_the_regulator():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        design = with_tie(draw_feeder(Conditions(poles=40, feeders=2, regulator=True), rng), rng)
        loop = nx.shortest_path(nx.Graph(list(design.feeding.items())), design.tie.near, design.tie.far)
        assert len(loop) > 2 and loop[-2] == design.feeding[design.tie.far]
        (regulator,) = design.transformers
        assert not {regulator.near, regulator.far} <= set(loop)


@pytest.mark.parametrize("ends", [False, True])
def test_a_transfer_in_the_history_changes_one_stretch_and_nothing_else(ends):
    plain = replace(SHORT, poles=24, history_days=5)
    before = Draw.of(1, plain)
    after = Draw.of(1, replace(plain, transferred_share=0.25, transfer_ends_history=ends))
    hours = np.flatnonzero((before.readings.values != after.readings.values).any(axis=1))
    assert hours.tolist() == list(range(hours[0], hours[0] + 30))
    assert hours[-1] == 119 if ends else hours[-1] < 119


def test_a_fifth_of_the_histories_have_a_transfer_but_none_without_a_tie():
    shares = np.array([conditions_of(seed, 1).transferred_share for seed in range(1000)])
    assert (shares > 0).mean() == pytest.approx(0.2, abs=0.04)
    assert shares[shares > 0].min() >= 0.1 and shares.max() <= 0.6
    draw = Draw.of(0, replace(SHORT, poles=4, transferred_share=0.5))
    assert draw.design.tie is None and draw.conditions.transferred_share == 0


@pytest.mark.parametrize("network", ["right", "none"])
def test_a_plain_transfer_is_found(network):
    conditions = Conditions(poles=24, feeders=2, history_days=14, noise_pu=0.0005, network=network)
    # The buses' errors move together, so one draw's twelve hours are too few to judge the bars by.
    table = campaign_table([Draw.of(seed, conditions).record(Settings(steps=1)) for seed in range(4)])
    plain = table[table["transfer_shift_pu"] > 0.003]
    assert len(plain) and plain["transfer_found"].all()
    if network == "right":
        assert plain["transfer_error_ratio"].max() < 1.3 and table["transfer_coverage"].mean() > 0.9
    words = "with a network" if network == "right" else "without a network"
    assert f"Of 4 transfers {words}, {table['transfer_found'].sum():.0f} are found." in " ".join(summary(table))


def test_a_refusal_is_an_outcome_and_the_summary_names_the_failing_seeds():
    refused = Draw.of(7, replace(SHORT, history_days=1)).record(Settings(steps=1))
    assert refused["outcome"].startswith("refused: ")
    sound = refused | {
        "outcome": "done",
        "coverage": 0.95,
        "buses_error_pu": 1e-4,
        "bar_over_error": 1,
        "train_seconds": 1,
    }
    lines = summary(campaign_table([refused, sound | {"seed": 8}, sound | {"seed": 9, "coverage": 0.8}]))
    assert lines[:2] == [
        "Training refused or crashed in 1 of 3 draws (33%); seeds 7.",
        "Bars cover under 85% in 1 of 2 draws (50%); seeds 9.",
    ]


def test_seeds_are_numbers_and_ranges():
    assert parse_seeds("3, 7-9,8") == [3, 7, 8, 9]
    for text in ("", "5-2", "-1", "1.5", "0-99999999999"):
        with pytest.raises(InputError, match="--seeds"):
            parse_seeds(text)


def test_the_command(gridse):
    output = gridse("campaign", "--seeds", 7, "--steps", 1, "--out", "draws.csv")
    assert "[1/1] Seed 7" in output and "Bars cover under 85%" in output
    (row,) = pd.read_csv("draws.csv").itertuples()
    assert (row.seed, row.outcome) == (7, "done") and 0 < row.buses_error_pu < 0.01
    assert "--overwrite" in gridse("campaign", "--out", "draws.csv", status=2)
    assert "1 or 3" in gridse("campaign", "--phases", 2, status=2)
