"""The commands that say what customers may add, export and import."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import check_report, write_report
from gridse.cli.reading import Band, Reading

HOSTING = "hosting.csv"


@with_option_groups
def hosting(
    model: o.ModelFile,
    readings: o.Readings,
    *,
    out: o.ReportFolder = Path("out", "hosting"),
    daytime: Annotated[str, Option(metavar="FROM-TO", help="The local hours in which PV exports.")] = "9-15",
    ratings: o.Ratings = None,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """How much PV and how much load each customer can add, and what limits it. Writes hosting.csv."""
    from gridse.pages.hosting_page import hosting_page

    check_report(out, [HOSTING], overwrite, model, readings, ratings)
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.hosting(limits, daytime, ratings)
    page = hosting_page(f"Hosting capacity from {readings.name}", study.estimator, found, limits)
    write_report(page, {HOSTING: found.table}, out, overwrite)
