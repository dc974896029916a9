"""Speed beside error: gridse and the classical tools, on the same readings and threads."""

import copy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gridse.estimation.estimator import Estimator
from gridse.estimation.settings import Settings
from gridse.estimation.streaming import estimate_file
from gridse.estimation.training import train
from gridse.evaluation.corruption import drop_readings
from gridse.evaluation.floor import Machine, product_flops
from gridse.evaluation.pandapower_estimator import measured_net, pandapower_voltages
from gridse.evaluation.panel import pseudo_readings
from gridse.evaluation.scores import Record, Voltages, rms
from gridse.progress import log
from gridse.simulation.batch_flow import solve_batch
from gridse.simulation.feeder import Feeder, runpp
from gridse.simulation.operation import operate
from gridse.simulation.powerflow import node_consumption, ratings
from gridse.simulation.simulate import Simulation
from gridse.tables.conventions import STANDARD
from gridse.tables.snapshots import Snapshots
from gridse.tables.writers import write_table

REPEATS = 5
SINGLE_REPEATS = 51
PANDAPOWER_SNAPSHOTS = 5
MISSING_SHARE = 0.05


def timed(work: Callable[[], Any], repeats: int = REPEATS) -> tuple[float, Any]:
    """The median seconds after a warm-up, and the result."""
    result, seconds = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def bench(simulation: Simulation, settings: Settings, device: torch.device, machine: Machine) -> Iterator[Record]:
    """Train on a simulation, and time each job on its held-out weeks. `us` is microseconds for one snapshot."""
    feeder, start = simulation.feeder, time.perf_counter()
    estimator = train(
        simulation.read("phasor"), feeder.source_buses, settings=settings, conventions=STANDARD, device=device
    )
    yield {"job": "training", "tool": "gridse", "seconds": time.perf_counter() - start}

    log.info("Timing the estimators")
    # The whole year is timed, and only its held-out weeks are scored.
    held_out = estimator.learned.span.held_out(simulation.exact.timestamps)
    true, smart = Voltages.read(simulation.exact.rows(held_out), estimator.nodes), simulation.read("smart")
    for job, readings in (
        ("estimate", smart),
        ("5% missing", drop_readings(smart, MISSING_SHARE, np.random.default_rng(0))),
        ("one snapshot", smart.rows(np.flatnonzero(held_out)[:1])),
    ):
        for tool, seconds, found, floor_s in _estimators(estimator, simulation, readings, machine):
            record = {"job": job, "tool": tool, "us": 1e6 * seconds / len(readings)}
            if len(readings) > 1:
                distance_pu = Voltages(found.vm_pu[held_out], found.va_degree[held_out]).distance_pu(true)
                record |= {
                    "error_pu": rms(distance_pu),
                    "failed_snapshots": int(np.isnan(distance_pu).all(axis=1).sum()),
                }
            yield record | ({"floor_us": 1e6 * floor_s} if job == "estimate" and floor_s else {})
    yield _pandapower(feeder, smart.rows(held_out), simulation.exact.rows(held_out))

    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "readings.parquet"), Path(folder, "states.parquet")
        write_table(smart.to_table(), source)
        seconds, _ = timed(lambda: estimate_file(estimator, source, out, conventions=STANDARD), 1)
    yield {"job": "file to file", "tool": "gridse refined", "us": 1e6 * seconds / len(smart)}
    log.info("Timing the power flows")
    yield from _power_flows(simulation)


def _estimators(
    estimator: Estimator, simulation: Simulation, readings: Snapshots, machine: Machine
) -> Iterator[tuple[str, float, Voltages, float | None]]:
    from gridse.evaluation.classical import LeastSquares  # an optional extra

    known, repeats = readings.select(estimator.channels), REPEATS if len(readings) > 1 else SINGLE_REPEATS
    for method in ("refined", "analytic"):

        def work(method: Any = method) -> Any:
            return estimator.estimate_array(known.values, known.stds, method)

        seconds, result = timed(work, repeats)
        moved_bytes = known.values.nbytes + known.stds.nbytes + sum(array.nbytes for array in vars(result).values())
        floor_s = machine.floor_s(product_flops(work), moved_bytes) / len(readings)
        yield f"gridse {method}", seconds, Voltages.of(result), floor_s
    classical = LeastSquares(simulation.feeder, estimator.nodes, pseudo_readings(simulation.feeder, readings))
    model, update = classical.prepare(readings)
    seconds, result = timed(lambda: classical.solve(model, update, threads=_threads(len(readings))), repeats)
    yield "power-grid-model", seconds, classical.voltages(model, result), None


def _threads(snapshots: int) -> int:
    return torch.get_num_threads() if snapshots > 1 else -1


def _pandapower(feeder: Feeder, readings: Snapshots, truth: Snapshots) -> Record:
    seconds, distances_pu = [], []
    for row in range(min(PANDAPOWER_SNAPSHOTS, len(readings))):
        net = measured_net(feeder, readings, row)
        taken, found = timed(partial(pandapower_voltages, net, feeder), 1)
        seconds.append(taken)
        distances_pu.append(found.distance_pu(Voltages.read(truth.rows(slice(row, row + 1)), feeder.network.nodes)))
    return {
        "job": "estimate",
        "tool": "pandapower",
        "us": 1e6 * statistics.median(seconds),
        "error_pu": rms(np.array(distances_pu)),
    }


def _power_flows(simulation: Simulation) -> Iterator[Record]:
    from gridse.evaluation.classical import LeastSquares  # an optional extra

    feeder, network = simulation.feeder, simulation.feeder.network
    operation = operate(ratings(feeder), simulation.scenario)
    s_mva, hours = node_consumption(feeder, operation), len(operation.timestamps)
    seconds, v_pu = timed(lambda: solve_batch(network, s_mva, operation.source_vm_pu))
    yield {
        "job": "power flow",
        "tool": "gridse",
        "us": 1e6 * seconds / hours,
        "error_pu": simulation.runpp_difference_pu,
    }
    work = LeastSquares(feeder, network.nodes).power_flow(s_mva, operation.source_vm_pu, threads=_threads(hours))
    seconds, result = timed(work)
    error_pu = rms(np.abs(result["u_pu"] * np.exp(1j * result["u_angle"]) - v_pu))
    yield {"job": "power flow", "tool": "power-grid-model", "us": 1e6 * seconds / hours, "error_pu": error_pu}
    yield {"job": "power flow", "tool": "pandapower", "us": 1e6 * timed(partial(runpp, copy.deepcopy(feeder.net)))[0]}
