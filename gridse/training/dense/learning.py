"""The steps of training: the physics, the DipDNN and the trust in it, the forward mixture, and the envelope."""

import math
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from gridse.errors import InputError
from gridse.estimation.dense.analytic_inverse import AnalyticInverse
from gridse.estimation.dense.bad_data import Judged, judge, without
from gridse.estimation.dense.forward import Forward
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.twin import DenseTwin
from gridse.estimation.envelope import Envelope
from gridse.estimation.layout import Layout
from gridse.estimation.learned import Learned
from gridse.estimation.tensors import Readings
from gridse.progress import log
from gridse.tables.conventions import Conventions
from gridse.tables.schema import PHASE_ANGLES_DEGREE
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, validation_rows
from gridse.training.dense.model_error import FLOOR_PU
from gridse.training.dense.phases import mislabelled, turned_frames
from gridse.training.dense.physics import fit_physics, flipped_history_faults
from gridse.training.dense.residuals import overstatement, with_unexplained
from gridse.training.dense.screening import screened
from gridse.training.dense.unexplained import add_turning
from gridse.training.dipdnn import Taught, teach, twin_weight
from gridse.training.frames import frames
from gridse.training.settings import Settings
from gridse.training.teaching import Examples

MOST_UNSOLVED_SHARE = 0.5
ROUGH_SHARE, ROUGH_VOLTAGE_SIZE_PU = 0.005, 0.1


def learn_dense(
    layout: Layout,
    history: Snapshots,
    span: Span,
    settings: Settings,
    conventions: Conventions,
    device: torch.device,
) -> Learned:
    """Learn from a history that has the layout's channels and no held-out snapshot."""
    nodes, checks = len(layout.nodes), torch.tensor(validation_rows(len(history)))
    z, std = torch.tensor(history.values), torch.tensor(history.stds)
    nominal_rad = z.new_tensor([math.radians(PHASE_ANGLES_DEGREE.get(node.phase or "a", 0.0)) for node in layout.nodes])
    as_given = layout.split(z, std, torch.zeros_like(nominal_rad)).y[:, : 2 * nodes]
    frame_rad = frames(as_given, nominal_rad, torch.tensor(layout.sources))

    log.info("Identifying the twin from %d snapshots of %d nodes", len(history), nodes)
    physics, clean, notes = _physics(layout, layout.split(z, std, frame_rad), checks, frame_rad, conventions)
    model = with_unexplained(physics, clean.rows(checks))
    judged = judge(model, clean, most_aside=0)
    if (~judged.solved).double().mean() > MOST_UNSOLVED_SHARE:
        raise InputError("no power flow fits the history; check its units and its source bus")
    judged, clean, checks = judged.rows(judged.solved), clean.rows(judged.solved), checks[judged.solved]

    log.info("Training the DipDNN on %s", device.type)
    wrong = model.error.unexplained_factors()[:, : 2 * nodes]
    fitted, validation = (Examples(judged.x[rows], judged.voltages[rows]) for rows in (~checks, checks))
    taught = teach(layout, physics, fitted, validation, wrong, settings, device)
    model = with_unexplained(_with_dipdnn(physics, taught, wrong, validation), clean.rows(checks))
    if len(model.trust.shares):
        judged = judge(model, clean, most_aside=0)

    notes |= {"settings": asdict(settings), "snapshots": len(history), "curve": asdict(taught.curve)}
    has_magnitude, has_angle = (~as_given.isnan().all(dim=0)).chunk(2)
    true_phases = mislabelled(layout, model, has_magnitude, has_angle)
    model = replace(model, twin=replace(model.twin, frame_rad=turned_frames(layout, frame_rad, true_phases, has_angle)))
    notes["has_angles"] = bool(has_angle.any())
    notes["mislabelled"] = [
        {"bus": layout.nodes[index].bus, "label": layout.nodes[index].phase, "phase": phase}
        for index, phase in true_phases.items()
    ]
    twin = DenseTwin(layout, model, _forward(model, judged), Envelope.of(judged.voltages, judged.distance, checks))
    read = clean.y[:, : 2 * nodes]
    as_read = Examples(clean.x[checks], torch.where(read.isnan(), judged.voltages, read)[checks])
    weight = twin_weight(layout, twin, taught.dipdnn, as_read)
    return Learned(layout, twin, taught.dipdnn, weight, span, notes)


def _physics(
    layout: Layout, read: Readings, checks: Tensor, frame_rad: Tensor, conventions: Conventions
) -> tuple[Model, Readings, dict[str, Any]]:
    """The model without its DipDNN, the history without its bad readings, and notes on both."""
    rough = screened(read, len(layout.sources))
    model = fit_physics(layout, rough.rows(~checks), frame_rad)
    if faults := flipped_history_faults(model.twin, model.prior, model.sensitivity.jacobian, conventions):
        raise InputError(*faults)
    clean, aside = _cleaned(model, read, rough, checks)
    return fit_physics(layout, clean.rows(~checks), frame_rad, model), clean, {"readings_set_aside": aside}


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


def _with_dipdnn(physics: Model, taught: Taught, wrong: Tensor, validation: Examples) -> Model:
    """The model with the DipDNN's inverse, and with the error that a twin which is `wrong` has in its angles."""
    error = physics.error
    if len(wrong):
        by_twin, directions = physics.power_flow(validation.x)[0], torch.linalg.svd(wrong, full_matrices=False)[2]
        error = add_turning(error, by_twin, by_twin + (validation.voltages - by_twin) @ directions.T @ directions)
    return replace(physics, error=error, inverse=AnalyticInverse.of(taught.dipdnn), trust=taught.trust)


def _forward(model: Model, judged: Judged) -> Forward:
    """The twin's forward direction, as sharp as its error allows."""
    drive = model.twin.drive_at(judged.x, judged.voltages)
    variance = model.error.covariance(model.error.growth(drive).mean(dim=0)).diagonal()[: model.voltages].median()
    return Forward.of(model.twin, drive, math.sqrt(max(float(variance) - FLOOR_PU**2, 0.0)))
