"""What sets the level of whole subtrees: sources, regulators and taps. No impedance explains these."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial.distance import cdist

from gridse.learn.start.graph.graph import Graph
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.impedances import fit_impedances
from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.prior import Prior
from gridse.learn.start.graph.sums import Sums
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import LEAST_NOISE
from gridse.learn.start.graph.wiring import TURNS

# Half of a regulator's step of 0.625%.
LEAST_STEP_PU = 0.003
# Taps that act move a zone by at least this RMS against its neighbours; unmetered loads act more smoothly.
LEAST_SWING_PU = 0.0015
# Taps shift a node's mean away from its source's, so means only decide between sources that wander alike.
MEAN_SHARE = 0.01
# A first guess of a regulator's impedance, as a share of that up to the first customer.
REGULATOR_SHARE = 0.15


def shared_out(sums: Sums, sources: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The tree without any branch that would join two sources, and which source feeds each node."""
    tree, is_read = sums.tree, sums.history.is_read
    if len(sources) == 1 or not is_read.any():
        return tree, sums.history.supply
    by_phase = [_source_distances(_levels(sums, phase), sources) for phase in range(len(sums.errors))]
    distances = np.sum(by_phase, axis=0)
    # A branch goes if two of its nodes plainly follow different sources; each subtree that is left then votes.
    nearest, second = np.sort(distances)[:, :2].T
    is_plain = is_read & (second > 2 * nearest + LEAST_SWING_PU)
    is_own = (tree.feeds @ (is_plain[:, None] & (distances == nearest[:, None]))).sum(axis=1) < 2
    tree = Tree(tree.feeds[is_own], tree.z_pu[is_own])
    tops = tree.parts[0][tree.parts[1] < 0]
    supply = (tops @ distances).argmin(axis=1) @ tops
    supply[sources] = np.arange(len(sources))
    return tree, supply


