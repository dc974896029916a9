"""Whether a history is of two states of the feeder, between which its twin has only struck a balance.

A twin explains a transfer fairly well as a tap that moves, and then leaves the audit nothing to find. But what the
voltmeters read beyond the loads' power flow then has two levels, each of which holds for days.
"""

import numpy as np
import pandas as pd

from gridse.estimation.checks import LEAST_HISTORY
from gridse.estimation.operated import smoothed
from gridse.estimation.twin import Twin
from gridse.model.arrays import runs
from gridse.model.faults import Fault, Period
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots

# How many deviations the two levels of the days must lie apart. Halves of one normal spread lie 2.6 apart, and those
# of a season's even drift 3.5. It only spares most histories two fits, since those decide.
LEAST_SEPARATION = 5.0
DETAIL = "The feeder was in another state then than at the end of the history."


def state_changes(twin: Twin, known: Snapshots) -> list[Fault]:
    """One for each run of snapshots that are unlike the last, at the bus that differs most."""
    beyond_pu = pd.DataFrame(twin.beyond_flow_pu(*known.arrays)).dropna(axis=1, how="all")
    beyond_pu = (beyond_pu - beyond_pu.mean()).fillna(0)
    days_pu = beyond_pu.groupby(known.timestamps.floor("D")).mean().to_numpy()
    if min(days_pu.shape) < 3:
        return []
    pattern = np.linalg.svd(days_pu, full_matrices=False)[2][0]
    days = np.sort(days_pu @ pattern)
    squares = [cut * days[:cut].var() + (len(days) - cut) * days[cut:].var() for cut in range(1, len(days))]
    levels = np.array([part.mean() for part in np.split(days, [1 + int(np.argmin(squares))])])
    if not np.ptp(levels) > LEAST_SEPARATION * np.sqrt(min(squares) / (len(days) - 2)):
        return []
    misses = np.square((beyond_pu.to_numpy() @ pattern)[:, None] - levels)
    state = smoothed(misses / misses.min(axis=1).mean(), np.zeros(len(misses), bool)).argmax(axis=1)
    is_other = state != state[-1]
    if min(is_other.sum(), (~is_other).sum()) < LEAST_HISTORY:
        return []
    place = Channel("", twin.layout.nodes[beyond_pu.columns[np.abs(pattern).argmax()]].bus)
    periods = [Period.of(known.timestamps, slice(run[0], run[-1] + 1)) for run in runs(np.flatnonzero(is_other))]
    return [Fault("network-changed", (place,), period, None, None, 1.0, DETAIL) for period in periods]
