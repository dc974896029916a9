"""The ratings table: what each line or transformer may carry."""

import re
from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.cells import Header, column_name
from gridse.tables.faults import cell_faults, quoted, row_faults
from gridse.tables.labels import parse_labels
from gridse.tables.numbers import DecimalMark, parse_numbers
from gridse.tables.opening import frame_table, read_table

# Each unit's column in the result, and its size there.
UNITS = {"mva": ("rated_mva", 1.0), "kva": ("rated_mva", 1e-3), "ka": ("rated_ka", 1.0), "a": ("rated_ka", 1e-3)}
_PLACES = {
    "line": re.compile("(line|branch|transformer|trafo|element|asset|name)(_?(id|name))?"),
    "bus": re.compile("(bus|node)(_?(id|name))?"),
}
_WORD = "(?:rat(?:ed|ing)|max|norm(?:al)?|nameplate|limit|capacity|ampacity|current|power|size|sn?|i)"
_RATING = re.compile(f"(?:{_WORD}_?)*(mva|kva|ka|amps?|amperes?|(?<![a-z])a)?(?:_?{_WORD})*")


def _is_header(names: Sequence[str]) -> bool:
    has_place = any(pattern.fullmatch(name) for pattern in _PLACES.values() for name in names)
    return has_place and any(_RATING.fullmatch(name) for name in filter(None, names))


_HEADER = Header(_is_header, "the columns line (or bus) and kva (or mva, amps or ka)")


def read_ratings(source: pd.DataFrame | str | PathLike[str], decimal: DecimalMark | None = None) -> pd.DataFrame:
    """`line` or `bus`, with `rated_mva` or `rated_ka`. A row without a rating is left out."""
    table = frame_table(source) if isinstance(source, pd.DataFrame) else read_table(source, _HEADER)
    cells, faults = table.cells, [*table.faults]
    if not _is_header(names := [column_name(name) for name in cells.columns]):
        raise InputError(f"the ratings need {_HEADER.description}; they have {listing(map(quoted, cells.columns))}")
    cells = cells.set_axis(names, axis=1)
    if cells.columns[[bool(name) for name in names]].has_duplicates:
        raise InputError("the ratings have the same column twice; keep one")
    found = pd.DataFrame({"line": None, "bus": None, "rated_mva": np.nan, "rated_ka": np.nan}, cells.index)
    for key, pattern in _PLACES.items():
        for name in filter(pattern.fullmatch, names):
            found[key] = found[key].where(found[key].notna(), parse_labels(cells[name]).astype(object))
    units = {name: match[1] for name in filter(None, names) if (match := _RATING.fullmatch(name))}
    numbers, number_faults = parse_numbers(
        {name: cells[name] for name in units}, decimal=decimal, separator=table.separator
    )
    for name, values in numbers.items():
        given = pd.Series(units[name], cells.index) if units[name] or "unit" not in cells else cells["unit"]
        spelt, is_rated = given.map(column_name).str.replace(r"^amp.*", "a", regex=True), ~np.isnan(values)
        faults += row_faults(f"{name} must be positive", cells.index, (values <= 0) | np.isinf(values))
        if (is_rated & ~spelt.isin(UNITS)).any():
            faults.append(f"the column {name} needs its unit, in its name or in a column unit: kVA, MVA, A or kA")
        for unit, (column, size) in UNITS.items():
            found[column] = np.fmin(found[column], np.where(spelt == unit, values * size, np.nan))
    found = found.dropna(subset=["rated_mva", "rated_ka"], how="all").drop_duplicates()
    place = found["line"].where(found["line"].notna(), found["bus"])
    faults += number_faults + row_faults("neither a line nor a bus is named", found.index, place.isna().to_numpy())
    faults += cell_faults("{} has two ratings", place, (found.duplicated(["line", "bus"]) & place.notna()).to_numpy())
    if faults := faults or ["no row has a rating"] * found.empty:
        raise InputError(*(f"the ratings: {fault}" for fault in faults))
    return found.reset_index(drop=True)
