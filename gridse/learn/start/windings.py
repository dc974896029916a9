"""Polyphase customers behind a delta winding, whose voltages follow differences between the feeder's phases."""

from dataclasses import replace

import numpy as np

from gridse.learn.start.readings import Readings
from gridse.model.problem import Detail, Problem
from gridse.network.arrays import Branches
from gridse.network.grid import Grid, places
from gridse.network.tree_builder import grouped
from gridse.solve.solver import Solver, is_settled

# From the primary's phases to each of the secondary's: wye to wye, delta to delta, and delta to wye either way round.
WINDINGS = np.array(
    [np.eye(3), 1.5 * np.eye(3) - 0.5, *(np.eye(3) - np.roll(np.eye(3), way, axis=1) for way in (1, -1))]
)
# A rough twin errs by far more than chance allows, so a delta must take this share off the misfit, beside seven
# deviations.
PLAIN_SHARE, PLAIN_CHI_SQUARE = 0.1, 50.0
SNAPSHOTS, STEADY_PU = 1500, 3e-4


def with_windings(rough: Problem, readings: Readings) -> Grid:
    """The learned grid, with each three-phase meter on the winding and the site that its voltmeters follow best."""
    grid, tree, rows = rough.grid, rough.tree, slice(None, None, 1 + len(readings.z) // SNAPSHOTS)
    phases, read = grid.coupling.phases, readings.voltages(readings.z[rows])
    sites = np.array(
        [buses for buses in grouped(grid.coupling.sites).values() if len(set(phases[buses])) == 3], dtype=int
    ).reshape(-1, 3)
    sites = np.take_along_axis(sites, phases[sites].argsort(), axis=1)
    is_read = np.isin(sites, np.setdiff1d(np.flatnonzero(~np.isnan(read[:, 0]).all(axis=0)), grid.sources))
    if not len(metered := np.flatnonzero(is_read.all(axis=1))):
        return grid
    # Noise between the source's phases would favour a delta, which takes some of it out.
    solution = Solver(replace(rough, unbalance_variance=STEADY_PU**2))(
        readings.z[rows], readings.std[rows], details=True
    )
    is_kept, points = is_settled(solution.figures), tree.bus_points[sites]
    real, imag = (solution.detail(Detail.v + part)[points][..., is_kept] for part in range(2))
    wound = WINDINGS[:, None] @ ((real + 1j * imag) * tree.base_pu[points, None])
    levels = np.log(wound / wound.mean(axis=-1, keepdims=True))
    read, s_mva, found = read[is_kept], readings.s_mva[rows][is_kept], {}
    for site in metered:
        misfits = _misfits(levels, read[..., sites[site]], s_mva[:, sites[site]])
        if misfits.min() < (1 - max(PLAIN_SHARE, PLAIN_CHI_SQUARE / (3 * len(read)))) * misfits[0].min():
            found[site] = misfits
    for site, misfits in found.items():
        misfits[:, list(found)] = np.inf
        kind, above = np.unravel_index(misfits[1:].argmin(), misfits[1:].shape)
        winding, shown = WINDINGS[1 + kind], ~np.isnan(read[:, 1, sites[site]]).all(axis=0)
        # Where angles are read they have set the frames. Elsewhere the winding does.
        across = winding @ tree.base_pu[points[above]]
        grid = _rewound(
            grid, sites[site], sites[above], winding, np.where(shown, across / tree.base_pu[points[site]], abs(across))
        )
    names = grid.bus_labels(rough.nodes)
    return replace(grid, labels=tuple(names[grid.branches.from_points] + ">" + names[grid.branches.to_points]))


def _rewound(grid: Grid, nodes: np.ndarray, above: np.ndarray, winding: np.ndarray, turns: np.ndarray) -> Grid:
    """What the graph had hung on these nodes goes to their old feeder."""
    branches, coupling = Branches(*(part.copy() for part in vars(grid.branches).values())), grid.coupling
    own = places(branches.to_points, len(grid.shunt_pu))[nodes]
    for node, branch in zip(nodes, own, strict=True):
        is_below = branches.from_points == node
        branches.from_points[is_below] = branches.from_points[branch]
        branches.z_pu[is_below] += branches.z_pu[branch]
        branches.turns[is_below] *= branches.turns[branch]
    branches.from_points[own], branches.turns[own], (rows, columns) = above, turns, np.nonzero(winding < 0)
    windings = np.vstack([coupling.windings, np.column_stack([own[rows], above[columns]])])
    coupling = replace(
        coupling, windings=windings, winding_shares=np.append(coupling.winding_shares, winding[rows, columns])
    )
    return replace(grid, branches=branches, coupling=coupling)


def _misfits(levels: np.ndarray, read: np.ndarray, s_mva: np.ndarray) -> np.ndarray:
    """By winding and site, the squares that one end's voltmeters leave at any ratio and impedance."""
    own = np.column_stack([np.ones(len(read)), s_mva.real, s_mva.imag])
    total = np.zeros(levels.shape[:2])
    for phase in range(3):
        turned = np.exp(1j * read[:, 1, phase])
        series = np.log(read[:, 0, phase]), np.angle(turned * np.nansum(turned).conj())
        for values, modelled in zip(series, (levels[:, :, phase].real, levels[:, :, phase].imag), strict=True):
            if (is_read := ~np.isnan(values)).any():
                misses = values[is_read] - modelled[..., is_read]
                total += np.square(misses - misses @ np.linalg.pinv(own[is_read]).T @ own[is_read].T).sum(axis=-1)
    return total + 1e-30
