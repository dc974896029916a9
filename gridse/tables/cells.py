"""A table of cells that know their row numbers, and how its header is found."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pandas as pd

from gridse.errors import InputError
from gridse.tables.faults import quoted

BLOCK_BYTES = 2**20
HEADER_SEARCH_ROWS = 100
SEPARATORS = (",", ";", "\t", "|")
TEXT = pd.StringDtype("pyarrow")


class NoHeaderError(InputError):
    """No row of a file is the header that was sought."""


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
    titles: tuple[str, ...] = ()
    """The rows above the header, as text."""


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
        with file_faults(self.path):
            for part in self._parts(rows):
                yield replace(part, is_continued=is_continued)
                is_continued |= len(part.cells) > 0


def column_name(text: object) -> str:
    """A header cell in one spelling: `P (MW)` becomes `p_mw`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(text)).casefold()).strip("_")


@contextmanager
def file_faults(path: Path) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error


def check_bytes(size_bytes: int, path: Path, most: int) -> None:
    """Refuse a file past a limit."""
    if size_bytes > most:
        raise InputError(f"{path} holds {size_bytes:,} bytes, more than the limit of {most:,}; split it")


def find_header(rows: Iterable[Sequence[object]], header: Header) -> tuple[tuple[str, ...], list[str]] | None:
    """The titles above the header, and its cells. Leaves an iterator at the row below."""
    titles: list[str] = []
    for row in islice(rows, HEADER_SEARCH_ROWS):
        names = ["" if cell is None else str(cell).strip() for cell in row]
        if header.matches([column_name(name) for name in names]):
            return tuple(titles), names
        titles.append(" ".join(names))
    return None


def no_header(path: Path, header: Header, lines: Iterable[str]) -> InputError:
    """The fault of a file in which none was found."""
    first = next((line for line in lines if column_name(line)), None)
    if first is None:
        return InputError(f"{path} is empty")
    return NoHeaderError(f"{path} has no header row with {header.description}; it starts with {quoted(first)}")
