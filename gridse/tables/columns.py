"""Which of a table's columns mean something to the readings table."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from gridse.errors import listing
from gridse.progress import log
from gridse.tables.cells import Header, column_name
from gridse.tables.faults import quoted
from gridse.tables.schema import PLACE_COLUMNS, QUANTITIES, std_column
from gridse.tables.timestamps import joined_date_and_time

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
# A header may say in words what it holds, as `Active power (kW)` does. By the words before the unit, each unit gives a
# standard column and its size there.
_SPELT_OUT = {
    "(p|active|real|power)": {"mw": ("p_mw", 1.0), "kw": ("p_kw", 1.0), "w": ("p_kw", 1e-3)},
    "(q|reactive|power)": {"mvar": ("q_mvar", 1.0), "kvar": ("q_kvar", 1.0), "var": ("q_kvar", 1e-3)},
    "(vm?|u|voltage|magnitude|mag)": {"pu": ("vm_pu", 1.0), "perunit": ("vm_pu", 1.0)},
    "(va?|voltage|phase|angle)": {"deg(rees?)?": ("va_degree", 1.0), "rad(ians?)?": ("va_degree", math.degrees(1))},
    "(i|current)": {"ka": ("i_ka", 1.0), "amp(ere)?s?": ("i_ka", 1e-3)},
}
_PLAIN = "net|avg|average|mean|measured|rms|bus|line"
_ALIASES = [
    *(
        (re.compile(f"({words}|{_PLAIN})*{unit}"), *meant)
        for words, units in _SPELT_OUT.items()
        for unit, meant in units.items()
    ),
    (re.compile(f"({_PLAIN})*(i|current)a"), "i_ka", 1e-3),
    # The check of the voltages' size refuses these unless they are in pu.
    (re.compile(f"({_PLAIN})*(vm?|voltage(magnitude)?)"), "vm_pu", 1.0),
]
# Ignoring these as extra columns would lose readings without a word.
_OTHER_UNITS = {
    "p_mw": "(p|(active|real)?power)(pu)?",
    "q_mvar": "(q|reactivepower)(pu)?",
    "vm_pu": f"({_PLAIN})*((vm?|u|voltage)(kv|v|volts?)|volts)",
    "va_degree": "va|(voltage|phase)?angle",
    "i_ka": "(i|current)pu|current",
}
# What gridse's own tables, pandas and pandapower add.
_NO_READINGS = re.compile(r"|residual|energised|index(level\d)?|name|unnamed\d*")
_SAMPLED_ROWS = 1000


def _known(name: str) -> str | None:
    return _KNOWN.get(name.replace("_", ""))


def _alias(name: str) -> tuple[str, float] | None:
    """The standard column that a header spells in another way, and the size of its unit there."""
    squeezed = name.replace("_", "")
    for pattern, column, size in _ALIASES:
        if pattern.fullmatch(squeezed.removesuffix("std")):
            return std_column(column) if squeezed.endswith("std") else column, size
    return None


def _quantity(column: str) -> str:
    return column.replace("p_kw", "p_mw").replace("q_kvar", "q_mvar")


def _is_header(names: Sequence[str]) -> bool:
    # A title row may well say "Date" and "Bus", but does not name a quantity beside them.
    known = {_known(name) or (_alias(name) or [None])[0] for name in names} - {None}
    other_units = [name for name in names if re.fullmatch("|".join(_OTHER_UNITS.values()), name.replace("_", ""))]
    names_readings = bool(other_units) or not known.isdisjoint((*READING_COLUMNS, "measurement_type"))
    return names_readings and len(known) + bool(other_units) >= 2


HEADER = Header(_is_header, f"the columns bus (or line) and one of {', '.join(READING_COLUMNS)}")


class Columns(NamedTuple):
    """What a header means."""

    cells: dict[str, pd.Series]
    """By their standard names."""
    sizes: dict[str, float]
    """A factor on each that is in another unit than its standard name says."""
    faults: list[str]


def known_columns(cells: pd.DataFrame, *, is_continued: bool = False) -> Columns:
    """Another spelling counts only where the standard column is absent. Unused numbers are named in the log."""
    names = [column_name(name) for name in cells.columns]
    known, sizes = [_known(name) for name in names], {}
    standard = {_quantity(name) for name in known if name}
    for position, name in enumerate(names):
        # Beside `current_b`, the A is a phase.
        is_phase = name.endswith("a") and name[:-1] + "b" in names
        is_free = known[position] is None and "measurement_type" not in standard and not is_phase
        if is_free and (alias := _alias(name)) and _quantity(alias[0]) not in standard:
            known[position], sizes[alias[0]] = alias
    series = [column for _, column in cells.set_axis(known, axis=1, copy=False).items()]
    columns = {name: series[known.index(name)] for name in dict.fromkeys(known) if name}
    stand_ins = {name: columns.pop(name) for name in _TIMESTAMP_STAND_INS if name in columns}
    if "timestamp" not in columns and stand_ins:
        is_split = stand_ins.keys() == {"date", "time"}
        first = next(iter(stand_ins.values()))
        columns["timestamp"] = joined_date_and_time(stand_ins["date"], stand_ins["time"]) if is_split else first
    if not is_measurement_table(columns):
        columns = {name: column for name, column in columns.items() if name not in (*MEASUREMENT_COLUMNS, "std_dev")}
    faults = [f"the column {name} appears {known.count(name)} times" for name in columns if known.count(name) > 1]
    for quantity, pattern in _OTHER_UNITS.items():
        if quantity not in map(_quantity, columns):
            others = [name for name in names if re.fullmatch(pattern, name.replace("_", ""))]
            faults += [f"the column {name} cannot be used; give it as {quantity}, in that unit" for name in others]
    if is_continued:
        return Columns(columns, sizes, faults)
    unused = [
        quoted(cells.columns[position])
        for position, name in enumerate(known)
        if name not in (*columns, *stand_ins)
        and not _NO_READINGS.fullmatch(names[position].replace("_", ""))
        and _holds_numbers(cells.iloc[:_SAMPLED_ROWS, position])
    ]
    if unused and not faults:
        log.warning("These columns hold numbers, but are not used: %s.", listing(unused, 20))
    return Columns(_without_units_row(columns), sizes, faults)


def _holds_numbers(cells: pd.Series) -> bool:
    texts = cells.dropna().astype(str).str.strip()
    return bool(2 * texts.str.fullmatch(r"[-+]?[\d.,' ]*\d[.,]?([eE][-+]?\d+)?").sum() > (texts != "").sum())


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
        unit = [*name.split("_"), ""][1] if name in NUMBER_COLUMNS else ""
        if isinstance(cell, str):
            fits = name == "timestamp" or column_name(cell).replace("_", "") in ("", unit, _UNIT_SPELLINGS.get(unit))
        else:
            fits = pd.isna(cell) is True
        if not fits:
            return columns
    return {name: column.iloc[1:] for name, column in columns.items()}
