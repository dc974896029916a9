"""Which of an export's columns give the meter and the time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from gridse.tables.cells import column_name
from gridse.tables.exports.options import Stamps
from gridse.tables.numbers import MISSING_WORDS

_ID = "(id|no|nr|num|number|name|code|ref|serial(no|number)?)?"
TAG = re.compile(f"(scada|pi)?(tag|point|signal){_ID}")
METER = re.compile(
    f"(ami|smart)?(meter|mtr|device|serial|badge|endpoint|(service|usage|metering)point|premises?|account|customer|entity){_ID}"
    f"|mpan|nmi|esiid|msn|spid|{TAG.pattern}"
)
MAYBE_METER = re.compile(f"(feeder|circuit|substation|station|site|asset|breaker|source|location|rtu)?{_ID}")
"""These give the meter only if the meter map lists their values."""
CHANNEL = re.compile(
    "(register|channel|measurement|measure|reading|read|quantity|metric|parameter|variable|flow)(type|name|id|code)?"
    "|(eng|engineering)?units?(ofmeasure(ment)?)?|uom|(flow)?direction|type"
)
VALUE = re.compile("(interval|read|reading|avg|average)?(value|val|reading|usage|consumption|quantity|amount|state)")
PHASE = re.compile("phase")
QUALITY = re.compile("(data|read|reading)?(quality|status|flag)(flag|code)?")

SAMPLED_ROWS = 1000

_ENDING = "ending|ends?|to|until|stop"
_BEGINNING = "beginning|begin|starting|start|from"
_MOMENT = "timestamp|datetime|date|time|day|hour|ts|dttm|dt|he|lastchanged|lastupdated"
_CONTEXT = "interval|period|reading|read|sample|scan|measurement|usage|local|utc|gmt|stamp|iso|of|at|epoch|unix"
_TIME_WORD = f"{_ENDING}|{_BEGINNING}|{_CONTEXT}|{_MOMENT}"
_TIME_OF_DAY = re.compile(r"\d{1,4}|\d\d?([:.]\d\d){1,2}(\.\d+)? ?([ap]\.?m\.?)? ?(z|utc|[+-][\d:]+)?|\d\d? ?[ap]m")


@dataclass(frozen=True)
class TimeColumns:
    """Where the timestamps are, and what their header says of them."""

    positions: tuple[int, ...]
    """One column, or a date and a time of day."""
    stamps: Stamps | None
    utc: bool


def squeezed(name: object) -> str:
    """A header without its spaces and punctuation: `Meter ID` and `MeterId` become `meterid`."""
    return column_name(name).replace("_", "")


def matching(pattern: re.Pattern[str], names: Sequence[str]) -> list[int]:
    """The positions of the headers that the pattern describes."""
    return [position for position, name in enumerate(names) if squeezed(name) and pattern.fullmatch(squeezed(name))]


def is_text(cells: pd.DataFrame, position: int) -> bool:
    """Whether a column's first cells are mostly words."""
    texts = cells.iloc[:SAMPLED_ROWS, position].dropna().astype(str)
    return bool(texts[~texts.str.strip().str.lower().isin(MISSING_WORDS)].str.match(r"\s*[^\W\d]").mean() > 0.5)


def time_words(name: str) -> set[str]:
    """The words of a header that names a time, or none. Words that are not known come back as `?`."""
    words: set[str] = set()
    for chunk in column_name(name).replace("last_", "last").split("_"):
        words.update(re.findall(_TIME_WORD, chunk) if re.fullmatch(f"(?:{_TIME_WORD})+", chunk) else "?")
    if _says(_MOMENT, words) or (_says(f"{_ENDING}|{_BEGINNING}", words) and words & {"interval", "period"}):
        return set() if "zone" in squeezed(name) else words
    return words if "?" not in words and _says("start|end|utc|from|to|until", words) else set()


def find_time_columns(names: Sequence[str], first_cells: Sequence[str]) -> TimeColumns | None:
    """The best of the columns that name a time. `first_cells` tell a date or a time of day from a whole timestamp."""
    words = {position: time_words(name) for position, name in enumerate(names) if time_words(name)}
    # `From` and `To` may also be places.
    words = {
        p: said for p, said in words.items() if said - {"from", "to"} or re.search(r"\d[-/.: ]\w|\d{8}", first_cells[p])
    }

    def rank(position: int) -> tuple[bool, ...]:
        # An interval's start is the safer of the two: its end may be written 00:14, or 00:00 of the day before.
        said = words[position]
        return "?" in said, not _says("utc|gmt", said), not _says(_BEGINNING, said), not _says(_ENDING, said)

    ranked = sorted(words, key=rank)
    clocks = [p for p in ranked if _TIME_OF_DAY.fullmatch(first_cells[p].lower())]
    clocks = [p for p in clocks if words[p] & {"time", "hour", "he"} or ":" in first_cells[p]]
    dates = [p for p in ranked if p not in clocks and words[p] & {"date", "day"} and "time" not in words[p]]
    whole = [p for p in ranked if p not in clocks and p not in dates]
    choices: list[tuple[int, ...]] = [(p,) for p in whole[:1]]
    choices += [(date, clock) for date in dates[:1] for clock in clocks[:1]]
    positions = min(choices, key=lambda choice: rank(choice[-1])) if choices else tuple((dates or ranked)[:1])
    if not positions:
        return None
    said = words[positions[-1]] if _stamps(words[positions[-1]]) else set().union(*(words[p] for p in positions))
    return TimeColumns(positions, _stamps(said), any(_says("utc|gmt", words[p]) for p in positions))


def _stamps(words: set[str]) -> Stamps | None:
    return "beginning" if _says(_BEGINNING, words) else "ending" if _says(f"{_ENDING}|he", words) else None


def _says(pattern: str, words: set[str]) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)
