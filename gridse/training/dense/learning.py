"""The steps of training: the physics, the DipDNN and the trust in it, the forward mixture, and the envelope."""

import math
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from gridse.errors import InputError
from gridse.estimation.analytic_inverse import AnalyticInverse, Spread
from gridse.estimation.dense.bad_data import Judged, judge, without
from gridse.estimation.dense.forward import Forward
from gridse.estimation.dense.model import Model
from gridse.estimation.envelope import Envelope
from gridse.estimation.layout import Layout
from gridse.estimation.learned import Learned
from gridse.estimation.tensors import Readings
from gridse.estimation.trust import Trust
from gridse.invertible import Curve, DipDNN
from gridse.invertible.parallel import mixture_share
from gridse.progress import log
from gridse.tables.conventions import Conventions
from gridse.tables.schema import PHASE_ANGLES_DEGREE
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, validation_rows
from gridse.training.dense.model_error import FLOOR_PU
from gridse.training.dense.network_twin import Wiring
from gridse.training.dense.phases import mislabelled, turned_frames
from gridse.training.dense.physics import calibrate_physics, fit_physics, flipped_history_faults
from gridse.training.dense.residuals import overstatement, with_unexplained
from gridse.training.dense.unexplained import add_turning
from gridse.training.frames import frames
from gridse.training.screening import screened
from gridse.training.settings import Settings
from gridse.training.teaching import Examples, Teacher, lessons, train_dipdnn

MOST_UNSOLVED_SHARE = 0.5
ROUGH_SHARE, ROUGH_VOLTAGE_SIZE_PU = 0.005, 0.1


def learn_dense(
    layout: Layout,
    wiring: Wiring | None,
    history: Snapshots,
    span: Span,
    settings: Settings,
    conventions: Conventions,
    device: torch.device,
) -> Learned:
    """Learn from a history that has the layout's channels and no held-out snapshot. `wiring` is a given network."""
    nodes, checks = len(layout.nodes), torch.tensor(validation_rows(len(history)))
    z, std = torch.tensor(history.values), torch.tensor(history.stds)
    nominal_rad = z.new_tensor([math.radians(PHASE_ANGLES_DEGREE.get(node.phase or "a", 0.0)) for node in layout.nodes])
    as_given = layout.split(z, std, torch.zeros_like(nominal_rad)).y[:, : 2 * nodes]
    frame_rad = frames(as_given, nominal_rad, torch.tensor(layout.sources)) if wiring is None else wiring.frame_rad

    log.info("Identifying the twin from %d snapshots of %d nodes", len(history), nodes)
    physics, clean, notes = _physics(layout, wiring, layout.split(z, std, frame_rad), checks, frame_rad, conventions)
    model = with_unexplained(physics, clean.rows(checks))
    judged = judge(model, clean, most_aside=0)
    if (~judged.solved).double().mean() > MOST_UNSOLVED_SHARE:
        raise InputError("no power flow fits the history; check its units, its source bus, and any network given")
    judged, clean, checks = judged.rows(judged.solved), clean.rows(judged.solved), checks[judged.solved]

    log.info("Training the DipDNN on %s", device.type)
    unexplained = model.error.unexplained_factors()[:, : 2 * nodes]
    model, dipdnn, spread, curve = _with_dipdnn(layout, physics, unexplained, judged, checks, settings, device)
    model = with_unexplained(model, clean.rows(checks))
    if len(model.trust.shares):
        judged = judge(model, clean, most_aside=0)

    forward = _forward(model, dipdnn, spread.columns, judged, clean, checks)
    notes |= {"settings": asdict(settings), "snapshots": len(history), "curve": asdict(curve)}
    has_magnitude, has_angle = (~as_given.isnan().all(dim=0)).chunk(2)
    true_phases = mislabelled(layout, model, has_magnitude, has_angle)
    model = replace(model, twin=replace(model.twin, frame_rad=turned_frames(layout, frame_rad, true_phases, has_angle)))
    notes["has_angles"] = bool(has_angle.any())
    notes["mislabelled"] = [
        {"bus": layout.nodes[index].bus, "label": layout.nodes[index].phase, "phase": phase}
        for index, phase in true_phases.items()
    ]
    return Learned(
        layout, model, dipdnn, spread, forward, Envelope.of(judged.voltages, judged.distance, checks), span, notes
    )


