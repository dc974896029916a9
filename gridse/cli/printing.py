"""Results on the terminal."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gridse.pages.page import Page


def say(sentences: Iterable[str]) -> None:
    """One sentence a line."""
    for sentence in sentences:
        print(sentence)


def show(page: "Page", folder: Path) -> None:
    """A report's verdict, and then its main tables."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a file has no width, and rich would wrap at 80
        console.width = 200
    say([*page.verdict, ""])
    for table in page.headline:
        shown = Table(
            *(Column(name, overflow="fold") for name in table.header), padding=(0, 1, 0, 0), box=box.SIMPLE_HEAD
        )
        for row in table.rows:
            shown.add_row(*row)
        console.print(table.title, shown)
    say([*page.results.get("notes", []), f"Wrote {folder / 'results.json'} and {folder / 'report.html'}"])
