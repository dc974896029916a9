"""One step of a loop on a second thread, while the loop goes on."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def in_background(step: Callable[..., None]) -> Iterator[Callable[..., None]]:
    """Yield a stand-in for `step` that returns once the call before it has ended, and raises that call's error.

    So the calls keep their order, and only one part waits in memory. The arguments must not be changed afterwards.
    The last call ends before the block does, also after an error or Ctrl-C. Arrow and numpy let go of the
    interpreter's lock, so the two threads do run at once.
    """
    running: Future[None] | None = None

    def start(*arguments: object) -> None:
        nonlocal running
        if running is not None:
            running.result()
        running = thread.submit(step, *arguments)

    with ThreadPoolExecutor(1) as thread:
        yield start
        if running is not None:
            running.result()
