"""The two ways to estimate: the analytic inverse alone, and its refinement with the twin and every reading."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.dense.bad_data import impossible, judge, without
from gridse.estimation.dense.factors import Factors
from gridse.estimation.dense.model import Model
from gridse.estimation.envelope import Envelope
from gridse.estimation.tensors import Readings, Tensors, wrapped
from gridse.tables.schema import Status

# One step of the twin that moves the analytic voltages this far means that no solution is near.
NO_SOLUTION_PU = 0.02


@dataclass(frozen=True, eq=False)
class Solution(Tensors):
    """Magnitudes then angles in each node's frame, and what became of the readings."""

    voltages: Tensor
    variance: Tensor
    residual: Tensor
    status: Tensor
    redundancy: Tensor
    aside: Tensor
    """Among the inputs, then the outputs."""
    expected: Tensor
    """What the estimate says that the inputs, then the outputs are."""


def refined(model: Model, envelope: Envelope, readings: Readings) -> Solution:
    """Fuse all readings, after setting the bad ones aside."""
    judged, count = judge(model, readings), model.voltages
    aside = torch.cat([judged.aside_x, judged.aside_y], dim=1)
    mismatch = judged.predicted - judged.voltages
    rows = torch.nonzero(judged.aside_x.any(dim=1))[:, 0]
    dropped = torch.where(judged.aside_x[rows], readings.x[rows] - judged.x[rows], 0.0).clamp(-1e9, 1e9)
    mismatch[rows] += dropped @ model.sensitivity.jacobian[:, :count]
    misfit = (readings.y[:, :count] - judged.voltages).clamp_(-1e9, 1e9)
    misfit[:, count // 2 :] = wrapped(misfit[:, count // 2 :])
    residual = (2 * mismatch.square_().mean(dim=1) + misfit.square_().nanmean(dim=1).nan_to_num_(0.0)).sqrt_()
    status = _status(aside, envelope.excludes(judged.voltages, judged.distance), judged.suspect)
    expected = torch.cat([judged.x, judged.voltages, judged.flows], dim=1)
    return Solution(judged.voltages, judged.variance, residual, status, judged.redundancy, aside, expected)


def analytic(model: Model, envelope: Envelope, readings: Readings) -> Solution:
    """The closed-form inverse of the inputs' readings. Redundant readings are neither used nor tested."""
    count, error, jacobian = model.voltages, model.error, model.sensitivity.jacobian[:, : model.voltages]
    aside = impossible(model, readings)
    aside[:, readings.x.shape[1] :] = False
    readings = without(readings, aside)
    filled = model.prior.fill(readings.x, readings.x_variance)
    voltages = model.analytic(filled.x)
    drive = model.twin.drive_at(filled.x, voltages)
    outputs = model.twin.outputs(drive)
    gap = voltages - outputs[:, :count]
    mismatch = (gap - model.trust.part_of(gap) if len(model.trust.shares) else gap).square_()
    mean_mismatch = mismatch.mean(dim=1, keepdim=True)

    growth = error.growth(drive)
    variance = readings.x_variance.nan_to_num(0.0).masked_fill_(filled.is_open, 0.0) @ jacobian.square()
    variance += (
        error.independent(drive, growth)[:, :count] + growth[:, error.factor_growth] @ error.factors[:, :count].square()
    )
    # Where the twin is the better branch, its disagreement is the DipDNN's error.
    variance += (mismatch + mean_mismatch) / 2
    if filled.slots.shape[1]:
        effects = Factors.all_own(jacobian[filled.slots] * filled.in_use[:, :, None])
        variance += effects.variance(filled.covariance())

    residual = (2 * mean_mismatch[:, 0]).sqrt()
    read_inputs = (model.prior.is_read & ~filled.is_open).sum(dim=1)
    outside = envelope.excludes(voltages, filled.distance / read_inputs.clamp_min(1))
    suspect = ~(residual < NO_SOLUTION_PU) | readings.x.isnan().all(dim=1)
    expected = torch.cat([filled.x, outputs], dim=1)
    return Solution(
        voltages, variance, residual, _status(aside, outside, suspect), torch.zeros_like(read_inputs), aside, expected
    )


def _status(aside: Tensor, outside: Tensor, suspect: Tensor) -> Tensor:
    status = aside.any(dim=1).to(torch.int8) * int(Status.corrected)
    return status.masked_fill_(outside, int(Status.extrapolated)).masked_fill_(suspect, int(Status.suspect))
