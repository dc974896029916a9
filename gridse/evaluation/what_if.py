"""The stress test of a real history: what more PV or load would do to its voltages, as findings."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from gridse.estimation.outcome import Outcome
from gridse.evaluation.findings import Detail, Findings
from gridse.evaluation.stress import case_name
from gridse.studies.what_if import predict_change
from gridse.tables.schema import Status
from gridse.tables.snapshots import Snapshots

SURE_SIGMAS = norm.ppf(0.975)


def what_if(
    findings: Findings,
    readings: Snapshots,
    added_mw: pd.DataFrame,
    existing_mw: pd.DataFrame,
    pv_scale: float,
    load_scale: float,
) -> Outcome:
    """Predict the change, and count the violations that it brings."""
    change = predict_change(findings.estimator, readings, added_mw, existing_mw, pv_scale, load_scale)
    if change.left_out:
        findings.notes.append(
            f"{change.left_out:,} snapshots are left out, because the PV table has no value for them."
        )
    case = case_name(pv_scale if len(existing_mw.columns) else 1, load_scale)
    _record(findings, case + ("-added" if len(added_mw.columns) else ""), change.outcome, change.before_pu)
    return change.outcome


def _record(findings: Findings, case: str, outcome: Outcome, before_pu: np.ndarray) -> None:
    estimate, limits = outcome.estimate, findings.limits
    usable = (estimate.status != Status.suspect)[:, None]
    beyond_pu = np.maximum(estimate.vm_pu - limits.high_pu, limits.low_pu - estimate.vm_pu)
    counts = {
        "violations_before": limits.violated(before_pu) & usable,
        "violations": (beyond_pu > 0) & usable,
        "sure_violations": (beyond_pu > SURE_SIGMAS * estimate.vm_pu_std) & usable,
        "possible_violations": (beyond_pu > -SURE_SIGMAS * estimate.vm_pu_std) & usable,
    }
    rows = np.where(usable, estimate.vm_pu, -np.inf).argmax(axis=0)
    findings.predictions = [
        {
            "bus": node.bus,
            "phase": node.phase,
            "vm_max_before_pu": float(before_pu[:, index].max()),
            "vm_max_pu": float(estimate.vm_pu[row, index]),
            "vm_max_pu_std": float(estimate.vm_pu_std[row, index]),
            **{name: int(marks[:, index].sum()) for name, marks in counts.items()},
        }
        for index, (node, row) in enumerate(zip(outcome.nodes, rows, strict=True))
    ]
    totals = {name: int(marks.any(axis=1).sum()) for name, marks in counts.items()}
    findings.cases.append(
        {"case": case, "snapshots": len(before_pu), **{f"snapshots_with_{k}": v for k, v in totals.items()}}
    )
    findings.details[case] = Detail("the given", outcome, None)
    top = max(findings.predictions, key=lambda record: record["vm_max_pu"])
    findings.verdict += [
        f"The highest predicted voltage is {top['vm_max_pu']:.4f} pu, "
        f"give or take {SURE_SIGMAS * top['vm_max_pu_std']:.4f} "
        f"(95%), at bus {top['bus']}; before the change it reached {top['vm_max_before_pu']:.4f} pu there.",
        f"Some bus leaves {limits.low_pu:g} to {limits.high_pu:g} pu "
        f"in {totals['violations']:,} of {len(before_pu):,} snapshots "
        f"({totals['sure_violations']:,} surely, {totals['possible_violations']:,} possibly), against "
        f"{totals['violations_before']:,} before.",
        f"These are predictions, with no truth to check them. {(~usable).sum():,} suspect snapshots are not counted.",
    ]
