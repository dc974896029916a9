"""A pandapower net with the labels that tables use, and its arrays. Only this module reads pandapower's internals."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower.idx_brch import BR_B, BR_G, BR_R, BR_X, F_BUS, SHIFT, T_BUS, TAP
from pandapower.pypower.idx_bus import BASE_KV
from pandapower.pypower.makeYbus import makeYbus
from pandapower.topology import create_nxgraph
from scipy import sparse

from gridse.errors import InputError, listing
from gridse.network.arrays import Branches, Network
from gridse.network.grid import FeederMap
from gridse.network.net_switching import end_buses, fused_switches, net_switching, switch_names
from gridse.tables.schema import Node

# As many as a model may have nodes.
MAX_BUSES = 50_000
# Beside loads and static generators. What the second kinds draw or carry counts as consumption at their buses too.
OTHER_INJECTIONS = ("gen", "storage", "ward", "xward", "motor")
CONTROLLED_ELEMENTS = ("dcline", "svc", "ssc", "tcsc", "vsc")
# A switch is often written as a branch with next to no impedance. Each gets enough to drop this at the whole feeder's
# load, which no meter sees, and which leaves the power flow enough digits.
LEAST_DROP_PU = 1e-7
# Rounding leaves a mismatch of about this share of the stiffest branch's admittance.
ROUNDING_SHARE = 1e-14

# No conductor carries so much. pandapower gives 99,999 kA or MVA to a MATPOWER branch without a rating.
PLACEHOLDER_KA = 70.0
# A rated switch has so many times the least impedance, which is about that of its contacts.
SWITCH_FACTOR = 100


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
        for kind in ("gen", "ext_grid"):  # pandapower shares Q by these ranges, and takes NaN for none
            net[kind] = net[kind].replace({"min_q_mvar": -np.inf, "max_q_mvar": np.inf}, np.nan)
        _without_odd_branches(net)
        try:
            runpp(net, max(1e-8, ROUNDING_SHARE / _least_impedance_pu(net)))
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

    @cached_property
    def transformer_index(self) -> pd.Index:
        """The energised two-winding transformers, which follow the lines among the branches."""
        return self.net.trafo.index[self.net._ppc["internal"]["branch_is"][len(self.net.line) :][: len(self.net.trafo)]]

    @property
    def dead_buses(self) -> list[str]:
        """Buses that no source reaches; tables leave them out."""
        return _labels(self.net.bus).drop(self.bus_labels.index).tolist()

    @property
    def source_buses(self) -> list[str]:
        """The labels of the infeeds."""
        return self.bus_labels[self.elements("ext_grid").bus].tolist()

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The energised buses."""
        return self.network.nodes

    @property
    def customers(self) -> list[Node]:
        """The nodes with load or generation."""
        return [self.nodes[index] for index in np.flatnonzero(self.network.injecting)]

    @property
    def steady_kinds(self) -> list[str]:
        """The kinds of element in service that draw or give power, other than loads and static generators."""
        return [kind for kind in (*OTHER_INJECTIONS, *CONTROLLED_ELEMENTS) if self.net[kind].in_service.any()]

    def elements(self, kind: str) -> pd.DataFrame:
        """The elements of a kind that are in service at an energised bus."""
        table = self.net[kind]
        if kind in ("load", "sgen") and len(uneven := self.net[f"asymmetric_{kind}"]):
            # A balanced power flow takes their phases' sum. They have negative indices here.
            sums = {
                "p_mw": uneven.filter(regex="^p_._mw").sum(axis=1),
                "q_mvar": uneven.filter(regex="^q_._mvar").sum(axis=1),
            }
            uneven = uneven.assign(**sums).set_axis(-1 - uneven.index)[
                ["name", "bus", *sums, "scaling", "in_service", "type"]
            ]
            table = pd.concat([table, uneven]) if len(table) else uneven
        return table[table.in_service.astype(bool) & table.bus.isin(self.bus_labels.index)]

    def node_of(self, buses: pd.Series) -> np.ndarray:
        """Positions in `network.nodes` of buses of the net."""
        return self.bus_labels.index.get_indexer(buses)

    @cached_property
    def network(self) -> Network:
        """The arrays that the solver and the calibration work on."""
        internal, base_mva = self.net._ppc["internal"], self.net.sn_mva
        # Not the solver's own matrix, which has the controlled elements in it as they last stood.
        is_kept, own = self.is_kept, internal["branch"]
        own = own[is_kept[own[:, [F_BUS, T_BUS]].real.astype(int)].all(axis=1)]
        y_pu, renumbered = makeYbus(base_mva, internal["bus"], own)[0][is_kept][:, is_kept], is_kept.cumsum() - 1
        rows = own.real
        grids = self.elements("ext_grid")
        sources = self.node_of(grids.bus)
        points = renumbered[self.net._pd2ppc_lookups["bus"][self.bus_labels.index]]
        if len(set(points[sources])) < len(sources):
            raise InputError(f"{self.name} has two ext_grids on one bus, or on buses that a closed switch joins")
        injecting, rated_mva = np.zeros(len(points), dtype=bool), np.zeros(len(points))
        for kind in ("load", "sgen", *OTHER_INJECTIONS):
            table = self.elements(kind)
            injecting[self.node_of(table.bus)] = True
            np.add.at(
                rated_mva,
                self.node_of(table.bus),
                np.hypot.reduce(table.filter(regex="^[pq]s?_m").fillna(0).to_numpy(float), axis=1, initial=0),
            )
        for kind in CONTROLLED_ELEMENTS:
            ends = self.net[kind][self.net[kind].in_service.astype(bool)].filter(["bus", "from_bus", "to_bus"])
            injecting |= self.bus_labels.index.isin(ends.to_numpy().ravel())
        injecting[sources] = False
        labels, rated_ka, ends = self._described_branches()
        branches = Branches(
            from_points=renumbered[rows[:, F_BUS].astype(int)],
            to_points=renumbered[rows[:, T_BUS].astype(int)],
            z_pu=(rows[:, BR_R] + 1j * rows[:, BR_X]) / base_mva,
            y_shunt_pu=(rows[:, BR_G] + 1j * rows[:, BR_B]) * base_mva,
            turns=np.where(rows[:, TAP] == 0, 1.0, rows[:, TAP]) * np.exp(1j * np.radians(rows[:, SHIFT])),
        )
        names, live = (
            {kind: _labels(self.net[kind]) for kind in ("bus", "line", "switch", "shunt")},
            self.bus_labels.index,
        )
        in_shunts = self.net.res_shunt.groupby(self.net.shunt.bus)[["p_mw", "q_mvar"]].sum()
        drawn = self.net.res_bus[["p_mw", "q_mvar"]].sub(in_shunts, fill_value=0).loc[live]
        return Network(
            nodes=tuple(Node(label) for label in self.bus_labels),
            node_points=points,
            sources=sources,
            source_v_pu=grids.vm_pu.to_numpy(float) * np.exp(1j * np.radians(grids.va_degree.to_numpy(float))),
            injecting=injecting,
            y_pu=sparse.csr_array(y_pu * base_mva),
            base_kv=internal["bus"][is_kept, BASE_KV].real,
            rated_mva=rated_mva,
            branches=branches,
            lines=tuple(self.line_labels),
            transformers=len(self.line_labels) + np.arange(len(self.transformer_index)),
            labels=labels,
            rated_ka=np.where((rated_ka > 0) & (rated_ka < PLACEHOLDER_KA), rated_ka, np.nan),
            indices={"bus": self.bus_labels.rename(str).to_dict(), "line": self.line_labels.rename(str).to_dict()},
            notes=self.notes,
            switching=net_switching(self.net, names, dict(zip(labels, np.abs(branches.turns), strict=True))),
            fused=fused_switches(self.net, names, live),
            end_nodes=live.get_indexer(ends.ravel()).reshape(-1, 2).T,
            usual_mva=np.nan_to_num(drawn.to_numpy(float) @ [1, 1j]),
        )

    def _described_branches(self) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
        """The energised ones' labels, ratings and buses. A switch that is rated lower than its branch limits that."""
        net, places, in_service = self.net, self.net._pd2ppc_lookups["branch"], self.net._ppc["internal"]["branch_is"]
        lines, units, three, switches = net.line, net.trafo, net.trafo3w, net.switch
        switch_ka = switches.get("in_ka", pd.Series(np.nan, switches.index)).astype(float).where(lambda ka: ka > 0)

        def least_ka(kind: str, table: pd.DataFrame, own_ka: pd.Series, scale: pd.Series | float = 1.0) -> pd.Series:
            by_element = (switch_ka * scale)[switches.et == kind].groupby(switches.element).min()
            return np.fmin(own_ka.where(own_ka > 0), by_element.reindex(table.index))

        # A transformer's rating is the current on its high side.
        to_high = net.bus.vn_kv[switches.bus].to_numpy() / units.vn_hv_kv.reindex(switches.element).to_numpy()
        unit_ka = units.sn_mva * units.df * units.parallel / (np.sqrt(3) * units.vn_hv_kv)
        sides, is_branch = ("hv", "mv", "lv"), net.get("_impedance_bb_switches", np.zeros(len(switches), dtype=bool))
        found = {
            "line": (_labels(lines), least_ka("l", lines, lines.max_i_ka * lines.df * lines.parallel)),
            "trafo": ([f"trafo {index}" for index in units.index], least_ka("t", units, unit_ka, to_high)),
            "trafo3w": (
                [f"trafo3w {index} {side}" for side in sides for index in three.index],
                np.concatenate([three[f"sn_{side}_mva"] / (np.sqrt(3) * three.vn_hv_kv) for side in sides]),
            ),
            "switch": ([f"switch {label}" for label in _labels(switches)[is_branch]], switch_ka[is_branch]),
        }
        labels, rated_ka = np.full(len(in_service), "", dtype=object), np.full(len(in_service), np.nan)
        for kind in found.keys() & places.keys():
            labels[slice(*places[kind])], rated_ka[slice(*places[kind])] = found[kind]
        ends, buses = np.full((len(in_service), 2), -1), end_buses(net, is_branch)
        for kind in buses.keys() & places.keys():
            ends[slice(*places[kind])] = buses[kind]
        own = net._ppc["internal"]["branch"][:, [F_BUS, T_BUS]].real.astype(int)
        kept = np.flatnonzero(in_service)[self.is_kept[own].all(axis=1)]
        named = tuple(label or f"branch {index}" for index, label in enumerate(labels[kept]))
        return named, rated_ka[kept], ends[kept]

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that say what was simplified."""
        count = sum(int(self.net[f"asymmetric_{kind}"].in_service.sum()) for kind in ("load", "sgen"))
        said = (
            f"{self.name} has {count:,} unbalanced loads or generators, whose phases are summed to a balanced network. "
            "That understates the worst phase's voltage drop; give an OpenDSS circuit to keep the phases."
        )
        return (said,) if count else ()

    @cached_property
    def is_kept(self) -> np.ndarray:
        """Which of pandapower's points are the network's. The others are sources inside a ward or a converter."""
        lookups, count = self.net._pd2ppc_lookups, len(self.net._ppc["internal"]["bus"])
        inner = [lookups["bus"][lookups["aux"][kind]] for kind in ("xward", "ssc", "vsc") if kind in lookups["aux"]]
        return ~np.isin(np.arange(count), np.concatenate([[], *inner]))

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

    def changed(self, r_factor: np.ndarray, x_factor: np.ndarray, ratio_factor: np.ndarray | float = 1.0) -> "Feeder":
        """A copy with each energised line's R and X, and each energised transformer's ratio, multiplied."""
        net = copy.deepcopy(self.net)
        net.line.loc[self.line_labels.index, "r_ohm_per_km"] *= r_factor
        net.line.loc[self.line_labels.index, "x_ohm_per_km"] *= x_factor
        net.trafo.loc[self.transformer_index, "vn_hv_kv"] *= ratio_factor
        return Feeder.from_net(net, self.name)

    def switched(self, to_open: Sequence[str], to_close: Sequence[str]) -> "Feeder":
        """A copy with some switches changed. It must feed the same buses."""
        net, labels = copy.deepcopy(self.net), {kind: _labels(self.net[kind]) for kind in ("line", "switch")}
        index = switch_names(net, labels)
        if unknown := [name for name in (*to_open, *to_close) if name not in index]:
            known = listing(labels["switch"]) or "none"
            raise InputError(f"{self.name} has no switch {listing(unknown)}; its switches are: {known}")
        if both := set(to_open) & set(to_close):
            raise InputError(f"switch {listing(sorted(both))} is to be both opened and closed")
        for name in (*to_open, *to_close):
            net.switch.loc[index[name], "closed"] = name in to_close
        switched = Feeder.from_net(net, self.name)
        if differing := sorted(set(self.dead_buses) ^ set(switched.dead_buses)):
            raise InputError(f"the switching must keep the same buses energised, but it changes {listing(differing)}")
        return switched

    def layout(self) -> FeederMap | None:
        """Its map, if every bus has coordinates."""
        geo, labels = self.net.bus.geo[self.bus_labels.index], self.bus_labels
        if geo.isna().any():
            return None
        places = {labels[bus]: [*map(float, json.loads(str(text))["coordinates"][:2])] for bus, text in geo.items()}
        return places, [
            (labels[a], labels[b]) for a, b in nx.Graph(create_nxgraph(self.net)).subgraph(labels.index).edges
        ]


def solved_points(net: pp.pandapowerNet) -> np.ndarray:
    """The voltage at every point after `runpp`."""
    return net._ppc["internal"]["V"]


def _without_odd_branches(net: pp.pandapowerNet) -> None:
    """pandapower starts from a flow through the reactances alone, and solves nothing in a net that has no branch."""
    net.line["x_ohm_per_km"] = net.line.x_ohm_per_km.mask(net.line.x_ohm_per_km == 0, 1e-9 * net.line.r_ohm_per_km)
    graph = create_nxgraph(net, include_switches=False)
    if not any(
        graph.degree(bus)
        for source in net.ext_grid.bus[net.ext_grid.in_service]
        for bus in nx.node_connected_component(create_nxgraph(net), source)
    ):
        bus = net.ext_grid.bus[net.ext_grid.in_service].iloc[0]
        spare = pp.create_bus(net, net.bus.vn_kv[bus], name="spare bay")
        line = pp.create_line_from_parameters(net, bus, spare, 0.001, 0.1, 0.1, 0, np.nan, name="spare bay")
        pp.create_switch(net, spare, line, "l", closed=False, name="spare bay")


def _least_impedance_pu(net: pp.pandapowerNet) -> float:
    """On 1 MVA, once each branch that had less than `LEAST_DROP_PU` allows has been given that."""
    least_pu = LEAST_DROP_PU / max(sum(net[kind].p_mw.abs().sum() for kind in ("load", "sgen", "gen")), 0.01)
    per_km = net.line.length_km / net.line.parallel / net.bus.vn_kv.reindex(net.line.from_bus).to_numpy() ** 2
    found = [np.inf]
    # pandapower fuses the buses of a closed switch, which hides its current, unless it has an impedance.
    switches = net.switch.reindex(columns=["et", "bus", "in_ka", "z_ohm"])
    if (is_rated := (switches.et == "b") & (switches.in_ka > 0) & ~(switches.z_ohm > 0)).any():
        net.switch.loc[is_rated, "z_ohm"] = (
            SWITCH_FACTOR * least_pu * net.bus.vn_kv[switches.bus[is_rated]].to_numpy() ** 2
        )
        found.append(SWITCH_FACTOR * least_pu)
    for kind, columns, to_pu in (
        ("line", ["r_ohm_per_km", "x_ohm_per_km"], per_km),
        ("impedance", ["rft_pu", "xft_pu"], 1 / net.impedance.sn_mva),
        ("impedance", ["rtf_pu", "xtf_pu"], 1 / net.impedance.sn_mva),
        ("trafo", ["vkr_percent", "vk_percent"], 0.01 / net.trafo.sn_mva),
    ):
        z_pu = np.hypot(*net[kind][columns].to_numpy(float).T) * to_pu
        if (is_short := z_pu < least_pu).any():
            if kind == "line":  # one may have no length
                to_pu = to_pu.mask(is_short, 1 / net.line.parallel / net.bus.vn_kv[net.line.from_bus].to_numpy() ** 2)
                net.line.loc[is_short, ["c_nf_per_km", "g_us_per_km"]] *= net.line.length_km[is_short].to_numpy()[
                    :, None
                ]
                net.line.loc[is_short, "length_km"] = 1.0
            net[kind].loc[is_short, columns] = np.outer(least_pu / to_pu[is_short], [0, 1])
        found.append(max(z_pu.min(), least_pu) if len(z_pu) else np.inf)
    return min(found)


def _labels(table: pd.DataFrame) -> pd.Series:
    names = table["name"].map(lambda name: "" if pd.isna(name) else _text(name)).astype(object)
    usable = names.is_unique and (names != "").all()
    return names if usable else pd.Series(table.index.astype(str), index=table.index)


def _text(name: object) -> str:
    return str(int(name)) if isinstance(name, float) and name.is_integer() else str(name).strip()