def _source_distances(levels: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """How far each node's level on one phase is from each source's; zero without a voltmeter."""
    is_read = np.isfinite(levels[:, 0])
    levels = np.nan_to_num(levels) * np.r_[MEAN_SHARE, np.ones(levels.shape[1] - 1)]
    distances = np.where(is_read[sources], cdist(levels, levels[sources]), np.inf)
    for source in np.flatnonzero(~is_read[sources]):  # it feeds what follows the others least
        stranger = np.where(is_read, distances.min(axis=1), -1).argmax()
        distances[:, source] = np.linalg.norm(levels - levels[stranger], axis=1)
    return distances * is_read[:, None]


def with_implied_sources(history: History, tree: Tree, unread: np.ndarray) -> History:
    """Give the sources without a voltmeter the magnitudes that their nodes imply."""
    source_vm_pu = history.source_vm_pu.copy()
    for batch, _, drop in history.power_flows(tree) if len(unread) else ():
        for phase, (meters, _) in enumerate(history.voltmeters):
            supply = history.supply[history.wiring.nodes[meters.columns]]
            implied = meters.values[:, batch] + drop.real[meters.columns]
            for source in np.intersect1d(unread, supply):
                source_vm_pu[source, phase, batch] = np.exp(implied[supply == source].mean(axis=0))
    return replace(history, source_vm_pu=source_vm_pu)


def with_trunk(history: History, tree: Tree, fed: np.ndarray, prior: Prior) -> Tree:
    """Add the branch that carries all the nodes fed by a source without a voltmeter.

    The source wanders slowly and loads change fast, so the impedance comes from successive differences.
    """
    wiring, vm_pu = history.wiring, history.source_vm_pu[history.supply[fed.argmax()]]
    phases = np.unique(wiring.phases[fed[wiring.nodes]])
    turned = wiring.mutual_share * TURNS[wiring.phases] / TURNS[phases, None]
    shares = np.where(wiring.phases == phases[:, None], 1, turned).conj() * fed[wiring.nodes]
    drop, flow = -np.diff(np.log(vm_pu[phases])).ravel(), np.diff(shares @ history.s_mva.T / vm_pu[phases] ** 2).ravel()
    pq, direction = np.array([flow.real, flow.imag]), prior.common_z_pu / abs(prior.common_z_pu)
    if not flow.any() or not drop.any():
        return tree
    weight = 1 / max(np.var(drop - np.linalg.lstsq(pq.T, drop)[0] @ pq), LEAST_NOISE**2)
    # The trunk is a tree of one branch, whose only meter reads the differences.
    misfit = Misfit(np.r_[weight, 0, (pq @ pq.T).ravel()].reshape(6, 1, 1, 1), weight * (pq @ drop).reshape(2, 1, 1))
    largest = Prior.of(direction * float(np.linalg.norm(drop) / np.linalg.norm(flow)), np.ones((1, 1)))
    trunk = fit_impedances(misfit, Tree(np.ones((1, 1), dtype=bool), np.zeros(1, dtype=complex)), largest).tree
    return Tree.of(np.vstack([tree.feeds, fed & trunk.feeds]), np.r_[tree.z_pu, trunk.z_pu])


def with_regulators(sums: Sums, tree: Tree, sources: np.ndarray) -> Tree:
    """Add a branch without impedance above the parts that hang from one point and share a step in their level."""
    by_phase = [_levels(sums, phase) for phase in range(len(sums.errors))]
    # Coupling that differs from line to line leaves patterns like those of taps, so three phases go by `with_zones`.
    if len(by_phase) == 1:
        tree = _within_zones(tree, by_phase[0][:, 1:])
    for levels in by_phase:
        tree = _with_steps(levels, tree, sources, sums.history.supply)
    return tree


def _with_steps(levels: np.ndarray, tree: Tree, sources: np.ndarray, supply: np.ndarray) -> Tree:
    (parts, hangs), added, is_read = tree.parts, [], np.isfinite(levels[:, 0])
    depths = np.where(is_read, np.abs(tree.z_pu) @ tree.feeds, np.inf)
    depths[sources] -= 1
    # A part's level is read nearest its top, since another regulator may lie further down.
    own, at_point = levels[np.where(parts, depths, np.inf).argmin(axis=1)], {-1: levels[depths.argmin()]}
    is_heard = parts @ is_read
    for point, above in zip(np.r_[-1, tree.downwards], np.r_[-1, tree.links[0][tree.downwards]], strict=True):
        here, at_point[point] = np.flatnonzero((hangs == point) & is_heard), at_point[above]
        if len(here) < 2:
            continue
        # A node cannot lie on the way to others that have kept the level above, if it has left that level itself.
        strays = np.linalg.norm(levels - at_point[above], axis=1)
        if point >= 0 and (strays[tree.feeds[point]] < LEAST_STEP_PU / 2).any():
            added += [parts[part] for part in here[here >= len(tree.feeds)] if strays[parts[part]] > LEAST_STEP_PU]
        # The parts nearest to the level above lie on this side of any regulator.
        unchanged = np.linalg.norm(own[here] - at_point[point], axis=1).argmin()
        at_point[point], steps = own[here[unchanged]], fclusterdata(own[here], LEAST_STEP_PU, "distance")
        for step in np.setdiff1d(np.flatnonzero(np.bincount(steps) > 1), steps[unchanged]):
            feeds = parts[here[steps == step]].any(axis=0)
            if not feeds[sources].any() and len(set(supply[feeds])) == 1:
                added.append(feeds)
    return Tree.of(np.vstack([tree.feeds, *added]), np.pad(tree.z_pu, (0, len(added))))


def regulated_heads(sums: Sums, tree: Tree, graph: Graph, sources: np.ndarray) -> Graph:
    """Give a bus of its own to a regulator at a source, since the feeder's meter may sit on either side of it."""
    levels = np.array([_levels(sums, phase)[:, 0] for phase in range(len(sums.errors))]).T
    is_load = np.isin(np.arange(graph.points), sums.history.wiring.nodes[sums.history.loads])
    depths = np.where(sums.history.is_read, np.abs(tree.z_pu) @ tree.feeds, np.inf)
    depths[sources] = np.inf
    for source in sources:
        heads = np.flatnonzero(graph.from_points == source)
        nearest = np.where(sums.history.supply == sums.history.supply[source], depths, np.inf).argmin()
        # A first node without load is most likely that bus already.
        if len(heads) == 1 and is_load[nearest] and (np.abs(levels[nearest] - levels[source]) > LEAST_STEP_PU).any():
            graph = graph.split(heads[0], REGULATOR_SHARE)
    return graph


def _within_zones(tree: Tree, swings: np.ndarray) -> Tree:
    """Without the short branches that feed only a part of each of two regulated zones, as no real one can."""
    is_read = np.isfinite(swings).all(axis=1)
    if not swings.size or not len(tree.z_pu):
        return tree
    zones = fclusterdata(swings[is_read], LEAST_SWING_PU, "distance")
    members = zones[:, None] == np.unique(zones)
    is_partly_fed = (tree.feeds[:, is_read] @ members) & (~tree.feeds[:, is_read] @ members)
    kept = (is_partly_fed.sum(axis=1) < 2) | (np.abs(tree.z_pu) > np.median(np.abs(tree.z_pu)))
    return Tree(tree.feeds[kept], tree.z_pu[kept])


def _levels(sums: Sums, phase: int) -> np.ndarray:
    """For each node, the mean and the strong patterns of the error in its magnitude [pu]; NaN without a voltmeter."""
    meters, errors = sums.history.voltmeters[phase][0], sums.errors[phase][0]
    if not len(meters.columns):
        return np.full((len(sums.history.supply), 1), np.nan)
    patterns, variances, noise = meters.patterns(errors.products)
    shifts = np.column_stack([errors.mean, meters.std[:, None] * patterns * np.sqrt(variances - noise)])
    levels = np.full((len(sums.history.supply), shifts.shape[1]), np.nan)
    levels[sums.history.wiring.nodes[meters.columns]] = shifts
    return levels
