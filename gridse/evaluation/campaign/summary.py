"""A campaign's table, and the ways in which its draws fail."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.draw import DONE
from gridse.evaluation.scores import Record

FIGURES = (
    "nodes meters_error_pu buses_error_pu raw_error_pu phasor_error_pu coverage worst_coverage worst_bus "
    "angle_coverage bar_over_error ok_share phases_right false_findings findings loss_error loss_std "
    "plain_faults plain_faults_named sure_findings sure_findings_right "
    "false_events outage_found silent_found "
    "transfer_found transfer_shift_pu transfer_error_ratio transfer_coverage envelopes_broken envelopes_left_pu "
    "train_seconds"
)
COLUMNS = ["seed", *(field.name for field in fields(Conditions)), "outcome", *FIGURES.split()]
# Each is a query of the table.
FAILURES = {
    "Bars cover under 85%": "coverage < 0.85",
    "A bus is covered under half the time": "worst_coverage < 0.5",
    "Under 90% of the snapshots are ok": "ok_share < 0.9",
    "The estimate is worse than the raw meters": "meters_error_pu > raw_error_pu",
    "There is a false finding": "false_findings > 0",
    "There is a false event": "false_events > 0",
    "The losses are off by over three deviations": "abs(loss_error) > 3 * loss_std",
    "An envelope lets a voltage pass its limit": "envelopes_broken > 0",
}
PHASE_FAILURES = {
    "Over 2% of the voltmeters are on a wrong phase": "phases_right < 0.98",
    "That happens although the circuit is right": "phases_right < 0.98 and network == 'right'",
}


def campaign_table(records: Sequence[Record]) -> pd.DataFrame:
    """A row for each draw. One that was refused has no figures."""
    return pd.DataFrame(records, columns=COLUMNS)


def draw_sentence(record: Record) -> str:
    """How one draw went."""
    if record["outcome"] != DONE:
        return f"Seed {record['seed']}: training {record['outcome']}"
    return (
        f"Seed {record['seed']} has {record['nodes']} nodes, errs by {record['buses_error_pu']:.1e} pu, "
        f"covers {record['coverage']:.0%} and trained in {record['train_seconds']:.1f} s."
    )


def summary(table: pd.DataFrame) -> list[str]:
    """The share of draws that fail in each way, with their seeds. Only the first share counts refused draws."""
    done = table[table["outcome"] == DONE]
    lines = [_share("Training refused or crashed", table[table["outcome"] != DONE], len(table))]
    if done.empty:
        return lines
    failures = FAILURES | PHASE_FAILURES if (table["phases"] == 3).any() else FAILURES
    lines += [_share(words, done.query(query), len(done)) for words, query in failures.items()]
    return [
        *lines,
        f"The median of bar over error is {done['bar_over_error'].median():.2f}.",
        f"The geometric mean of the error at all buses is {np.exp(np.log(done['buses_error_pu']).mean()):.2e} pu.",
        f"In the median the losses err by {done['loss_error'].abs().median():.1%}, and their deviation is "
        f"{done['loss_std'].median():.1%}.",
        f"Of {done['plain_faults'].sum():.0f} plain planted faults, {done['plain_faults_named'].sum():.0f} are named. "
        f"Of {done['sure_findings'].sum():.0f} sure findings, {done['sure_findings_right'].sum():.0f} are right.",
        f"Of {done['outage_found'].count()} outages, {done['outage_found'].sum():.0f} are found, and of as many "
        f"failures of communication, {done['silent_found'].sum():.0f}.",
        *_transfers(done[done["network"] != "none"], "with a network"),
        *_transfers(done[done["network"] == "none"], "without a network"),
        *_transferred_histories(done),
        f"The median training took {done['train_seconds'].median():.1f} s.",
    ]


def _transfers(done: pd.DataFrame, words: str) -> list[str]:
    tried = done.dropna(subset="transfer_found")
    if tried.empty:
        return []
    return [
        f"Of {len(tried)} transfers {words}, {tried['transfer_found'].sum():.0f} are found. In the median the error "
        f"is then {tried['transfer_error_ratio'].median():.2f} times the usual. "
        f"The bars cover {tried['transfer_coverage'].mean():.0%}."
    ]


def _transferred_histories(done: pd.DataFrame) -> list[str]:
    some = done[done["transferred_share"] > 0]
    if some.empty:
        return []
    return [_share("After a history with a transfer, bars cover under 85%", some.query("coverage < 0.85"), len(some))]


def _share(words: str, failing: pd.DataFrame, count: int) -> str:
    seeds = f"; seeds {listing(failing['seed'], 20)}" if len(failing) else ""
    return f"{words} in {len(failing)} of {count} draws ({len(failing) / count:.0%}){seeds}."
