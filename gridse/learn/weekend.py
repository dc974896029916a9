"""Guess the feeder's offset from UTC, for a history that gives no zone but UTC.

Habits by the hour are the same on any fixed clock. Only the weekend's start depends on the offset, so it alone is
guessed, and an offset that is some hours off in the night does no harm.
"""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd

from gridse.model.habits import SLOTS, slots_of

HOURS_PER_WEEK = 168
# Those of the world's clocks, the nearest to UTC first, which then wins where the loads show nothing.
OFFSETS_HOURS = sorted(range(-12, 15), key=abs)


def likeliest_zone(p_mw: np.ndarray, times: pd.DatetimeIndex) -> str:
    """The fixed zone whose slots explain most of the loads' variance. `p_mw` is (snapshots, loads), NaN if unread."""
    is_read = np.isfinite(p_mw)
    counts = np.maximum(is_read.sum(axis=0), 1)
    swings = np.where(is_read, p_mw - np.sum(p_mw, axis=0, where=is_read) / counts, 0)
    stds_mw = np.sqrt(np.square(swings).sum(axis=0) / counts)
    swings /= np.where(stds_mw > 0, stds_mw, 1)

    utc = times.tz_convert("UTC")
    members = np.eye(HOURS_PER_WEEK)[:, 24 * utc.dayofweek + utc.hour]
    hour_sums, hour_counts = members @ swings, members @ is_read
    # Any week that begins on a Monday serves.
    week = pd.date_range("2024-01-01", periods=HOURS_PER_WEEK, freq="h", tz="UTC")

    def explained(zone: str) -> float:
        slots = np.eye(SLOTS)[:, slots_of(week, zone)]
        return float((np.square(slots @ hour_sums) / np.maximum(slots @ hour_counts, 1)).sum())

    return max((str(timezone(timedelta(hours=hours))) for hours in OFFSETS_HOURS), key=explained)
