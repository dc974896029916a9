"""Which reading of a snapshot is likeliest to be bad, and whether the readings contradict the model.

Each reading is a suspect, with the odds that it is junk. Only the physics can convict: an unusual power that the
voltages and flows bear out stays. Among neighbours that the physics cannot tell apart, the prior picks.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.dense.alarms import ALARM_SIGMAS, chi_square_sigmas, rough_input_squares
from gridse.estimation.dense.fusion import TINY, Update
from gridse.estimation.dense.prior import TAIL_DEGREES
from gridse.estimation.tensors import Tensors

LOG_ODDS_OF_JUNK = math.log(1e-3)
JUNK_VOLTAGE_PU = 0.03
JUNK_POWER_SCALES = 3.0
# However odd a power is, the redundant readings must favour its being wrong by this log-likelihood.
LEAST_EVIDENCE = 0.5
SUSPECT_SIGMAS = {"fit": 3.6, "input": 4.2}
ODD_SIGMAS, WILD_SIGMAS = 3.0, 6.0
LINEAR_RANGE_PU = 0.1


@dataclass(frozen=True, eq=False)
class Verdict(Tensors):
    """For each snapshot of an update."""

    worst: Tensor
    """The likeliest bad reading, as an index into inputs then outputs; -1 for none."""
    odd: Tensor
    """The input that the prior likes least, if it is odd at all and not the worst; else -1."""
    wild: Tensor
    """Whether it is so far out that the snapshot is not worth solving with it."""
    contradicted: Tensor


def verdict_on(update: Update) -> Verdict:
    """Test every reading of an update."""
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
    fit_sigmas = chi_square_sigmas(update.chi_square / leniency, redundancy)
    weak_odds, (wild, wildest) = _weak_odds(update), oddness.max(dim=1)
    usual = model.prior.widening(filled.distance - wild, (model.prior.is_read & ~filled.is_open).sum(dim=1) - 1)
    strangest = wild / usual.clamp_min(1)
    # The inputs' tests are dear, so they run only where something cheap is amiss.
    alarmed = (
        (squared[:, :count].amax(dim=1) > ALARM_SIGMAS["voltage"] ** 2)
        | (squared[:, count:] > ALARM_SIGMAS["flow"] ** 2).any(dim=1)
        | (strangest > ALARM_SIGMAS["prior"] ** 2)
        | (fit_sigmas > ALARM_SIGMAS["fit"])
        | (update.amplitudes.abs() > ALARM_SIGMAS["voltage"] * update.std)[:, : update.shared].any(dim=1)
        | (
            rough_input_squares(
                model.sensitivity.jacobian[:, :count],
                update.weight[:, :count],
                update.weighed[:, :count],
                update.std[:, 0],
            ).amax(dim=1)
            > ALARM_SIGMAS["input"] ** 2
        )
        | (weak_odds + LOG_ODDS_OF_JUNK > 0).any(dim=1)
        | ~update.prediction.solved
    )
    rows = torch.nonzero(alarmed & (redundancy > 0))[:, 0]
    verdict = Verdict(
        torch.full_like(redundancy, -1),
        torch.full_like(redundancy, -1),
        torch.zeros_like(alarmed),
        fit_sigmas > SUSPECT_SIGMAS["fit"],
    )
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
    wild, wildest, is_wild = wild[rows], wildest[rows], strangest[rows] > WILD_SIGMAS**2
    refuted = input_sigmas.gather(1, wildest[:, None])[:, 0].square() > (update.chi_square[rows] - redundancy[rows]) / 2
    refuted |= update.departure_pu(rows) > LINEAR_RANGE_PU
    derailed = ~update.prediction.solved[rows]
    first = is_wild & (derailed | (refuted & verdict.contradicted[rows]))
    verdict.wild[rows] = first
    verdict.worst[rows] = torch.where(first, wildest, worst.masked_fill(derailed, -1))
    verdict.odd[rows] = wildest.masked_fill((wildest == verdict.worst[rows]) | (wild < ODD_SIGMAS**2), -1)
    verdict.contradicted[rows] |= input_sigmas.amax(dim=1) > SUSPECT_SIGMAS["input"] * leniency[rows]
    return verdict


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
