"""The commands that put a question to a model and some readings."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import show
from gridse.cli.reading import Band, Reading
from gridse.files import check_outputs, staged

if TYPE_CHECKING:
    import pandas as pd

    from gridse.pages.page import Page

FINDINGS, VIOLATIONS, LOADING, HOSTING, SENSORS = (
    f"{name}.csv" for name in ("findings", "violations", "loading", "hosting", "sensors")
)


@with_option_groups
def audit(
    model: o.ModelFile,
    readings: o.Readings,
    *,
    out: o.ReportFolder = Path("out", "audit"),
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Find lasting faults of meters, unmetered load and changes of the network. Writes findings.csv."""
    from gridse.model.faults import findings_table
    from gridse.pages.audit_page import audit_page

    _check(out, [FINDINGS], overwrite, model, readings)
    study = reading.study(model, readings, device)
    faults = study.estimator.faults_in(study.readings)
    _write(audit_page(f"Audit of {readings.name}", study, faults), {FINDINGS: findings_table(faults)}, out, overwrite)


@with_option_groups
def report(
    model: o.ModelFile,
    readings: o.Readings,
    *,
    out: o.ReportFolder = Path("out", "report"),
    meter_map: Annotated[
        Path | None, Option(metavar="FILE", help="The meter map, whose nominal voltages give volts.")
    ] = None,
    ratings: o.Ratings = None,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """What needs attention over a period: voltages, overloads, losses. Writes violations.csv and loading.csv."""
    from gridse.pages.survey_page import survey_page

    _check(out, [VIOLATIONS, LOADING], overwrite, model, readings, meter_map, ratings)
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.report(limits, meter_map, ratings)
    page = survey_page(f"The feeder in {readings.name}", study.readings, found, limits, study.timezone)
    _write(page, {VIOLATIONS: found.tables.violations, LOADING: found.tables.loading}, out, overwrite)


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

    _check(out, [HOSTING], overwrite, model, readings, ratings)
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.hosting(limits, daytime, ratings)
    page = hosting_page(f"Hosting capacity from {readings.name}", study.estimator, found, limits)
    _write(page, {HOSTING: found.table}, out, overwrite)


@with_option_groups
def place(
    model: o.ModelFile,
    readings: o.Readings,
    *,
    out: o.ReportFolder = Path("out", "place"),
    count: Annotated[int, Option(help="How many meters to place.")] = 5,
    live: o.Live = None,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Which meters should report in real time next, and what is poorly seen now. Writes sensors.csv."""
    from gridse.pages.sensors_page import sensors_page

    _check(out, [SENSORS], overwrite, model, readings)
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.place(limits, count, live or ())
    _write(
        sensors_page(f"Live meters for {model.name}", study.estimator, found), {SENSORS: found.table}, out, overwrite
    )


def _check(out: Path, tables: list[str], overwrite: bool, *inputs: Path | None) -> None:
    check_outputs([out / name for name in (*tables, *o.REPORT_FILES)], overwrite=overwrite, inputs=filter(None, inputs))


def _write(page: "Page", tables: "Mapping[str, pd.DataFrame]", out: Path, overwrite: bool) -> None:
    from gridse.tables.writers import write_table

    with staged(out, overwrite=overwrite) as scratch:
        page.write(scratch)
        for name, table in tables.items():
            write_table(table, scratch / name)
    show(page, out)
