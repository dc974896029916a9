"""The classical tools on a benchmark's readings, with torch's number of threads."""

import copy
import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from gridse.evaluation.benchmark.measure import Workload
from gridse.evaluation.benchmark.timing import timed
from gridse.evaluation.least_squares.balanced import LeastSquares
from gridse.evaluation.least_squares.pandapower_estimator import measured_net, pandapower_voltages
from gridse.evaluation.least_squares.three_phase import PhaseLeastSquares, can_represent
from gridse.evaluation.panel import pseudo_readings
from gridse.evaluation.scores import Record, Voltages, rms
from gridse.network.dss.circuit import Circuit
from gridse.network.feeder import Feeder, runpp
from gridse.progress import log
from gridse.simulation.batch_flow import solve_batch
from gridse.simulation.operation import operate
from gridse.simulation.powerflow import node_consumption, ratings, solve_by_runpp
from gridse.simulation.simulate import AnyFeeder

PANDAPOWER_SNAPSHOTS = 3
# Its estimator forms dense matrices, which outgrow the memory on a larger feeder.
PANDAPOWER_NODES = 3000
SEQUENTIAL = -1


def peer_timings(workload: Workload, feeder: AnyFeeder) -> Iterator[Record]:
    """The estimators, which know the true network, and on a balanced one all three power flows."""
    log.info("Timing power-grid-model and pandapower")
    nodes = feeder.nodes
    if not (can_represent(feeder) if isinstance(feeder, Circuit) else feeder.network.is_reciprocal):
        log.info("They cannot represent this feeder, and are left out")
        return
    for job, readings in workload.jobs.items():
        classical = (
            PhaseLeastSquares(feeder, nodes)
            if isinstance(feeder, Circuit)
            else LeastSquares(feeder, nodes, pseudo_readings(feeder, readings))
        )
        model, update = classical.prepare(readings)
        threads = torch.get_num_threads() if len(readings) > 1 else SEQUENTIAL
        seconds, result = timed(partial(classical.solve, model, update, threads=threads))
        error = workload.error(classical.voltages(model, result), nodes)
        yield {"job": job, "tool": "power-grid-model", "us": 1e6 * seconds / len(readings)} | error
    if isinstance(feeder, Circuit):
        return

    if len(nodes) <= PANDAPOWER_NODES:
        yield _pandapower_estimate(workload, feeder)
    yield from _power_flows(workload, feeder)


def _pandapower_estimate(workload: Workload, feeder: Feeder) -> Record:
    smart = workload.jobs["estimate"]
    nets = (measured_net(feeder, smart, row) for row in range(min(PANDAPOWER_SNAPSHOTS, len(smart))))
    times_s, found = zip(*(timed(partial(pandapower_voltages, net, feeder)) for net in nets), strict=True)
    stacked = Voltages(np.stack([one.vm_pu for one in found]), np.stack([one.va_degree for one in found]))
    error = workload.error(stacked, feeder.nodes)
    return {"job": "estimate", "tool": "pandapower", "us": 1e6 * statistics.median(times_s)} | error


def _power_flows(workload: Workload, feeder: Feeder) -> Iterator[Record]:
    """Each error is against `runpp`, in a few hours."""
    network, operation = feeder.network, operate(ratings(feeder), workload.scenario)
    operation = operation.rows(operation.timestamps.isin(workload.exact.timestamps))
    s_mva, source_vm_pu = node_consumption(feeder, operation), operation.source_vm_pu
    sample = np.arange(min(PANDAPOWER_SNAPSHOTS, len(s_mva)))
    reference_pu = solve_by_runpp(feeder, operation.rows(sample)).v_pu
    own_s, v_pu = timed(partial(solve_batch, network, s_mva, source_vm_pu))
    peer_s, result = timed(
        LeastSquares(feeder, network.nodes).power_flow(s_mva, source_vm_pu, threads=torch.get_num_threads())
    )
    for tool, seconds, found_pu in (
        ("gridse", own_s, v_pu),
        ("power-grid-model", peer_s, result["u_pu"] * np.exp(1j * result["u_angle"])),
    ):
        error_pu = rms(np.abs(found_pu[sample] - reference_pu))
        yield {"job": "power flow", "tool": tool, "us": 1e6 * seconds / len(s_mva), "error_pu": error_pu}
    yield {"job": "power flow", "tool": "pandapower", "us": 1e6 * timed(partial(runpp, copy.deepcopy(feeder.net)))[0]}
