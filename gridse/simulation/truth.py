"""Exact states as a table's channels."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gridse.model.layout import FLOW_QUANTITIES
from gridse.network.arrays import Network
from gridse.simulation.powerflow import Flows
from gridse.tables.schema import POWERS, VOLTAGES, Channel, Node
from gridse.tables.snapshots import Snapshots


def states(
    timestamps: pd.DatetimeIndex,
    nodes: Sequence[Node],
    v_pu: np.ndarray,
    s_mva: np.ndarray,
    flows: Mapping[Channel, tuple[np.ndarray, np.ndarray]],
) -> Snapshots:
    """From each node's voltage and consumption, and each metered line end's power [MVA] and current [kA]."""
    channels = [node.channel(quantity) for node in nodes for quantity in (*POWERS, *VOLTAGES)]
    channels += [place._replace(quantity=quantity) for place in flows for quantity in FLOW_QUANTITIES]
    # This is a simulation's largest array, so it is filled in place, and the deviations that it lacks take no memory.
    values, end = np.empty((len(timestamps), len(channels))), 4 * len(nodes)
    values[:, 0:end:4], values[:, 1:end:4] = s_mva.real, s_mva.imag
    values[:, 2:end:4] = np.abs(v_pu)
    values[:, 3:end:4] = np.angle(v_pu, deg=True)
    for start, (flow_mva, i_ka) in zip(range(end, len(channels), 3), flows.values(), strict=True):
        values[:, start : start + 3] = np.column_stack([flow_mva.real, flow_mva.imag, i_ka])
    return Snapshots(timestamps, tuple(channels), values, np.broadcast_to(np.nan, values.shape))


def exact_channels(
    network: Network, flows: Flows, head: Sequence[tuple[str, str]], timestamps: pd.DatetimeIndex
) -> Snapshots:
    """The states of a balanced network: every bus, and the feeder head."""
    reference, at_head = network.source_v_pu[0] / abs(network.source_v_pu[0]), {}
    for line, side in head:
        point, admittances = network.line_end(line, side)
        i_pu = flows.v_pu @ admittances
        i_ka = np.abs(i_pu) / (np.sqrt(3) * network.base_kv[point])
        at_head[Channel("p_mw", line=line, side=side)] = flows.v_pu[:, point] * i_pu.conj(), i_ka
    return states(timestamps, network.nodes, flows.v_pu[:, network.node_points] / reference, flows.s_mva, at_head)
