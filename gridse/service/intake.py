"""From a request, a message or a file to snapshots, with the faults of the rows that were left out."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gridse.errors import InputError
from gridse.service.rules import Rules
from gridse.tables.cells import Table
from gridse.tables.columns import HEADER
from gridse.tables.faults import RowFault
from gridse.tables.opening import frame_table, read_table
from gridse.tables.readings import NO_READINGS, parse_table
from gridse.tables.snapshots import Snapshots, check_cells

# Timestamps times channels: 300 MB of arrays, which a full table of the largest size stays well within.
MOST_CELLS = 20_000_000


class Piece(NamedTuple):
    """Some readings that came together."""

    readings: Snapshots
    faults: tuple[str, ...] = ()
    bad_rows: int = 0


def check_size(size_bytes: int, rules: Rules) -> None:
    """Refuse a request, a message or a file that is too large."""
    if size_bytes > rules.most_bytes:
        raise InputError(f"the readings are over the limit of {rules.most_bytes:,} bytes; send them in parts")


def is_in_doubt(faults: list[str]) -> bool:
    """Whether a table's faults put all of it in doubt, as an unknown order of day and month does."""
    return any(words in fault for fault in faults for words in ("--date-order", "--decimal", " appears "))


def from_bytes(body: bytes, rules: Rules) -> Piece:
    """CSV, or JSON as one row or a list of rows."""
    check_size(len(body), rules)
    if body.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"[", b"{")):
        return _piece(_json_table(body), rules)
    with tempfile.TemporaryDirectory(prefix="gridse-") as folder:
        path = Path(folder, "readings.csv")
        path.write_bytes(body)
        try:
            return from_file(path, rules)
        except InputError as error:
            raise InputError(*(fault.replace(str(path), "the table") for fault in error.faults)) from error


def from_file(path: Path, rules: Rules) -> Piece:
    """A readings table in any of its formats, or JSON."""
    check_size(path.stat().st_size, rules)
    return _piece(_json_table(path.read_bytes()) if path.suffix.lower() == ".json" else read_table(path, HEADER), rules)


def _json_table(body: bytes) -> Table:
    try:
        rows = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the readings are not valid JSON: {error}") from error
    rows = [rows] if isinstance(rows, dict) else rows
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError("JSON readings must be a list of rows, each an object with a key for each column")
    if any(isinstance(cell, list | dict) for row in rows for cell in row.values()):
        raise InputError("a row of JSON readings must hold only text, numbers and null")
    if not rows:
        raise InputError(NO_READINGS)
    check_cells(len(rows), len({name for row in rows for name in row}), MOST_CELLS)
    return frame_table(pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1), dtype=object))


def _piece(table: Table, rules: Rules) -> Piece:
    parsed, faults = parse_table(table, **rules.spelling)
    if parsed is None or not parsed.is_read().any() or is_in_doubt(faults):
        raise InputError(*faults or [NO_READINGS])
    if parsed.times.hasnans:
        raise InputError("live readings need a timestamp column, with the time at which each was measured")
    check_cells(len(parsed.snapshots[1]), int(parsed.is_read().sum()), MOST_CELLS)
    bad_rows = sum(fault.row_count if isinstance(fault, RowFault) else 1 for fault in faults)
    return Piece(Snapshots.of(parsed), tuple(map(str, faults)), bad_rows)
