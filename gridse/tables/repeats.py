"""One row for each timestamp and place."""

import numpy as np
import pandas as pd

from gridse.tables.faults import joined_faults, row_faults
from gridse.tables.local_time import could_be_repeated_hour
from gridse.tables.parsed import Parsed
from gridse.tables.schema import PLACE_COLUMNS, Channel

SAME_WITHIN = 1e-12
"""Relative. Spreadsheets keep 15 digits, and kW become MW with a rounding error."""


class Conflicts:
    """The faults of repeats that conflict, gathered from a table's parts in time order."""

    def __init__(self) -> None:
        self._faults: list[str] = []
        self._undecided: list[pd.DataFrame] = []

    def add(self, rows: pd.DataFrame) -> None:
        """Note the rows that conflict in the next part."""
        rows = pd.concat([*self._undecided, rows])
        times = pd.DatetimeIndex(rows["timestamp"])
        # Whether daylight saving is to blame shows only once the day is over.
        last_day = times.normalize() == times.normalize()[-1]
        waits = last_day & could_be_repeated_hour(times[last_day]).all()
        self._faults = joined_faults(self._faults + _conflict_faults(rows[~waits]))
        self._undecided = [rows[waits]] if waits.any() else []

    def faults(self) -> list[str]:
        """Of all parts so far."""
        return joined_faults(self._faults + [fault for rows in self._undecided for fault in _conflict_faults(rows)])


def merge_repeats(table: Parsed, conflicts: Conflicts) -> Parsed:
    """Sort by timestamp and place number, and join the rows that share both. Values that conflict are blanked."""
    key = table.snapshots[0] * len(table.places) + table.place
    if (key[1:] > key[:-1]).all():
        return table
    order = np.argsort(key, kind="stable")
    table, starts = table.take(order), np.diff(key[order], prepend=-1) > 0
    if starts.all():
        return table
    merged = table.take(starts)
    conflict = np.zeros(len(merged), dtype=bool)
    for name, values in table.numbers.items():
        merged.numbers[name], differs = agreed(values, starts, SAME_WITHIN)
        conflict |= differs
    if conflict.any():
        rows = table.take(conflict[np.cumsum(starts) - 1])
        rows = rows.take(np.lexsort((rows.rows, rows.times.asi8)))  # the example is then the file's first
        conflicts.add(rows.frame().set_axis(rows.rows))
    return merged


def agreed(values: np.ndarray, starts: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    """The value of each run of repeats, or NaN, and whether they conflict. `starts` marks each run's first."""
    # The extremes do not depend on the order of the rows, as the first value would.
    low, high = (extreme.reduceat(values, np.flatnonzero(starts)) for extreme in (np.fmin, np.fmax))
    differs = ~np.isclose(low, high, rtol=within, atol=0, equal_nan=True)
    return np.where(differs, np.nan, low), differs


def _conflict_faults(rows: pd.DataFrame) -> list[str]:
    times = pd.DatetimeIndex(rows["timestamp"])
    untimed = times.isna()
    # If the rest of that day conflicts too, the cause lies elsewhere.
    repeated_hour = could_be_repeated_hour(times)
    repeated_hour &= ~times.normalize().isin(times[~repeated_hour].normalize())
    faults = []
    for where, advice in (
        (untimed, "; without a timestamp column, the table is one snapshot"),
        (repeated_hour, "; daylight saving probably repeats that hour, so pass --timezone ZONE"),
        (~untimed & ~repeated_hour, ""),
    ):
        if where.any():
            first = rows.iloc[where.argmax()]
            place = Channel("", **first.reindex(PLACE_COLUMNS).dropna()).place
            example = place if untimed.any() else f"{place} at {first['timestamp']}"
            faults += row_faults(f"conflicting repeats, first for {{}}{advice}", rows.index, where, example)
    return faults
