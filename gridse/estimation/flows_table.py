"""The flows table: one row for each timestamp and branch."""

import numpy as np
import pandas as pd

from gridse.network.grid import Grid


def compact_flows(
    timestamps: pd.DatetimeIndex, grid: Grid, flows: dict[str, np.ndarray], *, by_phase: bool
) -> pd.DataFrame:
    """From figures by snapshot and branch. The labels are categories, which is quicker to make and to write."""
    labels, figures = (
        {"line": grid.labels} | ({"phase": tuple(grid.branch_phases)} if by_phase else {}),
        dict[str, np.ndarray](),
    )
    for ending in ("", "_std"):
        i_ka = flows[f"i_pu{ending}"] * grid.ka_per_pu
        figures |= {name + ending: flows[name + ending] for name in ("p_mw", "q_mvar")} | {f"i_ka{ending}": i_ka}
        figures |= {
            f"loss_mw{ending}": flows[f"loss_mw{ending}"],
            f"loading_percent{ending}": 100 * i_ka / grid.rated_ka,
        }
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
