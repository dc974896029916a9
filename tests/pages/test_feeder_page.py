"""What the page says, over a period and live, of a substation with two low-voltage feeders."""

import json
import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

from gridse import Scenario, from_network, simulate
from gridse.pages.live_page import LiveFeeder, live_page
from gridse.pages.survey_page import survey_page
from gridse.studies import period
from gridse.studies.outline import Outline
from gridse.studies.survey import survey
from gridse.tables.schema import Limits

ALARM_COLUMNS = ["kind", "bus", "phase", "line", "since", "value", "limit", "probability", "detail"]


@pytest.fixture(scope="module")
def net():
    """East is short and West is long, and each has three customers."""
    net = pp.create_empty_network()
    source, busbar = pp.create_bus(net, 20, name="grid"), pp.create_bus(net, 0.4, name="busbar")
    pp.create_ext_grid(net, source)
    pp.create_transformer_from_parameters(net, source, busbar, 0.63, 20, 0.4, 1, 4, 0, 0)
    for feeder, length_km in (("East", 0.02), ("West", 0.15)):
        above = busbar
        for number in range(3):
            bus = pp.create_bus(net, 0.4, name=f"{feeder[0].lower()}{number}")
            pp.create_line(net, above, bus, length_km, "NAYY 4x150 SE", name=feeder + "'" * number)
            pp.create_load(net, bus, 0.02, 0.005)
            above = bus
    return net


@pytest.fixture(scope="module")
def day(net):
    return simulate(net, Scenario(24, "smart", noise=0.3)).read("smart")


@pytest.fixture(scope="module")
def model(net, day):
    return from_network(net).suited_to(day)


def report(model, readings, limits, **options):
    return survey_page("Mill Lane", readings, survey(model, readings, limits, **options), limits, None)


def map_colours(page):
    """The room of each customer, and the share of the colour scale at which the least of them lies."""
    marker = page.sections["Where"][0][0].figure.data[1].marker
    return marker.color, (min(marker.color) - marker.cmin) / (marker.cmax - marker.cmin)


def test_feeders_begin_at_the_busbar_and_volts_come_from_the_network_or_the_map(model):
    outline = Outline(model, {"w2": 230})
    assert outline.feeder == {f"{name[0].lower()}{n}": name for name in ("East", "West") for n in range(3)}
    assert [outline.level(1.05, bus) for bus in ("grid", "e2", "w2")] == ["21.000 kV", "420.0 V", "241.5 V"]
    assert outline.base_v is None and Outline(model).base_v == pytest.approx(400)


def test_a_healthy_feeder_needs_nothing_and_is_not_red(model, day):
    page = report(model, day, Limits(0.9, 1.1))
    assert page.title == "Grid condition: Mill Lane, 1 January 2017" and "360.0 V to 440.0 V" in page.subtitle
    assert [action.todo for action in page.actions] == ["Nothing needs doing."]
    assert [(row["feeder"], row["state"]) for row in page.results["feeders"]] == [("East", "fine"), ("West", "fine")]
    room_percent, share = map_colours(page)
    assert len(room_percent) == 6 and share > 0.5


def test_a_stressed_feeder_opens_with_the_most_urgent_and_names_the_feeder(model, day):
    lowest = model.estimate(day).groupby("bus").vm_pu.min()
    ratings = pd.DataFrame({"line": ["East"], "bus": None, "mva": 0.01, "ka": np.nan})
    page = report(model, day, Limits(lowest["w2"] + 0.01, 1.1), ratings=ratings)
    first, second = map(str, page.actions)
    assert first.startswith("Urgent: Relieve the overload on feeder East.")
    assert (
        second.startswith("Soon: Raise the voltage on feeder West.") and f"w2 at {400 * lowest['w2']:.1f} V" in second
    )
    assert [row["state"] for row in page.results["feeders"]] == ["urgent", "soon"]
    assert map_colours(page)[0][-1] == pytest.approx(-1, abs=0.01)  # the worst lies on top


def test_the_command_applies_a_standards_time_rules(gridse, net, model, day):
    pp.to_json(net, "net.json"), day.to_table().to_parquet("day.parquet")
    lowest = model.estimate(day).query("bus == 'w2'").vm_pu.sort_values().to_numpy()
    for hours, opening in ((1, "Watch: Keep an eye on the low voltage"), (2, "Soon: Raise the voltage")):
        limit = lowest[hours - 1 : hours + 1].mean()
        said = gridse("report", "net.json", "day.parquet", "--standard", "en50160", "--vm-min", limit, "--overwrite")
        assert said.startswith(opening) and "no proof that EN 50160 is met" in said
        worst = pd.read_csv("out/report/violations.csv").iloc[0]
        assert (worst.feeder, worst.week_percent, worst.breaks_standard) == (
            "West",
            pytest.approx(100 * hours / 24),
            hours > 1,
        )
        assert json.loads(Path("out/report/results.json").read_text())["limits_pu"] == [pytest.approx(limit), 1.1]


