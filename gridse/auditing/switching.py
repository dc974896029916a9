"""After a switching the twin is of another feeder. Whatever then seems wrong with a meter is only its shadow."""

import numpy as np
import pandas as pd

from gridse.auditing.evidence import MEDIAN_SQUARE, Evidence
from gridse.auditing.telling import SWITCHING
from gridse.model.faults import Fault, Period
from gridse.tables.schema import Channel

# Faults that begin within this time begin together. One firmware update can spoil several meters, but not many.
TOGETHER, MOST_TOGETHER = pd.Timedelta(days=1), 8
# Times the variance that the twin expects of its middle voltmeter. No few faults raise that so far.
MOST_LEVEL = 4.0


def with_switching(faults: list[Fault], evidence: Evidence) -> list[Fault]:
    """One finding stands for many that begin together, or for a misfit that the `evidence` has after them all."""
    if (period := _misfit_period(evidence)) is not None:
        faults = _merged(
            faults, [one for one in faults if one.period.start > period.start - TOGETHER], period, evidence
        )
    for first in list(faults):
        together = [one for one in faults if abs(one.period.start - first.period.start) <= TOGETHER]
        changes = sum(one.kind == "network-changed" for one in together)
        # Faults from before the readings all seem to begin together.
        is_many = len(together) > (1 if changes else MOST_TOGETHER) if first.period.sound_before else changes > 2
        if is_many and first in faults:
            faults = _merged(faults, together, first.period, evidence)
    return faults


def _merged(faults: list[Fault], shadows: list[Fault], period: Period, evidence: Evidence) -> list[Fault]:
    shadows = [one for one in shadows if one.period.start <= period.last]
    places = [one.places[0] for one in sorted(shadows, key=lambda one: one.kind != "network-changed")]
    where = places[0] if places else Channel("", min(evidence.problem.source_buses))
    merged = Fault("network-changed", (where,), period, None, None, 1.0, SWITCHING)
    return [merged, *(one for one in faults if one not in shadows)]


def _misfit_period(evidence: Evidence) -> Period | None:
    """The run of blocks in which most voltmeters stray furthest beyond `MOST_LEVEL`."""
    scores, variances = evidence.scores[evidence.voltmeters], evidence.variances[evidence.voltmeters]
    expected = variances * np.square(evidence.roots)
    squares = np.ma.masked_array(np.square(scores, dtype=float) / expected.clip(1e-3), expected < 1e-3)
    if not squares.count():
        return None
    levels = np.ma.median(squares, axis=0).filled(0) / MEDIAN_SQUARE
    totals = np.append(0, np.where(levels > 0, np.where(levels > MOST_LEVEL, 1, -1), 0).cumsum())
    stop = len(levels) - int((totals - np.minimum.accumulate(totals))[::-1].argmax())
    start, least = int(totals[: stop + 1].argmin()), evidence.bands.counts[0]
    if totals[stop] - totals[start] < least:
        return None
    start, stop = start * (start >= least), stop if stop <= len(levels) - least else len(levels)
    return Period.of(evidence.readings.timestamps, slice(start, stop))
