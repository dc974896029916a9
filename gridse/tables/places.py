"""Where each row's meter sits: at a bus, or at one end of a line."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from gridse.tables.evidence import Evidence
from gridse.tables.faults import cell_faults, row_faults
from gridse.tables.labels import label_texts, parse_labels, relabel
from gridse.tables.numbers import MISSING_WORDS
from gridse.tables.schema import PHASE_ANGLES_DEGREE, PLACE_COLUMNS, QUANTITIES, SIDES, STATES, VOLTAGES, Node

Place = tuple[str | None, ...]
"""A label or None for each of the `PLACE_COLUMNS`."""


def parse_keywords(cells: pd.Series, evidence: Evidence | None = None) -> pd.Series:
    """Labels from a fixed vocabulary, in which letter case means nothing and `NA` means none."""
    return relabel(parse_labels(cells, evidence), _keyword)


def _keyword(label: str) -> str:
    return "" if label.lower() in MISSING_WORDS else label.lower()


def parse_places(columns: Mapping[str, pd.Series], evidence: Evidence) -> tuple[np.ndarray, tuple[Place, ...]]:
    """Each row's place as a number, and the places in order: buses, then lines."""
    return number_places({name: label_texts(columns[name], evidence) for name in PLACE_COLUMNS if name in columns})


def number_places(labels: Mapping[str, tuple[np.ndarray, list[str]]]) -> tuple[np.ndarray, tuple[Place, ...]]:
    """The same from each column's codes and texts."""
    key = np.zeros(len(next(iter(labels.values()))[0]), dtype=np.int64)
    for codes, texts in labels.values():
        key *= len(texts) + 1
        key += codes + 1
    met, keys = pd.factorize(key)
    numbers, places = _places(tuple((name, *texts) for name, (_, texts) in labels.items()), keys.tobytes())
    return numbers[met], places


@lru_cache(4)  # a feeder's tables have the same meters one after another
def _places(columns: tuple[tuple[str, ...], ...], keys: bytes) -> tuple[np.ndarray, tuple[Place, ...]]:
    codes = np.unravel_index(np.frombuffer(keys, np.int64), [len(column) for column in columns])
    texts = {name: np.array(["", *some], dtype=object)[at] for (name, *some), at in zip(columns, codes, strict=True)}
    met = [_place(*row) for row in zip(*(texts.get(name, [""] * len(codes[0])) for name in PLACE_COLUMNS), strict=True)]
    numbers = {place: number for number, place in enumerate(sorted(set(met), key=_place_order))}
    return np.array([numbers[place] for place in met], dtype=int), tuple(numbers)


def _place(bus: str, line: str, side: str, phase: str) -> Place:
    side, phase = _keyword(side), _keyword(phase)
    # R and databases write NA or NULL for the one that does not apply; elsewhere NA is a name like any other.
    if bus and line:
        bus, line = (bus if _keyword(bus) else "", line) if side else (bus, line if _keyword(line) else "")
    return bus or None, line or None, side or None, phase or None


def _place_order(place: Place) -> list[tuple[int, str]]:
    bus, line, side, phase = place
    return [(len(label or ""), label or "") for label in (line, bus, side, phase)]


@lru_cache(4)
def place_table(places: tuple[Place, ...]) -> np.ndarray:
    """Their labels as text, shape (`PLACE_COLUMNS`, places). An absent one is empty."""
    return np.array([[label or "" for label in place] for place in places], dtype=object).reshape(-1, 4).T


def check_places(
    place: np.ndarray, places: tuple[Place, ...], rows: pd.Index, numbers: dict[str, np.ndarray]
) -> tuple[np.ndarray, list[str]]:
    """Which rows have a place that exists and suits their readings, and the faults of the others."""
    labels = place_table(places)
    bus, line, side, phase = labels.astype(bool)
    at_bus, at_line = bus & ~line, line & ~bus
    bad_side = at_line & side & ~np.isin(labels[2], SIDES)
    bad_phase = phase & ~np.isin(labels[3], list(PHASE_ANGLES_DEGREE))
    by_place = {
        "both a bus and a line are named; leave one empty": bus & line,
        "neither a bus nor a line is named": ~bus & ~line,
        "a side belongs to a line, not to a bus": at_bus & side,
    }
    problems = {problem: where[place] for problem, where in by_place.items() if where.any()}
    if (at_line & ~side).any():
        has = {name: ~np.isnan(values) for name, values in numbers.items() if name in QUANTITIES}
        is_state, is_other = (
            np.any([np.zeros(len(place), bool), *(has[n] for n in has if (n in STATES) == kind)], axis=0)
            for kind in (True, False)
        )
        problems["a line needs a side, from or to"] = (at_line & ~side)[place] & (is_other | ~is_state)
    for name in ("ia_degree", *STATES):
        if name in numbers:
            problems[f"{name} belongs to a line, not to a bus"] = at_bus[place] & ~np.isnan(numbers[name])
    for name in VOLTAGES:
        if name in numbers and at_line.any():
            problems[f"the voltage {name} belongs to a bus, not to a line"] = at_line[place] & ~np.isnan(numbers[name])
    if "i_ka" in numbers:
        problems["the current i_ka belongs to a line, not to a bus"] = at_bus[place] & ~np.isnan(numbers["i_ka"])
    faults = [fault for problem, where in problems.items() for fault in row_faults(problem, rows, where)]
    for problem, texts, is_bad in (
        ("side must be from or to, not {}", labels[2], bad_side),
        ("phase must be a, b, c or empty, not {}", labels[3], bad_phase),
    ):
        if is_bad.any():
            problems[problem] = is_bad[place]
            faults += cell_faults(problem, pd.Series(texts[place], rows), problems[problem])
    return ~np.any([np.zeros(len(place), bool), *problems.values()], axis=0), faults


def node_table(nodes: Sequence[Node]) -> pd.DataFrame:
    """The first columns of a table by node: `bus`, and `phase` if any has one."""
    table = pd.DataFrame(nodes, columns=["bus", "phase"])
    return table if any(node.phase for node in nodes) else table.drop(columns="phase")
