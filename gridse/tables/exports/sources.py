"""Which meter and register each number in an export belongs to, whatever the file's shape."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.cells import Header, column_name
from gridse.tables.exports.layout import (
    CHANNEL,
    MAYBE_METER,
    METER,
    PHASE,
    QUALITY,
    TAG,
    VALUE,
    is_text,
    matching,
    time_words,
)
from gridse.tables.exports.meanings import Meaning
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.registers import MOST_PARTS, Register, names_a_part, parse_phase, parse_register
from gridse.tables.exports.trace import UNNAMED
from gridse.tables.faults import quoted
from gridse.tables.labels import parse_labels

_VOLTAGES = ("volts", "vm_pu")


class Source(NamedTuple):
    """One column's meaning in one group of rows."""

    column: int
    meter: str
    register: Register
    label: str
    is_tag: bool
    """A tag is one signal of a device, so it is not expected to give the others."""


@dataclass
class Sources:
    """An export's rows in groups that each pass through time once, and what each group holds."""

    group: np.ndarray
    by_group: list[list[Source]] = field(default_factory=list)
    key_columns: list[int] = field(default_factory=list)
    unmapped: dict[int, str] = field(default_factory=dict)
    """The groups whose meter is not in the map, with its name; `unread` has those of other registers."""
    unread: dict[int, str] = field(default_factory=dict)
    nameless: list[int] = field(default_factory=list)


def export_header(meter_map: MeterMap, meanings: Sequence[Meaning]) -> Header:
    """Tells an export's header from its titles."""
    said = {column_name(one.heading): column_name(one.text) for one in meanings}

    def matches(names: Sequence[str]) -> bool:
        names = [said.get(name, name) for name in names]
        others = [name for name in names if not time_words(name)]
        dated = any(re.match(r"\d{1,4}_\d\d?_\d{2,4}", name) for name in names)  # a title: "From, 2024-01-01"
        if dated or not any(len(name) < 50 and time_words(name) for name in names):
            return False
        return bool(matching(METER, others) or matching(VALUE, others)) or any(
            parse_register(name) or names_a_part(name) or meter_map.split_tag(name)[0] for name in others
        )

    return Header(matches, "a time (timestamp, interval_end, ...) and readings (kwh, kvarh, kw, volts, ...)")


def find_sources(cells: pd.DataFrame, names: Sequence[str], meter_map: MeterMap, unit: str = "") -> Sources:
    """Read a row for each meter, a row for each register, or a column for each tag. Time columns have no name.

    `unit` is that of a column whose header and meter state none.
    """
    meter_column = _meter_column(cells, names, meter_map)
    free = ["" if position == meter_column else name for position, name in enumerate(names)]
    registers = _with_phase_a({p: register for p, name in enumerate(free) if (register := parse_register(name))})
    if meter_column is None and len(units := {meter.unit for meter in meter_map.meters.values()} - {""}) == 1:
        unit = unit or units.pop() * (len(meter_map.meters) == 1)
    # Columns such as `Consumed`, whose unit is given elsewhere.
    bare = [p for p, name in enumerate(free) if p not in registers and names_a_part(name) and not is_text(cells, p)]
    has_power = any(register.quantity == "p_mw" for register in registers.values())
    bare = [] if has_power else bare
    values = [p for p in matching(VALUE, free) if not is_text(cells, p)] or matching(VALUE, free)
    is_wide = bool(registers) or bool(set(bare) - set(values)) or len(bare) > 1
    value_columns, bare = ([], bare or values[: not has_power]) if is_wide else (values, [])
    value_columns.sort(key=lambda position: "value" not in column_name(names[position]))
    channel_columns = [p for p in matching(CHANNEL, free) if p not in value_columns[:1]]
    if is_wide:  # only a direction can add to a header that has its unit
        wanted = "direction|flow" + "|unit|uom" * bool(bare)
        channel_columns = [p for p in channel_columns if re.search(wanted, column_name(names[p])) and p not in bare]
    taken = {*registers, *bare, *value_columns[:1], *channel_columns}
    channel_columns += [
        p
        for p, name in enumerate(free)
        if name and p not in taken | set(matching(QUALITY, free)) and _splits(cells, p, meter_column)
    ]
    keys = {"meter": [] if meter_column is None else [meter_column], "phase": matching(PHASE, free)[:1]}
    key_columns = [*keys["meter"], *keys["phase"], *channel_columns]
    group, labels = _groups(cells, key_columns)
    sources = Sources(group, key_columns=key_columns)
    by_tag = meter_column is not None and bool(matching(TAG, [names[meter_column]]))

    @cache
    def own_registers(meter: str, channel: str) -> dict[int, Register]:
        own = {p: (channel and parse_register(f"{channel} {names[p]}")) or one for p, one in registers.items()}
        return own | {p: one for p in bare if (one := _with_unit(f"{channel} {names[p]}", meter, meter_map, unit))}

    for number, texts in enumerate(labels):
        label = texts[0] if keys["meter"] else None
        channel = " ".join(texts[len(texts) - len(channel_columns) :]).strip()
        found: list[Source] = []
        if label == "":
            sources.nameless.append(number)
        elif value_columns:
            meter, rest = (UNNAMED, "") if label is None else meter_map.split_tag(label)
            is_tag = by_tag or (label is not None and meter_map.find(label) is None)
            if meter is None or (is_tag and not by_tag and not parse_register(rest)):
                sources.unmapped[number] = str(label)
            elif register := _long_register(channel, rest, named_by_rest=is_tag or not channel) or _with_unit(
                f"{channel} {names[value_columns[0]]}", meter, meter_map, unit
            ):
                found = [
                    Source(value_columns[0], meter, register, f"{rest * is_tag} {channel}".strip() or rest, is_tag)
                ]
            else:
                sources.unread[number] = channel or rest or names[value_columns[0]]
        elif label is None:
            found = _column_tags(free, own_registers(UNNAMED, channel), meter_map)
            found = [source._replace(label=f"{channel} {source.label}".strip()) for source in found]
        elif meter := meter_map.find(label):
            found = [
                Source(p, meter, one, f"{channel} {names[p]}".strip(), False)
                for p, one in own_registers(meter, channel).items()
            ]
        else:
            sources.unmapped[number] = label
        phase = parse_phase(texts[len(keys["meter"])]) if keys["phase"] else None
        sources.by_group.append(
            [s._replace(register=s.register._replace(phase=s.register.phase or phase)) for s in found]
        )
    if not (registers or value_columns or any(sources.by_group)):
        raise InputError(
            "no column names a unit that is read (kwh, kvarh, kw, kvar, mw, mvar, volts, kv, amps); add it to the "
            f"header, or to a unit column in the meter map: {_shown(free)}"
        )
    return sources


