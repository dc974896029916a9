"""The report of a feeder over a period. It opens with what needs attention."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gridse.model.faults import fault_sentences
from gridse.pages.audit_page import finding_blocks
from gridse.pages.charts import COLOURS, titled
from gridse.pages.page import Page, Plot, Table, records, shown_rows
from gridse.pages.picture import Picture, by_bus, with_limits
from gridse.studies.survey import Survey
from gridse.studies.unbalance import UNBALANCE_LIMIT
from gridse.tables.local_time import clock_text
from gridse.tables.schema import SIGMAS_95, Limits, Node
from gridse.tables.snapshots import Snapshots

SHOWN_ROWS = 10
# A longer period is drawn by its daily extremes.
MOST_POINTS = 2000
VIOLATIONS = {
    "customer": "{node}",
    "kind": "{kind}",
    "hours": "{hours:,g} ({hours_low:,g} to {hours_high:,g})",
    "probability": "{probability:.0%}",
    "worst [V]": "{volts:.1f} ± {volts_bar:.1f}",
    "worst [pu]": "{vm_pu:.4f} ± {bar:.4f}",
    "when": "{when}",
}
LOADING = {
    "line or transformer": "{line}",
    "phase": "{phase}",
    "peak loading": "{loading_percent:.0f} ± {bar:.0f}%",
    "hours overloaded": "{hours:,g} ({hours_low:,g} to {hours_high:,g})",
    "peak [kVA]": "{peak_kva:,.1f}",
    "when": "{when}",
}
UNBALANCE = {"bus": "{bus}", "peak": "{peak_percent:.2f}%", "hours above 2%": "{hours:,g}"}


def survey_page(title: str, readings: Snapshots, found: Survey, limits: Limits, timezone: str | None) -> Page:
    """The tables that are not shown whole are in the CSV files."""
    violations, loading, energy, unbalance, findings = found.tables
    results = {"title": title, "limits_pu": [limits.low_pu, limits.high_pu], "snapshots": len(found.course)}
    page = Page(title, list(_attention(found, limits, timezone)), results)
    page.results |= {name: records(table) for name, table in found.tables._asdict().items()}
    violations, loading = (
        table.assign(when=[clock_text(time, timezone) for time in table["time"]]) for table in (violations, loading)
    )
    bars = violations.assign(bar=SIGMAS_95 * violations["vm_pu_std"], volts_bar=SIGMAS_95 * violations["volts_std"])
    out_of_limits = [shown_rows("Customers out of limits", bars, VIOLATIONS, SHOWN_ROWS)] * bool(len(violations))
    name = "The most loaded equipment" if loading["rated_kva"].notna().any() else "The largest flows"
    loaded = shown_rows(name, loading.assign(bar=SIGMAS_95 * loading["loading_percent_std"]), LOADING, SHOWN_ROWS)
    page.headline = [*out_of_limits, loaded]

    estimator = found.estimator
    picture, sound = Picture(estimator), found.course[found.course["is_sound"]]
    low, high = (by_bus(estimator.nodes, found.extremes[f"vm_{how}_pu"].to_numpy(), how) for how in ("min", "max"))
    fed = loading.groupby("to_bus")[["loading_percent", "peak_kva"]].max()
    hover = {
        "lowest": (low, "{:.4f} pu"),
        "highest": (high, "{:.4f} pu"),
        "out of limits": (violations.groupby("bus")["hours"].max(), "{:,g} h"),
        "fed with": (fed["peak_kva"], "{:,.1f} kVA"),
        "at a loading of": (fed["loading_percent"], "{:.0f}%"),
    }
    worst = high.where(high - limits.high_pu > limits.low_pu - low, low)
    beyond_pu = max(worst.max() - limits.high_pu, limits.low_pu - worst.min(), 0)
    scale_pu = limits.low_pu - beyond_pu, limits.high_pu + beyond_pu
    maps = [
        picture.map("The voltage nearest to a limit [pu]", worst, hover, "RdYlBu_r", limits=scale_pu),
        picture.map("Peak loading of what feeds each bus [%]", fed["loading_percent"], hover, "YlOrRd", limits=(0, 120))
        if fed["loading_percent"].notna().any()
        else picture.map("Peak flow into each bus [kVA]", fed["peak_kva"], hover, "YlOrRd"),
    ]
    profiles = []
    for word, row in (("highest", sound["vm_max_pu"].argmax()), ("lowest", sound["vm_min_pu"].argmin())):
        snapshot = readings.rows(np.flatnonzero(found.course["is_sound"])[[row]])
        vm_pu = estimator.assess(snapshot).estimate.vm_pu[0]
        when = clock_text(sound.index[row], timezone)
        profiles.append(picture.profile(f"Voltage along the feeder at its {word}, {when}", vm_pu, limits))
    page.sections = {
        "The feeder": [maps],
        "Voltage": [*out_of_limits, profiles, _over_time(found.course, limits, timezone)],
        "Loading": [loaded],
        "Unbalance": [shown_rows("The unbalance factor", unbalance, UNBALANCE, SHOWN_ROWS)] * bool(len(unbalance)),
        "Energy": [_energy_rows(energy)],
        "The audit": finding_blocks(findings, timezone),
        "How to read this": [
            "Every ± is a 95% bar. Hours are those estimated, with the sure and the possible ones in brackets. "
            "violations.csv and loading.csv have all rows. A branch named FROM>TO was learned from the readings, and "
            "need not be one line of the real feeder."
        ],
    }
    return page


def _attention(found: Survey, limits: Limits, timezone: str | None) -> Iterator[str]:
    violations, loading, energy, unbalance, _ = found.tables
    yield from found.estimator.learned.misfit_warnings()
    if suspect := int((~found.course["is_sound"]).sum()):
        yield (
            f"For {suspect * found.hours:,g} h, in {suspect:,} of {len(found.course):,} snapshots, the readings "
            "contradict the model and the state is unknown. Those count as possible violations and overloads."
        )
    if len(cut := found.outages):
        yield f"{cut['bus'].nunique():,} customers were without supply, for up to {cut['outage_hours'].max():,g} h."
    for kind, side in (("overvoltage", f"above {limits.high_pu:g}"), ("undervoltage", f"below {limits.low_pu:g}")):
        if (some := violations[violations["kind"] == kind]).empty:
            continue
        worst, likely = some.iloc[0], some.loc[some["hours"] > 0, "bus"].nunique()
        level = f"{worst['volts']:.1f} V" if pd.notna(worst["volts"]) else f"{worst['vm_pu']:.4f} pu"
        more = f", and possibly {unsure:,} more" if (unsure := some["bus"].nunique() - likely) else ""
        yield (
            f"{likely:,} customer{'s' * (likely != 1)} went {side} pu{more}. The worst is bus "
            f"{Node(worst['bus'], worst.get('phase'))}, which was beyond the limit for {worst['hours']:,g} h and "
            f"reached {level}."
        )
    if violations.empty:
        yield f"No customer left {limits.low_pu:g} to {limits.high_pu:g} pu."
    top = loading.iloc[0]
    if pd.isna(top["loading_percent"]):
        yield "No rating is known, so overloads cannot be told and only peak flows are shown. Give them with --ratings."
    else:
        count, unrated = (
            loading.loc[loading["hours"] > 0, "line"].nunique(),
            loading["rated_kva"].isna() & loading["from_bus"].notna(),
        )
        yield (
            f"{count or 'None'} of the lines and transformers went over their rating. The most loaded is "
            f"{top['line']}, at {top['loading_percent']:.0f}%."
            + f" No rating is known for {loading.loc[unrated, 'line'].nunique():,} of them."
            * bool(unrated.any())
        )
    if len(unbalance):
        yield (
            f"The voltage unbalance reaches {unbalance['peak_percent'][0]:.2f}% at bus {unbalance['bus'][0]}, and is "
            f"above {UNBALANCE_LIMIT:.0%} there for {unbalance['hours'][0]:,g} h."
        )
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
    if found.estimator.is_fit:
        yield from fault_sentences(found.estimator.learned.faults, timezone) or ["The audit found no lasting fault."]


def _energy_rows(energy: pd.DataFrame) -> Table:
    columns = {"energy": "{energy}", "kWh": "{kwh:,.0f}", "95% bar": "± {bar:,.0f}"}
    return shown_rows("Over the snapshots that were read", energy.assign(bar=SIGMAS_95 * energy["kwh_std"]), columns, 9)


def _over_time(course: pd.DataFrame, limits: Limits, timezone: str | None) -> list[Plot]:
    if course.index.hasnans:
        return []
    table, clock = course.assign(least_kw=course["infeed_kw"]).dropna(), None
    if pd.DatetimeIndex(table.index).tz is not None:
        table, clock = table.tz_convert(timezone or "UTC").tz_localize(None), f"time [{timezone or 'UTC'}]"
    if len(table) > MOST_POINTS:
        table = table.resample("D").agg({"vm_min_pu": "min", "vm_max_pu": "max", "least_kw": "min", "infeed_kw": "max"})
    voltages, infeed = go.Figure(), go.Figure()
    for figure, names in ((voltages, ("vm_min_pu", "vm_max_pu")), (infeed, ("least_kw", "infeed_kw"))):
        for name, word, colour in zip(names, ("lowest", "highest"), COLOURS, strict=False):
            if figure is voltages or word == "highest" or len(table) < len(course):
                figure.add_scatter(x=table.index, y=table[name], name=word, line={"color": colour, "width": 1})
    with_limits(voltages, limits, table[["vm_min_pu", "vm_max_pu"]].to_numpy())
    return [
        Plot("The customers' voltages over time", titled(voltages, clock, "voltage [pu]")),
        Plot("The infeed over time", titled(infeed, clock, "power [kW]")),
    ]
