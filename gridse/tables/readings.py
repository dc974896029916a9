"""The readings table, from a file or a DataFrame, checked and in one standard form."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.tables.cells import Table
from gridse.tables.columns import HEADER, NUMBER_COLUMNS, is_measurement_table, known_columns, missing_columns
from gridse.tables.evidence import Evidence
from gridse.tables.faults import joined_faults
from gridse.tables.feeder_zone import feeder_zone, table_zone, timestamps_zone
from gridse.tables.labels import parse_labels, relabel
from gridse.tables.measurement_table import from_measurements
from gridse.tables.numbers import DecimalMark, parse_numbers
from gridse.tables.opening import frame_table, read_table
from gridse.tables.parsed import Parsed
from gridse.tables.places import Place, check_places, parse_places, place_table
from gridse.tables.quantities import not_in_pu, standard_quantities, voltage_counts
from gridse.tables.repeats import Conflicts, merge_repeats
from gridse.tables.schema import BY_INDEX, QUANTITIES, TIMEZONE
from gridse.tables.skew import aligned
from gridse.tables.timestamps import DateOrder, Instants, parse_instants

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
SWITCH_WORDS = dict.fromkeys(("closed", "true", "yes", "on"), "1") | dict.fromkeys(("open", "false", "no", "off"), "0")
NO_READINGS = "the table is empty: it holds no readings"


class Rows(NamedTuple):
    """A table's rows, each parsed by itself, less the empty ones."""

    instants: Instants
    place: np.ndarray
    places: tuple[Place, ...]
    numbers: dict[str, np.ndarray]
    measured: np.ndarray
    """One bit for each quantity that the row has."""
    usable: np.ndarray
    """Whether its place is sound."""
    is_by_index: bool
    """Whether its labels are indices in a pandapower net, as those of a measurement table are."""


