"""The functions that go with the commands. Only `train` loads pandapower, and only if it is given a network."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

import pandas as pd

from gridse import estimator
from gridse.estimator import Estimator
from gridse.learn.history import History, Source, bus_names
from gridse.studies import sensors
from gridse.studies.hosting import hosting as capacities
from gridse.studies.survey import Report, survey
from gridse.tables.conventions import Conventions
from gridse.tables.exports.meter_map import nominal_volts
from gridse.tables.ratings import read_ratings
from gridse.tables.readings import parse_readings
from gridse.tables.schema import Deviations, Limits
from gridse.tables.snapshots import Snapshots

if TYPE_CHECKING:
    from gridse.simulation.simulate import FeederSource

Model: TypeAlias = Estimator | str | PathLike[str]


class Reading(TypedDict, total=False):
    """The options of every function that takes a model and readings."""

    deviations: Deviations | None
    conventions: Conventions | None
    timezone: str | None
    device: str


def train(
    readings: History,
    source_bus: str | int | Iterable[str | int] = (),
    *,
    network: "FeederSource | None" = None,
    **options: Any,
) -> Estimator:
    """Learn a feeder from a history of readings, or from a list of them. Every fifth week is held out.

    `source_bus` names the infeed, or several. `network` is a pandapower net, its file, or an OpenDSS circuit's; it
    may be wrong, is calibrated, and is itself left unchanged. The options are `settings`, `deviations`,
    `conventions`, `timezone`, `unmetered_source` and `device`.
    """
    if network is None:
        return estimator.train(readings, source_bus, **options)
    from gridse.simulation.simulate import open_feeder

    feeder = open_feeder(network)
    found = estimator.train(readings, bus_names(source_bus) or feeder.source_buses, network=feeder.network, **options)
    if (feeder_map := feeder.layout()) is not None:
        found.notes["places"] = feeder_map[0]
    return found


def audit(model: Model, readings: Source, **reading: Unpack[Reading]) -> pd.DataFrame:
    """The findings table: lasting faults of the meters, unmetered load, and changes of the network."""
    found, read = _opened(model, readings, **reading)
    return found.audit(read)


def report(
    model: Model,
    readings: Source,
    *,
    meter_map: str | PathLike[str] | None = None,
    ratings: Source | None = None,
    vm_min: float = Limits.low_pu,
    vm_max: float = Limits.high_pu,
    **reading: Unpack[Reading],
) -> Report:
    """The tables `violations`, `loading`, `energy`, `unbalance` and `findings` of a period."""
    nominal_v = None if meter_map is None else nominal_volts(Path(meter_map))
    opened, limits = _opened(model, readings, **reading), Limits(vm_min, vm_max)
    return survey(*opened, limits, nominal_v=nominal_v, ratings=_ratings(ratings)).tables


def hosting(
    model: Model,
    readings: Source,
    *,
    vm_min: float = Limits.low_pu,
    vm_max: float = Limits.high_pu,
    daytime: str = "9-15",
    ratings: Source | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The hosting table: how much PV and load each customer can add. Readings in UTC need the feeder's `timezone`."""
    opened, limits = _opened(model, readings, **reading), Limits(vm_min, vm_max)
    return capacities(
        *opened, limits, daytime=daytime, timezone=reading.get("timezone"), ratings=_ratings(ratings)
    ).table


def place(
    model: Model,
    readings: Source,
    count: int = 5,
    *,
    live: str | int | Iterable[str | int] = (),
    vm_min: float = Limits.low_pu,
    vm_max: float = Limits.high_pu,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The sensors table: the next meters to report in real time, beside the head and the `live` buses."""
    return sensors.place(*_opened(model, readings, **reading), Limits(vm_min, vm_max), count, bus_names(live)).table


def stress(
    model: Model,
    readings: Source,
    *,
    add_pv: Mapping[str, float] | None = None,
    add_load: Mapping[str, float] | None = None,
    load_scale: float = 1.0,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The states table that the readings would have with more PV or load, each in kW by bus."""
    from gridse.studies.what_if import additions_mw, predict_change

    found, read = _opened(model, readings, **reading)
    added_mw = additions_mw(read.timestamps, add_pv or {}, add_load or {}, None, reading.get("timezone"))
    return predict_change(found, read, added_mw, pd.DataFrame(), 1.0, load_scale).outcome.states()


def _ratings(source: Source | None) -> pd.DataFrame | None:
    return None if source is None else read_ratings(source)


def _opened(
    model: Model,
    readings: Source,
    *,
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
    timezone: str | None = None,
    device: str = "auto",
) -> tuple[Estimator, Snapshots]:
    found = model if isinstance(model, Estimator) else estimator.load(model, device=device)
    read = found.checked(*parse_readings(readings, timezone=timezone), conventions=conventions)
    return found, read.with_default_stds(deviations or Deviations(), found.layout.source_buses)
