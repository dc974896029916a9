"""The flows table: one row for each timestamp and branch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.estimation.situation import Situation


def flows_table(situation: Situation, *, compact: bool) -> pd.DataFrame:
    """The ties come last. A `compact` table has categories as labels, which is quicker to write."""
    timestamps, grid, flows = situation.known.timestamps, situation.twins.whole_grid, situation.flows()
    by_phase = not situation.twins.usual.layout.is_balanced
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
    table = {"timestamp": timestamps.repeat(len(grid.labels))}
    table |= {name: tiled(some, len(timestamps), compact) for name, some in labels.items()}
    return pd.DataFrame(table | {name: values.ravel() for name, values in figures.items()}, copy=False)


def tiled(labels: Sequence[str | None], snapshots: int, compact: bool) -> np.ndarray | pd.Categorical:
    """The labels once for each snapshot, as text or as categories."""
    texts = np.array(labels, dtype=object)
    if not compact:
        return np.tile(texts, snapshots)
    codes, distinct = pd.factorize(texts)
    return pd.Categorical.from_codes(np.tile(codes.astype(np.int32), snapshots), distinct, validate=False)
