"""Exact states as a table's channels, and what a set of meters reads of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.estimation.network import Network
from gridse.simulation.powerflow import Flows
from gridse.simulation.scenario import MeterSet
from gridse.tables.schema import POWERS, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots

EXACT_STD = 1e-9
PHASOR_VM_STD_PU = 0.001


def exact_channels(
    network: Network, flows: Flows, head: Sequence[tuple[str, str]], timestamps: pd.DatetimeIndex
) -> Snapshots:
    """Voltage and power at every bus, and power and current at the feeder head."""
    reference = network.source_v_pu[0] / abs(network.source_v_pu[0])
    v_pu = flows.v_pu[:, network.node_points] / reference
    by_quantity = {
        "p_mw": flows.s_mva.real,
        "q_mvar": flows.s_mva.imag,
        "vm_pu": np.abs(v_pu),
        "va_degree": np.angle(v_pu, deg=True),
    }
    columns = {
        Channel(quantity, node.bus): values[:, index]
        for index, node in enumerate(network.nodes)
        for quantity, values in by_quantity.items()
    }
    for line, side in head:
        point, admittances = network.line_end(line, side)
        i_pu = flows.v_pu @ admittances
        s_mva = flows.v_pu[:, point] * i_pu.conj()
        i_ka = np.abs(i_pu) / (np.sqrt(3) * network.base_kv[point])
        for quantity, values in (("p_mw", s_mva.real), ("q_mvar", s_mva.imag), ("i_ka", i_ka)):
            columns[Channel(quantity, line=line, side=side)] = values
    values = np.column_stack(list(columns.values()))
    return Snapshots(timestamps, tuple(columns), values, np.full(values.shape, np.nan))


def read_meters(
    truth: Snapshots,
    meters: MeterSet,
    *,
    metered: Collection[Node],
    source_buses: Collection[str],
    noise: float,
    rng: np.random.Generator,
) -> Snapshots:
    """Readings with the default deviations times `noise`; `metered` are the nodes with a customer's meter."""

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
