"""The batched power flow: iterate `V = W V_source - Z conj(S/V)` for many hours at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from gridse.network.arrays import Network

TOLERANCE_PU = 1e-10
MAX_STEPS = 1000
LEAST_BATCH_HOURS, BATCH_CELLS = 256, 20_000
_thread_pools = cache(ThreadpoolController)


def source_phasors(network: Network, source_vm_pu: np.ndarray) -> np.ndarray:
    """The sources' magnitudes, at the network's angles."""
    return source_vm_pu * network.source_v_pu / np.abs(network.source_v_pu)


def solve_batch(network: Network, s_mva: np.ndarray, source_vm_pu: np.ndarray) -> np.ndarray:
    """The voltage at every point, shape (hours, points), given each node's consumption. NaN without a solution."""
    loaded = np.flatnonzero(s_mva.any(axis=0))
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
    # A batch for each thread: BLAS's own threads gain little on products this small.
    with _thread_pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(solve, range(0, len(v_pu), size)))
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
