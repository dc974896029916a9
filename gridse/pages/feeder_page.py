"""The page for those who decide, over a period or live: what to do, each feeder's figures, and the drawings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape

import numpy as np
import pandas as pd

from gridse.pages.actions import actions
from gridse.pages.page import Action, Page, Plot, Table, Urgency, records, shown_rows
from gridse.pages.picture import Picture
from gridse.studies.outline import Outline, level
from gridse.tables.schema import Limits

# A scale of room left runs from a quarter of its span beyond the limit. It is red only beyond the limit, amber just
# inside it, and green from there on; the lightness falls at the limit too, for those who confuse red and green.
ROOM_COLOURS = ((0, "#6e0f0a"), (0.25, "#d7301f"), (0.25, "#fdc04e"), (0.4, "#cfe8d5"), (1, "#1b8a78"))
VOLTAGE_ROOM_PERCENT, LOADING_ROOM_PERCENT = (-1.5, 4.5), (-30.0, 90.0)
SUBSTATION = "(at the source)"
SHOWN_FEEDERS = 30
FEEDERS = {
    "feeder": "{feeder}",
    "state": "{state}",
    "customers": "{customers:,}",
    "lowest": "{lowest}",
    "highest": "{highest}",
    "out of limits": "{out_of_limits:,}",
    "lost supply": "{without_supply:,.0f}",
    "load [kW]": "{load_kw:,.1f}",
    "peak [kVA]": "{peak_kva:,.0f}",
    "peak of a phase [kVA]": "{phase_peak_kva:,.0f}",
    "most loaded": "{loading_percent:.0f}%",
    "losses [kWh]": "{loss_kwh:,.0f}",
}


@dataclass(frozen=True)
class View:
    """What is known of one model's feeders, over a period or in one snapshot."""

    outline: Outline
    limits: Limits
    timezone: str | None
    nodes: pd.DataFrame
    """In the model's order: `vm_min_pu` and `vm_max_pu`, which are NaN without supply, and whether it `lost_supply`."""
    concerns: pd.DataFrame
    """As `ranked` and then `located` give them."""

    @cached_property
    def picture(self) -> Picture:
        """The drawing that all maps share."""
        return Picture(self.outline.estimator)

    def page(self, subject: str, when: str, all_well: str, more: pd.DataFrame, drawings: list[Plot]) -> Page:
        """`all_well` is the reason that nothing needs doing, should that be so. `more` has columns by feeder."""
        title = f"Grid condition: {subject}"
        todo = actions(self.concerns, self.outline, self.timezone)
        todo = todo or [Action(Urgency.fine, "Nothing needs doing.", all_well)]
        feeders = self._feeders().join(more, on="feeder")
        results = {
            "title": title,
            "actions": [one._asdict() | {"urgency": one.urgency.name} for one in todo],
            "feeders": records(feeders.drop(columns=["lowest", "highest"])),
        }
        page = Page(title, list(map(str, todo)), results, subtitle=f"{when} {self._band()}", actions=todo)
        page.headline = [self._feeder_rows(feeders)]
        page.sections["Where"] = [
            [self._voltage_map(), *drawings],
            "Red is beyond a limit, amber is close to one, and green is clear of it. The square is the source. A cross "
            "is a customer without supply, and a ring marks a place that is named above.",
            *page.headline,
        ]
        return page

    def profile(self, title: str, vm_pu: np.ndarray) -> Plot:
        """The nodes' voltages against their distance from the source."""
        return self.picture.profile(title, vm_pu, self.limits, self.outline.base_v)

    def room_map(self, title: str, room: pd.Series, hover: Mapping, span: tuple[float, float], **marks: list) -> Plot:
        """Coloured by the `room` that each bus has left, with the least on top."""
        return self.picture.map(title, room.sort_values(ascending=False), hover, ROOM_COLOURS, limits=span, **marks)

    def _band(self) -> str:
        band = " to ".join(level(limit, self.outline.base_v) for limit in (self.limits.low_pu, self.limits.high_pu))
        return f"Limits: {band}" + (f", under {self.limits.standard.title}." if self.limits.standard else ".")

    def _voltage_map(self) -> Plot:
        """Of the customers alone, since the limits are theirs; a source may well run above them."""
        by_bus = self.outline.customers.join(self.nodes).groupby("bus", sort=False)
        low_pu, high_pu = by_bus["vm_min_pu"].min(), by_bus["vm_max_pu"].max()
        # A customer who had supply for part of a period keeps the colour of that part.
        is_cut = by_bus["lost_supply"].any() & low_pu.isna()
        room = 100 * np.minimum(low_pu - self.limits.low_pu, self.limits.high_pu - high_pu)
        hover = {
            word: (pd.Series({bus: self.outline.level(one, bus) for bus, one in vm_pu.items()}), "{}")
            for word, vm_pu in (("lowest", low_pu), ("highest", high_pu))
        }
        hover["feeder"] = by_bus["feeder"].first().map(escape, na_action="ignore"), "{}"
        return self.room_map(
            "Customers' voltage: room to a limit [% of nominal]",
            room,
            hover,
            VOLTAGE_ROOM_PERCENT,
            marked=self.concerns.drop_duplicates(["kind", "feeder"])["drawn_at"].dropna().tolist(),
            crossed=is_cut.index[is_cut].tolist(),
        )

    def _feeders(self) -> pd.DataFrame:
        """A row for each feeder with customers, the most pressing first."""
        customers, rows = self.outline.customers.join(self.nodes).fillna({"feeder": SUBSTATION}), []
        urgencies = self.concerns["urgency"].groupby(self.concerns["feeder"].fillna(SUBSTATION)).min()
        # What is on no one feeder, such as stale readings or the substation's overload, bears on them all.
        at_best = Urgency.watch if SUBSTATION in urgencies else Urgency.fine
        for feeder, own in customers.groupby("feeder"):
            is_out = (own["vm_min_pu"] < self.limits.low_pu) | (own["vm_max_pu"] > self.limits.high_pu)
            urgency = Urgency(min(urgencies.get(feeder, at_best), at_best))
            row = {
                "feeder": feeder,
                "state": urgency.name,
                "customers": own["bus"].nunique(),
                "out_of_limits": own.loc[is_out, "bus"].nunique(),
                "without_supply": own.loc[own["lost_supply"], "bus"].nunique(),
            }
            for word, name, sign in (("lowest", "vm_min_pu", 1), ("highest", "vm_max_pu", -1)):
                worst = own.loc[(sign * own[name]).fillna(np.inf).idxmin()]
                row[name] = worst[name]
                row[word] = self.outline.level(worst[name], worst["bus"]) if pd.notna(worst[name]) else None
            rows.append(row)
        return pd.DataFrame(sorted(rows, key=lambda row: Urgency[row["state"]]))

    def _feeder_rows(self, feeders: pd.DataFrame) -> Table:
        shown = feeders if feeders["without_supply"].any() else feeders.drop(columns="without_supply")
        return shown_rows("By feeder, each named after its first line", shown, FEEDERS, SHOWN_FEEDERS)
