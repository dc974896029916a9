"""Find bad readings, set them aside, and judge what remains.

Each reading is a suspect, with the odds that it is junk. Only the physics can convict: an unusual power that the
voltages and flows bear out stays. Among neighbours that the physics cannot tell apart, the prior picks.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.fusion import TINY, Fused, Update
from gridse.estimation.model import Model
from gridse.estimation.prior import TAIL_DEGREES
from gridse.estimation.tensors import Readings, Tensors

LOG_ODDS_OF_JUNK = math.log(1e-3)
JUNK_VOLTAGE_PU = 0.03
JUNK_POWER_SCALES = 3.0
# However odd a power is, the redundant readings must favour its being wrong by this log-likelihood.
LEAST_EVIDENCE = 0.5
# No meter that works reads outside these; such a reading would only derail the power flow.
POSSIBLE_PU = (0.2, 2.0)
POSSIBLE_FEEDER_LOADS = 300.0

ALARM_SIGMAS = {"voltage": 3.8, "flow": 2.5, "prior": 6.0, "fit": 2.0, "input": 3.2}
SUSPECT_SIGMAS = {"fit": 3.6, "input": 4.2}
# Several voltmeters rarely fail together; more likely the network has changed under them.
FAILED_VOLTMETERS, FAILED_VOLTMETER_SHARE = 2, 0.01
MOST_SET_ASIDE = 6
MOST_SET_ASIDE_SHARE = 0.02
MAX_LINEARISATIONS = 8
ODD_SIGMAS = 3.0
LINEAR_RANGE_PU = 0.1
BATCH_CELLS = 1_500_000


@dataclass(frozen=True, eq=False)
class Judged(Fused):
    """Fused snapshots, with the readings that were set aside."""

    aside_x: Tensor
    aside_y: Tensor
    suspect: Tensor


@dataclass(frozen=True, eq=False)
class _Verdict(Tensors):
    worst: Tensor
    """The likeliest bad reading, as an index into inputs then outputs; -1 for none."""
    odd: Tensor
    """The input that the prior likes least, if it is odd at all and not the worst; else -1."""
    wild: Tensor
    """Whether it is so far out that the snapshot is not worth solving with it."""
    contradicted: Tensor


def judge(model: Model, readings: Readings, *, most_aside: int | None = None) -> Judged:
    """Fuse, and set bad readings aside one at a time until the rest agree."""
    inputs = readings.x.shape[1]
    aside = impossible(model, readings)
    if most_aside is None:
        most_aside = MOST_SET_ASIDE + int(MOST_SET_ASIDE_SHARE * aside.shape[1])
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
    suspect |= voltmeters.sum(dim=1) > FAILED_VOLTMETERS + (FAILED_VOLTMETER_SHARE * fused.redundancy).floor()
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


def _peel(model: Model, readings: Readings, aside: Tensor, fused: Fused, verdict: _Verdict, rounds: int) -> None:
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


def impossible(model: Model, readings: Readings) -> Tensor:
    """Readings of the inputs, then of the outputs, that no working meter gives."""
    prior, nodes = model.prior, model.voltages // 2
    limit_mva = POSSIBLE_FEEDER_LOADS * prior.scale[~prior.is_source].sum() / 2
    values = torch.cat([readings.x, readings.y], dim=1)
    high = values.new_full(values.shape[1:], torch.finfo(values.dtype).max ** 0.25)
    high[: len(prior.scale)] = limit_mva
    low = -high
    for magnitudes in (slice(model.twin.sources), slice(len(prior.scale), len(prior.scale) + nodes)):
        low[magnitudes], high[magnitudes] = POSSIBLE_PU
    return (values < low) | (values > high)


def without(readings: Readings, aside: Tensor) -> Readings:
    """The readings less some, which are marked among inputs then outputs."""
    if not aside.any():
        return readings
    aside_x, aside_y = aside.tensor_split([readings.x.shape[1]], dim=1)
    return replace(readings, x=readings.x.masked_fill(aside_x, math.nan), y=readings.y.masked_fill(aside_y, math.nan))


def _examine(model: Model, readings: Readings) -> tuple[Fused, _Verdict]:
    """One update of every snapshot, in batches that fit the cache and have similar numbers of open inputs."""
    widths, order = (
        model.prior.open_inputs(readings.x, readings.x_variance).sum(dim=1).sort(descending=True, stable=True)
    )
    widths_list, start = widths.tolist(), 0
    parts: list[tuple[Fused, _Verdict]] = []
    while start < len(order) or not parts:
        cells = (max(widths_list[start : start + 1], default=0) + 4) * (readings.y.shape[1] + readings.x.shape[1])
        stop = start + max(1, BATCH_CELLS // cells)
        parts.append(_settle(model, readings.rows(order[start:stop])))
        start = stop
    (fused, verdicts), back = zip(*parts, strict=True), order.argsort()
    return Fused.joined(fused).rows(back), _Verdict.joined(verdicts).rows(back)


def _settle(model: Model, readings: Readings) -> tuple[Fused, _Verdict]:
    """Update, and go on by Newton's method where the readings are precise enough to tell.

    A snapshot on which Newton's method does not settle keeps its first answer, whose bars allow for that.
    """
    update = Update(model, readings)
    fused, verdict = update.result(), _verdict(update)
    rows = torch.arange(len(readings.x), device=readings.x.device)
    going = update.unsettled() & ~verdict.wild
    for _ in range(MAX_LINEARISATIONS):
        if not going.any():
            break
        rows, point = rows[going], update.next_point().rows(going)
        update = Update(model, readings.rows(rows), point)
        again, going = update.result(), update.unsettled()
        settled = again.solved & ~going
        fused.put(rows[settled], again.rows(settled))
        verdict.put(rows[settled], _verdict(update).rows(settled))
    return fused, verdict


def _verdict(update: Update) -> _Verdict:
    model, filled, count = update.model, update.filled, update.model.voltages
    sharpness = (update.weight - update.weight.square() * update.common_variance).clamp_min_(
        1e-6 * update.weight + TINY
    )
    # The model's errors are neither quite independent nor Gaussian, so a misfit counts half where they dominate.
    share = update.own_variance * update.weight
    squared = update.weighed.square() / (sharpness * (1 + share))
    oddness = (filled.pull.square() / model.prior.precision.diagonal()).masked_fill_(filled.is_open, 0.0)
    redundancy = update.present.sum(dim=1)
    leniency = 1 + 2 * share.sum(dim=1) / redundancy.clamp_min(1)
    fit_sigmas = _chi_square_sigmas(update.chi_square / leniency, redundancy)
    weak_odds = _weak_odds(update)
    # The inputs' tests are dear, so they run only where something cheap is amiss.
    alarmed = (
        (squared[:, :count].amax(dim=1) > ALARM_SIGMAS["voltage"] ** 2)
        | (squared[:, count:] > ALARM_SIGMAS["flow"] ** 2).any(dim=1)
        | (oddness.amax(dim=1) > ALARM_SIGMAS["prior"] ** 2)
        | (fit_sigmas > ALARM_SIGMAS["fit"])
        | (update.amplitudes.abs() > ALARM_SIGMAS["voltage"] * update.std)[:, : update.shared].any(dim=1)
        | (_rough_input_squares(update).amax(dim=1) > ALARM_SIGMAS["input"] ** 2)
        | (weak_odds + LOG_ODDS_OF_JUNK > 0).any(dim=1)
        | ~update.prediction.solved
    )
    rows = torch.nonzero(alarmed & (redundancy > 0))[:, 0]
    verdict = _Verdict(torch.full_like(redundancy, -1), torch.full_like(redundancy, -1), torch.zeros_like(alarmed), fit_sigmas > SUSPECT_SIGMAS["fit"])
    if not len(rows):
        return verdict

    junk_std = torch.cat(
        [update.fitted.new_full((len(rows), count), JUNK_VOLTAGE_PU), _junk_flows(update, rows)], dim=1
    )
    output_odds = _reading_odds(squared[rows], junk_std.square() * sharpness[rows])
    input_odds, input_sigmas = _input_odds(update, rows, oddness[rows])
    input_odds.scatter_reduce_(1, filled.slots[rows], weak_odds[rows], "amax")
    odds = torch.cat([input_odds, output_odds.masked_fill(~update.present[rows], -math.inf)], dim=1)
    best, worst = odds.nan_to_num(-math.inf).max(dim=1)
    worst = torch.where(best + LOG_ODDS_OF_JUNK > 0, worst, -1)
    # A wild power carries the prediction too far for linear tests. If it explains most of the misfit, it goes first.
    wild, wildest = oddness[rows].max(dim=1)
    usual = model.prior.widening(
        filled.distance[rows] - wild, (model.prior.is_read & ~filled.is_open[rows]).sum(dim=1) - 1
    )
    is_wild = wild > ALARM_SIGMAS["prior"] ** 2 * usual.clamp_min(1)
    refuted = input_sigmas.gather(1, wildest[:, None])[:, 0].square() > (update.chi_square[rows] - redundancy[rows]) / 2
    refuted |= update.departure_pu(rows) > LINEAR_RANGE_PU
    derailed = ~update.prediction.solved[rows]
    first = is_wild & (derailed | (refuted & verdict.contradicted[rows]))
    verdict.wild[rows] = first
    verdict.worst[rows] = torch.where(first, wildest, worst.masked_fill(derailed, -1))
    verdict.odd[rows] = wildest.masked_fill((wildest == verdict.worst[rows]) | (wild < ODD_SIGMAS**2), -1)
    verdict.contradicted[rows] |= input_sigmas.amax(dim=1) > SUSPECT_SIGMAS["input"] * leniency[rows]
    return verdict


def _rough_input_squares(update: Update) -> Tensor:
    """A lower bound on each input's squared normalised residual, from the voltages and the first source alone."""
    count = update.model.voltages
    slopes, weight = update.model.sensitivity.jacobian[:, :count], update.weight[:, :count]
    weighted = weight * slopes[0]
    source = weighted @ slopes[0] + update.std[:, 0].clamp_min(1e-15) ** -2
    sharpness = weight @ slopes.square().T - (weighted @ slopes.T).square_() / source[:, None]
    return (update.weighed[:, :count] @ slopes.T).square_().div_(sharpness.clamp_min_(TINY))


