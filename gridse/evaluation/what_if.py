"""The stress test of a real history: what more PV or load would do to its voltages and loadings, as findings."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gridse.evaluation.findings import Detail, Findings
from gridse.evaluation.stress import case_name
from gridse.studies.period import Part, Peaks
from gridse.studies.what_if import Change
from gridse.tables.schema import SIGMAS_95, Status
from gridse.tables.weeks import usual_step

COUNTS = ("violations_before", "violations", "sure_violations", "possible_violations")


def record_change(findings: Findings, change: Change) -> None:
    """Count the violations. A snapshot without a power flow is one at every bus, and a suspect one may be."""
    additions, outcome, limits, before_pu = change.additions, change.outcome, findings.limits, change.before.vm_pu
    estimate, is_collapsed = outcome.estimate, change.is_collapsed[:, None]
    case = case_name(1 if additions.pv_table is None else additions.pv_scale, additions.load_scale)
    case += "-added" * bool(additions.pv_kw or additions.export_kw or additions.load_kw)
    is_sound = (change.before.status != Status.suspect)[:, None]
    beyond_pu = np.maximum(estimate.vm_pu - limits.high_pu, limits.low_pu - estimate.vm_pu)
    beyond_pu, bar_pu = np.where(is_collapsed, np.inf, beyond_pu), SIGMAS_95 * estimate.vm_pu_std
    marks = [is_out & is_sound for is_out in (limits.violated(before_pu), beyond_pu > 0, beyond_pu > bar_pu)]
    counts = dict(zip(COUNTS, [*marks, (beyond_pu > -bar_pu) | ~is_sound], strict=True))
    high, low = (Peaks(np.full(len(outcome.nodes), np.nan)) for _ in range(2))
    for peaks, sign in ((high, 1), (low, -1)):
        peaks.add(sign * estimate.vm_pu, estimate.vm_pu_std, Part(slice(0, None), estimate, {}))
    table = pd.DataFrame(outcome.nodes, columns=["bus", "phase"]).assign(
        vm_max_before_pu=before_pu.max(axis=0),
        vm_max_pu=high.value,
        vm_max_pu_std=high.peak_std,
        vm_min_before_pu=before_pu.min(axis=0),
        vm_min_pu=-low.value,
        vm_min_pu_std=low.peak_std,
        **{name: some.sum(axis=0) for name, some in counts.items()},
    )
    findings.predictions, findings.loading = (
        json.loads(some.to_json(orient="records", double_precision=15)) for some in (table, change.loading)
    )
    totals = {f"snapshots_with_{name}": int(some.any(axis=1).sum()) for name, some in counts.items()}
    findings.cases.append(
        {"case": case, "snapshots": len(before_pu), **totals, "snapshots_without_power_flow": int(is_collapsed.sum())}
    )
    if not is_collapsed.all():
        findings.details[case] = Detail("the given", outcome, None)
    findings.verdict += _sentences(findings, change, table, list(totals.values()))
    if change.sun:
        findings.notes.append(f"The new PV follows {change.sun}.")
    if change.left_out:
        findings.notes.append(
            f"{change.left_out:,} snapshots are left out, because the PV table has no value for them."
        )


def _sentences(findings: Findings, change: Change, table: pd.DataFrame, totals: list[int]) -> Iterator[str]:
    limits, nodes, loading = findings.limits, change.outcome.nodes, change.loading
    hours = usual_step(change.outcome.timestamps) / pd.Timedelta(hours=1)
    if collapsed := change.is_collapsed.sum():
        yield (
            f"The feeder cannot carry this change for {hours * collapsed:,g} hours: the power flow has no solution. "
            "Those hours count as violations, and have no voltages."
        )
    if unknown := (change.before.status == Status.suspect).sum():
        yield f"{unknown:,} snapshots contradict the model, and count as possible violations."
    if not change.is_collapsed.all():
        for word, name, sign in (("highest", "vm_max", 1), ("lowest", "vm_min", -1)):
            row = table.iloc[best := int((sign * table[f"{name}_pu"]).argmax())]
            yield (
                f"The {word} predicted voltage is {row[f'{name}_pu']:.4f} pu, give or take "
                f"{SIGMAS_95 * row[f'{name}_pu_std']:.4f} (95%), at bus {nodes[best]}; before the change it "
                f"reached {row[f'{name}_before_pu']:.4f} pu there."
            )
    before, after, surely, possibly = hours * np.array(totals)
    yield (
        f"Some bus leaves {limits.low_pu:g} to {limits.high_pu:g} pu for {after:,g} hours "
        f"({surely:,g} surely, {possibly:,g} possibly), against {before:,g} before."
    )
    if len(loading):
        top, overloaded = loading.iloc[0], loading.loc[loading["overloads"] > 0, "line"].nunique()
        yield (
            f"{overloaded or 'None'} of the lines and transformers would go over their rating. The most loaded is "
            f"{top['line']}, at {top['loading_percent']:.0f}%, against {top['loading_percent_before']:.0f}% before."
        )
    elif not change.is_collapsed.all():
        yield "No rating is known, so overloads cannot be told. Give them with --ratings."
    yield "These are predictions, with no truth to check them."
