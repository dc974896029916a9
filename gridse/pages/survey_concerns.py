"""What a survey of a period found, as the table of concerns that `gridse.pages.actions` words."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from gridse.estimation.verdict import MOST_SUSPECT_SHARE
from gridse.pages.actions import located, ranked
from gridse.pages.page import Urgency
from gridse.studies.survey import LEAST_PROBABILITY, Survey
from gridse.studies.unbalance import UNBALANCE_ALLOWED_PERCENT, UNBALANCE_LIMIT
from gridse.tables.schema import Limits, Standard
from gridse.tables.weeks import naive

# Up to this share of unknown snapshots is what passing faults of meters cause, and calls for nothing.
USUAL_SUSPECT_SHARE = 0.01
# Every other event is switching, and every other finding a fault of a meter.
EVENT_KINDS = ("outage", "silent", "changed")
FINDING_KINDS = {"network-changed": "changed", "unmetered-load": "unmetered"}
Concern = dict[Any, Any]


def survey_concerns(found: Survey, limits: Limits) -> pd.DataFrame:
    """Ranked by urgency, and each with its feeder."""
    rows = [*_doubts(found), *_voltages(found, limits), *_currents(found), *_events(found), *_findings(found)]
    return located(ranked(pd.DataFrame(rows), limits), found.outline)


def _doubts(found: Survey) -> Iterator[Concern]:
    yield from ({"kind": "misfit", "detail": warning} for warning in found.estimator.learned.misfit_warnings())
    if suspect := int((~found.course["is_sound"]).sum()):
        share = suspect / len(found.course)
        urgency = Urgency.soon if share > USUAL_SUSPECT_SHARE else Urgency.watch
        yield {
            "kind": "unknown",
            "urgency": Urgency.urgent if share > MOST_SUSPECT_SHARE else urgency,
            "detail": f"For {suspect * found.hours:,g} h, in {suspect:,} of {len(found.course):,} snapshots, the "
            "readings contradict the model and the state is unknown. Those count as possible violations and overloads.",
        }


def _voltages(found: Survey, limits: Limits) -> Iterator[Concern]:
    for row in found.tables.violations.to_dict("records"):
        judged = _judged(row, limits.standard) if limits.standard and row["hours"] else {}
        yield row | {"value": row["vm_pu"], "limit": row["limit_pu"]} | judged


def _judged(violation: Concern, standard: Standard) -> Concern:
    """The urgency of a violation under a standard's time rules, and the reason."""
    if violation["beyond_outer"]:
        return {"urgency": Urgency.urgent, "detail": f"A ten-minute mean passed the outer limit of {standard.title}."}
    share = f"In its worst week, {violation['week_percent']:.1f}% of the ten-minute means were out of limits"
    if violation["breaks_standard"]:
        return {"urgency": Urgency.soon, "detail": f"{share}, which breaks {standard.title}."}
    return {"urgency": Urgency.watch, "detail": f"{share}, which {standard.title} allows."}


def _currents(found: Survey) -> Iterator[Concern]:
    loading = found.tables.loading
    for row in loading[loading["probability"] >= LEAST_PROBABILITY].to_dict("records"):
        yield row | {"kind": "overload", "bus": row["to_bus"], "value": row["loading_percent"], "limit": 100.0}
    for row in found.tables.unbalance.query("hours > 0").to_dict("records"):
        urgency = Urgency.soon if row["week_percent"] > UNBALANCE_ALLOWED_PERCENT else Urgency.watch
        yield row | {
            "kind": "unbalance",
            "value": row["peak_percent"],
            "limit": 100 * UNBALANCE_LIMIT,
            "urgency": urgency,
        }


def _events(found: Survey) -> Iterator[Concern]:
    for row in found.events.to_dict("records"):
        concern = _dated(row, row["kind"] if row["kind"] in EVENT_KINDS else "switching")
        if row["kind"] == "outage" and pd.notna(row["end"]):
            concern |= {"kind": "past outage", "urgency": None}
        yield concern | {"value": row["customers"]}


def _findings(found: Survey) -> Iterator[Concern]:
    """Without the faults of the model's history that ended before this period."""
    findings, start = found.tables.findings, naive(pd.DatetimeIndex(found.course.index))[0]
    for row in findings[~(naive(pd.DatetimeIndex(findings["end"])) < start)].to_dict("records"):
        kind = FINDING_KINDS.get(row["kind"], "meter")
        if kind == "changed" and naive(row["start"]) <= found.estimator.span.last:
            kind = "switching"  # training has learned it already
        if kind == "meter":
            row["detail"] = f"{row['kind'].replace('-', ' ').capitalize()}: {row['detail']}"
        yield _dated(row, kind)


def _dated(row: Concern, kind: str) -> Concern:
    """An event or a finding. One that has ended is only worth knowing of."""
    urgency = None if pd.isna(row["end"]) else Urgency.watch
    return row | {"kind": kind, "since": row["start"], "until": row["end"], "urgency": urgency}
