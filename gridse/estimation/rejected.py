"""The readings that an estimate did not use, each with the reason."""

import numpy as np
import pandas as pd

from gridse.estimation.situation import Situation
from gridse.model.layout import Layout
from gridse.solve.estimate import Estimate
from gridse.tables.schema import PLACE_COLUMNS, POWERS, STATES, VOLTAGES, Channel, Node
from gridse.tables.snapshots import Snapshots, positions_in


def new_load_columns(layout: Layout, readings: Snapshots) -> list[int]:
    """The powers at buses that the model knows, but where it has no load."""
    others = np.flatnonzero(positions_in(layout.channels, readings.channels) < 0).tolist()
    powers = [
        i
        for i in others
        if readings.channels[i].quantity in POWERS and readings.channels[i].bus in layout.wiring.at_bus
    ]
    if not powers:
        return []
    loads = {*(layout.nodes[index] for index in (*layout.loads, *layout.sources)), *map(Node, layout.source_buses)}
    return [column for column in powers if readings.channels[column].node not in loads]


def rejected_table(
    layout: Layout, readings: Snapshots, situation: Situation, estimate: Estimate[np.ndarray]
) -> pd.DataFrame:
    """The readings that were set aside, left out of the `known` ones, or have no channel in the model."""
    known, twins = situation.known, situation.twins

    def is_used(channel: Channel) -> bool:
        return channel.quantity in STATES and bool(twins.switching.change_of(channel, twins.usual.problem.grid.labels))

    position, new_loads = positions_in(layout.channels, readings.channels), new_load_columns(layout, readings)
    is_listed = (np.isnan(known.values).take(position, axis=1) | (position < 0)) & ~np.isnan(readings.values)
    is_listed[:, [c for c in np.flatnonzero(position < 0) if is_used(readings.channels[c])]] = False
    angles = readings.of_quantities(("ia_degree",)).channels
    currents = tuple(angle._replace(quantity="i_ka") for angle in angles)
    for pair in (
        np.column_stack([positions_in(readings.channels, some) for some in (currents, angles)]) if angles else ()
    ):
        if pair[0] >= 0 and position[pair[0]] >= 0:  # a phasor that stands in for the powers has its size taken out
            is_listed[np.ix_(is_listed[:, pair].all(axis=1), pair)] = False
    is_listed[:, new_loads] &= readings.values[:, new_loads] != 0  # a zero at a bus that never had a load is no news
    is_listed[estimate.aside_rows] |= ~np.isnan(estimate.expected[:, position]) & (position >= 0)
    rows, columns = np.divmod(np.flatnonzero(is_listed), len(readings.channels))
    listed, which = np.unique(columns, return_inverse=True)
    channels, sources = [readings.channels[column] for column in listed], position[columns]
    table = {"timestamp": readings.timestamps[rows]}
    for name in (*PLACE_COLUMNS, "quantity"):
        table[name] = np.array([getattr(channel, name) for channel in channels], dtype=object)[which]
    table["value"], table["expected"] = readings.values[rows, columns], np.full(len(rows), np.nan)
    is_aside = np.isin(rows, estimate.aside_rows) & (sources >= 0)
    table["expected"][is_aside] = estimate.expected[estimate.aside_rows.searchsorted(rows[is_aside]), sources[is_aside]]
    table["reason"] = np.array([_unused_reason(channel, layout) for channel in channels], dtype=object)[which]
    table["reason"][sources >= 0] = "contradicts the other readings"
    table["reason"][(sources >= 0) & np.isnan(known.values[rows, sources])] = "the audit found its meter faulty"
    return pd.DataFrame(table).sort_values("timestamp", kind="stable", ignore_index=True)


def _unused_reason(channel: Channel, layout: Layout) -> str:
    """Why a reading has no channel in the model."""
    if channel.bus is not None and channel.bus not in layout.wiring.at_bus:
        return "the model does not know this bus, so its power counts as unmetered load"
    if channel.quantity in STATES:
        return "the model's network has no such switch, capacitor or tap"
    if channel.quantity == "va_degree":
        return "an angle needs a phase"
    if channel.quantity in VOLTAGES:
        return "the history had no voltmeter at this source"
    return "the history had no such meter"
