"""Meters that export day and night in the rhythm of a household's use, which shows without a model."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from gridse.auditing.telling import REVERSED
from gridse.model.faults import Fault, Period, Remedy
from gridse.tables.schema import POWERS
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

# No PV exports for 16 hours a day, three days running.
LEAST_SHARE, LEAST_PERIOD = 2 / 3, pd.Timedelta(days=3)
# With the other customers' use. It is a guess, which spares a fit for plants that do not follow the demand.
LEAST_CORRELATION = 0.1


def sign_suspects(history: Snapshots, source_buses: Collection[str]) -> list[Fault]:
    """Each is reversed, or has a generator that follows the demand. Only the voltages can tell which."""
    meters = history.select(
        [c for c in history.channels if c.quantity == "p_mw" and c.bus not in (None, *source_buses)]
    )
    least, p_mw = LEAST_PERIOD / usual_step(history.timestamps), pd.DataFrame(meters.values)
    use_mw, suspects = p_mw.loc[:, p_mw.quantile(0.05) >= 0].mean(axis=1), []
    for channel, own in zip(meters.channels, meters.values.T, strict=True):
        rows = _exporting(own, least)
        with np.errstate(invalid="ignore"):  # a steady plant has no correlation
            follows_use = rows and use_mw[rows].corr(-pd.Series(own)) > LEAST_CORRELATION
        if rows and follows_use:
            period, powers = Period.of(history.timestamps, rows), [channel._replace(quantity=name) for name in POWERS]
            place, remedy = channel._replace(quantity=""), Remedy(tuple(powers), -1)
            suspects.append(Fault("reversed", (place,), period, None, None, 1.0, REVERSED, remedy))
    return suspects


def _exporting(p_mw: np.ndarray, least: float) -> slice | None:
    """The run of snapshots in which exports most outnumber imports, if it is long enough and nearly all export."""
    totals = np.append(0, -np.nan_to_num(np.sign(p_mw)).cumsum())
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    read = p_mw[start:stop][~np.isnan(p_mw[start:stop])]
    if len(read) < least or np.mean(read < 0) <= LEAST_SHARE:
        return None
    # A few hours at either end, as from PV that is turned round too, are no change.
    return slice(0 if start < least else start, len(p_mw) if len(p_mw) - stop < least else stop)
