"""A model's buses as its operators know them: each on a feeder, and with a nominal voltage."""

import math
from collections.abc import Mapping
from functools import cached_property

import networkx as nx
import numpy as np
import pandas as pd

from gridse.estimator import Estimator
from gridse.tables.places import node_table

# What all sources hang from. No bus has an empty label.
ROOT = ""
# A model does not keep the kinds of its branches, but their labels begin with these. `branch` is an unknown kind.
_NEW_LEVEL = ("trafo ", "trafo3w ", "transformer.", "autotrans.", "branch ")
_NO_LINE = (*_NEW_LEVEL, "reactor.", "switch ")
# Nominal voltages within this share are one level, as a network's 239.6 V and a meter's 240 V are.
SAME_BASE_SHARE = 0.005
# Where low voltage ends, in IEC 60038 and EN 50160.
LOW_VOLTAGE_V = 1000


class Outline:
    """`nominal_v` is by bus, as a meter map gives it. It goes before a network's base voltages."""

    def __init__(self, estimator: Estimator, nominal_v: Mapping[str, float] | None = None) -> None:
        self.estimator, self._given_v, grid = estimator, nominal_v or {}, estimator.twin.problem.grid
        self._ends = grid.bus_labels(estimator.nodes)[[grid.branches.from_points, grid.branches.to_points]]
        self.graph = nx.Graph()
        for a, b, label, z_pu in zip(*self._ends, grid.labels, np.abs(grid.branches.z_pu), strict=True):
            if a != b:
                self.graph.add_edge(a, b, label=label, z_pu=z_pu)
        self.graph.add_edges_from(((ROOT, bus) for bus in estimator.layout.source_buses), z_pu=0.0)
        self.parent: dict[str, str] = dict(nx.bfs_predecessors(self.graph, ROOT))
        """The next bus towards the source, which comes earlier in the dictionary."""

    @cached_property
    def feeder(self) -> dict[str, str]:
        """By bus, the label of the line by which its supply leaves the substation, whose own buses have none."""
        feeder: dict[str, str] = {}
        for bus, above in self.parent.items():
            if above in feeder:
                feeder[bus] = feeder[above]
            elif above != ROOT and not (label := self.graph.edges[above, bus]["label"]).startswith(_NO_LINE):
                feeder[bus] = label
        return feeder

    @cached_property
    def fed_bus(self) -> dict[str, str]:
        """By the label of a line or transformer, its end that is further from the source."""
        ends = zip(self.estimator.twin.problem.grid.labels, *self._ends, strict=True)
        return {label: a if self.parent.get(a) == b else b for label, a, b in ends}

    @cached_property
    def nominal_v(self) -> dict[str, float]:
        """By bus, where known. A network's is between the phases if it is balanced, and else that of one phase."""
        grid = self.estimator.twin.problem.grid
        per_phase_v = 1000 / (grid.ka_per_pu * grid.coupling.spans(grid.branches.from_points))
        from_v = per_phase_v / (math.sqrt(3) if self.estimator.layout.is_balanced else 1)
        found: dict[str, float] = {}
        for a, b, label, volts in zip(*self._ends, grid.labels, from_v.tolist(), strict=True):
            if not math.isnan(volts):
                found |= {a: volts} if label.startswith(_NEW_LEVEL) else {a: volts, b: volts}
        return found | dict(self._given_v)

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """A row for each node: `bus`, on three phases `phase`, `feeder` and `nominal_v`."""
        table = node_table(self.estimator.nodes)
        feeders = table["bus"].map(self.feeder).astype(object)
        return table.assign(feeder=feeders, nominal_v=table["bus"].map(self.nominal_v).astype(float))

    @property
    def customers(self) -> pd.DataFrame:
        """The rows of `nodes` that have a load."""
        return self.nodes.iloc[list(self.estimator.layout.loads)]

    @cached_property
    def base_v(self) -> float | None:
        """The nominal voltage that all customers share, if there is one."""
        volts = self.customers["nominal_v"].to_numpy()
        return float(np.median(volts)) if volts.max() < (1 + SAME_BASE_SHARE) * volts.min() else None

    def level(self, vm_pu: float, bus: str) -> str:
        """A voltage in words: in volts or kilovolts where the bus has a nominal voltage, and else in pu."""
        return level(vm_pu, self.nominal_v.get(bus))


def level(vm_pu: float, nominal_v: float | None) -> str:
    """A voltage in words, in pu only if there is no nominal voltage."""
    if nominal_v is None:
        return f"{vm_pu:.3f} pu"
    return f"{vm_pu * nominal_v:.1f} V" if nominal_v < LOW_VOLTAGE_V else f"{vm_pu * nominal_v / 1000:.3f} kV"
