"""Cells as numbers, with a decimal point or comma."""

from collections import Counter
from collections.abc import Iterable, Mapping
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
from gridse.tables.evidence import Evidence
from gridse.tables.faults import cell_faults

DecimalMark = Literal[".", ","]
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "unavailable", "unknown")
_VOTING_ROWS = 1000
_GROUPING = " '\u2019"


def _number_pattern(mark: str, grouping: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{grouping}{_GROUPING}][0-9]{{3}})+)"
    return f"[+-]?(({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class _Text:
    """The cells of a column that were not stored as numbers."""

    cells: pd.Series
    with_point: np.ndarray | None
    """Their values, if all are plain numbers with a decimal point."""


def parse_numbers(
    columns: Mapping[str, pd.Series],
    *,
    decimal: DecimalMark | None = None,
    separator: str | None = None,
    evidence: Evidence | None = None,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each column as a new float64 array, with NaN for empty and faulty cells, and the faults.

    The columns share one decimal mark, which cells such as `0,5` settle. Without `decimal`, `1,234` is a fault unless
    they show that its comma is the decimal mark, or a cell such as `1,234.5` that it groups thousands. The same holds
    for `1.234` beside decimal commas, or in a file whose `separator` is the semicolon that goes with them.
    """
    if decimal not in (None, *_PATTERNS):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}")
    numbers, texts = {}, {}
    for name, cells in columns.items():
        numbers[name], text = _take_apart(cells)
        if text is not None:
            texts[name] = text
    evidence = evidence or Evidence()
    evident = decimal or _evident_mark(texts, evidence)
    mark = evident or "."
    if evident is None and separator == ";":
        doubtful_marks = ".,"
    else:
        is_settled = decimal or evidence.anywhere("thousands are grouped", _groups_thousands(texts.values(), mark))
        doubtful_marks = "" if is_settled else _OTHER_MARK[mark]
    faults = []
    for name, text in texts.items():
        if text.with_point is not None and mark == "." and "." not in doubtful_marks:
            values = text.with_point
        else:
            tidy = text.cells if text.with_point is None else _tidy(text.cells)
            values, problems = _convert(tidy, mark, doubtful_marks)
            for problem, where in problems.items():
                faults += cell_faults(f"{name} holds {problem}", columns[name], where)
        numbers[name] = np.where(np.isnan(values), numbers[name], values)
    return numbers, faults


def _take_apart(cells: pd.Series) -> tuple[np.ndarray, _Text | None]:
    """The cells that were stored as numbers, with NaN elsewhere, and the others."""
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(float, na_value=np.nan, copy=True), None
    values = np.full(len(cells), np.nan)
    if cells.dtype != TEXT:
        cells = cells.astype(object)
        types = cells.map(type)
        numeric = [kind for kind in types.unique() if issubclass(kind, Real | Decimal) and kind is not bool]
        stored = types.isin(numeric).to_numpy()
        values[stored] = cells[stored].to_numpy(float)
        cells = cells.where(~stored, None).map(str, na_action="ignore").astype(TEXT)
    try:
        return values, _Text(cells, _floats(cells))
    except pa.ArrowInvalid:
        return values, _Text(_tidy(cells), None)


def _floats(text: pd.Series) -> np.ndarray:
    # Arrow rounds correctly, so a float that was written in full comes back bit for bit.
    return np.asarray(pc.cast(pa.array(text), pa.float64()))


def _tidy(text: pd.Series) -> pd.Series:
    if not pc.all(pc.string_is_ascii(pa.array(text)), min_count=0).as_py():
        # Full-width digits, no-break spaces and the typographic minus; NFKC alone would turn 10² into 102.
        text = text.str.replace("[\u00b2\u00b3\u00b9\u2070-\u209f]", "^", regex=True)
        text = text.str.normalize("NFKC").str.replace("\u2212", "-")
    text = text.str.strip().str.lower()
    if text.str.endswith("-").any():  # as billing systems write negative numbers
        text = text.str.replace("^([0-9.,]+)-$", r"-\1", regex=True)
    return text.mask(text.isin(MISSING_WORDS))


def _matching(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.fullmatch(f"({pattern})", na=False).to_numpy(bool)


def _evident_mark(texts: Mapping[str, _Text], evidence: Evidence) -> str | None:
    """The mark of most of the cells that can be read only one way."""
    counts = evidence.counts["decimal mark"]

    def count(name: str, part: str, cells: pd.Series) -> None:
        point, comma = (_matching(cells, pattern) for pattern in _PATTERNS.values())
        counts[name, part, "."] += int((point & ~comma).sum())
        counts[name, part, ","] += int((comma & ~point).sum())

    for name, text in texts.items():
        top = max(0, _VOTING_ROWS - counts[name, "rows"])
        counts[name, "rows"] += len(text.cells)
        count(name, "top", text.cells.iloc[:top])
        # The first rows nearly always settle it; the rest are searched only if they do not.
        if not any(counts[name, "top", mark] for mark in _PATTERNS):
            count(name, "rest", text.cells.iloc[top:])

    def decide(counts: Counter[tuple[str, ...]]) -> str | None:
        votes = {mark: sum(number for key, number in counts.items() if key[-1] == mark) for mark in _PATTERNS}
        return max(votes, key=votes.__getitem__) if any(votes.values()) else None

    return evidence.choose("decimal mark", decide)


def _groups_thousands(texts: Iterable[_Text], mark: str) -> bool:
    group = f"[{_OTHER_MARK[mark]}][0-9]{{3}}"
    pattern = f"[+-]?[1-9][0-9]{{0,2}}({group})+({group}|[{mark}][0-9]+)"
    return any(_matching(text.cells, pattern).any() for text in texts if text.with_point is None)


def _convert(text: pd.Series, mark: str, doubtful_marks: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The values, and the cells that have each kind of problem."""
    good = _matching(text, _PATTERNS[mark])
    bad = text.notna().to_numpy() & ~good
    other_mark = bad & _matching(text, _PATTERNS[_OTHER_MARK[mark]]) if bad.any() else bad
    doubtful = np.zeros(len(text), dtype=bool)
    if doubtful_marks:
        doubtful = _matching(text, f"[+-]?[1-9][0-9]{{0,2}}[{doubtful_marks}][0-9]{{3}}")
    plain = text.where(good & ~doubtful)
    for grouping in _OTHER_MARK[mark] + _GROUPING:
        plain = plain.str.replace(grouping, "")
    return _floats(plain.str.replace(",", ".")), {
        "text that is not a number, such as {}": bad & ~other_mark,
        f"{{}}, but the table's decimal mark is '{mark}' (--decimal)": other_mark,
        "{}, whose mark may be decimal or group thousands; pass --decimal . or --decimal ,": doubtful,
    }
