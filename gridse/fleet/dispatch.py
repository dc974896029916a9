"""Hand each worker one job at a time.

Left to itself, Dask blames a worker's death on every task queued there, and lets the guilty one kill four workers.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from distributed import Client, Future, wait

from gridse.errors import GridseError
from gridse.progress import log

Item = TypeVar("Item")
Value = TypeVar("Value")

ATTEMPTS = 2
POLL_SECONDS, FETCH_SECONDS, WORKERLESS_SECONDS = 0.5, 30, 120


def dispatch(
    client: Client, task: Callable[[Item, int], Value], jobs: Sequence[Item]
) -> Iterator[tuple[Item, Value | Exception]]:
    """Yield each job as it ends, with its value or its error. `task` is given a job and its worker's threads."""
    waiting, deaths = deque(range(len(jobs))), Counter[int]()
    running: dict[str, tuple[int, Future]] = {}
    while waiting or running:
        threads = _workers(client)
        for worker, (index, future) in list(running.items()):
            if worker in threads and not future.done():
                continue
            del running[worker]
            outcome = _fetched(client, future) if worker in threads else None
            future.cancel()
            if outcome is not None:
                yield jobs[index], outcome
                continue
            deaths[index] += 1
            if deaths[index] < ATTEMPTS:
                log.warning("The worker at %s died; its feeder will be tried again", worker)
                waiting.append(index)  # last, so that the others are done before it can kill again
            else:
                yield jobs[index], GridseError(f"its worker died {ATTEMPTS} times, perhaps for want of memory")
        for worker in threads:
            if waiting and worker not in running:
                index = waiting.popleft()
                running[worker] = index, client.submit(task, jobs[index], threads[worker], workers=[worker], pure=False)
        if running:
            with client.as_current(), suppress(TimeoutError):
                wait([future for _, future in running.values()], POLL_SECONDS, return_when="FIRST_COMPLETED")


def _workers(client: Client) -> dict[str, int]:
    """The threads of each worker, once there is one."""
    if threads := client.nthreads():
        return threads
    log.info("Waiting for a worker")
    deadline = time.monotonic() + WORKERLESS_SECONDS
    while not (threads := client.nthreads()):
        if time.monotonic() > deadline:
            raise GridseError(f"the scheduler had no worker for {WORKERLESS_SECONDS} seconds")
        time.sleep(POLL_SECONDS)
    return threads


def _fetched(client: Client, future: Future) -> Any:
    """The value or the error, or None if the worker died with it: a plain fetch would then wait for ever."""
    try:
        return client.sync(partial(client.gather, future, asynchronous=True), callback_timeout=FETCH_SECONDS)
    except TimeoutError:
        return None
    except Exception as error:
        return error
