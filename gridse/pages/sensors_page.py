"""The report of where the next live meters should go."""

import numpy as np

from gridse.errors import listing
from gridse.estimator import Estimator
from gridse.pages.page import Page, records, shown_rows
from gridse.pages.picture import Picture, by_bus
from gridse.studies.sensors import MOST_COUNT, Placement
from gridse.tables.schema import SIGMAS_95

SENSORS = {"rank": "{rank}", "bus": "{bus}", "narrows the bars by": "{gain_percent:.1f}%", "to [pu]": "± {bar:.4f}"}
PARTS = {"around bus": "{node}", "customers": "{customers:,}", "now [pu]": "± {now:.4f}", "after [pu]": "± {after:.4f}"}


def sensors_page(title: str, estimator: Estimator, found: Placement) -> Page:
    """The meters in order, and the feeder before and after them."""
    table, parts = found.table, found.poorly_seen
    before, after = SIGMAS_95 * table["vm_pu_std_before"].iloc[0], SIGMAS_95 * table["vm_pu_std"].iloc[-1]
    others = f" and bus {listing(found.live, 5)}" if found.live else " alone"
    verdict = [
        f"With the feeder's head{others} live, a voltage near its limit is known to "
        f"± {before:.4f} pu (95%). These {len(table)} meters would narrow that to ± {after:.4f} pu.",
        f"It is now seen worst around bus {parts['bus'][0]}, to ± {SIGMAS_95 * parts['vm_pu_std_now'][0]:.4f} pu.",
    ]
    results = {"title": title, "live": found.live, "sensors": records(table), "poorly_seen": records(parts)}
    page = Page(title, verdict, results)
    bars = parts.assign(now=SIGMAS_95 * parts["vm_pu_std_now"], after=SIGMAS_95 * parts["vm_pu_std_after"])
    page.headline = [
        shown_rows("The next live meters", table.assign(bar=SIGMAS_95 * table["vm_pu_std"]), SENSORS, MOST_COUNT),
        shown_rows("The parts that are poorly seen now", bars, PARTS, len(bars)),
    ]
    now, then = (
        by_bus(estimator.nodes, SIGMAS_95 * found.seen[f"vm_pu_std_{when}"].to_numpy()) for when in ("now", "after")
    )
    hover = {"95% bar now": (now, "± {:.4f} pu"), "after": (then, "± {:.4f} pu")}
    picture, scale = Picture(estimator), (0.0, float(np.quantile(now, 0.98)))
    maps = [
        picture.map("The voltage's 95% bar now [pu]", now, hover, "YlOrRd", marked=found.live, limits=scale),
        picture.map(
            "With the ringed meters live", then, hover, "YlOrRd", marked=[*found.live, *table["bus"]], limits=scale
        ),
    ]
    page.sections = {"The feeder": [maps], "Meters": [*page.headline]}
    return page
