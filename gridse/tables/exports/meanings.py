"""The columns file, which says in gridse's own words what an export's headings and registers mean."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gridse.errors import InputError
from gridse.tables.cells import Header, column_name
from gridse.tables.exports.layout import CHANNEL, METER, PHASE, QUALITY, VALUE, is_text, matching, time_words
from gridse.tables.exports.registers import names_a_part, parse_register
from gridse.tables.faults import cell_faults
from gridse.tables.labels import parse_labels, relabel
from gridse.tables.opening import read_table

IGNORE = "ignore"
CHOICES = (
    "meter, start, end, timestamp, date, time, import, export, net, voltage, current, value, register, unit, ignore"
)
_HEADER = Header(lambda names: {"heading", "meaning"} <= set(names), "the columns heading, meaning and unit")


class Meaning(NamedTuple):
    """One row of the file."""

    heading: str
    meaning: str
    unit: str = ""

    @property
    def text(self) -> str:
        """The heading that gridse would have understood."""
        return f"{self.meaning} {self.unit}".strip()

    @property
    def is_known(self) -> bool:
        """Whether gridse does understand it."""
        is_role = any(matching(role, [self.meaning]) for role in (METER, CHANNEL, VALUE, QUALITY, PHASE))
        is_reading = "?" not in self.text and bool(parse_register(self.text) or names_a_part(self.text))
        is_time = bool(time_words(self.text)) and "?" not in time_words(self.meaning)
        return is_role or is_reading or is_time or self.meaning == IGNORE


def read_meanings(path: Path) -> list[Meaning]:
    """A row without a meaning says nothing."""
    table = read_table(path, _HEADER)
    cells = {column_name(name): parse_labels(column).astype(object).fillna("") for name, column in table.cells.items()}
    rows = pd.DataFrame(cells).reindex(columns=list(Meaning._fields), fill_value="")
    rows = rows[rows["meaning"] != ""].assign(meaning=lambda rows: rows["meaning"].str.lower()).drop_duplicates()
    meanings = [Meaning(*row) for row in rows.to_numpy()]
    is_unknown = pd.Series([not one.is_known for one in meanings], dtype=bool).to_numpy()
    faults = [*table.faults]
    faults += cell_faults(f"{{}} needs a meaning ({CHOICES}), or its unit", rows["heading"], is_unknown)
    faults += cell_faults("{} has two meanings", rows["heading"], rows["heading"].map(_key).duplicated().to_numpy())
    if faults:
        raise InputError(*(f"{path.name}: {fault}" for fault in faults))
    return meanings


def translated(
    names: Sequence[str], cells: pd.DataFrame, meanings: Sequence[Meaning]
) -> tuple[list[str], pd.DataFrame, str]:
    """The headings and cells in gridse's words, less the rows to ignore, and the unit of a column of values."""
    by_key = {_key(one.heading): one for one in meanings}
    values = [one for name in names if (one := by_key.get(_key(name))) and one.meaning == "value"]
    headings = _texts(names, by_key) | {one.heading: "value" for one in values}
    headings = {_key(name): "" if text == IGNORE else text for name, text in headings.items()}
    names, cells = [headings.get(_key(name), name) for name in names], cells.copy(deep=False)
    for position, name in enumerate(names):
        if meanings and name and not time_words(name) and (matching(CHANNEL, [name]) or is_text(cells, position)):
            labels = parse_labels(cells.iloc[:, position])
            if texts := _texts(labels.cat.categories, by_key):
                labels = relabel(labels, (dict(zip(*[labels.cat.categories] * 2, strict=True)) | texts).__getitem__)
                cells.isetitem(position, labels.array)
                cells = cells[(labels != IGNORE).to_numpy()]
    return names, cells, next((one.unit for one in values), "")


def _texts(headings: Iterable[str], by_key: dict[str, Meaning]) -> dict[str, str]:
    """Several registers of one file that mean the same are its tariffs."""
    alike = defaultdict(list)
    for heading in headings:
        if one := by_key.get(_key(heading)):
            alike[IGNORE if one.meaning == IGNORE else one.text].append(heading)
    return {
        heading: f"{text} T{number}" if len(same) > 1 and names_a_part(text) else text
        for text, same in alike.items()
        for number, heading in enumerate(sorted(same), start=1)
    }


def _key(heading: str) -> str:
    return " ".join(heading.casefold().split())  # not `column_name`, to which A+ and A- are the same
