"""The tuned solver: the kernel in `kernel/`, with a snapshot in each vector lane and a share of them in each thread."""

import ctypes
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from importlib.util import find_spec

import numpy as np
import torch

from gridse.estimation.sparse.loads import TAIL_DEGREES, WEAK_SHARE
from gridse.estimation.sparse.objective import pairs
from gridse.estimation.sparse.problem import (
    LEAST_EVIDENCE,
    TIE_PU,
    WEAK_SOURCE_PU,
    Detail,
    Figure,
    Problem,
    Solution,
    State,
)
from gridse.network.tree import Role
from gridse.progress import log, track

# The install builds the kernel once for each width of vector, in bytes.
VECTOR_BYTES = (64, 32, 16)
# A step errs by about its square, so these leave a tenth of a good estimate's error, and nothing that float64 shows.
TOLERANCE_PU = {np.float32: 3e-3, np.float64: 1e-6}
# Each sweep shrinks the power flow's error by about the feeder's voltage drop, so it leaves a tenth of its own change.
SWEEP_TOLERANCE_PU, MOST_SWEEPS = {np.float32: 1e-4, np.float64: 1e-9}, 12
# Points times snapshots for a thread at a time: a few milliseconds, against 50 microseconds to hand it over.
CHUNK_CELLS = 2**18
_memory = threading.local()


class Kernel:
    """A problem in one precision, laid out in memory as `kernel/feeder.h` describes it."""

    def __init__(self, problem: Problem, real: type[np.floating]) -> None:
        self.problem, self.real = problem, real

    def __reduce__(self) -> tuple:
        """A copy must not share the tables' addresses."""
        return Kernel, (self.problem, self.real)

    def __call__(
        self, z: np.ndarray, std: np.ndarray | None, taps: np.ndarray | None, *, most_steps: int, details: bool
    ) -> Solution:
        """`z` is contiguous. `std` has its type, and its shape or that of one row."""
        count, points = len(z), len(self.problem.tree.parent)
        solution = Solution(
            np.empty((len(State), count, len(self.problem.nodes)), z.dtype),
            np.empty((count, len(Figure))),
            np.empty((Detail.count, points, count), self.real) if details else None,
        )
        job = (ctypes.c_ssize_t * 13)(
            self.real is np.float64,
            z.dtype == np.float64,
            most_steps,
            count,
            0 if std is None or std.size < z.size else z.shape[1],
            0 if taps is None else taps.shape[1],
            self._feeder[0],
            *(0 if part is None else part.ctypes.data for part in (z, std, taps, *vars(solution).values())),
        )
        tiles, lanes = math.ceil(count / 16), 16
        threads = min(torch.get_num_threads(), 1 + 8 * points * count // CHUNK_CELLS, tiles)
        if threads <= 1:
            _work(job, 0, count)
            return solution
        size = lanes * math.ceil(tiles / threads / math.ceil(points * count / threads / CHUNK_CELLS))
        with ThreadPoolExecutor(threads) as pool:
            chunks = [pool.submit(_work, job, first, min(first + size, count)) for first in range(0, count, size)]
            try:
                for chunk in track(chunks, "Estimating") if len(chunks) > 64 else chunks:
                    chunk.result()
            finally:
                pool.shutdown(cancel_futures=True)
        return solution

    @cached_property
    def _feeder(self) -> tuple[int, list[np.ndarray]]:
        """The address of a `Feeder`, and the arrays that must live as long as it."""
        problem, tree, loads = self.problem, self.problem.tree, self.problem.loads
        sources, is_scalar = tree.bus_points[problem.grid.sources], tree.role != Role.branch
        scalars = np.cumsum(is_scalar) - 1
        node, load, column = np.full((3, len(tree.parent)), -1)
        node[problem.node_points], load[tree.load_points] = np.arange(len(problem.nodes)), np.arange(len(loads.buses))
        column[tree.meter_points] = problem.meter_columns
        size, variance = np.zeros((2, len(tree.parent)))
        size[sources], variance[sources] = problem.source_pu, problem.source_variance
        size[tree.meter_points], variance[tree.meter_points] = problem.meter_units, problem.meters.variance
        variance[tree.role == Role.tap] = np.square(problem.grid.tap_std[tree.tap_branches])
        source = np.maximum.accumulate(np.where(tree.role == Role.source, scalars, 0))
        tolerances_pu = TOLERANCE_PU[self.real], SWEEP_TOLERANCE_PU[self.real]
        rules = TAIL_DEGREES, WEAK_SHARE, WEAK_SOURCE_PU, LEAST_EVIDENCE, *tolerances_pu, TIE_PU
        channels = np.hstack([problem.std_rules, problem.possible_range])
        tables = [
            self._table(
                [tree.role, tree.parent, source, node, load, scalars, column],
                [pairs(tree.z_pu), pairs(tree.shunt_pu), np.abs(tree.base_pu), np.angle(tree.base_pu), size, variance],
            ),
            self._table([problem.voltage_columns], [*problem.usual_range, problem.doubt, problem.load_variance]),
            self._table(
                [tree.load_points, problem.load_columns],
                [loads.mean_mva, loads.own_covariance[:, [0, 0, 1], [0, 1, 1]], loads.loadings_mva.mT, loads.size_mva],
            ),
            self._table([tree.ties], [pairs(tree.tie_ratios)]),
            *(np.ascontiguousarray(part, self.real) for part in (channels, pairs(tree.tie_admittance_pu()), rules)),
        ]
        counts = len(tree.parent), len(problem.nodes), len(loads.buses), is_scalar.sum(), len(tree.ties)
        words = [*counts, len(problem.channels), MOST_SWEEPS, *(table.ctypes.data for table in tables)]
        feeder = np.array(words, dtype=np.intp)
        return feeder.ctypes.data, [feeder, *tables]

    def _table(self, indices: list[np.ndarray], figures: list[np.ndarray]) -> np.ndarray:
        """Records of indices and then figures, all of one width."""
        whole, real = (
            np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts])
            for parts in (indices, figures)
        )
        return np.hstack([whole.astype(f"i{self.real().itemsize}").view(self.real), real.astype(self.real)])


def is_available() -> bool:
    """Whether the install found a C++ compiler."""
    return _library() is not None


def _work(job: ctypes.Array, first: int, end: int) -> None:
    library = _library()
    assert library is not None
    size = library.gridse_memory_bytes(job) + VECTOR_BYTES[0]
    # A thread keeps its memory, since fresh pages would cost a lone snapshot more than its estimate does.
    if getattr(_memory, "size", 0) < size:
        _memory.size, _memory.array = size, np.empty(size, np.uint8)
        _memory.address = -(-_memory.array.ctypes.data // VECTOR_BYTES[0]) * VECTOR_BYTES[0]
    library.gridse_estimate(job, _memory.address, first, end)


@cache
def _library() -> ctypes.CDLL | None:
    """The widest of the kernels that were built and that this processor runs."""
    specs = {width: find_spec(f"{__package__}._kernel{width}") for width in VECTOR_BYTES}
    built = {width: spec.origin for width, spec in specs.items() if spec is not None}
    if VECTOR_BYTES[-1] not in built:
        log.warning("gridse was installed without a C++ compiler, and is a thousand times slower than with one")
        return None
    widest = ctypes.CDLL(built[VECTOR_BYTES[-1]]).gridse_vector_bytes()
    library = ctypes.CDLL(built[max(width for width in built if width <= widest)])
    library.gridse_memory_bytes.restype = ctypes.c_ssize_t
    library.gridse_estimate.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t]
    return library
