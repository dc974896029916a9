"""The likelihood of a tree and its phases, by how each group's drop follows each group's load.

Two groups share the impedance from the source to the point where their paths part. A load drops a voltage through it
by a complex factor, the coupling, which depends only on how many steps the load's phase lies after the voltage's.
The regression's slopes are compared with these, and weighed by the covariance of what no load explains. So whatever
moves many voltages at once, be it a source, a tap, a capacitor or an unmetered load, gets little weight.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import log_ndtr, log_softmax, logsumexp

from gridse.learn.start.graph.mutuals import FIRST_MUTUAL_SHARE, SHARE_SPREAD
from gridse.learn.start.graph.wiring import TURNS
from gridse.learn.start.patterns import Patterns, without
from gridse.learn.start.phases.connections import SHARES, STEPS, by_phase

# With an X/R of 0.85, between a cable's and an overhead line's.
FIRST_COUPLING = np.exp(0.7j) * np.array([1, FIRST_MUTUAL_SHARE, FIRST_MUTUAL_SHARE]) * TURNS
# A part of a load that varies by less than this share of its whole variance, as a guessed Q does, shows no slope.
RIDGE = 1e-4
# No drop is taken to be known better than this [pu]. A linear model of exact readings errs by about as much.
LEAST_NOISE_PU = 2e-5
# The impedance above a subtree may have another angle than the feeder's others, as a transformer's has among cables.
ANGLES_RAD, ANGLE_SPREAD_RAD = np.linspace(-0.9, 0.9, 7), 0.3
# Each class of a subtree's groups, on each of the six connections; shape (connections, classes, phases).
TURNED = SHARES[(np.arange(6)[:, None] + np.arange(3)) % 3 + np.repeat([0, 3], 3)[:, None]]


@dataclass(frozen=True)
class Slopes:
    """A regression of the groups' drops on P and then Q of every group."""

    z_pu: np.ndarray
    """Shape (groups, 2 groups)."""
    covariance: np.ndarray
    """Of what the regression leaves of the drops."""
    weights: np.ndarray
    """Its inverse, and zero for a group without a voltmeter."""
    disturbances: np.ndarray
    """The strong patterns in what the regression leaves, as columns that are orthonormal under the weights."""
    information: np.ndarray
    """Of the two slopes on each load, for a drop with unit noise; shape (groups, 2, 2)."""
    products: np.ndarray
    """Of the loads without their common factors, summed over time."""
    shown: float
    """How many slopes the history shows for each drop."""

    @classmethod
    def of(cls, drops: np.ndarray, pq: np.ndarray, factors: np.ndarray) -> "Slopes":
        """From series that are shaped (snapshots, columns)."""
        groups = drops.shape[1]
        each = np.arange(groups)
        products = pq.T @ pq
        ridge = RIDGE * np.tile(products.diagonal().reshape(2, -1).sum(axis=0), 2)
        inverse = np.linalg.inv(products + np.diag(ridge + (ridge == 0) * 1e-30))
        z_pu = drops.T @ pq @ inverse
        shown = np.sum(inverse * products)
        errors = drops - pq @ z_pu.T
        covariance = errors.T @ errors / (len(drops) - shown) + LEAST_NOISE_PU**2 * np.eye(groups)
        read = np.flatnonzero(drops.any(axis=0))
        among_read = np.ix_(read, read)
        weights = np.zeros_like(covariance)
        weights[among_read] = np.linalg.inv(covariance[among_read])
        # The inverse of a sample's covariance is too large by this share.
        weights *= max(1 - len(read) / (len(drops) - shown), 1 / len(drops))
        disturbances = _disturbances(errors, weights)
        information = np.linalg.inv(inverse.reshape(2, groups, 2, groups)[:, each, :, each])
        own = without(factors, pq)
        return cls(z_pu, covariance, weights, disturbances, information, own.T @ own, max(shown, 1))

    @property
    def count(self) -> float:
        """How many slopes the history shows in all."""
        return max(int(np.count_nonzero(self.weights.diagonal())), 1) * self.shown

    @cached_property
    def own_covariance(self) -> np.ndarray:
        """Of the groups' slopes on their own P and then Q, which no model is asked to explain."""
        curvature = np.tile(self.weights, (2, 2)) * self.products
        return np.linalg.inv(curvature + np.diag(RIDGE * curvature.diagonal() + (curvature.diagonal() == 0)))

    def misses(self, z_pu: np.ndarray) -> np.ndarray:
        """What a model's slopes leave of these, once each group's slopes on its own load have done their best."""
        misses = self.z_pu - z_pu
        own = np.tile(np.arange(len(misses)), 2), np.arange(2 * len(misses))
        misses[own] -= self.own_covariance @ (self.weights @ misses @ self.products)[own]
        return misses

    def misfit(self, z_pu: np.ndarray) -> float:
        """The chi-square of a model's slopes."""
        misses = self.misses(z_pu)
        return float(np.sum(self.weights @ misses * (misses @ self.products)))

    def allowing_for(self, z_pu: np.ndarray) -> "Slopes":
        """With each disturbance as uncertain as a model's misses show it to be. A regulator's follows the loads."""
        pulls = self.disturbances.T @ self.weights @ self.misses(z_pu)
        squares, turn = np.linalg.eigh(pulls @ self.products @ pulls.T / self.shown)
        weighed = self.weights @ self.disturbances @ turn
        return replace(self, weights=self.weights - weighed * (1 - 1 / np.maximum(squares, 1)) @ weighed.T)

    def referred(self, is_source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes less those of the sources' voltmeters, and the weight of each row."""
        is_read = self.weights.diagonal() > 0
        differences = np.eye(len(is_read)) - (is_source & is_read) / max(np.sum(is_source & is_read), 1)
        variances = np.vecdot(differences @ self.covariance, differences)
        return differences @ self.z_pu, is_read / np.maximum(variances, LEAST_NOISE_PU**2)

    def cleaned(self, z_pu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes less the disturbance that the other rows' misses from a model imply, and each row's weight."""
        weights = self.weights.diagonal()
        return z_pu + self.weights @ self.misses(z_pu) / np.where(weights > 0, weights, 1)[:, None], weights


@dataclass(frozen=True)
class Model:
    """Groups on a binary tree, each on a phase."""

    subtrees: np.ndarray
    """The groups of each subtree, shape (2 groups - 1, groups). Single groups come first, and the whole tree last."""
    phases: np.ndarray
    coupling: np.ndarray
    shared_z_pu: np.ndarray
    """The size of the impedance that each two groups share; zero for a group with itself."""

    @classmethod
    def fitted(cls, slopes: Slopes, subtrees: np.ndarray, phases: np.ndarray, coupling: np.ndarray) -> "Model":
        """With the likeliest impedances that are not negative."""
        forks = subtrees[len(phases) :].astype(float)
        voltmeters = [forks * (phases == phase) for phase in range(3)]
        loads = [_parts(forks * coupling[STEPS[phase, phases]]) for phase in range(3)]
        pulls = slopes.weights @ slopes.misses(np.zeros_like(slopes.z_pu)) @ slopes.products
        pull = np.zeros(len(forks))
        curvature = np.zeros((len(forks), len(forks)))
        with_own = np.zeros((len(forks), 2 * len(phases)))
        for rows, columns in zip(voltmeters, loads, strict=True):
            weighed_rows = rows @ slopes.weights
            weighed_columns = columns @ slopes.products
            pull += np.vecdot(rows @ pulls, columns)
            with_own += np.tile(weighed_rows, 2) * weighed_columns
            for other_rows, other_columns in zip(voltmeters, loads, strict=True):
                curvature += (weighed_rows @ other_rows.T) * (weighed_columns @ other_columns.T)
        curvature -= with_own @ slopes.own_covariance @ with_own.T
        shared_z_pu = forks.T * _not_negative(curvature, pull) @ forks
        np.fill_diagonal(shared_z_pu, 0)
        return cls(subtrees, phases, coupling, shared_z_pu)

    @property
    def z_pu(self) -> np.ndarray:
        """The slopes that the model predicts."""
        return _parts(self.shared_z_pu * self.coupling[STEPS[np.ix_(self.phases, self.phases)]])

    def likeliest_coupling(self, slopes: Slopes) -> np.ndarray:
        """With the impedances as they are. The factor within a phase has size one."""
        steps = STEPS[np.ix_(self.phases, self.phases)]
        changes = np.array([_parts(self.shared_z_pu * (steps == step) * part) for step in range(3) for part in (1, 1j)])
        weighed = (slopes.weights @ changes @ slopes.products).reshape(6, -1)
        curvature = weighed @ changes.reshape(6, -1).T + np.eye(6) / SHARE_SPREAD**2
        pull = weighed @ (self.z_pu + slopes.misses(self.z_pu)).ravel() + FIRST_COUPLING.view(float) / SHARE_SPREAD**2
        coupling = np.linalg.solve(curvature, pull).view(complex)
        return coupling / abs(coupling[0])

    def turn_evidence(self, slopes: Slopes) -> np.ndarray:
        """The log-likelihood of turning each subtree's phases by 0, 1 and 2 steps, shape (subtrees, 3).

        All that a subtree shares with the rest is scaled by a free factor, which is as likely to be zero as not.
        """
        shared_z_pu = self.shared_z_pu
        usual_z_pu = np.median(shared_z_pu[shared_z_pu > 0]) if shared_z_pu.any() else 1.0
        # A subtree that shares nothing is tried as if it shared the same with all.
        outside = (shared_z_pu[self.subtrees.argmax(axis=1)] + 1e-6 * usual_z_pu) * ~self.subtrees
        depths_pu = outside.max(axis=1, initial=np.finfo(float).tiny)
        # The slopes between a subtree and the rest are spanned by these six vectors, one for each phase of each side.
        is_on = self.phases == np.arange(3)[:, None]
        sides = np.hstack([self.subtrees[:, None] * is_on, (outside / depths_pu[:, None])[:, None] * is_on])
        coupling = self.coupling[STEPS]
        cases = np.zeros((6, 6, 6), dtype=complex)
        cases[:, :3, 3:] = TURNED @ coupling
        cases[:, 3:, :3] = coupling @ TURNED.conj().mT
        present = _parts(cases[0])
        cases = _parts(np.exp(1j * ANGLES_RAD)[:, None, None, None] * cases).reshape(-1, 6, 12)

        def spanned(matrix: np.ndarray) -> np.ndarray:
            rows = (sides.reshape(-1, len(matrix)) @ matrix).reshape(len(sides), -1, len(matrix))
            return (rows @ sides.mT).reshape(len(sides), 6, -1)

        products = np.hstack([spanned(half) for half in np.vsplit(slopes.products, 2)])
        weights = spanned(slopes.weights)
        weighed = weights[:, None] @ cases @ products[:, None]
        pulls = spanned(slopes.weights @ slopes.misses(self.z_pu) @ slopes.products)
        pulls += depths_pu[:, None, None] * (weights @ present @ products)
        # Whatever the model misses beyond the noise counts as more noise.
        dispersion = max(slopes.misfit(self.z_pu) / slopes.count, 1)
        scale_pu = np.maximum(depths_pu, usual_z_pu)[:, None]
        pull = np.einsum("cij,sij->sc", cases, pulls) * scale_pu / dispersion
        curvature = np.einsum("cij,scij->sc", cases, weighed) * scale_pu**2 / dispersion + 1
        deviations = pull / np.sqrt(curvature)
        # The Bayes factor of a half-normal prior on that factor.
        log_factor = deviations**2 / 2 + log_ndtr(deviations) + np.log(2) - np.log(curvature) / 2
        angle_prior = log_softmax(-((ANGLES_RAD / ANGLE_SPREAD_RAD) ** 2) / 2)
        log_factor = logsumexp(log_factor.reshape(len(sides), -1, 6) + angle_prior[:, None], axis=1)
        return by_phase(np.logaddexp(log_factor, 0))


def _disturbances(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The errors' strong patterns, as columns that are orthonormal under the weights."""
    read = np.flatnonzero(weights.diagonal())
    if not len(read):
        return weights[:, :0]
    own_std = 1 / np.sqrt(weights.diagonal()[read])
    patterns = np.eye(len(weights))[:, read] * own_std @ Patterns.of((errors[:, read] / own_std).T).vectors
    return patterns @ np.linalg.inv(np.linalg.cholesky(patterns.T @ weights @ patterns)).T


def _parts(z_pu: np.ndarray) -> np.ndarray:
    """The slopes on P and then on Q that complex impedances make."""
    return np.concatenate([z_pu.real, z_pu.imag], axis=-1)


def _not_negative(curvature: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """The least of a quadratic, where no unknown is below zero."""
    scale = np.sqrt(np.maximum(curvature.diagonal(), 1e-9 * curvature.max()) + np.finfo(float).eps)
    lower = np.linalg.cholesky(curvature / np.outer(scale, scale) + 1e-4 * np.eye(len(pull)))
    return nnls(lower.T, solve_triangular(lower, pull / scale, lower=True), maxiter=50 * len(pull))[0] / scale
