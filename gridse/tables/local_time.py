"""Local clock times as UTC, across the hours that daylight saving skips and repeats."""

from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.tables.faults import cell_faults

_DAY = np.timedelta64(1, "D")
_NAT = np.datetime64("NaT", "ns")


def find_zone(name: str) -> ZoneInfo:
    """The time zone with this IANA name."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError) as error:
        raise InputError(f"--timezone {name!r} is not a known zone; use a name such as Europe/Berlin or UTC") from error


def local_clock(times: pd.DatetimeIndex, timezone: str | None) -> pd.DatetimeIndex:
    """Times as the feeder's clocks show them."""
    if times.hasnans:
        raise InputError("PV follows the time of day, so the readings need timestamps")
    if times.tz is not None and timezone is None:
        raise InputError("the readings are in UTC and PV follows local time; give the feeder's --timezone")
    return times if times.tz is None else times.tz_convert(timezone)


def clock_text(time: pd.Timestamp, timezone: str | None) -> str:
    """On the feeder's clock if its zone is known, and else in UTC. It names the zone, unless the table had none."""
    if pd.isna(time):
        return "-"
    return f"{time if time.tz is None else time.tz_convert(timezone or 'UTC'):%Y-%m-%d %H:%M %Z}".strip()


def could_be_repeated_hour(times: pd.DatetimeIndex) -> np.ndarray:
    """Which naive times fall when clocks commonly go back: an autumn Sunday's small hours, in either hemisphere."""
    north = (times.month == 10) & (times.day >= 25) | (times.month == 11) & (times.day <= 7)
    south = (times.month == 4) & (times.day <= 7)
    return np.asarray((north | south) & (times.dayofweek == 6) & (times.hour <= 3) & (times.tz is None))


def passes(times: np.ndarray, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """The earliest and the latest instant that each local time can mean; NaT for one that the zone skips."""
    codes, clock = pd.factorize(pd.DatetimeIndex(times), use_na_sentinel=False)
    both = [
        clock.tz_localize(zone, ambiguous=np.full(len(clock), summer), nonexistent="NaT").tz_convert(None).to_numpy()
        for summer in (True, False)
    ]
    return np.minimum(*both)[codes], np.maximum(*both)[codes]


def standard_offset(zone: tzinfo, year: int) -> pd.Timedelta:
    """From UTC: the lesser of winter's and summer's, in either hemisphere."""
    return min(pd.Timedelta(pd.Timestamp(year, month, 1).tz_localize(zone).utcoffset()) for month in (1, 7))


def both_passes(
    times: np.ndarray, local: np.ndarray, zone: ZoneInfo, cells: pd.Series
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The `passes` of the `local` times, and a fault for those that do not exist."""
    first, second = (np.where(local, instants, times) for instants in passes(times, zone))
    problem = f"{{}} does not exist in {zone}, where daylight saving skips that hour"
    return first, second, cell_faults(problem, cells, local & np.isnat(first))


def choose_passes(
    first: np.ndarray, second: np.ndarray, zone: ZoneInfo, series: np.ndarray, cells: pd.Series
) -> tuple[np.ndarray, list[str]]:
    """Tell from the order of the rows, from the day before to the day after, which of the two each one means."""
    repeated = first < second
    utc = np.where(repeated, _NAT, first)
    for day in np.unique(first[repeated].astype("datetime64[D]")):
        near = np.flatnonzero((first >= day - _DAY) & (first < day + 2 * _DAY))
        for positions in pd.Series(near).groupby(series[near]).indices.values():
            rows = near[positions]
            utc[rows] = _by_own_order(first[rows], second[rows])
        utc[near] = _by_neighbours(utc[near], first[near], second[near])
    faults = cell_faults(
        f"{{}} comes twice in {zone}, where daylight saving ends, and the order of the rows does not tell which is "
        "meant; add UTC offsets, or remove the rows",
        cells,
        repeated & np.isnat(utc),
    )
    return utc, faults


def _by_own_order(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One meter's instants, if its rows run through the hour twice, and in time order forwards or backwards."""
    fits = []
    for step in (1, -1):
        early, late = first[::step], second[::step]
        repeated = np.flatnonzero(early < late)
        restarts = repeated[1:][np.diff(early[repeated]) <= np.timedelta64(0)]
        if len(restarts) == 1:
            instants = np.concatenate([early[: restarts[0]], late[restarts[0] :]])
            if (instants[1:] >= instants[:-1]).all():
                fits.append(instants[::step])
    return fits[0] if len(fits) == 1 else np.where(first < second, _NAT, first)


def _by_neighbours(utc: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Place a meter that has only one of the two passes, if the table as a whole is in time order."""
    known = pd.Series(utc)
    before, after = known.ffill().to_numpy(), known.bfill().to_numpy()
    if known.dropna().is_monotonic_decreasing:
        before, after = after, before
    elif not known.dropna().is_monotonic_increasing:
        return utc
    first_fits, second_fits = ((before <= instants) & (instants <= after) for instants in (first, second))
    return np.where(np.isnat(utc) & (first_fits != second_fits), np.where(first_fits, first, second), utc)
