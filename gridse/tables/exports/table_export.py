"""An export that is a table, as traces."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gridse.errors import InputError, counted, listing
from gridse.tables.cells import Table
from gridse.tables.exports.clock import counted_hours, misdated_midnights, to_utc
from gridse.tables.exports.findings import Findings, named
from gridse.tables.exports.guesses import ANY_HEADERS, asking, guessed
from gridse.tables.exports.layout import (
    QUALITY,
    SAMPLED_ROWS,
    TimeColumns,
    find_time_columns,
    matching,
    squeezed,
    time_words,
)
from gridse.tables.exports.meanings import Meaning, translated
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.options import Options
from gridse.tables.exports.registers import parse_register, stated_unit
from gridse.tables.exports.sources import Sources, export_header, find_sources
from gridse.tables.exports.trace import Trace
from gridse.tables.faults import quoted, row_faults
from gridse.tables.feeder_zone import timestamps_zone
from gridse.tables.labels import parse_labels
from gridse.tables.numbers import parse_numbers
from gridse.tables.opening import read_table
from gridse.tables.timestamps import joined_date_and_time, parse_timestamps

_BAD_QUALITY = re.compile("bad.*|invalid|missing|nodata|(comm)?(fail|failed|failure|error|lost)|offline|stale")


@dataclass(frozen=True)
class Export:
    """A file whose header is understood."""

    file: str
    table: Table
    names: list[str]
    time: TimeColumns
    sources: Sources
    as_written: tuple[list[str], pd.DataFrame]
    """The headings and cells before the columns file was applied."""

    @property
    def meters(self) -> set[str]:
        """The mapped meters that it holds, or `UNNAMED`."""
        return {source.meter for found in self.sources.by_group for source in found}

    def with_meter(self, meter: str) -> "Export":
        """The same export, with its unnamed meter named."""
        by_group = [[source._replace(meter=meter) for source in found] for found in self.sources.by_group]
        return replace(self, sources=replace(self.sources, by_group=by_group))


def open_export(path: Path, file: str, meter_map: MeterMap, meanings: Sequence[Meaning], findings: Findings) -> Export:
    """Read a file's cells and make out its columns. `file` is its name in messages."""
    table = read_table(path, export_header(meter_map, meanings), *ANY_HEADERS)
    written = _with_units_row([str(name) for name in table.cells.columns], table.cells)
    if written[1].empty:
        raise InputError(*(f"{file}: {fault}" for fault in ("there are no rows below the header", *table.faults)))
    try:
        return _understood(file, table, written, meter_map, meanings)
    except InputError as error:
        guesses, is_sure = guessed(*written, meter_map, meanings)
        if is_sure:
            with suppress(InputError):
                columns = [one for one in guesses if one.heading in written[0]]
                export = _understood(file, table, written, meter_map, [*columns, *meanings])
                said = listing((f"{quoted(one.heading)} as {one.text}" for one in columns), 20)
                findings.note(f"{file}: from their contents, took {said}.")
                return export
        faults = (*table.faults, f"{error}. {asking(guesses)}")
        raise InputError(*(f"{file}: {fault}" for fault in faults)) from error


def _understood(
    file: str, table: Table, written: tuple[list[str], pd.DataFrame], meter_map: MeterMap, meanings: Sequence[Meaning]
) -> Export:
    names, cells, unit = translated(*written, meanings)
    top = cells.iloc[:SAMPLED_ROWS]
    first_cells = [
        next(iter(parse_labels(top.iloc[:, p]).dropna()), "") if time_words(n) else "" for p, n in enumerate(names)
    ]
    if (time := find_time_columns(names, first_cells)) is None:
        raise InputError(f"there is no column of times; the columns are {listing(map(quoted, written[0]), 20)}")
    untimed = [
        "" if p in time.positions or (time_words(n) and not parse_register(n)) else n for p, n in enumerate(names)
    ]
    sources = find_sources(cells, untimed, meter_map, unit or stated_unit(table.titles))
    if sources.unread and not any(sources.by_group):
        raise InputError(f"there is no unit that is read for {named('register', sources.unread.values())}")
    return Export(file, replace(table, cells=cells), names, time, sources, written)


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
        rows, times_ns, unknown_ns = (
            cells.index[own].to_numpy(),
            times[own].view(np.int64),
            np.broadcast_to(0, len(own)),
        )
        clock = export.time.stamps or options.stamps, zones[number]
        traces += [
            Trace(
                s.meter, s.register, s.label, s.is_tag, file, rows, times_ns, numbers[s.column][own], unknown_ns, *clock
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
    zones = [
        "UTC" if export.time.utc else (found and meter_map.meters[found[0].meter].timezone) or options.timezone
        for found in export.sources.by_group
    ]
    present = {zone for zone, found in zip(zones, export.sources.by_group, strict=True) if found}
    by_number = np.full(len(cells), np.datetime64("NaT", "ns"))
    if len(columns) == 2 and (hours := parse_labels(columns[1])).cat.categories.str.fullmatch(r"\d\d?").all():
        dates = parse_timestamps(columns[0], date_order=options.date_order)[0].to_numpy("datetime64[ns]")
        for zone in filter(None, present):
            own = np.array([name == zone for name in zones])[group] & hours.notna().to_numpy()
            by_number[own] = counted_hours(dates[own], hours[own].to_numpy(int), zone, group[own])
        if export.time.stamps == "beginning":
            by_number[:] = np.datetime64("NaT")
        if None in present and "25" in hours.cat.categories:
            findings.fault(f"{export.file}: an hour 25 is that of daylight saving's end; pass --timezone ZONE")
        columns[1] = hours.astype(object).mask(~np.isnat(by_number), "12")  # any hour that every day has
    stamps = columns[0] if len(columns) == 1 else joined_date_and_time(*columns)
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
        return times, [timestamps_zone(stamps, pd.DatetimeIndex(parsed)) or "UTC"] * len(zones)
    if len(columns) == 2 and (export.time.stamps or options.stamps) != "beginning":
        late = misdated_midnights(times, group)
        times[late] += np.timedelta64(1, "D")
        findings.note(f"{export.file}: 00:00 comes last in each day, so it is taken as 24:00.", count=late.sum())
    for zone in sorted(filter(None, present)):
        findings.note(f"{export.file}: times are taken as {zone}.")
        own = np.array([name == zone for name in zones])[group]
        times[own] = to_utc(times[own], zone, group[own], stamps[own], export.file, findings)
    return np.where(np.isnat(by_number), times, by_number), zones
