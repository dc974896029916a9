"""The cells of a workbook's one sheet with a table."""

import io
import warnings
import zipfile
from itertools import islice
from pathlib import Path

import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.cells import (
    HEADER_SEARCH_ROWS,
    Header,
    Table,
    TableFile,
    check_bytes,
    find_header,
    no_header,
)

MAX_BYTES = 4 * 2**30


def open_xlsx(path: Path, header: Header, most_bytes: int) -> TableFile:
    """A workbook is always read whole."""
    return TableFile(path, 0, lambda _: iter([_read_xlsx(path, header, min(most_bytes, MAX_BYTES))]))


def _read_xlsx(path: Path, header: Header, most_bytes: int) -> Table:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which do not touch the values
        try:
            check_bytes(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), path, most_bytes)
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
        if found := find_header(rows, header):
            tables[sheet.title] = (*found, rows)
    if not tables:
        tops = (row for sheet in sheets for row in islice(sheet.values, HEADER_SEARCH_ROWS))
        raise no_header(path, header, (", ".join(str(cell) for cell in row if cell is not None) for row in tops))
    if len(tables) > 1:
        raise InputError(f"{path} has such a table on several sheets ({listing(tables)}); keep or join them on one")
    ((titles, names, rows),) = tables.values()
    padding = (None,) * len(names)
    cells = pd.DataFrame([(*row, *padding)[: len(names)] for row in rows], columns=names, dtype=object)
    cells.index += len(titles) + 2
    return Table(cells, titles=titles)
