"""A draw's open tie, and the true states while load is transferred over it."""

from dataclasses import replace

import numpy as np

from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import SOURCE, Design
from gridse.evaluation.campaign.feeder import REGULATOR_BUS
from gridse.evaluation.campaign.hours import Hours
from gridse.evaluation.campaign.truth import true_states
from gridse.tables.snapshots import Snapshots

# A judgement: a section that is worth switching, and that a trunk which was not sized for it can still carry.
LEAST_CUSTOMERS, MOST_CUSTOMERS_SHARE = 3, 0.25


def with_tie(design: Design, rng: np.random.Generator) -> Design:
    """The tie is like one of the trunk's spans. A feeder with no place for one stays as it is."""
    places = _places(design)
    if not places:
        return design
    near, far = places[rng.integers(len(places))]
    spans = [line for line in design.lines if line.is_trunk]
    return replace(design, tie=replace(spans[rng.integers(len(spans))], near=near, far=far))


def _places(design: Design) -> list[tuple[str, str]]:
    """Each pair of a pole that could take load over, and the first pole of the section that it would take."""
    trunk = [line for line in design.lines if line.is_trunk and line.far != REGULATOR_BUS]
    regulated = design.below(REGULATOR_BUS) if REGULATOR_BUS in design.base_kv else set()
    places = []
    for line in trunk:
        moved = design.below(line.far)
        count = sum(customer.bus in moved for customer in design.customers)
        # A feeder's first line stays closed, since it has the head meter.
        if line.near == SOURCE or not LEAST_CUSTOMERS <= count <= MOST_CUSTOMERS_SHARE * len(design.customers):
            continue
        others = [other.far for other in trunk if other.far not in moved and other.far != line.near]
        places += [(pole, line.far) for pole in others if (pole in regulated) == (line.far in regulated)]
    return places


def transferred_hours(conditions: Conditions, rng: np.random.Generator) -> slice:
    """The stretch of the history in which the load is transferred."""
    history_hours = 24 * conditions.history_days
    count = round(conditions.transferred_share * history_hours)
    first = history_hours - count if conditions.transfer_ends_history else int(rng.integers(history_hours - count))
    return slice(first, first + count)


def with_transfer(truth: Snapshots, design: Design, conditions: Conditions, hours: Hours, rows: slice) -> Snapshots:
    """The true states, with the tie in place of its far bus's own line in some rows."""
    tie = design.tie
    lines = [tie if tie is not None and line.far == tie.far else line for line in design.lines]
    values = truth.values.copy()
    values[rows] = true_states(replace(design, lines=lines, tie=None), conditions, hours.rows(rows)).values
    return replace(truth, values=values)
