"""Measure the operating envelopes against OpenDSS: python scripts/envelopes.py FEEDER [GROUP ...]

FEEDER is european_lv or ckt5, from GRIDSE_DATA. gridse learns it from 12 weeks of synthetic smart meters with class 0.5
errors, without a network or phase labels. The week after those is scored. SEED chooses the loads and the customers.
"""

import os
import sys
import time
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from utility_circuits import open_circuit, without_labels

import gridse
from gridse.evaluation.scores import Voltages
from gridse.progress import quietly
from gridse.simulation.dss.hours import solve_hours
from gridse.simulation.dss.ratings import circuit_ratings
from gridse.simulation.operation import operate
from gridse.studies.corners import Corners

# The design was tuned on seed 0.
SEED = int(os.environ.get("SEED", 801))
HISTORY_HOURS, WEEK = 12 * 168, 168
# Every so many hours are scored. One that shares no factor with 24 meets all times of day.
STRIDE = int(os.environ.get("STRIDE", 1))
# Both circuits are supplied at 1.05 pu, so the limits are those of EN 50160.
LOW_PU, HIGH_PU = 0.9, 1.1
# Of export and import. In Europe: a usual inverter's size, and a 63 A fuse. On ckt5 those would hardly ever meet a
# limit, so there both are a 200 A service.
CAPS_KW = {"european_lv": (10.0, 14.5), "ckt5": (48.0, 48.0)}
RANDOM_CORNERS = int(os.environ.get("CORNERS", 100))


