"""The batched power flow: iterate `V = W V_source - Z conj(S/V)` for many hours at once."""

import numpy as np

from gridse.estimation.network import Network

TOLERANCE_PU = 1e-13
MAX_STEPS = 1000
BATCH_HOURS = 256


def source_phasors(network: Network, source_vm_pu: np.ndarray) -> np.ndarray:
    """The sources' magnitudes, at the network's angles."""
    return source_vm_pu * network.source_v_pu / np.abs(network.source_v_pu)


def solve_batch(network: Network, s_mva: np.ndarray, source_vm_pu: np.ndarray) -> np.ndarray:
    """The voltage at every point, shape (hours, points), given each node's consumption. NaN without a solution."""
    loaded = np.flatnonzero(s_mva.any(axis=0))
    points = network.node_points[loaded]
    w, z = network.responses(points)
    z_loaded = np.ascontiguousarray(z[points].T)
    v_pu = source_phasors(network, source_vm_pu) @ w.T
    for start in range(0, len(v_pu), BATCH_HOURS):
        rows = slice(start, start + BATCH_HOURS)
        v_pu[rows] -= load_currents(v_pu[rows, points], s_mva[rows, loaded], z_loaded) @ z.T
    return v_pu


def load_currents(
    no_load_pu: np.ndarray, s_mva: np.ndarray, z_pu: np.ndarray, *, tolerance_pu: float = TOLERANCE_PU
) -> np.ndarray:
    """The currents that the loads draw at the solution."""
    i_pu = np.full(s_mva.shape, np.nan, dtype=complex)
    open_rows, v_pu = np.arange(len(s_mva)), no_load_pu
    with np.errstate(all="ignore"):  # hours without a solution diverge
        for _ in range(MAX_STEPS):
            drawn = (s_mva / v_pu).conj()
            previous, v_pu = v_pu, no_load_pu - drawn @ z_pu
            done = np.abs(v_pu - previous).max(axis=1, initial=0) < tolerance_pu
            if done.any():
                i_pu[open_rows[done]] = drawn[done]
                open_rows, v_pu, no_load_pu, s_mva = (rows[~done] for rows in (open_rows, v_pu, no_load_pu, s_mva))
            if not len(open_rows):
                break
    return i_pu
