"""Green Button XML, North America's format for interval data, by NAESB's Energy Services Provider Interface."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, parse

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.tables.cells import check_bytes
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.options import SECOND_NS
from gridse.tables.exports.trace import UNNAMED, Series

# Seven years of one meter's quarter hours in both directions take about 100 MB.
MAX_BYTES = 512 * 2**20
# The schema's codes. Other units and commodities are gas or water, other flows are sums of both directions, and other
# qualifiers are extremes or settings.
UNITS = {72: "Wh", 73: "varh", 38: "W", 63: "var", 29: "volts", 5: "amps"}
DIRECTIONS = {0: "", 4: "net"} | dict.fromkeys((1, 2, 5), "delivered") | dict.fromkeys((19, 3, 13), "received")
PHASES = {128: "a", 129: "a", 132: "a", 64: "b", 65: "b", 66: "b", 32: "c", 33: "c", 96: "c"}
LEGS = {512: 1, 528: 1, 256: 2, 272: 2}
ELECTRICITY, MEANS, RUNNING_TOTALS = (0, 1, 2), (0, 2, 12, 26), (1, 2, 3, 9)


def read_green_button(path: Path, file: str, meter_map: MeterMap) -> list[Series]:
    """A usage point's meter is its id or its title, whichever the map has. A lone one may go unnamed."""
    check_bytes(path.stat().st_size, path, MAX_BYTES)
    try:
        entries = parse(path).findall(".//{*}entry")
        points, series, types = (_Entries(entries, kind) for kind in ("UsagePoint", "MeterReading", "ReadingType"))
        read: dict[tuple[tuple[str, ...], str], list[tuple[int, int, float]]] = defaultdict(list)
        for entry in _Entries(entries, "IntervalBlock").all:
            own = series.of(entry)
            if (kind := types.of(own)) is None:
                raise ValueError("an IntervalBlock has no ReadingType, which would give its unit")
            point = points.of(own)
            if _code(kind, "commodity") in ELECTRICITY and (
                point is None or _code(point, "ServiceCategory/{*}kind") == 0
            ):
                names = (
                    () if point is None else ((_links(point, "self") or ["?"])[0].split("/")[-1], _text(point, "title"))
                )
                for block in entry.iterfind("{*}content/{*}IntervalBlock"):
                    read[names, _register(kind)] += _readings(block, kind)
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is damaged or not XML ({error})") from error
    found, is_lone = [], len({names for names, _ in read}) == 1
    for (ids, label), rows in read.items():
        starts, seconds, values = np.array(rows).reshape(-1, 3).T
        # Utilities add daily or monthly sums of the same energy.
        kept = np.flatnonzero(seconds <= max(3600, seconds[seconds > 0].min(initial=np.inf)))
        meter = next(filter(meter_map.find, ids), UNNAMED if is_lone else (*ids, "?")[0])
        starts_ns, lengths_ns = (part[kept].astype(np.int64) * SECOND_NS for part in (starts, seconds))
        found += [Series(file, meter, label, kept + 1, starts_ns, lengths_ns, values[kept], "UTC")] * bool(len(kept))
    is_fine = {one.meter for one in found if one.lengths_ns.max() <= 3600 * SECOND_NS}
    if not found:
        raise InputError(f"{file} is not a Green Button file with interval readings of electricity")
    return [one for one in found if one.meter not in is_fine or one.lengths_ns.max() <= 3600 * SECOND_NS]


def _readings(block: Element, kind: Element) -> list[tuple[int, int, float]]:
    """Start, seconds and value. Without a time of its own, a reading follows the one before."""
    start, usual_seconds = int(block.findtext("{*}interval/{*}start") or 0), _code(kind, "intervalLength")
    scale, found = 10.0 ** _code(kind, "powerOfTenMultiplier"), []
    for reading in block.iterfind("{*}IntervalReading"):
        texts = {part.tag.rpartition("}")[2]: (part.text or "").strip() for part in reading.iter()}
        start, seconds = int(texts.get("start") or start), int(texts.get("duration") or usual_seconds)
        if not 0 < start <= start + seconds < pd.Timestamp.max.value / SECOND_NS or not (seconds or "start" in texts):
            raise ValueError("an IntervalReading has no time")
        found.append((start, seconds, scale * float(texts.get("value") or "nan")))
        start += seconds
    return found


def _register(kind: Element) -> str:
    unit, flow, phase = (_code(kind, name) for name in ("uom", "flowDirection", "phase"))
    if unit not in UNITS or flow not in DIRECTIONS or _code(kind, "dataQualifier") not in MEANS:
        return f"unit {unit}, flow {flow}"
    parts = [LEGS.get(phase, 0), *(_code(kind, name) for name in ("tou", "consumptionTier", "cpp"))]
    words = [UNITS[unit], DIRECTIONS[flow], *(f"T{n}{part}" for n, part in enumerate(parts, start=1) if part)]
    words += [f"phase {PHASES[phase]}"] if phase in PHASES else []
    words += ["cumulative"] if _code(kind, "accumulationBehaviour") in RUNNING_TOTALS else []
    return " ".join(filter(None, words))


class _Entries:
    """Those of one kind, by their links."""

    def __init__(self, entries: list[Element], kind: str) -> None:
        self.all = [entry for entry in entries if entry.find(f"{{*}}content/{{*}}{kind}") is not None]
        self._by_self = {link: entry for entry in self.all for link in _links(entry, "self")}
        self._by_related = defaultdict(list)
        for entry in self.all:
            for link in _links(entry, "related"):
                self._by_related[link].append(entry)

    def of(self, entry: Element | None) -> Element | None:
        """The one that an entry lies under or names, or else the only one."""
        for link in [] if entry is None else _links(entry, "self", "up", "related"):
            while link and link not in self._by_self:
                link = link.rpartition("/")[0]
            if link:
                return self._by_self[link]
        named = [] if entry is None else [one for link in _links(entry, "up") for one in self._by_related[link]]
        return (named or self.all)[0] if len(named or self.all) == 1 else None


def _links(entry: Element, *relations: str) -> list[str]:
    return [link.get("href", "").rstrip("/") for link in entry.iterfind("{*}link") if link.get("rel") in relations]


def _text(element: Element, name: str) -> str:
    return element.findtext(f".//{{*}}{name}", "").strip()


def _code(element: Element, name: str) -> int:
    return int(_text(element, name) or 0)
