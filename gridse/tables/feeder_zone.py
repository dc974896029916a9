"""The feeder's time zone, as far as a table shows it. Parsing turns times into UTC, which would lose it."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta, timezone

import pandas as pd

from gridse.errors import InputError
from gridse.tables.cells import column_name
from gridse.tables.local_time import find_zone
from gridse.tables.schema import TIMEZONE
from gridse.tables.timestamps import stated_offset

# Exports from anywhere are written in these, so they say nothing of where the feeder is.
UTC_NAMES = {"UTC", "UCT", "Universal", "Zulu", "GMT", "GMT0", "GMT+0", "GMT-0", "Greenwich"}
# One for each common pair of an offset and a rule of daylight saving.
DAYLIGHT_SAVING_ZONES = (
    *("Atlantic/Azores", "Europe/London", "Europe/Berlin", "Europe/Athens", "Africa/Cairo", "Asia/Jerusalem"),
    *("America/St_Johns", "America/Halifax", "America/New_York", "America/Chicago", "America/Denver"),
    *("America/Los_Angeles", "America/Anchorage", "America/Santiago"),
    *("Australia/Adelaide", "Australia/Sydney", "Pacific/Auckland"),
)
# Every fixed offset that a clock has: quarter hours from -12 to +14.
FIXED_ZONES = {str(timezone(timedelta(minutes=15 * quarters))) for quarters in range(-48, 57)}


def is_zone(name: object) -> bool:
    """Whether it is an IANA name, or a fixed offset such as `UTC+10:00`."""
    if not isinstance(name, str):
        return False
    try:
        return name in FIXED_ZONES or bool(find_zone(name))
    except InputError:
        return False


def feeder_zone(names: Iterable[object]) -> str | None:
    """The most common of some zones, or the first among equals. A name beats a fixed offset, and UTC is none."""
    counts = {name: count for name, count in Counter(names).items() if is_zone(name)}
    local = [name for name in counts if str(name).removeprefix("Etc/") not in UTC_NAMES]
    return str(max(local, key=lambda name: (name not in FIXED_ZONES, counts[name]))) if local else None


def table_zone(cells: pd.DataFrame) -> str | None:
    """What a table says in its `timezone` column, or else in its `attrs`."""
    names = [column_name(name) for name in cells.columns]
    stated = cells.iloc[:, names.index(TIMEZONE)].head(1000).dropna().astype(str) if TIMEZONE in names else ()
    return feeder_zone(stated) or feeder_zone([cells.attrs.get(TIMEZONE)])


def timestamps_zone(cells: pd.Series, times: pd.DatetimeIndex) -> str | None:
    """The zone that timestamps have as their type, or that their offsets show. `times` are the parsed cells."""
    if times.tz is None:
        return None
    if is_zone(name := str(getattr(cells.dtype, "tz", None))):
        return feeder_zone([name])
    # An offset changes at most twice a year, so one timestamp a day shows it.
    rows = times.notna() & ~times.floor("D").duplicated()
    offsets = [stated_offset(cell) for cell in cells[rows]]
    if len(set(offsets)) > 1:
        for zone in DAYLIGHT_SAVING_ZONES:
            if [time.utcoffset() for time in times[rows].tz_convert(zone)] == offsets:
                return zone
    return feeder_zone(str(timezone(offset)) for offset in offsets)
