"""A readings table of any length, checked as a whole and kept on disk in time order."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from gridse.errors import InputError
from gridse.progress import track
from gridse.tables.background import in_background
from gridse.tables.cells import TableFile
from gridse.tables.evidence import Evidence
from gridse.tables.faults import joined_faults
from gridse.tables.numbers import DecimalMark
from gridse.tables.opening import MAX_ROWS
from gridse.tables.parsed import Parsed, channels_of
from gridse.tables.places import Place, place_table
from gridse.tables.quantities import not_in_pu
from gridse.tables.readings import NO_READINGS, parse_rows
from gridse.tables.repeats import Conflicts, merge_repeats
from gridse.tables.row_store import RowStore, read_part, sorting_faults, write_part
from gridse.tables.schema import Channel
from gridse.tables.skew import aligned_parts
from gridse.tables.snapshots import MAX_CELLS, Snapshots, check_cells
from gridse.tables.timestamps import DateOrder
from gridse.tables.writers import finest_times

Item = TypeVar("Item")


@dataclass
class LongReadings:
    """What `parse_readings` gives, as files in a folder."""

    faults: list[str]
    is_by_index: bool
    channels: tuple[Channel, ...] = ()
    finest_times: pd.DatetimeIndex = field(default_factory=lambda: pd.DatetimeIndex([]))
    """The few timestamps that settle how all are written."""
    _places: tuple[Place, ...] = ()
    _is_read: np.ndarray | bool = False
    _parts: dict[Path, int] = field(default_factory=dict)
    """Each file's count of snapshots."""

    def __len__(self) -> int:
        return sum(self._parts.values())

    def sample(self, step: int) -> Snapshots:
        """One snapshot in so many, with those channels that it has."""
        picked, done = [], 0
        for path, length in self._parts.items():
            if -done % step < length:
                part = self._read(path)
                picked.append(part.take(np.flatnonzero(((done + np.arange(length)) % step == 0)[part.snapshots[0]])))
            done += length
        return Snapshots.of(Parsed.joined(picked))

    def blocks(self, most_snapshots: int, description: str) -> Iterator[Snapshots]:
        """All snapshots in time order, under a progress bar."""
        for path in track(list(self._parts), description):
            part = self._read(path)
            starts = part.snapshots[0].searchsorted(np.arange(0, self._parts[path], most_snapshots))
            for start, stop in zip(starts, [*starts[1:], len(part)], strict=True):
                yield Snapshots.of(part.take(slice(start, stop)))

    def add(self, table: Parsed, path: Path) -> None:
        """Keep the next snapshots, whose repeats are merged, in this file."""
        write_part(pa.table({"timestamp": pa.array(table.times), "place": table.place} | table.numbers), path)
        times = table.snapshots[1]
        self._parts[path], self._places, self._is_read = len(times), table.places, table.is_read() | self._is_read
        self.finest_times = finest_times(self.finest_times.append(times) if len(self.finest_times) else times)
        self.channels = channels_of(self._places, self._is_read)[0]

    def _read(self, path: Path) -> Parsed:
        part = read_part(path)
        numbers = {name: part[name].to_numpy() for name in part.column_names[2:]}
        times = pd.DatetimeIndex(part["timestamp"].to_numpy(), tz=part["timestamp"].type.tz)
        return Parsed(pd.RangeIndex(len(part)), times, part["place"].to_numpy(), self._places, numbers)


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
            with in_background(store.add) as add:
                for chunk in _tracked(file.chunks(chunk_rows), chunk_count, "Reading"):
                    rows, found = parse_rows(chunk, date_order, decimal, timezone, evidence)
                    faults = joined_faults(faults + found)
                    if rows is not None:
                        add(rows)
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
    is_off, unit_faults = not_in_pu(store.voltage_counts, place_table(store.places)[0])
    readings, conflicts = LongReadings(faults + unit_faults, store.is_by_index), Conflicts()
    with in_background(readings.add) as add:
        for number, table in enumerate(
            _tracked(aligned_parts(store.in_time_order(chunk_rows)), chunk_count, "Sorting")
        ):
            if unit_faults:
                table.numbers["vm_pu"] = np.where(is_off[table.place], np.nan, table.numbers["vm_pu"])
            add(merge_repeats(table, conflicts), folder / f"{number}.arrow")
    readings.faults += conflicts.faults()
    return readings


def _tracked(items: Iterator[Item], about: int, description: str) -> Iterator[Item]:
    """`track` for items whose count is known only roughly."""
    for _ in track(range(about), description):
        yield from islice(items, 1)
    yield from items
