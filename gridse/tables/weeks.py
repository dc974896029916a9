"""Which snapshots are held out from training, and which of the rest validate it."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

Times = TypeVar("Times", pd.DatetimeIndex, pd.Timestamp)
DAY, WEEK = pd.Timedelta(days=1), pd.Timedelta(days=7)
HELD_OUT_EVERY = 5
VALIDATION_EVERY = 6


@dataclass(frozen=True)
class Span:
    """The first and last instant of a history, as naive times (UTC where the history had a time zone)."""

    first: pd.Timestamp
    last: pd.Timestamp

    @classmethod
    def of(cls, timestamps: pd.DatetimeIndex) -> "Span":
        """The span of a history."""
        return cls(naive(timestamps).min(), naive(timestamps).max())

    def held_out(self, timestamps: pd.DatetimeIndex) -> np.ndarray:
        """Every fifth whole week. A history that ends before its fifth week holds out its last fifth."""
        elapsed, length = naive(timestamps) - self.first, self.last - self.first
        if length < (HELD_OUT_EVERY - 1) * WEEK + DAY:
            return np.asarray(elapsed > length * (1 - 1 / HELD_OUT_EVERY))
        return np.asarray(elapsed // WEEK % HELD_OUT_EVERY == HELD_OUT_EVERY - 1)

    def unseen(self, timestamps: pd.DatetimeIndex) -> np.ndarray:
        """The snapshots that training cannot have used: held out, or outside the span."""
        times = naive(timestamps)
        return self.held_out(timestamps) | ~((times >= self.first) & (times <= self.last))


def validation_rows(timestamps: pd.DatetimeIndex) -> np.ndarray:
    """Every sixth block of the training snapshots. Blocks are a day long, since neighbouring hours are alike."""
    count = len(timestamps)
    block = max(1, min(round(DAY / usual_step(timestamps)), count // (4 * VALIDATION_EVERY)))
    return np.arange(count) // block % VALIDATION_EVERY == VALIDATION_EVERY // 2


def usual_step(timestamps: pd.DatetimeIndex) -> pd.Timedelta:
    """The time that one snapshot stands for. A lone one stands for an hour."""
    steps = np.diff(timestamps.values)
    return pd.Timedelta(np.median(steps)) if len(steps) and not np.isnat(steps).any() else pd.Timedelta(hours=1)


def naive(times: Times) -> Times:
    """UTC where they have a time zone."""
    return times if times.tz is None else times.tz_convert(None)
