"""The cells of a CSV file, whatever its separator, with the rows that do not split evenly named."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from gridse.errors import InputError
from gridse.tables.cells import (
    BLOCK_BYTES,
    SEPARATORS,
    TEXT,
    Header,
    Table,
    TableFile,
    check_bytes,
    find_header,
    no_header,
)
from gridse.tables.faults import row_faults


def open_csv(path: Path, header: Header, most_bytes: int) -> TableFile:
    """Count its rows, and find its header."""
    is_packed = path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if is_packed else path.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig") as file:
            head = last = file.read(2**20)
            line_count = head.count("\n")
            while text := file.read(2**20):
                line_count, last = line_count + text.count("\n"), text
                check_bytes(raw.tell(), path, most_bytes)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or not a gzip file ({error})") from error
    for separator in SEPARATORS:
        if found := find_header(_split(head, separator), header):
            parts = partial(_csv_parts, path, "gzip" if is_packed else None, separator, *found)
            return TableFile(path, line_count + (not last.endswith("\n")), parts)
    raise no_header(path, header, head.splitlines())


def _split(text: str, separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    except csv.Error:  # an endless cell: the caller reports the row or header that it lacks
        yield [text]


def _csv_parts(
    path: Path, compression: str | None, separator: str, titles: tuple[str, ...], names: list[str], rows: int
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
        return replace(_csv_table(cells, mine, separator, len(titles) + 1, names), titles=titles)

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
