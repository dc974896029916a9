"""A calibration, applied to the user's network and listed by line."""

from typing import Any

import numpy as np
import pandas as pd

from gridse.network.feeder import Feeder

WRONG_SIGMAS = 3.0
LEAST_CHANGE = 0.02


def calibrated_feeder(feeder: Feeder, corrections: dict[str, Any]) -> Feeder:
    """A copy with every fitted factor applied. `corrections` are `estimator.calibration`."""
    return feeder.changed(*(np.array(corrections[name]) for name in ("r_factor", "x_factor", "ratio_factor")))


def wrong_lines(feeder: Feeder, corrections: dict[str, Any]) -> pd.DataFrame:
    """The lines whose R or X the history shows to be wrong, the surest first."""
    lines = feeder.net.line.loc[feeder.line_labels.index]
    table = pd.DataFrame({"line": corrections["line"]})
    for end in ("from_bus", "to_bus"):
        table[end] = feeder.bus_labels.reindex(lines[end]).to_numpy()
    sigmas = []
    for part in "rx":
        factor, std = (np.array(corrections[f"{part}_factor{ending}"]) for ending in ("", "_std"))
        given_ohm = (lines[f"{part}_ohm_per_km"] * lines.length_km / lines.parallel).to_numpy()
        table[f"{part}_factor"], table[f"{part}_factor_std"] = factor, std
        table[f"{part}_ohm_given"], table[f"{part}_ohm"], table[f"{part}_ohm_std"] = (
            given_ohm,
            given_ohm * factor,
            given_ohm * std,
        )
        sigmas.append(np.abs(np.log(factor)) * factor / std * (np.abs(factor - 1) > LEAST_CHANGE))
    table["sigmas"] = np.maximum(*sigmas)
    return table[table.sigmas > WRONG_SIGMAS].sort_values("sigmas", ascending=False, ignore_index=True)


def changed_ratios(feeder: Feeder, corrections: dict[str, Any]) -> list[str]:
    """A sentence for each transformer whose ratio the history contradicts."""
    transformers = feeder.net.trafo.loc[feeder.transformer_index]
    return [
        f"The ratio of transformer {name if pd.notna(name) else index} was changed by {factor - 1:+.2%}, through its "
        "vn_hv_kv; check its tap."
        for (index, name), factor in zip(transformers["name"].items(), corrections["ratio_factor"], strict=True)
        if factor != 1
    ]
