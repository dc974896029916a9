"""A simulation as a folder: its readings, its truth, its network, and the scenario that makes it again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gridse.errors import InputError
from gridse.simulation.scenario import Scenario
from gridse.tables.snapshots import Snapshots
from gridse.tables.writers import finest_times, table_writer

# A stored simulation opens on a host without pandapower or pvlib.
if TYPE_CHECKING:
    from gridse.simulation.profile_files import Profile, Weather
    from gridse.simulation.simulate import AnyFeeder, Simulation

FORMAT_VERSION = 3
# The options that older formats lack, as they were then.
ADDED_IN_2: dict[str, Any] = {
    "smart_inverters": False,
    "interval_means": False,
    "unmetered_source": False,
    "metered_phase": None,
}
ADDED_IN_2 |= {"meter_class": 0.0, "volt_step": 0.0, "faults": []}
ADDED_IN_3 = {"outages": [], "silences": [], "voltage_dependent": False}
READINGS, TRUTH, SCENARIO, NETWORK = "readings.parquet", "truth.parquet", "scenario.json", "network.json"
CIRCUIT = "circuit.json"
# Snapshots times channels. As a table, so many take about half a gigabyte.
BLOCK_CELLS = 8_000_000
PROFILES = ("load_profile", "pv_profile")
FILES = (READINGS, TRUTH, SCENARIO, NETWORK, CIRCUIT, *(f"{name}.parquet" for name in PROFILES))


@dataclass(frozen=True)
class Stored:
    """A simulation's folder, and what its scenario.json says."""

    folder: Path
    feeder_name: str
    source_buses: list[str]
    scenario: Scenario
    is_three_phase: bool

    def feeder(self) -> "AnyFeeder":
        """The true network. Training never calls this."""
        from gridse.network.dss.circuit import Circuit
        from gridse.network.feeder import Feeder
        from gridse.simulation.network_file import read_net

        if self.is_three_phase:
            return Circuit.from_json(self.folder / CIRCUIT, self.feeder_name)
        return Feeder.from_net(read_net(self.folder / NETWORK), self.feeder_name)


def write_simulation(simulation: "Simulation", folder: Path) -> None:
    """Write the files into a folder, which should be a staged one."""
    from gridse.network.dss.circuit import Circuit
    from gridse.simulation.network_file import write_net

    feeder = simulation.feeder
    folder.mkdir(exist_ok=True)
    _write_snapshots(simulation.read(simulation.scenario.meters), folder / READINGS)
    _write_snapshots(simulation.exact, folder / TRUTH)
    if isinstance(feeder, Circuit):
        (folder / CIRCUIT).write_text(json.dumps(feeder.description.data()), encoding="utf-8")
    else:
        write_net(feeder.net, folder / NETWORK)
    description = {
        "format_version": FORMAT_VERSION,
        "data": "synthetic",
        "feeder": feeder.name,
        "network": CIRCUIT if isinstance(feeder, Circuit) else NETWORK,
        "source_buses": feeder.source_buses,
        **simulation.scenario.options(),
        "profiles": {
            name: _write_profile(getattr(simulation.scenario, name), folder / f"{name}.parquet") for name in PROFILES
        },
        "solved_hours": len(simulation.exact),
        "unsolved_hours": len(simulation.unsolved),
        "runpp_difference_pu": simulation.runpp_difference_pu,
        "de_energised_buses": feeder.dead_buses,
    }
    (folder / SCENARIO).write_text(json.dumps(description, indent=2), encoding="utf-8")


def read_stored(folder: Path) -> Stored:
    """Open a simulation's folder."""
    path = folder / SCENARIO
    if not path.is_file():
        raise InputError(f"{folder} is not a simulation: it has no {SCENARIO}")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has a newer format version than this gridse reads; upgrade gridse")
        if stored["format_version"] == 1:
            stored |= ADDED_IN_2
        if stored["format_version"] <= 2:
            stored |= ADDED_IN_3
        given: dict[str, Any] = {name: stored[name] for name in Scenario().options()}
        given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
        given |= {name: _read_profile(stored["profiles"][name], folder / f"{name}.parquet") for name in PROFILES}
        scenario = Scenario(**given)
        sources = [str(bus) for bus in stored["source_buses"]]
        return Stored(folder, str(stored["feeder"]), sources, scenario, stored.get("network") == CIRCUIT)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from error


def _write_snapshots(snapshots: Snapshots, path: Path) -> None:
    """In blocks, since a whole table would take many times the memory of its snapshots."""
    size = max(1, BLOCK_CELLS // len(snapshots.channels))
    with table_writer(path, finest_times(snapshots.timestamps)) as write:
        for start in range(0, len(snapshots), size):
            write(snapshots.rows(slice(start, start + size)).to_table())


def _write_profile(profile: "Profile | Weather | None", path: Path) -> dict[str, Any] | None:
    """A stress test simulates again, long after the user's own file may have gone."""
    if profile is None:
        return None
    profile.table.to_parquet(path)
    return {name: value for name, value in vars(profile).items() if name != "table"}


def _read_profile(description: dict[str, Any] | None, path: Path) -> Any:
    if description is None:
        return None
    from gridse.simulation.profile_files import Profile, Weather

    return (Weather if "site" in description else Profile)(pd.read_parquet(path), **description)
