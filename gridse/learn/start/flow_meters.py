"""Where the flow meters are: by name on a given network, and by what they read on a learned one."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import sparse

from gridse.model.problem import Detail, Meters, Problem
from gridse.network.grid import Grid
from gridse.network.phase_network import PhaseNetwork
from gridse.network.tree import INFEED
from gridse.solve.solver import Solver, is_settled
from gridse.tables.schema import PHASES, POWERS, Channel, Node

# Enough to tell two branches apart by one small load between them.
SNAPSHOTS = 1000


def meters_at(places: dict[Channel, tuple[int, int, float]]) -> Meters:
    """From each channel's bus, branch and unit."""
    buses, branches, units = np.array(list(places.values())).reshape(-1, 3).T
    return Meters(tuple(places), buses.astype(int), branches.astype(int), units, np.zeros(len(places)))


def named(channels: list[Channel], network: PhaseNetwork) -> Meters:
    """A line with one conductor has one phase, whatever its meter's label says."""
    grid, conductors = network.grid, defaultdict(list)
    for branch, label in enumerate(grid.labels):
        conductors[label].append(branch)
    places, ends = {}, (grid.branches.from_points, grid.branches.to_points)
    for channel in channels:
        if channel.line is None:
            places[channel] = _infeed(channel, network.nodes), INFEED, -1.0
            continue
        some, end = conductors[channel.line], ends[channel.side == "to"]
        branch = next((one for one in some if PHASES[grid.coupling.phases[end[one]]] == channel.phase), some[0])
        ka_per_pu = grid.ka_per_pu[branch] * network.base_kv[ends[0][branch]] / network.base_kv[end[branch]]
        places[channel] = end[branch], branch, 1.0 if channel.quantity in POWERS else ka_per_pu
    return meters_at(places)


def _infeed(channel: Channel, nodes: tuple[Node, ...]) -> int:
    """A meter of all phases sits on the first."""
    return next(
        index for index, node in enumerate(nodes) if node.bus == channel.bus and channel.phase in (None, node.phase)
    )


def metering_junctions(grid: Grid, nodes: int) -> np.ndarray:
    """A learned junction in the middle of a line is only there to carry its meter. The fit moves it along the line."""
    sites, firsts = grid.coupling.sites, np.unique(grid.coupling.bundles, return_index=True)[1]
    ends = np.bincount(
        sites[np.append(grid.branches.from_points[firsts], grid.branches.to_points[firsts])], minlength=sites.max() + 1
    )
    ends[sites[:nodes]] = 0
    return np.flatnonzero(ends[sites] == 2)


def located(problem: Problem, z: np.ndarray, std: np.ndarray) -> Meters:
    """A line's meter goes to the branch end whose flow varies most like its readings."""
    if not (channels := problem.meters.channels):
        return problem.meters
    bare, step = replace(problem, meters=meters_at({})), 1 + len(z) // SNAPSHOTS
    grid, tree, z = bare.grid, bare.tree, z[::step]
    solution = Solver(bare)(z, std[::step], in_float64=True, details=True)
    kept, sources = is_settled(solution.figures), tree.bus_points[grid.sources]
    if not kept.any():
        return problem.meters
    v, i = (solution.phasor(which)[:, kept] for which in (Detail.v, Detail.i))
    near, far = tree.ends(grid)
    # The candidates: each source's infeed, and each branch's end nearer to the source, then its other end.
    buses, branches = (
        np.concatenate([grid.sources, near, far]),
        np.concatenate([INFEED + 0 * sources, *[np.arange(len(near))] * 2]),
    )
    middles = metering_junctions(grid, len(problem.nodes))
    is_halved = np.isin(near, middles) | np.isin(far, middles)
    is_barred = np.concatenate([np.isin(grid.sources, near[is_halved]), is_halved, is_halved]) & ~np.isin(
        buses, middles
    )
    at = np.concatenate([sources, tree.parent[tree.branch_points], tree.branch_points])
    leaving = np.vstack([i[sources], i[tree.branch_points], -i[tree.branch_points]])
    s_mva = v[at] * leaving.conj()
    by_phase = {"p_mw": s_mva.real, "q_mvar": s_mva.imag, "i_ka": np.abs(leaving / tree.base_pu[at, None])}
    # A meter without a phase reads a whole bundle.
    bundles = np.append(grid.coupling.bundles, INFEED)[branches]
    together = np.unique(np.column_stack([grid.coupling.sites[buses], bundles]), axis=0, return_inverse=True)[1]
    adder = sparse.csr_array((np.ones(len(buses)), (together, np.arange(len(buses)))))

    places: dict[Channel, tuple[int, int, float]] = {}
    read = dict(zip(channels, z[kept][:, problem.columns(channels)].T, strict=True))
    for place in dict.fromkeys(channel[1:] for channel in channels):
        here = [channel for channel in channels if channel[1:] == place]
        if here[0].line is None:
            places |= dict.fromkeys(here, (_infeed(here[0], problem.nodes), INFEED, -1.0))
            continue
        modelled = by_phase if here[0].phase else {name: (adder @ some)[together] for name, some in by_phase.items()}
        misses = np.tile(np.where(is_barred, np.inf, 0), (2, 1))
        for channel in [channel for channel in here if channel.quantity in POWERS] or here:
            is_read = ~np.isnan(read[channel])
            if is_read.sum() > 1:
                values, flows = read[channel][is_read], modelled[channel.quantity][:, is_read]
                if channel.quantity not in POWERS:
                    flows = flows * values.mean() / np.maximum(flows.mean(axis=1, keepdims=True), 1e-30)
                misses += [_spread(values - sign * flows) for sign in (1, -1)]
        is_turned, best = np.unravel_index(misses.argmin(), misses.shape)
        for channel in here:
            unit = -1.0 if is_turned else 1.0
            if channel.quantity not in POWERS:
                # The meter's own P and Q say more of the current than a twin that is not fitted yet.
                p_mw, q_mvar = (read.get(channel._replace(quantity=name), modelled[name][best]) for name in POWERS)
                vm_pu = np.abs(v[at[best]] * tree.base_pu[at[best]])
                ratios = np.ma.masked_invalid(read[channel] * vm_pu / np.maximum(np.hypot(p_mw, q_mvar), 1e-30))
                unit = max(float(np.ma.median(ratios)), 1e-9) if ratios.count() else 1.0
            places[channel] = buses[best], branches[best], unit
    return meters_at({channel: places[channel] for channel in channels})


def _spread(misses: np.ndarray) -> np.ndarray:
    """Around their mean, since a capacitor may not have been found yet; and by size, which gross errors move little."""
    return np.abs(misses - misses.mean(axis=1, keepdims=True)).mean(axis=1)
