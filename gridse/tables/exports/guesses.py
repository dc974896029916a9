"""What an export's columns seem to mean, from their contents."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import permutations

import pandas as pd

from gridse.tables.cells import Header
from gridse.tables.exports.layout import CHANNEL, PHASE, QUALITY, SAMPLED_ROWS, is_text, matching, time_words
from gridse.tables.exports.meanings import CHOICES, IGNORE, Meaning
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.registers import MOST_PARTS, described, is_unit, names_a_part, parse_register
from gridse.tables.labels import parse_labels
from gridse.tables.timestamps import parse_timestamps


def _is_words(fewest: int, names: Sequence[str]) -> bool:
    return sum(map(bool, names)) >= fewest and not any(re.fullmatch(r"[\d_]+(t[\d_]+z?)?", name) for name in names)


ANY_HEADERS = [Header(partial(_is_words, fewest), "") for fewest in (3, 2)]
"""A row of words, in any language. A title seldom has three cells."""


def guessed(
    names: Sequence[str], cells: pd.DataFrame, meter_map: MeterMap, given: Sequence[Meaning]
) -> tuple[list[Meaning], bool]:
    """A row for each heading and register, and whether the contents leave no doubt. The `given` rows stand."""
    columns = {p: parse_labels(cells.iloc[:, p]) for p, name in enumerate(names) if name}
    texts = {p: column.cat.categories for p, column in columns.items() if column.notna().any()}
    roles = _time_roles({p: columns[p].iloc[:SAMPLED_ROWS].dropna().astype(str) for p in texts}, names)
    is_sure = bool({"end time", "end timestamp"} & {*roles.values()}) or all(time_words(names[p]) for p in roles)
    for p in texts.keys() - roles.keys():
        if not meter_map.split_tag(names[p])[0]:  # a tag speaks for itself
            roles[p] = _role(names[p], texts[p], meter_map, holds_words=is_text(cells, p))
    # Beside a column of directions, one of other words tells of quality or the like.
    lists = [p for p, role in roles.items() if role == "register"]
    known = [p for p in lists if any(map(names_a_part, texts[p]))]
    roles |= dict.fromkeys(set(lists) - set(known or lists), IGNORE)
    rows = {
        p: Meaning(names[p], role) if role else Meaning(names[p], *described(names[p])) for p, role in roles.items()
    }
    if len(numbers := [p for p, role in roles.items() if not role]) == 1 and (lists or "unit" in roles.values()):
        rows[numbers[0]] = rows[numbers[0]]._replace(meaning="value")
    registers = [Meaning(text, *described(text)) for p in known or lists for text in texts[p]]
    meanings = [*{one.heading: one for one in [*(rows[p] for p in sorted(rows)), *registers, *given]}.values()]
    return meanings, is_sure and all(one.is_known for one in meanings)


def _role(name: str, texts: pd.Index, meter_map: MeterMap, *, holds_words: bool) -> str:
    """Empty for a column of readings."""
    if matching(QUALITY, [name]) or matching(PHASE, [name]):
        return name
    if parse_register(name) and not holds_words:
        return ""
    if 2 * sum(bool(meter_map.split_tag(text)[0]) for text in texts) >= min(len(texts), len(meter_map.meters)):
        return "meter"
    if all(map(is_unit, texts)):
        return "unit"
    if len(texts) == 1 and not names_a_part(texts[0]):
        return IGNORE
    if holds_words or matching(CHANNEL, [name]):
        return "register" if len(texts) <= MOST_PARTS else IGNORE
    return ""


def _time_roles(texts: dict[int, pd.Series], names: Sequence[str]) -> dict[int, str]:
    """Two timestamps, dates or times of day are a start and an end if they lie at most one reading apart."""
    found: dict[str, dict[int, pd.Series]] = {"date": {}, "time": {}, "timestamp": {}}
    for p, column in texts.items():
        is_clock = column.str.fullmatch(r"\d\d?(:\d\d){1,2}( ?[aApP][mM])?").all()
        if len(column) and (is_clock or column.str.match(r"\d{1,4}[-/. ]\w+[-/. ]\d").all()):
            kind = "time" if is_clock else "timestamp" if column.str.contains(r"\d:\d\d(?<!00:00)").any() else "date"
            found[kind][p] = parse_timestamps("2000-01-01 " + column if is_clock else column)[0].dt.tz_localize(None)
    roles = {p: names[p] for p in texts if time_words(names[p])}
    for kind, columns in found.items():
        guesses = {p: IGNORE if number else kind for number, p in enumerate(columns)}
        for start, end in permutations(columns, 2) if len(columns) == 2 else ():
            leads, step = columns[end] - columns[start], columns[start].drop_duplicates().sort_values().diff().min()
            if (leads >= pd.Timedelta(0)).mean() > 0.5 and leads.max() > pd.Timedelta(0) and not leads.median() > step:
                guesses = {start: f"start {kind}", end: f"end {kind}"}
        roles = guesses | roles
    return roles


def asking(meanings: Sequence[Meaning]) -> str:
    """The columns file to pass, as a refusal prints it."""
    text = pd.DataFrame(meanings, columns=list(Meaning._fields)).to_csv(index=False, lineterminator="\n")
    return f"Check these guesses, and pass them as a file with --columns. A meaning is one of {CHOICES}.\n\n{text}"
