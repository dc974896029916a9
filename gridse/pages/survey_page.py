"""The report of a period: the feeder's page, and the figures that only a period has."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gridse.errors import counted
from gridse.pages.audit_page import finding_blocks
from gridse.pages.charts import COLOURS, titled
from gridse.pages.feeder_page import LOADING_ROOM_PERCENT, View
from gridse.pages.page import Block, Page, Plot, Table, records, shown_rows
from gridse.pages.picture import voltage_axis, with_limits
from gridse.pages.survey_concerns import survey_concerns
from gridse.studies.outline import LOW_VOLTAGE_V
from gridse.studies.survey import Survey
from gridse.studies.time_rules import INTERVAL
from gridse.tables.local_time import clock_text
from gridse.tables.schema import SIGMAS_95, Limits
from gridse.tables.snapshots import Snapshots

SHOWN_ROWS, SHOWN_EVENTS = 10, 50
# A longer period is drawn by its daily extremes.
MOST_POINTS = 2000
VIOLATIONS = {
    "customer": "{node}",
    "kind": "{kind}",
    "hours": "{hours:,g} ({hours_low:,g} to {hours_high:,g})",
    "probability": "{probability:.0%}",
    "worst": "{level} ± {bar}",
    "when": "{when}",
    "of its worst week": "{week_percent:.1f}%",
    "the standard is": "{judged}",
}
LOADING = {
    "line or transformer": "{line}",
    "phase": "{phase}",
    "peak loading": "{loading_percent:.0f} ± {bar:.0f}%",
    "hours overloaded": "{hours:,g} ({hours_low:,g} to {hours_high:,g})",
    "peak [kVA]": "{peak_kva:,.1f}",
    "when": "{when}",
}
UNBALANCE = {
    "bus": "{bus}",
    "peak": "{peak_percent:.2f}%",
    "hours above 2%": "{hours:,g}",
    "of its worst week": "{week_percent:.1f}%",
}
EVENTS = {
    "kind": "{kind}",
    "line": "{line}",
    "bus": "{bus}",
    "from": "{since}",
    "to": "{until}",
    "customers": "{customers:,}",
    "probability": "{probability:.0%}",
    "detail": "{detail}",
}
HOW_TO_READ = (
    "Every ± is a 95% bar. Hours are those estimated, with the sure and the possible ones in brackets. violations.csv "
    "and loading.csv have all rows. A branch named FROM>TO was learned from the readings, and need not be one line of "
    "the real feeder."
)


def survey_page(name: str, readings: Snapshots, found: Survey, limits: Limits, timezone: str | None) -> Page:
    """`name` is the feeder's. The tables that are not shown whole are in the CSV files."""
    _, loading, energy, unbalance, findings = found.tables
    nodes = found.extremes.filter(["vm_min_pu", "vm_max_pu"]).assign(lost_supply=found.extremes["outage_hours"] > 0)
    view = View(found.outline, limits, timezone, nodes, survey_concerns(found, limits))
    by_feeder = loading.groupby("feeder").agg({"peak_kva": "max", "loading_percent": "max", "loss_kwh": "sum"})
    by_feeder = by_feeder.rename(columns={"peak_kva": "phase_peak_kva"} if "phase" in loading else {})
    is_rated = loading["rated_kva"].notna().any()
    all_well = "Every customer's voltage stayed within limits" + (
        ", and no known rating was passed." if is_rated else ". Overloads cannot be told without ratings."
    )
    days, when = _period(pd.DatetimeIndex(found.course.index), timezone)
    page = view.page(name + days, when, all_well, by_feeder, [_loading_map(loading, view)])

    facts = [*_rule_caveats(found, limits), *_facts(found)]
    out_of_limits = [_violation_rows(found, timezone)] if len(found.tables.violations) else []
    loading = loading.assign(bar=SIGMAS_95 * loading["loading_percent_std"], when=_clock(loading["time"], timezone))
    loaded = shown_rows("The most loaded equipment" if is_rated else "The largest flows", loading, LOADING, SHOWN_ROWS)
    page.verdict += facts
    page.headline += [*out_of_limits, loaded]
    page.sections |= {
        "Also worth knowing": list[Block](facts),
        "Outages and switching": [_event_rows(found.events, timezone)] if len(found.events) else [],
        "Voltage": [*out_of_limits, _over_time(found.course, view), _profiles(readings, found, view)],
        "Loading": [loaded],
        "Unbalance": [shown_rows("The unbalance factor", unbalance, UNBALANCE, SHOWN_ROWS)] * bool(len(unbalance)),
        "Energy": [_energy_rows(energy)],
        "The audit": finding_blocks(findings, timezone),
        "How to read this": [HOW_TO_READ],
    }
    page.results |= {
        "limits_pu": [limits.low_pu, limits.high_pu],
        "standard": limits.standard and limits.standard.title,
        "snapshots": len(found.course),
        "events": records(found.events),
        **{key: records(table) for key, table in found.tables._asdict().items()},
    }
    return page


