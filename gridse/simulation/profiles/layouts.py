"""Which layout a profile has, and what its columns mean: PJM's exports and zone files, and plain tables."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.simulation.profiles.hours import HOUR, Options, Rows, place_rows, step_of
from gridse.simulation.profiles.weather import YEAR
from gridse.tables.cells import SEPARATORS, TEXT, Header, Table, column_name
from gridse.tables.faults import cell_faults, row_faults
from gridse.tables.labels import parse_labels, relabel
from gridse.tables.numbers import parse_numbers
from gridse.tables.opening import read_table
from gridse.tables.timestamps import DateOrder, joined_date_and_time, parse_timestamps

Kind = Literal["load", "PV"]

_PJM_TIMEZONE = "America/New_York"
_PJM_TIMES = ("datetime_beginning_utc", "datetime_beginning_ept")
_PJM_COLUMNS = {"load": ("load_area", "mw"), "PV": ("area", "solar_generation_mw")}
_PJM_ZONE = re.compile(r"(aep|comed|dayton|deok|dom|duq|ekpc|fe|ni|pjme|pjmw|pjm_load)(_mw)?")
_TIME = re.compile(
    r"((local|utc|start|end)_?)?(time_?stamp|date_?time|time|date)(_(local|utc|gmt|ept|start|beginning|end|ending))*"
    r"|(hour|interval|period)_?(start|beginning|end|ending)|hours?"
)
_CALENDAR = ("year", "month", "day", "minute")
_NO_CUSTOMER = re.compile(r"|unnamed_\d+|index(_level_\d+)?|(time_?)?step|row|weekday|total|sum|.*(qload|[km]varh?)")
_UNIT = re.compile(r"(?:^|[\s_(\[\uff08]+)(?:in )?([km]wh?)[)\]\uff09]?$", re.IGNORECASE)
_VALUE_OR_DATE = re.compile(r"\d+(_\d+|_[a-z]{3}_\d).*|\d+e_?\d+|nan")


def read_rows(path: Path, kind: Kind, options: Options) -> Rows:
    """The file's rows with their times and values. Faults of single rows are collected, not raised."""
    table = _read_cells(path)
    filled = np.any([_is_filled(cells) for _, cells in table.cells.items()], axis=0)
    if not filled.any():
        raise InputError(*(f"{path}: {fault}" for fault in table.faults or ["there are no rows below the header"]))
    names = [column_name(name) for name in table.cells.columns]
    if not set(names).isdisjoint(_PJM_TIMES) and not set(names).isdisjoint(("area", "load_area", "zone")):
        rows = _pjm_export(table, table.cells[filled].set_axis(names, axis=1), kind, options, path)
    else:
        rows = _wide_table(table, filled, options, is_pjm=_is_zone_file(table.cells.columns))
    rows.faults[:0] = table.faults
    return rows


def _is_filled(cells: pd.Series) -> np.ndarray:
    return cells.notna().to_numpy() if cells.dtype.kind in "iuf" else _text(cells).ne("").to_numpy(bool, na_value=False)


def _read_cells(path: Path) -> Table:
    """Customers may have any labels, even numbers, so the header is sought by ever weaker signs."""

    def labels(names: Sequence[str]) -> list[str]:
        return [] if any(map(_VALUE_OR_DATE.fullmatch, names)) else [name for name in names if name]

    def has_time(names: Sequence[str]) -> bool:
        is_title = any(re.match(r"\d+_\w+_\d", name) for name in names)  # such as "Date, 2024-01-31"
        return any(map(_TIME.fullmatch, names)) and sum(map(bool, names)) > 1 and not is_title

    def has_several(names: Sequence[str]) -> bool:
        return len(labels(names)) > 1 or (len(labels(names)) == 1 and not names[0])

    description = "a label for each customer (labels that are numbers must be in row 1, or beside a timestamp)"
    with suppress(InputError):
        return read_table(path, Header(has_time, description))
    for matches in (has_several, lambda names: len(labels(names)) == len(names) == 1):
        with suppress(InputError):
            table = read_table(path, Header(matches, description))
            names = table.cells.columns
            # Below other rows, one with a number in it is more likely data than the header.
            is_data = table.cells.index.min() != 2 and any(column_name(name).isdecimal() for name in names)
            is_padded_title = len(names) == 1 and names[0].endswith(SEPARATORS)
            if not is_data and not is_padded_title:
                return table
    return read_table(path, Header(lambda _: False, description))  # raises, with the cause


def _is_zone_file(header: pd.Index) -> bool:
    names = set(map(column_name, header)) - {""}
    zones = {name for name in names if _PJM_ZONE.fullmatch(name)}
    # Without its unit, a zone's name may be a customer's, unless all columns are zones.
    is_certain = any(zone.endswith("_mw") for zone in zones) or len(names - zones) == 1
    return "datetime" in names and bool(zones) and is_certain


