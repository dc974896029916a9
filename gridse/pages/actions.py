"""What to do, in order of urgency, from a table of concerns.

A concern is a live alarm, or its like over a period. The table has the alarms' columns `kind`, `bus`, `phase`, `line`,
`since`, `value`, `limit`, `probability` and `detail`; an outage's value is its number of customers. A period adds
`until`, `hours`, the `time` of the worst value, and an `urgency` wherever a rule of its own has settled that.
"""

from typing import Any

import numpy as np
import pandas as pd

from gridse.errors import counted
from gridse.pages.page import Action, Urgency
from gridse.studies.outline import Outline
from gridse.tables.local_time import clock_text
from gridse.tables.schema import Limits

# Each kind's usual urgency, and what it asks for. Within one urgency, they come in this order.
KINDS = {
    "outage": (Urgency.urgent, "Restore the supply"),
    "stale": (Urgency.urgent, "Find out why no readings arrive"),
    "misfit": (Urgency.urgent, "Train the model again before relying on this page"),
    "unknown": (Urgency.soon, "Check the meters and the model"),
    "overload": (Urgency.urgent, "Relieve the overload"),
    "overvoltage": (Urgency.soon, "Lower the voltage"),
    "undervoltage": (Urgency.soon, "Raise the voltage"),
    "past outage": (Urgency.soon, "Find the cause of the outage"),
    "changed": (Urgency.soon, "Confirm the change of the network, and train the model again"),
    "unbalance": (Urgency.soon, "Balance the phases"),
    "unmetered": (Urgency.soon, "Look for load without a meter"),
    "silent": (Urgency.soon, "Check the meters' communication"),
    "meter": (Urgency.soon, "Check the metering"),
    "switching": (Urgency.watch, "Confirm that the switching was planned"),
    "waiting": (Urgency.watch, "Send readings"),
}
# The kinds with a value and a limit: what is counted, how it is wrong, and what to watch while no action is due.
MEASURED = {
    "overvoltage": ("customer", "above the limit", "the high voltage"),
    "undervoltage": ("customer", "below the limit", "the low voltage"),
    "overload": ("line or transformer", "over the rating", "the loading"),
    "unbalance": ("bus", "above the limit", "the unbalance"),
}
COLUMNS = ["kind", "bus", "phase", "line", "since", "until", "time", "value", "limit", "hours", "probability", "detail"]
# Without a standard, a voltage is urgent from so far beyond the band: about midway between the distances from ANSI
# C84.1's Range A to its Range B, above and below.
FAR_PU = 0.02
MOST_ACTIONS = 8


def ranked(concerns: pd.DataFrame, limits: Limits) -> pd.DataFrame:
    """With every column and an `urgency` and `is_unsure` for each row, the most pressing first."""
    table = concerns.reset_index(drop=True).reindex(columns=[*COLUMNS, "urgency"])
    kind, value = table["kind"], table["value"].astype(float)
    lowest_pu, highest_pu = limits.outer_pu if limits.standard else (limits.low_pu - FAR_PU, limits.high_pu + FAR_PU)
    is_far = kind.isin(["overvoltage", "undervoltage"]) & ((value < lowest_pu) | (value > highest_pu))
    usual = kind.map({name: urgency for name, (urgency, _) in KINDS.items()}).astype(float).fillna(Urgency.soon)
    urgency = table["urgency"].astype(float).fillna(usual.mask(is_far, Urgency.urgent))
    # A limit that was passed for no hours was passed only in snapshots that contradict the model.
    table["is_unsure"] = (table["probability"].astype(float) < 0.5) | (table["hours"] == 0)
    table["urgency"] = urgency.mask(table["is_unsure"], Urgency.watch).astype(int)
    order = kind.map({name: number for number, name in enumerate(KINDS)}).astype(float)
    beyond = (value - table["limit"].astype(float).fillna(0)).abs().fillna(0)
    weight = beyond.mask(table["is_unsure"], table["probability"].astype(float))
    return table.iloc[np.lexsort([-weight, table["is_unsure"], order, table["urgency"]])]


