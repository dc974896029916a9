"""The standards' time rules, on cases that can be checked by hand. A week has 1,008 ten-minute means."""

import numpy as np
import pandas as pd
import pytest

from gridse import InputError
from gridse.studies.time_rules import VoltageRules
from gridse.tables.schema import Limits

WEEK = 1008


def judged(standard, kind, count, step, *stretches):
    """One customer at 1 pu, but for stretches of (first snapshot, length, voltage). The parts end within intervals."""
    times, vm_pu = pd.date_range("2030-01-07", periods=count, freq=step, tz="UTC"), np.ones((count, 1))
    for first, length, value in stretches:
        vm_pu[first : first + length] = value
    rules = VoltageRules(Limits.of(standard=standard))
    for rows in np.split(np.arange(count), [3, count // 2 + 1]):
        rules.add(times[rows], vm_pu[rows])
    return tuple(column.item() for column in rules.columns(kind).values())


@pytest.mark.parametrize(
    ("count", "step", "stretches", "week_percent", "beyond_outer", "breaks"),
    [
        (WEEK, "10min", [(100, 50, 0.89)], 100 * 50 / WEEK, False, False),
        (WEEK, "10min", [(100, 51, 0.89)], 100 * 51 / WEEK, False, True),
        (WEEK, "10min", [(100, 1, 0.84)], 100 / WEEK, True, True),
        # Thirty each, on days that are seven apart, and then six.
        (2 * WEEK, "10min", [(150, 30, 0.89), (150 + WEEK, 30, 0.89)], 100 * 30 / WEEK, False, False),
        (2 * WEEK, "10min", [(300, 30, 0.89), (156 + WEEK, 30, 0.89)], 100 * 60 / WEEK, False, True),
        # Hourly readings: 8.4 of 168 may be out.
        (168, "1h", [(5, 8, 0.89)], 100 * 8 / 168, False, False),
        (168, "1h", [(5, 9, 0.89)], 100 * 9 / 168, False, True),
        # One day, of which four hours had no supply.
        (24, "1h", [(0, 4, np.nan), (10, 2, 0.89)], 10, False, True),
        # Four minutes at 0.8 make a mean of 0.92, and six one of 0.88.
        (1440, "1min", [(0, 4, 0.8)], 0, False, False),
        (1440, "1min", [(0, 6, 0.8)], 100 / 144, False, False),
    ],
)
def test_en_50160_allows_a_twentieth_of_a_week_low(count, step, stretches, week_percent, beyond_outer, breaks):
    found = judged("en50160", "undervoltage", count, step, *stretches)
    assert found == (pytest.approx(week_percent), beyond_outer, breaks)


def test_en_50160_allows_no_mean_above_ten_percent():
    assert judged("en50160", "overvoltage", WEEK, "10min", (9, 1, 1.101))[1:] == (True, True)
    assert judged("en50160", "undervoltage", WEEK, "10min", (9, 100, 1.101))[1:] == (False, False)


@pytest.mark.parametrize(
    ("kind", "minutes", "volts", "beyond_range_b", "breaks"),
    [
        ("overvoltage", 10, 125.9, False, False),
        ("overvoltage", 10, 126.9, False, True),
        ("overvoltage", 10, 127.1, True, True),
        ("overvoltage", 5, 130, False, False),
        ("undervoltage", 10, 110.1, False, True),
        ("undervoltage", 10, 109.9, True, True),
    ],
)
def test_ansi_c84_1_judges_sustained_voltages_by_its_two_ranges(kind, minutes, volts, beyond_range_b, breaks):
    assert judged("ansi-c84.1", kind, 60, "1min", (20, minutes, volts / 120))[1:] == (beyond_range_b, breaks)


def test_a_given_limit_goes_before_the_standards_and_the_default():
    assert Limits.of() == Limits(0.95, 1.05)
    national = Limits.of(0.94, None, "en50160")
    assert (national.low_pu, national.high_pu, national.outer_pu) == (0.94, 1.1, (0.85, 1.1))
    assert Limits.of(None, 1.12, "en50160").outer_pu == (0.85, 1.12)
    with pytest.raises(InputError, match=r"must be ansi-c84\.1 or en50160"):
        Limits.of(standard="iec")
