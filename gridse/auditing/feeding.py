"""When a customer's meter mostly feeds in, as it does with a generator or with a reversed current transformer."""

import numpy as np
import pandas as pd

from gridse.auditing.examiner import Examiner
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

# Large PV exports in up to this share of a summer's hours.
SUNNY_SHARE = 0.6
# What a period must show beyond that share, and what it pays for ending within the readings. No one day decides.
LEAST_EXCESS, END_PRICE = pd.Timedelta(hours=24), pd.Timedelta(hours=12)


def powers_mw(examiner: Examiner, readings: Snapshots) -> np.ndarray:
    """The P of each of the examiner's buses, shape (buses, snapshots)."""
    columns = {channel: column for column, channel in enumerate(readings.channels)}
    active = [[columns[channel] for channel in examiner.channels_at(bus, "p_mw")] for bus in examiner.buses]
    return np.array([readings.values[:, some].sum(axis=1) for some in active])


def feeding_periods(p_mw: np.ndarray, times: pd.DatetimeIndex) -> dict[int, slice]:
    """For the rows of `p_mw` that have one, the period in which negative readings are most in excess."""
    periods, step = {}, usual_step(times)
    for place, read_mw in enumerate(p_mw):
        excess = np.append(0, np.cumsum((1 - SUNNY_SHARE) * (read_mw < 0) - SUNNY_SHARE * (read_mw >= 0)))
        starting, ending = excess.copy(), excess.copy()
        starting[0] -= END_PRICE / step
        ending[-1] += END_PRICE / step
        stop = int((ending - np.minimum.accumulate(starting)).argmax())
        start = int(starting[: stop + 1].argmin())
        if excess[stop] - excess[start] >= LEAST_EXCESS / step:
            periods[place] = slice(start, stop)
    return periods
