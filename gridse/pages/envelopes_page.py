"""The report of the operating envelopes."""

import pandas as pd
import plotly.graph_objects as go

from gridse.pages.charts import COLOURS
from gridse.pages.page import Page, Plot, records, shown_rows
from gridse.studies.envelopes import CAPPED, FULL, UNKNOWN
from gridse.studies.schedule import Schedule
from gridse.studies.study import Study
from gridse.tables.local_time import clock_text
from gridse.tables.schema import Limits

SHOWN_ROWS, FOLDED_ROWS = 10, 2000
WAYS = ("export", "import")
COLUMNS = {"customer": "{node}"} | {
    heading: form
    for way in WAYS
    for heading, form in (
        (f"{way} [kW], mean (least)", f"{{{way}_kw:,.1f}} ({{least_{way}_kw:,.1f}})"),
        (f"{way} is mostly limited by", f"{{{way}_limit}}"),
    )
}


def envelopes_page(study: Study, found: Schedule, limits: Limits, rule: str) -> Page:
    """The customers who may export least come first."""
    table, times = found.table, pd.DatetimeIndex(found.table["timestamp"].unique())
    customers = _by_customer(table).sort_values("export_kw", kind="stable")
    verdict = study.estimator.learned.misfit_warnings() + [
        f"In the mean, a flexible customer may {way} {table[f'{way}_kw'].mean():,.1f} kW. The least is "
        f"{table[f'{way}_kw'].min():,.1f} kW, and {(table[f'{way}_limit'] == CAPPED).mean():.0%} get their cap."
        for way in WAYS
    ]
    verdict.append(
        f"In any combination of use, the voltages stay within {limits.low_pu:g} to {limits.high_pu:g} pu with 99% "
        "probability. " + ("So do the known ratings." if found.has_ratings else "No rating is known; give --ratings.")
    )
    if found.days:
        verdict.append(f"This is a forecast from {found.days:,} days of readings, and its error is in the margin.")
    names = [name for way in WAYS for name in table[f"{way}_limit"].unique() if name.endswith(FULL)]
    if full := table.loc[table.filter(like="_limit").isin(names).any(axis=1), "timestamp"].nunique():
        verdict.append(f"In {full:,} of {len(times):,} intervals some limit has no room even without any grant.")
    if unknown := table.loc[table["export_limit"] == UNKNOWN, "timestamp"].nunique():
        verdict.append(f"In {unknown:,} intervals the readings contradict the model, so nothing is granted.")
    title = (
        f"Operating envelopes from {clock_text(times[0], study.timezone)} to {clock_text(times[-1], study.timezone)}"
    )
    results = {"title": title, "limits_pu": [limits.low_pu, limits.high_pu], "rule": rule, "intervals": len(times)}
    page = Page(title, verdict, results | {"forecast_days": found.days, "customers": records(customers)})
    page.headline = [shown_rows("The least room for export", customers, COLUMNS, SHOWN_ROWS)]
    page.sections["Over time"] = [[_over_time(table, way, study.timezone) for way in WAYS]]
    page.sections["Customers"] = [*page.headline, shown_rows("All", customers, COLUMNS, FOLDED_ROWS, folded=True)]
    return page


def _by_customer(table: pd.DataFrame) -> pd.DataFrame:
    figures: dict[str, tuple] = {}
    for way in WAYS:
        figures[f"{way}_kw"], figures[f"least_{way}_kw"] = (f"{way}_kw", "mean"), (f"{way}_kw", "min")
        figures[f"{way}_limit"] = f"{way}_limit", lambda limits: limits.value_counts().index[0]
    return table.groupby(list(table.filter(["bus", "phase"])), sort=False).agg(**figures).reset_index()


def _over_time(table: pd.DataFrame, way: str, timezone: str | None) -> Plot:
    sizes_kw = table.groupby("timestamp", dropna=False)[f"{way}_kw"].agg(most="max", mean="mean", least="min")
    times = sizes_kw.index if sizes_kw.index.tz is None else sizes_kw.index.tz_convert(timezone or "UTC")
    lines = [
        go.Scatter(x=times.tz_localize(None), y=sizes_kw[name], name=name, line={"color": colour, "shape": "hv"})
        for name, colour in zip(sizes_kw, COLOURS, strict=False)
    ]
    return Plot(f"What a flexible customer may {way}", go.Figure(lines).update_yaxes(title="kW", rangemode="tozero"))
