"""A day's forecast of how near each limit comes, from the days of the readings that are most like it."""

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.studies.envelopes import Start
from gridse.tables.local_time import local_clock
from gridse.tables.weeks import DAY

# Over more days the sun and the weather are those of another season, and fewer show too little of their spread.
LEAST_DAYS, MOST_DAYS = 14, 42
# The last of the readings' days may lie so far from the day in the calendar, in any year.
MOST_GAP_DAYS = 31
# The width of the bell over the time of day, and what a weekend counts for a working day, or the other way round.
WIDTH_HOURS, OTHER_KIND_WEIGHT = 1.0, 0.25
YEAR_DAYS = 365.25


def day_times(day: pd.Timestamp, step: pd.Timedelta, like: pd.DatetimeIndex, timezone: str | None) -> pd.DatetimeIndex:
    """The intervals of a day of the feeder's clock, in UTC if the times `like` them are."""
    zone = local_clock(like, timezone).tz
    first, last = (one.tz_localize(zone, ambiguous=True, nonexistent="shift_forward") for one in (day, day + DAY))
    times = pd.date_range(first, last, freq=step, inclusive="left")
    return times if zone is None else times.tz_convert("UTC")


def like_days(times: pd.DatetimeIndex, day: pd.Timestamp, timezone: str | None) -> np.ndarray:
    """The snapshots before a day that lie on the dates nearest to it in the calendar. A later year's count first."""
    dates = local_clock(times, timezone).tz_localize(None).floor("D")
    ago = (day - dates.unique()[dates.unique() < day]) / DAY
    gaps = np.abs((ago + YEAR_DAYS / 2) % YEAR_DAYS - YEAR_DAYS / 2)
    if len(gaps) < LEAST_DAYS or gaps.min() > MOST_GAP_DAYS:
        raise InputError(
            f"a forecast of {day:%Y-%m-%d} needs {LEAST_DAYS} days of readings before it, and one within "
            f"{MOST_GAP_DAYS} days of that date in some year; they span {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}"
        )
    # Customers come and go, so a year counts as a month.
    nearest = np.argsort(gaps + MOST_GAP_DAYS * np.round(ago / YEAR_DAYS), kind="stable")[:MOST_DAYS]
    return dates.isin(day - ago[nearest] * DAY)


def forecast(past: Start, times: pd.DatetimeIndex, timezone: str | None) -> Start:
    """The mean of the past at each time of day. The deviation holds its spread, and the doubt of that mean."""
    then, now = (local_clock(some, timezone) for some in (past.times, times))
    then_hours, now_hours = (np.asarray(some.hour + some.minute / 60) for some in (then, now))
    apart_hours = (now_hours[:, None] - then_hours + 12) % 24 - 12
    weights = np.exp(-np.square(apart_hours / WIDTH_HOURS) / 2)
    weights *= np.where((now.dayofweek >= 5)[:, None] == (then.dayofweek >= 5), 1, OTHER_KIND_WEIGHT)
    # The hours of one day are much alike, so only the days count as independent.
    by_day = pd.DataFrame(weights.T).groupby(then.tz_localize(None).floor("D")).agg(["sum"]).to_numpy().T
    days = np.square(by_day.sum(axis=1, keepdims=True)) / (np.square(by_day).sum(axis=1, keepdims=True) + 1e-300)
    if (is_thin := (days[:, 0] < LEAST_DAYS / 2) | (np.abs(apart_hours).min(axis=1) > WIDTH_HOURS)).any():
        raise InputError(f"too few sound readings lie near {now[is_thin][0]:%H:%M} to forecast that time of day")
    weights /= weights.sum(axis=1, keepdims=True)
    mean = weights @ past.excess
    # Only the side towards the limit counts. That load peaks pull a voltage far down says nothing of its highs.
    above = np.maximum(past.excess - mean[np.abs(apart_hours).argmin(axis=0)], 0)
    spread = 2 * (weights @ np.square(above)) * (days + 1) / (days - 3)
    return Start(times, weights @ past.x, mean, np.sqrt(spread + weights @ np.square(past.std)))
