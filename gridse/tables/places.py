"""Where each row's meter sits: at a bus, or at one end of a line."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.tables.evidence import Evidence
from gridse.tables.faults import cell_faults, row_faults
from gridse.tables.labels import parse_labels, relabel
from gridse.tables.numbers import MISSING_WORDS
from gridse.tables.schema import PHASE_ANGLES_DEGREE, PLACE_COLUMNS, SIDES, VOLTAGES, Node

Place = tuple[str | None, ...]
"""A label or None for each of the `PLACE_COLUMNS`."""


def parse_keywords(cells: pd.Series, evidence: Evidence | None = None) -> pd.Series:
    """Labels from a fixed vocabulary, in which letter case means nothing and `NA` means none."""
    labels = parse_labels(cells, evidence)
    return relabel(labels, lambda label: "" if label.lower() in MISSING_WORDS else label.lower())


def parse_places(columns: dict[str, pd.Series], rows: pd.Index, evidence: Evidence) -> pd.DataFrame:
    """The four place columns as categorical text; an absent one is all missing."""
    absent = pd.Series(pd.Categorical.from_codes(np.full(len(rows), -1, np.int8), []), index=rows)
    bus, line, side, phase = (columns.get(name, absent).rename(name, copy=False) for name in PLACE_COLUMNS)
    bus, line = parse_labels(bus, evidence), parse_labels(line, evidence)
    side, phase = parse_keywords(side, evidence), parse_keywords(phase, evidence)
    # R and databases write NA or NULL for the one that does not apply; elsewhere NA is a name like any other.
    both = bus.notna() & line.notna()
    if both.any():
        bus = bus.mask(both & side.notna() & bus.str.lower().isin(MISSING_WORDS))
        line = line.mask(both & side.isna() & line.str.lower().isin(MISSING_WORDS))
    return pd.DataFrame({"bus": bus, "line": line, "side": side, "phase": phase})


def place_numbers(places: pd.DataFrame) -> np.ndarray:
    """Number the places from 0 in the order of their categories: buses, then lines."""
    key = np.zeros(len(places), dtype=np.int64)
    for name in ("line", "bus", "side", "phase"):
        if name in places:
            labels = places[name].array
            labels = labels if isinstance(labels, pd.Categorical) else pd.Categorical(labels)
            key *= len(labels.categories) + 1
            key += labels.codes
    return pd.factorize(key, sort=True)[0]


def place_labels(places: pd.DataFrame, place: np.ndarray) -> list[Place]:
    """The place that each of the `place_numbers` stands for. A number that no row has gets the first row's."""
    row = np.zeros(place.max(initial=-1) + 1, dtype=int)
    row[place] = np.arange(len(place))
    columns = (
        places[name].take(row).to_numpy(object, na_value=None) if name in places else [None] * len(row)
        for name in PLACE_COLUMNS
    )
    return list(zip(*columns, strict=True))


def check_places(places: pd.DataFrame, numbers: dict[str, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """Which rows have a place that exists and suits their readings, and the faults of the others."""
    bus, line, side, phase = (places[name].notna().to_numpy() for name in PLACE_COLUMNS)
    at_bus, at_line = bus & ~line, line & ~bus
    problems = {
        "both a bus and a line are named; leave one empty": bus & line,
        "neither a bus nor a line is named": ~bus & ~line,
        "a line needs a side, from or to": at_line & ~side,
        "a side belongs to a line, not to a bus": at_bus & side,
    }
    for name in VOLTAGES:
        if name in numbers:
            problems[f"the voltage {name} belongs to a bus, not to a line"] = at_line & ~np.isnan(numbers[name])
    if "i_ka" in numbers:
        problems["the current i_ka belongs to a line, not to a bus"] = at_bus & ~np.isnan(numbers["i_ka"])
    bad_side = at_line & side & ~places["side"].isin(SIDES).to_numpy()
    bad_phase = phase & ~places["phase"].isin(list(PHASE_ANGLES_DEGREE)).to_numpy()
    faults = [fault for problem, where in problems.items() for fault in row_faults(problem, places.index, where)]
    faults += cell_faults("side must be from or to, not {}", places["side"], bad_side)
    faults += cell_faults("phase must be a, b, c or empty, not {}", places["phase"], bad_phase)
    return ~np.any([*problems.values(), bad_side, bad_phase], axis=0), faults


def node_table(nodes: Sequence[Node]) -> pd.DataFrame:
    """The first columns of a table by node: `bus`, and `phase` if any has one."""
    table = pd.DataFrame(nodes, columns=["bus", "phase"])
    return table if any(node.phase for node in nodes) else table.drop(columns="phase")
