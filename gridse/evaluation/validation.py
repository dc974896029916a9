"""Score an estimator on the snapshots that its training never used."""

from collections.abc import Collection

import numpy as np

from gridse.errors import InputError, listing
from gridse.estimation.checks import LEAST_HISTORY
from gridse.estimator import Estimator
from gridse.evaluation.findings import Findings
from gridse.evaluation.panel import Panel, rivals, score_case, score_forward
from gridse.evaluation.scores import Voltages
from gridse.evaluation.withheld import REGRESSION, live_channels, regression, score_withheld
from gridse.learn.audited import is_present
from gridse.model.faults import without_faults
from gridse.simulation.simulate import AnyFeeder
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots

CASE = "held-out"


def validate(
    findings: Findings,
    readings: Snapshots,
    truth: Snapshots | None,
    feeder: AnyFeeder | None,
    *,
    baselines: bool = True,
    live: Collection[str] = (),
) -> None:
    """Against the truth where there is one, and otherwise against voltmeters that are withheld.

    If some buses are `live`, the estimate gets only their readings, the sources' and the metered flows.
    """
    estimator = findings.estimator
    findings.faults = list(estimator.suited_to(readings).learned.faults)
    if not readings.timestamps.hasnans:
        readings = readings.rows(is_present(readings.timestamps, findings.faults))
    unseen = estimator.span.unseen(readings.timestamps)
    if not unseen.any():
        raise InputError("every snapshot lies in the weeks that the model was trained on; give held-out or later ones")
    if feeder is not None:
        if not set(feeder.nodes) & set(estimator.nodes):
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
        if np.isnan(Voltages.read(truth, estimator.nodes).vm_pu).all():
            raise InputError("the truth has no voltage at any bus that the model knows")
    findings.cases.append({"case": CASE, "snapshots": len(readings)})
    if not readings.timestamps.hasnans:
        findings.faults += estimator.faults_in(without_faults(readings, findings.faults))
    past = history if baselines else None
    kept = live_channels(estimator, readings.channels, live) if live else None
    meters = "live" if live else meter_set(readings, estimator.layout.source_buses)
    # The methods that see only injections have next to nothing to go on in real time.
    panel = {} if live else rivals(findings, past, feeder)
    if truth is None:
        score_withheld(findings, panel, {"case": CASE, "meters": meters}, readings, past, kept)
    elif kept is None:
        score_case(findings, panel, CASE, meters, readings, truth)
        score_forward(findings, CASE, truth)
    else:
        panel = {} if past is None or len(past) < LEAST_HISTORY else live_regression(estimator, past, kept)
        score_case(findings, panel, CASE, meters, readings.select(kept), truth)


def live_regression(estimator: Estimator, history: Snapshots, live: list[Channel], *, with_clock: bool = True) -> Panel:
    """From the live readings and the time to the voltages that all readings of the history gave."""
    labels = estimator.assess(history).estimate
    frame_degree = np.degrees(estimator.twin.frame_rad)
    targets = np.hstack([labels.vm_pu, (labels.va_degree - frame_degree + 180) % 360 - 180])
    timezone = estimator.learned.habits.timezone
    predict = regression(estimator.prepared(history).select(live), targets, with_clock=with_clock, timezone=timezone)

    def voltages(readings: Snapshots) -> Voltages:
        vm_pu, va_degree = np.hsplit(predict(estimator.prepared(readings)), 2)
        return Voltages(vm_pu, va_degree + frame_degree)

    return {REGRESSION: voltages}


def meter_set(readings: Snapshots, source_buses: list[str]) -> str:
    """The name of the meter set that some readings are most like."""
    read = {channel.quantity for channel in readings.channels if channel.bus not in source_buses}
    return "phasor" if "va_degree" in read else "smart" if "vm_pu" in read else "injections"
