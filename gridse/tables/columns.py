"""Which of a table's columns mean something to the readings table."""

import re
from collections.abc import Sequence

import pandas as pd

from gridse.errors import listing
from gridse.tables.cells import Header, column_name
from gridse.tables.faults import quoted
from gridse.tables.schema import PLACE_COLUMNS, QUANTITIES, std_column

KILO_COLUMNS = {"p_mw": "p_kw", "q_mvar": "q_kvar"}
READING_COLUMNS = (*QUANTITIES, *KILO_COLUMNS.values())
NUMBER_COLUMNS = (*READING_COLUMNS, *map(std_column, READING_COLUMNS))
MEASUREMENT_COLUMNS = ("measurement_type", "element_type", "element", "value")
"""The columns that pandapower's measurement table must have."""

_TIMESTAMP_STAND_INS = ("datetime", "time", "date")
_KNOWN = {
    name.replace("_", ""): name
    for name in ("timestamp", *_TIMESTAMP_STAND_INS, *PLACE_COLUMNS, *NUMBER_COLUMNS, *MEASUREMENT_COLUMNS, "std_dev")
}
_UNIT_SPELLINGS = {"degree": "deg"}
# Ignoring these as extra columns would lose readings without a word.
_OTHER_UNITS = {
    "p_mw": r"p(_w|_pu)?",
    "q_mvar": r"q(_var|_pu)?",
    "vm_pu": r"vm?(_kv|_v|_volts?)?|v_pu",
    "va_degree": r"va(_rad|_radians?|_deg|_degrees)?",
    "i_ka": r"i_(a|amps?|pu)",
}


def _known(name: str) -> str | None:
    return _KNOWN.get(name.replace("_", ""))


def _is_header(names: Sequence[str]) -> bool:
    # A title row may well say "Date" and "Bus", but does not name a quantity beside them.
    known = {_known(name) for name in names} - {None}
    other_units = [name for name in names if re.fullmatch("|".join(_OTHER_UNITS.values()), name)]
    names_readings = bool(other_units) or not known.isdisjoint((*READING_COLUMNS, "measurement_type"))
    return names_readings and len(known) + bool(other_units) >= 2


HEADER = Header(_is_header, f"the columns bus (or line) and one of {', '.join(READING_COLUMNS)}")


def known_columns(cells: pd.DataFrame, *, is_continued: bool = False) -> tuple[dict[str, pd.Series], list[str]]:
    """The columns that are read, by their standard names, and the faults of the header."""
    names = [column_name(name) for name in cells.columns]
    known = [_known(name) for name in names]
    columns = {name: cells.iloc[:, known.index(name)].rename(name, copy=False) for name in dict.fromkeys(known) if name}
    stand_ins = {name: columns.pop(name) for name in _TIMESTAMP_STAND_INS if name in columns}
    if "timestamp" not in columns and stand_ins:
        columns["timestamp"] = _timestamp_from(stand_ins)
    if not is_measurement_table(columns):
        columns = {name: column for name, column in columns.items() if name not in (*MEASUREMENT_COLUMNS, "std_dev")}
    faults = [f"the column {name} appears {known.count(name)} times" for name in columns if known.count(name) > 1]
    for quantity, pattern in _OTHER_UNITS.items():
        if quantity not in columns and KILO_COLUMNS.get(quantity) not in columns:
            others = [name for name in names if re.fullmatch(pattern, name)]
            faults += [f"the column {name} cannot be used; give it as {quantity}, in that unit" for name in others]
    return columns if is_continued else _without_units_row(columns), faults


def is_measurement_table(columns: dict[str, pd.Series]) -> bool:
    """Whether the columns are those of pandapower's `net.measurement`."""
    return "measurement_type" in columns and not columns.keys() & set(READING_COLUMNS)


def missing_columns(columns: dict[str, pd.Series], header: pd.Index) -> list[str]:
    """A fault for each column without which nothing can be read."""
    if is_measurement_table(columns):
        missing = [name for name in MEASUREMENT_COLUMNS if name not in columns]
    else:
        missing = [] if columns.keys() & {"bus", "line"} else ["bus (or line)"]
        missing += [] if columns.keys() & set(READING_COLUMNS) else [f"of readings ({', '.join(READING_COLUMNS)})"]
    return [f"there is no column {name}; the columns are {listing(map(quoted, header), 20)}" for name in missing]


def _without_units_row(columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
    """Leave out a first row that only repeats the units in the columns' names. One that says otherwise is a fault."""
    for name, column in columns.items():
        cell = column.iloc[0] if len(column) else None
        unit = name.split("_")[1] if name in NUMBER_COLUMNS else ""
        if isinstance(cell, str):
            fits = name == "timestamp" or column_name(cell).replace("_", "") in ("", unit, _UNIT_SPELLINGS.get(unit))
        else:
            fits = pd.isna(cell) is True
        if not fits:
            return columns
    return {name: column.iloc[1:] for name, column in columns.items()}


def _timestamp_from(stand_ins: dict[str, pd.Series]) -> pd.Series:
    if "datetime" in stand_ins or len(stand_ins) == 1:
        return next(iter(stand_ins.values()))
    # A spreadsheet stores a date as its midnight.
    date = stand_ins["date"].astype("string").str.removesuffix(" 00:00:00")
    return date + " " + stand_ins["time"].astype("string")
