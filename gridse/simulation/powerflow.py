"""Power flows for many hours: batched on pandapower's admittance matrix, or by `runpp` where that cannot serve."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from scipy import sparse

from gridse.errors import GridseError, InputError, listing
from gridse.network.arrays import Network
from gridse.network.feeder import CONTROLLED_ELEMENTS, ROUNDING_SHARE, Feeder, runpp, solved_points
from gridse.progress import track
from gridse.simulation.answering import Devices, at_voltage, magnitudes_pu
from gridse.simulation.batch_flow import solve_batch, source_phasors
from gridse.simulation.inverters import Plants
from gridse.simulation.operation import Operation, Ratings
from gridse.simulation.regulators import Regulators

CHECKED_HOURS = 8
CHECK_TOLERANCE_PU = 1e-8
# Of the whole load. A bus whose powers add up to more than this has an element that is not accounted for.
BALANCE_SHARE = 1e-5
# That the regulators get, each followed by the other devices' answer.
TURNS = 2


@dataclass(frozen=True)
class Flows:
    """Voltage at each point and consumption at each node, by hour; NaN in hours without a solution."""

    v_pu: np.ndarray
    s_mva: np.ndarray
    runpp_difference_pu: float = 0.0


def ratings(feeder: Feeder) -> Ratings:
    """The rated figures that a history is drawn around."""
    loads, generators = feeder.elements("load"), feeder.elements("sgen")
    described = generators["type"].astype(str) + " " + generators["name"].astype(str)
    load_mva, generator_mva = (((t.p_mw + 1j * t.q_mvar) * t.scaling).to_numpy(complex) for t in (loads, generators))
    is_pv = described.str.contains(r"\bpv|solar|photovolt", case=False).to_numpy(bool)
    return Ratings(
        load_mva,
        generator_mva,
        is_pv,
        np.abs(feeder.network.source_v_pu),
        feeder.bus_labels[loads.bus].tolist(),
        generator_buses=feeder.bus_labels[generators.bus].tolist(),
    )


def solve(
    feeder: Feeder,
    operation: Operation,
    *,
    regulate: bool = False,
    plants: Plants | None = None,
    is_dependent: bool = False,
) -> Flows:
    """Solve every hour, and hold a sample of the batched solutions to `runpp`.

    Regulators act if told to, and the loads follow their voltage if they are dependent.
    """
    regulators = Regulators.of(feeder) if regulate else None
    if not _batchable(feeder):
        if regulate or plants or is_dependent:
            option = "--regulators active" if regulate else "--smart-inverters" if plants else "--voltage-dependent"
            raise InputError(f"{option} needs a network of constant-power loads and static generators")
        return solve_by_runpp(feeder, operation)
    base, s_mva = feeder.network, node_consumption(feeder, operation)
    taps, plants_mva = pd.DataFrame(index=range(len(s_mva))), pd.DataFrame(index=range(len(s_mva)))
    if plants is not None or is_dependent:
        at_loads = feeder.node_of(feeder.elements("load").bus)
        dependent_mva = (
            operation.load_mva @ sparse.eye_array(len(base.nodes), format="csr")[at_loads] if is_dependent else None
        )
        devices = Devices(s_mva, dependent_mva, plants)
        positions, vm_pu = _settled(base, devices, regulators, operation.source_vm_pu)
        s_mva = devices.drawn_mva(vm_pu)
        if is_dependent:
            operation = replace(operation, load_mva=at_voltage(operation.load_mva, vm_pu[:, at_loads]))
        if plants is not None:
            output_mva = plants.output_mva(vm_pu[:, plants.nodes], plants.sun)
            plants_mva = pd.DataFrame(output_mva, columns=feeder.bus_labels.index[plants.nodes])
    elif regulators is not None:
        positions = regulators.taps(s_mva, source_phasors(base, operation.source_vm_pu))[0]
    if regulators is not None:
        taps = pd.DataFrame(positions, columns=regulators.table.index)
    v_pu, points = np.empty((len(s_mva), len(base.base_kv)), dtype=complex), base.node_points[base.sources]
    settings, setting_of_hour = np.unique(taps.to_numpy(float), axis=0, return_inverse=True)
    for index, setting in enumerate(settings):
        network, hours = base if regulators is None else regulators.network(setting), setting_of_hour == index
        v_pu[hours] = solved_pu = solve_batch(network, s_mva[hours], operation.source_vm_pu[hours])
        infeed_mva = solved_pu[:, points] * (solved_pu @ network.y_pu[points].T).conj()
        # A source also supplies whatever a closed switch joins to it.
        s_mva[np.ix_(hours, base.sources)] -= infeed_mva + s_mva[hours] @ (base.node_points[:, None] == points)
        _check_balance(network, solved_pu, s_mva[hours])

    solved = np.flatnonzero(np.isfinite(v_pu).all(axis=1))
    sample = np.unique(solved[np.linspace(0, len(solved) - 1, CHECKED_HOURS if len(solved) else 0).astype(int)])
    reference_pu = _by_runpp(
        feeder, operation.rows(sample), taps.iloc[sample], plants_mva.iloc[sample], start_pu=v_pu[sample]
    ).v_pu
    difference_pu = float(np.abs(reference_pu - v_pu[sample]).max(initial=0))
    if not difference_pu <= CHECK_TOLERANCE_PU:
        raise GridseError(f"the batched power flow differs from pandapower's by {difference_pu:.1e} pu")
    return Flows(v_pu, s_mva, difference_pu)


def _settled(
    network: Network, devices: Devices, regulators: Regulators | None, source_vm_pu: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The taps, and the voltages that the devices answer. The two take turns, as their own delays make them."""
    raised_pu = np.zeros(devices.steady_mva.shape)
    vm_pu, taps = devices.settled_pu(network, source_vm_pu, raised_pu), raised_pu[:, :0]
    if regulators is not None:
        for _ in range(TURNS):
            s_mva = devices.drawn_mva(vm_pu)
            taps, regulated_pu = regulators.taps(s_mva, source_phasors(network, source_vm_pu))
            raised_pu = np.nan_to_num(regulated_pu - magnitudes_pu(network, s_mva, source_vm_pu))
            vm_pu = devices.settled_pu(network, source_vm_pu, raised_pu)
    return taps, vm_pu


