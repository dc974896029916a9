"""Faults that name the rows of a table as its user sees them."""

import numpy as np
import pandas as pd

from gridse.errors import listing

_MOST_QUOTED_CHARACTERS = 60


def quoted(cell: object) -> str:
    """A cell as a message shows it: in quotes, on one line, and cut short."""
    text = str(cell)
    return repr(text if len(text) <= _MOST_QUOTED_CHARACTERS else f"{text[:_MOST_QUOTED_CHARACTERS]}...")


def row_faults(problem: str, rows: pd.Index, where: np.ndarray) -> list[str]:
    """One fault that names the marked rows, or none if no row is marked."""
    if not where.any():
        return []
    numbers = rows[where].unique().sort_values()
    return [f"{problem}: {'row' if len(numbers) == 1 else 'rows'} {listing(numbers)}"]


def cell_faults(problem: str, cells: pd.Series, where: np.ndarray) -> list[str]:
    """Like `row_faults`, with the first marked cell quoted in place of `{}`."""
    if not where.any():
        return []
    return row_faults(problem.replace("{}", quoted(cells.iloc[where.argmax()])), cells.index, where)
