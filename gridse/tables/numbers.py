"""Cells as numbers, with a decimal point or comma."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gridse.errors import InputError
from gridse.tables.cells import TEXT
from gridse.tables.faults import cell_faults

DecimalMark = Literal[".", ","]
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none")


def _number_pattern(mark: str, grouping: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{grouping} '\u2019][0-9]{{3}})+)"
    return f"[+-]?(({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_EITHER_WAY = "[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"


@dataclass(frozen=True)
class _Column:
    values: np.ndarray
    """The cells that were stored as numbers, and NaN elsewhere."""
    text: pd.Series | None = None
    """The other cells, where there are any."""
    with_point: np.ndarray | None = None
    """The text's values, where all of it is plain numbers with a decimal point."""


def parse_numbers(
    columns: Mapping[str, pd.Series], *, decimal: DecimalMark | None = None, separator: str | None = None
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each column as a new float64 array, with NaN for empty and faulty cells, and the faults.

    The columns share one decimal mark, which any cell such as `0,5` settles. Where none does, `1,234` is a fault, and
    so is `1.234` in a file whose `separator` is the semicolon that goes with decimal commas.
    """
    if decimal not in (None, *_PATTERNS):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}")
    parts = {name: _take_apart(cells) for name, cells in columns.items()}
    mark = decimal or _evident_mark([part for part in parts.values() if part.text is not None])
    numbers, faults = {}, []
    for name, part in parts.items():
        cells, values = columns[name], part.values
        if part.text is not None:
            unsure = np.zeros(len(cells), dtype=bool)
            if mark is None:
                unsure = _matching(part.text, _EITHER_WAY if separator == ";" else _EITHER_WAY.replace("[.,]", ","))
            read, bad = _convert(part, mark or ".")
            values = np.where(unsure, np.nan, np.where(np.isnan(read), values, read))
            other_mark = bad & _matching(part.text, _PATTERNS["." if mark == "," else ","]) if bad.any() else bad
            faults += cell_faults(f"{name} holds text that is not a number, such as {{}}", cells, bad & ~other_mark)
            faults += cell_faults(
                f"{name} holds {{}}, but the table's decimal mark is '{mark or '.'}' (--decimal)", cells, other_mark
            )
            faults += cell_faults(
                f"{name} holds {{}}, whose mark may be decimal or group thousands; pass --decimal . or --decimal ,",
                cells,
                unsure,
            )
        numbers[name] = values
    return numbers, faults


def _take_apart(cells: pd.Series) -> _Column:
    if cells.dtype.kind in "iuf" and not isinstance(cells.dtype, pd.CategoricalDtype):
        return _Column(cells.to_numpy(float, na_value=np.nan, copy=True))
    values = np.full(len(cells), np.nan)
    if cells.dtype != TEXT:
        cells = cells.astype(object)
        types = cells.map(type)
        numeric = [kind for kind in types.unique() if issubclass(kind, Real | Decimal) and kind is not bool]
        stored = types.isin(numeric).to_numpy()
        values[stored] = cells[stored].to_numpy(float)
        cells = cells.where(~stored, None).map(str, na_action="ignore").astype(TEXT)
    try:
        return _Column(values, cells, _floats(cells))
    except pa.ArrowInvalid:
        return _Column(values, _tidy(cells))


def _floats(text: pd.Series) -> np.ndarray:
    # Arrow rounds correctly, so a float that was written in full comes back bit for bit.
    return np.asarray(pc.cast(pa.array(text), pa.float64()))


def _tidy(text: pd.Series) -> pd.Series:
    if not pc.all(pc.string_is_ascii(pa.array(text)), min_count=0).as_py():
        # Full-width digits, no-break spaces and the typographic minus; NFKC alone would turn 10² into 102.
        text = text.str.replace("[\u00b2\u00b3\u00b9\u2070-\u209f]", "^", regex=True)
        text = text.str.normalize("NFKC").str.replace("\u2212", "-")
    text = text.str.strip().str.lower()
    return text.mask(text.isin(MISSING_WORDS))


def _matching(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.fullmatch(f"({pattern})", na=False).to_numpy(bool)


def _evident_mark(parts: list[_Column]) -> str | None:
    """The mark of most of the cells that can be read only one way."""
    votes = dict.fromkeys(_PATTERNS, 0)
    for part in parts:
        # The first rows nearly always settle it; the rest are searched only if they do not.
        for text in (part.text.dropna().iloc[:1000], part.text) if part.text is not None else ():
            point, comma = (_matching(text, pattern) for pattern in _PATTERNS.values())
            votes["."] += int((point & ~comma).sum())
            votes[","] += int((comma & ~point).sum())
            if (point != comma).any():
                break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _convert(part: _Column, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The text's values, and which cells are no number with this decimal mark."""
    if mark == "." and part.with_point is not None:
        return part.with_point, np.zeros(len(part.values), dtype=bool)
    text = part.text if part.with_point is None else _tidy(part.text)
    good = _matching(text, _PATTERNS[mark])
    plain = text.where(good).str.replace(f"[{',' if mark == '.' else '.'} '\u2019]", "", regex=True)
    return _floats(plain.str.replace(",", ".")), text.notna().to_numpy() & ~good
