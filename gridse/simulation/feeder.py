"""A pandapower net with the labels that tables use, and its arrays. Only this module reads pandapower's internals."""

import copy
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower.idx_brch import BR_B, BR_G, BR_R, BR_X, F_BUS, SHIFT, T_BUS, TAP
from pandapower.pypower.idx_bus import BASE_KV, BS, GS
from pandapower.topology import create_nxgraph
from scipy import sparse

from gridse.errors import InputError
from gridse.estimation.network import Network
from gridse.tables.schema import Node

MAX_BUSES = 3000
OTHER_INJECTIONS = ("gen", "storage", "ward", "xward", "motor", "asymmetric_load", "asymmetric_sgen")


def runpp(net: pp.pandapowerNet, tolerance_mva: float = 1e-8, **options: Any) -> None:
    """pandapower's power flow, with transformer shifts."""
    tolerance_pu = tolerance_mva / net.sn_mva  # despite its name, pandapower's option is in per unit
    pp.runpp(net, numba=False, calculate_voltage_angles=True, max_iteration=30, tolerance_mva=tolerance_pu, **options)


@dataclass(frozen=True)
class Feeder:
    """A named net, solved at its rated load. It is our own copy."""

    name: str
    net: pp.pandapowerNet

    @classmethod
    def from_net(cls, net: pp.pandapowerNet, name: str) -> "Feeder":
        """Copy and check a net."""
        if len(net.bus) > MAX_BUSES:
            raise InputError(f"{name} has {len(net.bus):,} buses; the limit is {MAX_BUSES:,}")
        if not net.ext_grid.in_service.any():
            raise InputError(f"{name} has no source: it needs an ext_grid in service")
        net = copy.deepcopy(net)
        try:
            runpp(net)
        except pp.LoadflowNotConverged:
            raise InputError(f"{name} has no power-flow solution at its own loads; check its units") from None
        except (FloatingPointError, UserWarning, KeyError, IndexError, ValueError) as error:
            raise InputError(f"pandapower cannot solve {name}: {error}") from error
        return cls(name, net)

    @cached_property
    def bus_labels(self) -> pd.Series:
        """The label of each energised bus, by its index in the net."""
        return _labels(self.net.bus)[self.net.res_bus.vm_pu.notna()]

    @cached_property
    def line_labels(self) -> pd.Series:
        """The label of each energised line, by its index in the net."""
        in_service = self.net._ppc["internal"]["branch_is"][: len(self.net.line)]
        return _labels(self.net.line)[in_service]

    @property
    def dead_buses(self) -> list[str]:
        """Buses that no source reaches; tables leave them out."""
        return _labels(self.net.bus).drop(self.bus_labels.index).tolist()

    @property
    def source_buses(self) -> list[str]:
        """The labels of the infeeds."""
        return self.bus_labels[self.elements("ext_grid").bus].tolist()

    def elements(self, kind: str) -> pd.DataFrame:
        """The elements of a kind that are in service at an energised bus."""
        table = self.net[kind]
        return table[table.in_service.astype(bool) & table.bus.isin(self.bus_labels.index)]

    def node_of(self, buses: pd.Series) -> np.ndarray:
        """Positions in `network.nodes` of buses of the net."""
        return self.bus_labels.index.get_indexer(buses)

    @cached_property
    def network(self) -> Network:
        """The arrays that the solver and the calibration work on."""
        internal, base_mva = self.net._ppc["internal"], self.net.sn_mva
        branches = internal["branch"][: len(self.line_labels)].real
        grids = self.elements("ext_grid")
        sources = self.node_of(grids.bus)
        points = self.net._pd2ppc_lookups["bus"][self.bus_labels.index]
        if len(set(points[sources])) < len(sources):
            raise InputError(f"{self.name} has two ext_grids on one bus, or on buses that a closed switch joins")
        injecting = np.zeros(len(points), dtype=bool)
        for kind in ("load", "sgen", *OTHER_INJECTIONS):
            injecting[self.node_of(self.elements(kind).bus)] = True
        injecting[sources] = False
        return Network(
            nodes=tuple(Node(label) for label in self.bus_labels),
            node_points=points,
            sources=sources,
            source_v_pu=grids.vm_pu.to_numpy(float) * np.exp(1j * np.radians(grids.va_degree.to_numpy(float))),
            injecting=injecting,
            y_pu=sparse.csr_array(internal["Ybus"] * base_mva),
            base_kv=internal["bus"][:, BASE_KV].real.copy(),
            lines=tuple(self.line_labels),
            line_points=branches[:, [F_BUS, T_BUS]].astype(int),
            line_series_pu=(branches[:, BR_R] + 1j * branches[:, BR_X]) / base_mva,
            line_y_pu={
                side: sparse.csr_array(internal[key] * base_mva)[: len(branches)]
                for side, key in (("from", "Yf"), ("to", "Yt"))
            },
        )

    @cached_property
    def head(self) -> list[tuple[str, str]]:
        """The (line, side) of each line that leaves a substation: a source, its switches and its transformers."""
        graph = create_nxgraph(self.net, include_lines=False, include_impedances=False)
        station = set().union(*(nx.node_connected_component(graph, bus) for bus in self.elements("ext_grid").bus))
        lines = self.net.line.loc[self.line_labels.index]
        return [
            (label, "from" if line.from_bus in station else "to")
            for label, line in zip(self.line_labels, lines.itertuples(), strict=True)
            if line.from_bus in station or line.to_bus in station
        ]

    def branches(self) -> pd.DataFrame:
        """Every energised branch between two points as a pi model behind an ideal transformer; lines come first."""
        rows, base_mva = self.net._ppc["internal"]["branch"].real, self.net.sn_mva
        return pd.DataFrame(
            {
                "from_point": rows[:, F_BUS].astype(int),
                "to_point": rows[:, T_BUS].astype(int),
                "z_pu": (rows[:, BR_R] + 1j * rows[:, BR_X]) / base_mva,
                "y_shunt_pu": (rows[:, BR_G] + 1j * rows[:, BR_B]) * base_mva,
                "ratio": np.where(rows[:, TAP] == 0, 1.0, rows[:, TAP]),
                "shift_rad": np.radians(rows[:, SHIFT]),
            }
        )

    def shunts_pu(self) -> np.ndarray:
        """The admittance to ground at each point."""
        rows = self.net._ppc["internal"]["bus"].real
        return rows[:, GS] + 1j * rows[:, BS]

    def with_line_factors(self, r_factor: np.ndarray, x_factor: np.ndarray) -> "Feeder":
        """A copy whose energised lines have their resistance and reactance multiplied."""
        net = copy.deepcopy(self.net)
        net.line.loc[self.line_labels.index, "r_ohm_per_km"] *= r_factor
        net.line.loc[self.line_labels.index, "x_ohm_per_km"] *= x_factor
        return Feeder.from_net(net, self.name)

    def layout(self) -> tuple[dict[str, list[float]], list[tuple[str, str]]]:
        """Each bus's position on a map, and the pairs of buses that are joined."""
        graph = nx.Graph(create_nxgraph(self.net)).subgraph(self.bus_labels.index)
        geo = self.net.bus.geo[self.bus_labels.index]
        if geo.notna().all():
            places = {bus: json.loads(str(text))["coordinates"][:2] for bus, text in geo.items()}
        else:
            places = nx.bfs_layout(nx.Graph([*graph.edges, *((-1, b) for b in self.elements("ext_grid").bus)]), -1)
        labels = self.bus_labels
        positions = {label: [float(value) for value in places[bus]] for bus, label in labels.items()}
        return positions, [(labels[a], labels[b]) for a, b in graph.edges]


def solved_points(net: pp.pandapowerNet) -> np.ndarray:
    """The voltage at every point after `runpp`."""
    return net._ppc["internal"]["V"]


def _labels(table: pd.DataFrame) -> pd.Series:
    names = table["name"].map(lambda name: "" if pd.isna(name) else _text(name)).astype(object)
    usable = names.is_unique and (names != "").all()
    return names if usable else pd.Series(table.index.astype(str), index=table.index)


def _text(name: object) -> str:
    return str(int(name)) if isinstance(name, float) and name.is_integer() else str(name).strip()
