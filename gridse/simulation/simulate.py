"""A scenario, played on a feeder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandapower as pp
import pandas as pd

from gridse.errors import InputError, listing
from gridse.model.layout import MAX_NODES
from gridse.network.dss.circuit import Circuit
from gridse.network.feeder import Feeder
from gridse.network.pandapower_sensors import net_measurements
from gridse.network.pgm_file import is_pgm, read_dataset
from gridse.network.pgm_sensors import pgm_readings
from gridse.simulation.builtin import BUILT_IN, build_net
from gridse.simulation.dss.builtin import THREE_PHASE, build_circuit
from gridse.simulation.dss.hours import solve_hours
from gridse.simulation.dss.ratings import circuit_ratings
from gridse.simulation.faults import MeterFault
from gridse.simulation.interruptions import Interruption, cut_off
from gridse.simulation.inverters import CAPACITY_SHARE, Plants
from gridse.simulation.meters import read_meters
from gridse.simulation.network_file import read_net
from gridse.simulation.operation import operate, streams
from gridse.simulation.powerflow import ratings, solve
from gridse.simulation.scenario import MeterSet, Scenario
from gridse.simulation.truth import exact_channels
from gridse.tables.schema import Node
from gridse.tables.snapshots import Snapshots

# Thirteen weeks of the largest circuit are 109 million.
MAX_BUS_HOURS = 110_000_000
# The upper limit of EN 50160, which is wider than that of ANSI C84.1.
HIGH_PU = 1.1
CIRCUIT_ENDINGS = (".dss", ".txt")
AnyFeeder: TypeAlias = Feeder | Circuit
FeederSource: TypeAlias = str | Path | pp.pandapowerNet | AnyFeeder
HourChoice = Callable[[pd.DatetimeIndex], np.ndarray]


@dataclass(frozen=True)
class Simulation:
    """The exact states of the hours that have a solution."""

    feeder: AnyFeeder
    scenario: Scenario
    exact: Snapshots
    unsolved: pd.DatetimeIndex
    runpp_difference_pu: float
    unknown_hours: int
    """How many hours a profile has a gap in."""
    first: pd.Timestamp
    """The scenario's first hour, solved or not."""

    @property
    def truth(self) -> pd.DataFrame:
        """The exact values at every bus, as a readings table."""
        return self.exact.to_table()

    @property
    def readings(self) -> pd.DataFrame:
        """What the scenario's meters read."""
        return self.read(self.scenario.meters).to_table()

    @property
    def metered(self) -> set[Node]:
        """The nodes with a customer's meter."""
        customers = [node for node in self.feeder.customers if self.scenario.metered_phase in (None, node.phase)]
        order = streams(self.scenario.seed)["meters"].permutation(len(customers))
        metered = {customers[index] for index in order[round(self.scenario.unmetered * len(customers)) :]}
        return metered - {self.feeder.nodes[index] for index in plant_sites(self.feeder, self.scenario)}

    def read(self, meters: MeterSet, *, noise: float | None = None) -> Snapshots:
        """What a meter set reads; each set has noise of its own."""
        scenario = self.scenario if noise is None else replace(self.scenario, noise=noise)
        sources = self.feeder.source_buses
        read = read_meters(self.exact, meters, scenario, metered=self.metered, source_buses=sources, first=self.first)
        for one in _interruptions(self.feeder, scenario, (*scenario.outages, *scenario.silences)):
            read = one.blanked(read, self.first, np.nan)
        return read

    def summary(self) -> list[str]:
        """What a user should know, one sentence a line."""
        lines = [f"Simulated {len(self.exact):,} synthetic hours on {self.feeder.name}."]
        if self.runpp_difference_pu:
            lines.append(f"A sample agrees with pandapower's runpp within {self.runpp_difference_pu:.0e} pu.")
        for profile in (self.scenario.load_profile, self.scenario.pv_profile):
            lines += () if profile is None else profile.notes
        if self.unknown_hours:
            lines.append(f"{self.unknown_hours:,} hours that a profile has no value for are left out.")
        if len(self.unsolved):
            lines.append(f"{len(self.unsolved):,} hours have no power-flow solution and are left out.")
        if isinstance(self.feeder, Circuit) and self.feeder.has_regulators and self.scenario.regulators == "fixed":
            is_magnitude = [channel.quantity == "vm_pu" for channel in self.exact.channels]
            if (highest_pu := self.exact.values.max(axis=0, initial=0)[is_magnitude].max()) > HIGH_PU:
                lines.append(
                    f"With the taps held where the rated loads put them, voltages reach {highest_pu:.2f} pu; "
                    "--regulators active lets them move."
                )
        if isinstance(self.feeder, Feeder) and (fixed := self.feeder.steady_kinds):
            lines.append(f"These elements keep the settings that the network gives them: {listing(fixed)}.")
        lines += self.feeder.notes
        if self.feeder.dead_buses:
            lines.append(f"These buses are de-energised and are left out: {listing(self.feeder.dead_buses)}.")
        return lines

    def rows(self, which: np.ndarray | slice) -> "Simulation":
        """Some of the solved hours."""
        return replace(self, exact=self.exact.rows(which))


