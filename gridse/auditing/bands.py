"""The twin's own slow error, as a term of the model.

A period is split along time into its mean, a few bands of slow change, and the rest. In the rest the twin errs as it
does in one snapshot. In the mean and in each band every place has a further error, which no number of snapshots
averages away. A fault must stand out of those errors, wherever on the tree they could mimic it.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gridse.linear.elimination import Elimination
from gridse.linear.places import Places
from gridse.linear.usual import Linear, front_groups
from gridse.model.loads import FACTORS, LoadPrior
from gridse.model.problem import Detail, Problem
from gridse.model.remainder import Remainder
from gridse.solve.solver import Solver

# The cosines over the period at which each band begins. Each band has a third of the time scale of the one before, and
# the same variance, since the weather and people's habits have no time scale of their own.
FIRST_COSINES = np.array([0, 1, 3, 9])
# What lasts for the whole period, against what is in one band.
LASTING_FACTOR = 4.0

# The deviations in one band. A sound voltmeter wanders by 5 mV at 120 V, and a power meter by a tenth of its class.
VOLTMETER_PU, POWER_SHARE = 4e-5, 0.0005
# Of each branch's drop, and of each shunt.
DROP_SHARE, SHUNT_SHARE = 0.012, 0.03
# Of whatever varies without a meter. If that may be a fault which the twin has taken in, it gets far less.
VARYING_SHARE, DOUBTED_SHARE = 0.3, 0.1
# A tap always has this much, since it rests in its dead band for days.
TAP_SHARE = 0.2
# In any one snapshot: a regulator's range, and 25 K on copper.
FREE_TAP_STD, FREE_WARMING_STD = 0.05, 0.1


def lifted(problem: Problem) -> Problem:
    """The twin, with its sources, its moving taps and the weather free to be as they were never seen."""
    grid, remainder = problem.grid, problem.remainder
    is_kept = remainder.warming == 0
    steps = remainder.steps.reshape(len(is_kept), len(grid.labels))[is_kept]
    return replace(
        problem,
        grid=replace(grid, tap_std=FREE_TAP_STD * (grid.tap_std > 0)),
        remainder=Remainder(np.append(np.zeros(len(steps)), FREE_WARMING_STD), np.pad(steps, ((0, 1), (0, 0)))),
        source_variance=np.ones(len(problem.source_pu)),
        unbalance_variance=1.0,
    )


def doubted(problem: Problem) -> Problem:
    """The twin without the devices by which it could predict a fault of its own history from the other readings."""
    loads, is_unread = problem.loads, problem.load_columns.max(axis=1)[:, None, None] < 0
    moved = loads.loadings_mva * is_unread
    loads = replace(
        loads, loadings_mva=loads.loadings_mva - moved, own_covariance=loads.own_covariance + moved @ moved.mT
    )
    return replace(lifted(replace(problem, remainder=Remainder())), grid=problem.grid, loads=loads)


def freed(problem: Problem, places: np.ndarray) -> Problem:
    """With any step allowed in some branches, and any Q at some buses. Both are among the `Places`."""
    every, loads = Places.of(problem), problem.loads
    grid = replace(problem.grid, tap_std=np.where(np.isin(every.step, places), FREE_TAP_STD, problem.grid.tap_std))
    buses, size_mva = np.flatnonzero(np.isin(every.power[1], places)), loads.size_mva.sum()
    own = np.tile(np.diag(np.square([1e-6 * size_mva, size_mva])), (len(buses), 1, 1))
    none = np.zeros((len(buses), 2, FACTORS))
    added = LoadPrior(buses, none[..., 0], none, own, np.full(len(buses), loads.size_mva.min()))
    return replace(problem, grid=grid, loads=LoadPrior.joined([loads, added]))


class Bands:
    """Of some snapshots that lie in blocks of neighbours. The last system is that of the rest."""

    def __init__(self, problem: Problem, stds: np.ndarray, blocks: np.ndarray, varying_share: float) -> None:
        """`stds` are each channel's usual deviation, or NaN if it is not read. `blocks` has each snapshot's."""
        self.problem, self.blocks, self.solver = problem, blocks, Solver(problem)
        self.counts = np.bincount(blocks)
        self.edges, cosines = np.append(0, self.counts.cumsum()), np.arange(len(self.counts))
        waves = np.cos(np.pi * np.outer(cosines + 0.5, cosines) / len(cosines))
        self.basis = np.linalg.qr(waves * np.sqrt(self.counts)[:, None])[0]
        """Orthonormal series, as each block's sum over the root of its count; shape (blocks, series)."""
        self.band_of = FIRST_COSINES.searchsorted(cosines, side="right") - 1
        """That of each series."""

        at_rest = self.solver(np.full((1, len(stds)), np.nan), None, in_float64=True, details=True)
        v, i = (at_rest.phasor(which)[:, 0] for which in (Detail.v, Detail.i))
        self.usual = usual = Linear(problem, problem.weights(0 * stds[None], stds[None])[0], np.zeros(FACTORS), v, i)
        self._rows, slow = usual.errors.T.tocsr(), _slow_variance(usual, np.append(np.isnan(stds), True), varying_share)
        lasting = LASTING_FACTOR * slow
        lasting[Places.of(problem).voltage] += problem.doubt[..., 0].T
        variances = [lasting, *(slow / count for count in np.bincount(self.band_of)[1:]), 0 * slow]
        groups = front_groups(problem, 1)[usual.points]
        self._systems = [
            Elimination(usual.matrix - usual.errors @ sparse.diags_array(len(blocks) * some) @ self._rows, groups)
            for some in variances
        ]
        self.information = np.maximum([-system.between(self._rows, self._rows) for system in self._systems], 0)
        """The variance of each place's score, in one series of each band and in a usual snapshot."""

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Over each block, along the last axis."""
        return np.add.reduceat(values, self.edges[:-1], axis=-1)

    def scores(self, details: np.ndarray) -> np.ndarray:
        """Each place's in each series, from the `sums` of the snapshots' details."""
        patterns = details / np.sqrt(self.counts) @ self.basis
        systems = enumerate(self._systems[:-1])
        return -self._rows @ np.hstack(
            [self.usual.responses(patterns[..., self.band_of == n], one) for n, one in systems]
        )

    def covariances(self, places: np.ndarray) -> np.ndarray:
        """`information`, between each two of some places."""
        rows = self._rows[places]
        return np.array([-rows @ system.solve(rows.T.toarray()) for system in self._systems])


def _slow_variance(usual: Linear, is_unread: np.ndarray, varying_share: float) -> np.ndarray:
    """At each of the `Places`, in one band."""
    problem, places = usual.problem, Places.of(usual.problem)
    tree, loads, variance = problem.tree, problem.loads, np.zeros(places.count)
    drops_pu = np.abs(tree.drops(usual.i[:, None]))[tree.branch_points, 0]
    varying = np.square(problem.grid.tap_std) + np.square(problem.remainder.steps).sum(axis=0)
    variance[places.step] = np.square(DROP_SHARE * drops_pu) + max(varying_share, TAP_SHARE) ** 2 * varying

    varying = np.diagonal(loads.own_covariance, axis1=1, axis2=2) + np.square(loads.loadings_mva).sum(axis=2)
    by_load = (
        np.square(POWER_SHARE * loads.size_mva[:, None]) + varying_share**2 * varying * is_unread[problem.load_columns]
    )
    variance[places.power] = np.square(SHUNT_SHARE * np.array([problem.grid.shunt_pu.real, problem.grid.shunt_pu.imag]))
    np.add.at(variance, places.power[:, loads.buses], by_load.T)

    # A voltmeter that strays more than most has something near it that the twin lacks.
    noise = np.square(problem.node_meters.noise_pu)
    beyond = np.maximum(noise - np.median(noise[noise > 0]), 0) if noise.any() else noise
    variance[places.voltage] = VOLTMETER_PU**2 + varying_share**2 * beyond
    flows = usual.metered(usual.i[:, None])[:, 0]
    variance[places.flow] = np.square(POWER_SHARE * flows) + varying_share**2 * problem.meters.variance
    return variance
