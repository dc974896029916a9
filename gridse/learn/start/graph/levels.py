"""What sets the level of whole subtrees: sources, regulators and taps. No impedance explains these."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from gridse.learn.start.graph.errors import Errors
from gridse.learn.start.graph.graph import Graph
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.impedances import fit_impedances
from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.prior import Prior
from gridse.learn.start.graph.taps import apart
from gridse.learn.start.graph.tree import Tree, least_in_rows, one_hot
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


def shared_out(errors: Errors, sources: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The tree without any branch that would join two sources, and which source feeds each node."""
    tree, is_read = errors.tree, errors.history.is_read
    if len(sources) == 1 or not is_read.any():
        return tree, errors.history.supply
    distances = np.sum([_source_distances(levels, sources) for levels in levels_by_phase(errors)], axis=0)
    # A branch goes if two of its nodes plainly follow different sources; each subtree that is left then votes.
    nearest, second = np.sort(distances)[:, :2].T
    is_plain = is_read & (second > 2 * nearest + LEAST_SWING_PU)
    followers = tree.feeds @ (is_plain[:, None] & (distances == nearest[:, None]))
    tree = tree.some(np.count_nonzero(followers, axis=1) < 2)
    tops = tree.parts[0][tree.parts[1] < 0]
    supply = ((tops @ distances).argmin(axis=1) @ tops).astype(int)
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


def with_implied_sources(errors: Errors, supply: np.ndarray, unread: np.ndarray) -> History:
    """With this `supply`, and the sources without a voltmeter at the magnitudes that their nodes imply."""
    history = errors.history
    source_vm_pu = history.source_vm_pu.copy()
    for kind in errors.magnitudes:
        fed_by = supply[history.wiring.nodes[kind.meters.columns]]
        for source in np.intersect1d(unread, fed_by):
            is_fed = fed_by == source
            source_vm_pu[source, kind.phase] = np.exp(-kind.series[is_fed].mean(axis=0) - kind.mean[is_fed].mean())
    return replace(history, source_vm_pu=source_vm_pu, supply=supply)


def with_trunk(history: History, tree: Tree, fed: np.ndarray, prior: Prior) -> Tree:
    """Add the branch that carries all the nodes fed by a source without a voltmeter.

    The source wanders slowly and loads change fast, so the impedance comes from successive differences.
    """
    wiring, vm_pu = history.wiring, history.source_vm_pu[history.supply[fed.argmax()]]
    phases = np.unique(wiring.phases[fed[wiring.nodes]])
    turned = wiring.mutual_share * TURNS[wiring.phases] / TURNS[phases, None]
    shares = np.where(wiring.phases == phases[:, None], 1, turned).conj() * fed[wiring.nodes]
    drop, flow = -np.diff(np.log(vm_pu[phases])).ravel(), np.diff(shares @ history.s_mva / vm_pu[phases] ** 2).ravel()
    pq, direction = np.array([flow.real, flow.imag]), prior.common_z_pu / abs(prior.common_z_pu)
    if not flow.any() or not drop.any():
        return tree
    weight = 1 / max(np.var(drop - np.linalg.lstsq(pq.T, drop)[0] @ pq), LEAST_NOISE**2)
    # The trunk is a tree of one branch, whose only meter reads the differences.
    misfit = Misfit(np.r_[weight, 0, (pq @ pq.T).ravel()].reshape(6, 1, 1, 1), weight * (pq @ drop).reshape(2, 1, 1))
    largest = Prior.of(direction * float(np.linalg.norm(drop) / np.linalg.norm(flow)), np.ones((1, 1)))
    trunk = fit_impedances(misfit, Tree.of(np.ones((1, 1)), np.zeros(1)), largest).tree
    return tree.joined(fed * trunk.dense, trunk.z_pu)


def with_regulators(by_phase: list[np.ndarray], tree: Tree, sources: np.ndarray, supply: np.ndarray) -> Tree:
    """Add a branch without impedance above the parts that hang from one point and share a step in their level."""
    # Coupling that differs from line to line leaves patterns like those of taps, so three phases go by `with_zones`.
    if len(by_phase) == 1:
        tree = _within_zones(tree, by_phase[0][:, 1:])
    for levels in by_phase:
        tree = _with_steps(levels, tree, sources, supply)
    return tree