def node_consumption(feeder: Feeder, operation: Operation) -> np.ndarray:
    """Net consumption of the loads and generators at each node [MVA], shape (hours, nodes)."""
    nodes = sparse.eye_array(len(feeder.network.nodes), format="csr")
    at_loads, at_generators = (nodes[feeder.node_of(feeder.elements(kind).bus)] for kind in ("load", "sgen"))
    return (operation.load_mva - operation.pv_mw) @ at_loads - operation.generator_mva @ at_generators


def node_rated_mva(feeder: Feeder) -> np.ndarray:
    """The rated load at each node."""
    rated_mva = np.zeros(len(feeder.network.nodes), dtype=complex)
    np.add.at(rated_mva, feeder.node_of(feeder.elements("load").bus), ratings(feeder).load_mva)
    return rated_mva


def solve_by_runpp(feeder: Feeder, operation: Operation) -> Flows:
    """One call of pandapower for each hour, with the powers taken from the voltages."""
    booked = _by_runpp(feeder, operation)
    s_mva = _from_voltages(feeder.network, booked.v_pu, booked.s_mva)
    _check_balance(feeder.network, booked.v_pu, s_mva)
    return Flows(booked.v_pu, s_mva)


def _by_runpp(
    feeder: Feeder,
    operation: Operation,
    taps: pd.DataFrame | None = None,
    plants_mva: pd.DataFrame | None = None,
    *,
    start_pu: np.ndarray | None = None,
) -> Flows:
    """With the powers as pandapower books them. `start_pu` is where to start those on which its own start diverges."""
    net, network, hours = copy.deepcopy(feeder.net), feeder.network, len(operation.timestamps)
    grids, may_recycle = feeder.elements("ext_grid").index, not any(len(net[kind]) for kind in CONTROLLED_ELEMENTS)
    loads, generators = (_with_stand_ins(net, feeder, kind) for kind in ("load", "sgen"))
    pv = pp.create_sgens(net, net.load.bus[loads].to_numpy(), 0.0) if len(loads) else []
    plants = [] if plants_mva is None else [pp.create_sgen(net, bus, 0.0) for bus in plants_mva.columns]
    net.load["scaling"], net.sgen["scaling"] = 1.0, 1.0
    shunts, buses = feeder.elements("shunt"), net.bus.index.get_indexer(feeder.bus_labels.index)
    shunt_rows, shunt_nodes = net.shunt.index.get_indexer(shunts.index), feeder.node_of(shunts.bus)
    # As tight as rounding allows, which depends on the stiffest branch.
    tolerance_mva = max(1e-11, ROUNDING_SHARE * abs(network.y_pu).max())
    v_pu = np.full((hours, len(network.base_kv)), np.nan, dtype=complex)
    s_mva = np.full((hours, len(network.nodes)), np.nan, dtype=complex)
    options: dict[str, Any] = {}
    for hour in track(range(hours), "Solving with pandapower"):
        for table, index, power in (("load", loads, operation.load_mva), ("sgen", generators, operation.generator_mva)):
            _set(net[table], index, p_mw=power[hour].real, q_mvar=power[hour].imag)
        _set(net.sgen, pv, p_mw=operation.pv_mw[hour])
        _set(net.ext_grid, grids, vm_pu=operation.source_vm_pu[hour])
        if plants_mva is not None and plants:
            output_mva = plants_mva.iloc[hour].to_numpy()
            _set(net.sgen, plants, p_mw=output_mva.real, q_mvar=output_mva.imag)
        if taps is not None:
            _set(net.trafo, taps.columns, tap_pos=taps.iloc[hour].to_numpy(float))
        tries = [options, {}] if options else [{}]
        if start_pu is not None:
            start = (
                pd.Series(start_pu[hour, network.node_points], buses)
                .reindex(range(len(net.bus)), fill_value=1)
                .to_numpy()
            )
            tries.append({"init_vm_pu": np.abs(start).round(3), "init_va_degree": np.angle(start, deg=True).round(1)})
        if not any(_converges(net, tolerance_mva, attempt) for attempt in tries):
            options = {}
            continue
        v_pu[hour] = solved_points(net)[feeder.is_kept]
        s_mva[hour] = _powers_mva(net.res_bus)[buses]
        # pandapower counts shunts as consumption; they belong to the network.
        np.subtract.at(s_mva[hour], shunt_nodes, _powers_mva(net.res_shunt)[shunt_rows])
        if start_pu is None and may_recycle:
            options = {"recycle": {"bus_pq": True, "gen": True, "trafo": False}}
    return Flows(v_pu, s_mva)


