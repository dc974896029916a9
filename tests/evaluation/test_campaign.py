from dataclasses import replace

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from support import phasors

from gridse import InputError, Settings
from gridse.cli.campaigning import parse_seeds
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.draw import Draw
from gridse.evaluation.campaign.on_file import balanced_net
from gridse.evaluation.campaign.summary import campaign_table, summary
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
