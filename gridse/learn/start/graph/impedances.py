"""The impedances of a given tree, and which of its branches the history supports."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.prior import BRANCH_COST, Prior, is_forward, precision, prior_cost
from gridse.learn.start.graph.tree import Tree

# Keeps the normal equations positive definite where exact data swamp the prior; about a million rounding errors.
RIDGE = 1e-10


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
    count = len(tree.z_pu)
    if not count:
        return Fit(tree, np.zeros((2, 0, 2, 0)), 0.0)
    each, pull = np.arange(count), misfit.pull(tree.dense).ravel()
    curvature = misfit.curvature(tree.dense, tree.dense)
    normal, usual_z_pu = curvature.copy(), prior.usual(tree.dense)
    normal[:, each, :, each] += precision(tree.z_pu, usual_z_pu)
    covariance = _inverse(normal.reshape(2 * count, -1))
    rx, kept = covariance @ pull, each
    while len(kept):
        r, x = rx[kept], rx[kept + count]
        rr, cross, xx = covariance[kept, kept], covariance[kept, kept + count], covariance[kept + count, kept + count]
        worth = (r * r * xx - 2 * r * x * cross + x * x * rr) / (rr * xx - cross**2)
        worth = np.where(is_forward(r + 1j * x, usual_z_pu[kept]), worth, -worth)
        if worth.min() >= BRANCH_COST:
            break
        branch, kept = kept[worth.argmin()], np.delete(kept, worth.argmin())
        pair = [branch, branch + count]
        columns = covariance[:, pair]
        gain = columns @ np.linalg.inv(columns[pair])
        rx = rx - gain @ rx[pair]
        covariance = blas.dgemm(-1.0, gain, columns, 1.0, covariance, trans_b=True, overwrite_c=True)
    z_pu, both = rx[kept] + 1j * rx[kept + count], np.r_[kept, kept + count]
    cost = rx @ (curvature.reshape(2 * count, -1) @ rx - 2 * pull) + prior_cost(z_pu, usual_z_pu[kept])
    return Fit(Tree(tree.feeds[kept], z_pu), covariance[np.ix_(both, both)].reshape(2, len(kept), 2, len(kept)), cost)


def _inverse(normal: np.ndarray) -> np.ndarray:
    normal[np.diag_indices_from(normal)] *= 1 + RIDGE
    lower = lapack.dpotri(lapack.dpotrf(normal.T, lower=True, overwrite_a=True)[0], lower=True, overwrite_c=True)[0]
    return np.asfortranarray(lower + np.tril(lower, -1).T)
