"""Open a CSV, Parquet or xlsx file, or a DataFrame, within the limits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from gridse.errors import InputError
from gridse.tables.cells import (
    BLOCK_BYTES,
    TEXT,
    Header,
    NoHeaderError,
    Table,
    TableFile,
    check_bytes,
    file_faults,
)
from gridse.tables.csv_cells import open_csv
from gridse.tables.schema import PLACE_COLUMNS
from gridse.tables.xlsx_cells import open_xlsx

MAX_BYTES = 4 * 2**30
MAX_ROWS = 50_000_000
MAX_CHUNKED_BYTES = 256 * 2**30
MAX_CHUNKED_ROWS = 1_000_000_000
# Text stays in Arrow's memory, as a CSV's does, and needs no Python object for each cell.
_PANDAS_TYPES = {pa.string(): TEXT, pa.large_string(): TEXT}


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame's cells, shared and not copied. Named index levels count as columns."""
    _check_rows(len(frame), "the table", MAX_ROWS)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    numbered = pd.api.types.is_integer_dtype(frame.index.dtype) and frame.index.is_unique and not levels
    cells = frame.reset_index(levels) if levels else frame.copy(deep=False)
    cells.index = frame.index.rename(None) if numbered else pd.RangeIndex(len(frame))
    return Table(cells)


def read_table(path: str | os.PathLike[str], header: Header, *others: Header) -> Table:
    """Read the table that a file holds, under the first header that it has; the name's ending gives the format."""
    try:
        file = _open(Path(path), header, MAX_BYTES, MAX_ROWS)
        (table,) = file.chunks(file.row_count + 1)
    except NoHeaderError:
        with suppress(NoHeaderError):
            if others:
                return read_table(path, *others)
        raise
    return table


def open_table(path: Path, header: Header) -> TableFile:
    """Open a file to read it in chunks, which allows for far more rows than `read_table`."""
    return _open(path, header, MAX_CHUNKED_BYTES, MAX_CHUNKED_ROWS)


def _open(path: Path, header: Header, most_bytes: int, most_rows: int) -> TableFile:
    with file_faults(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a file")
        size_bytes = path.stat().st_size
        ending = next((ending for ending in _OPENERS if path.name.lower().endswith(ending)), None)
        if ending is None:
            raise InputError(f"{path} is not a kind of file that can be read: use {', '.join(_OPENERS)}")
        if size_bytes == 0:
            raise InputError(f"{path} is empty")
        check_bytes(size_bytes, path, most_bytes)
        file = _OPENERS[ending](path, header, most_bytes)
    _check_rows(file.row_count, path, most_rows)
    return file


def _check_rows(count: int, source: object, most: int) -> None:
    if count > most:
        raise InputError(f"{source} has {count:,} rows, more than the limit of {most:,}; split it")


@contextmanager
def _parquet(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    with path.open("rb") as file:
        try:
            # Buffered, since one row group may be the whole file.
            # Labels stay codes of a dictionary, as they were stored, and need not be told apart again.
            labels = [name for name in pyarrow.parquet.read_schema(file).names if name in PLACE_COLUMNS]
            yield pyarrow.parquet.ParquetFile(file, read_dictionary=labels, buffer_size=BLOCK_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged or not a Parquet file ({error})") from error


def _open_parquet(path: Path, _header: Header, _most_bytes: int) -> TableFile:
    with _parquet(path) as parquet:
        return TableFile(path, parquet.metadata.num_rows, partial(_parquet_parts, path))


def _parquet_parts(path: Path, rows: int) -> Iterator[Table]:
    with _parquet(path) as parquet:
        start = 1
        for part in (
            parquet.iter_batches(rows, use_threads=False) if parquet.metadata.num_rows > rows else [parquet.read()]
        ):
            # Without pandas' metadata, a saved index is a column like any other.
            cells = part.to_pandas(ignore_metadata=True, split_blocks=True, types_mapper=_PANDAS_TYPES.get)
            cells.index = pd.RangeIndex(start, start + len(cells))
            start += len(cells)
            yield Table(cells)


_OPENERS = {
    ".csv": open_csv,
    ".csv.gz": open_csv,
    ".tsv": open_csv,
    ".txt": open_csv,
    ".parquet": _open_parquet,
    ".pq": _open_parquet,
    ".xlsx": open_xlsx,
    ".xlsm": open_xlsx,
}
