"""Time and memory of a job."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

MOST_REPEATS = 51
LEAST_REPEATS = 3
ENOUGH_S = 1.5
LONG_S = 5.0


def times_s(work: Callable[[], Any]) -> tuple[list[float], Any]:
    """The seconds of several runs after a warm-up, and the result. A long job runs only once more."""
    seconds: list[float] = []
    result = _finished(work)
    while len(seconds) < MOST_REPEATS and sum(seconds) < (LONG_S if len(seconds) < LEAST_REPEATS else ENOUGH_S):
        start = time.perf_counter()
        _finished(work)
        seconds.append(time.perf_counter() - start)
    return seconds, result


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Their median, and the result."""
    seconds, result = times_s(work)
    return statistics.median(seconds), result


def peak_memory_mb() -> float | None:
    """Of this process so far, where the system tells."""
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _finished(work: Callable[[], Any]) -> Any:
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result
