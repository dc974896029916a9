"""The flows table: one row for each timestamp and branch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def compact_flows(
    timestamps: pd.DatetimeIndex, labels: dict[str, Sequence[str]], figures: dict[str, np.ndarray]
) -> pd.DataFrame:
    """From figures by snapshot and branch. The labels are categories, which is quicker to make and to write."""
    count = len(labels["line"])
    branch = np.tile(np.arange(count), len(timestamps))
    table = {"timestamp": timestamps.repeat(count)} | {
        name: pd.Categorical(some)[branch] for name, some in labels.items()
    }
    return pd.DataFrame(table | {name: values.flatten() for name, values in figures.items()}, copy=False)


def with_text(table: pd.DataFrame) -> pd.DataFrame:
    """The table, with plain text in place of its categories."""
    for name, column in table.select_dtypes("category").items():
        table[name] = np.array([*column.cat.categories, None], dtype=object)[column.cat.codes]
    return table
