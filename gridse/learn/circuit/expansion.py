"""From the fit of a reduced circuit back to the whole one."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.learn.circuit.reduction import Reduction
from gridse.learn.twin import Fitted
from gridse.model.problem import Problem, growths
from gridse.network.grid import Grid, places
from gridse.network.tree import INFEED

# A fit may find no impedance at all in a short line, but OpenDSS needs a length.
LEAST_FACTOR = 0.01


@dataclass(frozen=True)
class Lengths:
    """For each branch of the whole circuit: a factor on its length, its deviation, and that before the fit."""

    factors: np.ndarray
    stds: np.ndarray
    spreads: np.ndarray
    draws: np.ndarray
    """How far the factor of each draw lies from it."""

    @classmethod
    def of(cls, reduction: Reduction, fitted: Fitted) -> "Lengths":
        """The history shows only the sum of a row, and a long line more likely holds its error than a short one."""
        given, rows, sizes_pu = reduction.network.grid, reduction.rows, reduction.sizes_pu
        first = places(given.coupling.bundles, given.coupling.bundles.max() + 1)[given.coupling.bundles]
        z_pu = np.where(given.branches.z_pu[first] != 0, given.branches.z_pu[first], np.inf)
        changes = ((fitted.twin.problem.grid.branches.z_pu[first] - given.branches.z_pu[first]) / z_pu).real
        stds = np.hypot(*fitted.twin.branch_stds[first, :2].T) / np.abs(z_pu)
        doubt_pu = np.sqrt(reduction.summed(np.square(sizes_pu)))
        doubt_pu, changes, stds, spreads = (
            np.append(part, 0)[rows] for part in (doubt_pu, changes, stds, reduction.network.spreads)
        )
        shares = np.divide(sizes_pu, doubt_pu, out=np.zeros(len(rows)), where=doubt_pu > 0)
        weights = np.divide(shares, spreads, out=np.zeros(len(rows)), where=shares > 0)
        usual = fitted.length_spread * (sizes_pu > 0)
        stds = np.sqrt(np.square(usual) * np.maximum(1 - np.square(shares), 0) + np.square(weights * stds))
        draws = np.pad((fitted.twin.draws.z_pu[first] / z_pu[:, None]).real, ((0, 1), (0, 0)))[rows]
        return cls(np.maximum(1 + weights * changes, LEAST_FACTOR), stds, usual, weights[:, None] * draws)


def expanded(reduction: Reduction, fitted: Fitted, lengths: Lengths, z: np.ndarray, std: np.ndarray) -> Fitted:
    """The fit of the whole circuit. `z`, which has the whole layout's channels, is changed and kept."""
    layout, small, buses = reduction.whole_layout, fitted.twin.problem, reduction.buses
    grid, meters = _grid(reduction, small.grid, lengths.factors), small.meters
    load_variance, doubt = np.zeros(len(layout.nodes)), np.zeros((len(layout.nodes), *small.doubt.shape[1:]))
    load_variance[buses], doubt[buses] = small.load_variance, small.doubt
    problem = replace(
        small,
        nodes=layout.nodes,
        channels=layout.channels,
        grid=grid,
        loads=replace(small.loads, buses=buses[small.loads.buses]),
        meters=replace(
            meters, buses=buses[meters.buses], branches=np.append(reduction.branches, INFEED)[meters.branches]
        ),
        node_meters=small.node_meters.placed(buses, len(layout.nodes)),
        remainder=replace(small.remainder, steps=_placed(small.remainder.steps, reduction.branches, len(grid.labels))),
        doubt=doubt,
        load_variance=load_variance,
        usual_range=np.zeros((2, len(layout.nodes), 2)),
    )
    _fill_doubt(reduction, problem, lengths)
    z_pu, stds = reduction.whole.grid.branches.z_pu, np.zeros((len(grid.labels), 3))
    stds[:, :2], stds[reduction.branches, 2] = (
        np.abs([z_pu.real, z_pu.imag] * lengths.stds).T,
        fitted.twin.branch_stds[:, 2],
    )
    trust, z[:, reduction.columns] = fitted.twin.trust.none(2 * len(layout.nodes)), fitted.z
    factors = np.vstack([lengths.draws, lengths.draws[grid.coupling.mutuals[:, 0]]])
    draws = replace(
        fitted.twin.draws,
        z_pu=(factors * reduction.whole.grid.impedances_pu[:, None]).astype(np.complex64),
        drawn_mva=_placed(fitted.twin.draws.drawn_mva.T, buses, len(grid.shunt_pu)).T,
    )
    twin = replace(fitted.twin, layout=layout, problem=problem, branch_stds=stds, draws=draws, trust=trust)
    std_factors = np.ones(len(layout.channels))
    std_factors[reduction.columns] = fitted.std_factors
    return replace(
        fitted,
        twin=twin,
        z=z,
        std=std,
        std_factors=std_factors,
        has_other_ratio=_placed(fitted.has_other_ratio, reduction.branches, len(grid.labels)),
        has_other_capacitor=_placed(fitted.has_other_capacitor, buses, len(layout.nodes)),
    )


