"""NEM12, the Australian Energy Market Operator's format for interval data, as a table with a row for each reading."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from gridse.errors import InputError
from gridse.tables.cells import check_bytes
from gridse.tables.opening import MAX_ROWS

# A value takes at least two bytes, and most take six.
MAX_BYTES = 8 * MAX_ROWS
# By the first letter of a channel's suffix. The others are check meters, totals of these, or no energy.
DIRECTIONS = {"E": "delivered", "B": "received", "Q": "delivered", "K": "received", "V": ""}
# Its header record, or else its first channel and day. A spreadsheet may have changed the separator.
_START = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ "]*[12]00[ "]*([,;\t])(?:[ "]*NEM(1[23])|.*\n[\s,;"]*300[ "]*\1[ "]*\d{8})',
    re.IGNORECASE | re.MULTILINE,
)


def read_nem12(path: Path, timezone: str | None) -> pd.DataFrame | None:
    """None for another kind of file. Its clock is the market's, without daylight saving: UTC+10, or +8 in the west."""
    from nemreader.nem_reader import parse_nem12_rows

    with path.open("rb") as file:
        if not (start := _START.search(file.read(4000))):
            return None
    if start[2] == b"13":
        raise InputError(f"{path} is NEM13, which has only a reading for each bill; ask for interval data as NEM12")
    check_bytes(path.stat().st_size, path, MAX_BYTES)
    frames, zone = [], "Etc/GMT-8" if timezone == "Australia/Perth" else "Etc/GMT-10"
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        for first, rows in _channels(csv.reader(text, delimiter=start[1].decode())):
            try:
                ((meter, by_suffix),) = parse_nem12_rows([*rows, ["900"]]).readings.items()
            except (ValueError, AttributeError, ZeroDivisionError) as error:
                raise InputError(
                    f"{path}: the NEM12 channel from row {first} is damaged ({error.__cause__ or error})"
                ) from error
            ((suffix, read),) = by_suffix.items()
            if len(read) * int(rows[0][8]) != 24 * 60 * sum(row[0] == "300" for row in rows):
                raise InputError(f"{path}: the NEM12 channel from row {first} has a day with too few values")
            direction = DIRECTIONS.get(suffix[:1].upper())
            # A second element, such as a water heater's, is added to the first as a tariff is.
            register = f"channel {suffix}" if direction is None else f"{rows[0][7]} {direction} T{suffix[1:]}"
            values = pd.Series([one.read_value for one in read], dtype=float)
            values = values.mask([str(one.quality_method).startswith("N") for one in read])
            starts = pd.DatetimeIndex([one.t_start for one in read]).tz_localize(zone)
            frames.append(
                pd.DataFrame({"meter": meter, "interval start": starts, "register": register, "value": values})
            )
    if not frames:
        raise InputError(f"{path} is NEM12, but has no channel")
    return pd.concat(frames, ignore_index=True)


def _channels(rows: Iterable[list[str]]) -> Iterator[tuple[int, list[list[str]]]]:
    """Each one's first row number and its records, so that only one is held as Python objects at a time."""
    first, records = 0, list[list[str]]()
    for number, cells in enumerate(rows, start=1):
        row = [cell.strip().replace(",", ".") for cell in cells]
        if row[:1] == ["200"] and records:
            yield first, records
            records = []
        if any(row) and row[0] not in ("100", "900") and (records or row[0] == "200"):
            first = first if records else number
            records.append(row)
    if records:
        yield first, records
