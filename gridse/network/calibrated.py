"""A calibration, applied to the user's network and listed by line."""

from typing import Any

import numpy as np
import pandas as pd

from gridse.claims import beyond_chance, is_claimed
from gridse.network.feeder import Feeder

# No record of a line is finer than this.
LEAST_CHANGE = 0.02
# A fit may find no impedance at all in a short line, but pandapower divides by a line's reactance.
LEAST_FACTOR = 0.01
# Keeps `sigmas` finite for a factor that has no deviation.
LEAST_FACTOR_STD = 1e-6


def calibrated_feeder(feeder: Feeder, corrections: dict[str, Any]) -> Feeder:
    """A copy with every fitted factor applied. `corrections` are `estimator.calibration`."""
    return feeder.changed(_factors(corrections, "r"), _factors(corrections, "x"), np.array(corrections["ratio_factor"]))


def wrong_sigmas(factors: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """How many deviations each factor lies from 1. It is zero unless that is worth a claim."""
    sigmas = np.abs(factors - 1) / np.maximum(stds, LEAST_FACTOR_STD)
    return sigmas * ((np.abs(factors - 1) > LEAST_CHANGE) & is_claimed(beyond_chance(sigmas, 2 * len(sigmas))))


def wrong_lines(feeder: Feeder, corrections: dict[str, Any]) -> pd.DataFrame:
    """The lines whose R or X the history shows to be wrong, the surest first."""
    lines = feeder.net.line.loc[feeder.line_labels.index]
    table = pd.DataFrame({"line": corrections["line"]})
    for end in ("from_bus", "to_bus"):
        table[end] = feeder.bus_labels.reindex(lines[end]).to_numpy()
    sigmas = []
    for part in "rx":
        factor, std = _factors(corrections, part), np.array(corrections[f"{part}_factor_std"])
        given_ohm = (lines[f"{part}_ohm_per_km"] * lines.length_km / lines.parallel).to_numpy()
        table[f"{part}_factor"], table[f"{part}_factor_std"] = factor, std
        table[f"{part}_ohm_given"], table[f"{part}_ohm"], table[f"{part}_ohm_std"] = (
            given_ohm,
            given_ohm * factor,
            given_ohm * std,
        )
        sigmas.append(wrong_sigmas(factor, std) * (given_ohm != 0))
    table["sigmas"] = np.maximum(*sigmas)
    return table[table.sigmas > 0].sort_values("sigmas", ascending=False, ignore_index=True)


def changed_ratios(feeder: Feeder, corrections: dict[str, Any]) -> list[str]:
    """A sentence for each transformer whose ratio the history contradicts."""
    transformers = feeder.net.trafo.loc[feeder.transformer_index]
    return [
        f"The ratio of transformer {name if pd.notna(name) else index} was changed by {factor - 1:+.2%}, through its "
        "vn_hv_kv; check its tap."
        for (index, name), factor in zip(transformers["name"].items(), corrections["ratio_factor"], strict=True)
        if factor != 1
    ]


def _factors(corrections: dict[str, Any], part: str) -> np.ndarray:
    return np.maximum(corrections[f"{part}_factor"], LEAST_FACTOR)