def _placed(values: np.ndarray, at: np.ndarray, count: int) -> np.ndarray:
    """Along a longer last axis, with zero elsewhere."""
    whole = np.zeros((*values.shape[:-1], count), values.dtype)
    whole[..., at] = values
    return whole


def _grid(reduction: Reduction, found: Grid, factors: np.ndarray) -> Grid:
    grid, coupling = reduction.whole.grid, reduction.whole.grid.coupling
    turns, tap_std, shunt_pu = grid.branches.turns + 0j, grid.tap_std.copy(), grid.shunt_pu + 0j
    turns[reduction.branches], tap_std[reduction.branches] = found.branches.turns, found.tap_std
    shunt_pu[reduction.buses] += found.shunt_pu - reduction.network.grid.shunt_pu
    mutual = factors[coupling.mutuals[:, 0]]
    branches = replace(grid.branches, y_shunt_pu=factors * grid.branches.y_shunt_pu, turns=turns)
    grid = replace(
        grid,
        shunt_pu=shunt_pu,
        branches=branches,
        tap_std=tap_std,
        coupling=replace(coupling, mutual_y_pu=mutual * coupling.mutual_y_pu),
    )
    return grid.with_impedances(np.append(factors, mutual) * grid.impedances_pu)


def _fill_doubt(reduction: Reduction, problem: Problem, lengths: Lengths) -> None:
    """Along a row the doubt is between that of its ends, and more by not knowing which of its lines is wrong."""
    tree, loads, near, far, doubt = problem.tree, problem.loads, reduction.near, reduction.far, problem.doubt
    levels = np.zeros((len(tree.parent), 1 + loads.loadings_mva.shape[2]), dtype=complex)
    levels[tree.load_points] = [1, -1j] @ np.dstack([loads.mean_mva, loads.loadings_mva])
    levels[:, 0] += tree.shunt_pu + tree.mutual_shunt_pu.sum(axis=1)
    drops_pu = tree.drops(tree.currents(levels))[tree.branch_points] * lengths.spreads[:, None]
    parts = np.stack([drops_pu.real, drops_pu.imag], axis=1)
    # The square of a sum of levels has each mixed product twice.
    own = growths(parts, np.zeros(parts.shape[:2])) * (
        2 - np.isin(np.arange(doubt.shape[2]), _squares(levels.shape[1]))
    )
    squares = np.square(reduction.sizes_pu)
    totals, above, gathered = reduction.summed(squares), np.zeros(len(doubt)), np.zeros_like(doubt)
    for branch in reduction.downwards[~np.isin(far[reduction.downwards], reduction.buses)]:
        top, bus, row = near[branch], far[branch], reduction.rows[branch]
        problem.node_meters.blind_variance[bus] = problem.node_meters.blind_variance[top]
        if row < 0:
            doubt[bus] = doubt[top]
            continue
        above[bus], gathered[bus] = above[top] + squares[branch], gathered[top] + own[branch]
        share, ends = above[bus] / (totals[row] + 1e-300), doubt[[reduction.anchors[bus], far[reduction.lasts[branch]]]]
        doubt[bus] = (1 - share) * (ends[0] + gathered[bus]) + share * ends[1]


def _squares(levels: int) -> np.ndarray:
    """Which of the products of `growths` are squares."""
    return np.flatnonzero(np.equal(*np.triu_indices(levels)))
