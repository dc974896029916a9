"""Meters whose clocks are seconds apart, and whose readings are therefore of one snapshot."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from gridse.tables.places import place_numbers
from gridse.tables.schema import QUANTITIES
from gridse.tables.snapshots import snapshot_numbers

# A round of readings has no pause as long as the first, which leaves room between readings a minute apart, and is over
# within the second, which is short against a quarter of an hour.
LONGEST_PAUSE, LONGEST_ROUND = pd.Timedelta(seconds=45), pd.Timedelta(minutes=3)


def aligned(table: pd.DataFrame, place: np.ndarray) -> pd.DataFrame:
    """One timestamp for each round in which no channel is read at two times. A faster table is left as it is."""
    instant, times = snapshot_numbers(table)
    if times.hasnans or (is_first := _begins_round(times)).all():
        return table
    rounds, first, last = is_first.cumsum() - 1, times[is_first], times[np.roll(is_first, -1)]
    is_joined = np.asarray((last > first) & (last - first <= LONGEST_ROUND))
    for name in table.columns.intersection(QUANTITIES):
        rows = np.flatnonzero(table[name].notna().to_numpy() & is_joined[rounds[instant]])
        read = pd.DataFrame({"round": rounds[instant[rows]], "place": place[rows], "instant": instant[rows]})
        read = read.drop_duplicates()
        is_joined[read["round"][read.duplicated(["round", "place"])]] = False
    labels = first
    for unit in ("min", "15min"):  # the roundest time that the clocks can have meant
        meant = (first + (last - first) / 2).round(unit)
        labels = meant.where((meant > first - LONGEST_PAUSE / 2) & (meant < last + LONGEST_PAUSE / 2), labels)
    return table.assign(timestamp=labels[rounds].where(is_joined[rounds], times)[instant])


def aligned_parts(parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The same for a table that comes in parts, in time order."""
    table = None
    for part in parts:
        if table is not None:
            times = snapshot_numbers(table)[1]
            start = times[_begins_round(times)][-1]
            if part["timestamp"].iloc[0] - times[-1] <= LONGEST_PAUSE and times[-1] - start <= LONGEST_ROUND:
                table, part = table[table["timestamp"] < start], pd.concat([table[table["timestamp"] >= start], part])
            if len(table):
                yield aligned(table, place_numbers(table))
        table = part
    if table is not None:
        yield aligned(table, place_numbers(table))


def _begins_round(times: pd.DatetimeIndex) -> np.ndarray:
    return np.append(True, times[1:] - times[:-1] > LONGEST_PAUSE)
