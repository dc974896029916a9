"""Faults that name the rows of a table as its user sees them."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

_MOST_QUOTED_CHARACTERS = 60
_MOST_NAMED_ROWS = 10


class RowFault(str):
    """A fault's sentence that remembers its parts, so that those of a table's chunks can be joined."""

    problem: str
    example: str
    """Stands in place of `{}` in the problem."""
    first_rows: list[int]
    row_count: int

    @classmethod
    def of(cls, problem: str, example: str, rows: list[int], row_count: int) -> "RowFault":
        """`rows` includes the lowest of the `row_count` numbers."""
        first_rows = sorted(rows)[:_MOST_NAMED_ROWS]
        named = ", ".join(map(str, first_rows))
        more = f" and {row_count - len(first_rows):,} more" if row_count > len(first_rows) else ""
        text = problem.replace("{}", example)
        fault = cls(f"{text}: {'row' if row_count == 1 else 'rows'} {named}{more}")
        fault.problem, fault.example, fault.first_rows, fault.row_count = problem, example, first_rows, row_count
        return fault


def quoted(cell: object) -> str:
    """A cell as a message shows it: in quotes, on one line, and cut short."""
    text = str(cell)
    return repr(text if len(text) <= _MOST_QUOTED_CHARACTERS else f"{text[:_MOST_QUOTED_CHARACTERS]}...")


def row_faults(problem: str, rows: pd.Index, where: np.ndarray, example: str = "{}") -> list[str]:
    """One fault that names the marked rows, or none if no row is marked. `example` replaces `{}` in the problem."""
    if not where.any():
        return []
    numbers = rows[where].unique().sort_values()
    return [RowFault.of(problem, example, numbers[:_MOST_NAMED_ROWS].tolist(), len(numbers))]


def cell_faults(problem: str, cells: pd.Series, where: np.ndarray) -> list[str]:
    """Like `row_faults`, with the first marked cell quoted in place of `{}`."""
    if not where.any():
        return []
    return row_faults(problem, cells.index, where, quoted(cells.iloc[where.argmax()]))


def joined_faults(faults: Iterable[str]) -> list[str]:
    """One fault for each problem, with its first example. Those of no row come first, the others by their first row."""
    joined: dict[str, str] = {}
    for fault in faults:
        key = fault.problem if isinstance(fault, RowFault) else fault
        if isinstance(earlier := joined.get(key), RowFault) and isinstance(fault, RowFault):
            rows, row_count = earlier.first_rows + fault.first_rows, earlier.row_count + fault.row_count
            fault = RowFault.of(key, earlier.example, rows, row_count)
        joined[key] = fault
    return sorted(joined.values(), key=first_row)


def first_row(fault: str) -> float:
    """The key that sorts faults."""
    return fault.first_rows[0] if isinstance(fault, RowFault) else -math.inf