def test_an_outage_is_told_and_is_no_undervoltage(net, model):
    readings = simulate(net, Scenario(24, "smart", noise=0.3, outages=("West'@18+2",))).read("smart")
    # So few meters might fall silent by chance, so these read zero.
    readings = replace(readings, values=np.nan_to_num(readings.values))
    page = report(model, readings, Limits(0.9, 1.1))
    (action,) = map(str, page.actions)
    assert action.startswith("Soon: Find the cause of the outage on feeder West. At West', from 2017-01-01 18:00 to")
    assert "2 customers lost supply" in action and not page.results["violations"]
    assert [row["without_supply"] for row in page.results["feeders"]] == [2, 0]
    assert report(model, readings.rows(slice(20)), Limits(0.9, 1.1)).verdict[0].startswith("Urgent: Restore the supply")


def test_a_flow_that_is_unknown_hides_no_other_and_is_a_possible_overload(model, day, monkeypatch):
    known, usual_flows = survey(model, day, Limits()).tables.loading.set_index("line"), period.usual_flows
    labels = np.array(model.twin.problem.grid.labels)

    def as_in_an_earlier_state(situation):
        flows = usual_flows(situation)
        for part in (part for part in flows.values() if part.shape[1] == len(labels)):
            part[:, labels == "East'"] = part[:5, labels == "West'"] = np.nan
        return flows

    monkeypatch.setattr(period, "usual_flows", as_in_an_earlier_state)
    found = pd.DataFrame(report(model, day, Limits()).results["loading"]).set_index("line")
    assert found.loading_percent["West"] == pytest.approx(known.loading_percent["West"])
    assert np.isnan(found.loading_percent["East'"]) and 0 < found.loss_kwh["West'"] < known.loss_kwh["West'"]
    assert found.hours_high[["East'", "West'", "West"]].tolist() == [24, 5, 0]


@pytest.fixture
def quiet(model, day):
    states = model.estimate(day.rows(slice(12, 13)))
    states["timestamp"] = states["timestamp"].dt.tz_localize("UTC")
    return LiveFeeder("quiet", model, states, 150.0, pd.DataFrame(columns=ALARM_COLUMNS), None, None, "Europe/Berlin")


def text_of(html):
    return " ".join(unescape(re.sub(r"(?s)<script.*?</script>|<[^>]+>", " ", html.partition("<body>")[2])).split())


def test_the_live_page_lists_all_by_urgency_and_draws_one(quiet):
    since = quiet.states["timestamp"][0]
    alarms = [
        ("switching", None, None, "East", since, None, None, 0.99, "It was open."),
        ("undervoltage", "w2", None, None, since, 0.94, 0.95, 0.99, ""),
        ("overload", None, None, "West", since, 120, 100, 0.99, ""),
    ]
    low, busy = (
        replace(quiet, name=name, alarms=pd.DataFrame(alarms[:count], columns=ALARM_COLUMNS))
        for name, count in (("low", 2), ("A & B", 3))
    )
    feeders = [quiet, replace(quiet, name="new", states=None, age_s=None), low, busy]
    html = live_page(feeders, Limits(), "gone", "/plotly.js")
    assert 'src="/plotly.js"' in html and len(html) < 100_000 and 'href="?feeder=A%20%26%20B"' in html
    text = text_of(html)
    assert text.index("urgent A & B soon low watch new fine quiet") < text.index("Grid condition: A & B, now")
    assert "As of 2017-01-01 13:00 CET, 2 min ago" in text and "bus w2 at 376.0 V against 380.0 V" in text
    steps = (
        "Relieve the overload on feeder West",
        "Raise the voltage on feeder West",
        "switching was planned on feeder East",
    )
    assert re.search(".*".join(steps), text)
    assert "Nothing needs doing" in text_of(live_page(feeders, Limits(), "quiet", "/plotly.js"))
    assert "No snapshot has been estimated yet" in text_of(live_page(feeders, Limits(), "new", "/plotly.js"))


def test_a_live_state_that_is_unknown_is_not_called_fine(quiet):
    text = text_of(live_page([replace(quiet, states=quiet.states.assign(status="suspect"))], Limits(), None, "p.js"))
    assert "the state is unknown" in text and "Nothing needs doing" not in text and " fine " not in text
