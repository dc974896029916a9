"""When a snapshot closes. Snapshots close in the order of their measurement times, and each closes once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.service.store import Store, Waiting
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import DAY, usual_step

NEVER_NS, EVER_NS = pd.Timestamp.min.value, pd.Timestamp.max.value
# A snapshot with less than this share of the usual readings may be only a meter whose clock is wrong.
THIN_SHARE = 0.2
# A step in time of so many usual ones has left out a snapshot, which may yet come.
GAP_STEPS = 1.5


@dataclass(frozen=True)
class Frontier:
    """How far the closing has come.

    A leap of over a day may be a wrong timestamp. Its snapshot is estimated, but the `floor_ns` stays behind until the
    next one follows it, so that readings with the right time are not late from then on.
    """

    last_ns: int = NEVER_NS
    """The snapshot that closed last."""
    floor_ns: int = NEVER_NS
    arrived_s: float = 0.0
    """The Unix time at which the last one's readings came."""

    def after(self, closed: Waiting, usual: "Usual") -> "Frontier":
        """Once another snapshot has closed."""
        follows = 0 < closed.time_ns - self.last_ns <= usual.leap_ns
        return Frontier(closed.time_ns, closed.time_ns if follows else self.floor_ns, closed.arrived_s)

    def is_past(self, time_ns: int, usual: "Usual") -> bool:
        """Whether readings of that time are too late to be estimated."""
        return time_ns <= self.floor_ns or 0 <= self.last_ns - time_ns <= usual.leap_ns


@dataclass(frozen=True)
class Usual:
    """What the recent snapshots lead one to expect of the next."""

    columns: np.ndarray
    """Those of the store that any of them had a reading in."""
    readings: float
    step_ns: int

    @classmethod
    def of(cls, recent: Snapshots) -> "Usual":
        """From the closed snapshots of a store."""
        is_read = ~np.isnan(recent.values)
        readings = float(np.median(is_read.sum(axis=1))) if len(recent) else 0.0
        return cls(np.flatnonzero(is_read.any(axis=0)), readings, usual_step(recent.timestamps).value)

    @property
    def leap_ns(self) -> int:
        """The longest step in time that is believed at once."""
        return min(max(DAY.value, int(GAP_STEPS * self.step_ns)), 7 * DAY.value)


def due(store: Store, frontier: Frontier, usual: Usual, wait_s: float, now_s: float) -> Waiting | None:
    """The next snapshot to close, if its time has come."""
    least = THIN_SHARE * usual.readings
    behind = store.waiting(frontier.floor_ns, max(frontier.last_ns - usual.leap_ns, NEVER_NS), least)
    if not (waiting := behind or store.waiting(frontier.last_ns, EVER_NS, 0)):
        return None
    first = waiting[0]
    ahead_ns = first.time_ns - frontier.last_ns
    is_next = len(usual.columns) > 0 and 0 < ahead_ns <= GAP_STEPS * usual.step_ns
    if is_next and not np.isnan(store.arrays([first.time_ns])[0, 0, usual.columns]).any():
        return first
    # It takes two later snapshots to show that measurement time has moved on, since one may have a wrong timestamp.
    later = store.waiting(min(first.time_ns + int(wait_s * 1e9), EVER_NS), EVER_NS, least)
    if len(later) > 1:
        return first
    if now_s < first.arrived_s + wait_s:
        return None
    has_come = now_s >= frontier.arrived_s + ahead_ns / 1e9 + wait_s
    is_overtaken = any(one.time_ns - first.time_ns <= usual.leap_ns for one in later)
    return first if first.readings >= least or has_come or is_overtaken else None
