"""Estimate from a readings file to a states file."""

from pathlib import Path

from gridse.estimation.estimator import Estimator
from gridse.estimation.methods import Method
from gridse.files import staged
from gridse.tables.conventions import Conventions
from gridse.tables.numbers import DecimalMark
from gridse.tables.readings import parse_readings
from gridse.tables.schema import Deviations
from gridse.tables.timestamps import DateOrder
from gridse.tables.writers import check_ending, side_output, write_table


def estimate_file(
    estimator: Estimator,
    readings: Path,
    out: Path,
    *,
    method: Method = "refined",
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> list[str]:
    """Write the states table and `STEM.rejected.csv`, both or neither, and return the summary's sentences."""
    check_ending(out)
    parsed = parse_readings(readings, date_order=date_order, decimal=decimal, timezone=timezone)
    outcome = estimator.assess(estimator.checked(*parsed, conventions=conventions), method, deviations=deviations)
    with staged(out.parent) as scratch:
        write_table(outcome.states(), scratch / out.name)
        write_table(outcome.rejected, side_output(scratch / out.name, "rejected.csv"))
    return outcome.summary()
