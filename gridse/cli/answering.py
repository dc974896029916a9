"""The commands that put a question to a model and some readings."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import show
from gridse.cli.reading import Reading
from gridse.files import check_outputs, staged

if TYPE_CHECKING:
    import pandas as pd

    from gridse.pages.page import Page

FINDINGS = "findings.csv"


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
    from gridse.estimation.faults import findings_table
    from gridse.estimator import load
    from gridse.pages.audit_page import audit_page

    check_outputs([out / name for name in (FINDINGS, *o.REPORT_FILES)], overwrite=overwrite, inputs=[model, readings])
    estimator = load(model, device=device)
    read = reading.snapshots(readings, estimator)
    faults = estimator.faults_in(read)
    _write(audit_page(f"Audit of {readings.name}", faults, read), {FINDINGS: findings_table(faults)}, out)


def _write(page: "Page", tables: "Mapping[str, pd.DataFrame]", out: Path) -> None:
    from gridse.tables.writers import write_table

    with staged(out) as scratch:
        page.write(scratch)
        for name, table in tables.items():
            write_table(table, scratch / name)
    show(page, out)
