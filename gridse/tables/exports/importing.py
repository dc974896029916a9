"""Exports and a meter map in, a readings table out."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.exports.cumulative import mark_cumulative
from gridse.tables.exports.findings import Findings, counted, named
from gridse.tables.exports.infeed import find_signs, named_like_a_head
from gridse.tables.exports.intervals import fitting_grid
from gridse.tables.exports.meter_map import MeterMap, read_meter_map
from gridse.tables.exports.meters import metered
from gridse.tables.exports.options import EnergyKind, Options, Stamps, duration
from gridse.tables.exports.parts import with_parts_joined
from gridse.tables.exports.service import within_dates
from gridse.tables.exports.sources import UNNAMED
from gridse.tables.exports.stamps import settle_clocks
from gridse.tables.exports.totals import channel_means, readings_table
from gridse.tables.exports.traces import Export, Trace, open_export, read_traces
from gridse.tables.feeder_zone import feeder_zone
from gridse.tables.numbers import DecimalMark
from gridse.tables.readings import validate_readings
from gridse.tables.schema import TIMEZONE
from gridse.tables.timestamps import DateOrder


@dataclass(frozen=True)
class Imported:
    """The result of an import."""

    readings: pd.DataFrame
    """With the feeder's zone as `attrs["timezone"]`, if it is known."""
    notes: tuple[str, ...]
    """Sentences that say what was read, dropped and assumed."""


def import_exports(
    exports: Sequence[str | os.PathLike[str]],
    meter_map: str | os.PathLike[str],
    *,
    timezone: str | None = None,
    interval: str = "1h",
    stamps: Stamps | None = None,
    energy: EnergyKind | None = None,
    source_buses: Sequence[str] = (),
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
) -> Imported:
    """Turn meter and SCADA exports into a readings table of means, each labelled by the end of its `interval`.

    `timezone` is that of the clocks that state none; `stamps` and `energy` likewise speak only where a header does
    not. `source_buses` are those whose meters log an infeed, and are otherwise found from the files. One `InputError`
    lists every fault found.
    """
    options = Options(
        timezone=timezone,
        interval=interval,
        stamps=stamps,
        energy=energy,
        source_buses=(source_buses,) if isinstance(source_buses, str) else tuple(map(str, source_buses)),
        date_order=date_order,
        decimal=decimal,
    )
    paths = list(dict.fromkeys(map(Path, [exports] if isinstance(exports, str | os.PathLike) else exports)))
    if not paths:
        raise InputError("name at least one export")
    findings = Findings()
    try:
        meters = read_meter_map(Path(meter_map), findings, decimal, date_order)
    except InputError as error:
        raise InputError(*error.faults, *(f"{path} does not exist" for path in paths if not path.exists())) from error
    for bus in sorted(set(options.source_buses) - {meter.bus for meter in meters.meters.values()}):
        findings.note(f"The map has no meter at the source bus {bus}.")
    by_file = [
        with_parts_joined(mark_cumulative(own, energy, findings), findings)
        for own in _read_files(paths, meters, options, findings)
        if own
    ]
    if not by_file:
        raise _nothing_usable(findings)
    traces = [trace for own in by_file for trace in own]
    if len({trace.in_utc for trace in traces}) > 1:
        naive = listing(dict.fromkeys(trace.file for trace in traces if not trace.in_utc))
        findings.fault(f"{naive}: times have no zone or UTC offset, but other times do; pass --timezone ZONE")

    grid = fitting_grid(traces, options)
    by_meter = defaultdict(list)
    for own in by_file:
        for trace in settle_clocks(own, grid, findings):
            by_meter[trace.meter].append(trace)
    all_metered = [metered(meter, by_meter[name], meters, grid, findings) for name, meter in meters.meters.items()]
    findings.raise_faults()
    all_metered = [within_dates(m, grid, findings) for m in all_metered]
    signs, sources = find_signs(all_metered, options.source_buses, grid, findings)
    means = channel_means(all_metered, signs, sources, grid, findings)
    if not means:
        raise _nothing_usable(findings)
    readings = validate_readings(readings_table(means, grid, in_utc=traces[0].in_utc))
    stated = feeder_zone(meter.timezone or timezone for meter in meters.meters.values())
    if zone := stated or feeder_zone(trace.zone for trace in traces):
        readings.attrs[TIMEZONE] = zone
    return Imported(readings, (*findings.notes, _summary(readings, grid.length_ns)))


def _read_files(paths: list[Path], meter_map: MeterMap, options: Options, findings: Findings) -> list[list[Trace]]:
    """Each file's traces. Files that do not name their meter come last, when it shows which meters are left."""
    name_counts = Counter(path.name for path in paths)
    by_file, unnamed = [], []
    seen: set[str] = set()
    all_opened = True
    for path in paths:
        try:
            export = open_export(path, path.name if name_counts[path.name] == 1 else str(path), meter_map, options)
        except InputError as error:
            all_opened = False
            for fault in error.faults:
                findings.fault(fault)
            continue
        if UNNAMED in export.meters and (meter := meter_map.split_tag(path.stem)[0]):
            findings.note(f"{export.file}: no column names the meter; took {meter} from the file's name.")
            export = export.with_meter(meter)
        if UNNAMED in export.meters:
            unnamed.append(export)
        else:
            seen |= export.meters
            by_file.append(read_traces(export, meter_map, options, findings))
    for export in unnamed if all_opened else ():
        if meter := _meter_left_over(export, seen, meter_map, findings):
            by_file.append(read_traces(export.with_meter(meter), meter_map, options, findings))
    return by_file


def _meter_left_over(export: Export, seen: set[str], meter_map: MeterMap, findings: Findings) -> str | None:
    left = [meter for name, meter in meter_map.meters.items() if name not in seen]
    fitting = [meter for meter in left if meter.line or named_like_a_head(meter)] or left
    if len(fitting) == 1:
        findings.note(f"{export.file}: no column names the meter; took {fitting[0].name}, which no other export has.")
        return fitting[0].name
    choice = f"it could be any of {named('meter', (m.name for m in fitting))}" if left else "the map has none left over"
    findings.fault(
        f"{export.file}: no column names the meter, and {choice}; "
        "list its meter in the map, and add a meter column or name the file after it"
    )
    return None


def _nothing_usable(findings: Findings) -> InputError:
    """The faults, if there are any; otherwise the notes are what explains it."""
    findings.raise_faults()
    return InputError(" ".join(["the exports hold no usable readings of the map's meters.", *findings.notes]))


def _summary(readings: pd.DataFrame, length_ns: int) -> str:
    times = readings["timestamp"]
    clock = "on the exports' own clock, as no zone is known" if times.dt.tz is None else "in UTC"
    return (
        f"The result has {counted(times.nunique(), 'interval')} of {duration(length_ns)} at "
        f"{counted(readings['bus'].nunique(), 'bus')}. Each is labelled by its end, {clock}: "
        f"{times.iloc[0]:%Y-%m-%d %H:%M} to {times.iloc[-1]:%Y-%m-%d %H:%M}."
    )
