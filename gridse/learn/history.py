"""Check a history of readings, hold out its test weeks, and learn from the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from gridse.device import choose_device
from gridse.errors import InputError
from gridse.estimation.checks import history_faults, sample_step
from gridse.estimation.learned import Learned
from gridse.invertible import seeded
from gridse.learn.audited import Audited
from gridse.learn.circuit.learning import fit_circuit
from gridse.learn.dipdnn.learning import with_dipdnn
from gridse.learn.given_network import fit_network, network_faults, spelled_as
from gridse.learn.metering import fit_phases
from gridse.learn.network_alone import judged_by, network_model
from gridse.learn.periods import Periods
from gridse.learn.settings import Settings
from gridse.learn.twin import Fitted, fit_twin
from gridse.model.layout import MAX_LEARNED_NODES, MAX_NODES, Layout
from gridse.network.arrays import Network
from gridse.network.phase_network import PhaseNetwork
from gridse.progress import log
from gridse.tables.conventions import Conventions
from gridse.tables.feeder_zone import feeder_zone
from gridse.tables.local_time import find_zone
from gridse.tables.readings import Source, parse_readings, united
from gridse.tables.schema import MEASURED, STATES, Deviations
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span

History: TypeAlias = Source | Sequence[Source] | Snapshots
# From fewer snapshots the fit takes the meters' noise for errors of the network, and its twin is no better than that.
LEAST_CALIBRATING = 12


@dataclass(frozen=True)
class Checked:
    """The snapshots to learn from, each reading with its deviation, and what goes with them."""

    history: Snapshots
    held_out: Snapshots
    """A sample of the others."""
    states: Snapshots
    """The history's readings of switches and taps."""
    span: Span
    """Of the whole history, held-out weeks included."""
    source_buses: list[str]
    network: Network | PhaseNetwork | None


def learn(
    readings: History,
    source_bus: str | int | Iterable[str | int],
    *,
    network: Network | PhaseNetwork | None = None,
    settings: Settings | None = None,
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
    unmetered_source: bool = False,
    device: str | torch.device = "auto",
    **spelling: Any,
) -> tuple[Learned, Snapshots]:
    """Learn a feeder from its readings, or calibrate a `network` against them. Every fifth week is held out.

    `source_bus` names the infeed, or several. `unmetered_source` confirms that it has no row in the readings.
    The `spelling` is that of `parse_readings`. Also returns a sample of the held-out snapshots, for the verdict.
    """
    settings, conventions, device = settings or Settings(), conventions or Conventions(), choose_device(device)
    checked = checked_history(
        readings,
        bus_names(source_bus),
        network=network,
        deviations=deviations,
        conventions=conventions,
        unmetered_source=unmetered_source,
        **spelling,
    )
    if network is not None and len(checked.history) < LEAST_CALIBRATING:
        return _from_few(network, checked), checked.held_out
    span, timezone, held_out = checked.span, checked.history.timezone, checked.held_out
    with seeded(settings.seed), torch.enable_grad():
        audited = fit_feeder(checked, conventions, np.random.default_rng(settings.seed), device)
        del checked
        return with_dipdnn(audited, span, timezone, settings, device), held_out


def _from_few(network: Network | PhaseNetwork, checked: Checked) -> Learned:
    """Too few snapshots to correct any one line still show how far the lines can be trusted."""
    learned = network_model(network, checked.history.channels)
    learned = judged_by(network, learned, learned.layout.known(checked.history))
    return replace(learned, span=checked.span, notes=learned.notes | {"snapshots": len(checked.history)})


def fit_feeder(checked: Checked, conventions: Conventions, rng: np.random.Generator, device: torch.device) -> Audited:
    """The twin of a checked history, and that history's lasting faults."""
    fit = partial(_fit, source_buses=checked.source_buses, network=checked.network, conventions=conventions)
    fit = partial(fit, rng=rng, device=device)
    return Periods(fit, checked.source_buses, checked.network, checked.states)(checked.history)


def _fit(
    history: Snapshots,
    *,
    source_buses: list[str],
    network: Network | PhaseNetwork | None,
    conventions: Conventions,
    rng: np.random.Generator,
    device: torch.device,
) -> Fitted:
    log.info("Fitting the twin to %d snapshots", len(history))

    def fit(
        layout: Layout, given: PhaseNetwork | None, z: np.ndarray, std: np.ndarray, phases: np.ndarray | None
    ) -> Fitted:
        return fit_twin(layout, given, z, std, conventions, rng, device, phases)

    if isinstance(network, PhaseNetwork):
        return fit_circuit(history, network, fit)
    if network is not None:
        return fit_network(history, source_buses, network, fit)
    count = len({channel.node for channel in history.channels if channel.node})
    if count > MAX_LEARNED_NODES:
        raise InputError(
            f"the readings have {count:,} nodes; the limit is {MAX_LEARNED_NODES:,}, or {MAX_NODES:,} with a network"
        )
    if any(channel.phase for channel in history.channels):
        return fit_phases(history, source_buses, fit)
    layout = Layout.of(history.channels, source_buses)
    known = layout.known(history)
    return fit(layout, None, known.values, known.stds, None)


def checked_history(
    readings: History,
    source_buses: list[str],
    *,
    conventions: Conventions,
    network: Network | PhaseNetwork | None = None,
    deviations: Deviations | None = None,
    unmetered_source: bool = False,
    timezone: str | None = None,
    **spelling: Any,
) -> Checked:
    """Or all its faults, in one error."""
    faults: list[str] = []
    if not isinstance(readings, Snapshots):
        several = readings if isinstance(readings, Sequence) and not isinstance(readings, str) else [readings]
        table, faults = united([parse_readings(one, timezone=timezone, **spelling) for one in several])
        readings = Snapshots.of(table)
    elif timezone is not None:
        readings = replace(readings, timezone=feeder_zone([find_zone(timezone).key]) or readings.timezone)
    readings = readings.named(network.indices) if isinstance(network, Network) else readings
    span = Span.of(readings.timestamps)
    history = conventions.standardise(readings.rows(~span.held_out(readings.timestamps))).without_empty_channels()
    if isinstance(network, PhaseNetwork):
        network, source_buses = spelled_as(network, source_buses, history.channels)
    # A bus that no source reaches, or an open tie, has nothing to teach.
    idle = () if network is None else {*network.switching.dead_buses}
    ties = () if network is None else {tie.label for tie in network.switching.ties}
    kept = [c for c in history.channels if c.quantity in MEASURED and c.bus not in idle and c.line not in ties]
    states = history.of_quantities(STATES)
    history = history if len(kept) == len(history.channels) else history.select(kept)
    faults = [
        *faults,
        *history_faults(
            history, source_buses, conventions, unmetered_source=unmetered_source, has_network=network is not None
        ),
    ]
    if faults := faults + ([] if network is None else network_faults(network, history.channels, source_buses)):
        raise InputError(*faults)
    held_out = np.flatnonzero(span.held_out(readings.timestamps))
    sample = conventions.standardise(readings.rows(held_out[:: sample_step(len(held_out))]))
    history, sample = (some.with_default_stds(deviations or Deviations(), source_buses) for some in (history, sample))
    return Checked(history, sample, states, span, source_buses, network)


def bus_names(buses: str | int | Iterable[str | int]) -> list[str]:
    """One bus or several, as distinct labels."""
    several = buses if isinstance(buses, Iterable) and not isinstance(buses, str) else [buses]
    return list(dict.fromkeys(str(bus).strip() for bus in several))