def _pjm_export(table: Table, cells: pd.DataFrame, kind: Kind, options: Options, path: Path) -> Rows:
    area, value = _PJM_COLUMNS[kind]
    area = "zone" if area not in cells and "zone" in cells else area
    time = next(name for name in _PJM_TIMES if name in cells)
    if faulty := [name for name in (time, area, value) if list(cells.columns).count(name) != 1]:
        raise InputError(
            f"{path} is an export of PJM, but not of {kind}: that has the columns {listing(faulty)}, each once, and "
            f"this has {listing(cells.columns, 20)}"
        )
    rows = Rows(per_customer=False, unit="mw", notes=[f"Read as PJM's {kind} export."])
    zone = "zone" if list(cells.columns).count("zone") == 1 else area
    labels = {key: relabel(parse_labels(cells[name]), str.upper) for key, name in (("zone", zone), ("area", area))}
    places = pd.DataFrame(labels).astype(object)
    in_several = places.groupby("area")["zone"].transform("nunique").gt(1).to_numpy()
    rows.faults += cell_faults("the area {} is in several zones", places["area"], in_several)
    rows.faults += row_faults("the zone or area is empty", cells.index, places.isna().any(axis=1).to_numpy())
    # RFC is the reliability region that holds the market regions MIDATL and WEST.
    totals = ["RTO", "RFC"] if places["zone"].isin(["MIDATL", "WEST"]).any() else ["RTO"]
    is_total = places["zone"].isin(totals)
    if is_total.any() and not is_total.all():
        rows.notes.append(f"Totals of the other rows are dropped: {listing(places['zone'][is_total].unique())}.")
        cells, places = cells[~is_total], places[~is_total]
    if places["area"].nunique() > places["zone"].nunique():
        rows.notes.append("Areas are summed to their zones; a zone has no value in an hour that lacks one of them.")
    rows.places = places
    rows.values = _numbers(rows, {value: cells[value]}, table, options)
    place_rows(rows, cells[time], _pjm_options(cells[time], options), ending=False, in_utc=time.endswith("utc"))
    return rows


def _pjm_options(cells: pd.Series, options: Options) -> Options:
    """PJM's clock is Eastern, and its month comes first, unless a spreadsheet has saved the dates its own way."""
    date_order = options.date_order
    if date_order is None and parse_timestamps(cells)[1]:

        def misfit(order: DateOrder) -> tuple[int, pd.Timedelta]:
            times, _ = parse_timestamps(cells, date_order=order)
            return times.isna().sum(), times.max() - times.min()

        date_order = min(reversed(get_args(DateOrder)), key=misfit)
    return options._replace(date_order=date_order, timezone=_PJM_TIMEZONE)


def _wide_table(table: Table, filled: np.ndarray, options: Options, *, is_pjm: bool) -> Rows:
    layout = "a file of PJM's zones" if is_pjm else "a plain table with a column for each customer"
    rows = Rows(per_customer=not is_pjm, notes=[f"Read as {layout}."])
    cells = _with_units_row(table.cells[filled])
    time, time_name, used = _time_column(cells)
    customers = cells.iloc[:, [position for position in range(cells.shape[1]) if position not in used]]
    columns, unit = _customer_columns(rows, customers)
    rows.values = _numbers(rows, columns, table, options)
    if time is None:
        rows.notes.append(f"There are no dates: rows, even empty ones, are consecutive hours from {YEAR}-01-01.")
        rows.starts = pd.Timestamp(YEAR, 1, 1) + HOUR * _hour_counts(rows, cells, used, table.cells.index)
    else:
        ending = is_pjm or bool(re.search("end", time_name)) or time.astype(str).str.contains(r"[ T]24:00").any()
        options = _pjm_options(time, options) if is_pjm else options
        place_rows(rows, time, options, ending=ending, in_utc=bool(re.search("utc|gmt", time_name)))
    if unit and unit.endswith("h"):
        rows.values *= HOUR / step_of(rows.starts)
        rows.notes.append("The energy of each interval is turned into its mean power.")
    rows.unit = "mw" if is_pjm else unit and unit.removesuffix("h")
    return rows


def _with_units_row(cells: pd.DataFrame) -> pd.DataFrame:
    """Move a first row of units into the header."""
    first = ["" if pd.isna(cell) is True else column_name(cell) for cell in cells.iloc[0]]
    units = [cell if re.fullmatch(r"[km](w|var)h?", cell) else "" for cell in first]
    if not any(units) or any(re.search(r"\d", cell) for cell in first):
        return cells
    names = [
        name if not unit or column_name(name).endswith(unit) else f"{name} {unit}"
        for name, unit in zip(cells.columns, units, strict=True)
    ]
    return cells.iloc[1:].set_axis(names, axis=1)