def _with_unit(text: str, meter: str, meter_map: MeterMap, unit: str) -> Register | None:
    """The register of some words, with the map's unit or else the file's. A unit among them, read or not, stands."""
    if re.search(r"(?i)\b[km]?(w|va)r?h?\b|therm|m3|gal|[$€£]|cost", text):
        return parse_register(text)
    return parse_register(f"{text} {(meter and meter_map.meters[meter].unit) or unit}")


def _splits(cells: pd.DataFrame, position: int, meter_column: int | None) -> bool:
    """Whether a column, whatever its heading, says which direction or tariff each of a meter's rows is for."""
    if not is_text(cells, position):
        return False
    labels = parse_labels(cells.iloc[:, position])
    texts = labels.cat.categories
    # One may be plain, as `Usage` beside `Export` is.
    if not 1 < len(texts) <= MOST_PARTS or sum(not names_a_part(text) for text in texts) > 1:
        return False
    return meter_column is None or bool(labels.groupby(cells.iloc[:, meter_column].to_numpy()).nunique().max() > 1)


def _shown(names: Sequence[str]) -> str:
    return listing((quoted(name) for name in names if name), 20)


def _long_register(channel: str, rest: str, *, named_by_rest: bool) -> Register | None:
    return (parse_register(f"{rest} {channel}") if named_by_rest else None) or parse_register(channel)


def _meter_column(cells: pd.DataFrame, names: Sequence[str], meter_map: MeterMap) -> int | None:
    """Of accounts, premises, meters and the like, the one that the map knows best."""

    def known(position: int) -> int:
        return sum(
            meter_map.split_tag(label)[0] is not None for label in parse_labels(cells.iloc[:, position]).cat.categories
        )

    sure, maybe = matching(METER, names), matching(MAYBE_METER, names)
    if len(sure) == 1:
        return sure[0]
    sure.sort(key=lambda position: "meter" not in column_name(names[position]))
    # A file of one feeder or substation may well name it differently from the map.
    candidates = sure or [p for p in maybe if known(p) and not _counts_rows(cells.iloc[:, p])]
    return max(candidates, key=known, default=None)


def _counts_rows(column: pd.Series) -> bool:
    return len(column) > 1 and column.is_unique


def _groups(cells: pd.DataFrame, columns: list[int]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Number the distinct combinations of these columns' labels, and list them."""
    group = np.zeros(len(cells), dtype=np.int64)
    labels: list[tuple[str, ...]] = [()]
    for position in columns:
        column = parse_labels(cells.iloc[:, position]).cat
        texts = ["", *column.categories]
        group, pairs = pd.factorize(group * len(texts) + column.codes.to_numpy() + 1)
        labels = [(*labels[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs]
    return group, labels


def _with_phase_a(registers: dict[int, Register]) -> dict[int, Register]:
    """The A of `current_a` is a phase beside `current_b`, and amperes otherwise."""
    phases = {register.phase for register in registers.values() if register.quantity == "i_ka"}
    if "b" not in phases or "a" in phases:
        return registers
    first = next((p for p, r in registers.items() if r.quantity == "i_ka" and r.phase is None), None)
    return {p: register._replace(phase="a") if p == first else register for p, register in registers.items()}


def _column_tags(names: Sequence[str], registers: dict[int, Register], meter_map: MeterMap) -> list[Source]:
    """The columns that name a mapped meter or, if none does, all of them as one unnamed meter's."""
    tagged, unitless = [], []
    for position, name in enumerate(names):
        meter, rest = meter_map.split_tag(name)
        if meter is None:
            continue
        if register := parse_register(rest):
            if position in registers and register.quantity == "i_ka" and register.phase is None:
                register = register._replace(phase=registers[position].phase)
            is_tag = meter_map.find(name) is not None and not register.energy
            tagged.append(Source(position, meter, register, name, is_tag))
        elif meter_map.find(name):
            unitless.append(name)
    if unitless:
        raise InputError(f"the unit of {_shown(unitless)} is not known; give it in a unit column of the meter map")
    if len({source.meter for source in tagged}) == 1 and not any(s.register.quantity in _VOLTAGES for s in tagged):
        # The busbar's voltage is seldom named after the feeder.
        voltages = [p for p, register in registers.items() if register.quantity in _VOLTAGES]
        if len(voltages) == 1:
            tagged.append(Source(voltages[0], tagged[0].meter, registers[voltages[0]], names[voltages[0]], True))
    return tagged or [Source(p, UNNAMED, register, names[p], False) for p, register in registers.items()]
