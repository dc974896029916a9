"""Results on the terminal."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gridse.cli.options import REPORT_FILES
from gridse.files import check_outputs, staged

if TYPE_CHECKING:
    import pandas as pd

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


def check_report(out: Path, tables: list[str], overwrite: bool, *inputs: Path | None) -> None:
    """Refuse a folder that has such a report already, or one of the inputs in its place."""
    check_outputs([out / name for name in (*tables, *REPORT_FILES)], overwrite=overwrite, inputs=filter(None, inputs))


def write_report(page: "Page", tables: "Mapping[str, pd.DataFrame]", out: Path, overwrite: bool) -> None:
    """Write a page and its tables, all or none, and `show` it."""
    from gridse.tables.writers import write_table

    with staged(out, overwrite=overwrite) as scratch:
        page.write(scratch)
        for name, table in tables.items():
            write_table(table, scratch / name)
    show(page, out)
