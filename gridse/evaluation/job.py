"""The main job: simulate a feeder, train on its readings, validate, and stress."""

from dataclasses import replace
from functools import partial

import torch

from gridse.estimator import train
from gridse.evaluation.findings import Findings
from gridse.evaluation.panel import rivals, rough_network, score_case
from gridse.evaluation.stress import score_simulation, stress, sweep_pv
from gridse.evaluation.validation import CASE
from gridse.learn.settings import Settings
from gridse.model.node_meters import CLASS_LIMIT
from gridse.progress import log
from gridse.simulation.simulate import Simulation
from gridse.tables.conventions import STANDARD
from gridse.tables.schema import Limits

STRESS_SCALE = 3.0
CLASS_CASE, METER_CLASS = "class-errors", 100 * CLASS_LIMIT


def run_job(simulation: Simulation, settings: Settings, limits: Limits, device: str | torch.device) -> Findings:
    """Only the readings reach training, with a wrong network if the feeder is large. The truth is for scoring."""
    feeder, scenario = simulation.feeder, simulation.scenario
    readings = simulation.read(scenario.meters)
    network = rough_network(feeder)
    learn = partial(
        train,
        source_bus=feeder.source_buses,
        network=network,
        settings=settings,
        conventions=STANDARD,
        unmetered_source=scenario.unmetered_source,
        device=device,
    )
    estimator = learn(readings)
    findings = Findings(
        f"{feeder.name}: validation and stress test", estimator, limits, synthetic=True, feeder_map=feeder.layout()
    )
    if network is not None:
        phases = " and 5% of its customers on a wrong phase" * (not estimator.layout.is_balanced)
        findings.notes.append(
            f"The feeder is large, so training started from its network, with lines off by up to 30%{phases}."
        )
    span, findings.faults = estimator.span, list(estimator.learned.faults)
    held_out = span.unseen(readings.timestamps)
    panel = rivals(findings, readings.rows(~held_out), feeder)
    unsolved = simulation.unsolved[span.unseen(simulation.unsolved)]
    score_simulation(findings, panel, CASE, replace(simulation.rows(held_out), unsolved=unsolved))
    if scenario.noise and not scenario.meter_class:
        log.info("Training again, on meters with class errors")
        off = replace(simulation, scenario=replace(scenario, meter_class=METER_CLASS))
        # The copy shares its lists, so the case goes into the same report.
        same = replace(findings, estimator=learn(off.read(scenario.meters)))
        classical = {name: method for name, method in panel.items() if name.startswith("wls")}
        findings.cases.append({"case": CLASS_CASE, "snapshots": int(held_out.sum())})
        score_case(same, classical, CLASS_CASE, "smart", off.read("smart").rows(held_out), off.exact.rows(held_out))
    for load_scale in (1.0, STRESS_SCALE):
        stress(findings, panel, feeder, scenario, STRESS_SCALE, load_scale)
    sweep_pv(findings, panel, feeder, scenario)
    return findings
