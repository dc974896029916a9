"""Users' load and PV profiles as hourly tables."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pvlib

from gridse.errors import InputError
from gridse.simulation.profiles.hours import Options, hourly_table
from gridse.simulation.profiles.layouts import Kind, read_rows
from gridse.simulation.profiles.weather import HOURS_PER_YEAR, YEAR
from gridse.tables.faults import row_faults
from gridse.tables.numbers import DecimalMark
from gridse.tables.timestamps import DateOrder

MAX_TMY3_BYTES = 16 * 2**20
_TMY3_FIRST_ROW = 3
# Wide enough for any place on earth; TMY3 marks a missing value as -9900.
_WEATHER_RANGES = {"ghi": (0, 2000), "dni": (0, 2000), "dhi": (0, 2000), "temp_air": (-90, 70), "wind_speed": (0, 120)}


@dataclass(frozen=True)
class Profile:
    """Mean power in each hour."""

    table: pd.DataFrame
    """A column for each zone or customer, on every hour's beginning in naive standard time. NaN is not known."""
    unit: str | None
    """`mw` or `kw`, if the headers tell."""
    per_customer: bool
    """False for PJM's layouts, whose columns are whole zones or areas."""
    notes: tuple[str, ...]
    """Sentences on the layout found, and on what was dropped or assumed."""


@dataclass(frozen=True)
class Weather:
    """A typical year, in the form of `weather.shipped_weather`: rows are hours, by their end."""

    table: pd.DataFrame
    site: dict[str, Any]
    notes: tuple[str, ...]


def read_load_profile(
    path: str | os.PathLike[str],
    *,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> Profile:
    """Read one of PJM's load layouts, or a plain table with a column for each customer."""
    if _is_tmy3(Path(path)):
        raise InputError(f"{path} is TMY3 weather, which can be a PV profile but not a load profile")
    return _read_profile(Path(path), "load", Options(date_order, decimal, timezone))


def read_pv_profile(
    path: str | os.PathLike[str],
    *,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> Profile | Weather:
    """Read PJM's solar export, a plain table of output, or TMY3 weather. Negative output becomes zero."""
    if _is_tmy3(Path(path)):
        return _read_tmy3(Path(path))
    profile = _read_profile(Path(path), "PV", Options(date_order, decimal, timezone))
    output = profile.table.clip(lower=0)
    if not output.any(axis=None):
        raise InputError(f"{path} has no PV output above zero; give generation as positive numbers")
    # At night a plant draws a little. One that draws more than it gives has the other sign convention.
    if (reversed_sign := (profile.table.sum() < 0) & (profile.table.min() < -output.max())).any():
        name = reversed_sign.idxmax()
        raise InputError(f"{path}: the column {name} is mostly negative; give generation as positive numbers")
    negative = int((profile.table < 0).to_numpy().sum())
    notes = [f"Negative output, which a plant draws at night, is set to 0 ({negative:,} values)."] if negative else []
    return replace(profile, table=output, notes=(*profile.notes, *notes))


def _read_profile(path: Path, kind: Kind, options: Options) -> Profile:
    rows = read_rows(path, kind, options)
    table, notes = hourly_table(rows, path)
    return Profile(table, rows.unit, rows.per_customer, (*rows.notes, *notes))


def _is_tmy3(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b"Date (MM/DD/YYYY)" in file.read(4096)
    except OSError:  # the table reader names the cause
        return False


def _read_tmy3(path: Path) -> Weather:
    if path.stat().st_size > MAX_TMY3_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TMY3_BYTES:,} bytes for a TMY3 year")
    try:
        table, site = pvlib.iotools.read_tmy3(path, coerce_year=YEAR, encoding="utf-8-sig")
        table = table.assign(**{name: pd.to_numeric(table[name], errors="coerce") for name in _WEATHER_RANGES})
    except (ValueError, KeyError, IndexError, AttributeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is not TMY3 as NREL publishes it ({cause}); use the file as downloaded") from error
    rows = pd.RangeIndex(len(table)) + _TMY3_FIRST_ROW
    if len(table) == HOURS_PER_YEAR:
        ends = pd.date_range(f"{YEAR}-01-01 01:00", periods=HOURS_PER_YEAR, freq="h")
        faults = row_faults("the hours are not in the year's order", rows, table.index.tz_localize(None) != ends)
    else:
        faults = [f"a TMY3 year has {HOURS_PER_YEAR:,} hours, but this has {len(table):,}"]
    for name, (low, high) in _WEATHER_RANGES.items():
        outside = ~table[name].between(low, high).to_numpy()
        faults += row_faults(f"{name} is not a number from {low} to {high}", rows, outside)
    if not np.all(np.abs([site["latitude"], site["longitude"]]) <= (90, 180)):
        faults.append("the latitude or longitude is out of range: row 1")
    if faults:
        raise InputError(*(f"{path}: {fault}" for fault in faults))
    place = site["Name"].strip('"')
    return Weather(table, site, (f"Read as TMY3 weather for {place}, {site['State']}.",))