def open_feeder(feeder: FeederSource) -> AnyFeeder:
    """A built-in feeder by its name, a network file, an OpenDSS script, or a copy of a net."""
    if isinstance(feeder, AnyFeeder):
        return feeder
    if isinstance(feeder, pp.pandapowerNet):
        return Feeder.from_net(feeder, feeder.name or "the network")
    if str(feeder) in BUILT_IN:
        return Feeder.from_net(build_net(str(feeder)), str(feeder))
    if str(feeder) in THREE_PHASE:
        return build_circuit(str(feeder))
    if not (path := Path(feeder)).is_file():
        raise InputError(f"the feeder {str(feeder)!r} is neither a file nor one of {', '.join(BUILT_IN + THREE_PHASE)}")
    return (
        Circuit.from_file(path)
        if path.suffix.lower() in CIRCUIT_ENDINGS
        else Feeder.from_net(read_net(path), path.stem)
    )


def own_readings(source: FeederSource, feeder: AnyFeeder) -> pd.DataFrame:
    """The readings that a network came with: pandapower's measurements, or power-grid-model's sensors."""
    if isinstance(source, str | Path) and Path(source).is_file() and is_pgm(Path(source)):
        return pgm_readings(read_dataset(Path(source)))
    if isinstance(feeder, Circuit) or feeder.net.measurement.empty:
        raise InputError(f"{feeder.name} has no measurements of its own; give readings")
    return net_measurements(feeder)


def balanced(feeder: AnyFeeder, purpose: str) -> Feeder:
    """The feeder, for work that takes no three-phase circuit."""
    if isinstance(feeder, Circuit):
        raise InputError(f"{purpose} takes only a balanced network, and {feeder.name} is a three-phase circuit")
    return feeder


def _interruptions(feeder: AnyFeeder, scenario: Scenario, texts: tuple[str, ...]) -> list[Interruption]:
    """Each cuts what its line feeds when it begins."""
    is_switched = texts and (scenario.open_switches or scenario.close_switches)
    switched = feeder.switched(scenario.open_switches, scenario.close_switches) if is_switched else feeder
    hours = [Interruption.parts(text)[1] for text in texts]
    return [
        Interruption.parse(text, switched if hour >= scenario.switch_hour else feeder)
        for text, hour in zip(texts, hours, strict=True)
    ]


def plant_sites(feeder: AnyFeeder, scenario: Scenario) -> np.ndarray:
    """The nodes with a smart inverter. No meter reads them."""
    if not scenario.smart_inverters:
        return np.zeros(0, dtype=int)
    return Plants.sites(balanced(feeder, "--smart-inverters").network, streams(scenario.seed)["plant sites"])


