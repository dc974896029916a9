"""Progress of long work, on standard error."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import track as rich_track

Item = TypeVar("Item")

log = logging.getLogger("gridse")
console = Console(stderr=True)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate under a progress bar, where a person is watching."""
    if len(items) < 2 or not (console.is_terminal or console.is_jupyter):
        return items
    return rich_track(items, description, console=console, transient=True)


@contextmanager
def quietly() -> Iterator[None]:
    """Keep the steps of the work out of the log. Warnings still show."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
