"""Cells as timestamps."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridse.tables.timestamps import parse_timestamps


def parse(cells, **options):
    times, faults = parse_timestamps(pd.Series(cells), **options)
    return times.tolist(), faults


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("2024-02-01T13:30:15.25", {}, "2024-02-01 13:30:15.25"),
        ("2024/2/1 13:30", {}, "2024-02-01 13:30"),
        ("01.02.2024 13:30", {}, "2024-02-01 13:30"),
        ("01-Feb-24 1:30 pm", {}, "2024-02-01 13:30"),
        ("Thursday, February 1, 2024 12:05 AM", {}, "2024-02-01 00:05"),
        ("20240201T1330", {}, "2024-02-01 13:30"),
        (2024020113, {}, "2024-02-01 13:00"),
        ("2024-01-31 24:00", {}, "2024-02-01"),
        (date(2024, 2, 1), {}, "2024-02-01"),
        ("02/02/2024", {}, "2024-02-02"),
        ("01/02/2024", {"date_order": "day-first"}, "2024-02-01"),
        ("1/2/24", {"date_order": "month-first"}, "2024-01-02"),
        ("2024-01-02", {"date_order": "day-first"}, "2024-01-02"),
        (45323.5625, {}, "2024-02-01 13:30"),
        (1706794200, {}, "2024-02-01 13:30Z"),
        ("1706794200250", {}, "2024-02-01 13:30:00.25Z"),
        ("2024-02-01 13:30 UTC", {}, "2024-02-01 13:30Z"),
        ("2024-02-01T19:00:00+0530", {}, "2024-02-01 13:30Z"),
        ("2024-02-01 10:00-03:30", {"timezone": "Asia/Tokyo"}, "2024-02-01 13:30Z"),
        ("2024-07-01 15:30", {"timezone": "Europe/Berlin"}, "2024-07-01 13:30Z"),
        (pd.Timestamp("2024-02-01 14:30", tz="Europe/Berlin"), {}, "2024-02-01 13:30Z"),
    ],
)
def test_spellings(cell, options, expected):
    assert parse([cell], **options) == ([pd.Timestamp(expected)], [])


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["01/02/2024", "01/03/2024"], {}, "cannot be told apart"),
        (["13/01/2024", "01/13/2024"], {}, "'01/13/2024' is not a date and time in day-first order"),
        (["24/01/02"], {}, "cannot be told apart"),
        (["01/13/2024"], {"date_order": "day-first"}, "not a date and time in day-first order"),
        (["2024-01-01", "2024-01-01 01:00Z"], {}, "no UTC offset"),
        (["2024-03-31 02:30"], {"timezone": "Europe/Berlin"}, "does not exist in Europe/Berlin"),
        (np.array(["9999-01-01"], dtype="datetime64[s]"), {}, "not a date"),
        *(([cell], {}, "not a date") for cell in ["2023-02-29", "2024-01-01 24:30", "13:30", "now", 7, "0001-01-01"]),
    ],
)
def test_faults(cells, options, message):
    assert message in parse(cells, **options)[1][0]


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y %H:%M:%S", "%Y%m%d%H%M%S"]),
)
def test_any_instant_comes_back(instant, spelling):
    assert parse([instant.strftime(spelling)], date_order="month-first") == ([instant.replace(microsecond=0)], [])


def clock_change(zone, day, interval):
    """Three meters' rows in time order, through the night when clocks go back."""
    instants = pd.date_range(day, periods=pd.Timedelta("12h") // pd.Timedelta(interval), freq=interval, tz=zone)
    rows = pd.DataFrame({"utc": instants.tz_convert("UTC").repeat(3), "meter": np.tile(range(3), len(instants))})
    return rows.assign(clock=instants.tz_localize(None).repeat(3))


def localise(rows, zone):
    return parse_timestamps(rows["clock"], timezone=zone, series=rows["meter"].to_numpy())


@pytest.mark.parametrize("interval", ["1h", "15min"])
@pytest.mark.parametrize(("zone", "day"), [("Europe/Dublin", "2024-10-27"), ("America/Denver", "2024-11-03")])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: rows,
        lambda rows: rows.iloc[::-1],
        lambda rows: rows.sort_values(["meter", "utc"]),
        lambda rows: rows[(rows["meter"] != 1) | rows.duplicated(["meter", "clock"])],
    ],
    ids=["forwards", "backwards", "by meter", "one pass missing"],
)
def test_row_order_settles_the_repeated_hour(zone, day, interval, arrange):
    rows = arrange(clock_change(zone, day, interval))
    times, faults = localise(rows, zone)
    assert faults == []
    assert times.tolist() == rows["utc"].tolist()


@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: rows.sample(frac=1, random_state=0),
        lambda rows: rows.sort_values("clock"),
        lambda rows: rows.drop_duplicates(["meter", "clock"]),
    ],
    ids=["shuffled", "sorted by the clock", "one pass only"],
)
def test_repeated_hour_is_not_guessed(arrange):
    rows = arrange(clock_change("Europe/Berlin", "2024-10-27", "15min"))
    times, (fault,) = localise(rows, "Europe/Berlin")
    assert "comes twice" in fault
    assert times.isna().tolist() == (rows["clock"].dt.hour == 2).tolist()
