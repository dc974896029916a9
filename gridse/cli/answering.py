"""The commands that put a question to a model and some readings."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import check_report, write_report
from gridse.cli.reading import Band, Reading

FINDINGS, VIOLATIONS, LOADING, SENSORS = (f"{name}.csv" for name in ("findings", "violations", "loading", "sensors"))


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

    check_report(out, [FINDINGS], overwrite, model, readings)
    study = reading.study(model, readings, device)
    faults = study.estimator.faults_in(study.readings)
    write_report(
        audit_page(f"Audit of {readings.name}", study, faults), {FINDINGS: findings_table(faults)}, out, overwrite
    )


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

    check_report(out, [VIOLATIONS, LOADING], overwrite, model, readings, meter_map, ratings)
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.report(limits, meter_map, ratings)
    page = survey_page(model.stem, study.readings, found, limits, study.timezone)
    write_report(page, {VIOLATIONS: found.tables.violations, LOADING: found.tables.loading}, out, overwrite)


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

    check_report(out, [SENSORS], overwrite, model, readings)
    limits, study = band.limits, reading.study(model, readings, device)
    found = study.place(limits, count, live or ())
    write_report(
        sensors_page(f"Live meters for {model.name}", study.estimator, found), {SENSORS: found.table}, out, overwrite
    )
