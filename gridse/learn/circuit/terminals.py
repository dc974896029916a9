"""A branch for each winding of a three-winding transformer, which carries that winding's current and rating.

Such a transformer is a triangle of branches, and none of those carries what one winding does.
"""

from dataclasses import replace

import numpy as np

from gridse.estimation.twin import Twin
from gridse.network.arrays import Branches
from gridse.network.grid import Grid, places
from gridse.network.phase_network import Terminal


def with_terminals(twin: Twin, terminals: list[Terminal]) -> Twin:
    """The same twin, with a junction inside each terminal."""
    problem, grid, before = twin.problem, twin.problem.grid, len(twin.problem.grid.labels)
    for terminal in terminals:
        grid = _with_junction(grid, terminal)
    inside = {branch for terminal in terminals for branch in terminal.branches}
    labels = [label + " (inside)" * (branch in inside) for branch, label in enumerate(grid.labels[:before])]
    grid, added = replace(grid, labels=(*labels, *grid.labels[before:])), len(grid.labels) - before
    remainder = replace(problem.remainder, steps=np.pad(problem.remainder.steps, ((0, 0), (0, added))))
    draws = replace(
        twin.draws,
        z_pu=np.insert(twin.draws.z_pu, [before] * added, 0, axis=0),
        drawn_mva=np.pad(twin.draws.drawn_mva, ((0, added), (0, 0))),
    )
    stds = np.pad(twin.branch_stds, ((0, added), (0, 0)))
    return replace(twin, problem=replace(problem, grid=grid, remainder=remainder), draws=draws, branch_stds=stds)


def _with_junction(grid: Grid, terminal: Terminal) -> Grid:
    coupling, buses, none = grid.coupling, terminal.buses, np.zeros(len(terminal.buses))
    junctions, inner = len(grid.shunt_pu) + np.arange(len(buses)), np.arange(len(grid.shunt_pu))
    inner[buses] = junctions
    is_own = np.isin(np.arange(len(grid.labels)), terminal.branches)
    starts, ends = (np.where(is_own, inner[end], end) for end in (grid.branches.from_points, grid.branches.to_points))
    old, new = (
        replace(grid.branches, from_points=starts, to_points=ends),
        Branches(buses, junctions, none, none, none + 1),
    )
    wound, spanned = coupling.windings.T
    whole_pu = np.zeros((len(inner), len(buses)), dtype=complex)
    whole_pu[buses] = terminal.shunt_pu
    column, (one, other) = places(buses, len(inner))[coupling.shunts[:, 1]], np.triu_indices(len(buses), 1)
    between_pu = coupling.shunt_pu - np.where(column >= 0, whole_pu[coupling.shunts[:, 0], column], 0)
    own_pu = np.append(grid.shunt_pu, terminal.shunt_pu.diagonal())
    own_pu[buses] -= terminal.shunt_pu.diagonal()
    return replace(
        grid,
        shunt_pu=own_pu,
        branches=Branches(*map(np.append, vars(old).values(), vars(new).values())),
        labels=grid.labels + (terminal.label,) * len(buses),
        ka_per_pu=np.append(grid.ka_per_pu, none + 1 / terminal.base_kv),
        rated_ka=np.append(np.where(is_own, np.nan, grid.rated_ka), none + terminal.rated_mva / terminal.base_kv),
        tap_std=np.append(grid.tap_std, none),
        coupling=replace(
            coupling,
            sites=np.append(coupling.sites, np.full(len(buses), coupling.sites.max() + 1)),
            phases=np.append(coupling.phases, coupling.phases[buses]),
            bundles=np.append(coupling.bundles, np.full(len(buses), coupling.bundles.max() + 1)),
            windings=np.column_stack([wound, np.where(is_own[wound], inner[spanned], spanned)]),
            shunts=np.vstack([coupling.shunts, np.column_stack([junctions[one], junctions[other]])]),
            shunt_pu=np.append(between_pu, terminal.shunt_pu[one, other]),
        ),
    )
