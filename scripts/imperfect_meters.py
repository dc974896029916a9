"""Measure the figures of docs/results.md for imperfect meters: python scripts/imperfect_meters.py FEEDER GROUP...

FEEDER is ieee123, or european_lv or ckt5 from GRIDSE_DATA. No network is given unless a line says so.
"""

import os
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from utility_circuits import FILES

from gridse import Estimator, Scenario, Settings, simulate, train
from gridse.errors import InputError
from gridse.evaluation.findings import Findings
from gridse.evaluation.scores import Voltages, rms
from gridse.evaluation.validation import live_regression, validate
from gridse.evaluation.withheld import REGRESSION, live_channels
from gridse.network.dss.circuit import Circuit
from gridse.network.phase_network import Changes
from gridse.network.tree import Role
from gridse.simulation.simulate import AnyFeeder, Simulation, open_feeder
from gridse.tables.schema import Limits
from gridse.tables.snapshots import Snapshots

# Of the loads, the noise and the faults. The design was tuned on seed 0.
SEED = int(os.environ.get("SEED", 201))
TRIALS = int(os.environ.get("TRIALS", 20))
HISTORY_HOURS, WEEK_HOURS = 26 * 168, 168
BRIEF, DAY = Settings(steps=1), pd.Timedelta(days=1)


@dataclass
class World:
    """Half a year of history, and a year after it."""

    feeder: AnyFeeder

    @cached_property
    def whole(self) -> Simulation:
        return simulate(
            self.feeder, Scenario(HISTORY_HOURS + 8760, "smart", seed=SEED, noise_seed=SEED, meter_class=0.5)
        )

    def hours(self, first: int, end: int, **options: object) -> Simulation:
        some = self.whole.rows(slice(first, end))
        return replace(some, scenario=replace(some.scenario, **options))

    def train(self, history: Snapshots, **options: object) -> Estimator:
        return train(history, self.feeder.source_buses, settings=BRIEF, **options)

    @cached_property
    def estimator(self) -> Estimator:
        return self.train(self.hours(0, HISTORY_HOURS).read("smart"))

    @cached_property
    def buses(self) -> list[str]:
        return list(dict.fromkeys(node.bus for node in self.feeder.customers))


def misses(estimator: Estimator, simulation: Simulation) -> tuple[np.ndarray, np.ndarray]:
    """Of the magnitudes in the held-out weeks, and whether the bars cover them."""
    readings = simulation.read("smart")
    rows = estimator.held_out(readings.timestamps)
    estimate = estimator.assess(readings.rows(rows)).estimate
    errors_pu = estimate.vm_pu - Voltages.read(simulation.exact.rows(rows), estimator.nodes).vm_pu
    return errors_pu, np.abs(errors_pu) < 1.96 * estimate.vm_pu_std


