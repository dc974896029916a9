"""Outages and failures of communication: for some hours, all that lies below one line is dead or silent."""

import copy
import re
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
import pandas as pd
from pandapower.topology import unsupplied_buses

from gridse.errors import InputError
from gridse.network.dss.capacitors import capacitor_nodes
from gridse.network.dss.circuit import Circuit
from gridse.network.feeder import Feeder
from gridse.simulation.operation import Operation, Ratings
from gridse.tables.snapshots import Snapshots


@dataclass(frozen=True)
class Interruption:
    """It begins at an hour of the simulation, counted from 0."""

    buses: frozenset[str]
    hour: int
    hours: int

    @classmethod
    def parse(cls, text: str, feeder: Feeder | Circuit) -> "Interruption":
        """From LINE@HOUR+HOURS."""
        line, hour, hours = cls.parts(text)
        if not (buses := _below(feeder, line)):
            raise InputError(f"opening {line} cuts no bus off: {feeder.name} has no such line, or it is in a loop")
        return cls(frozenset(buses), hour, hours)

    @staticmethod
    def parts(text: str) -> tuple[str, int, int]:
        """The line, the first hour and the length."""
        if not (match := re.fullmatch(r"\s*(.+?)\s*@\s*(\d+)\s*\+\s*(\d+)\s*", text)):
            raise InputError(f"an outage or a silence is given as LINE@HOUR+HOURS, not {text!r}")
        return match[1], int(match[2]), int(match[3])

    def holds(self, times: pd.DatetimeIndex, first: pd.Timestamp) -> np.ndarray:
        """`first` is the simulation's first hour."""
        hours = np.asarray((times - first) / pd.Timedelta(hours=1))
        return (hours >= self.hour) & (hours < self.hour + self.hours)

    def blanked(self, snapshots: Snapshots, first: pd.Timestamp, value: float) -> Snapshots:
        """With this at its buses and in its hours."""
        is_inside = np.outer(self.holds(snapshots.timestamps, first), [c.bus in self.buses for c in snapshots.channels])
        return replace(snapshots, values=np.where(is_inside, value, snapshots.values))


def cut_off(
    feeder: Feeder | Circuit, operation: Operation, ratings: Ratings, buses: set[str]
) -> tuple[Feeder | Circuit, Operation]:
    """Without the loads, generators and capacitors at some buses, so that nothing flows to them."""
    if isinstance(feeder, Circuit):
        banks = [
            part for part, nodes in capacitor_nodes(feeder.wiring, feeder.description).items() if nodes[0].bus in buses
        ]
        feeder = replace(
            feeder, description=feeder.description.with_parts([one.plus(("enabled", "no")) for one in banks])
        )
    else:
        net, dead = copy.deepcopy(feeder.net), feeder.bus_labels.index[feeder.bus_labels.isin(buses)]
        net.shunt.loc[net.shunt.bus.isin(dead), "in_service"] = False
        feeder = Feeder.from_net(net, feeder.name)
    loads, generators = (~np.isin(some, list(buses)) for some in (ratings.load_buses, ratings.generator_buses))
    changes = {"load_mva": loads, "pv_mw": loads, "generator_mva": generators}
    return feeder, replace(operation, **{name: getattr(operation, name) * is_live for name, is_live in changes.items()})


def _below(feeder: Feeder | Circuit, line: str) -> set[str]:
    if isinstance(feeder, Circuit):
        graph = feeder.graph([part for part in feeder.elements if part.label != f"line.{line.lower()}"])
        return set(graph).difference(*(nx.node_connected_component(graph, bus) for bus in feeder.source_buses))
    net = copy.deepcopy(feeder.net)
    net.line.loc[feeder.line_labels.index[feeder.line_labels == line], "in_service"] = False
    return set(feeder.bus_labels[feeder.bus_labels.index.isin(unsupplied_buses(net))])
