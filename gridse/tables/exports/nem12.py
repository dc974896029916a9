"""NEM12, the Australian Energy Market Operator's format for interval data, by its "Meter Data File Format"."""

import csv
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
from nemreader.nem_objects import NmiDetails
from nemreader.nem_reader import parse_200_row, parse_400_row, parse_datetime

from gridse.errors import InputError, listing
from gridse.tables.cells import check_bytes
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.options import DAY_NS
from gridse.tables.exports.trace import Series
from gridse.tables.local_time import find_zone, standard_offset
from gridse.tables.numbers import MISSING_WORDS
from gridse.tables.opening import MAX_ROWS

# A value takes at least two bytes, and most take six.
MAX_BYTES = 8 * MAX_ROWS
# By the first letter of a channel's suffix. The others are check meters, means of these, or no energy.
DIRECTIONS = {"E": "delivered", "B": "received", "Q": "delivered", "K": "received", "N": "net", "V": "volts"}
# Its header record, or else its first channel and day. A spreadsheet may have changed the separator.
_START = re.compile(r'(?im)^[ "]*[12]00[ "]*([,;\t])(?:[ "]*NEM(1[23])|.*\n[\s,;"]*300[ "]*\1[ "]*\d{8})')
_QUALITY = re.compile(r"(?i)[AEFNSV](\d\d)?")


class Day(NamedTuple):
    """One record of a channel's values."""

    file: str
    row: int
    channel: NmiDetails
    date: datetime
    revision: tuple[datetime, bool]
    """When it was last updated, and whether it is more than a forward estimate."""
    values: np.ndarray


def read_days(path: Path, file: str) -> list[Day] | None:
    """Of a file or a zip of files, and None for another format."""
    if path.suffix.lower() != ".zip":
        with path.open("rb") as raw:
            return _read(raw, file, path.stat().st_size)
    try:
        with zipfile.ZipFile(path) as folder:
            members = folder.infolist()
            found = [_read(folder.open(one), file, sum(m.file_size for m in members)) for one in members]
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{file} is damaged, locked by a password or not a zip file ({error})") from error
    return [day for days in found for day in days or ()] or None


def _read(raw: IO[bytes], file: str, size_bytes: int) -> list[Day] | None:
    with io.TextIOWrapper(raw, "utf-8-sig", "replace") as text:
        if not (start := _START.search(text.read(4000))):
            return None
        if start[2] == "13":
            raise InputError(f"{file} is NEM13, which has only a reading for each bill; ask for interval data as NEM12")
        check_bytes(size_bytes, Path(file), MAX_BYTES)
        text.seek(0)
        if not (days := list(_days(csv.reader(text, delimiter=start[1]), file))):
            raise InputError(f"{file} is NEM12, but has no readings")
        return days


def _days(rows: Iterable[list[str]], file: str) -> Iterator[Day]:
    channel, values = None, np.zeros(0)
    for number, cells in enumerate(rows, start=1):
        row = [cell.strip().replace(",", ".") for cell in cells] + [""] * 9
        try:
            if row[0] == "200":
                channel = parse_200_row([*row[:2], *(cell.upper() for cell in row[2:])])
            elif channel and row[0] == "300":
                count = 24 * 60 // channel.interval_length
                if not (len(row) > count + 5 and _QUALITY.fullmatch(quality := row[count + 2].upper())):
                    raise ValueError(f"{channel.interval_length} minutes need {count} values and then a quality flag")
                if not (date := parse_datetime(row[1])):
                    raise ValueError(f"{row[1]!r} is no date")
                values = np.array(
                    ["nan" if cell.lower() in MISSING_WORDS else cell for cell in row[2 : count + 2]], dtype=float
                )
                values[: count * (quality == "N")] = np.nan
                revision = parse_datetime(row[count + 5]) or datetime.min, quality[0] != "E"
                yield Day(file, number, channel, date, revision, values)
            elif channel and row[0] == "400":
                first, last, flag, *_ = parse_400_row(row, channel.interval_length)
                if flag.upper() == "N":
                    values[first - 1 : last] = np.nan
            elif channel and row[0] not in ("", "100", "500", "900"):
                raise ValueError(f"there is no record {row[0]!r}")
        except (ValueError, ZeroDivisionError) as error:
            raise InputError(f"{file}: the NEM12 record in row {number} is damaged: {error}") from error


