"""What a feeder does beyond the model: taps that move, loads without a meter, meters worse than stated."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gridse.estimation.dense.uncertainty import Growth, ModelError
from gridse.estimation.tensors import column_means
from gridse.training.dense.few_angles import X_OVER_R
from gridse.training.dense.model_error import principal_factors
from gridse.training.dense.noise import FactorNoise, covariance_with_gaps, excess_factors

FILL_ROUNDS = 4
KNOWN_FACTORS = 8


def add_unexplained(
    error: ModelError, residual: Tensor, expected: Tensor, meter_variance: Tensor, nodes: int
) -> ModelError:
    """Add whatever validation residuals show beyond `expected`, the covariance that noise and the fit account for.

    `residual` is NaN where an output was not read, and `meter_variance` holds each reading's own variance.
    """
    counts = (~residual.isnan()).sum(dim=0)
    seen = counts >= max(2, len(residual) // 20)
    # A current magnitude changes direction with the flow, so it shares no fixed factor with the others.
    currents = torch.arange(len(seen)) >= len(seen) - (len(seen) - 2 * nodes) // 3
    used = seen & ~currents
    misfit, base = residual[:, used], expected[used][:, used]
    independent = column_means(meter_variance[:, used]) + error.own_variance.sum(dim=0)[used]
    known = principal_factors(base - torch.diag(independent))[:KNOWN_FACTORS]
    found, excess = misfit.new_zeros(0, misfit.shape[1]), torch.zeros_like(independent)
    for _ in range(FILL_ROUNDS):
        weight = (1 / (independent + excess)).expand_as(misfit).masked_fill(misfit.isnan(), 0.0)
        common = torch.cat([known, found])
        noise = FactorNoise(weight, common, misfit.new_ones(len(misfit), len(common)))
        covariance = covariance_with_gaps(misfit, noise, independent + excess)
        found = excess_factors(covariance, base + torch.diag(excess), len(misfit))
        excess = _own_excess(covariance, base + found.T @ found + torch.diag(excess), excess, counts[used])

    factors, own = residual.new_zeros(len(found), len(used)), error.own_variance.clone()
    factors[:, used] = found
    own[Growth.unexplained, used] += excess
    beyond = column_means(residual.square()) - 1.2 * expected.diagonal()
    lone_currents = seen & currents & ~(used.roll(int(currents.sum())) & used.roll(2 * int(currents.sum())))
    own[Growth.unexplained, lone_currents] = beyond.clamp_min(0)[lone_currents]
    # What all magnitudes do together comes from the source, and turns no angle.
    swings = factors[:, :nodes] - column_means(factors[:, :nodes][:, used[:nodes]].T)[:, None]
    unread_angles = ~used[nodes : 2 * nodes] & used[:nodes]
    own[Growth.unexplained, nodes : 2 * nodes] += X_OVER_R**2 * swings.square().sum(dim=0) * unread_angles
    growths = torch.cat([error.factor_growth, torch.full((len(found),), Growth.unexplained)])
    return replace(error, factors=torch.cat([error.factors, factors]), factor_growth=growths, own_variance=own)


def _own_excess(covariance: Tensor, modelled: Tensor, excess: Tensor, counts: Tensor) -> Tensor:
    """A scoring step on each column's own variance, kept only where it is beyond chance."""
    precision = torch.cholesky_inverse(torch.linalg.cholesky(modelled))
    given_others = 1 / precision.diagonal()
    observed = (precision @ covariance * precision).sum(dim=1) * given_others.square()
    excess = excess + observed - given_others
    return excess * (excess > 4 * math.sqrt(2) * given_others / counts.double().sqrt())


def add_turning(error: ModelError, by_twin: Tensor, voltages: Tensor) -> ModelError:
    """Where magnitudes are not the twin's, currents and angles are off in proportion: too little for meters to show."""
    (twin_pu, twin_rad), (vm_pu, _) = by_twin.chunk(2, dim=1), voltages.chunk(2, dim=1)
    turn = error.factors.new_zeros(1, error.factors.shape[1])
    # An angle falls with the square of the voltage.
    turn[0, vm_pu.shape[1] : by_twin.shape[1]] = (
        (2 * (vm_pu - twin_pu).mean(dim=1, keepdim=True) * twin_rad).square().mean(dim=0).sqrt()
    )
    growths = torch.cat([error.factor_growth, torch.tensor([Growth.angle])])
    return replace(error, factors=torch.cat([error.factors, turn]), factor_growth=growths)
