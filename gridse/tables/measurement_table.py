"""pandapower's measurement table, one reading a row, as the columns of a readings table."""

import numpy as np
import pandas as pd

from gridse.tables.evidence import Evidence
from gridse.tables.faults import cell_faults, row_faults
from gridse.tables.labels import parse_labels
from gridse.tables.places import parse_keywords
from gridse.tables.quantities import clear_bad_numbers
from gridse.tables.schema import SIDES, std_column

QUANTITY_OF_TYPE = {"p": "p_mw", "q": "q_mvar", "v": "vm_pu", "va": "va_degree", "i": "i_ka", "ia": "ia_degree"}
ELEMENT_TYPES = ("bus", "line", "trafo", "trafo3w")
WINDING_SIDES = {"hv": "from", "mv": "to", "lv": "to"}


def from_measurements(
    columns: dict[str, pd.Series], numbers: dict[str, np.ndarray], evidence: Evidence
) -> tuple[dict[str, pd.Series], dict[str, np.ndarray], list[str]]:
    """The label columns and numbers of the usable rows, and the faults of the others."""
    rows = columns["element"].index
    values, stds = numbers["value"], numbers.get("std_dev", np.full(len(rows), np.nan))
    faults = clear_bad_numbers(values, stds, ("value", "std_dev"), rows)
    kind, element_type = (parse_keywords(columns[name], evidence) for name in ("measurement_type", "element_type"))
    element = parse_labels(columns["element"], evidence).astype(object)
    side = parse_keywords(columns.get("side", pd.Series(np.nan, index=rows)).rename("element side"), evidence)
    at_bus, at_line, at_trafo, at_three = (element_type.eq(name).to_numpy() for name in ELEMENT_TYPES)

    filled = (kind.notna() | element_type.notna() | element.notna()).to_numpy() | ~np.isnan(values)
    usable = filled & element.notna().to_numpy()
    faults += row_faults("element is empty", rows, filled & ~usable)
    for name, labels, allowed, where in (
        ("measurement_type", kind, list(QUANTITY_OF_TYPE), filled),
        ("element_type", element_type, ELEMENT_TYPES, filled),
        ("a line's side", side, SIDES, at_line),
        ("a trafo's side", side, ["hv", "lv"], at_trafo),
        ("a trafo3w's side", side, list(WINDING_SIDES), at_three),
    ):
        bad = where & ~labels.isin(allowed).to_numpy()
        usable &= ~bad
        if bad.any():
            problem = f"{name} must be {', '.join(allowed[:-1])} or {allowed[-1]}, not {{}}"
            faults += cell_faults(problem, labels.astype(object).fillna(""), bad)

    places: dict[str, pd.Series] = {name: columns[name] for name in ("timestamp", "phase") if name in columns}
    places["bus"] = element.where(at_bus)
    side, at_three = side.astype(object), at_three & usable
    units = pd.concat(["trafo " + element[at_trafo & usable], "trafo3w " + element[at_three] + " " + side[at_three]])
    places["line"] = element.where(at_line, units)
    places["side"] = side.where(at_line, side[at_trafo | at_three].map(WINDING_SIDES))
    spread = {}
    for name, quantity in QUANTITY_OF_TYPE.items():
        mine = kind.eq(name).to_numpy()[usable]
        if mine.any():
            spread[quantity] = np.where(mine, values[usable], np.nan)
            if "std_dev" in numbers:
                spread[std_column(quantity)] = np.where(mine, stds[usable], np.nan)
    return {name: column[usable].rename(name) for name, column in places.items()}, spread, faults
