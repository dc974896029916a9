"""The commands that say what customers may add, export and import."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import check_report, write_report
from gridse.cli.reading import Band, Reading

HOSTING, APPLICATIONS, ENVELOPES, CSIP_AUS = "hosting.csv", "applications.csv", "envelopes.csv", "csip_aus.csv"


@with_option_groups
def hosting(
    model: o.ModelFile,
    readings: o.Readings,
    *,
    out: o.ReportFolder = Path("out", "hosting"),
    daytime: Annotated[str, Option(metavar="FROM-TO", help="The local hours in which PV exports.")] = "9-15",
    applications: Annotated[Path | None, Option(metavar="FILE", help="A queue to judge: bus, pv_kw, load_kw.")] = None,
    ratings: o.Ratings = None,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """How much PV and how much load each customer can add, and what limits it. Writes hosting.csv."""
    from gridse.pages.hosting_page import hosting_page

    check_report(
        out, [HOSTING] + [APPLICATIONS] * bool(applications), overwrite, model, readings, ratings, applications
    )
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.hosting(limits, daytime, ratings, applications)
    page = hosting_page(f"Hosting capacity from {readings.name}", study.estimator, found, limits)
    queue = {} if found.applications is None else {APPLICATIONS: found.applications}
    write_report(page, {HOSTING: found.table} | queue, out, overwrite)


@with_option_groups
def envelopes(
    model: o.ModelFile,
    readings: o.Readings,
    *,
    customers: Annotated[Path, Option(metavar="FILE", help="The flexible ones: bus, export_kw, import_kw.")],
    out: o.ReportFolder = Path("out", "envelopes"),
    rule: Annotated[
        Literal["equal", "most"], Option(help="Raise all grants together, or maximise their sum.")
    ] = "equal",
    day: Annotated[str | None, Option(metavar="DATE", help="Forecast this day from the readings before it.")] = None,
    interval: Annotated[str | None, Option(metavar="LENGTH", help="The steps of that day.  [default: 5min]")] = None,
    csip_aus: Annotated[
        bool, Option("--csip-aus", help="Also write csip_aus.csv, with that standard's fields.")
    ] = False,
    ratings: o.Ratings = None,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """What each flexible customer may export and import in each interval. Writes envelopes.csv."""
    from gridse.pages.envelopes_page import envelopes_page

    check_report(out, [ENVELOPES] + [CSIP_AUS] * csip_aus, overwrite, model, readings, customers, ratings)
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.envelopes(customers, limits, ratings, rule, day, interval)
    tables = {ENVELOPES: found.table} | ({CSIP_AUS: found.csip_aus()} if csip_aus else {})
    write_report(envelopes_page(study, found, limits, rule), tables, out, overwrite)
