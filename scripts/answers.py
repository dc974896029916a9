"""Measure the figures of docs/results.md for an engineer's questions: python scripts/answers.py FEEDER GROUP...

FEEDER is ieee123, or european_lv or ckt5 from GRIDSE_DATA. The history is of smart meters with class 0.5 errors.
"""

import os
import sys
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from utility_circuits import FILES, without_labels

import gridse
from gridse import Estimator, Scenario, Settings, simulate, train
from gridse.cli.benchmarking import LARGE_FEEDER_HOURS
from gridse.evaluation.panel import wrong_network
from gridse.evaluation.scores import Voltages, rms
from gridse.evaluation.withheld import live_channels
from gridse.network.dss.circuit import Circuit
from gridse.simulation.dss.hours import solve_hours
from gridse.simulation.dss.ratings import circuit_ratings
from gridse.simulation.dss.wrong import wrong_circuit
from gridse.simulation.operation import operate
from gridse.simulation.simulate import AnyFeeder, Simulation, open_feeder
from gridse.studies import sensors
from gridse.studies.headroom import MATERIAL_PU
from gridse.studies.hosting import hosting
from gridse.studies.survey import survey
from gridse.tables.schema import Limits
from gridse.tables.snapshots import Snapshots

# Of the loads, the noise and the circuit's faults. The design was tuned on seed 0.
SEED = int(os.environ.get("SEED", 201))
HOURS = int(os.environ.get("HOURS", 8760))
# Both circuits are supplied at 1.05 pu, so the limits are those of EN 50160.
LIMITS = Limits(0.9, 1.1)
# The truth of so many customers is sought, in the hours in which some voltage is among its highest.
CUSTOMERS, TIGHTEST_HOURS = 60, 12
BRIEF = Settings(steps=1)


@dataclass
class World:
    """A year of a feeder."""

    feeder: AnyFeeder

    @cached_property
    def year(self) -> Simulation:
        return simulate(self.feeder, Scenario(HOURS, "smart", seed=SEED, noise_seed=SEED, meter_class=0.5))

    @cached_property
    def readings(self) -> Snapshots:
        return self.year.read("smart")

    def train(self, readings: Snapshots, **options: object) -> Estimator:
        return train(readings, self.feeder.source_buses, settings=BRIEF, **options)

    @cached_property
    def is_day(self) -> np.ndarray:
        return np.isin(self.year.exact.timestamps.hour, range(9, 16))

    @cached_property
    def true_kw(self) -> pd.Series:
        """The PV that some single-phase customers can add, by secant steps in OpenDSS."""
        feeder = self.feeder
        assert isinstance(feeder, Circuit)
        vm_pu = Voltages.read(self.year.exact, feeder.customers).vm_pu
        operation = operate(circuit_ratings(feeder), self.year.scenario)
        operation = operation.rows(operation.timestamps.get_indexer(self.year.exact.timestamps))
        column, by_day = {node: n for n, node in enumerate(feeder.customers)}, np.where(self.is_day[:, None], vm_pu, 0)
        nodes = [feeder.wiring.nodes_at(load) for load in feeder.parts("load")]
        counts = pd.Series([node.bus for node in feeder.customers]).value_counts()
        single = list({own[0].bus: n for n, own in enumerate(nodes) if counts[own[0].bus] == 1}.values())
        chosen = np.random.default_rng(SEED).permutation(single)[:CUSTOMERS]
        common = pd.Series(by_day.argmax(axis=0)).value_counts().index[: TIGHTEST_HOURS - 4].to_numpy()
        own_hours = [np.argsort(-by_day[:, column[nodes[load][0]]])[:4] for load in chosen]
        hours = np.array([np.resize(np.append(own, common), TIGHTEST_HOURS) for own in own_hours]).ravel()
        room_pu, sizes_mw = np.maximum(LIMITS.high_pu - vm_pu[hours], MATERIAL_PU), np.full(len(chosen), 0.005)
        for _ in range(6):
            some = operation.rows(hours)
            some.pv_mw[np.arange(len(hours)), chosen.repeat(TIGHTEST_HOURS)] += sizes_mw.repeat(TIGHTEST_HOURS)
            after_pu = Voltages.read(solve_hours(feeder, some, [], regulate=False), feeder.customers).vm_pu
            sizes_mw /= ((after_pu - vm_pu[hours]) / room_pu).reshape(len(chosen), -1).max(axis=1)
        return pd.Series(1000 * sizes_mw, [nodes[load][0].bus for load in chosen])

    def regression_kw(self, readings: Snapshots) -> pd.Series:
        """Each meter by itself, as MoHCA does: its voltage's steps are regressed on those of its P and Q."""
        found = {}
        for bus in self.true_kw.index:
            own = readings.select(sorted(channel for channel in readings.channels if channel.bus == bus)).values
            steps = np.diff(own, axis=0)
            slope = -np.linalg.lstsq(steps[:, :-1], steps[:, -1])[0][0]
            found[bus] = 1000 * max(LIMITS.high_pu - own[self.is_day, -1].max(), MATERIAL_PU) / slope
        return pd.Series(found)


