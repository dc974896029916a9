"""Whether a meter that was faulty at the end of the history has since been repaired."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gridse.auditing.bands import lifted
from gridse.auditing.inquiry import MOST_SNAPSHOT_GAIN
from gridse.auditing.spikes import examinable
from gridse.model.faults import Fault, without_faults
from gridse.model.problem import Figure, Problem
from gridse.solve.solver import Solver, is_settled
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import naive

# Enough to see a repair, and few enough that the twin's own lasting error does not pass for one.
MOST_SNAPSHOTS = 500
# In chi-square: 5.5 deviations, since every snapshot is tried as the time of the repair.
REPAIR_PRICE = 30.0


def needs_review(fault: Fault) -> bool:
    """A frozen meter's remedy lets go by itself, once it reads something else."""
    return fault.period.is_open and bool(fault.remedy.channels) and not fault.remedy.only


def reviewed(problem: Problem, faults: Sequence[Fault], readings: Snapshots) -> tuple[Fault, ...]:
    """Each fault ends where the readings, which are in the problem's channels, plainly fit better as they are."""
    seen = [fault.period.last for fault in faults if needs_review(fault)]
    if not seen or not len(later := np.flatnonzero(naive(readings.timestamps) > naive(max(seen)))):
        return tuple(faults)
    readings = examinable(problem, readings.rows(later[:: 1 + len(later) // MOST_SNAPSHOTS]))
    solver, times = Solver(lifted(problem)), readings.timestamps

    def excess(some: Sequence[Fault]) -> np.ndarray:
        figures = solver(*without_faults(readings, some).arrays, in_float64=True).figures
        return np.where(is_settled(figures), figures[:, Figure.chi_square] - figures[:, Figure.redundancy], np.nan)

    remedied, after = excess(faults), list(faults)
    for number, fault in enumerate(faults):
        if needs_review(fault):
            as_read = excess([*faults[:number], *faults[number + 1 :]])
            # A reading that is left out is as good as the others if it adds less than twice its share of the misfit.
            gains = np.nan_to_num(remedied - as_read + np.isnan(fault.remedy.factor))
            gains = gains.clip(-MOST_SNAPSHOT_GAIN, MOST_SNAPSHOT_GAIN)
            is_read = ~np.isnan(readings.select(fault.remedy.channels).values).all(axis=1)
            totals = (gains * is_read)[::-1].cumsum()[::-1]
            if totals[first := int(totals.argmax())] > REPAIR_PRICE:
                last = times[first - 1] if first else fault.period.last
                after[number] = replace(fault, period=replace(fault.period, last=last, sound_after=times[first]))
    return tuple(after)
