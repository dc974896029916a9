"""Which snapshots are held out from training, and which of the rest validate it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

WEEK = pd.Timedelta(days=7)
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
        return cls(_naive(timestamps).min(), _naive(timestamps).max())

    def held_out(self, timestamps: pd.DatetimeIndex) -> np.ndarray:
        """Every fifth whole week. A history that ends before its fifth week holds out its last fifth."""
        elapsed, length = _naive(timestamps) - self.first, self.last - self.first
        if length < (HELD_OUT_EVERY - 1) * WEEK + pd.Timedelta(days=1):
            return np.asarray(elapsed > length * (1 - 1 / HELD_OUT_EVERY))
        return np.asarray(elapsed // WEEK % HELD_OUT_EVERY == HELD_OUT_EVERY - 1)

    def unseen(self, timestamps: pd.DatetimeIndex) -> np.ndarray:
        """The snapshots that training cannot have used: held out, or outside the span."""
        naive = _naive(timestamps)
        return self.held_out(timestamps) | ~((naive >= self.first) & (naive <= self.last))


def validation_rows(count: int) -> np.ndarray:
    """Every sixth block of the training snapshots. Blocks are a day of hours, since neighbouring hours are alike."""
    block = min(24, max(1, count // (4 * VALIDATION_EVERY)))
    return np.arange(count) // block % VALIDATION_EVERY == VALIDATION_EVERY // 2


def _naive(timestamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
    return timestamps if timestamps.tz is None else timestamps.tz_convert(None)
