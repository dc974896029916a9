"""Estimate from a readings file to states and flows files, in memory that does not grow with their length."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.estimation.checks import reading_faults, sample_of, sample_step
from gridse.estimation.events import Events
from gridse.estimation.flows_table import flows_table
from gridse.estimation.summary import Summary
from gridse.files import together
from gridse.progress import track
from gridse.solve.estimate import Method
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
from gridse.tables.weeks import usual_step
from gridse.tables.writers import check_ending, finest_times, side_output, table_writer, write_table

if TYPE_CHECKING:
    from gridse.estimator import Estimator

CHUNK_ROWS = 2**17
BLOCK_CELLS = 500_000
"""Snapshots times channels or nodes: a chunk of sparse readings can stand for far more than its rows."""
# Each block costs a pass over all labels, so blocks that shrank as feeders grow would take quadratic time.
LEAST_BLOCK_SNAPSHOTS = 48


def estimate_file(
    estimator: "Estimator",
    readings: Path,
    out: Path,
    *,
    flows: Path | None = None,
    overwrite: bool = True,
    method: Method = "refined",
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    timezone: str | None = None,
) -> list[str]:
    """Write the `output_paths`, all or none, and return the summary's sentences."""
    write = partial(
        _write, estimator, paths=output_paths(out, flows), overwrite=overwrite, method=method, deviations=deviations
    )
    conventions = conventions or Conventions()
    spelling: dict[str, Any] = {"date_order": date_order, "decimal": decimal, "timezone": timezone}
    file = open_table(readings, HEADER)
    chunk_rows = max(CHUNK_ROWS, LEAST_BLOCK_SNAPSHOTS * len(estimator.nodes))
    if file.row_count <= chunk_rows:
        whole = estimator.checked(*parse_readings(readings, **spelling), conventions=conventions)
        size = _block_snapshots(estimator, len(whole.channels))
        blocks = (whole.rows(slice(start, start + size)) for start in track(range(0, len(whole), size), "Estimating"))
        return write(blocks, sample_of(whole), finest_times(whole.timestamps))

    with tempfile.TemporaryDirectory(prefix="gridse-") as folder:
        long = read_long_readings(file, Path(folder), chunk_rows, **spelling)
        indices = estimator.notes.get("indices")

        def standard(some: Snapshots) -> Snapshots:
            return conventions.standardise(replace(some, is_by_index=long.is_by_index).named(indices))

        sample, none = standard(long.sample(sample_step(len(long)))), np.zeros((0, len(long.channels)))
        channels = standard(Snapshots(sample.timestamps[:0], long.channels, none, none)).channels
        own, sample = estimator.for_channels(channels), sample.select(channels)
        by_node, parts = own.layout.wiring.by_node(sample), list(own.layout.wiring.parts(channels))
        faults = reading_faults(by_node, own.layout, own.twin.prior, conventions, channels=parts)
        if long.faults or faults:
            raise InputError(*long.faults, *faults)
        parts_in_order = long.blocks(_block_snapshots(estimator, len(long.channels)), "Estimating")
        return write(map(standard, parts_in_order), by_node if own is estimator else sample, long.finest_times)


def output_paths(out: Path, flows: Path | None) -> list[Path]:
    """What `estimate_file` writes. Names that say no format, or that clash, are refused."""
    check_ending(out)
    paths = [out, side_output(out, "rejected.csv"), side_output(out, "events.csv")]
    if flows is None:
        return paths
    check_ending(flows)
    ours, theirs = flows.resolve(), [path.resolve() for path in paths]
    if any(ours.is_relative_to(path) or path.is_relative_to(ours) for path in theirs):
        raise InputError(f"{flows} clashes with {paths[0]} or a file beside it; choose another name for the flows")
    return [*paths, flows]


def _block_snapshots(estimator: "Estimator", channel_count: int) -> int:
    widest = max(channel_count, len(estimator.channels), len(estimator.nodes))
    return max(LEAST_BLOCK_SNAPSHOTS, BLOCK_CELLS // widest)


def _write(
    estimator: "Estimator",
    blocks: Iterable[Snapshots],
    sample: Snapshots,
    finest: pd.DatetimeIndex,
    *,
    paths: list[Path],
    overwrite: bool,
    method: Method,
    deviations: Deviations | None,
) -> list[str]:
    summary, events, blocks = Summary(len(estimator.nodes)), Events(), iter(blocks)
    first = list(islice(blocks, 1))
    estimator = estimator.suited_to(sample, deviations, usual_step((first or [sample])[0].timestamps))
    # Every table is complete and closed before the first of them moves into place.
    with together(paths, overwrite=overwrite) as scratch, ExitStack() as files:
        states, write_rejected, *flows = (
            files.enter_context(table_writer(path, finest)) for path in scratch if path is not scratch[2]
        )
        write_states, *write_flows = (files.enter_context(in_background(one)) for one in (states, *flows))
        for block in chain(first, blocks):
            outcome = estimator.assess(block, method, deviations=deviations)
            write_states(outcome.states(compact=True))
            write_rejected(outcome.rejected)
            for write in write_flows:
                write(flows_table(outcome.situation, compact=True))
            summary.add(outcome.estimate, outcome.rejected)
            events.add(outcome.situation, outcome.estimate.status)
        write_table(events.table(), scratch[2])
    return (
        summary.sentences(partial(estimator.explain, sample, deviations))
        + events.sentences()
        + estimator.caveats(sample, deviations)
    )
