"""The envelopes of a whole table or of a coming day, and their form for CSIP-AUS."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.progress import track
from gridse.studies.envelopes import Envelopes, Start
from gridse.studies.forecast import forecast
from gridse.studies.period import chunks
from gridse.tables.snapshots import Snapshots
from gridse.tables.timestamps import DateOrder, parse_timestamps
from gridse.tables.weeks import DAY, usual_step

# Intervals times loads: a year of half hours for 1,400 customers, which takes 3 GB.
MOST_ROWS = 25_000_000
LEAST_INTERVAL = pd.Timedelta(minutes=1)


@dataclass(frozen=True)
class Schedule:
    """The envelopes table, and what it rests on."""

    table: pd.DataFrame
    step: pd.Timedelta
    has_ratings: bool
    days: int = 0
    """How many days of readings a forecast rests on. It is 0 if the intervals are the readings' own."""

    def csip_aus(self) -> pd.DataFrame:
        """A row for each site and interval. A site has one limit, so its phases all get that of the tightest."""
        if self.table["timestamp"].dt.tz is None:
            raise InputError("CSIP-AUS needs times with a zone; give the feeder's --timezone")
        sites = self.table.groupby(["timestamp", "bus"], sort=False)[["export_kw", "import_kw"]]
        watts = (1000 * sites.min().mul(sites.size(), axis=0)).round().astype(int).reset_index()
        return pd.DataFrame(
            {
                "bus": watts["bus"],
                "start_time": watts["timestamp"],
                "duration_seconds": int(self.step.total_seconds()),
                "export_limit_watts": watts["export_kw"],
                "import_limit_watts": watts["import_kw"],
            }
        )


def as_read(envelopes: Envelopes, readings: Snapshots) -> Schedule:
    """For each snapshot, with the other customers as it reads them."""
    _check_size(envelopes, len(readings))
    estimator, parts = envelopes.estimator, track(chunks(envelopes.estimator, len(readings)), "Sharing")
    tables = [envelopes.of_outcome(estimator.assess(readings.rows(rows))) for rows in parts]
    return Schedule(
        pd.concat(tables, ignore_index=True), usual_step(readings.timestamps), len(envelopes.bounds.rated) > 0
    )


def day_ahead(envelopes: Envelopes, readings: Snapshots, times: pd.DatetimeIndex, timezone: str | None) -> Schedule:
    """With the other customers as forecast from some like days, and the feeder in its usual configuration."""
    _check_size(envelopes, len(times))
    estimator, parts = envelopes.estimator, []
    for rows in track(chunks(estimator, len(readings)), "Estimating"):
        outcome = estimator.assess(readings.rows(rows))
        idle = envelopes.idle(envelopes.start(outcome))
        parts.append(idle.rows(outcome.situation.is_usual & np.isfinite(idle.excess + idle.std).all(axis=1)))
    start = forecast(past := Start.joined(parts), times, timezone)
    tables = [envelopes.table(start.rows(rows)) for rows in track(chunks(estimator, len(times)), "Sharing")]
    days = round(len(past.times) * usual_step(past.times) / DAY)
    return Schedule(pd.concat(tables, ignore_index=True), usual_step(times), len(envelopes.bounds.rated) > 0, days)


def parse_day(day: str | date, date_order: DateOrder | None) -> pd.Timestamp:
    """A date, spelt as a readings table may spell it."""
    if not isinstance(day, str):
        return pd.Timestamp(day.year, day.month, day.day)
    found, faults = parse_timestamps(pd.Series([day]), date_order=date_order)
    if faults or pd.isna(found[0]) or found[0].tz or found[0] != found[0].normalize():
        raise InputError(f"--day takes a date such as 2025-07-31, not {day!r}; 01/02/2025 needs --date-order")
    return found[0]


def parse_interval(text: str) -> pd.Timedelta:
    """Such as `5min` or `1h`."""
    try:
        step = pd.Timedelta(text.lower())
    except ValueError:
        step = 0 * DAY
    if not step >= LEAST_INTERVAL or DAY % step:
        raise InputError(
            f"--interval takes a length that divides a day, from 1min on, such as 5min or 1h, not {text!r}"
        )
    return step


def _check_size(envelopes: Envelopes, intervals: int) -> None:
    if (rows := intervals * len(envelopes.nodes)) > MOST_ROWS:
        raise InputError(
            f"the envelopes would have {rows:,} rows, more than the limit of {MOST_ROWS:,}; split the readings"
        )
