"""Exact states as a table's channels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.estimation.network import Network
from gridse.simulation.powerflow import Flows
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots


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
