"""The service's page: all its feeders by urgency, and one of them as it is now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np
import pandas as pd

from gridse.estimator import Estimator
from gridse.pages.actions import MEASURED, amount, located, place, ranked
from gridse.pages.feeder_page import SUBSTATION, View
from gridse.pages.page import Block, Link, Page, Urgency, shown_rows
from gridse.studies.outline import Outline
from gridse.tables.local_time import clock_text
from gridse.tables.schema import Limits, Status

SHOWN_ROWS = 20
ALARMS = {
    "alarm": "{kind}",
    "where": "{where}",
    "since": "{when}",
    "value": "{figure}",
    "probability": "{probability:.0%}",
    "detail": "{detail}",
}
ENVELOPES = {
    "customer": "{node}",
    "may export [kW]": "{export_kw:,.1f}",
    "export is limited by": "{export_limit}",
    "may import [kW]": "{import_kw:,.1f}",
    "import is limited by": "{import_limit}",
}


@dataclass(frozen=True)
class LiveFeeder:
    """What the service knows of one model's feeder now."""

    name: str
    estimator: Estimator
    states: pd.DataFrame | None
    """The latest snapshot of the states table."""
    age_s: float | None
    alarms: pd.DataFrame
    """The open ones: `kind`, `bus`, `phase`, `line`, `since`, `value`, `limit`, `probability` and `detail`."""
    envelopes: pd.DataFrame | None
    nominal_v: Mapping[str, float] | None
    timezone: str | None


def live_page(feeders: Sequence[LiveFeeder], limits: Limits, shown: str | None, plotly_url: str) -> str:
    """The HTML, which refreshes itself. It draws the feeder named `shown`, or else the most urgent one."""
    concerns = {feeder.name: _concerns(feeder, limits) for feeder in feeders}
    urgency = {name: Urgency(min(rows["urgency"], default=Urgency.fine)) for name, rows in concerns.items()}
    feeders = sorted(feeders, key=lambda feeder: (urgency[feeder.name], -len(concerns[feeder.name]), feeder.name))
    chosen = next((feeder for feeder in feeders if feeder.name == shown), feeders[0])
    page = _page(chosen, concerns[chosen.name], limits)
    if len(feeders) > 1:
        page.links = [
            Link(urgency[one.name], one.name, f"?feeder={quote(one.name, safe='')}", one is chosen) for one in feeders
        ]
    return page.html(plotly_url)


def _concerns(feeder: LiveFeeder, limits: Limits) -> pd.DataFrame:
    """The alarms, and whatever else keeps their absence from meaning that all is well."""
    rows = feeder.alarms.to_dict("records")
    rows += [{"kind": "misfit", "detail": warning} for warning in feeder.estimator.learned.misfit_warnings()]
    if feeder.states is None:
        rows.append({"kind": "waiting", "detail": "No snapshot has been estimated yet."})
    elif feeder.states["status"].iloc[0] == Status.suspect.name:
        rows.append({"kind": "unknown", "detail": "The latest readings contradict the model, so the state is unknown."})
    return ranked(pd.DataFrame(rows), limits)


def _page(feeder: LiveFeeder, concerns: pd.DataFrame, limits: Limits) -> Page:
    outline, timezone = Outline(feeder.estimator, feeder.nominal_v), feeder.timezone or feeder.estimator.timezone
    nodes, when = outline.nodes.assign(vm_pu=np.nan, p_mw=np.nan, energised=1.0), "No readings yet."
    if feeder.states is not None:
        nodes = outline.nodes.merge(feeder.states, how="left", on=list(outline.nodes.filter(["bus", "phase"])))
        when = f"As of {clock_text(feeder.states['timestamp'].iloc[0], timezone)}{_ago(feeder.age_s)}."
    is_dead = nodes["energised"] < 0.5
    vm_pu = nodes["vm_pu"].mask(is_dead)
    levels = pd.DataFrame({"vm_min_pu": vm_pu, "vm_max_pu": vm_pu, "lost_supply": is_dead})
    view = View(outline, limits, timezone, levels, located(concerns, outline))
    customers = nodes.loc[outline.customers.index]
    load_kw = 1000 * customers["p_mw"].groupby(customers["feeder"].fillna(SUBSTATION)).sum(min_count=1)
    drawings = [view.profile("Voltage along the feeder", vm_pu.to_numpy())] if vm_pu.notna().any() else []
    page = view.page(f"{feeder.name}, now", when, "No alarm is open.", load_kw.to_frame("load_kw"), drawings)
    page.sections["Alarms"] = _alarm_blocks(view) if len(feeder.alarms) else []
    if feeder.envelopes is not None and len(feeder.envelopes):
        tightest = feeder.envelopes.sort_values("export_kw", kind="stable")
        page.sections["Envelopes"] = [shown_rows("The least export first", tightest, ENVELOPES, SHOWN_ROWS)]
    return page


def _alarm_blocks(view: View) -> list[Block]:
    rows = view.concerns.to_dict("records")
    table = view.concerns.assign(
        where=[place(row) or None for row in rows],
        when=[clock_text(row["since"], view.timezone) for row in rows],
        figure=[amount(row, "value", view.outline) if row["kind"] in MEASURED else None for row in rows],
    )
    whole = [shown_rows("All alarms", table, ALARMS, len(table), folded=True)] if len(table) > SHOWN_ROWS else []
    return [shown_rows("The most urgent first", table, ALARMS, SHOWN_ROWS), *whole]


def _ago(age_s: float | None) -> str:
    """In the largest unit of which it has two."""
    if age_s is None:
        return ""
    units = (("days", 86400), ("h", 3600), ("min", 60))
    unit, unit_s = next(((unit, unit_s) for unit, unit_s in units if age_s >= 2 * unit_s), ("s", 1))
    return f", {age_s / unit_s:,.0f} {unit} ago"
