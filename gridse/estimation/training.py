"""Train an estimator on a history of readings."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from os import PathLike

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
from gridse.estimation.identify import frames
from gridse.estimation.layout import Layout
from gridse.estimation.learned import Learned
from gridse.estimation.model import Model
from gridse.estimation.physics import fit_physics, overstatement, residuals, screened, with_unexplained
from gridse.estimation.settings import Settings
from gridse.estimation.teaching import Examples, lessons, train_dipdnn
from gridse.estimation.tensors import Readings
from gridse.progress import log
from gridse.tables.conventions import Conventions
from gridse.tables.readings import parse_readings
from gridse.tables.schema import PHASE_ANGLES_DEGREE, Deviations
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, validation_rows

# The DipDNN is trusted only where its gain on validation data is this many standard errors.
TRUST_SIGMAS = 4.0
LEAST_TRUST = 0.02
MOST_UNSOLVED_SHARE = 0.5


def train(
    readings: pd.DataFrame | Snapshots | str | PathLike[str],
    source_bus: str | int | Iterable[str | int],
    *,
    settings: Settings | None = None,
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
    unmetered_source: bool = False,
    device: str | torch.device = "auto",
    faults: Sequence[str] = (),
) -> Estimator:
    """Learn a feeder from its readings alone. Every fifth week is held out, and plays no part.

    `source_bus` names the infeed, or several. `unmetered_source` confirms that it has no row in the readings.
    `faults` are those that the caller found in the readings, to be raised together with any found here.
    """
    settings, conventions, device = settings or Settings(), conventions or Conventions(), choose_device(device)
    several = source_bus if isinstance(source_bus, Iterable) and not isinstance(source_bus, str) else [source_bus]
    source_buses = list(dict.fromkeys(str(bus).strip() for bus in several))
    if not isinstance(readings, Snapshots):
        table, own_faults = parse_readings(readings)
        readings, faults = Snapshots.from_table(table), [*faults, *own_faults]
    span = Span.of(readings.timestamps)
    history = conventions.standardise(readings.rows(~span.held_out(readings.timestamps))).without_empty_channels()
    if faults := [*faults, *history_faults(history, source_buses, conventions, unmetered_source=unmetered_source)]:
        raise InputError(*faults)
    layout = Layout.of(history.channels, source_buses)
    history = history.select(layout.channels).with_default_stds(deviations or Deviations(), source_buses)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(settings.seed)
        return Estimator(_learn(layout, history, span, settings, conventions, device), device)


def _learn(
    layout: Layout, history: Snapshots, span: Span, settings: Settings, conventions: Conventions, device: torch.device
) -> Learned:
    nodes, sources = len(layout.nodes), torch.tensor(layout.sources)
    z, std = torch.tensor(history.values), torch.tensor(history.stds)
    nominal_rad = z.new_tensor([math.radians(PHASE_ANGLES_DEGREE.get(node.phase or "a", 0.0)) for node in layout.nodes])
    frame_rad = frames(layout.split(z, std, torch.zeros_like(nominal_rad)).y[:, : 2 * nodes], nominal_rad, sources)
    read = layout.split(z, std, frame_rad)
    checks = torch.tensor(validation_rows(len(history)))

    log.info("Identifying the twin from %d snapshots of %d nodes", len(history), nodes)
    rough = screened(read, len(sources))
    model = fit_physics(layout, rough.rows(~checks), frame_rad)
    if faults := flipped_history_faults(model.twin, model.prior, conventions):
        raise InputError(*faults)
    judged = judge(with_unexplained(model, rough.rows(checks)), read)
    if (~judged.solved).double().mean() > MOST_UNSOLVED_SHARE:
        raise InputError(
            "no power flow fits the history; check its units, its source bus, and that its meters share a clock"
        )
    aside = torch.cat([judged.aside_x, judged.aside_y], dim=1)
    # Where the rough model cannot say which reading is wrong, the screen's word stands.
    screened_out = torch.cat([rough.x.isnan() & ~read.x.isnan(), rough.y.isnan() & ~read.y.isnan()], dim=1)
    aside |= screened_out & (judged.suspect | (judged.redundancy == 0))[:, None]
    clean, excess = without(read, aside), overstatement(model, rough.rows(checks))
    clean = replace(clean, x_variance=clean.x_variance / excess, y_variance=clean.y_variance / excess)
    physics = fit_physics(layout, clean.rows(~checks), frame_rad, model)

    log.info("Training the DipDNN on %s", device.type)
    model = with_unexplained(physics, clean.rows(checks))
    judged = judge(model, clean, most_aside=0)
    labels = _labels(model, clean, judged.x, judged.voltages)
    columns = torch.cat([sources, model.twin.loads, nodes + model.twin.loads])
    dipdnn, spread, curve = train_dipdnn(
        Examples(judged.x[~checks & judged.solved], labels[~checks & judged.solved]),
        Examples(judged.x[checks & judged.solved], labels[checks & judged.solved]),
        lessons(model.twin, model.prior, judged.x[~checks]),
        columns=columns,
        slope=model.sensitivity.jacobian[:, columns],
        untaught=model.error.unexplained_factors(),
        settings=settings,
        device=device,
    )
    inverse = AnalyticInverse.of(dipdnn, spread)
    model = replace(physics, inverse=inverse, trust=_trust(physics, inverse, clean.rows(checks)))
    model = with_unexplained(model, clean.rows(checks))

    drive = model.twin.drive_at(judged.x, judged.voltages)
    error_pu = model.error.covariance(model.error.growth(drive).mean(dim=0)).diagonal()[: 2 * nodes].median().sqrt()
    forward = Forward.of(model.twin, drive, float(error_pu) / 10 if error_pu < 1e-6 else float(error_pu))
    as_read = torch.where(clean.y[checks, : 2 * nodes].isnan(), judged.voltages[checks], clean.y[checks, : 2 * nodes])
    with torch.no_grad():
        by_branch = forward.of_twin(model.twin, as_read, sources), dipdnn(as_read[:, columns])[:, len(sources) :]
    forward = replace(forward, twin_weight=mixture_weight(*by_branch, clean.x[checks, len(sources) :]))
    notes = {
        "settings": asdict(settings),
        "curve": asdict(curve),
        "snapshots": len(history),
        "readings_set_aside": int(aside.sum()),
        "has_angles": bool(~clean.y[:, nodes : 2 * nodes].isnan().all()),
    }
    envelope = Envelope.of(judged.voltages[judged.solved], judged.distance[judged.solved], checks[judged.solved])
    return Learned(layout, model, dipdnn, spread, forward, envelope, span, notes)


def _labels(model: Model, history: Readings, x: Tensor, fused: Tensor) -> Tensor:
    """The twin's voltages, plus what the readings show in the directions that it leaves unexplained."""
    voltages = model.predict(x).outputs[:, : model.voltages]
    free = torch.linalg.qr(model.error.unexplained_factors()[:, : model.voltages].T)[0]
    return voltages + (fused - voltages) @ free @ free.T


def _trust(physics: Model, inverse: AnalyticInverse, validation: Readings) -> float:
    """The least-squares share of the DipDNN's disagreement with the twin that the validation readings bear out."""
    missed = residuals(physics, validation)
    misfit = missed.values[:, : physics.voltages]
    gap = (inverse(missed.x) - physics.predict(missed.x).outputs[:, : physics.voltages]).masked_fill(
        misfit.isnan(), 0.0
    )
    gain, size = (gap * misfit).nansum(dim=1), gap.square().sum(dim=1)
    share = gain.sum() / size.sum()
    standard_error = (gain - share * size).square().sum().sqrt() / size.sum()
    return min(float(share), 1.0) if share > max(LEAST_TRUST, TRUST_SIGMAS * float(standard_error)) else 0.0