def _physics(
    layout: Layout, wiring: Wiring | None, read: Readings, checks: Tensor, frame_rad: Tensor, conventions: Conventions
) -> tuple[Model, Readings, dict[str, Any]]:
    """The model without its DipDNN, the history without its bad readings, and notes on both."""
    rough, clean, aside, model = screened(read, len(layout.sources)), read, 0, None
    # Only with a network can a history lack voltages, and then there is nothing to test its powers with.
    if not rough.y[:, : len(layout.nodes)].isnan().all():
        model = fit_physics(layout, rough.rows(~checks), frame_rad)
        if faults := flipped_history_faults(model.twin, model.prior, model.sensitivity.jacobian, conventions):
            raise InputError(*faults)
        clean, aside = _cleaned(model, read, rough, checks)
    if wiring is None:
        return fit_physics(layout, clean.rows(~checks), frame_rad, model), clean, {"readings_set_aside": aside}
    physics, calibrated = calibrate_physics(wiring, clean.rows(~checks))
    return physics, clean, {"readings_set_aside": aside, "calibration": calibrated.corrections()}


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


def _with_dipdnn(
    layout: Layout,
    physics: Model,
    unexplained: Tensor,
    judged: Judged,
    checks: Tensor,
    settings: Settings,
    device: torch.device,
) -> tuple[Model, DipDNN, Spread, Curve]:
    """Train the DipDNN on the fused history and the twin's lessons, and give it the trust that it earns."""
    count, loads = physics.voltages, physics.twin.loads
    columns = torch.cat([torch.tensor(layout.sources), loads, count // 2 + loads])
    fused = [Examples(judged.x[rows], judged.voltages[rows]) for rows in (~checks, checks)]
    teacher = Teacher.fit(physics.twin, unexplained, *fused)
    history, validation = (teacher.denoised(part) for part in fused)
    dipdnn, spread, curve = train_dipdnn(
        history,
        validation,
        lessons(teacher, physics.prior, history.x),
        columns=columns,
        slope=(physics.sensitivity.jacobian[:, :count] + teacher.slope @ teacher.directions)[:, columns],
        untaught=teacher.directions,
        settings=settings,
        device=device,
    )
    inverse, by_twin = AnalyticInverse.of(dipdnn, spread), physics.predict(validation.x).outputs[:, :count]
    trust = Trust.earned(teacher.directions, inverse(validation.x) - by_twin, validation.voltages - by_twin)
    error = add_turning(physics.error, by_twin, validation.voltages) if len(teacher.directions) else physics.error
    return replace(physics, error=error, inverse=inverse, trust=trust), dipdnn, spread, curve


@torch.no_grad()
def _forward(
    model: Model, dipdnn: DipDNN, columns: Tensor, judged: Judged, history: Readings, checks: Tensor
) -> Forward:
    """The twin's forward direction, and its weight against the DipDNN's on the validation voltages as read."""
    count, sources, drive = model.voltages, model.twin.sources, model.twin.drive_at(judged.x, judged.voltages)
    variance = model.error.covariance(model.error.growth(drive).mean(dim=0)).diagonal()[:count].median()
    forward = Forward.of(model.twin, drive, math.sqrt(max(float(variance) - FLOOR_PU**2, 0.0)))
    as_read = torch.where(history.y[:, :count].isnan(), judged.voltages, history.y[:, :count])[checks]
    by_twin, by_dipdnn = forward.of_twin(model.twin, as_read, columns[:sources]), dipdnn(as_read[:, columns])
    by_dipdnn = by_dipdnn[:, sources:]
    return replace(forward, twin_weight=mixture_share(by_twin - by_dipdnn, history.x[checks, sources:] - by_dipdnn))
