"""A profile's rows on an hourly grid in standard time."""

from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.tables.faults import cell_faults, row_faults
from gridse.tables.local_time import find_zone, passes, standard_offset
from gridse.tables.numbers import DecimalMark
from gridse.tables.timestamps import DateOrder, parse_timestamps

HOUR = pd.Timedelta(hours=1)
MAX_GAP_YEARS = 5
# One zone for each common rule of daylight saving. Only the rule matters, since the result is in standard time.
_RULES = ("America/New_York", "Europe/Berlin", "Europe/London", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland")
_OFFSET = r":\d\d[^+-]*([+-])(\d\d?):?(\d\d)?\s*$"


class Options(NamedTuple):
    """What the user says of a file that could be read in several ways."""

    date_order: DateOrder | None
    decimal: DecimalMark | None
    timezone: str | None


@dataclass
class Rows:
    """What a layout makes of a file's rows. Tables and series are indexed by row number."""

    per_customer: bool
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unit: str | None = None
    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    starts: pd.Series = field(default_factory=pd.Series)
    """The beginning of each row's interval, in naive standard time."""
    places: pd.DataFrame | None = None
    """Each row's `zone` and `area`, in a layout that has one column of values."""


def step_of(times: pd.Series) -> pd.Timedelta:
    """The commonest time between rows. Anything longer than an hour is a gap."""
    steps = _steps(times)
    return min(steps.mode().iloc[0], HOUR) if len(steps) else HOUR


def _steps(times: pd.Series) -> pd.Series:
    return times.dropna().drop_duplicates().sort_values().diff().dropna()


def place_rows(rows: Rows, cells: pd.Series, options: Options, *, ending: bool, in_utc: bool = False) -> None:
    """Set `rows.starts` from timestamps that mark each interval's beginning or, if `ending`, its end."""
    times, faults = parse_timestamps(cells, date_order=options.date_order, timezone="UTC" if in_utc else None)
    if times.dt.tz is not None and faults and options.timezone:  # only some have offsets
        times, faults = parse_timestamps(cells, date_order=options.date_order, timezone=options.timezone)
    rows.faults += faults or row_faults("the timestamp is empty", cells.index, times.isna().to_numpy())
    times = times.dt.round("s")
    if faults or times.isna().any():  # times in doubt would only add faults that are not the file's
        rows.starts = pd.Series(pd.NaT, index=cells.index)
        return
    zone = find_zone(options.timezone) if options.timezone else getattr(cells.dtype, "tz", None)
    if zone is None and times.dt.tz is None:
        zone, ending = _evident_rule(times, ending)
    starts = times - step_of(times) if ending else times
    rows.notes.append(f"Timestamps are taken as each interval's {'end' if ending else 'beginning'}.")
    if times.dt.tz is not None:
        offset = standard_offset(zone, times.max().year) if zone else _least_offset(cells)
        rows.starts = starts.dt.tz_convert(None) + offset
        advice = "." if zone else "; pass --timezone ZONE if that is not the local standard time."
        rows.notes.append(f"Hours are in UTC{offset / HOUR:+g}{advice}")
    elif zone is not None:
        rows.starts = _to_standard(starts, zone, None if rows.places is None else rows.places["area"])
        skipped = rows.starts.isna().to_numpy()
        rows.faults += cell_faults(f"{{}} does not exist in {zone}, where daylight saving skips it", cells, skipped)
        rows.notes.append(
            f"The clock follows daylight saving as in {zone}, and is turned into standard time; the order of the rows "
            "tells apart the two passes of a repeated hour."
        )
    else:
        rows.starts = starts
        rows.notes.append("The clock is taken as standard time; pass --timezone ZONE if it follows daylight saving.")
    if (least := _steps(rows.starts).min()) is not pd.NaT and least > HOUR:
        rows.faults.append(f"the rows are {least / HOUR:g} hours apart, but a profile needs hourly or finer steps")


def _least_offset(cells: pd.Series) -> pd.Timedelta:
    sign, hours, minutes = (part for _, part in cells.astype(str).str.extract(_OFFSET).fillna("0").items())
    return pd.Timedelta(minutes=(np.where(sign == "-", -1, 1) * (60 * hours.astype(int) + minutes.astype(int))).min())


def _to_standard(clock: pd.Series, zone: tzinfo, areas: pd.Series | None = None) -> pd.Series:
    """Local times as standard time, with NaT for those that the zone skips.

    Profiles are often sorted only within each day, so the repeated hour goes by its own rows' order alone.
    """
    steps = clock.diff()
    forwards = (steps > pd.Timedelta(0)).sum() >= (steps < pd.Timedelta(0)).sum()
    repeats = clock.groupby([clock] if areas is None else [clock, areas]).cumcount(ascending=forwards)
    utc = pd.Series(np.where(repeats % 2 == 0, *passes(clock.to_numpy(), zone)), clock.index)
    return utc + standard_offset(zone, clock.max().year)


def _evident_rule(times: pd.Series, ending: bool) -> tuple[tzinfo | None, bool]:
    """The zone whose changes of the clock explain the most skipped and repeated hours, and whether times are ends."""
    step, most = step_of(times), 0
    found: tuple[tzinfo | None, bool] = (None, ending)
    if (times.sort_values().diff().dropna() == step).all():
        return found
    candidates = [(find_zone(name), ending) for name in _RULES] + [(find_zone(_RULES[0]), True)]
    for zone, ends in candidates:
        standard = _to_standard(times - step if ends else times, zone).sort_values()
        explained = ((standard.diff() == step) & (times[standard.index].diff() != step)).sum()
        if standard.notna().all() and explained > most:
            found, most = (zone, ends), explained
    return found


def hourly_table(rows: Rows, path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The mean of each hour from the first to the last, and notes. Raises every fault of the rows."""
    keys = pd.concat([rows.starts.rename("start"), rows.places], axis=1)
    copies = pd.concat([keys, rows.values], axis=1, ignore_index=True).duplicated()
    keys = keys[~copies].dropna()
    values = rows.values.reindex(keys.index)
    faults = rows.faults + _time_faults(keys)
    if not faults and values.isna().all(axis=None):
        faults = ["there are no values below the header"]
    if faults:
        raise InputError(*(f"{path}: {fault}" for fault in faults))
    notes = [f"Rows that repeat another exactly are dropped ({copies.sum():,})."] if copies.any() else []
    if (step := step_of(keys["start"])) < HOUR:
        notes.append(f"Steps of {step.total_seconds() / 60:g} minutes are averaged to hours.")
    elif (keys["start"] != keys["start"].dt.floor("h")).any():
        notes.append("Times that are not on the hour count for the hour in which they fall.")
    if rows.places is None:
        table = values.set_axis(keys["start"]).resample("h").mean()
    else:
        areas = keys.assign(value=values.iloc[:, 0]).pivot(index="start", columns=["zone", "area"], values="value")
        areas = areas.resample("h").mean()
        table = pd.DataFrame({zone: areas[zone].sum(axis=1, skipna=False) for zone in sorted(set(keys["zone"]))})
    if lacking := int(table.isna().any(axis=1).sum()):
        notes.append(f"Values are missing in {lacking:,} of {len(table):,} hours.")
    return table.rename_axis(None), notes


def _time_faults(keys: pd.DataFrame) -> list[str]:
    faults = row_faults(
        "a time comes more than once, with different values (each customer needs a column of its own, and a clock "
        "with daylight saving needs --timezone ZONE)",
        keys.index,
        keys.duplicated(keep=False).to_numpy(),
    )
    starts = keys["start"].sort_values()
    after_gap = starts.diff() > pd.Timedelta(days=365 * MAX_GAP_YEARS)
    beside_gap = (after_gap | after_gap.shift(-1, fill_value=False)).to_numpy()
    return faults + row_faults(f"over {MAX_GAP_YEARS} years lie between these times", starts.index, beside_gap)
