"""Meters whose clocks are seconds apart, and whose readings are therefore of one snapshot."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.tables.parsed import Parsed
from gridse.tables.schema import QUANTITIES

# A round of readings has no pause as long as the first, which leaves room between readings a minute apart, and is over
# within the second, which is short against a quarter of an hour.
LONGEST_PAUSE, LONGEST_ROUND = pd.Timedelta(seconds=45), pd.Timedelta(minutes=3)


def aligned(table: Parsed) -> Parsed:
    """One timestamp for each round in which no channel is read at two times. A faster table is left as it is."""
    instant, times = table.snapshots
    if times.hasnans or (is_first := _begins_round(times)).all():
        return table
    rounds, first, last = is_first.cumsum() - 1, times[is_first], times[np.roll(is_first, -1)]
    is_joined = np.asarray((last > first) & (last - first <= LONGEST_ROUND))
    for name in table.numbers.keys() & QUANTITIES:
        rows = np.flatnonzero(~np.isnan(table.numbers[name]) & is_joined[rounds[instant]])
        read = pd.DataFrame({"round": rounds[instant[rows]], "place": table.place[rows], "instant": instant[rows]})
        read = read.drop_duplicates()
        is_joined[read["round"][read.duplicated(["round", "place"])]] = False
    labels = first
    for unit in ("min", "15min"):  # the roundest time that the clocks can have meant
        meant = (first + (last - first) / 2).round(unit)
        labels = meant.where((meant > first - LONGEST_PAUSE / 2) & (meant < last + LONGEST_PAUSE / 2), labels)
    return replace(table, times=labels[rounds].where(is_joined[rounds], times)[instant])


def aligned_parts(parts: Iterable[Parsed]) -> Iterator[Parsed]:
    """The same for a table that comes in parts, in time order."""
    table = None
    for part in parts:
        if table is not None:
            times = table.snapshots[1]
            start = times[_begins_round(times)][-1]
            if part.times[0] - times[-1] <= LONGEST_PAUSE and times[-1] - start <= LONGEST_ROUND:
                table, part = table.take(table.times < start), Parsed.joined([table.take(table.times >= start), part])
            if len(table):
                yield aligned(table)
        table = part
    if table is not None:
        yield aligned(table)


def _begins_round(times: pd.DatetimeIndex) -> np.ndarray:
    return np.append(True, np.diff(times.values) > LONGEST_PAUSE.to_timedelta64())
