"""Measure the figures of docs/results.md for utility circuits: python scripts/utility_circuits.py FEEDER [MODEL...].

FEEDER is european_lv, ckt5 or 8500, which are read from GRIDSE_DATA, or town, which is a synthetic feeder of 34,603
nodes with its low voltage. Each has 13 weeks of synthetic smart meters, at its customers and its head.
"""

import os
import re
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from gridse import Estimator, Scenario, simulate, train
from gridse.cli.benchmarking import LARGE_FEEDER_HOURS
from gridse.evaluation.scores import Voltages, score
from gridse.network.corrected import changes_table
from gridse.network.dss.circuit import Circuit
from gridse.simulation.dss.town import town_circuit
from gridse.simulation.dss.wrong import wrong_circuit
from gridse.tables.schema import Limits
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span

FILES = {"european_lv": "european_lv/Master.dss", "ckt5": "epri_ckt5/Master_ckt5.dss", "8500": "ieee8500/Master.dss"}
# Of the loads, the noise and the circuit's faults. Nothing was tuned on it.
SEED = 201
TOWN_SUBSTATIONS = 100
# How wrong the circuit is that training gets. With "none" it gets none, and the meters have no phase labels either.
MODELS = {"true": {"lengths": 0, "phases": 0}, "wrong": {}, "services": {"customers": 0.03}, "none": None}


def open_circuit(feeder: str) -> Circuit:
    """By its name on the command line."""
    if feeder == "town":
        return town_circuit(TOWN_SUBSTATIONS, SEED)
    return Circuit.from_file(Path(os.environ["GRIDSE_DATA"], "feeders", FILES[feeder]))


def without_labels(readings: Snapshots) -> Snapshots:
    """A single-phase meter does not know its phase."""
    voltmeters = Counter(channel.bus for channel in readings.channels if channel.quantity == "vm_pu")
    return replace(
        readings, channels=tuple(c._replace(phase=None) if voltmeters[c.bus] == 1 else c for c in readings.channels)
    )


def transformer_of(circuit: Circuit, bus: str) -> str:
    """The nearest one above a bus."""
    part, terminal = circuit.wiring.feeders(bus)[0]
    return part.name if part.kind == "transformer" else transformer_of(circuit, part.conductors[terminal][0].bus)


def show_meters(circuit: Circuit, estimator: Estimator) -> None:
    """A found transformer stands for the true one that feeds most of its customers, and no two for the same."""
    counts = Counter(node.bus for node in circuit.customers)
    single = {node.bus: node.phase for node in circuit.customers if counts[node.bus] == 1}
    meters = estimator.meters().drop_duplicates("bus").set_index("bus").loc[list(single)]
    true = [transformer_of(circuit, bus) for bus in single]
    pairs = pd.DataFrame({"true": true, "found": meters.transformer.fillna("").to_numpy()}).value_counts().reset_index()
    right = pairs.drop_duplicates("found").drop_duplicates("true")["count"].sum()
    print(f"    phases {np.mean(meters.phase == pd.Series(single)):.1%}, transformers {right / len(true):.1%}")


def measure(feeder: str, model: str, history: Snapshots, truth: Snapshots, readings: Snapshots) -> None:
    """In a process of its own, so that the peak memory is that of training."""
    circuit, faults = open_circuit(feeder), MODELS[model]
    given = None if faults is None else wrong_circuit(circuit, SEED, **faults)[0]
    start = time.perf_counter()
    estimator = train(history, circuit.source_buses, network=given)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(f"  {model}: trained in {time.perf_counter() - start:.0f} s and {int(peak) / 1e6:.1f} GB")
    known = estimator.layout.known(readings)
    estimator.estimate_array(known.values[:8], known.stds[:8])
    start = time.perf_counter()
    estimate = estimator.estimate_array(known.values, known.stds)
    us = 1e6 * (time.perf_counter() - start) / len(readings)
    print(f"    {us:.0f} us a snapshot; snapshots by status {np.bincount(estimate.status)}")
    both, customers = (Voltages.of(estimate), Voltages.read(truth, estimator.nodes)), set(circuit.customers)
    is_customer = np.array([node in customers for node in estimator.nodes])
    print(f"    {np.isnan(both[1].vm_pu[0]).sum()} nodes on a phase that their bus has not")
    for name, which in {"all nodes": is_customer | True, "customers": is_customer, "others": ~is_customer}.items():
        found, true = (Voltages(*(part if part is None else part[:, which] for part in vars(v).values())) for v in both)
        one = score(found, true, Limits())
        print(
            f"    {name:10} {one['error_pu']:.2e} pu, |V| {one['vm_rms_pu']:.2e}, "
            f"covered {one['vm_coverage']:.1%} and {one['va_coverage']:.1%}"
        )
    show_meters(circuit, estimator)
    print(f"    false findings: {estimator.findings().kind.value_counts().to_dict()}")
    if given is not None:
        print(f"    claimed: {changes_table(given, estimator.calibration).change.value_counts().to_dict()}")


if __name__ == "__main__":
    weeks = simulate(open_circuit(sys.argv[1]), Scenario(LARGE_FEEDER_HOURS, seed=SEED, noise_seed=SEED))
    smart = without_labels(weeks.read("smart"))
    held_out = Span.of(smart.timestamps).held_out(smart.timestamps)
    job = smart, weeks.exact.rows(held_out), smart.rows(held_out)
    del weeks
    for chosen in sys.argv[2:] or MODELS:
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            child.submit(measure, sys.argv[1], chosen, *job).result()
