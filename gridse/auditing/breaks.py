"""Where a history changes. A twin fitted to all of it has taken in half of each fault, and cannot name them."""

import numpy as np

from gridse.auditing.examiner import Change, Examiner, lifted, without_source_prior
from gridse.auditing.feeding import feeding_periods, powers_mw
from gridse.auditing.scan import BLOCKS, MOST_WANDER, Lead, leads
from gridse.auditing.search import ROUGH_SNAPSHOTS, saturation_of
from gridse.estimation.checks import LEAST_HISTORY
from gridse.model.problem import Problem
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots

# A fault that the twin took for a tap or a load shows only against their priors. So do the seasons, and the step must
# therefore be about as large as the deviation of one snapshot. That allows for the weather too.
ABSORBED_SATURATION = 20.0
# Such a twin is bent, so a lead much weaker than the strongest may be only its shadow.
ALSO_SHARE = 0.25
# A twin needs this share of the history to judge the rest by.
LEAST_KEPT_SHARE = 0.2


def first_state(problem: Problem, history: Snapshots) -> tuple[np.ndarray, dict[Channel, slice]]:
    """The snapshots before anything changed, and the periods in which single channels must be left out."""
    is_kept = np.ones(len(history), dtype=bool)
    is_read, step = ~np.isnan(history.values).all(axis=0), len(history) // (2 * ROUGH_SNAPSHOTS) | 1
    spoilt = _changed_signs(Examiner(problem, is_read), history)
    views = [(lifted(problem), saturation_of(len(history)), MOST_WANDER)]
    if problem.grid.tap_std.any() or (problem.load_columns < 0).all(axis=1).any():
        views.append((without_source_prior(problem), ABSORBED_SATURATION, 1.0))
    least = max(LEAST_HISTORY, LEAST_KEPT_SHARE * len(history))
    for view, saturation, most_wander in views:
        examiner = Examiner(view, is_read)
        found = leads(examiner, history, step=step, saturation=saturation, against_rest=True, most_wander=most_wander)
        found = [lead for lead in found if lead.is_material]
        for lead in found:
            is_voltmeter = lead.change in (Change.bias, Change.noise)
            if lead is not found[0] and not (is_voltmeter and lead.gain >= ALSO_SHARE * found[0].gain):
                continue
            rows, is_within = _widened(lead, len(history))
            if (is_kept & ~is_within).sum() >= least:
                is_kept &= ~is_within
            elif is_voltmeter and len(history) - is_within.sum() >= LEAST_HISTORY:
                spoilt[examiner.voltmeter(lead.place)] = rows
            elif is_kept.all() and lead.rows.stop - lead.rows.start >= least:  # the later state must serve
                is_kept = np.isin(np.arange(len(history)), np.arange(lead.rows.start, lead.rows.stop))
    # A meter that changed its sign must keep some readings, and may well be all that has changed.
    if any(is_kept.sum() - is_kept[rows].sum() < LEAST_HISTORY for rows in spoilt.values()):
        is_kept[:] = True
    return is_kept, spoilt


def _changed_signs(examiner: Examiner, history: Snapshots) -> dict[Channel, slice]:
    """The powers of meters that feed in for only a part of the history. A twin takes such a meter for a noisy one."""
    return {
        channel: rows
        for place, rows in feeding_periods(powers_mw(examiner, history), history.timestamps).items()
        if rows != slice(0, len(history))
        for channel in examiner.channels_at(examiner.buses[place], *POWERS)
    }


def _widened(lead: Lead, count: int) -> tuple[slice, np.ndarray]:
    """By one of the scan's blocks either way."""
    margin, is_within = count // BLOCKS + 1, np.zeros(count, dtype=bool)
    is_within[rows := slice(max(lead.rows.start - margin, 0), min(lead.rows.stop + margin, count))] = True
    return rows, is_within
