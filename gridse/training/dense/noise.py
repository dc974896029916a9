"""The covariance of residuals with gaps: a few common factors, and a variance of each column's own."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.dense.factors import pairs_of
from gridse.estimation.tensors import column_means

MAX_FACTORS = 24
VARIANCE_FLOOR = 1e-18
OUTLIER_SIGMAS = 5.0
# The median of a squared standard normal.
MEDIAN_SQUARE = 0.455


class FactorNoise:
    """Noise that is `factors @ amplitudes` plus independent parts, with weights that differ by snapshot.

    `weight` is the inverse of each independent variance, and zero for an absent reading. `factors` is
    (factors, columns), and `amplitude_variance` is (snapshots, factors).
    """

    def __init__(self, weight: Tensor, factors: Tensor, amplitude_variance: Tensor) -> None:
        self.weight, self.factors, self._amplitude_variance = weight, factors, amplitude_variance
        count = len(factors)
        self._pairs = pairs = pairs_of(factors)
        information = (weight @ pairs.T).view(len(weight), count, count)
        self._posterior = torch.linalg.inv(information + torch.diag_embed(1 / amplitude_variance.clamp_min(1e-30)))

    def to(self, dtype: torch.dtype) -> "FactorNoise":
        """The same at another precision."""
        other = copy.copy(self)
        vars(other).update({name: tensor.to(dtype) for name, tensor in vars(self).items()})
        return other

    def mean_precision(self, columns: slice = slice(None)) -> Tensor:
        """The inverse covariance of some columns in a usual snapshot."""
        weight = self.weight[:, columns].mean(dim=0)
        factors = self.factors[:, columns] * self._amplitude_variance.median(dim=0).values.sqrt()[:, None]
        inner = torch.eye(len(factors), dtype=weight.dtype) + factors * weight @ factors.T
        return torch.diag(weight) - (factors * weight).T @ torch.linalg.solve(inner, factors * weight)

    def common(self, residual: Tensor) -> Tensor:
        """The part of residuals, zero where absent, that the factors explain."""
        return (self._posterior @ ((residual * self.weight) @ self.factors.T)[:, :, None])[:, :, 0] @ self.factors

    def common_variance(self) -> Tensor:
        """Each column's mean uncertainty of that part."""
        return self._posterior.mean(dim=0).flatten() @ self._pairs

    def weigh(self, residual: Tensor) -> Tensor:
        """Residuals times their inverse covariance."""
        return self.common(residual).neg_().add_(residual).mul_(self.weight)


def covariance_with_gaps(residual: Tensor, noise: FactorNoise, own_variance: Tensor) -> Tensor:
    """Second moments of residuals, with each gap filled by what the factors say of it."""
    absent = noise.weight == 0
    filled = torch.where(absent, noise.common(residual.masked_fill(absent, 0.0)), residual)
    return filled.T @ filled / len(filled) + torch.diag(own_variance * absent.double().mean(dim=0))


def excess_factors(covariance: Tensor, expected: Tensor, samples: int, *, most: int = MAX_FACTORS) -> Tensor:
    """The directions in which a sample covariance exceeds the expected one by more than chance, (factors, columns)."""
    # The largest eigenvalue of pure noise (Marchenko and Pastur), with a margin for heavy tails.
    edge = 1.2 * (1 + math.sqrt(len(covariance) / samples)) ** 2
    if not torch.linalg.cholesky_ex(edge * expected - covariance).info:  # far cheaper than finding none
        return covariance[:0]
    root = torch.linalg.cholesky(expected)
    half = torch.linalg.solve_triangular(root, covariance, upper=False)
    values, vectors = torch.linalg.eigh(torch.linalg.solve_triangular(root, half.T, upper=False))
    kept = torch.nonzero(values > edge)[:, 0].flip(0)[:most]
    return (root @ vectors[:, kept] * (values[kept] - 1).sqrt()).T


@dataclass(frozen=True)
class InputNoise:
    """How the inputs' errors move the voltages: (modes, voltages), and each mode's variance in each snapshot."""

    modes: Tensor
    variance: Tensor

    def with_factors(self, weight: Tensor, factors: Tensor) -> FactorNoise:
        """The whole noise, given further factors and the independent parts' weights."""
        amplitudes = torch.cat([self.variance, weight.new_ones(len(weight), len(factors))], dim=1)
        return FactorNoise(weight, torch.cat([self.modes, factors]), amplitudes)


def refit_noise(
    residual: Tensor, noise: FactorNoise, extra: Tensor, own_variance: Tensor, model_variance: Tensor, known: InputNoise
) -> tuple[FactorNoise, Tensor, Tensor]:
    """Take the noise from the residuals, since stated deviations may be wrong, and give outliers no weight."""
    present = noise.weight > 0
    seen = present.any(dim=0)
    covariance = covariance_with_gaps(residual, noise, own_variance)[seen][:, seen]
    expected = known.modes.T * known.variance.mean(dim=0) @ known.modes + torch.diag(own_variance)
    found = excess_factors(covariance, expected[seen][:, seen], len(residual), most=min(16, int(seen.sum()) // 4))
    factors = residual.new_zeros(len(found), len(seen))
    factors[:, seen] = found
    noise = known.with_factors(noise.weight, factors)
    squared = (residual - noise.common(residual)).square().masked_fill(~present, math.nan)
    limit = OUTLIER_SIGMAS**2 * (
        squared.nanmedian(dim=0).values / MEDIAN_SQUARE + model_variance + extra + VARIANCE_FLOOR
    )
    kept = squared <= limit
    own_variance = (
        column_means(squared.masked_fill(~kept, math.nan), 1.0) + (noise.common_variance() + model_variance) * seen
    )
    own_variance = own_variance.clamp_min(max(VARIANCE_FLOOR, 1e-2 * float(own_variance[seen].median())))
    weight = (1 / (own_variance + extra)).masked_fill(~kept, 0.0)
    return known.with_factors(weight, factors), own_variance, factors
