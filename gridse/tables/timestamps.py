"""Cells as timestamps, in the spellings that people and exports use."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gridse.errors import InputError
from gridse.tables.evidence import Evidence
from gridse.tables.faults import cell_faults, row_faults
from gridse.tables.labels import distinct_cells, parse_labels
from gridse.tables.local_time import both_passes, choose_passes, find_zone
from gridse.tables.numbers import MISSING_WORDS

DateOrder = Literal["day-first", "month-first"]
YEARS = range(1900, 2200)

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:t|_|,? )(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<offset_hours>[01]?\d)(?::?(?P<offset_minutes>[0-5]\d))?)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _CLOCK)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]{3,9})[-/.](?P<day>\d\d?)",
        r"(?P<left>\d\d?)(?P<mark>[-/.])(?P<right>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d?)[-/. ]{0,2}(?P<month>[a-z]{3,9})[-/., ]{0,2}(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    )
]
_DIGITS_ONLY = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)((?:[0-2]\d)(?:[0-5]\d){0,2})?")
_ISO = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_ISO_BY_ZONE = {None: _ISO + "$", "UTC": _ISO + r"(Z|[+-][01]\d:[0-5]\d)$"}
_UNIX_EPOCH = datetime(1970, 1, 1)
_NAT = np.iinfo(np.int64).min


class _Count(NamedTuple):
    """A way to give time as a number. Each range spans about 1982 to 2065, and none overlaps another."""

    low: float
    high: float
    seconds_per_unit: float
    zero: datetime


_COUNTS = (
    _Count(30_000, 60_000, 86_400, datetime(1899, 12, 30)),  # a spreadsheet's days
    _Count(4e8, 3e9, 1, _UNIX_EPOCH.replace(tzinfo=UTC)),
    _Count(4e11, 3e12, 1e-3, _UNIX_EPOCH.replace(tzinfo=UTC)),
)


class Instants(NamedTuple):
    """What timestamps can mean, before the order of the rows is looked at."""

    first: np.ndarray
    second: np.ndarray
    """Later than `first` only in the hour that daylight saving repeats."""
    cells: pd.Series
    zone: ZoneInfo | None = None
    is_utc: bool = False
    is_timed: bool = True
    """False if all timestamps of the table are empty."""

    def settle(self, series: Callable[[], np.ndarray]) -> tuple[pd.DatetimeIndex, list[str]]:
        """The timestamps, given each row's meter as a number, and the faults."""
        times, faults = self.first, list[str]()
        if self.zone is not None:
            times, faults = choose_passes(self.first, self.second, self.zone, series(), self.cells)
        return pd.DatetimeIndex(times, tz="UTC" if self.is_utc else None), faults


def parse_timestamps(
    cells: pd.Series,
    *,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
    series: np.ndarray | None = None,
) -> tuple[pd.Series, list[str]]:
    """The cells as datetime64[ns] and the faults: in UTC if there are offsets or a `timezone`, otherwise naive.

    A faulty cell gives NaT, and an empty one is a fault unless all are empty. Dates whose order is in doubt are a
    fault too, but are returned day first, so that other checks can go on. `series` gives each row's meter as a number:
    a meter's row order tells apart the two passes of the hour that daylight saving repeats.
    """
    instants, faults = parse_instants(cells, date_order, timezone, Evidence())
    times, order_faults = instants.settle(lambda: np.zeros(len(cells), dtype=int) if series is None else series)
    return pd.Series(times, cells.index), faults + order_faults


