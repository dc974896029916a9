"""What the history says of the loads: the prior that stands in for a silent meter."""

from dataclasses import dataclass

import numpy as np

# The level of load, the sun, its direction, and one to spare. The kernel is compiled for this number.
FACTORS = 4
# Of a Student-t, so that a snapshot whose read loads are unusual expects the same of its silent ones.
TAIL_DEGREES = 4.0
# A reading whose deviation is under this share of itself or of its load's size is firm: the prior has no say in it.
WEAK_SHARE = 0.05


@dataclass(frozen=True)
class Forecast:
    """The loads of some snapshots, given only their own readings. Arrays begin (snapshots, loads, P and Q)."""

    mean_mva: np.ndarray
    covariance: np.ndarray
    loadings_mva: np.ndarray
    """How they follow what is still unknown of the factors."""
    factors: np.ndarray
    factor_covariance: np.ndarray
    surprise_mva: np.ndarray
    """How far each reading lies from what the other readings imply; zero where there is none."""
    surprise_variance: np.ndarray
    distance: np.ndarray
    """The readings' squared Mahalanobis distance from the mean, for each reading."""
    own_growth: np.ndarray
    """The same for the part that the factors leave. Both are about 1 in the history."""


@dataclass(frozen=True)
class LoadPrior:
    """Each load's P and Q are a mean, a few factors that all loads share, and a part of its own."""

    buses: np.ndarray
    mean_mva: np.ndarray
    """Shape (loads, 2)."""
    loadings_mva: np.ndarray
    """Shape (loads, 2, factors). The factors have unit variance."""
    own_covariance: np.ndarray
    """Shape (loads, 2, 2)."""
    size_mva: np.ndarray

    def forecast(self, read_mva: np.ndarray, weight: np.ndarray, *, widening: float | None = None) -> Forecast:
        """Condition on readings with these inverse variances, which are zero where there is none.

        The prior's variances widen with the readings' distance from the mean, unless a `widening` is given.
        """
        read_mva, count = np.where(weight > 0, read_mva, 0.0), (weight > 0).sum(axis=(1, 2))
        information = weight[..., None] * _inverse(np.eye(2) + self.own_covariance * weight[:, :, None])
        weighed = information @ self.loadings_mva
        factor_covariance = np.linalg.inv(np.eye(FACTORS) + np.tensordot(weighed, self.loadings_mva, ([1, 2], [0, 1])))
        factors = np.matvec(factor_covariance, np.einsum("tlak,tla->tk", weighed, read_mva - self.mean_mva))
        expected_mva = self.mean_mva + np.tensordot(factors, self.loadings_mva, (1, 2))
        pull = np.matvec(information, read_mva - expected_mva)
        own_distance = (pull * (read_mva - expected_mva)).sum(axis=(1, 2))
        distance = own_distance + np.square(factors).sum(axis=1)
        spread = (
            (TAIL_DEGREES + distance) / (TAIL_DEGREES + count) if widening is None else np.full(len(count), widening)
        )

        shared = (weighed @ factor_covariance[:, None] * weighed).sum(axis=3)
        variance = 1 / np.maximum(np.diagonal(information, axis1=2, axis2=3) - shared, 1e-30)
        others = np.maximum(distance[:, None, None] - np.square(pull) * variance, 0)

        prior = spread[:, None, None, None] * self.own_covariance
        is_open = weight * np.square(WEAK_SHARE * np.maximum(np.abs(read_mva), self.size_mva[:, None])) < 1
        openness = _inverse(np.eye(2) + prior * weight[:, :, None]) * is_open[..., None]
        firm_variance = np.divide(1, weight, out=np.zeros_like(weight), where=~is_open)
        return Forecast(
            mean_mva=read_mva + np.matvec(openness, expected_mva - read_mva),
            covariance=openness @ prior * is_open[:, :, None] + np.eye(2) * firm_variance[..., None],
            loadings_mva=openness @ self.loadings_mva,
            factors=factors,
            factor_covariance=spread[:, None, None] * factor_covariance,
            surprise_mva=pull * variance,
            surprise_variance=variance * (TAIL_DEGREES + others) / (TAIL_DEGREES - 1 + count[:, None, None]),
            distance=distance / np.maximum(count, 1),
            own_growth=(TAIL_DEGREES + own_distance) / (TAIL_DEGREES + count),
        )


def _inverse(matrices: np.ndarray) -> np.ndarray:
    """Of 2 x 2 matrices, in closed form, which is many times quicker than LAPACK on each."""
    (a, b), (c, d) = np.moveaxis(matrices, (-2, -1), (0, 1))
    return np.stack([d, -b, -c, a], axis=-1).reshape(matrices.shape) / (a * d - b * c)[..., None, None]