def simulate(feeder: FeederSource, scenario: Scenario | None = None, *, only: HourChoice | None = None) -> Simulation:
    """Simulate a synthetic history on a feeder. `only` marks the hours to solve, given all of them."""
    feeder, scenario = open_feeder(feeder), scenario or Scenario()
    if isinstance(feeder, Circuit) and len(feeder.nodes) > MAX_NODES:
        raise InputError(f"{feeder.name} has {len(feeder.nodes):,} nodes; the limit is {MAX_NODES:,}")
    if scenario.hours * len(feeder.nodes) > MAX_BUS_HOURS:
        raise InputError(f"--hours times the {len(feeder.nodes):,} nodes is above the limit of {MAX_BUS_HOURS:,}")
    if scenario.metered_phase and all(node.phase != scenario.metered_phase for node in feeder.customers):
        raise InputError(
            f"--metered-phase needs customers on phase {scenario.metered_phase}, and {feeder.name} has none"
        )
    if scenario.voltage_dependent:
        balanced(feeder, "--voltage-dependent")
    for fault in scenario.faults:
        MeterFault.parse(fault)  # refuses a bad one before the long work
    switching = scenario.open_switches or scenario.close_switches
    switched = feeder.switched(scenario.open_switches, scenario.close_switches) if switching else feeder
    outages = _interruptions(feeder, scenario, (*scenario.outages, *scenario.silences))[: len(scenario.outages)]
    rated = circuit_ratings(feeder) if isinstance(feeder, Circuit) else ratings(feeder)
    operation = operate(rated, scenario)
    if not operation.is_known.any():
        raise InputError("the profiles have no hour in which every column has a value, or none in common")
    chosen = operation.is_known & (True if only is None else only(operation.timestamps))
    later = np.arange(len(chosen)) >= scenario.switch_hour
    parts, differences_pu, sites = [], [0.0], plant_sites(feeder, scenario)
    regulate = scenario.regulators == "active"
    is_on = np.array([later, *(one.holds(operation.timestamps, operation.timestamps[0]) for one in outages)])
    periods = np.append(0, np.diff(is_on).any(axis=0).cumsum())
    for period in np.unique(periods[chosen]) if chosen.any() else periods[-1:]:
        is_later, *is_out = is_on[:, periods.searchsorted(period)]
        state, some = switched if is_later else feeder, operation.rows(chosen & (periods == period))
        if dead := set[str]().union(*(one.buses for one, holds in zip(outages, is_out, strict=True) if holds)):
            state, some = cut_off(state, some, rated, dead)
        if isinstance(state, Circuit):
            parts.append(solve_hours(state, some, feeder.head, regulate=regulate, given=scenario.given_buses))
            continue
        rated_mva = scenario.pv_scale * CAPACITY_SHARE * ratings(state).load_mva.real.sum() / max(len(sites), 1)
        plants = Plants(sites, rated_mva, some.plant_sun[:, : len(sites)]) if len(sites) else None
        flows = solve(state, some, regulate=regulate, plants=plants, is_dependent=scenario.voltage_dependent)
        parts.append(exact_channels(state.network, flows, feeder.head, some.timestamps))
        differences_pu.append(flows.runpp_difference_pu)
    exact = Snapshots.joined(parts)
    for one in outages:
        exact = one.blanked(exact, operation.timestamps[0], 0.0)
    solved = np.isfinite(exact.values).all(axis=1)
    if only is None and not solved.any():
        raise InputError(f"no hour has a power-flow solution on {feeder.name}; lower --load-scale or --pv-scale")
    unknown_hours = int((~operation.is_known).sum())
    return Simulation(
        feeder,
        scenario,
        exact if solved.all() else exact.rows(solved),
        exact.timestamps[~solved],
        max(differences_pu),
        unknown_hours,
        operation.timestamps[0],
    )
