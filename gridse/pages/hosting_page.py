"""The report of the hosting capacity."""

from html import escape

import numpy as np
import plotly.graph_objects as go

from gridse.estimator import Estimator
from gridse.pages.charts import COLOURS
from gridse.pages.page import Page, Plot, records, shown_rows
from gridse.pages.picture import Picture
from gridse.studies.applications import ANSWERS
from gridse.studies.hosting import Hosting
from gridse.tables.schema import Limits

SHOWN_ROWS, FOLDED_ROWS = 10, 2000
COLUMNS = {
    "customer": "{node}",
    "PV [kW]": "{pv_kw:,.1f} ({pv_kw_low:,.1f} to {pv_kw_high:,.1f})",
    "PV is limited by": "{limit}",
    "load [kW]": "{load_kw:,.1f} ({load_kw_low:,.1f} to {load_kw_high:,.1f})",
    "load is limited by": "{load_limit}",
}
QUEUE_COLUMNS = {
    "customer": "{bus}",
    "phase": "{phase}",
    "fits": "{fits}",
    "PV that surely fits [kW]": "{fit_pv_kw:,.1f} of {pv_kw:,.1f}",
    "load that surely fits [kW]": "{fit_load_kw:,.1f} of {load_kw:,.1f}",
    "limited by": "{limit}",
}


def hosting_page(title: str, estimator: Estimator, found: Hosting, limits: Limits) -> Page:
    """The customers with the least room come first."""
    table, (by_day, always) = found.table.sort_values("pv_kw", kind="stable"), found.snapshots
    verdict = estimator.learned.misfit_warnings() + [
        f"The middle customer can add {table[name].median():,.1f} kW of {word}. The least is {table[name].min():,.1f} "
        f"kW, at bus {table['bus'][table[name].idxmin()]}, and the most is {table[name].max():,.1f} kW."
        for word, name in (("PV", "pv_kw"), ("load", "load_kw"))
    ]
    verdict.append(
        f"Each figure is for that customer alone, within {limits.low_pu:g} to {limits.high_pu:g} pu, in {by_day:,} "
        f"daytime snapshots for PV and {always:,} snapshots for load. They cannot be added up."
    )
    verdict += ["No rating is known, so only voltage limits them. Give ratings with --ratings."] * (
        not found.has_ratings
    )
    verdict += ["Some limit is passed already; `gridse report` lists where."] * found.is_violated
    if found.unknown:
        verdict.append(f"{found.unknown:,} snapshots contradict the model. They count with their wide bars.")
    results = {
        "title": title,
        "limits_pu": [limits.low_pu, limits.high_pu],
        "snapshots": always,
        "daytime_snapshots": by_day,
    }
    page = Page(title, verdict, results | {"hosting": records(found.table)})
    page.headline = [least_room := shown_rows("The least room for PV, with 95% bounds", table, COLUMNS, SHOWN_ROWS)]
    if (queue := found.applications) is not None:
        yes, unsure, no = queue["fits"].value_counts().reindex(ANSWERS, fill_value=0)
        verdict.insert(
            0, f"The applications, each on top of those accepted before: {yes:,} yes, {unsure:,} unsure and {no:,} no."
        )
        page.results["applications"] = records(queue)
        page.headline = [shown_rows("Applications", queue, QUEUE_COLUMNS, SHOWN_ROWS)]
        page.sections["The queue"] = [shown_rows("Applications", queue, QUEUE_COLUMNS, FOLDED_ROWS)]

    picture, maps, along = Picture(estimator), [], []
    for word, name, limit in (("PV", "pv_kw", "limit"), ("Load", "load_kw", "load_limit")):
        least = table.sort_values(name, kind="stable").drop_duplicates("bus").set_index("bus")
        hover = {
            word: (least[name], "{:,.1f} kW"),
            "at least": (least[f"{name}_low"], "{:,.1f} kW"),
            "at most": (least[f"{name}_high"], "{:,.1f} kW"),
            "limited by": (least[limit].map(escape), "{}"),
        }
        scale = float(least[name].min()), float(least[name].quantile(0.9))
        maps.append(picture.map(f"{word} that each customer can add [kW]", least[name], hover, "Viridis", limits=scale))
        kw, low, high = (least[name + ending].to_numpy(np.float32) for ending in ("", "_low", "_high"))
        bars = {"array": high - kw, "arrayminus": kw - low, "thickness": 0.5, "width": 0, "visible": len(kw) < 300}
        dots = go.Scatter(x=picture.distances(least.index), y=kw, error_y=bars, hovertext=least.index.map(escape))
        figure = go.Figure(dots.update(mode="markers", marker={"color": COLOURS[0], "size": 5})).update_yaxes(
            type="log"
        )
        along.append(Plot(f"{word} capacity along the feeder", picture.along(figure, "kW")))
    page.sections["The feeder"] = [maps, along]
    page.sections["Customers"] = [least_room, shown_rows("All customers", table, COLUMNS, FOLDED_ROWS, folded=True)]
    return page
