"""The functions that go with the commands. Only `train` loads pandapower, and only if it is given a network."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from gridse import estimator
from gridse.errors import InputError
from gridse.estimator import Estimator
from gridse.learn.history import History, bus_names
from gridse.progress import log
from gridse.studies.models import from_network
from gridse.studies.sharing import Rule
from gridse.studies.study import File, Model, Reading, Study
from gridse.studies.survey import Report
from gridse.tables.conventions import STANDARD
from gridse.tables.readings import Source
from gridse.tables.schema import Limits

if TYPE_CHECKING:
    from gridse.simulation.simulate import FeederSource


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
    `conventions`, `date_order`, `decimal`, `timezone`, `unmetered_source` and `device`. A model that does not fit the
    held-out weeks comes with an `UnfitWarning`.
    """
    if network is None:
        return estimator.train(readings, source_bus, **options)
    from gridse.simulation.simulate import open_feeder

    feeder = open_feeder(network)
    found = estimator.train(readings, bus_names(source_bus) or feeder.source_buses, network=feeder.network, **options)
    if (feeder_map := feeder.layout()) is not None:
        found.notes["places"] = feeder_map[0]
    return found


def estimate(network: "FeederSource", readings: Source | None = None, **reading: Unpack[Reading]) -> pd.DataFrame:
    """The states table, from a network and no history. Its own measurements or sensors serve as the readings."""
    from gridse.simulation.simulate import open_feeder, own_readings

    feeder = open_feeder(network)
    if readings is None:  # their units and signs are those of the network's format
        readings, reading = own_readings(network, feeder), {"conventions": STANDARD, **reading}
    study = Study.of(from_network(feeder, device=reading.get("device", "auto")), readings, **reading)
    outcome = study.estimator.assess(study.readings)
    for sentence in outcome.caveats():
        log.warning(sentence)
    return outcome.states()


def audit(model: Model, readings: Source, **reading: Unpack[Reading]) -> pd.DataFrame:
    """The findings table: lasting faults of the meters, unmetered load, and changes of the network."""
    study = Study.of(model, readings, **reading)
    return study.estimator.audit(study.readings)


def report(
    model: Model,
    readings: Source,
    *,
    meter_map: File | None = None,
    ratings: Source | None = None,
    vm_min: float | None = None,
    vm_max: float | None = None,
    standard: str | None = None,
    **reading: Unpack[Reading],
) -> Report:
    """The tables `violations`, `loading`, `energy`, `unbalance` and `findings` of a period."""
    return Study.of(model, readings, **reading).report(Limits.of(vm_min, vm_max, standard), meter_map, ratings).tables


def hosting(
    model: Model,
    readings: Source,
    *,
    vm_min: float | None = None,
    vm_max: float | None = None,
    standard: str | None = None,
    daytime: str = "9-15",
    ratings: Source | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The hosting table: how much PV and load each customer can add. Readings in UTC need the feeder's `timezone`."""
    return Study.of(model, readings, **reading).hosting(Limits.of(vm_min, vm_max, standard), daytime, ratings).table


def applications(
    model: Model,
    readings: Source,
    queue: Source,
    *,
    vm_min: float | None = None,
    vm_max: float | None = None,
    standard: str | None = None,
    daytime: str = "9-15",
    ratings: Source | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """Whether each request of a queue fits, on top of those that were accepted before it."""
    found = Study.of(model, readings, **reading).hosting(Limits.of(vm_min, vm_max, standard), daytime, ratings, queue)
    assert found.applications is not None
    return found.applications


def envelopes(
    model: Model,
    readings: Source,
    customers: Source,
    *,
    rule: Rule = "equal",
    day: str | date | None = None,
    interval: str | None = None,
    csip_aus: bool = False,
    vm_min: float | None = None,
    vm_max: float | None = None,
    standard: str | None = None,
    ratings: Source | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The envelopes table: what each flexible customer may export and import, whatever the others use of theirs.

    With `day` it is a forecast, in steps of `interval` or else of five minutes. With `csip_aus` it has that standard's
    columns.
    """
    found = Study.of(model, readings, **reading).envelopes(
        customers, Limits.of(vm_min, vm_max, standard), ratings, rule, day, interval
    )
    return found.csip_aus() if csip_aus else found.table


def place(
    model: Model,
    readings: Source,
    count: int = 5,
    *,
    live: str | int | Iterable[str | int] = (),
    vm_min: float | None = None,
    vm_max: float | None = None,
    standard: str | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The sensors table: the next meters to report in real time, beside the head and the `live` buses."""
    return Study.of(model, readings, **reading).place(Limits.of(vm_min, vm_max, standard), count, bus_names(live)).table


def stress(
    model: Model,
    readings: Source,
    *,
    add_pv: Mapping[str, float] | None = None,
    add_export: Mapping[str, float] | None = None,
    add_load: Mapping[str, float] | None = None,
    pv_profile: File | None = None,
    pv_table: File | None = None,
    pv_scale: float = 3.0,
    load_scale: float = 1.0,
    opened: str | Iterable[str] = (),
    closed: str | Iterable[str] = (),
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The states table that the readings would have with more PV, export or load, each in kW by bus.

    With `opened` or `closed`, it is that which they would have after such switching.
    """
    if opened or closed:
        if add_pv or add_export or add_load or pv_table or load_scale != 1:
            raise InputError("switching is predicted for the readings as they are; leave out the other changes")
        return Study.of(model, readings, **reading).transfer(bus_names(opened), bus_names(closed)).after.states()
    change = Study.of(model, readings, **reading).stress(
        add_pv=add_pv,
        add_export=add_export,
        add_load=add_load,
        pv_profile=pv_profile,
        pv_table=pv_table,
        pv_scale=pv_scale,
        load_scale=load_scale,
    )
    return change.outcome.states()
