"""Check a history of readings, hold out its test weeks, and learn from the rest."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TypeAlias

import pandas as pd
import torch

from gridse.device import choose_device
from gridse.errors import InputError
from gridse.estimation.checks import history_faults
from gridse.estimation.layout import MAX_LEARNED_NODES, MAX_NODES, Layout
from gridse.estimation.learned import Learned
from gridse.invertible import seeded
from gridse.network.arrays import Network
from gridse.tables.conventions import Conventions
from gridse.tables.readings import parse_readings
from gridse.tables.schema import Deviations
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span
from gridse.training.dense.learning import learn_dense
from gridse.training.given_network import network_channels, network_faults
from gridse.training.settings import Settings
from gridse.training.sparse.learning import learn_sparse

History: TypeAlias = pd.DataFrame | Snapshots | str | PathLike[str]


def learn(
    readings: History,
    source_bus: str | int | Iterable[str | int],
    *,
    network: Network | None = None,
    settings: Settings | None = None,
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
    unmetered_source: bool = False,
    device: str | torch.device = "auto",
    faults: Sequence[str] = (),
) -> Learned:
    """Learn a feeder from its readings, or calibrate a `network` against them. Every fifth week is held out.

    `source_bus` names the infeed, or several. `unmetered_source` confirms that it has no row in the readings.
    `faults` are those that the caller found in the readings, to be raised together with any found here.
    """
    settings, conventions, device = settings or Settings(), conventions or Conventions(), choose_device(device)
    layout, history, span = checked_history(
        readings,
        source_bus,
        network=network,
        deviations=deviations,
        conventions=conventions,
        unmetered_source=unmetered_source,
        faults=faults,
    )
    with seeded(settings.seed), torch.enable_grad():
        if layout.is_balanced:
            return learn_sparse(layout, network, history, span, settings, conventions, device)
        return learn_dense(layout, history, span, settings, conventions, device)


def checked_history(
    readings: History,
    source_bus: str | int | Iterable[str | int],
    *,
    conventions: Conventions,
    network: Network | None = None,
    deviations: Deviations | None = None,
    unmetered_source: bool = False,
    faults: Sequence[str] = (),
) -> tuple[Layout, Snapshots, Span]:
    """The layout, the snapshots to learn from with its channels and their deviations, and the whole history's span."""
    source_buses = bus_names(source_bus)
    if not isinstance(readings, Snapshots):
        table, own_faults = parse_readings(readings)
        readings, faults = Snapshots.from_table(table), [*faults, *own_faults]
    span = Span.of(readings.timestamps)
    history = conventions.standardise(readings.rows(~span.held_out(readings.timestamps))).without_empty_channels()
    faults = [
        *faults,
        *history_faults(
            history, source_buses, conventions, unmetered_source=unmetered_source, has_network=network is not None
        ),
    ]
    if faults := faults + ([] if network is None else network_faults(network, history.channels, source_buses)):
        raise InputError(*faults)
    layout = Layout.of([*history.channels, *([] if network is None else network_channels(network))], source_buses)
    if network is None and len(layout.nodes) > MAX_LEARNED_NODES:
        raise InputError(
            f"the readings have {len(layout.nodes):,} nodes; the limit is {MAX_LEARNED_NODES:,}, or {MAX_NODES:,} for "
            "a balanced feeder whose network is given"
        )
    history = history.select(layout.channels).with_default_stds(deviations or Deviations(), source_buses)
    return layout, history, span


def bus_names(buses: str | int | Iterable[str | int]) -> list[str]:
    """One bus or several, as distinct labels."""
    several = buses if isinstance(buses, Iterable) and not isinstance(buses, str) else [buses]
    return list(dict.fromkeys(str(bus).strip() for bus in several))
