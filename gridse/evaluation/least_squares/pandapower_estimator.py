"""pandapower's own state estimator, as a cross-check and a benchmark."""

import copy
import warnings

import numpy as np
import pandapower as pp
from pandapower.estimation import estimate

from gridse.evaluation.scores import Voltages
from gridse.network.feeder import Feeder
from gridse.tables.snapshots import Snapshots

KINDS = {"p_mw": "p", "q_mvar": "q", "vm_pu": "v"}


def measured_net(feeder: Feeder, readings: Snapshots, row: int) -> pp.pandapowerNet:
    """A copy of the net with one snapshot's powers and magnitudes in its measurement table."""
    net = copy.deepcopy(feeder.net)
    buses, lines = (dict(zip(labels, labels.index, strict=True)) for labels in (feeder.bus_labels, feeder.line_labels))
    for channel, value, std in zip(readings.channels, readings.values[row], readings.stds[row], strict=True):
        if channel.quantity in KINDS:
            kind, element = ("line", lines[channel.line]) if channel.line else ("bus", buses[channel.bus])
            pp.create_measurement(net, KINDS[channel.quantity], kind, value, std, element, channel.side)
    return net


def pandapower_voltages(net: pp.pandapowerNet, feeder: Feeder) -> Voltages:
    """Its estimate at the feeder's buses; NaN if it fails, since it would keep an earlier result."""
    with warnings.catch_warnings(action="ignore"):
        succeeded = estimate(net, init="results", zero_injection="no_inj_bus")["success"]
    found = net.res_bus_est.reindex(feeder.bus_labels.index) * (1 if succeeded else np.nan)
    return Voltages(found.vm_pu.to_numpy(float), found.va_degree.to_numpy(float))
