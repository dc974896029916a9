"""Write tables as CSV or Parquet, by the name's ending."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from gridse.errors import InputError
from gridse.threads import in_threads

ENDINGS = (".csv", ".parquet")
# A spreadsheet runs a cell that starts so as a formula. A plain negative number is safe.
FORMULA = r"^(?!-[0-9.]+$)(?=[=+\-@])"
_TIME_UNITS_NS = (86_400 * 10**9, 10**9, 10**6, 10**3)


def check_ending(path: Path) -> None:
    """Refuse a name that says no format."""
    if path.suffix.lower() not in ENDINGS:
        raise InputError(f"{path} must end in {' or '.join(ENDINGS)}")


def side_output(path: Path, ending: str) -> Path:
    """The file beside a main output that takes its stem."""
    return path.with_name(f"{path.stem}.{ending}")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table. In CSV, a label like a formula gets a leading apostrophe, which the readers take off."""
    check_ending(path)
    if path.suffix.lower() == ".parquet":
        table.to_parquet(path, index=False)
        return
    with table_writer(path, None) as write:
        write(table)


def finest_times(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """The few timestamps that need the most digits: any with a time of day, any with milliseconds, and so on."""
    known = times.dropna().as_unit("ns")
    return known[[int(finer.argmax()) for unit_ns in _TIME_UNITS_NS if (finer := known.asi8 % unit_ns != 0).any()]]


@contextmanager
def table_writer(path: Path, finest: pd.DatetimeIndex | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """`write_table` for a table that comes in parts. `finest` is the `finest_times` of the whole, if it has several."""
    check_ending(path)
    # Arrow's own file: writing to Python's from a second thread would wait for the interpreter's lock at every page.
    with pa.OSFile(os.fsencode(path), "wb") as file, ExitStack() as stack:
        parquet: pyarrow.parquet.ParquetWriter | None = None

        def write_parquet(table: pd.DataFrame) -> None:
            nonlocal parquet
            part = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
            if parquet is None:
                # Without Arrow's schema, categories are read back as plain text. Floats gain nothing from a dictionary.
                coded = [field.name for field in part.schema if not pa.types.is_floating(field.type)]
                writer = pyarrow.parquet.ParquetWriter(
                    file, part.schema, use_dictionary=coded, write_statistics=coded, store_schema=False
                )
                parquet = stack.enter_context(writer)
            parquet.write_table(part)

        def write_csv(table: pd.DataFrame) -> None:
            if not file.tell():
                file.write((",".join(table.columns) + os.linesep).encode())
            if len(table):
                file.write(_csv_lines(table, finest))

        yield write_parquet if path.suffix.lower() == ".parquet" else write_csv


def _csv_lines(table: pd.DataFrame, finest: pd.DatetimeIndex | None) -> pa.Buffer:
    # Arrow's own writer quotes all text or none, and pandas' is many times slower.
    cells = list(in_threads(partial(_csv_cells, finest=finest), [column for _, column in table.items()]))
    lines = pc.binary_join_element_wise(*cells, _text(","), null_handling="replace")
    ended = pa.concat_arrays([lines, pa.array([""], pa.large_string())])
    return pc.binary_join(pa.LargeListArray.from_arrays([0, len(ended)], ended), _text(os.linesep))[0].as_buffer()


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _csv_cells(column: pd.Series, finest: pd.DatetimeIndex | None) -> pa.Array:
    if column.dtype.kind == "f":
        values = column.to_numpy()
        texts = pa.array(values, from_pandas=True).cast(pa.large_string())
        # 1.0 and not 1, so that a column of whole numbers is read back as floats.
        if (is_whole := (values == np.trunc(values)) & (np.abs(values) < 1e15)).any():
            whole = texts.filter(is_whole)
            ended = pc.binary_join_element_wise(whole, _text(".0"), _text(""))
            return pc.replace_with_mask(texts, is_whole, pc.if_else(pc.match_substring(whole, "e"), whole, ended))
        return texts
    codes, distinct = pd.factorize(column)
    if column.dtype.kind == "M":
        # pandas leaves out the digits that no timestamp needs.
        labels = (distinct if finest is None else distinct.append(finest)).astype(str)
    else:
        labels = distinct.astype(str).str.replace(FORMULA, "'", regex=True)
        labels = labels.where(~labels.str.contains(r'[,"\r\n]'), '"' + labels.str.replace('"', '""') + '"')
    return pa.array(labels, pa.large_string()).take(pa.array(codes, mask=codes < 0))
