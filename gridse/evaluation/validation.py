"""Score an estimator on the snapshots that its training never used."""

from dataclasses import replace

import numpy as np

from gridse.errors import InputError, listing
from gridse.evaluation.findings import Detail, Findings
from gridse.evaluation.panel import rivals, score_case, score_forward
from gridse.evaluation.scores import Voltages, rms, score
from gridse.progress import track
from gridse.simulation.simulate import AnyFeeder
from gridse.tables.schema import POWERS, Deviations
from gridse.tables.snapshots import Snapshots

CASE = "held-out"
MOST_TURNS = 10


def validate(
    findings: Findings,
    readings: Snapshots,
    truth: Snapshots | None,
    feeder: AnyFeeder | None,
    *,
    baselines: bool = True,
) -> None:
    """Against the truth where there is one, and otherwise against voltmeters that are withheld in turn."""
    unseen = findings.estimator.span.unseen(readings.timestamps)
    if not unseen.any():
        raise InputError("every snapshot lies in the weeks that the model was trained on; give held-out or later ones")
    if feeder is not None:
        if not set(feeder.nodes) & set(findings.estimator.nodes):
            raise InputError(f"the network has none of the model's nodes; its own are {listing(feeder.nodes)}")
        findings.feeder_map = feeder.layout()
    history, readings = readings.rows(~unseen), readings.rows(unseen)
    if truth is not None:
        rows = (
            truth.timestamps.get_indexer(readings.timestamps)
            if (truth.timestamps.tz is None) == (readings.timestamps.tz is None)
            else np.array([-1])
        )
        if (rows < 0).all():
            raise InputError("the truth has none of the held-out timestamps; check that both tables use one clock")
        readings, truth = readings.rows(rows >= 0), truth.rows(rows[rows >= 0])
        if np.isnan(Voltages.read(truth, findings.estimator.nodes).vm_pu).all():
            raise InputError("the truth has no voltage at any bus that the model knows")
    findings.cases.append({"case": CASE, "snapshots": len(readings)})
    meters = meter_set(readings, findings.estimator.layout.source_buses)
    if truth is None:
        _withhold(findings, readings, meters, history if baselines else None, feeder)
        return
    score_case(findings, rivals(findings, history if baselines else None, feeder), CASE, meters, readings, truth)
    score_forward(findings, CASE, truth)


def meter_set(readings: Snapshots, source_buses: list[str]) -> str:
    """The name of the meter set that some readings are most like."""
    read = {channel.quantity for channel in readings.channels if channel.bus not in source_buses}
    return "phasor" if "va_degree" in read else "smart" if "vm_pu" in read else "injections"


def _withhold(
    findings: Findings, readings: Snapshots, meters: str, history: Snapshots | None, feeder: AnyFeeder | None
) -> None:
    estimator, layout = findings.estimator, findings.estimator.layout
    readings = layout.wiring.by_node(readings)
    outcome = estimator.assess(readings)
    read = readings.with_default_stds(Deviations(), layout.source_buses).select(layout.voltages[: len(layout.nodes)])
    read.values[:, layout.sources] = np.nan
    metered = np.flatnonzero(~np.isnan(read.values).all(axis=0))
    if not len(metered):
        raise InputError(
            "without --truth the estimate is scored against withheld voltmeters, and these readings have none"
        )
    # A reading that every other one contradicts is no reference.
    columns = [estimator.channels.index(read.channels[node]) for node in metered]
    wrong = ~np.isnan(outcome.estimate.set_aside[:, columns])
    read.values[:, metered] = np.where(wrong, np.nan, read.values[:, metered])

    panel = rivals(findings, history, feeder)
    panel = {"refined": lambda some: Voltages.of(estimator.assess(some).estimate), **panel}
    nothing = np.full(read.values.shape, np.nan)
    estimates = {name: Voltages(nothing.copy(), nothing, nothing.copy(), nothing) for name in panel}
    for turn in track(range(min(MOST_TURNS, len(metered))), "Withholding voltmeters"):
        nodes = metered[turn::MOST_TURNS]
        hidden = {estimator.nodes[node] for node in nodes}
        rest = readings.select([c for c in readings.channels if c.node not in hidden or c.quantity in POWERS])
        for name, method in panel.items():
            found, into = method(rest), estimates[name]
            into.vm_pu[:, nodes] = found.vm_pu[:, nodes]
            if found.vm_pu_std is not None and into.vm_pu_std is not None:
                into.vm_pu_std[:, nodes] = np.hypot(found.vm_pu_std, read.stds)[:, nodes]
    reference, noise_pu = Voltages(read.values, nothing), rms(np.where(np.isnan(read.values), np.nan, read.stds))
    for name, estimate in estimates.items():
        has_bars = estimate.vm_pu_std is not None and not np.isnan(estimate.vm_pu_std).all()
        record = score(estimate if has_bars else replace(estimate, vm_pu_std=None), reference, findings.limits)
        record |= {"error_pu": record["vm_rms_pu"], "meter_noise_pu": noise_pu, "against": "withheld voltmeters"}
        findings.scores.append({"case": CASE, "meters": meters, "method": name, **record})
    findings.details[CASE] = Detail(meters, outcome, reference, "read", estimates["refined"])
    findings.notes.append(
        f"There is no truth, so each voltmeter was withheld in turn and estimated from the other readings. "
        f"The errors include those meters' own noise of {noise_pu:.2g} pu, and say nothing of angles. "
        f"{int(wrong.sum()):,} readings that were set aside as bad are not scored."
    )
