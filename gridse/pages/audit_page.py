"""The report of an audit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.estimation.checks import sample_of
from gridse.model.faults import Fault, fault_sentences, findings_table
from gridse.pages.page import Block, Page, Table, records
from gridse.pages.picture import Picture, by_bus
from gridse.studies.study import Study
from gridse.tables.local_time import clock_text


def audit_page(title: str, study: Study, faults: Sequence[Fault]) -> Page:
    """The findings, the most serious first."""
    estimator, readings, zone = study.estimator, study.readings, study.timezone
    table, times = findings_table(faults), readings.timestamps
    period = f"{len(times):,} snapshots from {clock_text(times[0], zone)} to {clock_text(times[-1], zone)}"
    found = f"The audit of {period} has {len(faults):,} finding{'s' * (len(faults) != 1)}."
    verdict = [found, *fault_sentences(faults, zone)]
    if not estimator.is_fit:
        verdict = [*estimator.learned.misfit_warnings(), "Such a model accuses no meter, so nothing was audited."]
    page = Page(title, verdict, {"title": title, "snapshots": len(times), "findings": records(table)})
    page.headline = [finding_rows(table, zone, with_detail=False)] if faults else []
    estimate = estimator.allowing_for(faults).assess(sample_of(readings)).estimate
    vm_pu = by_bus(estimator.nodes, np.median(estimate.vm_pu, axis=0))
    shown = Picture(estimator).map(
        "The usual voltage [pu], with a ring at each finding",
        vm_pu,
        {"usual voltage": (vm_pu, "{:.4f} pu"), "finding": (table.groupby("bus")["kind"].agg(", ".join), "{}")},
        "Viridis",
        marked=table["bus"].dropna().tolist(),
    )
    page.sections["Findings"] = [*finding_blocks(table, zone), [shown]]
    page.sections["What an audit can see"] = [
        "An audit compares each meter with what the model and all other meters imply, and adds that up over days. It "
        "cannot see an error that all meters share, or a fault in readings that nothing else checks."
    ]
    return page


def finding_blocks(table: pd.DataFrame, timezone: str | None) -> list[Block]:
    """None if there are no findings."""
    return [finding_rows(table, timezone, with_detail=True)] if len(table) else []


def finding_rows(table: pd.DataFrame, timezone: str | None, *, with_detail: bool) -> Table:
    """The findings table as text."""
    rows = [
        [
            one["kind"],
            f"line {one['line']}" if one["line"] else " ".join(filter(None, ["bus", one["bus"], one["phase"]])),
            clock_text(pd.Timestamp(one["start"]), timezone),
            clock_text(pd.Timestamp(one["end"]), timezone) if one["end"] else "lasts",
            "-" if one["size"] is None else f"{one['size']:,.4g} {one['unit']}",
            f"{one['probability']:.0%}",
            *[one["detail"]] * with_detail,
        ]
        for one in records(table)
    ]
    return Table("Findings", ["kind", "where", "from", "until", "size", "probability", *["detail"] * with_detail], rows)
