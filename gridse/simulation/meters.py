"""What a set of meters reads of the exact states."""

from collections.abc import Collection
from dataclasses import replace
from typing import get_args

import numpy as np

from gridse.simulation.scenario import MeterSet, Scenario
from gridse.tables.schema import POWERS, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots

EXACT_STD = 1e-9
PHASOR_VM_STD_PU = 0.001


def read_meters(
    truth: Snapshots, meters: MeterSet, scenario: Scenario, *, metered: Collection[Node], source_buses: Collection[str]
) -> Snapshots:
    """Readings with the default deviations times the scenario's noise. `metered` nodes have a customer's meter."""
    noise, rng = scenario.noise, np.random.default_rng([scenario.noise_seed, 1 + get_args(MeterSet).index(meters)])

    def is_read(channel: Channel) -> bool:
        at_customer, at_source = channel.node in metered, channel.bus in source_buses
        if channel.line is not None:
            return meters != "injections"
        if channel.quantity in POWERS:
            return at_customer
        if channel.quantity == "vm_pu":
            return at_source or meters == "phasor" or (at_customer and meters == "smart")
        return meters == "phasor"

    exact = truth.select([channel for channel in truth.channels if is_read(channel)])
    deviations = Deviations(vm_pu=PHASOR_VM_STD_PU) if meters == "phasor" else Deviations()
    stds = noise * exact.with_default_stds(deviations, source_buses).stds
    values = exact.values + stds * rng.standard_normal(stds.shape)
    currents = [channel.quantity == "i_ka" for channel in exact.channels]
    values[:, currents] = np.abs(values[:, currents])
    # A meter knows only what it read: a deviation taken from the true value would give that value away.
    read = replace(exact, values=values).with_default_stds(deviations, source_buses)
    return replace(read, stds=np.maximum(noise * read.stds, EXACT_STD))
