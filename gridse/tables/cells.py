"""A CSV, Parquet or xlsx file, or a DataFrame, as a table of cells that know their row numbers."""

import csv
import gzip
import io
import os
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from gridse.errors import InputError, listing
from gridse.tables.faults import quoted, row_faults

MAX_BYTES = 4 * 2**30
MAX_ROWS = 50_000_000
MAX_CHUNKED_BYTES = 256 * 2**30
MAX_CHUNKED_ROWS = 1_000_000_000
BLOCK_BYTES = 2**20
HEADER_SEARCH_ROWS = 100
SEPARATORS = (",", ";", "\t", "|")
TEXT = pd.StringDtype("pyarrow")


@dataclass(frozen=True)
class Header:
    """How to tell a table's header from the titles above it."""

    matches: Callable[[Sequence[str]], bool]
    """Is given a row's cells, each passed through `column_name`."""
    description: str
    """Completes "no header row with ..."."""


@dataclass(frozen=True)
class Table:
    """Cells as they were stored, under the header's own text. Names may repeat, and rows may be empty."""

    cells: pd.DataFrame
    """Indexed by row number: as a spreadsheet shows it, from 1 in Parquet, and a DataFrame's own."""
    faults: tuple[str, ...] = ()
    """These name the rows that could not be split into cells, and so were left out."""
    separator: str | None = None
    is_continued: bool = False
    """Whether this is a chunk with rows above it."""


@dataclass(frozen=True)
class TableFile:
    """A file that is within the limits, and can be read any number of times."""

    path: Path
    row_count: int
    """At most; 0 for a workbook, which is always read whole."""
    _parts: Callable[[int], Iterator[Table]]

    def chunks(self, rows: int) -> Iterator[Table]:
        """The table in one or more chunks of about so many rows."""
        is_continued = False
        with _file_faults(self.path):
            for part in self._parts(rows):
                yield replace(part, is_continued=is_continued)
                is_continued |= len(part.cells) > 0


def column_name(text: object) -> str:
    """A header cell in one spelling: `P (MW)` becomes `p_mw`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(text)).casefold()).strip("_")


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame's cells, shared and not copied. Named index levels count as columns."""
    _check_rows(len(frame), "the table", MAX_ROWS)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    numbered = pd.api.types.is_integer_dtype(frame.index.dtype) and frame.index.is_unique and not levels
    cells = frame.reset_index(levels) if levels else frame.copy(deep=False)
    cells.index = frame.index.rename(None) if numbered else pd.RangeIndex(len(frame))
    return Table(cells)


def read_table(path: str | os.PathLike[str], header: Header) -> Table:
    """Read the table that a file holds; the name's ending gives the format."""
    file = _open(Path(path), header, MAX_BYTES, MAX_ROWS)
    (table,) = file.chunks(file.row_count + 1)
    return table


def open_table(path: Path, header: Header) -> TableFile:
    """Open a file to read it in chunks, which allows for far more rows than `read_table`."""
    return _open(path, header, MAX_CHUNKED_BYTES, MAX_CHUNKED_ROWS)