def gains(world: World) -> None:
    """Class errors against the clean case, at the customers."""
    for network in (None, world.feeder):
        figures = []
        for trial in range(1 + TRIALS // 4):
            history = world.hours(0, HISTORY_HOURS, meter_class=0.5 * (trial > 0), noise_seed=SEED + trial)
            estimator = world.train(history.read("smart"), network=network)
            errors_pu, is_covered = (part[:, estimator.layout.loads] for part in misses(estimator, history))
            phases = np.array([str(estimator.nodes[node].phase) for node in estimator.layout.loads])
            by_phase = [errors_pu[:, phases == phase] - errors_pu[:, phases == phase].mean() for phase in set(phases)]
            figures.append(
                (rms(errors_pu), rms(errors_pu - errors_pu.mean()), rms(np.hstack(by_phase)), is_covered.mean())
            )
        clean, (whole, beyond, beyond_phase, covered) = figures[0], np.mean(figures[1:], axis=0)
        print(
            f"  {'with' if network else 'no'} network: clean {clean[0]:.2e} pu; class 0.5 {whole:.2e}, beyond the "
            f"shared error {beyond / clean[0]:.2f}x, beyond each phase's {beyond_phase / clean[0]:.2f}x; covered "
            f"{covered:.1%}, at worst {min(one[3] for one in figures[1:]):.1%}",
            flush=True,
        )


def history(world: World) -> None:
    """One fault in the history. Prints the bars' coverage at its bus from then on, and the findings."""
    rng = np.random.default_rng(SEED)
    for text in (
        "voltage-bias:{0}=0.02",
        "voltage-bias:{0}=-0.013@{2}",
        "stuck:{0}@{2}",
        "drift:{0}=0.004@{2}",
        "swapped:{0}={1}@{2}",
        "reversed:{0}@{2}",
        "reversed:{0}",
        "unmetered-load:{0}=0.5@{2}",
        "dead:{0}@{2}",
        "whole volts",
    ):
        covered, named, others = [], 0, Counter()
        for _ in range(trials := max(TRIALS // 7, 1)):
            buses, hour = rng.choice(world.buses, 2, replace=False), rng.integers(1500, 3000)
            fault, kind = text.format(*buses, hour), text.split(":")[0]
            options = {"faults": (fault,)} if ":" in text else {"volt_step": 1 / 240}
            some = world.hours(0, HISTORY_HOURS, noise_seed=int(rng.integers(2**32)), **options)
            estimator = world.train(some.read("smart"))
            is_late = np.flatnonzero(estimator.held_out(some.exact.timestamps)) >= hour
            at_bus = [node.bus == buses[0] for node in estimator.nodes]
            covered.append(misses(estimator, some)[1][is_late][:, at_bus].mean())
            found = estimator.findings()
            named += ((found.kind == kind) & (found.bus == buses[0])).any()
            others.update(found.kind[(found.kind != kind) | ~found.bus.isin(buses)])
        print(
            f"  {text:28} covered {np.mean(covered):.0%}, at worst {min(covered):.0%}; "
            f"named {named} of {trials}; others {dict(others)}",
            flush=True,
        )


def audit(world: World) -> None:
    """A fault begins in new readings, which end two weeks later."""
    rng = np.random.default_rng(SEED)
    for text in (
        "voltage-bias:{0}={3}0.005@{2}",
        "stuck:{0}@{2}",
        "reversed:{0}@{2}",
        "swapped:{0}={1}@{2}",
        "unmetered-load:{0}=0.5@{2}",
        "clock:{0}=1@{2}",
        "drift:{0}=0.02@{2}",
    ):
        counts, others = Counter(), Counter()
        for _ in range(TRIALS):
            buses, hour = rng.choice(world.buses, 2, replace=False), HISTORY_HOURS + int(rng.integers(200, 8000))
            fault, kind = text.format(*buses, hour, rng.choice(["", "-"])), text.split(":")[0]
            some = world.hours(hour - int(rng.integers(48, WEEK_HOURS)), hour + 2 * WEEK_HOURS, faults=(fault,))
            found = world.estimator.audit(some.read("smart"))
            right = found[(found.kind == kind) & (found.bus == buses[0])]
            others.update(found.kind[(found.kind != kind) | ~found.bus.isin(buses)])
            start = world.whole.first + pd.Timedelta(hours=hour)
            is_met = len(right) > 0 and abs(right.start.iloc[0] - start) <= DAY
            is_met = is_met and (kind != "swapped" or set(buses) == set(found.bus[found.kind == kind]))
            if is_met and kind == "unmetered-load":
                own = [c for c in some.exact.channels if (c.quantity, c.bus) == ("p_mw", buses[0])]
                true_kwh = 500 * some.exact.select(own).values[some.exact.timestamps >= start].sum()
                is_met = abs(right["size"].iloc[0] / true_kwh - 1) <= 0.2
            counts.update(anything=len(found) > 0, named=len(right) > 0, met=bool(is_met))
        print(f"  {kind:15} of {TRIALS}: {dict(counts)}; other rows {dict(others)}", flush=True)


def lines(world: World) -> None:
    """One line's impedance rises so far that some voltage moves by 0.005 pu in the mean. The readings end in 3 days."""
    feeder, rng, counts = world.feeder, np.random.default_rng(SEED), Counter()
    estimator = world.train(world.hours(0, HISTORY_HOURS).read("smart"), network=feeder)
    problem, labels = estimator.twin.problem, estimator.calibration["line"]
    tree, grid = problem.tree, problem.grid

    def changed(label: str, factor: float, hour: int) -> Simulation:
        factors = np.where(np.array(labels) == label, factor, 1.0)
        other = (
            feeder.changed(Changes(lengths={label: factor}))
            if isinstance(feeder, Circuit)
            else feeder.changed(factors, factors)
        )
        return simulate(other, world.whole.scenario, only=lambda times: (np.arange(len(times)) - hour) // 72 == 0)

    def stations(label: str) -> set[int]:
        """The forks and meters between a line and the source."""
        point, passed = tree.branch_points[grid.labels.index(label)], set()
        while point >= 0:
            passed |= {tree.first[point]} & forks
            point = tree.parent[point]
        return passed

    is_fed = np.zeros(len(tree.parent), dtype=bool)
    is_fed[tree.load_points] = True
    for point in np.flatnonzero(tree.parent >= 0)[::-1]:
        is_fed[tree.parent[point]] |= is_fed[point]
    below = Counter(above for above, _ in {(tree.first[tree.parent[p]], tree.first[p]) for p in np.flatnonzero(is_fed)})
    forks = {point for point, count in below.items() if count > 1} | set(tree.first[tree.load_points])
    forks = {point for point in forks if tree.role[point] <= Role.winding}
    while counts["trials"] < TRIALS:
        label, hour = str(rng.choice(labels)), HISTORY_HOURS + int(rng.integers(200, 8000))
        before, after = world.hours(hour - WEEK_HOURS, hour), world.hours(hour, hour + 72)
        true_pu = Voltages.read(after.exact, feeder.nodes).vm_pu
        moved_pu = np.abs(
            (Voltages.read(changed(label, 2, hour).exact, feeder.nodes).vm_pu - true_pu).mean(axis=0)
        ).max()
        if moved_pu < 2e-5:  # it feeds no load
            continue
        try:
            exact = Snapshots.joined([before.exact, changed(label, 1 + 0.005 / moved_pu, hour).exact])
        except InputError:  # the changed feeder cannot carry its rated loads
            continue
        found = estimator.audit(replace(before, exact=exact).read("smart"))
        right = found[(found.kind == "network-changed") & found.line.notna()]
        is_placed = len(right) > 0 and len(stations(label) ^ stations(right.line.iloc[0])) <= 2
        counts.update(trials=1, anything=len(found) > 0, named=len(right) > 0, placed=is_placed)
    print(f"  with the network: {dict(counts)}")


def clean(world: World) -> None:
    """A year with class errors and no fault."""
    print(f"  in the history: {len(world.estimator.findings())} findings")
    year = world.hours(HISTORY_HOURS, None).read("smart")
    start = time.perf_counter()
    found = world.estimator.audit(year)
    seconds = time.perf_counter() - start
    print(f"  in the year after: {len(found)} findings for {len(world.buses)} customers, in {seconds:.0f} s")
    print(*found.detail, sep="\n")


def scores(estimator: Estimator, some: Simulation, truth: Snapshots | None, live: list[str]) -> str:
    """Of `validate`: the estimate's error over the regression's, and its bars."""
    findings = Findings("", estimator, Limits())
    validate(findings, some.read("smart"), truth, None, live=live)
    ours, rival = (next(r for r in findings.scores if r["method"] == name) for name in ("refined", REGRESSION))
    ratio = ours["vm_rms_pu"] / rival["vm_rms_pu"]
    return f"{ours['vm_rms_pu']:.2e} pu, {ratio:.2f}x the regression's; covered {ours['vm_coverage']:.1%}"


def thin(world: World) -> None:
    """Half of one phase's customers have fine voltmeters, the source has none, and each is withheld in turn."""
    for phase in dict.fromkeys(node.phase for node in world.feeder.customers):
        some = world.hours(0, HISTORY_HOURS, metered_phase=phase, unmetered=0.5, unmetered_source=True, noise=0.1)
        estimator = world.train(some.read("smart"), unmetered_source=True)
        print(f"  phase {phase}: {scores(estimator, some, None, [])}; {len(estimator.findings())} findings", flush=True)


def live(world: World) -> None:
    """Only the head and five customers report. The rival is a ridge regression on those readings and on the time."""
    rng = np.random.default_rng(SEED)
    for meter_class in (0.0, 0.5):
        some = world.hours(0, HISTORY_HOURS, meter_class=meter_class)
        estimator = world.train(some.read("smart"))
        for _ in range(3):
            buses = rng.choice(world.buses, 5, replace=False).tolist()
            readings, is_new = some.read("smart"), estimator.held_out(some.exact.timestamps)
            kept = live_channels(estimator, readings.channels, buses)
            plain = live_regression(estimator, readings.rows(~is_new), kept, with_clock=False)[REGRESSION]
            true_pu = Voltages.read(some.exact.rows(is_new), estimator.nodes).vm_pu
            plain_pu = rms(plain(readings.rows(is_new).select(kept)).vm_pu - true_pu)
            print(f"  class {meter_class}: {scores(estimator, some, some.exact, buses)}; without time {plain_pu:.2e}")


def large(world: World) -> None:
    """The time of an audit, and its false findings, on a model that was given the network."""
    estimator = world.train(world.hours(0, HISTORY_HOURS // 2).read("smart"), network=world.feeder)
    print(*estimator.summary(), sep="\n")
    world.estimator = estimator
    clean(world)


GROUPS = {group.__name__: group for group in (gains, history, audit, lines, clean, thin, live, large)}

if __name__ == "__main__":
    name = sys.argv[1]
    one = World(open_feeder(Path(os.environ["GRIDSE_DATA"], "feeders", FILES[name]) if name in FILES else name))
    for chosen in sys.argv[2:]:
        print(f"{name}, {chosen}: {GROUPS[chosen].__doc__}", flush=True)
        GROUPS[chosen](one)
