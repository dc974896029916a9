"""One feeder's readings, states and notes, in an SQLite file. What is committed has reached the disk."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gridse.errors import InputError
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots

FORMAT_VERSION = 1
READING = np.dtype([("column", "<i4"), ("value", "<f8"), ("std", "<f8")])
# The exclusive lock keeps a second service out, and the system lets go of it when a process is killed.
SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
PRAGMA cache_size = -256; PRAGMA journal_size_limit = 8000000;
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, json TEXT);
CREATE TABLE IF NOT EXISTS channels (number INTEGER PRIMARY KEY, quantity TEXT, bus TEXT, line TEXT, side, phase);
CREATE TABLE IF NOT EXISTS snapshots (time_ns INTEGER PRIMARY KEY, count INTEGER, arrived_s REAL, is_closed INTEGER);
CREATE TABLE IF NOT EXISTS pieces (time_ns INTEGER REFERENCES snapshots ON DELETE CASCADE, readings BLOB);
CREATE TABLE IF NOT EXISTS states (time_ns INTEGER PRIMARY KEY REFERENCES snapshots ON DELETE CASCADE, arrow BLOB);
CREATE INDEX IF NOT EXISTS by_time ON pieces (time_ns);
CREATE INDEX IF NOT EXISTS by_closing ON snapshots (is_closed, time_ns);
"""
# A snapshot with a wrong timestamp may never close. A week is longer than any wait.
MOST_OPEN_S = 7 * 86_400


class Waiting(NamedTuple):
    """A snapshot that has not closed."""

    time_ns: int
    readings: int
    arrived_s: float
    """The Unix time at which its last new reading came."""


class Store:
    """For one thread at a time. Times are nanoseconds since 1970, in UTC or else on the feeder's own clock."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=2, check_same_thread=False)
        try:
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                self._db.close()
                raise InputError(f"{path} has format version {version}, which is newer than this gridse; upgrade it")
            self._db.executescript(f"{SCHEMA} PRAGMA user_version = {FORMAT_VERSION};")
        except sqlite3.Error as error:
            self._db.close()
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise InputError(f"{path}: {'another service is using it' if is_busy else error}") from error
        self._read_channels()

    def _read_channels(self) -> None:
        rows = self._db.execute("SELECT * FROM channels ORDER BY number")
        self.columns = {Channel(*row[1:]): row[0] for row in rows}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written within it is kept, or none."""
        try:
            with self._db:
                yield
        except sqlite3.Error:
            self._read_channels()
            raise

    def note(self, name: str, default: Any = None) -> Any:
        """What `set_note` kept under a name."""
        row = self._db.execute("SELECT json FROM notes WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else default

    def set_note(self, name: str, value: object) -> None:
        """Keep anything that JSON can hold."""
        self._db.execute("REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])

    def numbers(self, channels: Sequence[Channel]) -> np.ndarray:
        """The column of each channel. One that is new gets the next."""
        for channel in channels:
            if channel not in self.columns:
                self._db.execute("INSERT INTO channels VALUES (?, ?, ?, ?, ?, ?)", [len(self.columns), *channel])
                self.columns[channel] = len(self.columns)
        return np.array([self.columns[channel] for channel in channels], dtype=int)

    def add(self, time_ns: int, readings: np.ndarray, now_s: float) -> None:
        """Keep some records of the type `READING`, which that snapshot does not have yet."""
        self._db.execute(
            "INSERT INTO snapshots VALUES (:time, :count, :now, 0) "
            "ON CONFLICT DO UPDATE SET count = count + :count, arrived_s = :now",
            {"time": time_ns, "count": len(readings), "now": now_s},
        )
        self._db.execute("INSERT INTO pieces VALUES (?, ?)", [time_ns, readings.tobytes()])

    def arrays(self, times_ns: Sequence[int]) -> np.ndarray:
        """Values and deviations, shape (2, snapshots, columns), with NaN where there is none."""
        both = np.full((2, len(times_ns), len(self.columns)), np.nan)
        for row, time_ns in enumerate(times_ns):
            pieces = self._db.execute("SELECT readings FROM pieces WHERE time_ns = ?", [time_ns])
            read = np.frombuffer(b"".join(piece for (piece,) in pieces), READING)
            both[0, row, read["column"]], both[1, row, read["column"]] = read["value"], read["std"]
        return both

    def snapshots(self, times_ns: Sequence[int]) -> Snapshots:
        """The readings at these times, with every channel that the store has met."""
        times = pd.DatetimeIndex(np.array(times_ns, "M8[ns]"), tz="UTC" if self.note("is_utc") else None)
        return Snapshots(times, tuple(self.columns), *self.arrays(times_ns))

    def closed(self, count: int, until_ns: int) -> list[int]:
        """The times of the last so many closed snapshots up to a time, in order."""
        query = "SELECT time_ns FROM snapshots WHERE is_closed = 1 AND time_ns <= ? ORDER BY time_ns DESC LIMIT ?"
        return [time_ns for (time_ns,) in self._db.execute(query, [until_ns, count])][::-1]

    def waiting(self, after_ns: int, before_ns: int, least_readings: float) -> list[Waiting]:
        """The first three snapshots between two times that are open and have so many readings."""
        query = (
            "SELECT time_ns, count, arrived_s FROM snapshots "
            "WHERE is_closed = 0 AND time_ns > ? AND time_ns < ? AND count >= ? ORDER BY time_ns LIMIT 3"
        )
        return [Waiting(*row) for row in self._db.execute(query, [after_ns, before_ns, least_readings])]

    def close_snapshot(self, time_ns: int, states: pd.DataFrame | None) -> None:
        """Mark it as closed for good, and keep its states if it has any."""
        self._db.execute("UPDATE snapshots SET is_closed = 1 WHERE time_ns = ?", [time_ns])
        if states is not None:
            table, sink = pa.Table.from_pandas(states, nthreads=1).replace_schema_metadata(), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            self._db.execute("INSERT INTO states VALUES (?, ?)", [time_ns, sink.getvalue().to_pybytes()])

    def states(self, time_ns: int) -> pd.DataFrame | None:
        """Those that were published for a time, while they are kept."""
        row = self._db.execute("SELECT arrow FROM states WHERE time_ns = ?", [time_ns]).fetchone()
        return pa.ipc.open_stream(row[0]).read_pandas() if row else None

    def prune(self, keep: int, until_ns: int, now_s: float) -> None:
        """Drop what lies before the last `keep` closed snapshots up to a time, and what has been open for too long."""
        with self.transaction():
            if len(kept := self.closed(keep, until_ns)) == keep:
                self._db.execute("DELETE FROM snapshots WHERE time_ns < ?", [kept[0]])
            self._db.execute("DELETE FROM snapshots WHERE is_closed = 0 AND arrived_s < ?", [now_s - MOST_OPEN_S])
        self._db.execute("PRAGMA wal_checkpoint").fetchall()  # now, so that no commit of states has to do it

    def close(self) -> None:
        """Let go of the file."""
        self._db.close()
