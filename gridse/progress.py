"""Progress of long work, on standard error."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track as rich_track

Item = TypeVar("Item")

log = logging.getLogger("gridse")
console = Console(stderr=True)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate under a progress bar, where a person is watching."""
    watched = console.is_terminal or console.is_jupyter
    return rich_track(items, description, console=console, transient=True, disable=not watched or len(items) < 2)
