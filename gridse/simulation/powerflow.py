"""Power flows for many hours: batched on pandapower's admittance matrix, or by `runpp` where that cannot serve."""

import copy
from dataclasses import dataclass

import numpy as np
import pandapower as pp
from scipy import sparse

from gridse.errors import GridseError
from gridse.estimation.network import Network
from gridse.progress import track
from gridse.simulation.feeder import OTHER_INJECTIONS, Feeder, runpp, solved_points
from gridse.simulation.operation import Operation, Ratings

TOLERANCE_PU = 1e-13
MAX_STEPS = 1000
BATCH_HOURS = 256
CHECKED_HOURS = 8
CHECK_TOLERANCE_PU = 1e-8
CONTROLLED_ELEMENTS = ("dcline", "svc", "ssc", "tcsc", "vsc")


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
    return Ratings(load_mva, generator_mva, is_pv, np.abs(feeder.network.source_v_pu))


def solve(feeder: Feeder, operation: Operation) -> Flows:
    """Solve every hour, and hold a sample of the batched solutions to `runpp`."""
    if not _batchable(feeder):
        return solve_by_runpp(feeder, operation)
    network, s_mva = feeder.network, node_consumption(feeder, operation)
    v_pu = solve_batch(network, s_mva, operation.source_vm_pu)
    solved = np.flatnonzero(np.isfinite(v_pu[:, 0]))
    sample = np.unique(solved[np.linspace(0, len(solved) - 1, CHECKED_HOURS if len(solved) else 0).astype(int)])
    difference_pu = float(np.abs(solve_by_runpp(feeder, operation.rows(sample)).v_pu - v_pu[sample]).max(initial=0))
    if not difference_pu <= CHECK_TOLERANCE_PU:
        raise GridseError(f"the batched power flow differs from pandapower's by {difference_pu:.1e} pu")
    points = network.node_points[network.sources]
    infeed_mva = v_pu[:, points] * (v_pu @ network.y_pu[points].T).conj()
    # A source also supplies whatever a closed switch joins to it.
    s_mva[:, network.sources] -= infeed_mva + s_mva @ (network.node_points[:, None] == points)
    return Flows(v_pu, s_mva, difference_pu)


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


def solve_batch(network: Network, s_mva: np.ndarray, source_vm_pu: np.ndarray) -> np.ndarray:
    """Iterate `V = W V_source - Z conj(S/V)`; returns the voltage at every point, shape (hours, points)."""
    loaded = np.flatnonzero(s_mva.any(axis=0))
    w, z = network.responses(loaded)
    points = network.node_points[loaded]
    z_loaded = np.ascontiguousarray(z[points].T)
    v_pu = (source_vm_pu * network.source_v_pu / np.abs(network.source_v_pu)) @ w.T
    for start in range(0, len(v_pu), BATCH_HOURS):
        rows = slice(start, start + BATCH_HOURS)
        v_pu[rows] -= _currents(v_pu[rows, points], s_mva[rows, loaded], z_loaded) @ z.T
    return v_pu


def _currents(no_load_pu: np.ndarray, s_mva: np.ndarray, z_pu: np.ndarray) -> np.ndarray:
    i_pu = np.full(s_mva.shape, np.nan, dtype=complex)
    open_rows, v_pu = np.arange(len(s_mva)), no_load_pu
    with np.errstate(all="ignore"):  # hours without a solution diverge
        for _ in range(MAX_STEPS):
            drawn = (s_mva / v_pu).conj()
            previous, v_pu = v_pu, no_load_pu - drawn @ z_pu
            done = np.abs(v_pu - previous).max(axis=1, initial=0) < TOLERANCE_PU
            if done.any():
                i_pu[open_rows[done]] = drawn[done]
                open_rows, v_pu, no_load_pu, s_mva = (rows[~done] for rows in (open_rows, v_pu, no_load_pu, s_mva))
            if not len(open_rows):
                break
    return i_pu


def solve_by_runpp(feeder: Feeder, operation: Operation) -> Flows:
    """One call of pandapower for each hour."""
    net, network, hours = copy.deepcopy(feeder.net), feeder.network, len(operation.timestamps)
    loads, generators, grids = (feeder.elements(kind).index for kind in ("load", "sgen", "ext_grid"))
    pv = pp.create_sgens(net, net.load.bus[loads].to_numpy(), 0.0) if len(loads) else []
    net.load["scaling"], net.sgen["scaling"] = 1.0, 1.0
    shunts = feeder.elements("shunt")
    # As tight as rounding allows, which depends on the stiffest branch.
    tolerance_mva = max(1e-11, 1e-14 * abs(network.y_pu).max())
    v_pu = np.full((hours, network.y_pu.shape[0]), np.nan, dtype=complex)
    s_mva = np.full((hours, len(network.nodes)), np.nan, dtype=complex)
    for hour in track(range(hours), "Solving with pandapower"):
        for table, index, power in (("load", loads, operation.load_mva), ("sgen", generators, operation.generator_mva)):
            net[table].loc[index, "p_mw"], net[table].loc[index, "q_mvar"] = power[hour].real, power[hour].imag
        net.sgen.loc[pv, "p_mw"] = operation.pv_mw[hour]
        net.ext_grid.loc[grids, "vm_pu"] = operation.source_vm_pu[hour]
        try:
            runpp(net, tolerance_mva)
        except pp.LoadflowNotConverged:
            continue
        v_pu[hour] = solved_points(net)
        s_mva[hour] = (net.res_bus.p_mw + 1j * net.res_bus.q_mvar)[feeder.bus_labels.index]
        # pandapower counts shunts as consumption; they belong to the network.
        shunt_mva = (net.res_shunt.p_mw + 1j * net.res_shunt.q_mvar)[shunts.index].to_numpy(complex)
        np.subtract.at(s_mva[hour], feeder.node_of(shunts.bus), shunt_mva)
    return Flows(v_pu, s_mva)


def _batchable(feeder: Feeder) -> bool:
    net = feeder.net
    voltage_dependent = feeder.elements("load").filter(regex="^const_[zi]").fillna(0).to_numpy().any()
    others = any(kind in net and net[kind].in_service.any() for kind in (*OTHER_INJECTIONS, *CONTROLLED_ELEMENTS))
    return not voltage_dependent and not others
