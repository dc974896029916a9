"""Green Button XML, North America's format for interval data, as a table with a row for each reading."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from gridse.errors import InputError
from gridse.tables.cells import check_bytes
from gridse.tables.exports.meter_map import MeterMap

# Seven years of one meter's quarter hours in both directions take about 100 MB.
MAX_BYTES = 512 * 2**20
# The codes of NAESB's Energy Services Provider Interface. Other units are of gas or water, and other flows are totals.
UNITS = {"72": "Wh", "73": "varh", "38": "W", "63": "var", "29": "volts", "5": "amps"}
DIRECTIONS = {"": "", "0": "", "1": "delivered", "19": "received", "4": "net"}
RUNNING_TOTALS, EXTREMES = ("3", "9"), ("8", "9")


def is_green_button(path: Path) -> bool:
    """By the name's ending."""
    return path.suffix.lower() == ".xml"


def read_green_button(path: Path, meter_map: MeterMap) -> pd.DataFrame:
    """A usage point's meter is its id or its title, whichever the map has. A lone one may go unnamed."""
    check_bytes(path.stat().st_size, path, MAX_BYTES)
    try:
        entries = ElementTree.parse(path).findall(".//{*}entry")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is damaged or not XML ({error})") from error
    points, series, types, blocks = (
        [entry for entry in entries if entry.find(f"{{*}}content/{{*}}{kind}") is not None]
        for kind in ("UsagePoint", "MeterReading", "ReadingType", "IntervalBlock")
    )
    frames = []
    for block in blocks:
        own = _linked(block, series)
        if (kind := _linked(own, types)) is None:
            raise InputError(f"{path}: an IntervalBlock has no ReadingType, which would give its unit")
        point = _linked(own, points)
        names = [] if point is None else [*(_links(point, "self") or [""])[0].split("/")[-1:], _text(point, "title")]
        meter = next(filter(meter_map.find, names), "" if len(points) < 2 else names[0] if names else "?")
        read = [
            [_text(one, name) for name in ("start", "duration", "value")]
            for one in block.iterfind(".//{*}IntervalReading")
        ]
        frame = pd.DataFrame(read, columns=["start", "seconds", "value"]).apply(pd.to_numeric, errors="coerce")
        frame["value"] *= 10.0 ** pd.to_numeric(_text(kind, "powerOfTenMultiplier") or 0, errors="coerce")
        frames.append(frame.assign(meter=meter, register=_register(kind)))
    if not frames or (table := pd.concat(frames, ignore_index=True)).empty:
        raise InputError(f"{path} is not a Green Button file with interval readings")
    # Utilities add daily or monthly sums of the same energy.
    finest = table["seconds"].where(table["seconds"] > 0).groupby([table["meter"], table["register"]]).transform("min")
    table = table[~(table["seconds"] > max(3600, finest.max()))]
    table["interval start"] = pd.to_datetime(table["start"], unit="s", utc=True, errors="coerce")
    return table[["meter"] * bool(table["meter"].iloc[0]) + ["interval start", "register", "value"]]


def _register(kind: ElementTree.Element) -> str:
    unit, flow = _text(kind, "uom"), _text(kind, "flowDirection")
    if unit not in UNITS or flow not in DIRECTIONS or _text(kind, "dataQualifier") in EXTREMES:
        return f"unit {unit}, flow {flow}"
    return f"{UNITS[unit]} {DIRECTIONS[flow]}" + " cumulative" * (
        _text(kind, "accumulationBehaviour") in RUNNING_TOTALS
    )


def _linked(entry: ElementTree.Element | None, others: list[ElementTree.Element]) -> ElementTree.Element | None:
    """The other that an entry lies under or names, or else the only one."""
    ours = [] if entry is None else _links(entry, "self", "up", "related")
    for other in others:
        theirs = _links(other, "self")
        if any(f"{link}/".startswith(f"{top}/") for link in ours for top in theirs):
            return other
    named = [other for other in others if entry is not None and {*_links(entry, "up")} & {*_links(other, "related")}]
    return (named or others)[0] if len(named or others) == 1 else None


def _links(entry: ElementTree.Element, *relations: str) -> list[str]:
    return [link.get("href", "").rstrip("/") for link in entry.iterfind("{*}link") if link.get("rel") in relations]


def _text(element: ElementTree.Element, name: str) -> str:
    return element.findtext(f".//{{*}}{name}", "").strip()
