"""A readings table of any length, checked as a whole and kept on disk in time order."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.progress import track
from gridse.tables.cells import TableFile
from gridse.tables.evidence import Evidence
from gridse.tables.faults import joined_faults
from gridse.tables.numbers import DecimalMark
from gridse.tables.opening import MAX_ROWS
from gridse.tables.places import place_numbers
from gridse.tables.readings import NO_READINGS, parse_rows
from gridse.tables.repeats import Conflicts, merge_repeats
from gridse.tables.row_store import RowStore, sorting_faults
from gridse.tables.schema import PLACE_COLUMNS, QUANTITIES, Channel
from gridse.tables.snapshots import MAX_CELLS, Snapshots, channel_order, check_cells
from gridse.tables.timestamps import DateOrder
from gridse.tables.writers import finest_times

Item = TypeVar("Item")


@dataclass
class LongReadings:
    """What `parse_readings` gives, as files in a folder."""

    faults: list[str]
    channels: tuple[Channel, ...] = ()
    finest_times: pd.DatetimeIndex = field(default_factory=lambda: pd.DatetimeIndex([]))
    """The few timestamps that settle how all are written."""
    _parts: dict[Path, int] = field(default_factory=dict)
    """Each file's count of snapshots."""

    def __len__(self) -> int:
        return sum(self._parts.values())

    def sample(self, step: int) -> Snapshots:
        """One snapshot in so many, with those channels that it has."""
        picked, done = [], 0
        for path, length in self._parts.items():
            if -done % step < length:
                table = pd.read_feather(path, use_threads=False)
                picked.append(table[(done + _snapshot_numbers(table)) % step == 0])
            done += length
        return Snapshots.from_table(pd.concat(picked))

    def blocks(self, most_snapshots: int, description: str) -> Iterator[Snapshots]:
        """All snapshots in time order, under a progress bar."""
        for path in track(list(self._parts), description):
            table = pd.read_feather(path, use_threads=False)
            starts = _snapshot_numbers(table).searchsorted(np.arange(0, self._parts[path], most_snapshots))
            for start, stop in zip(starts, [*starts[1:], len(table)], strict=True):
                yield Snapshots.from_table(table.iloc[start:stop])

    def add(self, table: pd.DataFrame, path: Path) -> None:
        """Keep the next snapshots, whose repeats are merged, in this file."""
        table.reset_index(drop=True).to_feather(path, compression="uncompressed")
        times = pd.DatetimeIndex(table["timestamp"].unique())
        self._parts[path] = len(times)
        self.finest_times = finest_times(self.finest_times.append(times) if len(self.finest_times) else times)
        quantities = [name for name in QUANTITIES if name in table]
        is_read = table[quantities].notna().groupby(place := place_numbers(table)).any()
        places = table[list(PLACE_COLUMNS)].iloc[np.unique(place, return_index=True)[1]].astype(object)
        labels = places.where(places.notna(), None).to_numpy()
        found = {Channel(quantities[column], *labels[row]) for row, column in np.argwhere(is_read.to_numpy())}
        self.channels = tuple(sorted(found.union(self.channels), key=channel_order))


def read_long_readings(
    file: TableFile,
    folder: Path,
    chunk_rows: int,
    *,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> LongReadings:
    """Parse, sort and merge a table in an empty scratch folder. As in `parse_readings`, a reading must be usable."""
    chunk_count = -(-file.row_count // chunk_rows)
    evidence = Evidence()
    while True:
        with sorting_faults(), closing(RowStore(folder / "sorting")) as store:
            faults: list[str] = []
            for chunk in _tracked(file.chunks(chunk_rows), chunk_count, "Reading"):
                rows, found = parse_rows(chunk, date_order, decimal, timezone, evidence)
                faults = joined_faults(faults + found)
                if rows is not None:
                    store.add(rows)
            if (revised := evidence.revised()) is None:
                readings = _merged(store, faults, folder, chunk_rows, chunk_count)
                break
        evidence = revised
    prefix = f"{file.path.name}: "
    if not readings.channels:
        raise InputError(*(prefix + fault for fault in readings.faults or [NO_READINGS]))
    check_cells(len(readings), len(readings.channels), MAX_CELLS * max(MAX_ROWS, file.row_count) // MAX_ROWS)
    readings.faults = [prefix + fault for fault in readings.faults]
    return readings


def _merged(store: RowStore, faults: list[str], folder: Path, chunk_rows: int, chunk_count: int) -> LongReadings:
    faults = joined_faults(faults + store.settle_repeated_hours())
    off_buses, unit_faults = store.buses_not_in_pu()
    readings, conflicts = LongReadings(faults + unit_faults), Conflicts()
    for number, table in enumerate(_tracked(store.in_time_order(chunk_rows), chunk_count, "Sorting")):
        if unit_faults:
            table.loc[table["bus"].isin(off_buses), "vm_pu"] = np.nan
        readings.add(merge_repeats(table, place_numbers(table), conflicts), folder / f"{number}.feather")
    readings.faults += conflicts.faults()
    return readings


def _snapshot_numbers(table: pd.DataFrame) -> np.ndarray:
    return pd.factorize(table["timestamp"], use_na_sentinel=False)[0]


def _tracked(items: Iterator[Item], about: int, description: str) -> Iterator[Item]:
    """`track` for items whose count is known only roughly."""
    for _ in track(range(about), description):
        yield from islice(items, 1)
    yield from items
