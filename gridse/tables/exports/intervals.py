"""Energies and samples as means over the result's intervals."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.options import DAY_NS, HOUR_NS, MINUTE_NS, Options, Stamps, duration
from gridse.tables.exports.trace import Trace
from gridse.tables.local_time import find_zone, standard_offset

FEWEST_FOR_LONG_STEP = 4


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


def shows_step(trace: Trace) -> bool:
    """A few readings, far apart, are what is left of a silent meter, and do not show a slow one."""
    return trace.step_ns > 0 and (trace.is_standard or len(trace.rows) >= FEWEST_FOR_LONG_STEP)


def fitting_grid(traces: Sequence[Trace], options: Options, findings: Findings) -> Grid:
    """Intervals that start at midnight, standard time, or as soon after as suits the slowest energy meters."""
    length_ns, origin_ns = options.interval_ns or _own_interval_ns(traces, findings), 0
    if options.timezone:
        origin_ns = -standard_offset(find_zone(options.timezone), pd.Timestamp(traces[0].times_ns[0]).year).value
    clocks = Counter(
        (step_ns, int(statistics.median_low(trace.times_ns[trace.lengths_ns == step_ns][:99] - origin_ns)) % step_ns)
        for trace in traces
        if trace.register.energy and (step_ns := trace.step_ns) and length_ns % step_ns == 0
    )
    _, lag_ns = max(clocks, key=lambda clock: (clock[0], clocks[clock], -clock[1]), default=(0, 0))
    return Grid(length_ns, origin_ns + lag_ns)


def _own_interval_ns(traces: Sequence[Trace], findings: Findings) -> int:
    """The shortest that holds every meter's energy. A meter that is read daily does not slow down the others."""
    some = [trace for trace in traces if trace.step_ns]
    for is_better in (lambda t: t.register.energy, shows_step, lambda t: t.step_ns <= HOUR_NS):
        some = list(filter(is_better, some)) or some
    steps_ns = {int(step_ns) for trace in some for step_ns in pd.unique(trace.lengths_ns)} or {HOUR_NS}
    lengths_ns = [n * MINUTE_NS for n in range(1, 1441) if 1440 % n == 0 and n * MINUTE_NS >= max(steps_ns)] or [DAY_NS]
    length_ns = next((n for n in lengths_ns if n <= HOUR_NS and n % math.lcm(*steps_ns) == 0), lengths_ns[0])
    sentence = f"The intervals are {duration(length_ns)} to suit {{meters}}, which hides the peaks of faster readings."
    for trace in some if len(steps_ns) > 1 else ():
        findings.warn(sentence, trace.meter, trace.step_ns == max(steps_ns))
    return length_ns


def means_table(numbers: np.ndarray, read: np.ndarray, hours: np.ndarray, is_whole: np.ndarray) -> pd.DataFrame:
    """By interval: the `mean`, which may be missing, what was `read` in the same unit, and for how many `hours`."""
    return pd.DataFrame({"mean": np.where(is_whole, read, np.nan), "read": read, "hours": hours}, numbers, dtype=float)


def mean_power(starts_ns: np.ndarray, ends_ns: np.ndarray, energies: np.ndarray, grid: Grid) -> pd.DataFrame:
    """Energy per hour. A reading that lies across a boundary is shared by time, unless it outlasts an interval."""
    starts_ns, ends_ns, energies = (part[~np.isnan(energies)] for part in (starts_ns, ends_ns, energies))
    first, last = grid.holding(starts_ns, "beginning"), grid.holding(ends_ns, "ending")
    spans_ns, across = ends_ns - starts_ns, first != last
    early_ns = np.minimum(ends_ns, grid.ends_ns(first)) - starts_ns
    lengths_ns = np.concatenate([early_ns, (spans_ns - early_ns)[across]])
    early = energies * (early_ns / spans_ns)
    codes, numbers = pd.factorize(np.concatenate([first, last[across]]), sort=True)
    totals = np.bincount(codes, np.concatenate([early, (energies - early)[across]]), len(numbers))
    is_placed = np.concatenate([spans_ns, spans_ns[across]]) <= grid.length_ns
    read_ns, placed_ns = (np.bincount(codes, part, len(numbers)) for part in (lengths_ns, lengths_ns * is_placed))
    return means_table(numbers, totals * (HOUR_NS / grid.length_ns), read_ns / HOUR_NS, placed_ns == grid.length_ns)


def mean_of_samples(times_ns: np.ndarray, values: np.ndarray, stamps: Stamps, full: float, grid: Grid) -> pd.DataFrame:
    """The mean in each interval that has half of the `full` count of samples."""
    codes, numbers = pd.factorize(grid.holding(times_ns, stamps), sort=True)
    counts = np.bincount(codes, minlength=len(numbers))
    is_whole = 2 * counts >= full
    share = np.where(is_whole, 1, counts / max(full, 1))
    means = np.bincount(codes, values, len(numbers)) / counts
    return means_table(numbers, means * share, share * grid.length_ns / HOUR_NS, is_whole)
