"""Without a truth: hide some voltmeters, and predict what they read."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import torch

from gridse.errors import InputError, counted, listing
from gridse.estimation.checks import LEAST_HISTORY
from gridse.estimator import Estimator
from gridse.evaluation.findings import Detail, Findings
from gridse.evaluation.panel import Panel
from gridse.evaluation.scores import Voltages, rms, score
from gridse.invertible.linear import Ridge
from gridse.model.habits import SLOTS, slots_of
from gridse.progress import track
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import validation_rows

MOST_TURNS = 10
REGRESSION = "readings-regression"


def live_channels(estimator: Estimator, channels: Sequence[Channel], buses: Collection[str]) -> list[Channel]:
    """Those of the sources, of the metered flows, and of these buses."""
    read, buses = {channel.bus for channel in channels}, {str(bus).strip() for bus in buses}
    if unknown := sorted(buses - read - set(estimator.layout.source_buses)):
        raise InputError(f"--live names bus {listing(unknown)}, which has no meter in the readings")
    return [c for c in channels if c.line or c.bus in buses or c.bus in estimator.layout.source_buses]


def regression(
    history: Snapshots, targets: np.ndarray, *, with_clock: bool, timezone: str | None
) -> Callable[[Snapshots], np.ndarray]:
    """Ridge regression on all the channels of a history. A gap is filled with the mean. The clock is the zone's."""

    def means(values: np.ndarray) -> np.ndarray:
        return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)

    def inputs(readings: Snapshots) -> torch.Tensor:
        values = readings.select(history.channels).values
        clock = np.eye(SLOTS)[slots_of(readings.timestamps, timezone)] if with_clock else values[:, :0]
        return torch.tensor(np.hstack([np.where(np.isnan(values), usual, values), clock]))

    usual, checks = means(history.values), validation_rows(history.timestamps)
    x, y = inputs(history), torch.tensor(np.where(np.isnan(targets), means(targets), targets))
    ridge = Ridge.fit((x[~checks], y[~checks]), (x[checks], y[checks]))
    return lambda readings: ridge(inputs(readings)).numpy()


def score_withheld(
    findings: Findings,
    panel: Panel,
    key: dict[str, str],
    readings: Snapshots,
    history: Snapshots | None,
    live: Sequence[Channel] | None = None,
) -> None:
    """In turn, or else all those that are not `live` at once."""
    estimator, layout, meters = (
        findings.estimator,
        findings.estimator.layout,
        findings.estimator.twin.problem.node_meters,
    )
    outcome, magnitudes = estimator.assess(readings), layout.voltages[: len(layout.nodes)]
    known = estimator.prepared(readings)
    # A reading that every other one contradicts is no reference.
    is_wrong = ~np.isnan(outcome.estimate.set_aside)
    stds = estimator.twin.problem.stds(*known.arrays)
    read = replace(known, values=np.where(is_wrong, np.nan, known.values), stds=stds).select(magnitudes)
    read.values[:, [*layout.sources, *(n for n, channel in enumerate(magnitudes) if channel in (live or ()))]] = np.nan
    if not len(metered := np.flatnonzero(~np.isnan(read.values).all(axis=0))):
        raise InputError(
            "without --truth the estimate is scored against withheld voltmeters, and these readings have none"
        )
    past = None if history is None or len(history) < LEAST_HISTORY else estimator.prepared(history)

    panel = {"refined": lambda some: Voltages.of(estimator.assess(some).estimate), **panel}
    nothing = np.full(read.values.shape, np.nan)
    found_pu = {name: nothing.copy() for name in [*panel, *[REGRESSION] * (past is not None)]}
    std_pu: dict[str, np.ndarray] = {}
    turns = 1 if live is not None else min(MOST_TURNS, len(metered))
    for turn in track(range(turns), "Withholding voltmeters"):
        nodes = metered[turn::turns]
        hidden = {estimator.nodes[node] for node in nodes}
        kept = [c for c in readings.channels if c.node not in hidden or c.quantity in POWERS] if live is None else live
        for name, method in panel.items():
            found = method(readings.select(kept))
            found_pu[name][:, nodes] = found.vm_pu[:, nodes]
            if found.vm_pu_std is not None:
                # What all voltmeters err by together is in the bars, but cannot show here.
                seen = np.maximum(np.square(found.vm_pu_std) - meters.blind_variance, 0) + np.square(read.stds)
                std_pu.setdefault(name, nothing.copy())[:, nodes] = np.sqrt(seen[:, nodes])
        if past is not None:
            targets = past.select(magnitudes).values[:, nodes] / (1 + meters.gains[nodes])
            targets[
                estimator.twin.problem.is_impossible(past.values)[:, estimator.twin.problem.voltage_columns[nodes, 0]]
            ] = np.nan
            timezone = estimator.learned.habits.timezone
            predict = regression(past.select(kept), targets, with_clock=live is not None, timezone=timezone)
            found_pu[REGRESSION][:, nodes] = predict(known)

    reference = Voltages(read.values / (1 + meters.gains), nothing)
    estimates = {name: Voltages(vm_pu, nothing, std_pu.get(name), nothing) for name, vm_pu in found_pu.items()}
    records = {name: score(estimate, reference, findings.limits) for name, estimate in estimates.items()}
    for name, record in records.items():
        findings.scores.append(
            {**key, "method": name, **record, "error_pu": record["vm_rms_pu"], "against": "withheld voltmeters"}
        )
        if meters.noise_pu[metered].all():  # it was measured, and is a part of any error
            findings.scores[-1]["meter_noise_pu"] = min(
                rms(meters.noise_pu[metered]) or 0, records["refined"]["vm_rms_pu"]
            )
    findings.details[key["case"]] = Detail(key["meters"], outcome, reference, "read", estimates["refined"])
    findings.notes.append(
        f"There is no truth, so {len(metered):,} voltmeters were withheld and estimated from the other readings. The "
        f"errors include those meters' own noise. The bad-data test left {counted(int(is_wrong.sum()), 'reading')} out."
    )
