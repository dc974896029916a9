"""What a user should know of an estimate."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd

from gridse.solve.estimate import Estimate
from gridse.tables.schema import Channel, Status

# A fault is worth an audit from this many snapshots that contradict the model, and this share. Chance gives far fewer.
LEAST_DOUBTFUL, DOUBTFUL_SHARE = 6, 0.01


class Summary:
    """Its size does not grow with the number of snapshots."""

    def __init__(self, node_count: int) -> None:
        self._node_count, self._untested, self._doubtful = node_count, 0, 0
        self._statuses = np.zeros(len(Status), dtype=int)
        self._rejected: defaultdict[str, Counter[Channel]] = defaultdict(Counter)

    def add(self, estimate: Estimate[np.ndarray], rejected: pd.DataFrame) -> None:
        """Count the next snapshots."""
        self._statuses += np.bincount(estimate.status, minlength=len(Status))
        self._untested += int((estimate.redundancy == 0).sum())
        is_doubtful = estimate.status == Status.suspect
        is_doubtful[estimate.aside_rows[~np.isnan(estimate.expected).all(axis=1)]] = True
        self._doubtful += int(is_doubtful.sum())
        for reason, group in rejected.groupby("reason"):
            self._rejected[str(reason)] += rejections(group)

    def sentences(self, explain: Callable[[], list[str]]) -> list[str]:
        """One a line. `explain` is as in `Outcome`."""
        counts = ", ".join(f"{self._statuses[status]:,} {status.name}" for status in Status)
        lines = [f"{self._statuses.sum():,} snapshots of {self._node_count:,} nodes: {counts}."]
        if self._untested:
            lines.append(
                f"{self._untested:,} snapshots had no redundancy to test with, so a bad reading there goes unnoticed."
            )
        if self._doubtful >= max(LEAST_DOUBTFUL, DOUBTFUL_SHARE * self._statuses.sum()) and (found := explain()):
            lines += [
                f"{self._doubtful:,} snapshots contradict the model, and `gridse audit` can say more of why:",
                *found,
            ]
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
