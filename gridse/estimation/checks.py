"""Faults that run through a whole table, and show only beside physics or a model: units, signs and unknown places."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.estimation.twin import Inputs
from gridse.model.layout import Layout
from gridse.tables.conventions import SIGN_ADVICE, UNIT_ADVICE, Conventions
from gridse.tables.schema import Channel, Node
from gridse.tables.snapshots import Snapshots

LEAST_HISTORY = 48
LARGEST_FEEDER_MW = 500.0
HIGHEST_KV = 800.0
WRONG_UNIT_RATIO = 100.0
FLIPPED_SHARE = 0.7
STEADY_SOURCE_DEGREE = 1.0
SAMPLED_SNAPSHOTS = 2000


def history_faults(
    history: Snapshots,
    source_buses: Collection[str],
    conventions: Conventions,
    *,
    unmetered_source: bool,
    has_network: bool,
) -> list[str]:
    """Why a history cannot be trained on."""
    faults, channels = [], history.channels
    customers = [c for c in channels if c.bus is not None and c.bus not in source_buses]
    if not source_buses:
        faults.append("name the source with --source-bus")
    unread = [bus for bus in source_buses if not any(c.bus == bus for c in channels)]
    if unread and not (unmetered_source or has_network):
        known = listing(dict.fromkeys(c.bus for c in channels if c.bus))
        faults.append(
            f"the source bus {listing(unread)} is not in the readings, whose buses are {known}; "
            "if it has no meter, pass --unmetered-source"
        )
    if len(history) < (1 if has_network else LEAST_HISTORY):
        faults.append(
            f"too few hours: training needs {LEAST_HISTORY} snapshots that are not held out, and has {len(history)}"
        )
    if has_network and not any(c.quantity == "p_mw" for c in channels):
        faults.append("there is no P reading, at the source or anywhere else, so nothing shows what the loads draw")
    if not has_network and not any(c.quantity == "p_mw" for c in customers):
        faults.append("there is no P reading at any bus but the source, so there is no power flow to learn")
    if not has_network and not any(c.quantity == "vm_pu" for c in customers):
        faults.append(
            "there is no voltage magnitude at any bus but the source, and impedances show only in voltages; "
            "add voltmeters or a --network"
        )
    sample = pd.DataFrame(sample_of(history).values)
    size, swing = (dict(zip(channels, part.abs().median(), strict=True)) for part in (sample, sample - sample.median()))
    if conventions.power_unit is None:
        total_mw = np.nansum([size[c] for c in customers if c.quantity == "p_mw"])
        implied_kv = [
            size[c._replace(quantity="p_mw")] / (math.sqrt(3) * size[c])
            for c in channels
            if c.quantity == "i_ka" and c._replace(quantity="p_mw") in size and size[c] > 0
        ]
        if total_mw > LARGEST_FEEDER_MW or any(kv > HIGHEST_KV for kv in implied_kv):
            faults.append(f"the loads add up to {total_mw:,.0f} MW, which looks like kW given as MW: {UNIT_ADVICE}")
    first_source = (
        c for c in channels if c.quantity == "va_degree" and c.bus in list(source_buses)[:1] and c.phase in (None, "a")
    )
    for channel in first_source:
        if swing[channel] > STEADY_SOURCE_DEGREE:
            faults.append(f"the angle at source bus {channel.bus} keeps turning; give angles relative to the source")
    return faults


def reading_faults(
    readings: Snapshots,
    layout: Layout,
    prior: Inputs,
    conventions: Conventions,
    *,
    channels: Sequence[Channel] | None = None,
) -> list[str]:
    """Why a model cannot use a table. Medians decide, so that a few bad readings stay a matter for the estimator.

    With the `channels` of a whole table, `readings` is already its sample: one snapshot in `sample_step`.
    """
    if channels is None:
        readings, channels = sample_of(readings), readings.channels
    fault, is_any_known = _unknown_places(tuple(channels), layout.nodes, layout.flows)
    faults = [fault] if fault else []
    if not is_any_known:
        return faults or ["none of the readings is at a place that the model knows"]

    sources = len(layout.sources)
    powers = readings.select(layout.inputs[sources:]).values
    mean, scale, counts = prior.mean[sources:], prior.scale[sources:], (~np.isnan(powers)).sum(axis=0)
    usable = (counts > 0) & (np.abs(mean) > 0.1 * scale)
    ratio = np.sort(np.abs(powers), axis=0)[(counts - 1) // 2, np.arange(len(counts))] / scale  # NaN sorts last
    if conventions.power_unit is None and usable.any():
        if (large := usable & (ratio > WRONG_UNIT_RATIO)).sum() > int(usable.sum()) / 4:
            buses = (str(layout.inputs[sources + index].node) for index in np.flatnonzero(large))
            faults.append(
                f"powers at bus {listing(dict.fromkeys(buses))} are some {np.median(ratio[large]):,.0f} "
                f"times those of the history, which looks like kW given as MW: {UNIT_ADVICE}"
            )
        if (usable & (ratio < 0.25 / WRONG_UNIT_RATIO) & (ratio > 0)).sum() > 0.9 * int(usable.sum()):
            faults.append(
                "powers are hundreds of times below those of the history, which looks like MW in kW columns: "
                "name the columns p_mw and q_mvar (--power-unit mw if they are right)"
            )
    # PV can reverse P at some buses at noon, but it reverses neither Q nor the buses that have no PV.
    against = (np.sign(powers) == -np.sign(mean))[:, usable].sum() / max((np.abs(powers) > 0)[:, usable].sum(), 1)
    if conventions.sign is None and against > FLIPPED_SHARE:
        faults.append(
            f"{against:.0%} of the powers oppose their sign in the history, so all signs look flipped: {SIGN_ADVICE}"
        )
    return faults


@lru_cache(4)  # a feeder's tables have the same channels one after another
def _unknown_places(
    channels: tuple[Channel, ...], modelled: tuple[Node, ...], flows: tuple[Channel, ...]
) -> tuple[str | None, bool]:
    """Their fault, and whether any place is known."""
    nodes, lines = {*modelled, *(Node(node.bus) for node in modelled)}, {flow.line for flow in flows} - {None}
    places = dict.fromkeys(c.node for c in channels if c.node is not None)
    unknown, spellings = [place for place in places if place not in nodes], {_loose(node.bus) for node in nodes}
    # A few new buses are new customers. Many are another feeder's, and one that is spelt like a known one is that.
    if 2 * len(unknown) <= len(places):
        unknown = [place for place in unknown if _loose(place.bus) in spellings]
    fault = f"the model does not know bus {listing(unknown)}; its buses are {listing(map(str, modelled))}"
    return fault if unknown else None, any(c.node in nodes or c.line in lines for c in channels)


def _loose(bus: str) -> str:
    return bus.casefold().removesuffix(".0").lstrip("0")


def sample_step(snapshot_count: int) -> int:
    """The checks look at one snapshot in so many."""
    return 1 + snapshot_count // SAMPLED_SNAPSHOTS


def sample_of(snapshots: Snapshots) -> Snapshots:
    """One in `sample_step`."""
    return snapshots.rows(slice(None, None, sample_step(len(snapshots))))
