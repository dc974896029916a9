"""The time rules of the voltage standards, which judge ten-minute means and the share of them in a week."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.tables.schema import Limits
from gridse.tables.weeks import naive

# EN 50160's interval. ANSI C84.1 is about sustained voltages, and the same interval is taken for those.
INTERVAL = pd.Timedelta(minutes=10)
WEEK_DAYS = 7


class Means:
    """Counts, day by day, the ten-minute means of some figures that lie outside each of some bands.

    The intervals follow the clock. A snapshot that is alone in its interval is that interval's mean.
    """

    def __init__(self, bands: Sequence[tuple[float, float]]) -> None:
        self._bands = bands
        self._days: dict[int, np.ndarray | int] = defaultdict(int)
        self._open: pd.DataFrame | None = None
        """The snapshots of the latest interval, which the next part may go on with."""

    def add(self, times: pd.DatetimeIndex, values: np.ndarray) -> None:
        """Take in the next snapshots, shape (snapshots, figures). A NaN plays no part in its mean."""
        starts = naive(times).fillna(pd.Timestamp(0)).floor(INTERVAL)  # a lone snapshot may have no time
        rows = pd.concat([self._open, pd.DataFrame(values, starts)])
        is_open = rows.index == rows.index[-1]
        self._open = rows[is_open]
        self._count(rows[~is_open])

    def outside(self) -> np.ndarray:
        """How many means lay outside, shape (bands, figures). Ask only once all snapshots are in."""
        return self._by_day()[:, 1:].sum(axis=0)

    def worst_week_percent(self) -> np.ndarray:
        """Their highest share in any seven days in a row, or in the whole of a shorter period."""
        by_day = self._by_day()
        running, days = np.cumsum([0 * by_day[0], *by_day], axis=0), min(WEEK_DAYS, len(by_day))
        weeks = running[days:] - running[:-days]
        return (100 * weeks[:, 1:] / np.maximum(weeks[:, :1], 1)).max(axis=0)

    def _count(self, rows: pd.DataFrame) -> None:
        means = rows.groupby(level=0).mean()
        values, days = means.to_numpy(), means.index.to_numpy("datetime64[D]").astype(int)
        flags = np.array([~np.isnan(values), *((values < low) | (values > high) for low, high in self._bands)])
        for day in np.unique(days).tolist():
            self._days[day] += flags[:, days == day].sum(axis=1)

    def _by_day(self) -> np.ndarray:
        """The number of means, and then of those outside each band; shape (days, 1 + bands, figures)."""
        if self._open is not None:
            self._count(self._open)
            self._open = None
        return np.array(np.broadcast_arrays(*(self._days[day] for day in range(min(self._days), max(self._days) + 1))))


class VoltageRules:
    """A standard's judgement of each customer. Without a standard it does nothing."""

    def __init__(self, limits: Limits) -> None:
        self._standard, (lowest_pu, highest_pu) = limits.standard, limits.outer_pu
        self._band = Means([(limits.low_pu, limits.high_pu)])
        self._sides = {
            "overvoltage": Means([(0, limits.high_pu), (0, highest_pu)]),
            "undervoltage": Means([(limits.low_pu, np.inf), (lowest_pu, np.inf)]),
        }

    def add(self, times: pd.DatetimeIndex, vm_pu: np.ndarray) -> None:
        """Take in the next snapshots, shape (snapshots, customers). NaN is a voltage that does not count."""
        for means in (self._band, *self._sides.values()) if self._standard else ():
            means.add(times, vm_pu)

    def columns(self, kind: str) -> dict[str, np.ndarray]:
        """What the standard adds to the violations table, for `overvoltage` or for `undervoltage`."""
        if self._standard is None:
            return {}
        beyond_band, beyond_outer = self._sides[kind].outside() > 0
        (week_percent,) = self._band.worst_week_percent()
        breaks_standard = beyond_outer | (beyond_band & (week_percent > self._standard.allowed_percent))
        return {"week_percent": week_percent, "beyond_outer": beyond_outer, "breaks_standard": breaks_standard}
