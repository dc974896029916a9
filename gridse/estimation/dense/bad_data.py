"""Set bad readings aside, one at a time, and judge what remains."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.dense.fusion import Fused, Update
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.verdict import Verdict, verdict_on
from gridse.estimation.tensors import Readings

# No meter that works reads outside these; such a reading would only derail the power flow.
POSSIBLE_PU = (0.2, 2.0)
POSSIBLE_FEEDER_LOADS = 300.0
POSSIBLE_SIZE = 1e9

# Several voltmeters rarely fail together; more likely the network has changed under them.
FAILED_VOLTMETERS, FAILED_VOLTMETER_SHARE = 2, 0.01
MOST_SET_ASIDE = 6
MOST_SET_ASIDE_SHARE = 0.02
MAX_LINEARISATIONS = 8
BATCH_CELLS = {"cpu": 1_500_000, "cuda": 200_000_000}


@dataclass(frozen=True, eq=False)
class Judged(Fused):
    """Fused snapshots, with the readings that were set aside."""

    aside_x: Tensor
    aside_y: Tensor
    suspect: Tensor


def judge(model: Model, readings: Readings, *, most_aside: int | None = None) -> Judged:
    """Fuse, and set bad readings aside one at a time until the rest agree."""
    inputs = readings.x.shape[1]
    aside = impossible(model, readings)
    if most_aside is None:
        # Float32 only finds the snapshots that need a decision.
        most_aside = (MOST_SET_ASIDE + int(MOST_SET_ASIDE_SHARE * aside.shape[1])) * (readings.x.dtype == torch.float64)
    first, (fused, verdict) = aside.clone(), _examine(model, without(readings, aside))
    odd = verdict.odd.clone()
    _peel(model, readings, aside, fused, verdict, most_aside)
    # A large error in one power can pass, in linear tests, for several errors elsewhere. So try that story too.
    rows = torch.nonzero((odd >= 0) & ((aside & ~first).sum(dim=1) > 1))[:, 0]
    if len(rows):
        other, some = first[rows].scatter_(1, odd[rows, None], True), readings.rows(rows)
        again, next_verdict = _examine(model, without(some, other))
        _peel(model, some, other, again, next_verdict, 1)
        better = (next_verdict.worst < 0) & ~next_verdict.contradicted & again.solved
        better &= (other.sum(dim=1) < aside[rows].sum(dim=1)) | verdict.contradicted[rows]
        aside[rows[better]] = other[better]
        fused.put(rows[better], again.rows(better))
        verdict.put(rows[better], next_verdict.rows(better))

    unread = readings.x.isnan().all(dim=1) & (fused.redundancy == 0)
    suspect = verdict.contradicted | (verdict.worst >= 0) | ~fused.solved | unread
    voltmeters, count = aside[:, inputs : inputs + model.voltages], model.voltages
    suspect |= voltmeters.sum(dim=1) > FAILED_VOLTMETERS + (FAILED_VOLTMETER_SHARE * fused.redundancy.double()).floor()
    # Readings that contradict the model put it in doubt by as much, as if one factor had caused the whole excess.
    excess = (fused.chi_square - fused.redundancy).nan_to_num(0.0).clamp(0, 1e12) * suspect
    variance = fused.variance * (1 + excess[:, None])
    rows = torch.nonzero(suspect)[:, 0]
    # And the voltmeters that were set aside may have been right.
    misses = torch.where(voltmeters[rows], readings.y[rows, :count] - fused.voltages[rows], math.nan)
    variance[rows] += misses.square_().nanmean(dim=1, keepdim=True).nan_to_num_(0.0)
    variance = variance.nan_to_num_(1.0).clamp_max_(1.0)
    variance[~fused.solved] = 1.0
    parts = replace(fused, variance=variance).tensors()
    return Judged(**parts, aside_x=aside[:, :inputs], aside_y=aside[:, inputs:], suspect=suspect)


def _peel(model: Model, readings: Readings, aside: Tensor, fused: Fused, verdict: Verdict, rounds: int) -> None:
    """Set aside the worst reading of each snapshot that has one, and update again; all in place."""
    rows = torch.nonzero(verdict.worst >= 0)[:, 0]
    for _ in range(rounds):
        if not len(rows):
            break
        aside[rows, verdict.worst[rows]] = True
        again, next_verdict = _examine(model, without(readings.rows(rows), aside[rows]))
        fused.put(rows, again)
        verdict.put(rows, next_verdict)
        rows = rows[next_verdict.worst >= 0]


def possible_range(model: Model) -> tuple[Tensor, Tensor]:
    """The lowest and highest reading of each input, then of each output, that a working meter gives."""
    prior, inputs = model.prior, len(model.prior.scale)
    high = prior.scale.new_full((inputs + model.sensitivity.jacobian.shape[1],), POSSIBLE_SIZE)
    high[:inputs] = POSSIBLE_FEEDER_LOADS * prior.scale[~prior.is_source].sum() / 2
    low = -high
    for magnitudes in (slice(model.twin.sources), slice(inputs, inputs + model.voltages // 2)):
        low[magnitudes], high[magnitudes] = POSSIBLE_PU
    return low, high


def impossible(model: Model, readings: Readings) -> Tensor:
    """Which readings lie outside that range."""
    values, (low, high) = torch.cat([readings.x, readings.y], dim=1), possible_range(model)
    return (values < low) | (values > high)


def without(readings: Readings, aside: Tensor) -> Readings:
    """The readings less some, which are marked among inputs then outputs."""
    if not aside.any():
        return readings
    aside_x, aside_y = aside.tensor_split([readings.x.shape[1]], dim=1)
    return replace(readings, x=readings.x.masked_fill(aside_x, math.nan), y=readings.y.masked_fill(aside_y, math.nan))


def _examine(model: Model, readings: Readings) -> tuple[Fused, Verdict]:
    """One update of every snapshot, in batches that fit the cache and have similar numbers of open inputs."""
    widths, order = (
        model.prior.open_inputs(readings.x, readings.x_variance).sum(dim=1).sort(descending=True, stable=True)
    )
    widths_list, start = widths.tolist(), 0
    parts: list[tuple[Fused, Verdict]] = []
    while start < len(order) or not parts:
        cells = (max(widths_list[start : start + 1], default=0) + 4) * (readings.y.shape[1] + readings.x.shape[1])
        stop = start + max(1, BATCH_CELLS[order.device.type] // cells)
        parts.append(_settle(model, readings.rows(order[start:stop])))
        start = stop
    (fused, verdicts), back = zip(*parts, strict=True), order.argsort()
    return Fused.joined(fused).rows(back), Verdict.joined(verdicts).rows(back)


def _settle(model: Model, readings: Readings) -> tuple[Fused, Verdict]:
    """Update, and go on by Newton's method where the readings are precise enough to tell.

    A snapshot on which Newton's method does not settle keeps its first answer, whose bars allow for that.
    """
    update = Update(model, readings)
    fused, verdict = update.result(), verdict_on(update)
    rows = torch.arange(len(readings.x), device=readings.x.device)
    going = update.unsettled() & ~verdict.wild
    if readings.x.dtype != torch.float64:  # too coarse for fresh slopes
        verdict.contradicted.logical_or_(going)
        return fused, verdict
    for _ in range(MAX_LINEARISATIONS):
        if not going.any():
            break
        rows, point = rows[going], update.next_point().rows(going)
        update = Update(model, readings.rows(rows), point)
        again, going = update.result(), update.unsettled()
        settled = again.solved & ~going
        fused.put(rows[settled], again.rows(settled))
        verdict.put(rows[settled], verdict_on(update).rows(settled))
    return fused, verdict