def read_readings(
    path: str | os.PathLike[str],
    *,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> pd.DataFrame:
    """Read a readings table, or pandapower's measurement table, from CSV, Parquet or xlsx.

    The result has one row for each timestamp and place, sorted. Its columns are `timestamp` (naive, UTC, or all NaT
    for a single snapshot), `bus`, those of `line`, `side` and `phase` that are used, and the quantities and deviations
    present, in MW, Mvar, pu, degrees and kA.

    `date_order` settles dates such as 01/02/2024, `decimal` numbers such as 1,234, and `timezone` (an IANA name)
    timestamps without a UTC offset. One `InputError` lists every fault found. Where the feeder's zone is known, the
    result has it as `attrs["timezone"]`, for training.
    """
    return _or_raise(*parse_readings(path, date_order=date_order, decimal=decimal, timezone=timezone))


def validate_readings(
    frame: pd.DataFrame,
    *,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> pd.DataFrame:
    """`read_readings` for a DataFrame, which is left as it is."""
    return _or_raise(*parse_readings(frame, date_order=date_order, decimal=decimal, timezone=timezone))


def parse_readings(
    frame_or_path: Source,
    *,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> tuple[Parsed, list[str]]:
    """The usable readings and the faults, for a caller that has faults of its own to add.

    A row with a faulty place or timestamp is left out, and a faulty number is blanked. The table has at least one
    reading: where none is usable, the faults are raised. With any fault it is fit only for further checks.
    """
    if isinstance(frame_or_path, pd.DataFrame):
        table, prefix = frame_table(frame_or_path), ""
    elif isinstance(frame_or_path, str | os.PathLike):
        table, prefix = read_table(frame_or_path, HEADER), f"{Path(frame_or_path).name}: "
    else:
        raise InputError(f"readings must be a DataFrame or a path, not {type(frame_or_path).__name__}")
    readings, faults = parse_table(table, date_order, decimal, timezone)
    if readings is None or all(np.isnan(readings.numbers.get(name, np.nan)).all() for name in QUANTITIES):
        raise InputError(*(prefix + fault for fault in faults or [NO_READINGS]))
    return readings, [prefix + fault for fault in faults]


def united(parts: Sequence[tuple[Parsed, list[str]]]) -> tuple[Parsed, list[str]]:
    """Several results of `parse_readings` as one. They may overlap where they agree."""
    if len(parts) == 1:
        return parts[0]
    tables, faults = [table.frame() for table, _ in parts], [fault for _, some in parts for fault in some]
    if not tables:
        raise InputError("name at least one readings table")
    if any(table["timestamp"].hasnans for table in tables):
        raise InputError(*faults, "several tables are joined by their timestamps, so each needs them")
    if len({table["timestamp"].dt.tz is None for table in tables}) > 1:
        raise InputError(*faults, "some tables' times have a UTC offset and others' have none; pass --timezone ZONE")
    whole = pd.concat(tables, ignore_index=True)
    whole.attrs[TIMEZONE] = feeder_zone(table.attrs.get(TIMEZONE) for table in tables)
    table, more = parse_readings(whole)
    return table, faults + [f"the tables together: {fault}" for fault in more]


def _or_raise(readings: Parsed, faults: list[str]) -> pd.DataFrame:
    if faults:
        raise InputError(*faults)
    return readings.frame()


def series_numbers(place: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """A place may have one row for each quantity, and then each of those runs through time by itself."""
    return place << len(QUANTITIES) | measured


def parse_rows(
    table: Table, date_order: DateOrder | None, decimal: DecimalMark | None, timezone: str | None, evidence: Evidence
) -> tuple[Rows | None, list[str]]:
    """All that can be done for one chunk of a table, and the faults. There are no rows if a column is missing."""
    columns, sizes, header_faults = known_columns(table.cells, is_continued=table.is_continued)
    faults = [*header_faults, *table.faults]
    if missing := missing_columns(columns, table.cells.columns):
        return None, missing + faults

    number_names = ("value", "std_dev") if is_measurement_table(columns) else NUMBER_COLUMNS
    number_cells = {name: columns[name] for name in number_names if name in columns}
    if "closed" in number_cells and number_cells["closed"].dtype.kind not in "iuf":
        number_cells["closed"] = relabel(parse_labels(columns["closed"]), _switch_state).astype(object)
    numbers, number_faults = parse_numbers(number_cells, decimal=decimal, separator=table.separator, evidence=evidence)
    numbers |= {name: size * numbers[name] for name, size in sizes.items()}
    measurement_faults: list[str] = []
    if is_by_index := is_measurement_table(columns):
        columns, numbers, measurement_faults = from_measurements(columns, numbers, evidence)
    rows = next(iter(columns.values())).index
    numbers, quantity_faults = standard_quantities(numbers, rows)

    place, places = parse_places(columns, evidence)
    measured = np.zeros(len(rows), dtype=np.uint8)
    for bit, name in enumerate(QUANTITIES):
        if name in numbers:
            measured |= ~np.isnan(numbers[name]) * np.uint8(1 << bit)
    # A row with neither a place nor a reading is an empty row, or a note.
    is_named = np.logical_or(*place_table(places)[:2].astype(bool))
    stamps = columns["timestamp"] if "timestamp" in columns else pd.Series(pd.NaT, index=rows)
    if not is_named.all():
        filled = (measured > 0) | is_named[place]
        place, measured, stamps = place[filled], measured[filled], stamps[filled]
        numbers = {name: values[filled] for name, values in numbers.items()}

    usable, place_faults = check_places(place, places, stamps.index, numbers)
    instants, time_faults = parse_instants(stamps, date_order, timezone, evidence)
    faults += number_faults + measurement_faults + quantity_faults + place_faults + time_faults
    return Rows(instants, place, places, numbers, measured, usable, is_by_index), faults


def _switch_state(word: str) -> str:
    return SWITCH_WORDS.get(word.lower(), word)


def parse_table(
    table: Table, date_order: DateOrder | None, decimal: DecimalMark | None, timezone: str | None
) -> tuple[Parsed | None, list[str]]:
    """The usable rows of a table's cells, if it has any, and the faults with the rows that each is about."""
    rows, faults = parse_rows(table, date_order, decimal, timezone, Evidence())
    if rows is None:
        return None, joined_faults(faults)
    instants, place, places, numbers, measured, usable, is_by_index = rows
    times, order_faults = instants.settle(lambda: series_numbers(place, measured))
    if instants.is_timed:
        usable &= times.notna()
    unit_faults: list[str] = []
    if "vm_pu" in numbers:
        is_off, unit_faults = not_in_pu(voltage_counts(numbers["vm_pu"], place, len(places)), place_table(places)[0])
        if unit_faults:
            numbers["vm_pu"][is_off[place]] = np.nan

    zone = feeder_zone([timezone]) or table_zone(table.cells) or timestamps_zone(instants.cells, times)
    is_by_index |= bool(table.cells.attrs.get(BY_INDEX))
    readings, conflicts = Parsed(instants.cells.index, times, place, places, numbers, is_by_index, zone), Conflicts()
    readings = merge_repeats(aligned(readings if usable.all() else readings.take(usable)), conflicts)
    return readings, joined_faults(faults + order_faults) + unit_faults + conflicts.faults()
