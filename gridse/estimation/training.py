"""Train an estimator on a history of readings."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from os import PathLike
from typing import Any, TypeAlias

import pandas as pd
import torch
from torch import Tensor

from gridse.errors import InputError
from gridse.estimation.bad_data import judge, without
from gridse.estimation.branch import AnalyticInverse
from gridse.estimation.checks import flipped_history_faults, history_faults
from gridse.estimation.device import choose_device
from gridse.estimation.envelope import Envelope
from gridse.estimation.estimator import Estimator
from gridse.estimation.forward import Forward, mixture_weight
from gridse.estimation.frames import frames
from gridse.estimation.layout import Layout
from gridse.estimation.learned import Learned
from gridse.estimation.model import Model
from gridse.estimation.network import Network
from gridse.estimation.network_twin import Wiring, network_channels, network_faults
from gridse.estimation.physics import calibrate_physics, fit_physics
from gridse.estimation.residuals import overstatement, with_unexplained
from gridse.estimation.screening import screened
from gridse.estimation.settings import Settings
from gridse.estimation.teaching import Examples, Teacher, lessons, train_dipdnn
from gridse.estimation.tensors import Readings
from gridse.estimation.trust import Trust
from gridse.estimation.uncertainty import FLOOR_PU
from gridse.estimation.unexplained import add_turning
from gridse.progress import log
from gridse.tables.conventions import Conventions
from gridse.tables.readings import parse_readings
from gridse.tables.schema import PHASE_ANGLES_DEGREE, Deviations
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, validation_rows

History: TypeAlias = pd.DataFrame | Snapshots | str | PathLike[str]
MOST_UNSOLVED_SHARE = 0.5
ROUGH_SHARE, ROUGH_VOLTAGE_SIZE_PU = 0.005, 0.1


def train(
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
) -> Estimator:
    """Learn a feeder from its readings, or calibrate a `network` against them. Every fifth week is held out.

    `source_bus` names the infeed, or several. `unmetered_source` confirms that it has no row in the readings.
    `faults` are those that the caller found in the readings, to be raised together with any found here.
    """
    settings, conventions, device = settings or Settings(), conventions or Conventions(), choose_device(device)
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
    wiring = None if network is None else Wiring(network, layout)
    history = history.select(layout.channels).with_default_stds(deviations or Deviations(), source_buses)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(settings.seed)
        return Estimator(_learn(layout, wiring, history, span, settings, conventions, device), device)


def bus_names(buses: str | int | Iterable[str | int]) -> list[str]:
    """One bus or several, as distinct labels."""
    several = buses if isinstance(buses, Iterable) and not isinstance(buses, str) else [buses]
    return list(dict.fromkeys(str(bus).strip() for bus in several))


def _learn(
    layout: Layout,
    wiring: Wiring | None,
    history: Snapshots,
    span: Span,
    settings: Settings,
    conventions: Conventions,
    device: torch.device,
) -> Learned:
    nodes, sources = len(layout.nodes), torch.tensor(layout.sources)
    z, std = torch.tensor(history.values), torch.tensor(history.stds)
    nominal_rad = z.new_tensor([math.radians(PHASE_ANGLES_DEGREE.get(node.phase or "a", 0.0)) for node in layout.nodes])
    as_given = layout.split(z, std, torch.zeros_like(nominal_rad)).y[:, : 2 * nodes]
    frame_rad = frames(as_given, nominal_rad, sources) if wiring is None else wiring.frame_rad
    read, checks = layout.split(z, std, frame_rad), torch.tensor(validation_rows(len(history)))
    notes: dict[str, Any] = {
        "settings": asdict(settings),
        "snapshots": len(history),
        "has_angles": bool(~as_given[:, nodes:].isnan().all()),
    }

    log.info("Identifying the twin from %d snapshots of %d nodes", len(history), nodes)
    rough = screened(read, len(sources))
    clean, notes["readings_set_aside"], model = read, 0, None
    # Only with a network can a history lack voltages, and then there is nothing to test its powers with.
    if not rough.y[:, :nodes].isnan().all():
        model = fit_physics(layout, rough.rows(~checks), frame_rad)
        if faults := flipped_history_faults(model.twin, model.prior, model.sensitivity.jacobian, conventions):
            raise InputError(*faults)
        clean, notes["readings_set_aside"] = _cleaned(model, read, rough, checks)
    if wiring is None:
        physics = fit_physics(layout, clean.rows(~checks), frame_rad, model)
    else:
        physics, calibrated = calibrate_physics(wiring, clean.rows(~checks))
        notes["calibration"] = calibrated.corrections()

    log.info("Training the DipDNN on %s", device.type)
    model = with_unexplained(physics, clean.rows(checks))
    judged = judge(model, clean, most_aside=0)
    if (~judged.solved).double().mean() > MOST_UNSOLVED_SHARE:
        raise InputError("no power flow fits the history; check its units, its source bus, and any network given")
    judged, clean, checks = judged.rows(judged.solved), clean.rows(judged.solved), checks[judged.solved]
    columns = torch.cat([sources, model.twin.loads, nodes + model.twin.loads])
    fused = [Examples(judged.x[rows], judged.voltages[rows]) for rows in (~checks, checks)]
    teacher = Teacher.fit(model.twin, model.error.unexplained_factors()[:, : 2 * nodes], *fused)
    history_examples, validation = (teacher.denoised(part) for part in fused)
    dipdnn, spread, curve = train_dipdnn(
        history_examples,
        validation,
        lessons(teacher, model.prior, history_examples.x),
        columns=columns,
        slope=(model.sensitivity.jacobian[:, : 2 * nodes] + teacher.slope @ teacher.directions)[:, columns],
        untaught=teacher.directions,
        settings=settings,
        device=device,
    )
    inverse, by_twin = AnalyticInverse.of(dipdnn, spread), physics.predict(validation.x).outputs[:, : 2 * nodes]
    trust = Trust.earned(teacher.directions, inverse(validation.x) - by_twin, validation.voltages - by_twin)
    if len(teacher.directions):
        physics = replace(physics, error=add_turning(physics.error, by_twin, validation.voltages))
    model = with_unexplained(replace(physics, inverse=inverse, trust=trust), clean.rows(checks))
    if len(trust.shares):
        judged = judge(model, clean, most_aside=0)

    drive = model.twin.drive_at(judged.x, judged.voltages)
    error_pu = model.error.covariance(model.error.growth(drive).mean(dim=0)).diagonal()[: 2 * nodes].median().sqrt()
    forward = Forward.of(model.twin, drive, math.sqrt(max(float(error_pu) ** 2 - FLOOR_PU**2, 0.0)))
    as_read = torch.where(clean.y[:, : 2 * nodes].isnan(), judged.voltages, clean.y[:, : 2 * nodes])[checks]
    with torch.no_grad():
        by_branch = forward.of_twin(model.twin, as_read, sources), dipdnn(as_read[:, columns])[:, len(sources) :]
    forward = replace(forward, twin_weight=mixture_weight(*by_branch, clean.x[checks, len(sources) :]))
    envelope = Envelope.of(judged.voltages, judged.distance, checks)
    return Learned(layout, model, dipdnn, spread, forward, envelope, span, notes | {"curve": asdict(curve)})


def _cleaned(model: Model, read: Readings, rough: Readings, checks: Tensor) -> tuple[Readings, int]:
    """The history less the readings that a rough model convicts, and how many those are."""
    # A rough model is no judge of small errors, however precise the meters.
    sizes = read.y.abs().nan_to_num(0.0)
    sizes[:, : model.voltages] = ROUGH_VOLTAGE_SIZE_PU
    coarse = replace(read, y_variance=torch.maximum(read.y_variance, (ROUGH_SHARE * sizes).square()))
    judged = judge(with_unexplained(model, rough.rows(checks)), coarse)
    aside = torch.cat([judged.aside_x, judged.aside_y], dim=1)
    # Where the rough model cannot say which reading is wrong, the screen's word stands.
    screened_out = torch.cat([rough.x.isnan() & ~read.x.isnan(), rough.y.isnan() & ~read.y.isnan()], dim=1)
    aside |= screened_out & (judged.suspect | (judged.redundancy == 0))[:, None]
    clean, excess = without(read, aside), overstatement(model, rough.rows(checks))
    return replace(clean, x_variance=clean.x_variance / excess, y_variance=clean.y_variance / excess), int(aside.sum())
