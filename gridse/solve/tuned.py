"""The tuned solver: the kernel in `kernel/`, with a snapshot in each vector lane and a share of them in each thread."""

import ctypes
import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

import numpy as np

from gridse.model.problem import ALL_STATES, Detail, Figure, Problem, Solution, State
from gridse.progress import track
from gridse.solve.analytic import Analytic
from gridse.solve.library import WIDEST_BYTES, library
from gridse.solve.packing import packed, state_bits
from gridse.threads import thread_count

# Points times snapshots for a thread at a time: a few milliseconds, against 50 microseconds to hand it over.
CHUNK_CELLS = 2**18
# With the widest vectors a point takes 4 kB. Beyond so many, a tile leaves the cache, and half the width is quicker.
MOST_WIDE_POINTS = 4000
# Tiles' memory is kept for the next job, since fresh pages would cost a few snapshots more than their estimate does.
_spare: deque[np.ndarray] = deque()


class Kernel:
    """A problem in one precision. With `analytic`, it gives the DipDNN's voltages, and writes the shifts."""

    def __init__(self, problem: Problem, real: type[np.floating], analytic: Analytic | None = None) -> None:
        self.problem, self.real, self.analytic = problem, real, analytic

    def __reduce__(self) -> tuple:
        """A copy must not share the tables' addresses."""
        return Kernel, (self.problem, self.real, self.analytic)

    def __call__(
        self,
        z: np.ndarray,
        std: np.ndarray | None,
        shifts: np.ndarray | None,
        *,
        most_steps: int,
        details: bool,
        columns: Sequence[State] = ALL_STATES,
        out: np.ndarray | None = None,
    ) -> Solution:
        """`std` has the shape of `z`, or of one row. Only the states in `columns` are written, to `out` if any."""
        z = np.ascontiguousarray(z)
        std = None if std is None else np.ascontiguousarray(std, z.dtype)
        shifts = None if shifts is None else np.ascontiguousarray(shifts, float)
        count, points = len(z), len(self.problem.tree.parent)
        solution = Solution(
            np.empty((len(State), count, len(self.problem.nodes)), z.dtype) if out is None else out,
            np.empty((count, len(Figure))),
            np.empty((Detail.count, points, count), self.real) if details else None,
        )
        job = (ctypes.c_int64 * 13)(
            self.real is np.float64,
            z.dtype == np.float64,
            most_steps,
            count,
            0 if std is None or std.size < z.size else z.shape[1],
            state_bits(columns),
            self._feeder[0],
            *(0 if part is None else part.ctypes.data for part in (z, std, shifts, *vars(solution).values())),
        )
        kernel = library(WIDEST_BYTES if points <= MOST_WIDE_POINTS else WIDEST_BYTES // 2)
        tiles, lanes = math.ceil(count / 16), 16
        threads = min(thread_count(), 1 + 8 * points * count // CHUNK_CELLS, tiles)
        if threads <= 1:
            _work(kernel, job, 0, count)
            return solution
        size = lanes * math.ceil(tiles / threads / math.ceil(points * count / threads / CHUNK_CELLS))
        with ThreadPoolExecutor(threads) as pool:
            chunks = [
                pool.submit(_work, kernel, job, first, min(first + size, count)) for first in range(0, count, size)
            ]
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


def _work(kernel: ctypes.CDLL, job: ctypes.Array, first: int, end: int) -> None:
    size, memory = kernel.gridse_memory_bytes(job) + WIDEST_BYTES, np.empty(0, np.uint8)
    with suppress(IndexError):
        memory = _spare.pop()
    memory = memory if len(memory) >= size else np.empty(size, np.uint8)
    kernel.gridse_estimate(job, -(-memory.ctypes.data // WIDEST_BYTES) * WIDEST_BYTES, first, end)
    _spare.append(memory)
