"""Exact states as a table's channels."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gridse.network.arrays import Network
from gridse.simulation.powerflow import Flows
from gridse.tables.schema import Channel, Node
from gridse.tables.snapshots import Snapshots


def states(
    timestamps: pd.DatetimeIndex,
    nodes: Sequence[Node],
    v_pu: np.ndarray,
    s_mva: np.ndarray,
    flows: Mapping[Channel, tuple[np.ndarray, np.ndarray]],
) -> Snapshots:
    """From each node's voltage and consumption, and each metered line end's power [MVA] and current [kA]."""
    by_quantity = {
        "p_mw": s_mva.real,
        "q_mvar": s_mva.imag,
        "vm_pu": np.abs(v_pu),
        "va_degree": np.angle(v_pu, deg=True),
    }
    columns = {
        Channel(quantity, node.bus, phase=node.phase): values[:, index]
        for index, node in enumerate(nodes)
        for quantity, values in by_quantity.items()
    }
    for place, (flow_mva, i_ka) in flows.items():
        for quantity, values in (("p_mw", flow_mva.real), ("q_mvar", flow_mva.imag), ("i_ka", i_ka)):
            columns[place._replace(quantity=quantity)] = values
    values = np.column_stack(list(columns.values()))
    return Snapshots(timestamps, tuple(columns), values, np.full(values.shape, np.nan))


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
