"""Which of the ratios, shunts and loads that no network names are there, and what hangs on that choice."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from gridse.learn.fit.beliefs import Beliefs
from gridse.learn.fit.evidence import Evidence
from gridse.learn.fit.parameters import Parameters
from gridse.learn.fit.selection import Selection, factored

# A candidate must lower the objective by this much: 4.5 deviations, since there are hundreds of places to try.
PRICE = 20.0
# Half of a regulator's step. A smaller ratio more likely stands in for a capacitor.
LEAST_TAP = 0.003
MOST_NEW = 40
# Another choice costs some steps, and is worth those if it gains this share of what chance costs the fit.
WORTH_A_CHANGE = 0.25


@dataclass(frozen=True)
class Step:
    """A change of the `free` parameters, the objective's curvature in them, and how far the objective should fall."""

    free: np.ndarray
    change: np.ndarray
    curvature: np.ndarray
    gain: float
    root: np.ndarray
    """Cholesky's factor of the curvature."""
    covariance: np.ndarray


@dataclass(frozen=True)
class Weighing:
    """Of the candidates at one state of the fit, with all else refitted."""

    parameters: Parameters
    beliefs: Beliefs
    values: np.ndarray
    chosen: np.ndarray
    evidence: Evidence
    step: Step

    def best(self, is_moving: np.ndarray) -> tuple[np.ndarray, float]:
        """Those that pay their price. `is_moving` says which branches' ratios are seen to vary.

        Also the objective with them, once all else is integrated out, up to a term that the gains' prior leaves alone.
        """
        parameters, candidates = self.parameters, self.beliefs.candidates(self.parameters)
        if not len(candidates):
            return self.chosen, 0.0
        selection, cost, root, _ = self._selection(candidates)
        is_chosen, weight = np.isin(candidates, self.chosen), self.evidence.level_weight
        # A usual one that is in already stays at half the price, and at less while the means count for less.
        price = np.where(is_chosen & (np.abs(self.values[candidates]) >= selection.least_usual), weight / 2, 1) * PRICE
        # A tap that moves has some mean setting, which would otherwise pass for a voltmeter's gain.
        price[np.isin(candidates, parameters.ratio[is_moving]) & ~is_chosen] = PRICE / 4
        least_gain = WORTH_A_CHANGE * len(root) * weight**0.25
        best, gain = replace(selection, price=price).best(np.flatnonzero(is_chosen), MOST_NEW, least_gain)
        return candidates[best], cost - gain

    def gain_variance(self) -> np.ndarray:
        """For each node: how far its voltmeter's gain would differ under the other choices that fit about as well.

        A capacitor or a tap lifts some voltages for good, so the gains of their meters can make up for a wrong place.
        """
        parameters, variance = self.parameters, np.zeros(len(self.parameters.gain))
        candidates, free = self.beliefs.candidates(parameters), self.beliefs.always_free(parameters)
        if len(candidates) and (is_gain := np.isin(free, parameters.gain)).any():
            selection, _, root, shared = self._selection(candidates)
            effects = solve_triangular(root, np.eye(len(free))[:, is_gain], lower=True).T @ shared
            chosen = np.flatnonzero(np.isin(candidates, self.chosen))
            variance[free[is_gain] - parameters.gain[0]] = selection.variance(chosen, effects)
        return variance

    def _selection(self, candidates: np.ndarray) -> tuple[Selection, float, np.ndarray, np.ndarray]:
        """Also the objective without any, the factor of the others' curvature, and what it shares with each."""
        parameters, beliefs, values, evidence = self.parameters, self.beliefs, self.values, self.evidence
        free = beliefs.always_free(parameters)
        slope = evidence.slope[free] + beliefs.prior(parameters, values, free)[0]
        root, gains = self.step.root[: len(free), : len(free)], np.isin(free, parameters.gain)
        if np.isin(self.chosen, parameters.ratio).any():  # the gains below such a ratio must be free to take its place
            curvature = self.step.curvature[: len(free), : len(free)].copy()
            held, loose = (beliefs.gains.level_precision(parameters.zones(some)) for some in (self.step.free, free))
            curvature[np.ix_(gains, gains)] += loose - held
            root = factored(curvature)
        shared = solve_triangular(root, evidence.information(candidates, free).T, lower=True, overwrite_b=True)
        own, stds = evidence.own_information(candidates), beliefs.stds(parameters, values)
        diagonal = np.maximum(own - np.vecdot(shared.T, shared.T), 1e-9 * own) + stds[candidates] ** -2

        def column(index: int) -> np.ndarray:
            return evidence.information(candidates[[index]], candidates)[0] - shared[:, index] @ shared

        whitened, chosen = solve_triangular(root, slope, lower=True), np.flatnonzero(np.isin(candidates, self.chosen))
        now = evidence.slope[candidates] - whitened @ shared
        left = now + sum(column(index) * values[candidates[index]] for index in chosen.tolist())
        cost = (now + left) @ values[candidates] - whitened @ whitened + 2 * np.log(root.diagonal()).sum()
        cost += np.sum((np.square(values / stds) + 2 * np.log(stds))[free[gains]])
        is_positive, is_ratio = beliefs.is_positive(parameters, candidates), np.isin(candidates, parameters.ratio)
        most = np.where(is_ratio, beliefs.most_ratio, beliefs.limits(parameters)[candidates])
        price = np.full(len(candidates), PRICE)
        selection = Selection(column, diagonal, left, is_positive, price, LEAST_TAP * is_ratio, most)
        return selection, float(cost), root, shared
