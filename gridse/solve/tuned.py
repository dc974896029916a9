"""The tuned solver: the kernel in `kernel/`, with a snapshot in each vector lane and a share of them in each thread."""

import ctypes
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from importlib.util import find_spec

import numpy as np
import torch

from gridse.model.problem import Detail, Figure, Problem, Solution, State
from gridse.progress import log, track
from gridse.solve.analytic import Analytic
from gridse.solve.packing import packed

# The install builds the kernel once for each width of vector, in bytes.
VECTOR_BYTES = (64, 32, 16)
# Points times snapshots for a thread at a time: a few milliseconds, against 50 microseconds to hand it over.
CHUNK_CELLS = 2**18
_memory = threading.local()


class Kernel:
    """A problem in one precision. With `analytic`, it gives the DipDNN's voltages, and writes the shifts."""

    def __init__(self, problem: Problem, real: type[np.floating], analytic: Analytic | None = None) -> None:
        self.problem, self.real, self.analytic = problem, real, analytic

    def __reduce__(self) -> tuple:
        """A copy must not share the tables' addresses."""
        return Kernel, (self.problem, self.real, self.analytic)

    def __call__(
        self, z: np.ndarray, std: np.ndarray | None, shifts: np.ndarray | None, *, most_steps: int, details: bool
    ) -> Solution:
        """`std` has the shape of `z`, or of one row."""
        z = np.ascontiguousarray(z)
        std = None if std is None else np.ascontiguousarray(std, z.dtype)
        shifts = None if shifts is None else np.ascontiguousarray(shifts, float)
        count, points = len(z), len(self.problem.tree.parent)
        solution = Solution(
            np.empty((len(State), count, len(self.problem.nodes)), z.dtype),
            np.empty((count, len(Figure))),
            np.empty((Detail.count, points, count), self.real) if details else None,
        )
        job = (ctypes.c_ssize_t * 12)(
            self.real is np.float64,
            z.dtype == np.float64,
            most_steps,
            count,
            0 if std is None or std.size < z.size else z.shape[1],
            self._feeder[0],
            *(0 if part is None else part.ctypes.data for part in (z, std, shifts, *vars(solution).values())),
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
        kept: list[np.ndarray] = []

        def place(array: np.ndarray) -> int:
            kept.append(np.ascontiguousarray(array))
            return kept[-1].ctypes.data

        return place(packed(self.problem, self.analytic, self.real, place)), kept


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
