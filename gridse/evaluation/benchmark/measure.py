"""Speed beside error: what is timed, and gridse's own part, which needs no pandapower."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import get_args

import numpy as np
import torch

from gridse.estimator import Estimator, train
from gridse.evaluation.benchmark.floor import Machine
from gridse.evaluation.benchmark.interfaces import interface_timings
from gridse.evaluation.benchmark.timing import peak_memory_mb, timed
from gridse.evaluation.corruption import drop_readings
from gridse.evaluation.scores import Record, Voltages, rms
from gridse.learn.history import checked_history, fit_feeder
from gridse.learn.settings import Settings
from gridse.network.arrays import Network
from gridse.network.phase_network import PhaseNetwork
from gridse.progress import log
from gridse.simulation.meters import read_meters
from gridse.simulation.scenario import MeterSet, Scenario
from gridse.simulation.store import READINGS, TRUTH, Stored
from gridse.solve.estimate import Method
from gridse.tables.conventions import STANDARD
from gridse.tables.readings import read_readings
from gridse.tables.schema import POWERS, VOLTAGES, Node
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span

MISSING_SHARE = 0.05
MOST_READINGS = 2_500_000
# A GPU shows its throughput only on far more than a year, so the readings are repeated to this many cells.
GPU_CELLS = {"estimate": 500_000_000, "5% missing": 20_000_000, "one snapshot": 1}


@dataclass(frozen=True)
class Workload:
    """A simulation's exact states, and its meters."""

    name: str
    exact: Snapshots
    scenario: Scenario
    metered: set[Node]
    source_buses: list[str]
    network: Network | PhaseNetwork | None = None
    """What training is given, if the feeder is too large to learn without."""

    @classmethod
    def of_stored(cls, stored: Stored) -> "Workload":
        """From a saved simulation."""
        read, exact = (Snapshots.from_table(read_readings(stored.folder / name)) for name in (READINGS, TRUTH))
        metered = {
            c.node for c in read.without_empty_channels().channels if c.quantity in POWERS and c.node is not None
        }
        return cls(stored.feeder_name, exact, stored.scenario, metered, stored.source_buses)

    def read(self, meters: MeterSet) -> Snapshots:
        """What a meter set reads."""
        sources, first = self.source_buses, self.exact.timestamps[0]
        return read_meters(self.exact, meters, self.scenario, metered=self.metered, source_buses=sources, first=first)

    @cached_property
    def held_out(self) -> np.ndarray:
        """The rows that training never sees."""
        return np.flatnonzero(Span.of(self.exact.timestamps).held_out(self.exact.timestamps))

    @cached_property
    def jobs(self) -> dict[str, Snapshots]:
        """The readings of each job. Held-out snapshots come first, and only they are scored."""
        smart = self.read("smart")
        rows = np.concatenate([self.held_out, np.setdiff1d(np.arange(len(smart)), self.held_out)])
        smart = smart.rows(rows[: math.ceil(MOST_READINGS / len(smart.channels))])
        missing = drop_readings(smart, MISSING_SHARE, np.random.default_rng(0))
        return {"estimate": smart, "5% missing": missing, "one snapshot": smart.rows(slice(1))}

    def error(self, found: Voltages, nodes: tuple[Node, ...]) -> Record:
        """The error of the estimates of a job's first snapshots."""
        rows = self.held_out[: len(found.vm_pu)]
        scored = Voltages(found.vm_pu[: len(rows)], found.va_degree[: len(rows)])
        distance_pu = scored.distance_pu(Voltages.read(self.exact.rows(rows), nodes))
        return {"error_pu": rms(distance_pu), "failed_snapshots": int(np.isnan(distance_pu).all(axis=1).sum())}


def own_timings(
    workload: Workload, settings: Settings, device: torch.device, machine: Machine, *, interfaces: bool
) -> Iterator[Record]:
    """Train, and time each job. `us` is microseconds for one snapshot."""
    estimator, training = _training(workload, settings, device)
    yield training

    log.info("Timing gridse")
    for job in workload.jobs:
        for method in get_args(Method):
            yield {"job": job, "tool": f"gridse {method}"} | _estimating(workload, job, estimator, method, machine)
    for method in get_args(Method):
        record = _estimating(workload, "estimate", estimator, method, machine, voltages_alone=True)
        yield {"job": "estimate", "tool": f"gridse {method}, voltages alone"} | record
    if interfaces:
        in_order = workload.read("smart").rows(slice(len(workload.jobs["estimate"])))
        for record in interface_timings(estimator, in_order):
            yield {"job": record["feature"], "tool": record["interface"]} | record


def _training(workload: Workload, settings: Settings, device: torch.device) -> tuple[Estimator, Record]:
    """A model holds no times, so a learned twin is first fitted by itself. The rest is the DipDNN's."""
    history = workload.read("phasor")
    record: Record = {"job": "training", "tool": "gridse", "has_network": workload.network is not None}
    if workload.network is None:
        log.info("Timing the twin's fit")
        known = checked_history(history, workload.source_buses, conventions=STANDARD)
        start = time.perf_counter()
        fit_feeder(known, STANDARD, np.random.default_rng(settings.seed), device)
        record |= {"twin_seconds": time.perf_counter() - start, "twin_peak_memory_mb": peak_memory_mb()}
        del known  # it would count towards the peak
    start = time.perf_counter()
    estimator = train(
        history, workload.source_buses, network=workload.network, settings=settings, conventions=STANDARD, device=device
    )
    record |= {"seconds": time.perf_counter() - start, "peak_memory_mb": peak_memory_mb()}
    if "twin_seconds" in record:
        record["dipdnn_seconds"] = max(record["seconds"] - record["twin_seconds"], 0.0)
    return estimator, record


def _estimating(
    workload: Workload,
    job: str,
    estimator: Estimator,
    method: Method,
    machine: Machine,
    *,
    voltages_alone: bool = False,
) -> Record:
    known = workload.jobs[job].select(estimator.channels)
    z, std = torch.tensor(known.values), torch.tensor(known.stds)
    if estimator.device.type == "cuda":
        copies = math.ceil(GPU_CELLS[job] / z.numel())
        z, std = (values.to(estimator.device, torch.float32).repeat(copies, 1) for values in (z, std))
    estimate = partial(estimator.estimate_array, z, std, method)
    seconds, result = timed(partial(estimate, columns=VOLTAGES, out=estimate()) if voltages_alone else estimate)
    found = Voltages(*(values[: len(known)].double().cpu().numpy() for values in (result.vm_pu, result.va_degree)))
    record = {"us": 1e6 * seconds / len(z)} | workload.error(found, estimator.nodes)
    if job == "estimate":
        moved_bytes = sum(array.nbytes for array in (z, std, *result.states[: len(result.columns)]))
        record["floor_us"] = 1e6 * machine.floor_s(moved_bytes / len(z))
    return record
