"""The figures of one draw: a trained model against the truth of the days after its history."""

from collections import defaultdict

import numpy as np
import pandas as pd

from gridse.estimator import Estimator
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import SOURCE
from gridse.evaluation.scores import Record, Voltages, rms
from gridse.studies.study import Study
from gridse.tables.schema import SIGMAS_95, Limits, Status
from gridse.tables.snapshots import Snapshots


def score_draw(estimator: Estimator, conditions: Conditions, readings: Snapshots, truth: Snapshots) -> Record:
    """A snapshot without a solution counts as not covered. docs/commands.md explains each figure."""
    table = readings.to_table()
    outcome = estimator.assess(table)
    estimate, events = outcome.estimate, outcome.events()
    # An hour in which no meter reported has no row, and so no estimate.
    has_row = ~np.isnan(readings.values).all(axis=1)
    readings, truth = readings.rows(has_row), truth.rows(has_row)
    found, true = Voltages.of(estimate), Voltages.read(truth, estimator.nodes)
    vm_error_pu, va_error_degree = found.errors(true)
    is_covered = np.abs(vm_error_pu) <= SIGMAS_95 * estimate.vm_pu_std
    is_angle_covered = np.abs(va_error_degree) <= SIGMAS_95 * estimate.va_degree_std

    voltmeters = [channel for channel in readings.channels if channel.quantity == "vm_pu" and channel.bus != SOURCE]
    nodes_at = defaultdict(list)
    for index, node in enumerate(estimator.nodes):
        nodes_at[node.bus].append(index)
    # A customer's bus has one node, whatever phase training gave it.
    metered = [nodes_at[str(channel.bus)][0] for channel in voltmeters]
    true_nodes = {channel.node for channel in truth.channels}
    meters_error_pu = rms(vm_error_pu[:, metered])
    false_findings = _false_findings(estimator, conditions, table)
    return {
        "nodes": len(estimator.nodes),
        "meters_error_pu": meters_error_pu,
        "buses_error_pu": rms(vm_error_pu),
        "raw_error_pu": rms(readings.select(voltmeters).values - true.vm_pu[:, metered]),
        "phasor_error_pu": rms(found.distance_pu(true)),
        "coverage": is_covered.mean(),
        "worst_coverage": is_covered.mean(axis=0).min(),
        "worst_bus": estimator.nodes[is_covered.mean(axis=0).argmin()].bus,
        "angle_coverage": is_angle_covered[:, [node.bus != SOURCE for node in estimator.nodes]].mean(),
        "bar_over_error": np.nanmedian(estimate.vm_pu_std[:, metered]) / (meters_error_pu or np.nan),
        "false_events": int((~events["line"].str.contains("capacitor|shunt", na=False)).sum()) if len(events) else 0,
        "ok_share": np.mean(estimate.status == Status.ok),
        "phases_right": np.mean([estimator.nodes[index] in true_nodes for index in metered]),
        "false_findings": len(false_findings),
        "findings": " ".join(false_findings),
        **_losses(estimator, readings, truth),
    }


def _losses(estimator: Estimator, readings: Snapshots, truth: Snapshots) -> Record:
    """The source's consumption is negative, so all buses' together are minus the loss."""
    powers = truth.select([channel for channel in truth.channels if channel.quantity == "p_mw" and channel.bus])
    energy = Study.of(estimator, readings.to_table()).report(Limits(), None, None).tables.energy
    true_kwh, (loss_kwh, std_kwh) = -1000 * powers.values.sum(), energy.set_index("energy").loc["technical losses"]
    return {"loss_error": loss_kwh / true_kwh - 1, "loss_std": std_kwh / true_kwh}


def _false_findings(estimator: Estimator, conditions: Conditions, later: pd.DataFrame) -> list[str]:
    """Those of the history and of the later days, each as KIND:PLACE, and the accused phase labels."""
    is_true_kind = {
        "unmetered-load": conditions.unmetered_share > 0,
        "dead": conditions.gap_share > 0,
        "network-changed": conditions.capacitor == "seasonal" or conditions.transferred_share > 0,
    }
    named = [
        f"{finding.kind}:{finding.bus if pd.notna(finding.bus) else finding.line}"
        for findings in (estimator.findings(), estimator.audit(later))
        for finding in findings.itertuples()
        if not is_true_kind.get(str(finding.kind), False)
    ]
    named += [f"wrong-label:{meter['bus']}" for meter in estimator.notes.get("mislabelled", [])]
    return list(dict.fromkeys(named))
