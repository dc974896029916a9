"""Customers that the model does not know. Their power is drawn somewhere, and the other readings say where."""

import numpy as np

from gridse.model.layout import Layout
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots, positions_in


def with_newcomers(layout: Layout, readings: Snapshots, known: Snapshots) -> Snapshots:
    """Each known load is as likely as any other to be their neighbour, which gives its mean and its variance."""
    others = (readings.channels[i] for i in np.flatnonzero(positions_in(layout.channels, readings.channels) < 0))
    strangers = dict.fromkeys(c.bus for c in others if c.bus and c.bus not in layout.wiring.at_bus)
    if not strangers or not layout.loads:
        return known
    values, variances = known.values.copy(), np.square(known.stds)
    for quantity, columns in zip(POWERS, layout.input_columns[len(layout.sources) :].reshape(2, -1), strict=True):
        theirs: list[Channel] = [c for c in readings.channels if c.bus in strangers and c.quantity == quantity]
        drawn, columns = np.nan_to_num(readings.select(theirs).values, posinf=0, neginf=0), columns[columns >= 0]
        values[:, columns] += drawn.sum(axis=1, keepdims=True) / max(len(columns), 1)
        variances[:, columns] += np.square(drawn).sum(axis=1, keepdims=True) / max(len(columns), 1)
    return Snapshots(known.timestamps, known.channels, values, np.sqrt(variances), known.is_by_node)
