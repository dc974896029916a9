"""The batched power flow: iterate `V = W V_source - Z conj(S/V)` for many hours at once."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gridse.network.arrays import Network
from gridse.threads import in_threads

TOLERANCE_PU = 1e-10
MAX_STEPS = 1000
LEAST_BATCH_HOURS, BATCH_CELLS = 256, 20_000
# Above this many loads, a sparse solve in each step is quicker than a product with the dense Z.
MOST_DENSE_LOADS = 500
# Right-hand sides at a time, so that they stay in the cache.
SPARSE_HOURS = 8


def source_phasors(network: Network, source_vm_pu: np.ndarray) -> np.ndarray:
    """The sources' magnitudes, at the network's angles."""
    return source_vm_pu * network.source_v_pu / np.abs(network.source_v_pu)


def solve_batch(network: Network, s_mva: np.ndarray, source_vm_pu: np.ndarray) -> np.ndarray:
    """The voltage at every point, shape (hours, points), given each node's consumption. NaN without a solution."""
    loaded = np.flatnonzero(s_mva.any(axis=0))
    if len(loaded) > MOST_DENSE_LOADS:
        return _solve_sparse(network, s_mva, source_vm_pu)
    points = network.node_points[loaded]
    w, z = network.responses(points)
    z_loaded = real_blocks(z[points])
    v_pu = source_phasors(network, source_vm_pu) @ w.T
    size = max(LEAST_BATCH_HOURS, BATCH_CELLS // (1 + len(loaded)))

    def solve(start: int) -> None:
        rows = slice(start, start + size)
        v_pu[rows] -= load_currents(v_pu[rows, points], s_mva[rows, loaded], z_loaded) @ z.T

    if len(v_pu) <= size:
        solve(0)
        return v_pu
    list(in_threads(solve, range(0, len(v_pu), size)))
    return v_pu


def _solve_sparse(network: Network, s_mva: np.ndarray, source_vm_pu: np.ndarray) -> np.ndarray:
    points, sources = len(network.base_kv), network.node_points[network.sources]
    free = np.setdiff1d(np.arange(points), sources)
    factors = splu(sparse.csc_array(network.y_pu[free][:, free]), "MMD_AT_PLUS_A", relax=1, panel_size=1)
    gather = sparse.eye_array(points, format="csc")[:, network.node_points][free]
    v_pu = source_phasors(network, source_vm_pu) @ network.responses(free[:0])[0].T

    def solve(start: int) -> None:
        rows = slice(start, start + SPARSE_HOURS)
        drawn_mva, no_load = np.asfortranarray(gather @ s_mva[rows].T), v_pu[rows, free].T
        now = no_load
        with np.errstate(all="ignore"):  # hours without a solution diverge
            for _ in range(MAX_STEPS):
                before, now = now, no_load - factors.solve((drawn_mva / now).conj())
                step_pu = np.abs(now - before).max(axis=0)
                if not (step_pu >= TOLERANCE_PU).any():
                    break
        v_pu[rows, free] = now.T
        v_pu[rows][~(step_pu < TOLERANCE_PU)] = np.nan

    list(in_threads(solve, range(0, len(v_pu), SPARSE_HOURS)))
    return v_pu


def real_blocks(z_pu: np.ndarray) -> np.ndarray:
    """A complex matrix as the real one that acts on real parts stacked above imaginary ones."""
    return np.block([[z_pu.real, -z_pu.imag], [z_pu.imag, z_pu.real]])


def load_currents(
    no_load_pu: np.ndarray, s_mva: np.ndarray, z_blocks_pu: np.ndarray, *, tolerance_pu: float = TOLERANCE_PU
) -> np.ndarray:
    """The currents that the loads draw at the solution, shape (hours, loads)."""
    i_pu, loads = np.full(s_mva.shape, np.nan, dtype=complex), s_mva.shape[1]
    # Real arithmetic on contiguous parts is several times faster than numpy's complex division.
    no_load, powers = (np.ascontiguousarray(np.hstack([part.real, part.imag]).T) for part in (no_load_pu, s_mva))
    open_hours, v_pu = np.arange(len(s_mva)), no_load.copy()
    with np.errstate(all="ignore"):  # hours without a solution diverge
        for step in range(1, MAX_STEPS + 1):
            real, imag, p_mw, q_mvar = v_pu[:loads], v_pu[loads:], powers[:loads], powers[loads:]
            per_square, drawn = 1 / (real * real + imag * imag), np.empty_like(v_pu)
            np.multiply(p_mw * real + q_mvar * imag, per_square, out=drawn[:loads])
            np.multiply(p_mw * imag - q_mvar * real, per_square, out=drawn[loads:])
            previous, v_pu = v_pu, no_load - z_blocks_pu @ drawn
            previous -= v_pu
            done = np.abs(previous, out=previous).max(axis=0, initial=0) < tolerance_pu
            # Taking hours out costs about as much as a step.
            if 2 * done.sum() >= len(done) or step == MAX_STEPS:
                i_pu[open_hours[done]] = (drawn[:loads, done] + 1j * drawn[loads:, done]).T
                if done.all():
                    break
                open_hours = open_hours[~done]
                v_pu, no_load, powers = (part.compress(~done, axis=1) for part in (v_pu, no_load, powers))
    return i_pu
