"""Exports and a meter map in, a readings table out."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gridse.errors import InputError, counted, listing
from gridse.tables.exports.findings import Findings
from gridse.tables.exports.formats import read_files
from gridse.tables.exports.infeed import find_signs
from gridse.tables.exports.intervals import fitting_grid
from gridse.tables.exports.meanings import read_meanings
from gridse.tables.exports.meter_map import read_meter_map
from gridse.tables.exports.meters import metered
from gridse.tables.exports.options import EnergyKind, Options, Stamps, duration
from gridse.tables.exports.reconciling import check_losses, reconciled
from gridse.tables.exports.service import within_dates
from gridse.tables.exports.stamps import settle_clocks
from gridse.tables.exports.totals import channel_means, readings_table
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
    interval: str | None = None,
    columns: str | os.PathLike[str] | None = None,
    stamps: Stamps | None = None,
    energy: EnergyKind | None = None,
    source_buses: Sequence[str] = (),
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
) -> Imported:
    """Turn meter and SCADA exports into a readings table of means, each labelled by the end of its `interval`.

    The interval is by default the meters' own. `columns` is a file that says what other headings mean.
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
    meanings = read_meanings(Path(columns)) if columns else []
    by_file = read_files(paths, meters, meanings, options, findings)
    if not by_file:
        raise _nothing_usable(findings)
    traces = [trace for own in by_file for trace in own]
    if len({trace.zone is None for trace in traces}) > 1:
        naive = listing(dict.fromkeys(trace.file for trace in traces if not trace.zone))
        findings.fault(f"{naive}: times have no zone or UTC offset, but other times do; pass --timezone ZONE")

    grid = fitting_grid(traces, options, findings)
    by_meter = defaultdict(list)
    for own in by_file:
        for trace in settle_clocks(own, grid, findings):
            by_meter[trace.meter].append(trace)
    all_metered = [metered(meter, by_meter[name], meters, grid, findings) for name, meter in meters.meters.items()]
    if interval is None:
        check_losses(all_metered, grid, findings)
    findings.raise_faults()
    all_metered = [within_dates(m, grid, findings) for m in all_metered]
    signs, sources = find_signs(all_metered, options.source_buses, grid, findings)
    means = channel_means(all_metered, signs, sources, grid, findings)
    if not means:
        raise _nothing_usable(findings)
    readings = validate_readings(readings_table(means, grid, in_utc=bool(traces[0].zone)))
    stated = feeder_zone(meter.timezone or timezone for meter in meters.meters.values())
    if zone := stated or feeder_zone(trace.zone for trace in traces):
        readings.attrs[TIMEZONE] = zone
    return Imported(
        readings, (*reconciled(all_metered, means, grid), *findings.notes, _summary(readings, grid.length_ns))
    )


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
