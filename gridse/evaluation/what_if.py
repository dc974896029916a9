"""The stress test of a real history: what more PV or load would do to its voltages, as findings."""

import numpy as np
import pandas as pd

from gridse.estimation.outcome import Outcome
from gridse.evaluation.findings import Detail, Findings
from gridse.evaluation.stress import case_name
from gridse.studies.period import Peaks
from gridse.studies.what_if import predict_change
from gridse.tables.schema import SIGMAS_95, Status
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step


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
        "sure_violations": (beyond_pu > SIGMAS_95 * estimate.vm_pu_std) & usable,
        "possible_violations": (beyond_pu > -SIGMAS_95 * estimate.vm_pu_std) & usable,
    }
    high, low = (Peaks(np.full(len(outcome.nodes), np.nan)) for _ in range(2))
    for peaks, sign in ((high, 1), (low, -1)):
        peaks.add(sign * estimate.vm_pu, estimate.vm_pu_std, slice(0, None), usable[:, 0] | ~usable.any())
    findings.predictions = [
        {
            "bus": node.bus,
            "phase": node.phase,
            "vm_max_before_pu": float(before_pu[:, index].max()),
            "vm_max_pu": float(high.value[index]),
            "vm_max_pu_std": float(high.std[index]),
            "vm_min_before_pu": float(before_pu[:, index].min()),
            "vm_min_pu": float(-low.value[index]),
            "vm_min_pu_std": float(low.std[index]),
            **{name: int(marks[:, index].sum()) for name, marks in counts.items()},
        }
        for index, node in enumerate(outcome.nodes)
    ]
    totals = {name: int(marks.any(axis=1).sum()) for name, marks in counts.items()}
    findings.cases.append(
        {"case": case, "snapshots": len(before_pu), **{f"snapshots_with_{k}": v for k, v in totals.items()}}
    )
    findings.details[case] = Detail("the given", outcome, None)
    for word, name, best in (("highest", "vm_max", high.value.argmax()), ("lowest", "vm_min", low.value.argmax())):
        record = findings.predictions[best]
        findings.verdict.append(
            f"The {word} predicted voltage is {record[f'{name}_pu']:.4f} pu, give or take "
            f"{SIGMAS_95 * record[f'{name}_pu_std']:.4f} (95%), at bus {outcome.nodes[best]}; before the change it "
            f"reached {record[f'{name}_before_pu']:.4f} pu there."
        )
    hours = {name: count * (usual_step(outcome.timestamps) / pd.Timedelta(hours=1)) for name, count in totals.items()}
    findings.verdict += [
        f"Some bus leaves {limits.low_pu:g} to {limits.high_pu:g} pu for {hours['violations']:,g} hours "
        f"({hours['sure_violations']:,g} surely, {hours['possible_violations']:,g} possibly), against "
        f"{hours['violations_before']:,g} before.",
        f"These are predictions, with no truth to check them. {(~usable).sum():,} suspect snapshots are not counted.",
    ]