class World:
    def __init__(self, name):
        self.name, self.circuit, self.rng = name, open_circuit(name), np.random.default_rng(SEED)
        scenario = gridse.Scenario(HISTORY_HOURS + WEEK, "smart", seed=SEED, noise_seed=SEED, meter_class=0.5)
        simulation = gridse.simulate(self.circuit, scenario)
        self.readings = without_labels(simulation.read("smart"))
        self.rows = HISTORY_HOURS + np.arange(0, WEEK, STRIDE)
        self.operation = operate(circuit_ratings(self.circuit), scenario).rows(self.rows)
        buses = pd.Series([self.circuit.wiring.nodes_at(load)[0].bus for load in self.circuit.parts("load")])
        is_single = np.array([len(self.circuit.wiring.nodes_at(load)) == 1 for load in self.circuit.parts("load")])
        self.all_buses = buses.unique()
        single = buses[is_single & ~buses.duplicated(keep=False)].index
        self.loads = np.sort(self.rng.choice(single, len(buses) // 3, replace=False))
        self.buses = buses[self.loads].tolist()

    @cached_property
    def model(self):
        """MODELS names a folder in which to keep it, since ckt5 takes minutes to learn."""
        path = Path(os.environ.get("MODELS", ""), f"{self.name}-{SEED}.safetensors")
        if "MODELS" in os.environ and path.exists():
            return gridse.load(path)
        history = self.readings.rows(slice(HISTORY_HOURS))
        model = gridse.train(history, self.circuit.source_buses, settings=gridse.Settings(steps=1))
        if "MODELS" in os.environ:
            model.save(path)
        return model

    def envelopes(self, readings, buses=None, **options):
        customers = pd.DataFrame({"bus": self.buses if buses is None else buses})
        customers = customers.assign(export_kw=CAPS_KW[self.name][0], import_kw=CAPS_KW[self.name][1])
        return gridse.envelopes(self.model, readings, customers, vm_min=LOW_PU, vm_max=HIGH_PU, **options)

    def grants_mw(self, table):
        sizes = table.pivot(index="timestamp", columns="bus", values=["export_kw", "import_kw"])
        return (
            np.hstack([sizes[name].loc[self.operation.timestamps, self.buses] for name in sizes.columns.levels[0]])
            / 1000
        )

    def voltages_pu(self, rows, powers_mw):
        """In OpenDSS, with the flexible customers' net powers set. NaN without a solution."""
        some = self.operation.rows(rows)
        some.pv_mw[:, self.loads], some.load_mva.real[:, self.loads] = 0, powers_mw
        with quietly():
            exact = solve_hours(self.circuit, some, [], regulate=False, given=set(self.buses))
        return Voltages.read(exact, self.circuit.customers).vm_pu

    def excess(self, rows, powers_mw):
        vm_pu = self.voltages_pu(rows, powers_mw)
        return np.hstack([vm_pu - HIGH_PU, LOW_PU - vm_pu]), np.zeros((len(rows), 2 * vm_pu.shape[1]))

    @cached_property
    def corners(self):
        """Those of the true circuit."""
        count, step_mw = len(self.loads), 0.001
        excess = self.excess(np.zeros(count + 1, int), step_mw * np.eye(count + 1, count, -1))[0]
        phases = np.array(["abc".index(node.phase) for node in self.circuit.customers])
        caps_mw = np.repeat(CAPS_KW[self.name], count) / 1000
        return Corners((excess[1:] - excess[0]) / step_mw, np.append(2 * phases, 2 * phases + 1), caps_mw, "equal")

    @cached_property
    def ideal_mw(self):
        return self.corners.grants(self.excess, len(self.rows))[0]

    def broken(self, grants_mw, randoms):
        """Which intervals pass a limit at full use, at the worst corner of each phase's limits, or at random ones."""
        count, slopes, groups = len(self.loads), self.corners.slopes, self.corners.groups
        worst = [slopes[:, groups == group].sum(axis=1) > 0 for group in np.unique(groups)]
        corners = [np.zeros(count, bool), np.ones(count, bool), *worst]
        corners += [self.rng.random((len(grants_mw), count)) < 0.5 for _ in range(randoms)]
        powers_mw = np.vstack([np.where(one, grants_mw[:, count:], -grants_mw[:, :count]) for one in corners])
        excess = self.excess(np.tile(np.arange(len(grants_mw)), len(corners)), powers_mw)[0]
        return ~(excess.max(axis=1) <= 0).reshape(len(corners), -1).all(axis=0)

    def show(self, name, grants_mw, randoms=RANDOM_CORNERS):
        shares = [a.sum() / b.sum() for a, b in zip(np.hsplit(grants_mw, 2), np.hsplit(self.ideal_mw, 2), strict=True)]
        broken = self.broken(grants_mw, randoms)
        print(
            f"{name}: {grants_mw.sum() / self.ideal_mw.sum():.1%} of the energy (export {shares[0]:.1%}, import "
            f"{shares[1]:.1%}; {1000 * grants_mw.mean():.2f} kW); {broken.sum()} of {len(broken)} intervals broken",
            flush=True,
        )


def live(world):
    """From each interval's own readings."""
    world.show("live", world.grants_mw(world.envelopes(world.readings.rows(world.rows).to_table())))


def ahead(world):
    """From the readings up to the evening before."""
    days = [
        world.envelopes(
            world.readings.rows(slice(first)).to_table(), day=world.readings.timestamps[first], interval="1h"
        )
        for first in range(HISTORY_HOURS, HISTORY_HOURS + WEEK, 24)
    ]
    world.show("a day ahead", world.grants_mw(pd.concat(days)))


def rivals(world):
    """Both are tuned on the scored week's truth, to the most that breaks no limit in it."""
    halves = np.hsplit(world.ideal_mw, 2)
    count, rows = len(world.loads), np.arange(len(world.rows))
    idle_pu = world.voltages_pu(rows, np.zeros((len(rows), count)))
    # The customer whose voltage varies most, read before any grant and without a meter's error.
    watched_pu = idle_pu[:, idle_pu.std(axis=0).argmax()]
    for name, degree in (("a fixed limit", 0), ("a one-customer curve", 1)):
        parts = []
        for half in halves:
            fitted = np.polyval(np.polyfit(watched_pu, half.mean(axis=1), degree), watched_pu)
            parts.append(np.outer(np.maximum(fitted - (fitted - half.min(axis=1)).max(), 0), np.ones(count)))
        world.show(name, np.minimum(np.hstack(parts), world.corners.caps_mw), randoms=0)


def speed(world):
    """A day of five-minute envelopes from a table, with a third of the customers flexible and with all."""
    day = world.readings.rows(slice(HISTORY_HOURS - 288, HISTORY_HOURS))
    day = replace(day, timestamps=pd.date_range(day.timestamps[-1], periods=288, freq="5min")).to_table()
    history, date = world.readings.rows(slice(HISTORY_HOURS)).to_table(), world.readings.timestamps[HISTORY_HOURS]
    for buses in (world.buses, world.all_buses):
        calls = {
            "read": partial(world.envelopes, day, buses),
            "forecast": partial(world.envelopes, history, buses, day=date),
        }
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            print(f"{len(buses):,} flexible, {name}: {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    world = World(sys.argv[1])
    for group in sys.argv[2:] or ["live", "ahead", "rivals", "speed"]:
        globals()[group](world)