def parse_instants(
    cells: pd.Series, date_order: DateOrder | None, timezone: str | None, evidence: Evidence
) -> tuple[Instants, list[str]]:
    """The part of `parse_timestamps` that can be done for one chunk of a table."""
    if date_order not in (None, *get_args(DateOrder)):
        raise InputError(f"--date-order must be day-first or month-first, not {date_order!r}")
    zone = None if timezone is None else find_zone(timezone)
    codes, distinct = distinct_cells(cells)
    distinct = _as_iso_times(distinct)
    empty = doubtful = np.zeros(len(distinct), dtype=bool)
    if isinstance(distinct, pd.DatetimeIndex):
        aware = np.full(len(distinct), distinct.tz is not None)
        clock = distinct if distinct.tz is None else distinct.tz_convert(None)
        years = clock.values.astype("datetime64[Y]").view(int) + _UNIX_EPOCH.year
        ticks_ns = np.where(
            (years >= YEARS.start) & (years < YEARS.stop), clock.values.astype("M8[ns]").view(int), _NAT
        )
        date_order = date_order or _evident_order([], evidence)[0]
    else:
        texts = [_tidy(cell) for cell in distinct]
        fields = [_fields(text) for text in _spell_out_numbers(texts, evidence)]
        date_order, doubtful = (date_order, doubtful) if date_order else _evident_order(fields, evidence)
        ticks_ns = np.array([_ticks_ns(found, date_order) if found else _NAT for found in fields], dtype=np.int64)
        aware = np.array(["utc" in found or "sign" in found for found in fields], dtype=bool) & (ticks_ns != _NAT)
        empty = np.array([not text for text in texts], dtype=bool)
    times = np.append(ticks_ns, _NAT)[codes].view("datetime64[ns]")
    aware, doubtful = np.append(aware, False)[codes], np.append(doubtful, False)[codes]
    empty, unread = np.append(empty, True)[codes], np.isnat(times)
    if not evidence.anywhere("a timestamp is given", not empty.all()):
        return Instants(times, times, cells, is_timed=False), []
    faults = row_faults("the timestamp is empty", cells.index, empty)
    faults += cell_faults(
        "the timestamp {} is not a date and time" + (f" in {date_order} order" if date_order else ""),
        cells,
        unread & ~empty,
    )
    faults += cell_faults(
        "day and month cannot be told apart in {}; pass --date-order day-first or --date-order month-first",
        cells,
        doubtful,
    )
    local = ~aware & ~unread
    second = times
    is_utc = zone is not None or evidence.anywhere("a timestamp has an offset", aware.any())
    if zone is not None and local.any():
        times, second, zone_faults = both_passes(times, local, zone, cells)
        faults += zone_faults
    elif is_utc:
        faults += cell_faults("{} has no UTC offset, but other timestamps do; pass --timezone ZONE", cells, local)
        times[local] = np.datetime64("NaT")
    return Instants(times, second, cells, zone, is_utc), faults


