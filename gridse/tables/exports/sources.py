"""Which meter and register each number in an export belongs to, whatever the file's shape."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.cells import Header, column_name
from gridse.tables.exports.layout import CHANNEL, MAYBE_METER, METER, TAG, VALUE, matching, time_words
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.registers import Register, parse_phase, parse_register
from gridse.tables.faults import quoted
from gridse.tables.labels import parse_labels

UNNAMED = ""
"""The meter of a file that does not name it."""
_PHASE = re.compile("phase")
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


def export_header(meter_map: MeterMap) -> Header:
    """Tells an export's header from its titles."""

    def matches(names: Sequence[str]) -> bool:
        others = [name for name in names if not time_words(name)]
        dated = any(re.match(r"\d{1,4}_\d\d?_\d{2,4}", name) for name in names)  # a title: "From, 2024-01-01"
        if dated or not any(len(name) < 50 and time_words(name) for name in names):
            return False
        return bool(matching(METER, others) or matching(VALUE, others)) or any(
            parse_register(name) or meter_map.split_tag(name)[0] for name in others
        )

    return Header(matches, "a time (timestamp, interval_end, ...) and readings (kwh, kvarh, kw, volts, ...)")


def find_sources(cells: pd.DataFrame, names: Sequence[str], meter_map: MeterMap) -> Sources:
    """Read a row for each meter, a row for each register, or a column for each tag. Time columns have no name."""
    meter_column = _meter_column(cells, names, meter_map)
    free = ["" if position == meter_column else name for position, name in enumerate(names)]
    registers = _with_phase_a({p: register for p, name in enumerate(free) if (register := parse_register(name))})
    value_columns = [] if registers else matching(VALUE, free)
    value_columns.sort(key=lambda position: "value" not in column_name(names[position]))
    channel_columns = [p for p in matching(CHANNEL, free) if p not in value_columns[:1]]
    if registers:  # only a direction can add to a header that has its unit
        channel_columns = [p for p in channel_columns if re.search("direction|flow", column_name(names[p]))]
    keys = {"meter": [] if meter_column is None else [meter_column], "phase": matching(_PHASE, free)[:1]}
    key_columns = [*keys["meter"], *keys["phase"], *channel_columns]
    group, labels = _groups(cells, key_columns)
    sources = Sources(group, key_columns=key_columns)
    by_tag = meter_column is not None and bool(matching(TAG, [names[meter_column]]))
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
            elif register := _long_register(channel, rest, named_by_rest=is_tag or not channel):
                found = [Source(value_columns[0], meter, register, channel or rest, is_tag)]
            else:
                sources.unread[number] = channel or rest or names[value_columns[0]]
        elif label is None:
            found = _column_tags(free, registers, meter_map)
        elif meter := meter_map.find(label):
            found = [
                Source(p, meter, (channel and parse_register(f"{channel} {names[p]}")) or register, names[p], False)
                for p, register in registers.items()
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
            f"header, or for a column named after a meter, to a unit column in the map: {_shown(free)}"
        )
    return sources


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
