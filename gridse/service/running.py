"""The feeders of a service, and the threads that work for them."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gridse.errors import InputError, listing
from gridse.progress import log
from gridse.service.feeder import Feeder, Files
from gridse.service.intake import Piece
from gridse.service.metrics import Metrics
from gridse.service.rules import Rules

# How often waits, model files and envelopes are looked at. A snapshot that a piece completes does not wait for this.
TICK_S = 0.25
# A job that has failed, as on a full disk, is tried again after this.
RETRY_S = 5.0


class Service:
    """Some feeders, each with a folder of its own in `out`."""

    def __init__(self, given: Sequence[Files], out: Path, rules: Rules, *, is_replay: bool = False) -> None:
        names = [files.model.stem.casefold() for files in given]
        if twice := {name for name in names if names.count(name) > 1}:
            raise InputError(f"a feeder is named after its model file, and there are several of {listing(twice)}")
        self.rules, self.metrics = rules, Metrics()
        self.feeders = {one.model.stem: Feeder(one, out, rules, self.metrics, is_replay=is_replay) for one in given}
        self.failing: set[str] = set()
        self.stopping, self._has_news = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []

    def take(self, feeder: Feeder, read: Callable[[], Piece]) -> dict[str, Any]:
        """Read a piece and keep it, or count it as refused."""
        try:
            receipt = feeder.take(read(), time.time())
        except InputError:
            self.metrics.refused.labels(feeder.name).inc()
            raise
        self._has_news.set()
        return receipt

    def start(self) -> None:
        """Neither envelopes nor a new model hold up any states, and nor does one feeder's search for switching."""
        for name in ("estimating", "estimating beside")[: len(self.feeders)]:
            self.repeat(name, self._estimate, 0)
        self.repeat("envelopes", lambda: self._each(Feeder.grant), TICK_S)
        self.repeat("models", lambda: self._each(Feeder.review_model), 4 * TICK_S)

    def repeat(self, name: str, job: Callable[[], None], pause_s: float) -> None:
        """Do a job over and over in a thread of its own, until the service stops."""

        def work() -> None:
            while not self.stopping.is_set():
                try:
                    job()
                    self.failing.discard(name)
                except Exception:  # the service is unattended, so it says so and goes on
                    log.exception("The job %r has failed, and will be tried again.", name)
                    self.failing.add(name)
                self.stopping.wait(RETRY_S if name in self.failing else pause_s)

        self._threads.append(threading.Thread(target=work, name=name, daemon=True))
        self._threads[-1].start()

    def stop(self) -> None:
        """Finish what is in hand, and close the stores."""
        self.stopping.set()
        for thread in self._threads:
            thread.join()
        for feeder in self.feeders.values():
            with feeder.lock:
                feeder.store.close()

    def _estimate(self) -> None:
        self._has_news.wait(TICK_S)
        self._has_news.clear()
        self._each(self._advance)

    def _advance(self, feeder: Feeder) -> None:
        if feeder.lock.acquire(blocking=False):
            try:
                if feeder.advance(time.time()):
                    self._has_news.set()
            finally:
                feeder.lock.release()

    def _each(self, work: Callable[[Feeder], None]) -> None:
        """One feeder's failure does not keep the others from their turn."""
        errors = []
        for feeder in self.feeders.values():
            try:
                if not self.stopping.is_set():
                    work(feeder)
            except Exception as error:
                error.add_note(f"on the feeder {feeder.name}")
                errors.append(error)
        if errors:
            raise errors[0]
