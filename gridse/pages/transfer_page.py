"""The report of a transfer that has not been made yet."""

import json

import numpy as np

from gridse.pages.page import Page, shown_rows
from gridse.studies.transfer import Transfer
from gridse.tables.places import node_table
from gridse.tables.schema import SIGMAS_95, Limits

SHOWN_ROWS = 10
VOLTAGES = {
    "bus": "{node}",
    "lowest before [pu]": "{low_before:.4f}",
    "lowest after": "{low:.4f} ± {bar:.4f}",
    "highest after": "{high:.4f}",
}
LOADINGS = {
    "line": "{line}",
    "peak before [A]": "{peak_a_before:,.0f}",
    "peak after": "{peak_a_after:,.0f}",
    "loading after": "{loading_percent_after:.0f}%",
}


def transfer_page(title: str, transfer: Transfer, limits: Limits) -> Page:
    """The lowest voltages and the highest loadings."""
    after, is_live = transfer.after.estimate, transfer.after.situation.energised[0] > 0.5
    lowest = after.vm_pu.argmin(axis=0), np.arange(len(is_live))
    voltages = node_table(transfer.after.nodes).assign(
        low_before=transfer.before.estimate.vm_pu.min(axis=0),
        low=after.vm_pu[lowest],
        bar=SIGMAS_95 * after.vm_pu_std[lowest],
        high=after.vm_pu.max(axis=0),
    )
    dead, voltages = voltages["bus"][~is_live].unique(), voltages[is_live].sort_values("low")
    outside = voltages["bus"][limits.violated(voltages["low"]) | limits.violated(voltages["high"])].nunique()
    overloaded = transfer.loading["line"][transfer.loading["loading_percent_after"] > 100].nunique()
    verdict = [
        f"After the switching, voltages lie from {voltages['low'].min():.4f} to {voltages['high'].max():.4f} pu, and "
        f"{outside:,} buses leave {limits.low_pu:g} to {limits.high_pu:g} pu.",
        f"{overloaded:,} branches are overloaded, and {len(dead):,} buses lose their supply.",
    ]
    tables = [
        shown_rows("Lowest voltages", voltages, VOLTAGES, SHOWN_ROWS),
        shown_rows("Highest loadings", transfer.loading, LOADINGS, SHOWN_ROWS),
    ]
    records = {
        name: json.loads(table.to_json(orient="records"))
        for name, table in (("voltages", voltages), ("loading", transfer.loading))
    }
    return Page(title, verdict, records | {"dead_buses": list(dead)}, tables, {"After the switching": [*tables]})
