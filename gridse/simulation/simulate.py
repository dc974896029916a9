"""A scenario, played on a feeder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, get_args

import numpy as np
import pandapower as pp
import pandas as pd

from gridse.errors import InputError, listing
from gridse.simulation.builtin import BUILT_IN, build_net
from gridse.simulation.feeder import Feeder
from gridse.simulation.meters import exact_channels, read_meters
from gridse.simulation.network_file import read_net
from gridse.simulation.operation import operate
from gridse.simulation.powerflow import ratings, solve
from gridse.simulation.scenario import MeterSet, Scenario
from gridse.tables.snapshots import Snapshots

MAX_BUS_HOURS = 50_000_000
FeederSource: TypeAlias = str | Path | pp.pandapowerNet | Feeder
HourChoice = Callable[[pd.DatetimeIndex], np.ndarray]


@dataclass(frozen=True)
class Simulation:
    """The exact states of the hours that have a solution."""

    feeder: Feeder
    scenario: Scenario
    exact: Snapshots
    unsolved: pd.DatetimeIndex
    runpp_difference_pu: float

    @property
    def truth(self) -> pd.DataFrame:
        """The exact values at every bus, as a readings table."""
        return self.exact.to_table()

    @property
    def readings(self) -> pd.DataFrame:
        """What the scenario's meters read."""
        return self.read(self.scenario.meters).to_table()

    def read(self, meters: MeterSet, *, noise: float | None = None) -> Snapshots:
        """What a meter set reads; each set has noise of its own."""
        network, scenario = self.feeder.network, self.scenario
        return read_meters(
            self.exact,
            meters,
            metered={node for node, injecting in zip(network.nodes, network.injecting, strict=True) if injecting},
            source_buses=self.feeder.source_buses,
            noise=scenario.noise if noise is None else noise,
            rng=np.random.default_rng([scenario.noise_seed, 1 + get_args(MeterSet).index(meters)]),
        )

    def summary(self) -> list[str]:
        """What a user should know, one sentence a line."""
        lines = [f"Simulated {len(self.exact):,} synthetic hours on {self.feeder.name}."]
        if self.runpp_difference_pu:
            lines.append(f"A sample agrees with pandapower's runpp within {self.runpp_difference_pu:.0e} pu.")
        if len(self.unsolved):
            lines.append(f"{len(self.unsolved):,} hours have no power-flow solution and are left out.")
        if self.feeder.dead_buses:
            lines.append(f"These buses are de-energised and are left out: {listing(self.feeder.dead_buses)}.")
        return lines

    def rows(self, which: np.ndarray) -> "Simulation":
        """Some of the solved hours."""
        return replace(self, exact=self.exact.rows(which))


def open_feeder(feeder: FeederSource) -> Feeder:
    """A built-in feeder by its name, a network file, or a copy of a net."""
    if isinstance(feeder, Feeder):
        return feeder
    if isinstance(feeder, pp.pandapowerNet):
        return Feeder.from_net(feeder, feeder.name or "the network")
    if feeder in BUILT_IN:
        return Feeder.from_net(build_net(str(feeder)), str(feeder))
    if not Path(feeder).is_file():
        raise InputError(f"the feeder {str(feeder)!r} is neither a file nor one of {', '.join(BUILT_IN)}")
    return Feeder.from_net(read_net(Path(feeder)), Path(feeder).stem)


def simulate(feeder: FeederSource, scenario: Scenario | None = None, *, only: HourChoice | None = None) -> Simulation:
    """Simulate a synthetic history on a feeder. `only` picks the hours to solve, given all of them."""
    feeder, scenario = open_feeder(feeder), scenario or Scenario()
    if scenario.hours * len(feeder.bus_labels) > MAX_BUS_HOURS:
        raise InputError(f"--hours times the {len(feeder.bus_labels):,} buses is above the limit of {MAX_BUS_HOURS:,}")
    operation = operate(ratings(feeder), scenario)
    if only is not None:
        operation = operation.rows(only(operation.timestamps))
    flows = solve(feeder, operation)
    solved = np.isfinite(flows.v_pu).all(axis=1)
    if only is None and not solved.any():
        raise InputError(f"no hour has a power-flow solution on {feeder.name}; lower --load-scale or --pv-scale")
    exact = exact_channels(feeder.network, flows, feeder.head, operation.timestamps).rows(solved)
    return Simulation(feeder, scenario, exact, operation.timestamps[~solved], flows.runpp_difference_pu)