def _hosting(world: World, readings: Snapshots, name: str, **options: object) -> None:
    estimator, true_kw = world.train(readings, **options), world.true_kw
    start = time.perf_counter()
    table = hosting(estimator, readings, LIMITS).table
    seconds, found = time.perf_counter() - start, table.set_index("bus").loc[true_kw.index]
    for who, kw in ((name, found.pv_kw), ("  a regression for each meter", world.regression_kw(readings))):
        errors = kw - true_kw
        print(
            f"  {who}: mean absolute error {errors.abs().mean():.2f} kW, {(errors / true_kw).abs().mean():.1%}; "
            f"median error {(errors / true_kw).median():+.1%}"
        )
    print(
        f"    true mean {true_kw.mean():.1f} kW; low holds {np.mean(found.pv_kw_low <= true_kw):.0%}, high "
        f"{np.mean(found.pv_kw_high >= true_kw):.0%}, {((found.pv_kw_high - found.pv_kw_low) / true_kw).median():.0%} "
        f"apart; {len(table)} customers in {seconds:.0f} s"
    )


def capacity(world: World) -> None:
    """PV hosting capacity without a network or phase labels."""
    _hosting(world, without_labels(world.readings), "gridse")


def no_q(world: World) -> None:
    """The same without any Q."""
    readings = world.readings
    _hosting(world, without_labels(readings.select([c for c in readings.channels if c.quantity != "q_mvar"])), "gridse")


def speed(world: World) -> None:
    """The time for a year's hosting capacity, with the true circuit's ratings and a model of 13 weeks."""
    estimator = world.train(world.readings.rows(slice(LARGE_FEEDER_HOURS)), network=world.feeder)
    start = time.perf_counter()
    table = hosting(estimator, world.readings, LIMITS).table
    print(f"  {len(table)} customers in {time.perf_counter() - start:.0f} s")


def losses(world: World) -> None:
    """A year's losses and the transformers' peak loadings, with a circuit that is wrong."""
    feeder, exact = world.feeder, world.year.exact
    wrong = wrong_circuit(feeder, SEED)[0] if isinstance(feeder, Circuit) else wrong_network(feeder)
    estimator = world.train(world.readings, network=wrong)
    start = time.perf_counter()
    tables = survey(estimator, world.readings, LIMITS).tables
    seconds, energy = time.perf_counter() - start, tables.energy.set_index("energy")
    true_kwh = -1000 * exact.values[:, [c.quantity == "p_mw" and not c.line for c in exact.channels]].sum()
    kwh, std = energy.loc["technical losses"]
    print(
        f"  losses {kwh / true_kwh - 1:+.1%} ± {1.96 * std / true_kwh:.1%} of {true_kwh:,.0f} kWh; in {seconds:.0f} s"
    )
    print(f"  unaccounted {energy.kwh['unaccounted'] / energy.kwh['net infeed']:+.2%}; {len(tables.findings)} findings")
    if isinstance(feeder, Circuit):
        found = tables.loading[tables.loading.line.str.startswith("transformer.")].groupby("line").first()
        errors = (found.loading_percent - _true_loadings(world, found.time)).dropna().abs()
        print(
            f"  peak loading of {len(errors)} transformers: mean error {errors.mean():.2f} points, "
            f"{np.mean(errors <= 2):.1%} within 2, at worst {errors.max():.1f}"
        )


