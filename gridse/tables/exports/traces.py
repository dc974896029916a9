"""One export file as traces: each register of each meter through time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.cells import Table, file_faults
from gridse.tables.exports.clock import joined_date_and_time, misdated_midnights, steadied, to_utc
from gridse.tables.exports.findings import Findings, counted, named
from gridse.tables.exports.green_button import is_green_button, read_green_button
from gridse.tables.exports.layout import QUALITY, TimeColumns, find_time_columns, matching, squeezed, time_words
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.nem12 import read_nem12
from gridse.tables.exports.options import Options, Stamps
from gridse.tables.exports.registers import Register, parse_register, stated_unit
from gridse.tables.exports.sources import Sources, export_header, find_sources
from gridse.tables.faults import quoted, row_faults
from gridse.tables.feeder_zone import timestamps_zone
from gridse.tables.labels import parse_labels
from gridse.tables.numbers import parse_numbers
from gridse.tables.opening import frame_table, read_table
from gridse.tables.timestamps import parse_timestamps

_BAD_QUALITY = re.compile("bad.*|invalid|missing|nodata|(comm)?(fail|failed|failure|error|lost)|offline|stale")


@dataclass(frozen=True)
class Trace:
    """One register of one meter in one file, in time order."""

    meter: str
    register: Register
    label: str
    is_tag: bool
    file: str
    rows: np.ndarray
    times_ns: np.ndarray
    values: np.ndarray
    """As logged, with NaN for an empty cell."""
    step_ns: int | None
    stamps: Stamps | None
    """What the header or the user says of the timestamps."""
    zone: str | None
    """That of the export's clock, if it is known. The times are then in UTC."""
    is_plain: bool = False
    """Whether the file's format says that its energy is each interval's."""

    @property
    def in_utc(self) -> bool:
        """Or else on the export's own clock."""
        return self.zone is not None


@dataclass(frozen=True)
class Export:
    """A file whose header is understood."""

    file: str
    table: Table
    names: list[str]
    time: TimeColumns
    sources: Sources
    is_standard: bool
    """Whether its format is NEM12 or Green Button."""

    @property
    def meters(self) -> set[str]:
        """The mapped meters that it holds, or `UNNAMED`."""
        return {source.meter for found in self.sources.by_group for source in found}

    def with_meter(self, meter: str) -> "Export":
        """The same export, with its unnamed meter named."""
        by_group = [[source._replace(meter=meter) for source in found] for found in self.sources.by_group]
        return replace(self, sources=replace(self.sources, by_group=by_group))


def open_export(path: Path, file: str, meter_map: MeterMap, options: Options) -> Export:
    """Read a file's cells and make out its columns. `file` is its name in messages."""
    with file_faults(path):
        standard = read_green_button(path, meter_map) if is_green_button(path) else read_nem12(path, options.timezone)
    table = read_table(path, export_header(meter_map)) if standard is None else frame_table(standard)
    names, cells = _with_units_row([str(name) for name in table.cells.columns], table.cells)
    top = cells.iloc[:1000]
    first_cells = [
        next(iter(parse_labels(top.iloc[:, p]).dropna()), "") if time_words(n) else "" for p, n in enumerate(names)
    ]
    time = find_time_columns(names, first_cells)
    try:
        if time is None:
            raise InputError(f"there is no column of times; the columns are {listing(map(quoted, names), 20)}")
        if cells.empty:
            raise InputError("there are no rows below the header")
        untimed = [
            "" if p in time.positions or (time_words(n) and not parse_register(n)) else n for p, n in enumerate(names)
        ]
        sources = find_sources(cells, untimed, meter_map, stated_unit(table.titles))
        return Export(file, replace(table, cells=cells), names, time, sources, standard is not None)
    except InputError as error:
        raise InputError(*(f"{file}: {fault}" for fault in (*error.faults, *table.faults))) from error