def joined_date_and_time(date: pd.Series, time: pd.Series) -> pd.Series:
    """Two columns as one of text, which is empty if either is. Each distinct pair is joined once."""
    (date_codes, dates), (time_codes, times) = distinct_cells(date), distinct_cells(parse_labels(time))
    # A spreadsheet stores a date as its midnight, and 24:00 as a whole day.
    days = [str(cell).strip().removesuffix(" 00:00:00") for cell in dates] + [""]
    clocks = ["24:00" if cell in ("1 day, 0:00:00", "1900-01-01 00:00:00") else cell for cell in times] + [""]
    codes, pairs = pd.factorize(date_codes % len(days) * len(clocks) + time_codes % len(clocks))
    parts = [(days[pair // len(clocks)], clocks[pair % len(clocks)]) for pair in pairs]
    text_codes, texts = pd.factorize(pd.Index([" ".join(both) if all(both) else None for both in parts], dtype=object))
    return pd.Series(pd.Categorical.from_codes(text_codes[codes], texts), index=date.index)


def stated_offset(cell: object) -> timedelta:
    """A timestamp's offset from UTC, or zero if it states none."""
    return timedelta(minutes=_offset_minutes(_fields(_tidy(cell))))


def _offset_minutes(found: dict[str, str]) -> int:
    minutes = 60 * int(found.get("offset_hours", 0)) + int(found.get("offset_minutes", 0))
    return -minutes if found.get("sign") == "-" else minutes


def _as_iso_times(distinct: pd.Index) -> pd.Index:
    """Convert text that is all plain ISO 8601 at once, many times faster than cell by cell. Else leave it."""
    if len(distinct) and isinstance(distinct.dtype, pd.StringDtype):
        texts = pa.array(distinct)
        for zone, pattern in _ISO_BY_ZONE.items():
            if pc.all(pc.match_substring_regex(texts, pattern)).as_py():
                with suppress(pa.ArrowInvalid):  # 24:00, or a day that does not exist
                    times = pd.DatetimeIndex(texts.cast(pa.timestamp("ns", zone)).to_pandas())
                    if times.year.isin(YEARS[1:-1]).all():  # an offset can carry a time over the range's ends
                        return times
    return distinct


def _tidy(cell: object) -> str:
    text = " ".join(unicodedata.normalize("NFKC", str(cell)).replace("\u2212", "-").lower().split())
    return "" if text in MISSING_WORDS or text == "nat" else text


def _spell_out_numbers(texts: list[str], evidence: Evidence) -> list[str]:
    """Rewrite numbers as dates if all of them are of one kind; step numbers such as 0, 1, 2 are of none."""
    numbers = {text: text.replace(",", ".") for text in texts if re.fullmatch(r"\d+([.,]\d+)?", text)}
    compact = {text: _DIGITS_ONLY.fullmatch(number.removesuffix(".0")) for text, number in numbers.items()}
    spelled = {text: f"{match[1]}t{match[2] or '00'}" for text, match in compact.items() if match}
    if not numbers:
        return texts
    are_counts = evidence.anywhere("a number is no compact date", len(spelled) < len(numbers))
    for count in _COUNTS:
        outside = not all(count.low <= float(number) < count.high for number in numbers.values())
        if not evidence.anywhere(f"a number is outside {count}", outside) and are_counts:
            digits = 0 if count.seconds_per_unit > 1 else 3  # a fraction of a day is seldom exact
            seconds = {text: round(float(number) * count.seconds_per_unit, digits) for text, number in numbers.items()}
            spelled = {text: str(count.zero + timedelta(seconds=value)) for text, value in seconds.items()}
    return [spelled.get(text, text) for text in texts]


def _fields(text: str) -> dict[str, str]:
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text):
            return {name: value for name, value in match.groupdict().items() if value}
    return {}


def _evident_order(fields: list[dict[str, str]], evidence: Evidence) -> tuple[DateOrder | None, np.ndarray]:
    """The order that the dates prove, if any needs one, and which of them are in doubt for want of proof."""
    dates = [found for found in fields if "left" in found]
    day_first, month_first = (
        evidence.anywhere(f"a day is {day}", any(int(found[day]) > 12 >= int(found[month]) for found in dates))
        for day, month in (("left", "right"), ("right", "left"))
    )
    # No locale writes the month first with dots.
    undotted = evidence.anywhere("a date has no dots", any(found["mark"] != "." for found in dates))
    day_first |= not month_first and not undotted

    def in_doubt(found: dict[str, str]) -> bool:
        if len(found["year"]) == 2 and found["mark"] != ".":  # 24/01/02 could even be year first
            return True
        return not (day_first or month_first) and int(found["left"]) != int(found["right"])

    order: DateOrder = "month-first" if month_first and not day_first else "day-first"
    doubtful = np.array(["left" in found and in_doubt(found) for found in fields], dtype=bool)
    return order if evidence.anywhere("a date needs an order", dates) else None, doubtful


def _ticks_ns(found: dict[str, str], order: DateOrder | None) -> int:
    if "left" in found:
        day, month = (found["left"], found["right"])[:: 1 if order == "day-first" else -1]
    else:
        day, month = found["day"], found["month"]
    if not month.isdecimal():
        month = next((str(number) for number, name in enumerate(_MONTHS, start=1) if name.startswith(month)), "0")
    year = int(found["year"])
    if len(found["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    hour, minute, second = (int(found.get(name, 0)) for name in ("hour", "minute", "second"))
    if "half" in found:
        if hour > 12:
            return _NAT
        hour = hour % 12 + (12 if found["half"] == "p" else 0)
    # Exports of intervals end the day at 24:00.
    if year not in YEARS or minute > 59 or second > 59 or (hour, minute, second) > (24, 0, 0):
        return _NAT
    try:
        days = (datetime(year, int(month), int(day)) - _UNIX_EPOCH).days
    except ValueError:
        return _NAT
    minute -= _offset_minutes(found)
    return (((days * 24 + hour) * 60 + minute) * 60 + second) * 10**9 + int(found.get("fraction", "").ljust(9, "0"))
