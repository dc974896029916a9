"""The main job: simulate a feeder, train on its readings, validate, and stress."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from multiprocessing import active_children, get_context
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from gridse.errors import InputError
from gridse.estimator import Estimator, train
from gridse.evaluation.findings import Findings
from gridse.evaluation.panel import Panel, is_large, rivals, rough_network, score_case
from gridse.evaluation.stress import score_simulation, stress, sweep_pv
from gridse.evaluation.validation import CASE, live_regression
from gridse.learn.settings import Settings
from gridse.model.node_meters import CLASS_LIMIT
from gridse.network.feeder import Feeder
from gridse.progress import log, quietly
from gridse.simulation.regulators import Regulators
from gridse.simulation.simulate import Simulation, simulate
from gridse.tables.conventions import STANDARD
from gridse.tables.schema import Limits

STRESS_SCALE = 3.0
CLASS_CASE, METER_CLASS = "class-errors", 100 * CLASS_LIMIT
SMART, REALISTIC = "smart-history", "realistic"
# From winter to midsummer, at half the cost of a year.
REALISTIC_HOURS = 26 * 168


@dataclass(frozen=True)
class Job:
    """Only the readings reach training, with a wrong network if the feeder is large. The truth is for scoring."""

    settings: Settings
    limits: Limits
    device: str | torch.device

    def run(self, simulation: Simulation) -> Findings:
        """The other histories take processes of their own, since training keeps little more than one core busy."""
        names = [] if is_large(simulation.feeder) else [SMART] * (simulation.scenario.meters != "smart")
        names += [REALISTIC] * (isinstance(simulation.feeder, Feeder) and not is_large(simulation.feeder))
        pool = ProcessPoolExecutor(2, get_context("spawn"))
        try:
            others = {name: pool.submit(self.other, name, simulation) for name in names}
            with _one_thread() if others else nullcontext():
                findings = self.main(simulation)
            for name, future in others.items():
                log.info("Waiting for the %s run", name)
                try:
                    findings.other_runs[name] = future.result()
                except InputError as error:
                    findings.notes.append(f"The {name} run is left out: {error}.")
        except BaseException:  # after Ctrl-C, nobody waits for the others
            for child in active_children():
                child.terminate()
            raise
        finally:
            pool.shutdown()
        return findings

    def main(self, simulation: Simulation) -> Findings:
        """That of the scenario as it was given."""
        feeder, scenario = simulation.feeder, simulation.scenario
        findings, panel = self._held_out(simulation, has_classical=True)
        if scenario.noise and not scenario.meter_class:
            self._with_class_errors(findings, panel, simulation)
        for load_scale in (1.0, STRESS_SCALE):
            stress(findings, panel, feeder, scenario, STRESS_SCALE, load_scale)
        sweep_pv(findings, panel, feeder, scenario)
        return findings

    def other(self, name: str, simulation: Simulation) -> dict[str, Any]:
        """The results after smart meters alone, of the same year or of one with devices that answer the voltage."""
        with quietly(), _one_thread():
            simulation = replace(simulation, scenario=replace(simulation.scenario, meters="smart"))
            simulation = _realistic(simulation) if name == REALISTIC else simulation
            # Least squares would know neither the taps nor the plants, which is no fair contest.
            findings, panel = self._held_out(simulation, has_classical=name != REALISTIC)
            stress(findings, panel, simulation.feeder, simulation.scenario, STRESS_SCALE, 1.0)
        return findings.results()

    def _held_out(self, simulation: Simulation, *, has_classical: bool) -> tuple[Findings, Panel]:
        feeder, estimator = simulation.feeder, self._trained(simulation, self.settings)
        title, faults = f"{feeder.name}: validation and stress test", list(estimator.learned.faults)
        findings = Findings(title, estimator, self.limits, synthetic=True, feeder_map=feeder.layout(), faults=faults)
        findings.scenario = simulation.scenario.options()
        if is_large(feeder):
            phases = " and 5% of its customers on a wrong phase" * (not estimator.layout.is_balanced)
            findings.notes.append(
                f"The feeder is large, so training started from its network, with lines off by up to 30%{phases}."
            )
        held_out = estimator.span.unseen(simulation.exact.timestamps)
        history = simulation.read(simulation.scenario.meters).rows(~held_out)
        panel = rivals(findings, history, feeder if has_classical else None)
        if "regression" in panel and not is_large(feeder):
            smart = set(simulation.rows(slice(1)).read("smart").channels)
            panel |= live_regression(estimator, history, [c for c in history.channels if c in smart], with_clock=False)
        unsolved = simulation.unsolved[estimator.span.unseen(simulation.unsolved)]
        score_simulation(findings, panel, CASE, replace(simulation.rows(held_out), unsolved=unsolved))
        return findings, panel

    def _with_class_errors(self, findings: Findings, panel: Panel, simulation: Simulation) -> None:
        log.info("Training again, on meters with class errors")
        off = replace(simulation, scenario=replace(simulation.scenario, meter_class=METER_CLASS))
        # Only the refined estimate is scored, so a DipDNN that has no part in it needs no training.
        settings = self.settings if findings.estimator.dipdnn_share else replace(self.settings, steps=1)
        held_out = findings.estimator.span.unseen(off.exact.timestamps)
        # The copy shares its lists, so the case goes into the same report.
        same = replace(findings, estimator=self._trained(off, settings))
        classical = {name: method for name, method in panel.items() if name.startswith("wls")}
        findings.cases.append({"case": CLASS_CASE, "snapshots": int(held_out.sum())})
        score_case(same, classical, CLASS_CASE, "smart", off.read("smart").rows(held_out), off.exact.rows(held_out))

    def _trained(self, simulation: Simulation, settings: Settings) -> Estimator:
        return train(
            simulation.read(simulation.scenario.meters),
            simulation.feeder.source_buses,
            network=rough_network(simulation.feeder),
            settings=settings,
            conventions=STANDARD,
            unmetered_source=simulation.scenario.unmetered_source,
            device=self.device,
        )


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads that wait for one another spin, and would take the cores from the other processes."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def _realistic(simulation: Simulation) -> Simulation:
    """With unmetered smart inverters, loads that follow their voltage, and any regulators acting."""
    feeder, scenario = simulation.feeder, simulation.scenario
    assert isinstance(feeder, Feeder)
    with suppress(InputError):  # it has none
        Regulators.of(feeder)
        scenario = replace(scenario, regulators="active")
    hours = max(min(scenario.hours, REALISTIC_HOURS), scenario.switch_hour + 1)
    return simulate(feeder, replace(scenario, hours=hours, smart_inverters=True, voltage_dependent=True))
