"""Score an estimator on simulated hours that its training never used, at other levels of PV and load."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.evaluation.findings import Findings
from gridse.evaluation.panel import Panel, rivals, score_case, score_forward
from gridse.evaluation.scores import Voltages, rms
from gridse.evaluation.withheld import REGRESSION
from gridse.progress import log, track
from gridse.simulation.scenario import Scenario
from gridse.simulation.simulate import AnyFeeder, Simulation, simulate
from gridse.simulation.store import Stored
from gridse.tables.snapshots import Snapshots

SWEEP_SCALES = (1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0)
SWEEP_HOURS = 200
EXACT_METERS = "exact-injections"


def case_name(pv_scale: float, load_scale: float) -> str:
    """`pv3`, `pv3-load3` and the like."""
    return f"pv{pv_scale:g}" + (f"-load{load_scale:g}" if load_scale != 1 else "")


def scaled(scenario: Scenario, pv_scale: float, load_scale: float) -> Scenario:
    """Scales multiply the history's own. A history without PV gets that multiple of the default PV."""
    return replace(
        scenario, pv_scale=pv_scale * (scenario.pv_scale or 1.0), load_scale=load_scale * scenario.load_scale
    )


def stress_stored(
    findings: Findings, stored: Stored, readings: Snapshots | None, pv_scale: float, load_scale: float
) -> None:
    """Stress a stored simulation. Its `readings` are what the baselines are trained on."""
    scaled(stored.scenario, pv_scale, load_scale)  # refuses bad scales before the long work
    feeder, span = stored.feeder(), findings.estimator.span
    findings.synthetic, findings.feeder_map = True, feeder.layout()
    panel = rivals(findings, None if readings is None else readings.rows(~span.unseen(readings.timestamps)), feeder)
    stress(findings, panel, feeder, stored.scenario, pv_scale, load_scale)
    sweep_pv(findings, panel, feeder, stored.scenario)


def stress(
    findings: Findings, panel: Panel, feeder: AnyFeeder, scenario: Scenario, pv_scale: float, load_scale: float
) -> None:
    """Simulate the held-out weeks again at these scales, and score them."""
    simulation = simulate(feeder, scaled(scenario, pv_scale, load_scale), only=findings.estimator.span.unseen)
    score_simulation(findings, panel, case_name(pv_scale, load_scale), simulation)


def score_simulation(findings: Findings, panel: Panel, case: str, simulation: Simulation) -> None:
    """Score each meter set. Exact injections show each model's own error, which the source voltmeter's noise hides."""
    log.info("Scoring %s", case)
    truth, solved, unsolved = simulation.exact, len(simulation.exact), len(simulation.unsolved)
    findings.cases.append({"case": case, "snapshots": solved, "unsolved_hours": unsolved})
    if unsolved:
        findings.notes.append(
            f"In {case}, {unsolved:,} of {solved + unsolved:,} hours have no power-flow solution and are left out."
        )
    if not solved:
        return
    vm_pu = Voltages.read(truth, simulation.feeder.nodes).vm_pu
    infeeds = [c for c in truth.channels if c.quantity == "p_mw" and c.bus in simulation.feeder.source_buses]
    exported_mw = truth.select(infeeds).values.sum(axis=1)
    findings.cases[-1] |= {
        "vm_min_pu": float(vm_pu.min()),
        "vm_max_pu": float(vm_pu.max()),
        "reverse_flow_hours": int((exported_mw > 0).sum()),
    }
    score_case(findings, panel, case, "smart", simulation.read("smart"), truth)
    score_case(findings, _from_powers(panel), case, "injections", simulation.read("injections"), truth)
    if simulation.scenario.noise:
        score_case(findings, _from_powers(panel), case, EXACT_METERS, simulation.read("injections", noise=0), truth)
    score_forward(findings, case, truth)


def _from_powers(panel: Panel) -> Panel:
    return {name: method for name, method in panel.items() if name != REGRESSION}


def sweep_pv(findings: Findings, panel: Panel, feeder: AnyFeeder, scenario: Scenario) -> None:
    """Each method's error from exact injections as PV grows, on a sample of the held-out hours."""
    estimator = findings.estimator

    def sample(timestamps: pd.DatetimeIndex) -> np.ndarray:
        unseen = np.flatnonzero(estimator.span.unseen(timestamps))
        return np.isin(np.arange(len(timestamps)), np.random.default_rng(0).permutation(unseen)[:SWEEP_HOURS])

    methods = {"refined": lambda readings: Voltages.of(estimator.assess(readings).estimate), **_from_powers(panel)}
    for scale in track(SWEEP_SCALES, "Sweeping PV"):
        simulation = simulate(feeder, scaled(scenario, scale, 1.0), only=sample)
        if len(simulation.exact):
            readings, true = simulation.read("injections", noise=0), Voltages.read(simulation.exact, estimator.nodes)
            findings.sweep += [
                {
                    "pv_scale": scale,
                    "meters": EXACT_METERS,
                    "method": name,
                    "error_pu": rms(method(readings).distance_pu(true)),
                }
                for name, method in methods.items()
            ]
