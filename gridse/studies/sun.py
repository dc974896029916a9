"""The sun over a feeder, as its own PV customers' meters show it."""

import numpy as np
import pandas as pd

# PV exports in at least this share of the snapshots, and is dark for at least so many hours of every day.
LEAST_EXPORT_SHARE, LEAST_DARK_HOURS = 0.02, 6
# A plant's size is its output at this quantile of the time, so that one odd reading does not set it.
PEAK_QUANTILE = 0.995


def own_sun(times: pd.DatetimeIndex, p_mw: np.ndarray) -> np.ndarray | None:
    """The output of a plant of size 1 in each snapshot, or None if no customer exports by day alone.

    `p_mw` has a column for each customer. Those with PV are taken to consume as the others do, in proportion.
    """
    if times.hasnans or times.hour.nunique() < 24:
        return None
    by_hour = pd.DataFrame(p_mw < 0).groupby(times.hour).mean()
    is_dark = by_hour < LEAST_EXPORT_SHARE
    has_pv = ((by_hour.mean() > LEAST_EXPORT_SHARE) & (is_dark.sum() >= LEAST_DARK_HOURS)).to_numpy()
    if not has_pv.any():
        return None
    net_mw = pd.Series(p_mw[:, has_pv].sum(axis=1)).interpolate(limit_direction="both").to_numpy()
    others_mw = pd.Series(p_mw[:, ~has_pv & (by_hour.mean() == 0).to_numpy()].sum(axis=1))
    others_mw = others_mw.interpolate(limit_direction="both").to_numpy() + 1e-12
    hours = (times.hour + times.minute / 60).to_numpy()
    exported = np.nansum(np.maximum(-p_mw[:, has_pv], 0), axis=1)
    noon = np.angle(exported @ np.exp(2j * np.pi * hours / 24)) * 24 / (2 * np.pi)
    is_night = np.abs((hours - noon) % 24 - 12) <= LEAST_DARK_HOURS / 2 + 1
    output_mw = np.maximum(others_mw * net_mw[is_night].mean() / others_mw[is_night].mean() - net_mw, 0) * ~is_night
    return np.minimum(output_mw / np.quantile(output_mw, PEAK_QUANTILE), 1)