def _with_units_row(names: list[str], cells: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Add to the header a row of units below it."""
    texts = [
        cell.strip() if isinstance(cell, str) else "" if pd.isna(cell) is True else "0"
        for cell in cells.iloc[:1].to_numpy().ravel()
    ]
    if any(re.search(r"\d", text) for text in texts) or not any(map(parse_register, texts)):
        return names, cells
    return [
        f"{n} ({text})" if parse_register(text) or "utc" in text.lower() else n
        for n, text in zip(names, texts, strict=True)
    ], cells.iloc[1:]


def read_traces(export: Export, meter_map: MeterMap, options: Options, findings: Findings) -> list[Trace]:
    """The traces of the export's mapped meters. The other rows are counted, and not looked at further."""
    file, sources = export.file, export.sources
    findings.file_faults(file, export.table.faults)
    _report_left_out(export, findings)
    wanted = np.array([bool(found) for found in sources.by_group])[sources.group]
    if not wanted.any():
        return []
    cells, group = (
        (export.table.cells, sources.group) if wanted.all() else (export.table.cells[wanted], sources.group[wanted])
    )
    numbers = _numbers(export, cells, options, findings)
    # A row with neither a time nor a reading is an empty row.
    filled = np.any([~np.isnan(values) for values in numbers.values()], axis=0)
    filled |= parse_labels(cells.iloc[:, export.time.positions[0]]).notna().to_numpy()
    if not filled.all():
        cells, group, numbers = cells[filled], group[filled], {p: values[filled] for p, values in numbers.items()}
    times, zones = _instants(export, cells, group, meter_map, options, findings)
    timed = np.flatnonzero(~np.isnat(times))
    traces = []
    for number, positions in pd.Series(timed).groupby(group[timed]).indices.items():
        own = timed[positions]
        own = own[np.argsort(times[own], kind="stable")]
        times_ns, step_ns = steadied(times[own].view(np.int64))
        rows, stamps = cells.index[own].to_numpy(), export.time.stamps or options.stamps
        traces += [
            Trace(
                s.meter,
                s.register,
                s.label,
                s.is_tag,
                file,
                rows,
                times_ns,
                numbers[s.column][own],
                step_ns,
                stamps,
                zones[number],
                export.is_standard,
            )
            for s in sources.by_group[number]
        ]
    return traces


def _report_left_out(export: Export, findings: Findings) -> None:
    sources, cells = export.sources, export.table.cells
    sizes = np.bincount(sources.group, minlength=len(sources.by_group))
    found = [source for group in sources.by_group for source in group]
    used = {*sources.key_columns, *export.time.positions, *(source.column for source in found)}
    used.update(matching(QUALITY, export.names))
    if found:
        rows = counted(sizes[[bool(group) for group in sources.by_group]].sum(), "row")
        labels = listing(dict.fromkeys(source.label for source in found))
        findings.note(f"{export.file}: read {rows} of {counted(len(export.meters), 'meter')}, with {labels}.")
        if ignored := [name for position, name in enumerate(export.names) if name and position not in used]:
            findings.note(f"{export.file}: ignored the columns {listing(ignored)}.")
    for groups, noun, reason in (
        (sources.unmapped, "meter", "not in the meter map"),
        (sources.unread, "register", "with no unit that is read"),
    ):
        if groups:
            rows = counted(sizes[list(groups)].sum(), "row")
            findings.note(f"{export.file}: dropped {rows} of {named(noun, groups.values())}, {reason}.")
    nameless = cells[np.isin(sources.group, sources.nameless)]
    timed = parse_labels(nameless.iloc[:, export.time.positions[0]]).astype(object).str.contains(r"\d", na=False)
    findings.file_faults(export.file, row_faults("the meter is not named", nameless.index, timed.to_numpy(bool)))


def _numbers(export: Export, cells: pd.DataFrame, options: Options, findings: Findings) -> dict[int, np.ndarray]:
    """The columns of readings by position, without those that the file itself flags as bad."""
    positions = sorted({source.column for found in export.sources.by_group for source in found})
    names = [
        export.names[p] + (f" (column {p + 1})" if export.names.count(export.names[p]) > 1 else "") for p in positions
    ]
    columns = {name: cells.iloc[:, position] for name, position in zip(names, positions, strict=True)}
    numbers, faults = parse_numbers(columns, decimal=options.decimal, separator=export.table.separator)
    flagged = np.zeros(len(cells), dtype=bool)
    for position in matching(QUALITY, export.names):
        quality = parse_labels(cells.iloc[:, position])
        flagged |= quality.isin([t for t in quality.cat.categories if _BAD_QUALITY.fullmatch(squeezed(t))]).to_numpy()
    findings.note(f"{export.file}: dropped {counted(flagged.sum(), 'row')} flagged as bad.", count=flagged.sum())
    for name, values in numbers.items():
        infinite = np.isinf(values) & ~flagged
        faults += row_faults(f"{name} is infinite", cells.index, infinite)
        values[flagged | infinite] = np.nan
    findings.file_faults(export.file, faults)
    return dict(zip(positions, numbers.values(), strict=True))


def _instants(
    export: Export, cells: pd.DataFrame, group: np.ndarray, meter_map: MeterMap, options: Options, findings: Findings
) -> tuple[np.ndarray, Sequence[str | None]]:
    """Each row's time, and each group's zone. With a zone, the time is in UTC."""
    columns = [cells.iloc[:, position] for position in export.time.positions]
    stamps = columns[0] if len(columns) == 1 else joined_date_and_time(*columns)
    zones = [
        "UTC" if export.time.utc else (found and meter_map.meters[found[0].meter].timezone) or options.timezone
        for found in export.sources.by_group
    ]
    present = {zone for zone, found in zip(zones, export.sources.by_group, strict=True) if found}
    parsed, faults = parse_timestamps(stamps, date_order=options.date_order)
    has_offsets = parsed.dt.tz is not None
    if has_offsets and faults and len(present) == 1:  # some rows may lack their offset
        parsed, faults = parse_timestamps(
            stamps, date_order=options.date_order, timezone=min(present, key=str), series=group
        )
    if not faults:
        faults = row_faults("the timestamp is empty", cells.index, parsed.isna().to_numpy())
    findings.file_faults(export.file, faults)
    times = parsed.to_numpy("datetime64[ns]", copy=True)
    if has_offsets:
        findings.note(f"{export.file}: times carry their UTC offset.")
        return times, [timestamps_zone(stamps, parsed) or "UTC"] * len(zones)
    if len(columns) == 2 and (export.time.stamps or options.stamps) != "beginning":
        late = misdated_midnights(times, group)
        times[late] += np.timedelta64(1, "D")
        findings.note(f"{export.file}: 00:00 comes last in each day, so it is taken as 24:00.", count=late.sum())
    for zone in sorted(filter(None, present)):
        findings.note(f"{export.file}: times are taken as {zone}.")
        own = np.array([name == zone for name in zones])[group]
        times[own] = to_utc(times[own], zone, group[own], stamps[own], export.file, findings)
    return times, zones