def _period(times: pd.DatetimeIndex, timezone: str | None) -> tuple[str, str]:
    """The days as the end of a title, and the whole span as a sentence."""
    if times.hasnans:
        return "", "One snapshot."
    local = times if times.tz is None else times.tz_convert(timezone or "UTC")
    days = dict.fromkeys(f"{time.day} {time:%B %Y}" for time in local[[0, -1]])
    span = " to ".join(dict.fromkeys(_clock(times[[0, -1]], timezone)))
    return f", {' to '.join(days)}", f"{counted(len(times), 'snapshot')}, {span}."


def _clock(times: pd.Series | pd.Index, timezone: str | None) -> list[str]:
    return [clock_text(time, timezone) for time in times]


def _rule_caveats(found: Survey, limits: Limits) -> Iterator[str]:
    if limits.standard and (found.outline.customers["nominal_v"] > LOW_VOLTAGE_V).any():
        yield f"These are the limits of {limits.standard.title} for low voltage, but some customers are above 1 kV."
    if limits.standard and pd.Timedelta(hours=found.hours) > INTERVAL:
        yield (
            f"The readings are {60 * found.hours:g} minutes apart, so each stands in for a ten-minute mean. Shorter "
            f"excursions can be missed, and this is no proof that {limits.standard.title} is met."
        )
    if limits.standard and limits.standard.allowed_percent and len(found.course) * found.hours < 7 * 24:
        yield f"{limits.standard.title} judges whole weeks. These readings cover less, and are judged as one."


def _facts(found: Survey) -> Iterator[str]:
    _, loading, energy, unbalance, findings = found.tables
    top = loading.iloc[0]
    if pd.isna(top["loading_percent"]):
        yield "No rating is known, so overloads cannot be told and only peak flows are shown. Give them with --ratings."
    else:
        unrated = loading.loc[loading["rated_kva"].isna() & loading["from_bus"].notna(), "line"].nunique()
        yield f"The most loaded is {top['line']}, at {top['loading_percent']:.0f}%." + bool(unrated) * (
            f" No rating is known for {counted(unrated, 'line or transformer')}."
        )
    if (found.events["kind"] == "earlier").any():
        yield "While the feeder was in an earlier state, some branches' flows are unknown, and so is their loading."
    if len(unbalance):
        yield f"The voltage unbalance reaches {unbalance['peak_percent'][0]:.2f}%, at bus {unbalance['bus'][0]}."
    infeeds = loading[loading["from_bus"].isna()]
    if "phase" in infeeds:
        peaks = infeeds.groupby("phase")["peak_kva"].sum()
        yield f"The infeed peaks at {', '.join(f'{kva:,.0f} kVA on phase {phase}' for phase, kva in peaks.items())}."
    infeed_kw, kwh = found.course.loc[found.course["is_sound"], "infeed_kw"], energy.set_index("energy")
    yield (
        f"Power flows back into the source for {(infeed_kw < 0).sum() * found.hours:,g} h, with up to "
        f"{-infeed_kw.min():,.1f} kW."
        if (infeed_kw < 0).any()
        else "Power never flows back into the source."
    )
    losses, unaccounted = (
        f"{kwh.kwh[name]:,.0f} ± {SIGMAS_95 * kwh.kwh_std[name]:,.0f} kWh" for name in kwh.index[-2:]
    )
    yield f"Technical losses are {losses}. " + (
        f"Unaccounted energy is {unaccounted}."
        if pd.notna(kwh.kwh["unaccounted"])
        else "Unaccounted energy cannot be told, since no power meter at the feeder's head was read."
    )
    if found.estimator.is_fit and findings.empty:
        yield "The audit found no lasting fault."


