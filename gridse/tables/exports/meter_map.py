"""The meter map: where each meter sits, and how to scale what it logs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gridse.errors import InputError, counted, listing
from gridse.tables.cells import Header, column_name
from gridse.tables.exports.findings import Findings
from gridse.tables.exports.layout import METER, matching, squeezed
from gridse.tables.exports.registers import parse_phase
from gridse.tables.faults import cell_faults, quoted, row_faults
from gridse.tables.labels import parse_labels
from gridse.tables.local_time import find_zone
from gridse.tables.numbers import MISSING_WORDS, DecimalMark, parse_numbers
from gridse.tables.opening import read_table
from gridse.tables.schema import SIDES
from gridse.tables.timestamps import DateOrder, parse_timestamps

_VOLTS = "(volts?|voltage|k?v)"
_COLUMNS = {
    "meter": re.compile(f"{METER.pattern}|id"),
    "bus": re.compile("(bus|node)(id|name|no|number)?"),
    "line": re.compile("(line|branch)(id|name|no|number)?"),
    "side": re.compile("(line)?(side|end)"),
    "phase": re.compile("phases?|phasing"),
    "nominal_volts": re.compile(
        f"((nominal|nom|base|rated|service){_VOLTS}|{_VOLTS}(nominal|nom|base|n)?){_VOLTS}?(l[ln])?"
    ),
    "multiplier": re.compile("(meter|kwh|billing)?(multiplier|mult)"),
    "timezone": re.compile("timezone|tz"),
    "sign": re.compile("sign"),
    "unit": re.compile("units?|uom"),
    "role": re.compile("(meter)?(role|kind|type)"),
    "from": re.compile("((valid|active|(in)?service)?from|install(ed|ation)?|start)(date|on|at)?|date(from|installed)"),
    "until": re.compile("((valid|active|(in)?service)?(until|to)|remov(ed|al)|end)(date|on|at)?|date(to|removed)"),
}
_DATES = ("from", "until")
_SIGNS = {"1": 1, "+1": 1, "+": 1, "consumption": 1, "load": 1, "-1": -1, "-": -1, "generation": -1, "infeed": -1}
_ALL_PHASES = ("", "abc", "abcn", "3p", "3ph", "3phase", "threephase", "all", "balanced")
_HEADER = Header(
    lambda names: (
        bool(matching(_COLUMNS["meter"], names)) and any(matching(_COLUMNS[place], names) for place in ("bus", "line"))
    ),
    "the columns meter and bus (or line)",
)


@dataclass(frozen=True)
class Meter:
    """One row of the map. With both a bus and a line, voltage belongs to the bus and the rest to the line."""

    name: str
    bus: str | None
    line: str | None
    side: str | None
    phase: str | None
    nominal_v: float | None
    multiplier: float
    timezone: str | None
    sign: int | None
    """What turns the logged power into the readings table's sign, if the map says."""
    unit: str
    role: str
    service_ns: tuple[float, float]
    """Its first and last date, which are infinite where the map gives none."""


@dataclass(frozen=True)
class MeterMap:
    """The meters by name."""

    meters: dict[str, Meter]
    phased: bool
    nominal_unit_stated: bool

    def find(self, label: str) -> str | None:
        """The meter of this name. Spreadsheets drop leading zeros, so those and letter case count only in a tie."""
        return label if label in self.meters else self._by_loose_name.get(_loose(label))

    def split_tag(self, tag: str) -> tuple[str | None, str]:
        """The meter that a tag such as `FDR1.MW` is, starts with or ends with, and the text that names its unit."""
        if meter := self.find(tag):
            return meter, self.meters[meter].unit or tag
        for gap in reversed(list(re.finditer(r"[\W_]+", tag))):
            for name, rest in ((tag[: gap.start()], tag[gap.end() :]), (tag[gap.end() :], tag[: gap.start()])):
                if meter := self.find(name):
                    return meter, rest
        return None, tag

    @cached_property
    def _by_loose_name(self) -> dict[str, str]:
        counts = Counter(map(_loose, self.meters))
        return {_loose(name): name for name in self.meters if counts[_loose(name)] == 1}


def _loose(name: str) -> str:
    return name.casefold().removeprefix("'").lstrip("0") or name


