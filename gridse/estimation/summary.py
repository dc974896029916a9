"""What a user should know of an estimate, gathered from its snapshots in time order."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridse.estimation.estimate import Estimate
from gridse.tables.schema import Channel, Status

# In hundredths of a snapshot, so that sums are exact however the snapshots are split.
CHANGED_PERCENT, CHANGED_EXCESS = 30, 400


class _Mark(NamedTuple):
    """A point between two snapshots, with the counts up to it and the time of the one beside it."""

    snapshots: int = 0
    suspects: int = 0
    timestamp: pd.Timestamp | None = None

    @property
    def excess(self) -> int:
        return 100 * self.suspects - CHANGED_PERCENT * self.snapshots


class Summary:
    """Its size does not grow with the number of snapshots."""

    def __init__(self, node_count: int) -> None:
        self._node_count, self._untested = node_count, 0
        self._statuses = np.zeros(len(Status), dtype=int)
        self._rejected: defaultdict[str, Counter[Channel]] = defaultdict(Counter)
        # From start to stop, suspect snapshots most exceed their usual share.
        self._start = self._stop = self._end = _Mark()
        self._lowest: _Mark | None = None

    def add(self, timestamps: pd.DatetimeIndex, estimate: Estimate[np.ndarray], rejected: pd.DataFrame) -> None:
        """Count the next snapshots."""
        self._statuses += np.bincount(estimate.status, minlength=len(Status))
        self._untested += int((estimate.redundancy == 0).sum())
        for reason, group in rejected.groupby("reason"):
            self._rejected[str(reason)] += rejections(group)
        if len(timestamps):
            self._follow_suspects(timestamps, estimate.status == Status.suspect)

    def _follow_suspects(self, timestamps: pd.DatetimeIndex, is_suspect: np.ndarray) -> None:
        snapshots = self._end.snapshots + np.arange(len(timestamps) + 1)
        suspects = self._end.suspects + np.append(0, np.cumsum(is_suspect))
        excess = 100 * suspects - CHANGED_PERCENT * snapshots

        def mark(position: int, beside: int) -> _Mark:
            return _Mark(int(snapshots[position]), int(suspects[position]), timestamps[beside])

        earlier = self._lowest or mark(0, 0)

        def lowest_before(stop: int) -> _Mark:
            position = int(excess[:stop].argmin())
            return mark(position, position) if excess[position] < earlier.excess else earlier

        rise = excess[1:] - np.minimum(np.minimum.accumulate(excess[:-1]), earlier.excess)
        if rise.max() > self._stop.excess - self._start.excess:
            stop = int(rise.argmax()) + 1
            self._start, self._stop = lowest_before(stop), mark(stop, stop - 1)
        self._lowest, self._end = lowest_before(len(timestamps)), mark(-1, -1)

    def sentences(self) -> list[str]:
        """One a line."""
        counts = ", ".join(f"{self._statuses[status]:,} {status.name}" for status in Status)
        lines = [f"{self._end.snapshots:,} snapshots of {self._node_count:,} nodes: {counts}."]
        if self._untested:
            lines.append(
                f"{self._untested:,} snapshots had no redundancy to test with, so a bad reading there goes unnoticed."
            )
        if self._stop.excess - self._start.excess >= CHANGED_EXCESS:
            # A few quiet snapshots at the end are no sign that the network changed back.
            ongoing = self._stop.excess - self._end.excess < CHANGED_EXCESS
            start, stop = self._start, self._end if ongoing else self._stop
            share = (stop.suspects - start.suspects) / (stop.snapshots - start.snapshots)
            period = f"since {start.timestamp}" + ("" if ongoing else f" until {stop.timestamp}")
            lines.append(
                f"The network has probably changed: {period}, {share:.0%} of the snapshots contradict the model. "
                "Check the switch states, and train again on readings from after the change."
            )
        for reason, meters in sorted(self._rejected.items()):
            worst = ", ".join(f"{name} ({count:,})" for name, count in ranked(meters).head(3).items())
            lines.append(f"{meters.total():,} readings were set aside ({reason}), most often {worst}.")
        return lines


def rejections(rejected: pd.DataFrame) -> Counter[Channel]:
    """How often each channel is in a table of rejected readings."""
    counts = rejected.groupby(list(Channel._fields), dropna=False).size()
    return Counter({Channel._make(None if pd.isna(part) else part for part in key): n for key, n in counts.items()})


def ranked(counts: Counter[Channel]) -> pd.Series:
    """Counts by the channel's name, the highest first."""
    order = sorted(counts, key=lambda channel: (-counts[channel], [(part is None, part) for part in channel]))
    return pd.Series([counts[channel] for channel in order], index=[str(channel) for channel in order], dtype=int)
