"""The impedances of a given tree, and which of its branches the history supports."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from gridse.training.topology.misfit import Misfit
from gridse.training.topology.tree import Tree

# What a branch must take off the squared error, in noise variances: two sigmas. From 2 to 7 predict equally well.
BRANCH_COST = 4.0
# How far a branch's impedance angle strays from the common one [rad]: X/R from 0.5 to 2 is 45 degrees, +-0.32 rad.
ANGLE_SPREAD = 0.3
# From thin service cables to transmission lines.
X_OVER_R = (0.05, 20.0)
# The degrees of freedom of a Student's t. So heavy a tail lets a transformer be far from the usual line.
TAIL = 2.0
# Keeps the normal equations positive definite where exact data swamp the prior; about a million rounding errors.
RIDGE = 1e-10


@dataclass(frozen=True)
class Prior:
    """Branches are of about the size and angle of a usual one."""

    usual_z_pu: complex

    def learned(self, tree: Tree) -> "Prior":
        """From a fitted tree's medians. Branches that feed many nodes have the best known angles, and count more."""
        z_pu, fed = tree.z_pu[tree.z_pu != 0], tree.feeds[tree.z_pu != 0].sum(axis=1)
        if not len(z_pu):
            return self
        angle = np.quantile(np.angle(z_pu), 0.5, weights=fed, method="inverted_cdf")
        return Prior(np.median(np.abs(z_pu)) * np.exp(1j * np.clip(angle, *np.arctan(X_OVER_R))))

    def distance(self, z_pu: np.ndarray) -> np.ndarray:
        """The squared size of impedances, with the part across the common angle counting more."""
        relative = z_pu / self.usual_z_pu
        return relative.real**2 + (relative.imag / ANGLE_SPREAD) ** 2

    def cost(self, z_pu: np.ndarray) -> float:
        """What these branches add to the squared error."""
        return float(np.sum(BRANCH_COST + (TAIL + 2) * np.log1p(self.distance(z_pu) / TAIL)))

    def precision(self, z_pu: np.ndarray) -> np.ndarray:
        """Of the Gaussian in r and x that stands for the prior near each impedance, shape (branches, 2, 2)."""
        inverse = 1 / self.usual_z_pu
        axes = np.array([[inverse.real, -inverse.imag], [inverse.imag / ANGLE_SPREAD, inverse.real / ANGLE_SPREAD]])
        return ((TAIL + 2) / (TAIL + self.distance(z_pu)))[:, None, None] * (axes.T @ axes)

    def is_forward(self, z_pu: np.ndarray) -> np.ndarray:
        """Whether load through such a branch lowers the voltage."""
        return (z_pu / self.usual_z_pu).real > 0


@dataclass(frozen=True)
class Fit:
    """A tree with its best impedances."""

    tree: Tree
    covariance: np.ndarray
    """Of r and x, shape (2, branches, 2, branches)."""
    cost: float
    """The squared error and the prior's cost, less those of no branch at all."""


def fit_impedances(misfit: Misfit, tree: Tree, prior: Prior) -> Fit:
    """Fit all r and x, then take out the least useful branch for as long as one is negative or not worth its cost."""
    count = len(tree.feeds)
    if not count:
        return Fit(tree, np.zeros((2, 0, 2, 0)), 0.0)
    each, pull = np.arange(count), misfit.pull(tree.feeds).ravel()
    curvature = misfit.curvature(tree.feeds, tree.feeds)
    normal = curvature.copy()
    normal[:, each, :, each] += prior.precision(tree.z_pu)
    covariance = _inverse(normal.reshape(2 * count, -1))
    rx, kept = covariance @ pull, each
    while len(kept):
        r, x = rx[kept], rx[kept + count]
        rr, cross, xx = covariance[kept, kept], covariance[kept, kept + count], covariance[kept + count, kept + count]
        worth = (r * r * xx - 2 * r * x * cross + x * x * rr) / (rr * xx - cross**2)
        worth = np.where(prior.is_forward(r + 1j * x), worth, -worth)
        if worth.min() >= BRANCH_COST:
            break
        branch, kept = kept[worth.argmin()], np.delete(kept, worth.argmin())
        pair = [branch, branch + count]
        columns = covariance[:, pair]
        gain = columns @ np.linalg.inv(columns[pair])
        rx = rx - gain @ rx[pair]
        covariance = blas.dgemm(-1.0, gain, columns, 1.0, covariance, trans_b=True, overwrite_c=True)
    z_pu, both = rx[kept] + 1j * rx[kept + count], np.r_[kept, kept + count]
    cost = rx @ (curvature.reshape(2 * count, -1) @ rx - 2 * pull) + prior.cost(z_pu)
    return Fit(Tree(tree.feeds[kept], z_pu), covariance[np.ix_(both, both)].reshape(2, len(kept), 2, len(kept)), cost)


def _inverse(normal: np.ndarray) -> np.ndarray:
    normal[np.diag_indices_from(normal)] *= 1 + RIDGE
    lower = lapack.dpotri(lapack.dpotrf(normal.T, lower=True, overwrite_a=True)[0], lower=True, overwrite_c=True)[0]
    return np.asfortranarray(lower + np.tril(lower, -1).T)
