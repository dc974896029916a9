"""What a set of meters reads of the exact states."""

from collections.abc import Collection
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from gridse.simulation.faults import MeterFault
from gridse.simulation.scenario import MeterSet, Scenario
from gridse.tables.schema import POWERS, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots

EXACT_STD = 1e-9
PHASOR_VM_STD_PU = 0.001


def read_meters(
    truth: Snapshots,
    meters: MeterSet,
    scenario: Scenario,
    *,
    metered: Collection[Node],
    source_buses: Collection[str],
    first: pd.Timestamp,
) -> Snapshots:
    """Readings with the default deviations times the scenario's noise, and with its lasting errors.

    `metered` nodes have a customer's meter, and `first` is the scenario's first hour.
    """
    noise, rng = scenario.noise, np.random.default_rng([scenario.noise_seed, 1 + get_args(MeterSet).index(meters)])

    def is_read(channel: Channel) -> bool:
        at_customer, at_source = channel.node in metered, channel.bus in source_buses
        if scenario.unmetered_source and (at_source or channel.line is not None):
            return False
        if channel.line is not None:
            return meters != "injections"
        if channel.quantity in POWERS:
            return at_customer
        if channel.quantity == "vm_pu":
            return at_source or meters == "phasor" or (at_customer and meters == "smart")
        return meters == "phasor"

    exact = truth.select([channel for channel in truth.channels if is_read(channel)])
    quantities = np.array([channel.quantity for channel in exact.channels])
    deviations = Deviations(vm_pu=PHASOR_VM_STD_PU) if meters == "phasor" else Deviations()
    stds = noise * exact.with_default_stds(deviations, source_buses).stds
    values = _interval_means(exact, np.isin(quantities, POWERS)) if scenario.interval_means else exact.values
    values = values * _gains(truth, exact, scenario) + stds * rng.standard_normal(stds.shape)
    values[:, quantities == "i_ka"] = np.abs(values[:, quantities == "i_ka"])
    if step_pu := scenario.volt_step:
        values[:, quantities == "vm_pu"] = values[:, quantities == "vm_pu"] // step_pu * step_pu
    read = replace(exact, values=values)
    for fault in scenario.faults:
        read = MeterFault.parse(fault).spoil(read, first)
    # A meter knows only what it read: a deviation taken from the true value would give that value away.
    read = read.with_default_stds(deviations, source_buses)
    return replace(read, stds=np.maximum(noise * read.stds, EXACT_STD))


def _gains(truth: Snapshots, read: Snapshots, scenario: Scenario) -> np.ndarray:
    """Spread evenly within the class. A meter has the same ones in every set."""
    draws = np.random.default_rng([scenario.noise_seed, 0]).uniform(-1, 1, len(truth.channels))
    errors = dict(zip(truth.channels, draws * scenario.meter_class / 100, strict=True))
    return np.array([1 + errors[channel] * (channel.quantity != "va_degree") for channel in read.channels])


def _interval_means(exact: Snapshots, is_power: np.ndarray) -> np.ndarray:
    """A power moves evenly from one instant to the next, and its meter reads the mean of the hour that ends."""
    before = exact.timestamps.get_indexer(exact.timestamps - pd.Timedelta(hours=1))
    return np.where(is_power & (before[:, None] >= 0), (exact.values + exact.values[before]) / 2, exact.values)
