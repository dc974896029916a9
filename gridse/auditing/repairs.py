"""Whether a meter that was faulty at the end of the history has since been repaired."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gridse.auditing.examiner import Examiner, lifted
from gridse.auditing.scan import SIGNIFICANT
from gridse.auditing.search import MOST_GAIN
from gridse.auditing.spikes import examinable
from gridse.model.faults import Fault, without_faults
from gridse.model.problem import Problem
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import naive

# Enough to see a repair, and few enough that the twin's own lasting error does not pass for one.
MOST_SNAPSHOTS = 500


def needs_review(fault: Fault) -> bool:
    """A frozen meter's remedy lets go by itself, once it reads something else."""
    return fault.period.is_open and bool(fault.remedy.channels) and not fault.remedy.only


def reviewed(problem: Problem, faults: Sequence[Fault], readings: Snapshots) -> tuple[Fault, ...]:
    """Each fault ends where the readings, which are in the problem's channels, plainly fit better as they are."""
    seen = [fault.period.last for fault in faults if needs_review(fault)]
    if not seen or not len(later := np.flatnonzero(naive(readings.timestamps) > naive(max(seen)))):
        return tuple(faults)
    readings = examinable(problem, readings.rows(later[:: 1 + len(later) // MOST_SNAPSHOTS]))
    examiner, times = Examiner(lifted(problem), np.ones(len(readings.channels), dtype=bool)), readings.timestamps
    remedied, after = examiner.chi_square(*without_faults(readings, faults).arrays), list(faults)
    for number, fault in enumerate(faults):
        if needs_review(fault):
            as_read = examiner.chi_square(*without_faults(readings, [*faults[:number], *faults[number + 1 :]]).arrays)
            # A reading that is left out is as good as the others if it adds less than twice its share of the misfit.
            gains = np.clip(np.nan_to_num(remedied - as_read + np.isnan(fault.remedy.factor)), -MOST_GAIN, MOST_GAIN)
            is_read = ~np.isnan(readings.select(fault.remedy.channels).values).all(axis=1)
            totals = (gains * is_read)[::-1].cumsum()[::-1]
            if totals[first := int(totals.argmax())] > SIGNIFICANT:
                last = times[first - 1] if first else fault.period.last
                after[number] = replace(fault, period=replace(fault.period, last=last, sound_after=times[first]))
    return tuple(after)
