"""Parsed rows on disk. If they are out of order, DuckDB sorts them within a fixed amount of memory."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from gridse.errors import GridseError
from gridse.tables.faults import first_row
from gridse.tables.local_time import choose_passes
from gridse.tables.parsed import Parsed
from gridse.tables.places import Place
from gridse.tables.quantities import voltage_counts
from gridse.tables.readings import Rows, series_numbers
from gridse.tables.schema import QUANTITIES, std_column

if TYPE_CHECKING:
    import duckdb

MEMORY_LIMIT = "128MB"
_NUMBERS = (*QUANTITIES, *map(std_column, QUANTITIES))
_DAY_NS = 86_400 * 10**9
_TIME = "datetime64[ns]"


def write_part(part: pa.Table, path: Path) -> None:
    """Keep a part of a table in a scratch file, as it lies in memory."""
    with pa.OSFile(os.fsencode(path), "wb") as file, pa.ipc.new_stream(file, part.schema) as writer:
        writer.write_table(part)


def read_part(path: Path) -> pa.Table:
    """What `write_part` kept."""
    # Mapping saves a copy, but Windows cannot delete a file while any array still maps it.
    with (pa.memory_map if os.name == "posix" else pa.OSFile)(os.fsencode(path)) as file:
        return pa.ipc.open_stream(file).read_all()


class RowStore:
    """Takes a table's chunks in the file's order, and gives its usable rows in time order."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder, self._parts = folder, list[Path]()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._places: dict[Place, int] = {}
        self.voltage_counts = voltage_counts(np.zeros(0), np.zeros(0, int), 0)
        self._columns: set[str] = set()
        self._zone: ZoneInfo | None = None
        self.is_by_index = False
        self._is_utc, self._is_sorted, self._last_ns = False, True, np.iinfo(np.int64).min

    @property
    def _db(self) -> "duckdb.DuckDBPyConnection":
        """The rows, moved into DuckDB at the first query. A sound table in time order needs none."""
        if self._connection is None:
            import duckdb  # slow to import, and needed only for long tables

            self._connection = db = duckdb.connect(
                config={
                    "memory_limit": MEMORY_LIMIT,
                    "temp_directory": str(self._folder / "duckdb"),
                    "threads": 1,  # each needs memory of its own
                    "autoinstall_known_extensions": False,
                    "autoload_known_extensions": False,
                }
            )
            db.execute("SET enable_progress_bar = false")
            # `later_ns` and `stamp` are given only in the hour that daylight saving repeats.
            numbers = "".join(f", {name} DOUBLE" for name in _NUMBERS if name in self._columns)
            db.execute(
                "CREATE TABLE readings (number BIGINT, time_ns BIGINT, place INTEGER, measured UTINYINT, "
                f"usable BOOLEAN, later_ns BIGINT, stamp TEXT{numbers})"
            )
            for path in self._parts:
                db.register("chunk", read_part(path)).execute("INSERT INTO readings BY NAME FROM chunk")
                db.unregister("chunk")
                path.unlink()
        return self._connection

    def close(self) -> None:
        """Free the memory and the disk."""
        if self._connection is not None:
            self._connection.close()
        shutil.rmtree(self._folder)

    def add(self, rows: Rows) -> None:
        """Store the next chunk."""
        if not len(rows.place):
            return
        instants, numbered = rows.instants, self._places
        place = np.array([numbered.setdefault(label, len(numbered)) for label in rows.places], np.int32)[rows.place]
        time_ns, usable = instants.first.view(np.int64), rows.usable & ~(np.isnat(instants.first) & instants.is_timed)
        columns = {"number": instants.cells.index.to_numpy(), "time_ns": time_ns, "measured": rows.measured}
        columns |= {"place": place, "usable": usable} | rows.numbers
        if (repeated := instants.first < instants.second).any():
            stamps = np.full(len(repeated), None)
            stamps[repeated] = [str(cell) for cell in instants.cells[repeated]]
            columns |= {"later_ns": pa.array(instants.second.view(np.int64), mask=~repeated), "stamp": stamps}
        self._parts.append(self._folder / f"{len(self._parts)}.arrow")
        write_part(pa.table(columns), self._parts[-1])
        self.voltage_counts = np.pad(self.voltage_counts, ((0, 0), (0, len(numbered) - self.voltage_counts.shape[1])))
        if "vm_pu" in rows.numbers:
            self.voltage_counts += voltage_counts(rows.numbers["vm_pu"], place, len(numbered))
        times_ns = np.append(self._last_ns, time_ns[usable])
        self._is_sorted &= bool((times_ns[1:] >= times_ns[:-1]).all() and not repeated.any())
        self._last_ns, self._is_utc = times_ns[-1], instants.is_utc
        if repeated.any():
            self._zone = instants.zone
        self._columns |= rows.numbers.keys()
        self.is_by_index = rows.is_by_index

    def settle_repeated_hours(self) -> list[str]:
        """Place the rows in each hour that daylight saving repeats, from the days around it, and give the faults."""
        faults: list[str] = []
        while self._zone is not None:
            ((day_ns,),) = self._db.execute("SELECT min(time_ns) FROM readings WHERE later_ns IS NOT NULL").fetchall()
            if day_ns is None:
                break
            day_ns -= day_ns % _DAY_NS
            near = self._db.execute(
                "SELECT number, time_ns, coalesce(later_ns, time_ns) AS later_ns, place, measured, stamp FROM readings "
                "WHERE time_ns >= ? AND time_ns < ? ORDER BY number",
                [day_ns - _DAY_NS, day_ns + 3 * _DAY_NS],
            ).df()
            first, second = (near[name].to_numpy().view(_TIME) for name in ("time_ns", "later_ns"))
            series = series_numbers(near["place"].to_numpy(np.int64), near["measured"].to_numpy(np.int64))
            times, found = choose_passes(first, second, self._zone, series, near.set_index("number")["stamp"])
            faults += found
            chosen = pa.table({"number": near["number"], "time_ns": times.view(np.int64), "known": ~np.isnat(times)})
            self._db.register("chosen", chosen.filter(first < second)).execute(
                "UPDATE readings SET time_ns = chosen.time_ns, later_ns = NULL, usable = usable AND known "
                "FROM chosen WHERE readings.number = chosen.number"
            )
        return sorted(faults, key=first_row)  # the example is to be the file's first, whichever year it is in

    @property
    def places(self) -> tuple[Place, ...]:
        """In the order in which they were met."""
        return tuple(self._places)

    def in_time_order(self, rows: int) -> Iterator[Parsed]:
        """Tables of about so many rows. Each has all the rows of its timestamps."""
        numbers = [name for name in _NUMBERS if name in self._columns]
        places, names = self.places, ["number", "time_ns", "place", *numbers]
        if self._is_sorted and self._connection is None:
            parts = (_usable(read_part(path), names) for path in self._parts)
            batches = (batch for part in parts for batch in part.to_batches())
        else:
            order = "" if self._is_sorted else "ORDER BY time_ns"
            query = f"SELECT {', '.join(names)} FROM readings WHERE usable {order}"
            batches = self._db.sql(query).to_arrow_reader(rows)
        for part in _whole_snapshots(batches):
            times = pd.DatetimeIndex(part["time_ns"].to_numpy().view(_TIME), tz="UTC" if self._is_utc else None)
            columns = {name: part[name].to_numpy() for name in numbers}
            yield Parsed(pd.Index(part["number"].to_numpy()), times, part["place"].to_numpy(), places, columns)


def _usable(part: pa.Table, names: list[str]) -> pa.Table:
    """A chunk of pandapower's measurement table has only the columns of the quantities that it reads."""
    columns = {name: part[name] if name in part.column_names else np.full(len(part), np.nan) for name in names}
    return pa.table(columns) if part["usable"].to_numpy().all() else pa.table(columns).filter(part["usable"])


def _whole_snapshots(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        time_ns = batch["time_ns"].to_numpy()
        # The last timestamp may go on in the next batch.
        if len(batch) and (held[-1]["time_ns"][-1].as_py() if held else time_ns[0]) != time_ns[-1]:
            last = int(time_ns.searchsorted(time_ns[-1]))
            yield pa.Table.from_batches([*held, batch[:last]])
            held = [batch[last:]]
        elif len(batch):
            held.append(batch)
    if held:
        yield pa.Table.from_batches(held)


@contextmanager
def sorting_faults() -> Iterator[None]:
    """Turn DuckDB's errors into those that the caller expects."""
    import duckdb

    try:
        yield
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise GridseError(f"the rows cannot be sorted; is there room in the temporary folder? ({error})") from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # DuckDB's answer to Ctrl-C
            raise KeyboardInterrupt from None
        raise