def _time_column(cells: pd.DataFrame) -> tuple[pd.Series | None, str, list[int]]:
    """The timestamps, if any, the header that describes them, and the positions of all columns that tell the time."""
    names = [column_name(name) for name in cells.columns]
    used = [position for position, name in enumerate(names) if _TIME.fullmatch(name) or name in _CALENDAR]
    # Whatever it is called, a column of dates is no customer. Numbers are dates only under a name that says so.
    for position in range(min(2, len(names))):
        top = cells.iloc[:5, position].astype(str)
        if position not in used and top.str.match(r"\s*\w+[-/. ]\w+[-/. ]\d").any() and _holds_dates(top):
            used.append(position)
    parts = {names[position]: cells.iloc[:, position] for position in used}
    if parts.keys() >= {"year", "month", "day"}:
        parts["date"] = _text(parts["year"]) + "-" + _text(parts["month"]) + "-" + _text(parts["day"])
    dated = [name for name, part in parts.items() if name not in _CALENDAR and _holds_dates(part.iloc[:100])]
    clocks = [name for name in parts if name not in dated and name not in _CALENDAR]
    if not dated:
        # Text that is neither dates nor counts is left for the parser to name.
        dated = [name for name in clocks if pd.to_numeric(_text(parts[name]), errors="coerce").isna().all()]
        return (parts[dated[0]], dated[0], used) if dated else (None, "", used)
    name = min(dated, key=lambda name: ("utc" in name, "end" in name, name == "date"))
    date = _text(parts[name]).str.removesuffix(" 00:00:00")  # a spreadsheet stores a date as its midnight
    if not clocks or date.str.contains(":").any():
        return parts[name], name, used
    clock = _text(parts[clocks[0]])
    if clock.str.fullmatch(r"\d\d?").all():
        clock += ":" + (_text(parts["minute"]).str.zfill(2) if "minute" in parts else "00")
    return joined_date_and_time(date, clock), f"{name} {clocks[0]}", used


def _text(cells: pd.Series) -> pd.Series:
    return cells.astype(TEXT).str.strip().str.removesuffix(".0")


def _holds_dates(cells: pd.Series) -> bool:
    return any(parse_timestamps(cells, date_order=order)[0].notna().any() for order in get_args(DateOrder))


def _hour_counts(rows: Rows, cells: pd.DataFrame, used: list[int], every_row: pd.Index) -> pd.Series:
    """Each row's hour in a table without dates. An empty row is a missing hour, unless a column counts the hours."""
    counters = [position for position in used if column_name(cells.columns[position]) not in _CALENDAR]
    if not counters:
        return pd.Series(every_row[every_row >= cells.index.min()].get_indexer(cells.index), index=cells.index)
    counter = cells.iloc[:, counters[0]]
    counts = pd.to_numeric(_text(counter), errors="coerce").astype(float)
    off = np.append(False, ~counts.diff().iloc[1:].isin((1, -23)))  # it may start again each day
    rows.faults += cell_faults(f"{counter.name} holds {{}}, which is neither a date nor the next hour", counter, off)
    return pd.Series(range(len(cells)), index=cells.index)


def _customer_columns(rows: Rows, cells: pd.DataFrame) -> tuple[dict[str, pd.Series], str | None]:
    """The columns of active power by their labels, and the unit that their headers give."""
    headers = parse_labels(pd.Series(cells.columns, dtype=object)).astype(object).fillna("")
    found, dropped = [], []
    for position, header in enumerate(headers):
        column, unit = cells.iloc[:, position], _UNIT.search(header)
        label = re.sub("_pload$", "", header[: unit.start()] if unit else header, flags=re.IGNORECASE) or header
        has_numbers = _text(column).str.match(r"\W*\d").any()
        is_only_total = column_name(label) in ("total", "sum") and sum(map(bool, headers)) == 1
        if has_numbers and (is_only_total or not _NO_CUSTOMER.fullmatch(column_name(label))):
            found.append((label, unit and unit[1].lower(), column))
        elif not header and has_numbers and not _text(column).str.fullmatch(r"\d+", na=False).all():
            rows.faults.append("a column holds values, but has no label in the header")
        elif header or has_numbers:
            dropped.append(header or "an unnamed one")
    if reactive := [name for name in dropped if re.search("(qload|varh?)$", column_name(name))]:
        rows.notes.append(f"Only active power is kept; reactive columns are dropped: {listing(reactive, 3)}.")
    if others := [name for name in dropped if name not in reactive]:
        rows.notes.append(f"Columns that are an index, a total, text or empty are dropped: {listing(others)}.")
    labels = pd.Index([label for label, _, _ in found])
    rows.faults += [f"the column {label} appears more than once" for label in labels[labels.duplicated()].unique()]
    units = {unit: label for label, unit, _ in reversed(found)}
    if len(units) > 1:
        examples = listing(f"{label} has {unit or 'none'}" for unit, label in units.items())
        rows.faults.append(f"the headers differ in their units ({examples}); give every column the same")
    if not found:
        rows.faults.append("no column holds a customer's active power")
    return {label: column for label, _, column in found}, next(iter(units), None)


def _numbers(rows: Rows, columns: dict[str, pd.Series], table: Table, options: Options) -> pd.DataFrame:
    numbers, faults = parse_numbers(columns, decimal=options.decimal, separator=table.separator)
    rows.faults += faults
    for name, values in numbers.items():
        rows.faults += cell_faults(f"{name} holds {{}}, which is not finite", columns[name], np.isinf(values))
    return pd.DataFrame(numbers, index=next(iter(columns.values())).index if columns else None)