def _true_loadings(world: World, times: pd.Series) -> pd.Series:
    """Each transformer's highest winding current in OpenDSS, over the hours in which any is estimated to peak."""
    from gridse.network.dss.engine import activate, phasors
    from gridse.simulation.dss.hours import _Player

    feeder = world.feeder
    operation = operate(circuit_ratings(feeder), world.year.scenario)
    player, peaks = _Player(feeder, np.flatnonzero(operation.pv_mw.any(axis=0)), (), False), {}
    for hour in operation.timestamps.get_indexer(times.unique()):
        player.solve(operation, hour)
        for part in feeder.parts("transformer"):
            player.engine.Transformers.Name(part.name)
            # A delta's line currents are not its windings', so a three-phase unit is read at its secondary.
            player.engine.Transformers.Wdg(winding := 1 + (part.phases == 3))
            kv = player.engine.Transformers.kV() * (3**0.5 if part.phases == 3 else 1)
            rated_a = player.engine.Transformers.kVA() / kv
            currents = phasors(activate(player.engine, part.label).Currents()).reshape(len(part.conductors), -1)
            amps = np.abs(currents[winding - 1, : part.phases]).max()
            peaks[part.label] = max(peaks.get(part.label, 0), 100 * amps / rated_a)
    return pd.Series(peaks)


def placing(world: World) -> None:
    """The fall of the magnitudes' error in the held-out weeks, from the head alone to five more live meters."""
    rng = np.random.default_rng(SEED)
    for meter_class in (0.5, 0.0):
        year = replace(world.year, scenario=replace(world.year.scenario, meter_class=meter_class))
        estimator = world.train(readings := year.read("smart"))
        is_new, loads = estimator.held_out(readings.timestamps), list(estimator.layout.loads)
        new, true_pu = readings.rows(is_new), Voltages.read(year.exact.rows(is_new), estimator.nodes).vm_pu

        def error_pu(buses: list[str], estimator=estimator, new=new, true_pu=true_pu, loads=loads) -> float:
            estimate = estimator.assess(new.select(live_channels(estimator, new.channels, buses))).estimate
            return rms((estimate.vm_pu - true_pu)[:, loads])

        table = sensors.place(estimator, readings.rows(~is_new), LIMITS, 5).table
        buses = list(dict.fromkeys(estimator.nodes[load].bus for load in loads))
        head, placed = error_pu([]), error_pu(table.bus.tolist())
        drawn = np.mean([error_pu(rng.choice(buses, 5, replace=False).tolist()) for _ in range(20)])
        print(
            f"  class {meter_class}: head {head:.2e}, drawn {drawn:.2e}, placed {placed:.2e}: "
            f"{(head - placed) / (head - drawn):.2f}x; foreseen {table.vm_pu_std[4]:.2e}"
        )


def sandia() -> None:
    """One meter of 120 V, with nothing else known. Its clock is local, though the file marks it as UTC."""
    file = pd.read_csv(Path(os.environ["GRIDSE_DATA"], "meters", "mohca_loc1.csv.gz"))
    readings = pd.DataFrame({"timestamp": file.datetime, "bus": file.busname, "vm_pu": file.v_reading / 120})
    readings = readings.assign(p_kw=file.kw_reading, q_kvar=file.kvar_reading)
    estimator = train(readings, "street", unmetered_source=True, settings=BRIEF)
    print(gridse.hosting(estimator, readings, timezone="UTC").iloc[0].to_dict())


GROUPS = {group.__name__: group for group in (capacity, no_q, speed, losses, placing)}

if __name__ == "__main__":
    if (name := sys.argv[1]) == "sandia":
        sandia()
        sys.exit()
    one = World(open_feeder(Path(os.environ["GRIDSE_DATA"], "feeders", FILES[name]) if name in FILES else name))
    for chosen in sys.argv[2:]:
        print(f"{name}, {chosen}: {GROUPS[chosen].__doc__}", flush=True)
        GROUPS[chosen](one)
