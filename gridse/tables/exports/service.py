"""When each meter was in service, so that one which replaces another goes on with its customer's power."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid
from gridse.tables.exports.meters import Metered
from gridse.tables.exports.options import DAY_NS
from gridse.tables.schema import POWERS

# A faulty meter is replaced within a billing period. After a longer silence, the next one may be another customer's.
LONGEST_EXCHANGE_NS = 35 * DAY_NS


def within_dates(m: Metered, grid: Grid, findings: Findings) -> Metered:
    """Less the readings from outside the map's dates, when the meter was somewhere else."""
    # A date says nothing of the hour or the zone, and both meters may report on the day of an exchange.
    (start, end), means = m.meter.service_ns, {}
    for key, series in m.means.items():
        ends_ns = grid.ends_ns(series.index.to_numpy())
        means[key] = series[(ends_ns > start - DAY_NS) & (ends_ns <= end + 2 * DAY_NS)]
        dropped = len(series) - len(means[key])
        findings.note("Dropped {count} readings of {meters} from outside the map's dates.", m.meter.name, dropped)
    return replace(m, means=means)


def customers_of(at_bus: Sequence[Metered], grid: Grid, findings: Findings) -> list[list[Metered]]:
    """The meters of each customer in turn. One whose readings begin as another's end has replaced it."""
    spans = {m.meter.name: _span_ns(m, grid) for m in at_bus}
    customers: list[list[Metered]] = []
    for m in sorted(at_bus, key=lambda m: spans[m.meter.name]):
        (first, last), gaps = spans[m.meter.name], {}
        for number, (*_, old) in enumerate(customers):
            began, ended = spans[old.meter.name]
            overlap_ns = min(DAY_NS, (min(last - first, ended - began) + grid.length_ns) / 2)
            is_dated = np.isfinite([old.meter.service_ns[1], m.meter.service_ns[0]]).all()
            is_next = -overlap_ns < first - ended <= (np.inf if is_dated else LONGEST_EXCHANGE_NS)
            if is_next and old.meter.phase == m.meter.phase:
                gaps[number] = abs(first - ended)
        if gaps:
            customers[min(gaps, key=gaps.__getitem__)].append(m)
            findings.note("Took {meters} to replace an earlier meter of the same bus.", m.meter.name)
        else:
            customers.append([m])
    return customers


def is_absent(customer: Sequence[Metered], numbers: pd.Index, grid: Grid) -> np.ndarray:
    """The intervals in which the map says that the customer was not connected."""
    ends_ns, start, end = (
        grid.ends_ns(numbers.to_numpy()),
        customer[0].meter.service_ns[0],
        customer[-1].meter.service_ns[1],
    )
    first, last = _span_ns(customer[0], grid)[0], _span_ns(customer[-1], grid)[1]
    return ((ends_ns < first) & (ends_ns <= start + DAY_NS)) | ((ends_ns > last) & (ends_ns > end - DAY_NS))


def _span_ns(m: Metered, grid: Grid) -> tuple[float, float]:
    """The ends of its first and last interval of power."""
    read = [
        grid.ends_ns(series.index.to_numpy()) for key, series in m.means.items() if key[0] in POWERS and len(series)
    ]
    return min((float(ends.min()) for ends in read), default=np.inf), max(
        (float(ends.max()) for ends in read), default=-np.inf
    )
