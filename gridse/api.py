"""The functions that go with the commands. Only `train` loads pandapower, and only if it is given a network."""

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

import pandas as pd

from gridse import estimator
from gridse.estimator import Estimator
from gridse.tables.conventions import Conventions
from gridse.tables.readings import parse_readings
from gridse.tables.schema import Deviations
from gridse.tables.snapshots import Snapshots
from gridse.training.history import History, Source, bus_names

if TYPE_CHECKING:
    from gridse.simulation.simulate import FeederSource

Model: TypeAlias = Estimator | str | PathLike[str]


class Reading(TypedDict, total=False):
    """The options of every function that takes a model and readings."""

    deviations: Deviations | None
    conventions: Conventions | None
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
    `conventions`, `unmetered_source` and `device`.
    """
    if network is None:
        return estimator.train(readings, source_bus, **options)
    from gridse.simulation.simulate import open_feeder

    feeder = open_feeder(network)
    return estimator.train(readings, bus_names(source_bus) or feeder.source_buses, network=feeder.network, **options)


def audit(model: Model, readings: Source, **reading: Unpack[Reading]) -> pd.DataFrame:
    """The findings table: lasting faults of the meters, unmetered load, and changes of the network."""
    found, read = _opened(model, readings, **reading)
    return found.audit(read)


def _opened(
    model: Model,
    readings: Source,
    *,
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
    device: str = "auto",
) -> tuple[Estimator, Snapshots]:
    found = model if isinstance(model, Estimator) else estimator.load(model, device=device)
    read = found.checked(*parse_readings(readings), conventions=conventions)
    return found, read.with_default_stds(deviations or Deviations(), found.layout.source_buses)
