"""An export's timestamps as instants, and the length of a meter's intervals."""

import numpy as np
import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.options import MINUTE_NS, SECOND_NS
from gridse.tables.faults import cell_faults
from gridse.tables.labels import distinct_cells, parse_labels
from gridse.tables.local_time import choose_passes, find_zone, passes

COMMON_SPACING_SHARE = 0.05
"""A spacing that is rarer than this is a gap, or comes from a stray reading."""
_DAY = np.timedelta64(24, "h")
_HOUR = np.timedelta64(1, "h")
_SECOND = np.timedelta64(1, "s")


def joined_date_and_time(date: pd.Series, time: pd.Series) -> pd.Series:
    """Two columns as one of text. Each distinct pair is joined once."""
    (date_codes, dates), (time_codes, times) = distinct_cells(date), distinct_cells(parse_labels(time))
    # A spreadsheet stores a date as its midnight, and 24:00 as a whole day.
    days = [str(cell).strip().removesuffix(" 00:00:00") for cell in dates] + [""]
    clocks = ["24:00" if cell in ("1 day, 0:00:00", "1900-01-01 00:00:00") else cell for cell in times] + ["?"]
    codes, pairs = pd.factorize(date_codes % len(days) * len(clocks) + time_codes % len(clocks))
    text_codes, texts = pd.factorize(pd.Index([f"{days[p // len(clocks)]} {clocks[p % len(clocks)]}" for p in pairs]))
    return pd.Series(pd.Categorical.from_codes(text_codes[codes], texts), index=date.index)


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


def steadied(times_ns: np.ndarray) -> tuple[np.ndarray, int | None]:
    """One meter's sorted times without their seconds of jitter, and its step. One time alone has no step."""
    spacings_ns = np.diff(times_ns)
    spacings_ns = spacings_ns[spacings_ns > 0]
    if not len(spacings_ns):
        return times_ns, None
    typical_ns = np.median(spacings_ns)
    if typical_ns > 4 * MINUTE_NS:
        times_ns = _rounded(times_ns, MINUTE_NS)
        # 00:59 and 23:59 stand for the full hour.
        tidy_ns = _rounded(times_ns, 5 * MINUTE_NS)
        if typical_ns > 9 * MINUTE_NS:
            times_ns = np.where(np.abs(tidy_ns - times_ns) <= MINUTE_NS, tidy_ns, times_ns)
    elif typical_ns > 2 * SECOND_NS:
        times_ns = _rounded(times_ns, SECOND_NS)
    spacings_ns = np.diff(times_ns)
    lengths_ns, counts = np.unique(spacings_ns[spacings_ns > 0], return_counts=True)
    # Gaps are multiples of the step, and may outnumber it.
    common_ns = lengths_ns[counts >= min(COMMON_SPACING_SHARE * counts.sum(), counts.max())]
    step_ns = np.gcd.reduce(common_ns)
    return times_ns, int(step_ns if step_ns >= min(common_ns[0], 5 * MINUTE_NS) else lengths_ns[counts.argmax()])


def _rounded(times_ns: np.ndarray, unit_ns: int) -> np.ndarray:
    return (times_ns + unit_ns // 2) // unit_ns * unit_ns
