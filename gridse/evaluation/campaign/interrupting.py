"""An outage, and a failure of communication, in the last hours of a draw."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gridse.estimator import Estimator
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import Design
from gridse.evaluation.campaign.hours import Hours
from gridse.evaluation.campaign.truth import true_states
from gridse.evaluation.scores import Record
from gridse.tables.snapshots import Snapshots

HOURS, LEAST_CUSTOMERS = 3, 5


def interruptions_found(
    estimator: Estimator,
    design: Design,
    conditions: Conditions,
    hours: Hours,
    truth: Snapshots,
    read: Callable[[Snapshots], Snapshots],
    rng: np.random.Generator,
) -> Record:
    """Whether each is listed as what it is. The line that is drawn feeds five customers or more, and at most half."""
    buses = [customer.bus for customer in design.customers]
    parts = [design.below(line.far) for line in design.lines]
    if not (parts := [part for part in parts if LEAST_CUSTOMERS <= len(part.intersection(buses)) <= len(buses) / 2]):
        return {}
    dead, last = parts[rng.integers(len(parts))], hours.rows(slice(-HOURS, None))
    is_live, is_on = ~np.isin(buses, list(dead)), last.is_capacitor_on & dead.isdisjoint(design.capacitors_kvar)
    last = replace(last, load_kva=last.load_kva * is_live, pv_kw=last.pv_kw * is_live, is_capacitor_on=is_on)
    cut = replace(truth, values=np.vstack([truth.values[:-HOURS], true_states(design, conditions, last).values]))
    record = {}
    for kind, states in (("outage", cut), ("silent", truth)):
        readings = read(states).rows(slice(-24, None))
        readings.values[-HOURS:, [channel.bus in dead for channel in readings.channels]] = np.nan
        record[f"{kind}_found"] = float(kind in set(estimator.assess(readings.to_table()).events()["kind"]))
    return record
