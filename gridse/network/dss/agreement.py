"""Holding a circuit's arrays to OpenDSS's own solution."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gridse.errors import InputError
from gridse.network.dss.banks import BASE_VA, leg_volts
from gridse.network.dss.engine import activate, phasors
from gridse.network.dss.wiring import CUSTOMERS, Wiring
from gridse.network.grid import Grid
from gridse.network.phase_network import PhaseNetwork

# A twentieth of a smart meter's noise, and a fifth of the range that a voltage may have.
TOLERANCE_PU, MOST_MISMATCH_PU = 1e-4, 0.04


def compared(network: PhaseNetwork, wiring: Wiring, name: str) -> PhaseNetwork:
    """With its mismatch to OpenDSS, and the place where they part. Arrays that are not the circuit are refused."""
    gaps_pu, branches = gap_pu(network, wiring), network.grid.branches
    if (worst_pu := np.abs(gaps_pu).max()) <= TOLERANCE_PU:
        return network
    branch = np.abs(gaps_pu[branches.to_points] - gaps_pu[branches.from_points]).argmax()
    label, node = network.grid.labels[branch], network.nodes[branches.to_points[branch]]
    said = (
        f"voltages are up to {worst_pu:.1g} pu from OpenDSS's, and part from them most across {label} at bus {node.bus}"
    )
    if node.bus in wiring.neutrals:
        said += ", where the earth shares the neutral's current"
    elif len(wiring.legs[node]) > 1:
        said += ", whose two legs are loaded unequally"
    if not worst_pu <= MOST_MISMATCH_PU:
        raise InputError(f"gridse cannot model {name}: its {said}")
    return replace(
        network,
        mismatch_pu=np.abs(gaps_pu),
        notes=(f"At the circuit's rated loads, gridse's {said}. The bars allow for that.",),
    )


def gap_pu(network: PhaseNetwork, wiring: Wiring) -> np.ndarray:
    """Each node's voltage by the arrays, given OpenDSS's load currents and source voltages, less OpenDSS's."""
    v_pu = np.array([wiring.phasor_v(node) for node in network.nodes]) / (1000 * network.base_kv)
    i_pu = np.zeros_like(v_pu)
    for part in (part for part in wiring.elements if part.kind in CUSTOMERS):
        conductors = (conductor for row in part.conductors for conductor in row)
        for conductor, i_a in zip(conductors, phasors(activate(wiring.engine, part.label).Currents()), strict=True):
            if conductor in wiring.node_of:
                i_pu[wiring.position[wiring.node_of[conductor]]] += i_a * leg_volts(wiring, conductor) / BASE_VA
    return _solved_pu(network.grid, v_pu, i_pu) - v_pu


def _solved_pu(grid: Grid, v_pu: np.ndarray, i_pu: np.ndarray) -> np.ndarray:
    """The current law at each bus but the sources and the voltage law of each conductor, solved together."""
    branches, coupling, ends = grid.branches, grid.coupling, sparse.eye_array(len(v_pu), format="csr")

    def symmetric(diagonal: np.ndarray, pairs: np.ndarray, values: np.ndarray) -> sparse.csr_array:
        upper = sparse.csr_array((values, tuple(pairs.T)), shape=(len(diagonal),) * 2)
        return sparse.diags_array(diagonal) + upper + upper.T

    spans = sparse.csr_array((coupling.winding_shares, tuple(coupling.windings.T)), shape=(len(grid.labels), len(v_pu)))
    near, far = sparse.diags_array(1 / branches.turns) @ (ends[branches.from_points] + spans), ends[branches.to_points]
    half_pu = symmetric(branches.y_shunt_pu, coupling.mutuals, coupling.mutual_y_pu) / 2
    y_pu = (
        symmetric(grid.shunt_pu, coupling.shunts, coupling.shunt_pu) + near.T @ half_pu @ near + far.T @ half_pu @ far
    )
    is_source = np.isin(np.arange(len(v_pu)), grid.sources)
    free, held = sparse.diags_array(1.0 - is_source), sparse.diags_array(1.0 * is_source)
    z_pu = symmetric(branches.z_pu, coupling.mutuals, coupling.mutual_z_pu)
    laws = sparse.block_array([[free @ y_pu + held, free @ (near - far).T], [near - far, -z_pu]], format="csc")
    given = np.concatenate([np.where(is_source, v_pu, -i_pu), np.zeros(len(grid.labels))])
    return splu(laws).solve(given)[: len(v_pu)]
