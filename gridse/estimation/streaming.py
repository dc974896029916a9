"""Estimate from a readings file to a states file, in memory that does not grow with their length."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gridse.errors import InputError
from gridse.estimation.checks import reading_faults, sample_step
from gridse.estimation.estimate import Method
from gridse.estimation.summary import Summary
from gridse.files import staged
from gridse.progress import track
from gridse.tables.background import in_background
from gridse.tables.columns import HEADER
from gridse.tables.conventions import Conventions
from gridse.tables.long_readings import read_long_readings
from gridse.tables.numbers import DecimalMark
from gridse.tables.opening import open_table
from gridse.tables.readings import parse_readings
from gridse.tables.schema import Deviations
from gridse.tables.snapshots import Snapshots
from gridse.tables.timestamps import DateOrder
from gridse.tables.writers import check_ending, finest_times, side_output, table_writer

if TYPE_CHECKING:
    from gridse.estimator import Estimator

CHUNK_ROWS = 2**17
BLOCK_CELLS = 500_000
"""Snapshots times channels or nodes: a chunk of sparse readings can stand for far more than its rows."""


def estimate_file(
    estimator: "Estimator",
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
    conventions = conventions or Conventions()
    spelling: dict[str, Any] = {"date_order": date_order, "decimal": decimal, "timezone": timezone}
    file = open_table(readings, HEADER)
    if file.row_count <= CHUNK_ROWS:
        whole = estimator.checked(*parse_readings(readings, **spelling), conventions=conventions)
        size = _block_snapshots(estimator, len(whole.channels))
        parts = (whole.rows(slice(start, start + size)) for start in track(range(0, len(whole), size), "Estimating"))
        return _write(estimator, parts, finest_times(whole.timestamps), out, method, deviations)

    with tempfile.TemporaryDirectory(prefix="gridse-") as folder:
        long = read_long_readings(file, Path(folder), CHUNK_ROWS, **spelling)
        sample, learned = conventions.standardise(long.sample(sample_step(len(long)))), estimator.learned
        faults = reading_faults(sample, learned.layout, learned.model.prior, conventions, channels=long.channels)
        if long.faults or faults:
            raise InputError(*long.faults, *faults)
        blocks = long.blocks(_block_snapshots(estimator, len(long.channels)), "Estimating")
        return _write(estimator, map(conventions.standardise, blocks), long.finest_times, out, method, deviations)


def _block_snapshots(estimator: "Estimator", channel_count: int) -> int:
    return max(1, BLOCK_CELLS // max(channel_count, len(estimator.channels), len(estimator.nodes)))


def _write(
    estimator: "Estimator",
    blocks: Iterable[Snapshots],
    finest: pd.DatetimeIndex,
    out: Path,
    method: Method,
    deviations: Deviations | None,
) -> list[str]:
    summary = Summary(len(estimator.nodes))
    with (
        staged(out.parent) as scratch,
        table_writer(scratch / out.name, finest) as write_states,
        table_writer(side_output(scratch / out.name, "rejected.csv"), finest) as write_rejected,
        in_background(write_states) as write_meanwhile,
    ):
        for block in blocks:
            outcome = estimator.assess(block, method, deviations=deviations)
            write_meanwhile(outcome.compact_states())
            write_rejected(outcome.rejected)
            summary.add(outcome.timestamps, outcome.estimate, outcome.rejected)
    return summary.sentences()
