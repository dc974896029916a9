"""Energies and samples as means over the result's intervals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from gridse.tables.exports.options import HOUR_NS, SECOND_NS, Options, Stamps
from gridse.tables.exports.traces import Trace
from gridse.tables.local_time import find_zone


@dataclass(frozen=True)
class Grid:
    """Interval `n` ends at `origin_ns + n * length_ns`. Series hold only the intervals that have a value."""

    length_ns: int
    origin_ns: int = 0

    def holding(self, times_ns: np.ndarray, stamps: Stamps) -> np.ndarray:
        """The interval of each time. One on a boundary belongs to the interval that it ends, or begins."""
        return (times_ns - self.origin_ns - (stamps == "ending")) // self.length_ns + 1

    def ends_ns(self, numbers: np.ndarray) -> np.ndarray:
        """When these intervals end."""
        return self.origin_ns + numbers * self.length_ns


def fitting_grid(traces: Sequence[Trace], options: Options) -> Grid:
    """Intervals that start at midnight, standard time, or as soon after as suits the slowest energy meters."""
    origin_ns = 0
    if options.timezone:
        zone, moment = find_zone(options.timezone), pd.Timestamp(traces[0].times_ns[0]).floor("D")
        noon = datetime(moment.year, moment.month, moment.day, 12, tzinfo=zone)
        origin_ns = -round((pd.Timedelta(noon.utcoffset()) - pd.Timedelta(noon.dst())).total_seconds()) * SECOND_NS
    clocks = Counter(
        (trace.step_ns, int(trace.times_ns[len(trace.times_ns) // 2] - origin_ns) % trace.step_ns)
        for trace in traces
        if trace.register.energy and trace.step_ns and options.interval_ns % trace.step_ns == 0
    )
    _, lag_ns = max(clocks, key=lambda clock: (clock[0], clocks[clock], -clock[1]), default=(0, 0))
    return Grid(options.interval_ns, origin_ns + lag_ns)


def mean_power(
    starts_ns: np.ndarray, ends_ns: np.ndarray, energies: np.ndarray, step_ns: int, grid: Grid
) -> tuple[pd.Series, int, int]:
    """Energy per hour in the fully covered intervals, the count of partly covered ones, and of readings shared out.

    A reading that lies across a boundary is shared by time, unless it spans a gap.
    """
    first, last = grid.holding(starts_ns, "beginning"), grid.holding(ends_ns, "ending")
    usable = ~np.isnan(energies) & ((first == last) | (ends_ns - starts_ns <= step_ns))
    starts_ns, ends_ns, energies, first, last = (a[usable] for a in (starts_ns, ends_ns, energies, first, last))
    early_ns = np.minimum(ends_ns, grid.ends_ns(first)) - starts_ns
    across = first != last
    lengths_ns = np.concatenate([early_ns, (ends_ns - starts_ns - early_ns)[across]])
    early = energies * (early_ns / (ends_ns - starts_ns))
    codes, numbers = pd.factorize(np.concatenate([first, last[across]]), sort=True)
    totals = np.bincount(codes, np.concatenate([early, (energies - early)[across]]), len(numbers))
    whole = np.bincount(codes, lengths_ns, len(numbers)) == grid.length_ns
    power = pd.Series(totals[whole] * (HOUR_NS / grid.length_ns), index=numbers[whole], dtype=float)
    return power, int((~whole).sum()), int(across.sum())


def mean_of_samples(
    times_ns: np.ndarray, values: np.ndarray, stamps: Stamps, fewest: float, grid: Grid
) -> tuple[pd.Series, int]:
    """The mean in each interval that has the `fewest` samples, and the count of those that have too few."""
    codes, numbers = pd.factorize(grid.holding(times_ns, stamps), sort=True)
    counts = np.bincount(codes, minlength=len(numbers))
    enough = counts >= fewest
    means = np.bincount(codes, values, len(numbers)) / counts
    return pd.Series(means[enough], index=numbers[enough], dtype=float), int((~enough).sum())