def _loading_map(loading: pd.DataFrame, view: View) -> Plot:
    fed = loading.groupby("to_bus")[["loading_percent", "peak_kva"]].max()
    hover = {"fed with": (fed["peak_kva"], "{:,.1f} kVA"), "at a loading of": (fed["loading_percent"], "{:.0f}%")}
    if fed["loading_percent"].isna().all():
        return view.picture.map("Peak flow into each bus [kVA]", fed["peak_kva"].sort_values(), hover, "Blues")
    title = "Loading: room in what feeds each bus [% of its rating]"
    return view.room_map(title, 100 - fed["loading_percent"], hover, LOADING_ROOM_PERCENT)


def _violation_rows(found: Survey, timezone: str | None) -> Table:
    table, level = found.tables.violations, found.outline.level
    table = table.assign(
        level=list(map(level, table["vm_pu"], table["bus"])),
        bar=list(map(level, SIGMAS_95 * table["vm_pu_std"], table["bus"])),
        when=_clock(table["time"], timezone),
    )
    if "breaks_standard" in table:
        table["judged"] = np.where(table["breaks_standard"], "broken", "met")
    return shown_rows("Customers out of limits, the longest first", table, VIOLATIONS, SHOWN_ROWS)


def _event_rows(events: pd.DataFrame, timezone: str | None) -> Table:
    until = np.where(events["end"].isna(), "the end", _clock(events["end"], timezone))
    dated = events.assign(since=_clock(events["start"], timezone), until=until)
    return shown_rows("Each from its first snapshot to its last", dated, EVENTS, SHOWN_EVENTS)


def _profiles(readings: Snapshots, found: Survey, view: View) -> list[Plot]:
    sound, plots = found.course.reset_index(drop=True).query("is_sound").dropna(), []
    for word, rows in (("highest", sound["vm_max_pu"].nlargest(1)), ("lowest", sound["vm_min_pu"].nsmallest(1))):
        for row in rows.index:
            states = found.estimator.assess(readings.rows(np.array([row]))).states()
            title = f"Along the feeder at its {word}, {clock_text(readings.timestamps[row], view.timezone)}"
            plots.append(view.profile(title, states["vm_pu"].where(states["energised"] >= 0.5).to_numpy()))
    return plots


def _energy_rows(energy: pd.DataFrame) -> Table:
    columns = {"energy": "{energy}", "kWh": "{kwh:,.0f}", "95% bar": "± {bar:,.0f}"}
    return shown_rows("Over the snapshots that were read", energy.assign(bar=SIGMAS_95 * energy["kwh_std"]), columns, 9)


def _over_time(course: pd.DataFrame, view: View) -> list[Plot]:
    if course.index.hasnans:
        return []
    timezone, base_v = view.timezone, view.outline.base_v
    table, clock = course.assign(least_kw=course["infeed_kw"]).dropna(), None
    if pd.DatetimeIndex(table.index).tz is not None:
        table, clock = table.tz_convert(timezone or "UTC").tz_localize(None), f"time [{timezone or 'UTC'}]"
    if len(table) > MOST_POINTS:
        table = table.resample("D").agg({"vm_min_pu": "min", "vm_max_pu": "max", "least_kw": "min", "infeed_kw": "max"})
    voltages, infeed, vm_pu = go.Figure(), go.Figure(), table[["vm_min_pu", "vm_max_pu"]].to_numpy()
    table[["vm_min_pu", "vm_max_pu"]] *= base_v or 1
    for figure, names in ((voltages, ("vm_min_pu", "vm_max_pu")), (infeed, ("least_kw", "infeed_kw"))):
        for name, word, colour in zip(names, ("lowest", "highest"), (COLOURS[5], COLOURS[0]), strict=False):
            if figure is voltages or word == "highest" or len(table) < len(course):
                figure.add_scatter(x=table.index, y=table[name], name=word, line={"color": colour, "width": 1})
    with_limits(voltages, view.limits, vm_pu, base_v)
    return [
        Plot("The customers' voltages over time", titled(voltages, clock, voltage_axis(base_v))),
        Plot("The infeed over time", titled(infeed, clock, "power [kW]")),
    ]
