"""Work that is shared among threads."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """As many as torch uses, where a program has loaded it. Both it and Arrow follow OMP_NUM_THREADS."""
    return sys.modules["torch"].get_num_threads() if "torch" in sys.modules else pa.cpu_count()


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The results in order, so that sums do not depend on timing. Only a few are held at once."""
    threads, waiting = thread_count(), deque[Future[Result]]()
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def summed(results: Iterator[list[np.ndarray]]) -> list[np.ndarray]:
    """Each array added up over one or more results, in the memory of the first."""
    totals = next(results)
    for arrays in results:
        for total, array in zip(totals, arrays, strict=True):
            total += array
    return totals


def one_blas_thread() -> AbstractContextManager:
    """For many small products. BLAS threads spin between those, and take the cores from the real work."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