def _reading_odds(squared: Tensor, gain: Tensor) -> Tensor:
    """The log-likelihood ratio of junk, given a squared normalised residual and how much wider junk would be."""
    return (squared * gain / (1 + gain) - gain.log1p()) / 2


def _weak_odds(update: Update) -> Tensor:
    """The same for the weak readings of open inputs, which are tested like redundant ones."""
    filled, readings = update.filled, update.readings
    read, variance = readings.x.gather(1, filled.slots), readings.x_variance.gather(1, filled.slots)
    misfit = read - filled.x.gather(1, filled.slots) - update.amplitudes[:, update.shared :]
    left = (variance - update.covariance.diagonal(dim1=1, dim2=2)[:, update.shared :]).clamp_min(1e-3 * variance)
    gain = (read.square() + update.model.prior.scale[filled.slots].square()) * left / variance.square()
    return _reading_odds(misfit.square() / left, gain).nan_to_num_(-math.inf).masked_fill_(~filled.in_use, -math.inf)


def _junk_flows(update: Update, rows: Tensor) -> Tensor:
    count = update.model.voltages
    return update.fitted[rows, count:].abs() + update.readings.y[rows, count:].nan_to_num(0.0).abs()


def _input_odds(update: Update, rows: Tensor, oddness: Tensor) -> tuple[Tensor, Tensor]:
    """The log-likelihood ratio that each input's reading is junk, and its normalised residual."""
    model, filled, count = update.model, update.filled, update.model.voltages
    prior, jacobian = model.prior, model.sensitivity.jacobian
    weight, weighed = update.weight[rows], update.weighed[rows]
    at_flows = update.with_currents(jacobian[None, :, count:], rows)
    push = weighed[:, :count] @ jacobian[:, :count].T + (at_flows @ weighed[:, count:, None])[:, :, 0]
    alone = weight[:, :count] @ jacobian[:, :count].square().T + (at_flows.square() @ weight[:, count:, None])[:, :, 0]
    voltage_factors = replace(update.at_voltages, own=update.at_voltages.own[rows]).dense() * weight[:, None, :count]
    cross = (
        voltage_factors @ jacobian[:, :count].T + (update.at_flows.own[rows] * weight[:, None, count:]) @ at_flows.mT
    )
    sharpness = (alone - ((update.covariance[rows] @ cross) * cross).sum(dim=1)).clamp_min(1e-6 * alone + TINY)

    # Were the reading junk, the input would lie where the other inputs put it: `surprise` below the reading.
    surprise = filled.pull[rows] / prior.precision.diagonal()
    read_inputs = (prior.is_read & ~filled.is_open[rows]).sum(dim=1, keepdim=True)
    widening = prior.widening((filled.distance[rows, None] - oddness).clamp_min(0), read_inputs - 1)
    variance = torch.where(prior.is_source, 1.0, widening) / prior.precision.diagonal()
    gain = sharpness * variance
    evidence = (variance * push.square() - 2 * surprise * push - sharpness * surprise.square()) / (
        2 + 2 * gain
    ) - gain.log1p() / 2
    junk_std = torch.where(prior.is_source, JUNK_VOLTAGE_PU, JUNK_POWER_SCALES * prior.scale)
    strangeness = _log_t(surprise, junk_std.square(), 1.0) - _log_t(surprise, variance, TAIL_DEGREES)
    cleared = filled.is_open[rows] | ~prior.is_read
    odds = (evidence + strangeness).masked_fill(cleared | (evidence < LEAST_EVIDENCE), -math.inf)
    return odds, (push.abs() / sharpness.sqrt()).masked_fill(cleared, 0.0)


def _log_t(value: Tensor, variance: Tensor, degrees: float) -> Tensor:
    constant = math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2) - math.log(degrees * math.pi) / 2
    return constant - variance.log() / 2 - (degrees + 1) / 2 * (value.square() / (degrees * variance)).log1p()


def _chi_square_sigmas(chi_square: Tensor, degrees: Tensor) -> Tensor:
    """The standard normal value of the same tail probability (Wilson and Hilferty)."""
    variance = 2 / (9 * degrees.clamp_min(1).to(chi_square.dtype))
    return ((4.5 * variance * chi_square).pow(1 / 3) - 1 + variance) / variance.sqrt()