def actions(concerns: pd.DataFrame, outline: Outline, timezone: str | None) -> list[Action]:
    """One for each kind and feeder of some concerns that are `ranked` and `located`."""
    found, has_several = [], outline.customers["feeder"].nunique() > 1
    for (kind, feeder), rows in concerns.groupby(["kind", "feeder"], sort=False, dropna=False):
        urgency, todo = Urgency(rows["urgency"].iloc[0]), KINDS.get(kind, (None, f"Look into the {kind} alarm"))[1]
        if kind in MEASURED and urgency == Urgency.watch:
            todo = f"Keep an eye on {MEASURED[kind][2]}"
        why = _measured(rows, outline, timezone) if kind in MEASURED else _event(rows, timezone)
        found.append(Action(urgency, todo + f" on feeder {feeder}" * (has_several and pd.notna(feeder)) + ".", why))
    if len(rest := found[MOST_ACTIONS:]) > 1:
        return [*found[:MOST_ACTIONS], Action(rest[0].urgency, f"And {len(rest):,} more,", "in the tables below.")]
    return found


def located(concerns: pd.DataFrame, outline: Outline) -> pd.DataFrame:
    """With each row's `feeder`, and the bus that it is `drawn_at`, which for a line is its far end."""
    buses = concerns["bus"].astype(object).where(concerns["bus"].notna(), concerns["line"].map(outline.fed_bus))
    return concerns.assign(drawn_at=buses, feeder=buses.map(outline.feeder).astype(object))


def place(row: Any) -> str:
    """Where a concern is, in words."""
    names = [f"{word}{row[name]}" for word, name in (("", "line"), ("bus ", "bus")) if pd.notna(row[name])]
    return "".join(names[:1]) + f" (phase {row['phase']})" * pd.notna(row["phase"])


def amount(row: Any, column: str, outline: Outline) -> str:
    """A concern's `value` or `limit` with its unit."""
    if row["kind"] in ("overvoltage", "undervoltage"):
        return outline.level(row[column], row["bus"])
    return f"{row[column]:.{int(row['kind'] == 'unbalance')}f}%"


def _measured(rows: pd.DataFrame, outline: Outline, timezone: str | None) -> str:
    worst, (noun, wrong, _) = rows.iloc[0], MEASURED[rows["kind"].iloc[0]]
    names = rows["line" if worst["kind"] == "overload" else "bus"]
    if noun == "customer" and not names.isin(outline.customers["bus"]).all():
        noun = "bus"
    likely = names[~rows["is_unsure"]].nunique()
    unsure = names.nunique() - likely
    extent = f"{counted(likely, noun)} {wrong}" if likely else f"{counted(unsure, noun)} possibly {wrong}"
    extent += f", and possibly {unsure:,} more" * bool(likely and unsure)
    figure = f"{place(worst)} at {amount(worst, 'value', outline)}"
    figure += f" against {amount(worst, 'limit', outline)}" * (worst["kind"] != "overload")
    if pd.notna(worst["time"]):
        figure += f", on {clock_text(worst['time'], timezone)}"
    if pd.notna(worst["since"]):
        figure += f", since {clock_text(worst['since'], timezone)}"
    if worst["hours"] > 0:
        figure += f"; {round(worst['hours'], 1):,g} h beyond the limit in all"
    if worst["is_unsure"]:
        figure += f"; {worst['probability']:.0%} likely beyond the limit"
    # A live alarm's own sentence would only repeat its figures.
    detail = f" {worst['detail']}" if pd.notna(worst["detail"]) and pd.isna(worst["since"]) else ""
    return f"{extent}. {'Worst: ' if len(rows) > 1 else 'It is '}{figure}.{detail}"


def _event(rows: pd.DataFrame, timezone: str | None) -> str:
    first = rows.iloc[0]
    facts = [f"at {place(first)}"] * bool(place(first))
    if pd.notna(first["until"]):
        facts.append(f"from {clock_text(first['since'], timezone)} to {clock_text(first['until'], timezone)}")
    elif pd.notna(first["since"]):
        facts.append(f"since {clock_text(first['since'], timezone)}")
    opening = ", ".join(facts)
    sentences = [opening[0].upper() + opening[1:] + "."] if facts else []
    if first["kind"] in ("outage", "past outage") and pd.notna(first["value"]):
        sentences.append(f"{counted(int(first['value']), 'customer')} lost supply.")
    sentences += [first["detail"]] * pd.notna(first["detail"])
    return " ".join([*sentences, *[f"The tables below have {len(rows) - 1:,} more."] * (len(rows) > 1)])