def nem12_series(days: Iterable[Day], meter_map: MeterMap, timezone: str | None) -> Iterator[Series]:
    """The days of all files together, since a later file may revise an earlier one."""
    by_meter: dict[str, dict[str, dict[datetime, list[Day]]]] = defaultdict(lambda: defaultdict(dict))
    for day in days:
        versions = by_meter[day.channel.nmi][day.channel.nmi_suffix].setdefault(day.date, [])
        # On the day of an exchange, each meter has its own part. Equal revisions are checked as repeats.
        rivals = [old for old in versions if (np.isnan(old.values).mean() + np.isnan(day.values).mean()) < 1]
        if all(day.revision >= old.revision for old in rivals):
            versions[:] = [old for old in versions if not any(old is r and r.revision < day.revision for r in rivals)]
            versions.append(day)
    for nmi, by_suffix in by_meter.items():
        stated = ((name := meter_map.find(nmi)) and meter_map.meters[name].timezone) or timezone
        # The markets keep standard time: that of Brisbane, or of Perth in the west.
        hours = 8 if stated and standard_offset(find_zone(stated), 2020) == pd.Timedelta(hours=8) else 10
        by_date = defaultdict(list)
        for day in (day for own in by_suffix.values() for found in own.values() for day in found):
            by_date[day.date].append(day)
        for suffix, own in by_suffix.items():
            direction, by_unit = DIRECTIONS.get(suffix[:1]), defaultdict(list)
            for day in chain(*own.values()) if direction == "volts" else _completed(own, by_date):
                by_unit[day.channel.uom].append(day)
            for unit, some in by_unit.items():
                # A second element, such as a water heater's, is added to the first as a tariff is.
                element = int(suffix[1:], 36) if suffix[1:].isalnum() and suffix.isascii() else 1
                label = f"{direction} {unit} T{element}" if direction else f"channel {suffix}"
                yield _series(nmi, label, some, hours)


def _completed(own: dict[datetime, list[Day]], by_date: dict[datetime, list[Day]]) -> Iterator[Day]:
    """A channel's days. It is zero wherever a configuration without it has readings, and missing where it is listed."""
    channel = next(iter(own.values()))[0].channel
    for date, days in by_date.items():
        listed = [(day, re.findall("..", day.channel.nmi_configuration)) for day in days]
        stated = [(day, suffixes) for day, suffixes in listed if day.channel.nmi_suffix in suffixes]
        absent = [day._replace(channel=channel, values=day.values * np.nan) for day, _ in stated[:1]]
        for day in own.get(date, absent):
            values, places = day.values.copy(), np.arange(len(day.values))
            for other in (other for other, suffixes in stated if channel.nmi_suffix not in suffixes):
                values[np.isnan(values) & ~np.isnan(other.values)[places * len(other.values) // len(places)]] = 0
            yield day._replace(values=values)


def _series(nmi: str, label: str, days: list[Day], hours: int) -> Series:
    counts = np.array([len(day.values) for day in days])
    lengths_ns = np.repeat(DAY_NS // counts, counts)
    midnights_ns = (pd.DatetimeIndex([day.date for day in days]) - pd.Timedelta(hours=hours)).as_unit("ns").asi8
    starts_ns = np.repeat(midnights_ns, counts) + lengths_ns * np.concatenate([np.arange(count) for count in counts])
    values, rows = np.concatenate([day.values for day in days]), np.repeat([day.row for day in days], counts)
    files = listing(dict.fromkeys(day.file for day in days), 2)
    return Series(files, nmi, label, rows, starts_ns, lengths_ns, values, f"Etc/GMT-{hours}")
