"""The customers and applications tables: two sizes for each connection."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.cells import Header, column_name
from gridse.tables.faults import cell_faults, quoted, row_faults
from gridse.tables.labels import TOTAL, parse_labels
from gridse.tables.numbers import DecimalMark, parse_numbers
from gridse.tables.opening import frame_table, read_table
from gridse.tables.places import parse_keywords
from gridse.tables.readings import Source
from gridse.tables.schema import PHASES

KW_PER_UNIT = {"w": 1e-3, "watts": 1e-3, "kw": 1.0, "mw": 1e3}
# No one connection of a distribution feeder is larger. It catches watts in a column of kW.
MOST_KW = 1e6
# Several times the queue of a large substation. Each takes a few power flows.
MOST_APPLICATIONS = 20_000
_BUS = re.compile("(bus|node)(_?(id|name))?")
_FILLER = "(?:(?:max|maximum|limit|cap|size|capacity|new|power)_?)*"


def read_customers(source: Source, decimal: DecimalMark | None = None) -> pd.DataFrame:
    """`bus`, `phase`, `export_kw` and `import_kw`: the most that each flexible connection may ever get."""
    table, faults = _read(source, "customers", {"export_kw": "export", "import_kw": "import"}, decimal)
    for name in ("export_kw", "import_kw"):
        faults += row_faults(f"{name} is missing; give 0 to allow none", table.index, table[name].isna().to_numpy())
    table = table.drop_duplicates()
    faults += cell_faults("bus {} has two rows", table["bus"], table.duplicated(["bus", "phase"]).to_numpy())
    return _checked(table, "customers", faults)


def read_applications(source: Source, decimal: DecimalMark | None = None) -> pd.DataFrame:
    """`bus`, `phase`, `pv_kw` and `load_kw`, in the order of the queue. A size that is not asked for is NaN."""
    table, faults = _read(source, "applications", {"pv_kw": "pv|solar", "load_kw": "load|demand"}, decimal)
    is_empty = table[["pv_kw", "load_kw"]].isna().all(axis=1).to_numpy()
    faults += row_faults("neither pv_kw nor load_kw is given", table.index, is_empty)
    if len(table) > MOST_APPLICATIONS:
        faults.append(f"there are {len(table):,}, more than the limit of {MOST_APPLICATIONS:,}")
    return _checked(table, "applications", faults)


def _read(
    source: Source, what: str, sizes: Mapping[str, str], decimal: DecimalMark | None
) -> tuple[pd.DataFrame, list[str]]:
    """`sizes` has the words by which each column of kW is known."""
    units = "|".join(KW_PER_UNIT)
    patterns = {size: re.compile(f"{_FILLER}(?:{words})_?{_FILLER}(?:in_)?({units})") for size, words in sizes.items()}

    def is_header(names: Sequence[str]) -> bool:
        return any(map(_BUS.fullmatch, names)) and any(p.fullmatch(name) for p in patterns.values() for name in names)

    header = Header(is_header, f"the columns bus, {' and '.join(sizes)}")
    table = frame_table(source) if isinstance(source, pd.DataFrame) else read_table(source, header)
    if not is_header(names := [column_name(name) for name in table.cells.columns]):
        raise InputError(f"the {what} need {header.description}; they have {listing(map(quoted, table.cells.columns))}")
    columns = {}
    for key, pattern in ({"bus": _BUS, "phase": re.compile("phase")} | patterns).items():
        if len(places := [place for place, name in enumerate(names) if pattern.fullmatch(name)]) > 1:
            raise InputError(f"the {what} have {len(places)} columns for {key}; keep one")
        if places:
            columns[key] = table.cells.iloc[:, places[0]]
    numbers, faults = parse_numbers(
        {size: columns[size] for size in sizes if size in columns}, decimal=decimal, separator=table.separator
    )
    found = pd.DataFrame({"bus": parse_labels(columns["bus"]).astype(object), "phase": np.nan})
    if "phase" in columns:
        found["phase"] = parse_keywords(columns["phase"]).astype(object).replace("abc", None)
    for size, pattern in patterns.items():
        unit = next((match[1] for name in names if (match := pattern.fullmatch(name))), "kw")
        found[size] = numbers.get(size, np.nan) * KW_PER_UNIT[unit]
        is_bad = ((found[size] < 0) | (found[size] > MOST_KW)).to_numpy()
        faults += row_faults(f"{size} must be from 0 to {MOST_KW:,.0f}", found.index, is_bad)
        # Without its unit it would be taken for a column of notes, and its sizes for none.
        if size not in columns and (bare := [name for name in names if re.search(sizes[size], name)]):
            faults.append(f"the column {bare[0]} needs its unit in its name, as in {size}")
    found = found[~found["bus"].astype(str).str.fullmatch(TOTAL)].dropna(how="all")
    faults += row_faults("no bus is named", found.index, found["bus"].isna().to_numpy())
    is_odd = (found["phase"].notna() & ~found["phase"].isin(PHASES)).to_numpy()
    return found, [
        *table.faults,
        *faults,
        *cell_faults("phase must be a, b, c or empty, not {}", found["phase"], is_odd),
    ]


def _checked(table: pd.DataFrame, what: str, faults: list[str]) -> pd.DataFrame:
    if faults := faults or ["there is no row"] * table.empty:
        raise InputError(*(f"the {what}: {fault}" for fault in faults))
    return table.reset_index(drop=True)