def _open(path: Path, header: Header, most_bytes: int, most_rows: int) -> TableFile:
    with _file_faults(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a file")
        size_bytes = path.stat().st_size
        ending = next((ending for ending in _OPENERS if path.name.lower().endswith(ending)), None)
        if ending is None:
            raise InputError(f"{path} is not a kind of file that can be read: use {', '.join(_OPENERS)}")
        if size_bytes == 0:
            raise InputError(f"{path} is empty")
        _check_bytes(size_bytes, path, most_bytes)
        file = _OPENERS[ending](path, header, most_bytes)
    _check_rows(file.row_count, path, most_rows)
    return file


@contextmanager
def _file_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error


def _check_bytes(size_bytes: int, path: Path, most: int) -> None:
    if size_bytes > most:
        raise InputError(f"{path} holds {size_bytes:,} bytes, more than the limit of {most:,}; split it")


def _check_rows(count: int, source: object, most: int) -> None:
    if count > most:
        raise InputError(f"{source} has {count:,} rows, more than the limit of {most:,}; split it")


def _find_header(rows: Iterable[Sequence[object]], header: Header) -> tuple[int, list[str]] | None:
    """The header's row number and cells. Leaves an iterator at the row below."""
    for number, row in enumerate(islice(rows, HEADER_SEARCH_ROWS), start=1):
        names = ["" if cell is None else str(cell).strip() for cell in row]
        if header.matches([column_name(name) for name in names]):
            return number, names
    return None


def _no_header(path: Path, header: Header, lines: Iterable[str]) -> InputError:
    first = next((line for line in lines if column_name(line)), None)
    if first is None:
        return InputError(f"{path} is empty")
    return InputError(f"{path} has no header row with {header.description}; it starts with {quoted(first)}")


@contextmanager
def _parquet(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    with path.open("rb") as file:
        try:
            # Buffered, since one row group may be the whole file.
            yield pyarrow.parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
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
            cells = part.to_pandas(ignore_metadata=True)
            cells.index = pd.RangeIndex(start, start + len(cells))
            start += len(cells)
            yield Table(cells)


def _open_csv(path: Path, header: Header, most_bytes: int) -> TableFile:
    is_packed = path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if is_packed else path.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig") as file:
            head = last = file.read(2**20)
            line_count = head.count("\n")
            while text := file.read(2**20):
                line_count, last = line_count + text.count("\n"), text
                _check_bytes(raw.tell(), path, most_bytes)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or not a gzip file ({error})") from error
    for separator in SEPARATORS:
        if found := _find_header(_split(head, separator), header):
            parts = partial(_csv_parts, path, "gzip" if is_packed else None, separator, *found)
            return TableFile(path, line_count + (not last.endswith("\n")), parts)
    raise _no_header(path, header, head.splitlines())


def _split(text: str, separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    except csv.Error:  # an endless cell: the caller reports the row or header that it lacks
        yield [text]


def _csv_parts(
    path: Path, compression: str | None, separator: str, header_row: int, names: list[str], rows: int
) -> Iterator[Table]:
    uneven: dict[int, list[str]] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number] = next(_split(row.text, separator))
        return "skip"

    schema = pa.schema((str(position), pa.large_string()) for position in range(len(names)))
    batches: list[pa.RecordBatch] = []
    done = held = 0

    def take() -> Table:
        nonlocal done, held
        # Arrow may have gone ahead, and set aside rows that lie below the batches at hand.
        span = np.arange(done + 1, done + held + len(uneven) + 2)
        numbers = span[~np.isin(span, list(uneven))]
        done = int(numbers[held]) - 1
        cells = pa.Table.from_batches(batches, schema).to_pandas(types_mapper=lambda _: TEXT)
        cells.index, held = pd.Index(numbers[:held]), 0
        batches.clear()
        mine = {number: uneven.pop(number) for number in list(uneven) if number <= done}
        return _csv_table(cells, mine, separator, header_row, names)

    with pa.input_stream(path, compression=compression) as file:
        try:
            for batch in pyarrow.csv.open_csv(
                file,
                # Arrow numbers the uneven rows only when it runs on one thread.
                pyarrow.csv.ReadOptions(column_names=schema.names, use_threads=False, block_size=BLOCK_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True),
            ):
                batches.append(batch)
                held += len(batch)
                if held + len(uneven) >= rows:
                    yield take()
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{path} cannot be split into cells; look for a quote that is not closed, "
                f"from row {done + held + len(uneven) + 1}"
            ) from error
    if batches or uneven or not done:
        yield take()


def _csv_table(
    cells: pd.DataFrame, uneven: dict[int, list[str]], separator: str, header_row: int, names: list[str]
) -> Table:
    cells = cells.iloc[cells.index.searchsorted(header_row, side="right") :]
    below = {number: row for number, row in uneven.items() if number > header_row and "".join(row).strip()}
    cells, faults = _with_uneven_rows(cells, below, names)
    swallowed = np.any([_holds_a_row(column, separator, len(names)) for _, column in cells.items()], axis=0)
    if swallowed.any():
        faults += row_faults("a quote is not closed", cells.index, swallowed)
        cells = cells[~swallowed]
    cells.columns = names
    return Table(_without_repeated_headers(cells), tuple(faults), separator)


def _holds_a_row(cells: pd.Series, separator: str, width: int) -> np.ndarray:
    """An open quote takes the rows below into its cell, which would go unseen in a column that is not used."""
    # A search of the raw bytes is far quicker than one of each cell, and seldom finds anything.
    texts = (bytes(chunk.buffers()[2] or b"") for chunk in pa.table({"cells": cells})[0].chunks)
    if not any(b"\n" in text or b"\r" in text for text in texts):
        return np.zeros(len(cells), dtype=bool)
    holds = cells.str.contains("[\r\n]") & (cells.str.count(re.escape(separator)) >= width - 1)
    return holds.to_numpy(bool, na_value=False)


def _with_uneven_rows(
    cells: pd.DataFrame, uneven: dict[int, list[str]], names: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Put back rows that differ from the header only by trailing separators. In others, cells may have shifted."""
    named = max(position for position, name in enumerate(names) if name) + 1
    numbers = pd.Index(list(uneven), dtype=int)
    short = np.array([len(row) < named for row in uneven.values()], dtype=bool)
    long = np.array([bool("".join(row[named:]).strip()) for row in uneven.values()], dtype=bool)
    faults = row_faults(f"fewer cells than the header's {named} (cut short, or a quote not closed?)", numbers, short)
    faults += row_faults(f"more cells than the header's {named} (a separator inside a value?)", numbers, long)
    fitting = {number: uneven[number][:named] for number in numbers[~short & ~long]}
    if fitting:
        rest = pd.DataFrame(list(fitting.values()), index=list(fitting), columns=cells.columns[:named])
        cells = pd.concat([cells, rest.reindex(columns=cells.columns).astype(TEXT)]).sort_index()
    return cells, faults


def _without_repeated_headers(cells: pd.DataFrame) -> pd.DataFrame:
    """Files joined end to end repeat their header."""
    repeated = np.ones(len(cells), dtype=bool)
    for position, name in enumerate(cells.columns):
        if name and repeated.any():
            repeated &= cells.iloc[:, position].str.strip("\ufeff ").eq(name).to_numpy(bool, na_value=False)
    return cells[~repeated] if repeated.any() else cells


def _open_xlsx(path: Path, header: Header, _most_bytes: int) -> TableFile:
    return TableFile(path, 0, lambda _: iter([_read_xlsx(path, header)]))


def _read_xlsx(path: Path, header: Header) -> Table:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which do not touch the values
        try:
            _check_bytes(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), path, MAX_BYTES)
            return _read_workbook(file, path, header)
        except InputError:
            raise
        except Exception as error:  # openpyxl has no error type of its own: a damaged part can raise anything
            raise InputError(f"{path} is damaged, locked by a password or not an xlsx workbook ({error})") from error


def _read_workbook(file: io.BufferedReader, path: Path, header: Header) -> Table:
    import openpyxl  # slow to import, and seldom needed

    sheets = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
    tables = {}
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers state too small a range, which would hide rows
        rows = sheet.iter_rows(values_only=True)
        if found := _find_header(rows, header):
            tables[sheet.title] = (*found, rows)
    if not tables:
        tops = (row for sheet in sheets for row in islice(sheet.values, HEADER_SEARCH_ROWS))
        raise _no_header(path, header, (", ".join(str(cell) for cell in row if cell is not None) for row in tops))
    if len(tables) > 1:
        raise InputError(f"{path} has such a table on several sheets ({listing(tables)}); keep or join them on one")
    ((header_row, names, rows),) = tables.values()
    padding = (None,) * len(names)
    cells = pd.DataFrame([(*row, *padding)[: len(names)] for row in rows], columns=names, dtype=object)
    cells.index += header_row + 1
    return Table(cells)


_OPENERS = {
    ".csv": _open_csv,
    ".csv.gz": _open_csv,
    ".tsv": _open_csv,
    ".txt": _open_csv,
    ".parquet": _open_parquet,
    ".pq": _open_parquet,
    ".xlsx": _open_xlsx,
    ".xlsm": _open_xlsx,
}