def read_meter_map(
    path: Path, findings: Findings, decimal: DecimalMark | None = None, date_order: DateOrder | None = None
) -> MeterMap:
    """Read the map. Faulty rows are recorded and kept, so that the exports can still be checked."""
    table = read_table(path, _HEADER)
    names = [str(name) for name in table.cells.columns]
    found = {key: matching(pattern, names) for key, pattern in _COLUMNS.items()}
    if not _HEADER.matches(names):
        raise InputError(f"{path.name} needs {_HEADER.description}; it has {listing(map(quoted, names), 20)}")
    # A map may list accounts and premises too.
    found["meter"] = sorted(found["meter"], key=lambda position: "meter" not in squeezed(names[position]))[:1]
    # Beside a line these words name its ends, and otherwise dates.
    for key in _DATES if found["line"] or not found["from"] else ["side"]:
        found[key] = [position for position in found[key] if squeezed(names[position]) not in ("from", "to", "end")]
    faults = [*table.faults]
    faults += [
        f"the columns {listing(quoted(names[p]) for p in positions)} all give the {key}; keep one"
        for key, positions in found.items()
        if len(positions) > 1 and key != "role"
    ]
    absent = pd.Series(np.nan, index=table.cells.index)
    cells = {key: table.cells.iloc[:, positions[0]] if positions else absent for key, positions in found.items()}
    # A failed look-up is no reason to take the default: the meter may well need a multiplier or another sign.
    for key in ("multiplier", "sign", "timezone"):
        text = cells[key].astype("string").str.strip()
        is_lost = text.str.fullmatch("(?i)#?n/?a|nan" if key == "multiplier" else "(?i)#n/a").to_numpy(
            bool, na_value=False
        )
        faults += cell_faults(f"the {key} is {{}}; give it, or leave the cell empty for the default", text, is_lost)
    numbers, number_faults = parse_numbers(
        {key: cells.pop(key) for key in ("nominal_volts", "multiplier")}, decimal=decimal, separator=table.separator
    )
    nominal_name = squeezed(names[found["nominal_volts"][0]]) if found["nominal_volts"] else ""
    numbers["nominal_volts"] *= 1e3 if "kv" in nominal_name else 1.0
    dates, date_faults = _dates_ns([cells.pop(key) for key in _DATES], date_order)
    numbers |= dict(zip(_DATES, dates, strict=True))
    rows = pd.DataFrame({key: parse_labels(column).astype(object).fillna("") for key, column in cells.items()})
    for key in rows.columns.drop(["meter", "bus"]):
        rows[key] = rows[key].mask(rows[key].str.lower().isin(MISSING_WORDS), "")
    # A failed spreadsheet look-up is no bus, though NA may be one.
    rows["bus"] = rows["bus"].mask(rows["bus"].str.fullmatch(r"(?i)#?n/a|nan|null|#\S+[!?]"), "")
    rows = rows.assign(**numbers)[(rows[["bus", "line"]] != "").any(axis=1) | (rows["meter"] != "")]
    faults += number_faults + date_faults + _row_faults(rows)
    meters, clashing = _meters(rows[rows["meter"] != ""])
    faults += cell_faults("the meter {} is listed in two ways", rows["meter"], rows["meter"].isin(clashing).to_numpy())
    findings.file_faults(path.name, faults)
    if not meters:
        raise InputError(f"{path.name} lists no meters")
    for name in rows["meter"][rows["multiplier"].isna()] if rows["multiplier"].notna().any() else ():
        findings.note(f"{path.name}: the multiplier of {{meters}} is empty, so it is taken as 1.", name)
    used = {position for positions in found.values() for position in positions}
    ignored = [name for position, name in enumerate(names) if name and position not in used]
    findings.note(
        f"{path.name}: read {counted(len(meters), 'meter')}"
        + (f"; ignored the columns {listing(ignored)}." if ignored else ".")
    )
    phased = any(parse_phase(text) for text in rows["phase"].unique())
    return MeterMap(meters, phased, nominal_unit_stated=not nominal_name.endswith(("voltage", "nominal", "nom")))


