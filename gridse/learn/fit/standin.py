"""A few linear snapshots that stand in for a whole history.

There is one for the history's mean, and one for each way in which the loads move together. What the loads do by
themselves shows only impedances and flow meters' gains, and is in own_part.py. The slope of the fit and its curvature
are both taken from this one view. Otherwise noise would pass for a slope wherever the view has no curvature, as between
a tap and the gains.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridse.learn.fit.guess import Priors
from gridse.learn.fit.likelihood import History, Likelihood
from gridse.learn.fit.own_part import Lines, OwnPart, factored, flow_gains
from gridse.linear.elimination import Elimination
from gridse.linear.places import MEAN, SCALED, SERIES, Places
from gridse.linear.usual import Linear
from gridse.model.entries import drops_at
from gridse.model.problem import Detail, Problem


@dataclass(frozen=True)
class Standin:
    """Its parameters are the impedances', and then the lasting errors."""

    usual: Linear
    system: Elimination
    """The factors of the matrix that all its snapshots share."""
    own: OwnPart
    effects: list[sparse.csr_array]
    """For each snapshot, each parameter's column."""
    own_effects: sparse.csr_array
    """The same in one further row for each flow meter. It has a variance of 1, and stands for the loads' own part."""
    responses: np.ndarray
    """Each snapshot's solution, as a column."""
    slope: np.ndarray
    """Minus half that of the likelihood's cost, in each parameter."""

    @classmethod
    def of(cls, priors: Priors, problem: Problem, std_factors: np.ndarray, found: Likelihood) -> "Standin":
        """About the history's mean state."""
        state = found.levels[1:], found.phasors(Detail.v), found.phasors(Detail.start_i)
        means = (part[:, 0] / np.sqrt(found.count) for part in state)
        weights = _usual_weights(problem, priors.equipment.history, std_factors, found.information)
        usual = Linear(problem, weights, *means)
        lines = Lines.of(usual, priors.impedances)
        system = factored(usual, lines)
        own = OwnPart.of(usual, system, lines, priors.impedances, found.currents, found.count)

        effects, currents = [], found.phasors(Detail.start_i)[problem.tree.branch_points]
        for current, level, scale in zip(currents.T, found.levels.T, _scales(usual, found).T, strict=True):
            drops = drops_at(problem, current) @ priors.impedances.basis_pu
            sizes = np.column_stack([np.tile(level, (len(scale), 1)), scale]).ravel()
            by_place = sparse.csr_array((sizes, np.arange(len(sizes)), SERIES * np.arange(len(scale) + 1)))
            lasting = usual.errors @ (by_place @ priors.lasting.cells)
            effects.append(sparse.hstack([usual.in_series(-drops), lasting], format="csr"))
        responses = usual.responses(found.patterns, system)
        slope = -sparse.vstack(effects).T @ responses.T.ravel()
        gains = priors.lasting.at(priors.equipment.places.flow, SCALED)
        gain_slope, gain_root = flow_gains(usual, system, found)
        slope += np.append((found.own_scores @ priors.impedances.basis_pu).real, gain_slope @ gains)
        none = sparse.csr_array((gains.shape[0], len(priors.impedances.start)))
        return cls(usual, system, own, effects, sparse.hstack([none, gain_root.T @ gains], "csr"), responses, slope)


def _scales(usual: Linear, found: Likelihood) -> np.ndarray:
    """What an error that is `SCALED` is multiplied by, at each place and in each snapshot. Voltages hardly vary."""
    problem, places = usual.problem, Places.of(usual.problem)
    vm_pu, scales = np.abs(usual.v * problem.tree.base_pu), np.zeros((places.count, found.levels.shape[1]))
    scales[places.power, 0] = np.square(vm_pu[problem.tree.bus_points]) * found.levels[MEAN, 0]
    scales[places.voltage[0], 0] = vm_pu[problem.node_points] * found.levels[MEAN, 0]
    scales[places.flow] = usual.metered(found.phasors(Detail.i))
    return scales


def _usual_weights(problem: Problem, history: History, std_factors: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A meter has its mean weight. A load's gaps add as much variance as leaves it the same mean `information`."""
    shares, columns = history.counts / len(history.z), problem.load_columns
    variance = history.usual[1] * np.square(np.append(std_factors, 0)) + 1e-24
    weights, own = shares / variance, np.diagonal(problem.loads.own_covariance, axis1=1, axis2=2)
    by_gaps = (1 - shares[columns]) * own / (1 + own * information[Places.of(problem).power.T[problem.loads.buses]])
    weights[columns] = shares[columns] / (shares[columns] * variance[columns] + by_gaps + 1e-24)
    return weights
