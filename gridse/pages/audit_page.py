"""The report of an audit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.estimation.checks import sample_of
from gridse.estimator import Estimator
from gridse.model.faults import Fault, fault_sentences, findings_table
from gridse.pages.page import Block, Page, Table, records
from gridse.pages.picture import Picture, by_bus
from gridse.tables.snapshots import Snapshots


def audit_page(title: str, estimator: Estimator, faults: Sequence[Fault], readings: Snapshots) -> Page:
    """The findings, the most serious first."""
    table, times = findings_table(faults), readings.timestamps
    period = f"{len(times):,} snapshots from {times[0]:%Y-%m-%d} to {times[-1]:%Y-%m-%d}"
    found = f"The audit of {period} has {len(faults):,} finding{'s' * (len(faults) != 1)}."
    page = Page(
        title, [found, *fault_sentences(faults)], {"title": title, "snapshots": len(times), "findings": records(table)}
    )
    page.headline = [finding_rows(table, with_detail=False)] if faults else []
    estimate = estimator.assess(sample_of(readings), faults=faults).estimate
    vm_pu = by_bus(estimator.nodes, np.median(estimate.vm_pu, axis=0))
    shown = Picture(estimator).map(
        "The usual voltage [pu], with a ring at each finding",
        vm_pu,
        {"usual voltage": (vm_pu, "{:.4f} pu"), "finding": (table.groupby("bus")["kind"].agg(", ".join), "{}")},
        "Viridis",
        marked=table["bus"].dropna().tolist(),
    )
    page.sections["Findings"] = [*finding_blocks(table), [shown]]
    page.sections["What an audit can see"] = [
        "An audit compares each meter with what the model and all other meters imply, and adds that up over days. It "
        "cannot see an error that all meters share, or a fault in readings that nothing else checks."
    ]
    return page


def finding_blocks(table: pd.DataFrame) -> list[Block]:
    """None if there are no findings."""
    return [finding_rows(table, with_detail=True)] if len(table) else []


def finding_rows(table: pd.DataFrame, *, with_detail: bool) -> Table:
    """The findings table as text."""
    rows = [
        [
            one["kind"],
            f"line {one['line']}" if one["line"] else " ".join(filter(None, ["bus", one["bus"], one["phase"]])),
            one["start"][:16].replace("T", " "),
            one["end"][:16].replace("T", " ") if one["end"] else "lasts",
            "-" if one["size"] is None else f"{one['size']:,.4g} {one['unit']}",
            f"{one['probability']:.0%}",
            *[one["detail"]] * with_detail,
        ]
        for one in records(table)
    ]
    return Table("Findings", ["kind", "where", "from", "until", "size", "probability", *["detail"] * with_detail], rows)