def _with_stand_ins(net: pp.pandapowerNet, feeder: Feeder, kind: str) -> np.ndarray:
    """The indices of a kind of element, with a balanced one in place of each asymmetric one."""
    table, create = feeder.elements(kind), pp.create_loads if kind == "load" else pp.create_sgens
    net[f"asymmetric_{kind}"]["in_service"], buses = False, table.bus[table.index < 0].to_numpy()
    return np.append(table.index[table.index >= 0], create(net, buses, 0.0) if len(buses) else buses).astype(int)


def _surplus_mva(network: Network, v_pu: np.ndarray, s_mva: np.ndarray) -> np.ndarray:
    """What flows into each point beyond its nodes' consumption."""
    gather = sparse.eye_array(len(network.base_kv), format="csr")[network.node_points]
    return -v_pu * (v_pu @ network.y_pu.T).conj() - s_mva @ gather


def _from_voltages(network: Network, v_pu: np.ndarray, booked_mva: np.ndarray) -> np.ndarray:
    """Each node's consumption. pandapower books some elements twice or never, so it only shares out a point's power."""
    is_active = network.injecting | np.isin(np.arange(len(network.nodes)), network.sources)
    s_mva, ranked = np.nan_to_num(booked_mva) * is_active, np.lexsort([network.rated_mva, ~network.injecting])[::-1]
    ranked = ranked[is_active[ranked]]
    points, first = np.unique(network.node_points[ranked], return_index=True)
    s_mva[:, ranked[first]] += _surplus_mva(network, v_pu, s_mva)[:, points]
    return np.where(np.isnan(v_pu[:, :1]), np.nan, s_mva)


def _check_balance(network: Network, v_pu: np.ndarray, s_mva: np.ndarray) -> None:
    allowed_mva = (
        BALANCE_SHARE * np.abs(s_mva).sum(axis=1, keepdims=True) + 1e-8 + 100 * ROUNDING_SHARE * abs(network.y_pu).max()
    )
    if (is_off := (np.abs(_surplus_mva(network, v_pu, s_mva)) > allowed_mva).any(axis=0)).any():
        buses = listing(node for node, point in zip(network.nodes, network.node_points, strict=True) if is_off[point])
        raise GridseError(f"the simulated powers do not balance at bus {buses or 'inside an element'}")


def _converges(net: pp.pandapowerNet, tolerance_mva: float, options: dict[str, Any]) -> bool:
    try:
        runpp(net, tolerance_mva, **options)
    except pp.LoadflowNotConverged:
        return False
    return True


def _set(table: pd.DataFrame, index: Any, **columns: np.ndarray) -> None:
    for name, values in columns.items():
        column = table[name].to_numpy(float, copy=True)
        column[table.index.get_indexer(index)] = values
        table[name] = column


def _powers_mva(results: pd.DataFrame) -> np.ndarray:
    return results["p_mw"].to_numpy(float) + 1j * results["q_mvar"].to_numpy(float)


def _batchable(feeder: Feeder) -> bool:
    voltage_dependent = feeder.elements("load").filter(regex="^const_[zi]").fillna(0).to_numpy().any()
    return not voltage_dependent and not feeder.steady_kinds