def _with_steps(levels: np.ndarray, tree: Tree, sources: np.ndarray, supply: np.ndarray) -> Tree:
    parts, hangs = tree.parts
    is_read = np.isfinite(levels[:, 0])
    depths = np.where(is_read, np.abs(tree.z_pu) @ tree.feeds, np.inf)
    depths[sources] -= 1
    # A part's level is read nearest its top, since another regulator may lie further down.
    top_nodes = least_in_rows(parts, depths)
    own = levels[top_nodes]
    at_point = {-1: levels[depths.argmin()]}
    heard = defaultdict(list)
    for part in np.flatnonzero(is_read[top_nodes]):
        heard[hangs[part]].append(part)
    added = []
    for point, above in enumerate([-1, *tree.links[0]], -1):
        at_point[point] = at_point[above]
        here = np.array(heard[point])
        if len(here) < 2:
            continue
        # A node cannot lie on the way to others that have kept the level above, if it has left that level itself.
        has_left = np.linalg.norm(own[here] - at_point[above], axis=1) > LEAST_STEP_PU
        if point >= 0 and len(lone := here[has_left & (here >= len(tree.z_pu))]):
            strays = np.linalg.norm(levels[tree.nodes(point)] - at_point[above], axis=1)
            if (strays < LEAST_STEP_PU / 2).any():
                added.append(parts[lone])
        # The parts nearest to the level above lie on this side of any regulator.
        unchanged = np.linalg.norm(own[here] - at_point[point], axis=1).argmin()
        at_point[point] = own[here[unchanged]]
        steps = apart(own[here], LEAST_STEP_PU) if len(here) > 2 else np.arange(2)
        for step in np.flatnonzero(np.bincount(steps) > 1):
            if step != steps[unchanged]:
                feeds = parts[here[steps == step]].sum(axis=0) > 0
                if not feeds[sources].any() and len(set(supply[feeds])) == 1:
                    added.append(sparse.csr_array(feeds[None]))
    return tree.joined(sparse.vstack(added, format="csr")) if added else tree


def regulated_heads(
    by_phase: list[np.ndarray], history: History, tree: Tree, graph: Graph, sources: np.ndarray
) -> Graph:
    """Give a bus of its own to a regulator at a source, since the feeder's meter may sit on either side of it."""
    levels = np.array([each[:, 0] for each in by_phase]).T
    is_load = np.isin(np.arange(graph.points), history.wiring.nodes[history.loads])
    depths = np.where(history.is_read, np.abs(tree.z_pu) @ tree.feeds, np.inf)
    depths[sources] = np.inf
    for source in sources:
        heads = np.flatnonzero(graph.from_points == source)
        fed = np.flatnonzero((history.supply == history.supply[source]) & np.isfinite(depths))
        if len(heads) != 1 or not len(fed):
            continue
        has_stepped = (np.abs(levels[fed] - levels[source]) > LEAST_STEP_PU).any(axis=1)
        nearest = depths[fed].argmin()
        # A first node without load is most likely that bus already.
        if is_load[fed[nearest]] and has_stepped[nearest] and has_stepped.mean() > 0.5:
            graph = graph.split(heads[0], REGULATOR_SHARE)
    return graph


def _within_zones(tree: Tree, swings: np.ndarray) -> Tree:
    """Without the short branches that feed only a part of each of two regulated zones, as no real one can."""
    is_read = np.isfinite(swings).all(axis=1)
    if not swings.size or not len(tree.z_pu):
        return tree
    zones = apart(swings[is_read], LEAST_SWING_PU)
    fed = (tree.feeds[:, is_read] @ one_hot(zones, zones.max() + 1)).tocoo()
    parted = np.bincount(fed.row, fed.data < np.bincount(zones)[fed.col], len(tree.z_pu))
    return tree.some((parted < 2) | (np.abs(tree.z_pu) > np.median(np.abs(tree.z_pu))))


def levels_by_phase(errors: Errors) -> list[np.ndarray]:
    """For each node, the mean and the strong patterns of the error in its magnitude [pu]; NaN without a voltmeter."""
    wiring = errors.history.wiring
    by_phase = [np.full((len(wiring.meters), 1), np.nan) for _ in errors.history.voltmeters]
    for kind in errors.magnitudes:
        shifts = np.column_stack([kind.mean, kind.meters.swings(kind.series)])
        by_phase[kind.phase] = np.full((len(wiring.meters), shifts.shape[1]), np.nan)
        by_phase[kind.phase][wiring.nodes[kind.meters.columns]] = shifts
    return by_phase
