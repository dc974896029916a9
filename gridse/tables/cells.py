"""A CSV, Parquet or xlsx file, or a DataFrame, as a table of cells that know their row numbers."""

import csv
import io
import os
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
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


def column_name(text: object) -> str:
    """A header cell in one spelling: `P (MW)` becomes `p_mw`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(text)).casefold()).strip("_")


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame's cells, shared and not copied. Named index levels count as columns."""
    _check_rows(len(frame), "the table")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    numbered = pd.api.types.is_integer_dtype(frame.index.dtype) and frame.index.is_unique and not levels
    cells = frame.reset_index(levels) if levels else frame.copy(deep=False)
    cells.index = frame.index.rename(None) if numbered else pd.RangeIndex(len(frame))
    return Table(cells)


def read_table(path: str | os.PathLike[str], header: Header) -> Table:
    """Read the table that a file holds; the name's ending gives the format."""
    path = Path(path)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a file")
        size_bytes = path.stat().st_size
        if path.suffix.lower() not in _READERS:
            raise InputError(f"{path} is not a kind of file that can be read: use {', '.join(_READERS)}")
        if size_bytes == 0:
            raise InputError(f"{path} is empty")
        _check_bytes(size_bytes, path)
        return _READERS[path.suffix.lower()](path, header)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error


def _check_bytes(size_bytes: int, path: Path) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{path} holds {size_bytes:,} bytes, more than the limit of {MAX_BYTES:,}; split it")


def _check_rows(count: int, source: object) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{source} has {count:,} rows, more than the limit of {MAX_ROWS:,}; split it")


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


def _read_parquet(path: Path, _: Header) -> Table:
    with path.open("rb") as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(file)
            _check_rows(parquet.metadata.num_rows, path)
            # Without pandas' metadata, a saved index is a column like any other.
            cells = parquet.read().to_pandas(ignore_metadata=True)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged or not a Parquet file ({error})") from error
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    return Table(cells)


def _read_csv(path: Path, header: Header) -> Table:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    line_count = text.count("\n") + (not text.endswith("\n"))
    _check_rows(line_count, path)
    head = text[: 2**20]
    for separator in SEPARATORS:
        if found := _find_header(_split(head, separator), header):
            try:
                return _split_table(text, line_count, separator, *found)
            except pa.ArrowInvalid as error:
                raise InputError(f"{path} cannot be split into cells; look for a quote that is not closed") from error
    raise _no_header(path, header, head.splitlines())


def _split(text: str, separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    except csv.Error:  # an endless cell: the caller reports the row or header that it lacks
        yield [text]


def _split_table(text: str, line_count: int, separator: str, header_row: int, names: list[str]) -> Table:
    uneven: dict[int, list[str]] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number] = next(_split(row.text, separator))
        return "skip"

    keys = [str(position) for position in range(len(names))]
    even = pyarrow.csv.read_csv(
        pa.BufferReader(text.encode()),
        # Arrow numbers the uneven rows only when it runs on one thread.
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.large_string()), null_values=[""], strings_can_be_null=True
        ),
    )
    cells = even.to_pandas(types_mapper=lambda _: TEXT)
    row_count = len(cells) + len(uneven)
    cells.index = pd.RangeIndex(1, row_count + 1).delete([number - 1 for number in uneven])
    cells = cells.iloc[cells.index.searchsorted(header_row, side="right") :]
    below = {number: row for number, row in uneven.items() if number > header_row and "".join(row).strip()}
    cells, faults = _with_uneven_rows(cells, below, names)
    if row_count < line_count:
        swallowed = np.any([_holds_a_row(cells[key], separator, len(names)) for key in keys], axis=0)
        faults += row_faults("a quote is not closed", cells.index, swallowed)
        cells = cells[~swallowed]
    cells.columns = names
    return Table(_without_repeated_headers(cells), tuple(faults), separator)


def _holds_a_row(cells: pd.Series, separator: str, width: int) -> np.ndarray:
    """An open quote takes the rows below into its cell, which would go unseen in a column that is not used."""
    holds = cells.str.contains("\n", regex=False) & (cells.str.count(re.escape(separator)) >= width - 1)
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


def _read_xlsx(path: Path, header: Header) -> Table:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which do not touch the values
        try:
            _check_bytes(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), path)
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


_READERS = {
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".txt": _read_csv,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".xlsx": _read_xlsx,
    ".xlsm": _read_xlsx,
}
