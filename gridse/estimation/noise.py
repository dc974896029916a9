"""The covariance of residuals with gaps: a few common factors, and a variance of each column's own."""

import math

import torch
from torch import Tensor

from gridse.estimation.factors import pairs_of

MAX_FACTORS = 24
VARIANCE_FLOOR = 1e-18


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

    def mean_factors(self) -> Tensor:
        """The factors at their usual amplitudes."""
        return self.factors * self._amplitude_variance.median(dim=0).values.sqrt()[:, None]

    def common(self, residual: Tensor) -> Tensor:
        """The part of residuals, zero where absent, that the factors explain."""
        return (self._posterior @ ((residual * self.weight) @ self.factors.T)[:, :, None])[:, :, 0] @ self.factors

    def common_variance(self) -> Tensor:
        """Each column's mean uncertainty of that part."""
        return self._posterior.mean(dim=0).flatten() @ self._pairs

    def weigh(self, residual: Tensor) -> Tensor:
        """Residuals times their inverse covariance."""
        return (residual - self.common(residual)) * self.weight


def covariance_with_gaps(residual: Tensor, noise: FactorNoise, own_variance: Tensor) -> Tensor:
    """Second moments of residuals, with each gap filled by what the factors say of it."""
    absent = noise.weight == 0
    filled = torch.where(absent, noise.common(residual.masked_fill(absent, 0.0)), residual)
    return filled.T @ filled / len(filled) + torch.diag(own_variance * absent.double().mean(dim=0))


def excess_factors(covariance: Tensor, expected: Tensor, samples: int, *, most: int = MAX_FACTORS) -> Tensor:
    """The directions in which a sample covariance exceeds the expected one by more than chance, (factors, columns)."""
    root = torch.linalg.cholesky(expected)
    half = torch.linalg.solve_triangular(root, covariance, upper=False)
    values, vectors = torch.linalg.eigh(torch.linalg.solve_triangular(root, half.T, upper=False))
    # The largest eigenvalue of pure noise (Marchenko and Pastur), with a margin for heavy tails.
    edge = 1.2 * (1 + math.sqrt(len(covariance) / samples)) ** 2
    kept = torch.nonzero(values > edge)[:, 0].flip(0)[:most]
    return (root @ vectors[:, kept] * (values[kept] - 1).sqrt()).T