def _dates_ns(columns: list[pd.Series], date_order: DateOrder | None) -> tuple[np.ndarray, list[str]]:
    """Both columns at once, since they share one order of day and month. Billing systems write 9999 for no end."""
    cells = pd.concat([column.astype(object) for column in columns])
    text = cells.fillna("").astype(str).str.strip().str.lower()
    is_given = ~(text.isin(["", *MISSING_WORDS]) | text.str.contains(r"\b(?:[2-9]999|1899|1900|0001)\b")).to_numpy()
    dates_ns, faults = np.repeat([-np.inf, np.inf], len(columns[0])), list[str]()
    if is_given.any():
        times, faults = parse_timestamps(cells[is_given], date_order=date_order)
        dates_ns[is_given] = np.where(times.isna(), dates_ns[is_given], pd.DatetimeIndex(times).asi8)
    return dates_ns.reshape(2, -1), faults


def _row_faults(rows: pd.DataFrame) -> list[str]:
    at_line, side = rows["line"] != "", rows["side"].str.lower()
    problems = {
        "the meter is not named": rows["meter"] == "",
        "neither a bus nor a line is named": (rows["bus"] == "") & ~at_line,
        "a line needs a side, from or to": at_line & ~side.isin(SIDES),
        "a side belongs to a line, not to a bus": ~at_line & (side != ""),
        "the nominal voltage must be positive": (rows["nominal_volts"] <= 0) | np.isinf(rows["nominal_volts"]),
        "the multiplier must be positive": (rows["multiplier"] <= 0) | np.isinf(rows["multiplier"]),
        "the meter is removed before it is installed": rows["until"] < rows["from"],
    }
    faults = [
        fault for problem, where in problems.items() for fault in row_faults(problem, rows.index, where.to_numpy())
    ]
    for key, allowed, is_good in (
        ("phase", "a, b, c, abc or empty", lambda text: parse_phase(text) or squeezed(text) in _ALL_PHASES),
        ("sign", "consumption (1), generation or infeed (-1), or empty", lambda text: not text or _sign(text)),
        ("timezone", "a name such as Europe/Berlin or UTC", lambda text: not text or _zone(text)),
    ):
        bad = rows[key].isin([text for text in rows[key].unique() if not is_good(text)]).to_numpy()
        faults += cell_faults(f"the {key} must be {allowed}, not {{}}", rows[key], bad)
    return faults


def _sign(text: str) -> int | None:
    return _SIGNS.get(text.lower().replace("\u2212", "-").removesuffix(".0"))


def _zone(text: str) -> str | None:
    try:
        return find_zone("UTC" if text.lower() == "utc" else text).key if text else None
    except InputError:
        return None


def _meters(rows: pd.DataFrame) -> tuple[dict[str, Meter], Sequence[str]]:
    """The meters, and the names of those whose rows contradict each other."""
    meters: dict[str, Meter] = {}
    clashing = []
    for row in rows.to_dict("records"):
        meter = Meter(
            name=row["meter"],
            bus=row["bus"] or None,
            line=row["line"] or None,
            side=row["side"].lower() or None,
            phase=parse_phase(row["phase"]),
            nominal_v=row["nominal_volts"] if 0 < row["nominal_volts"] < np.inf else None,
            multiplier=row["multiplier"] if 0 < row["multiplier"] < np.inf else 1.0,
            timezone=_zone(row["timezone"]),
            sign=_sign(row["sign"]),
            unit=row["unit"],
            role=column_name(row["role"]),
            service_ns=(row["from"], row["until"]),
        )
        earlier = meters.setdefault(meter.name, meter)
        if replace(earlier, phase=meter.phase) != meter:
            clashing.append(meter.name)
        elif earlier.phase != meter.phase:  # a polyphase meter, with a row for each phase
            meters[meter.name] = replace(meter, phase=None)
    return meters, clashing


def nominal_volts(
    path: Path, decimal: DecimalMark | None = None, date_order: DateOrder | None = None
) -> dict[str, float]:
    """By bus, where the map gives one. Under a header without a unit, no meter has as little as 50 V, so that is kV."""
    meter_map = read_meter_map(path, findings := Findings(), decimal, date_order)
    findings.raise_faults()
    volts = {meter.bus: meter.nominal_v for meter in meter_map.meters.values() if meter.bus and meter.nominal_v}
    return {bus: v * (1e3 if v < 50 and not meter_map.nominal_unit_stated else 1) for bus, v in volts.items()}
