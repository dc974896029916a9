"""The flows table: one row for each timestamp and branch."""

import numpy as np
import pandas as pd


def compact_flows(
    timestamps: pd.DatetimeIndex, labels: tuple[str, ...], figures: dict[str, np.ndarray]
) -> pd.DataFrame:
    """From figures by snapshot and branch. The labels are categories, which is quicker to make and to write."""
    branch = np.tile(np.arange(len(labels)), len(timestamps))
    table = {"timestamp": timestamps.repeat(len(labels)), "line": pd.Categorical(labels)[branch]}
    return pd.DataFrame(table | {name: values.flatten() for name, values in figures.items()}, copy=False)
