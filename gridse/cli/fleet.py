"""`gridse fleet`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.cli.reading import Reading
from gridse.errors import GridseError, InputError, require

if TYPE_CHECKING:
    from gridse.fleet.summary import Result


@with_option_groups
def fleet(
    manifest: Annotated[
        Path, Argument(metavar="MANIFEST", help="A table of name, history, source_bus, and perhaps readings, network.")
    ],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Gets a folder for each feeder, and summary.csv.")],
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="An existing Dask scheduler, whose workers see the same files.")
    ] = None,
    workers: Annotated[int | None, Option(help="The local cluster's processes; by default, one a core.")] = None,
    steps: o.Steps = None,
    seed: Annotated[int, Option(help="Fixes each feeder's training.")] = 0,
    method: Annotated[Literal["refined", "analytic"], Option(help="As in `gridse estimate`.")] = "refined",
    unmetered_source: Annotated[bool, Option("--unmetered-source", help="A source may have no readings.")] = False,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Redo every feeder, and replace any file.")] = False,
) -> None:
    """Train and estimate many feeders in parallel. A rerun does only what is missing or has changed."""
    require("distributed", "fleet", "fleet")
    from gridse.fleet.job import Options
    from gridse.fleet.run import run_fleet
    from gridse.fleet.summary import SUMMARY
    from gridse.learn.settings import Settings

    for name in ("distributed", "distributed.client"):  # importing Dask turns its running commentary on
        logging.getLogger(name).setLevel(logging.CRITICAL)
    options = Options(
        Settings(steps=steps, seed=seed),
        method,
        reading.deviations,
        reading.conventions,
        reading.spelling,
        unmetered_source=unmetered_source,
        device=device,
        overwrite=overwrite,
    )
    results = run_fleet(manifest, out, options, scheduler=scheduler, workers=workers)
    _show(results)
    failures = [result for result in results if not result.finished]
    say([f"Finished: {len(results) - len(failures)} of {len(results)} feeders.", f"Wrote {out / SUMMARY}"])
    messages = [f"{result.name}: {result.message}" for result in failures]
    if any(result.status == "failed" for result in failures):
        raise GridseError("\n".join(messages))
    if failures:
        raise InputError(*messages)


def _show(results: "Sequence[Result]") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from gridse.fleet.summary import COUNTS

    numbers = [Column(name, justify="right", no_wrap=True) for name in COUNTS]
    table = Table(Column("name", overflow="fold"), Column("status", no_wrap=True), *numbers, box=box.SIMPLE_HEAD)
    table.collapse_padding = True
    for result in results:
        table.add_row(result.name, result.status, *(str(result.counts.get(name, "")) for name in COUNTS))
    Console(markup=False, highlight=False, emoji=False).print(table)
