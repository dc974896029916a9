"""An export's timestamps as instants."""

import numpy as np
import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.faults import cell_faults
from gridse.tables.local_time import choose_passes, find_zone, passes

_DAY = np.timedelta64(24, "h")
_HOUR = np.timedelta64(1, "h")
_SECOND = np.timedelta64(1, "s")


def counted_hours(dates: np.ndarray, hours: np.ndarray, zone_name: str, series: np.ndarray) -> np.ndarray:
    """The ends, in UTC, of hours that are numbered to 23 or 25 on a day when the clocks change. Others are NaT."""
    start, end = (passes(dates + days * _DAY, find_zone(zone_name))[0] for days in (0, 1))
    last = pd.Series(hours).groupby([series, dates], dropna=False).transform("max").to_numpy()
    is_counted = (last == (end - start) / _HOUR) & (last != 24) & (hours.min(initial=1) > 0)
    return np.where(is_counted, start + hours * _HOUR, np.datetime64("NaT"))


def misdated_midnights(local: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The rows whose 00:00 stands for 24:00: in rows that are otherwise in time order, each follows its own day."""
    change = pd.Series(local).groupby(series).diff().to_numpy()
    midnight = (local == local.astype("datetime64[D]")) & ~np.isnat(change)
    back = change < -_HOUR  # daylight saving goes back no further
    return midnight & (np.array_equal(back, midnight) and bool((-change[back] >= _DAY / 2).all()))


def to_utc(
    local: np.ndarray, zone_name: str, series: np.ndarray, cells: pd.Series, file: str, findings: Findings
) -> np.ndarray:
    """Local times as UTC. `series` numbers the runs of rows that each pass through time once.

    The interval that ends as the clocks change is stamped by the new time in some exports (03:00 in spring, 01:00
    twice in autumn) and by the old in others (02:00, and 02:00 twice). The spelling that places more rows is taken.
    """
    zone = find_zone(zone_name)
    utc, _ = choose_passes(*passes(local, zone), zone, series, cells)
    for day in np.unique(local[np.isnat(utc) & ~np.isnat(local)].astype("datetime64[D]")):
        near = np.flatnonzero((local >= day - _DAY) & (local < day + 2 * _DAY))
        by_old, _ = choose_passes(*passes(local[near] - _SECOND, zone), zone, series[near], cells.iloc[near])
        if np.isnat(by_old).sum() < np.isnat(utc[near]).sum():
            utc[near] = by_old + _SECOND
    lost = np.flatnonzero(np.isnat(utc) & ~np.isnat(local))
    # Either end of the skipped hour is out of place in one of the two spellings.
    skipped = np.isnat(passes(local[lost], zone)[0]) | np.isnat(passes(local[lost] - _SECOND, zone)[0])
    problem = (
        f"{{}} does not exist in {zone}, where daylight saving skips that hour; "
        "for a clock that stays on standard time, name a fixed zone such as Etc/GMT+5 (UTC-5)"
    )
    findings.file_faults(file, cell_faults(problem, cells.iloc[lost], skipped))
    problem = "dropped readings such as {} in the hour that daylight saving repeats, as their order does not place them"
    for sentence in cell_faults(problem, cells.iloc[lost], ~skipped):
        findings.note(f"{file}: {sentence}.")
    return utc
