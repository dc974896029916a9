"""Improve a tree by adding and exchanging branches, each judged as if all impedances had been fitted again."""

import numpy as np

from gridse.training.topology.impedances import BRANCH_COST, Fit, Prior, fit_impedances
from gridse.training.topology.misfit import Misfit
from gridse.training.topology.tree import Tree

# A round costs the cube of the nodes; at this size it takes some tens of milliseconds.
REGION_NODES = 160
# A bound that only a search going round in circles meets.
MOST_ROUNDS = 60
# Less than one noise variance is not worth a round.
LEAST_GAIN = 0.5
# Bounds the work where many branches leave one point.
CANDIDATES_PER_NODE = 6


def improved(misfit: Misfit, tree: Tree, prior: Prior) -> Tree:
    """Search a region at a time, from the ends of the feeder to its source."""
    groups = np.eye(tree.feeds.shape[1], dtype=bool)
    while True:
        held = _overlap(tree.feeds, groups) == groups.sum(axis=1)
        sizes = held.sum(axis=1) * (held.sum(axis=1) <= REGION_NODES)
        is_last = len(groups) <= REGION_NODES or sizes.max(initial=0) < 2
        inside = np.ones(len(groups), dtype=bool) if is_last else held[sizes.argmax()]
        is_free = held.any(axis=1) & ~held[:, ~inside].any(axis=1)
        fixed = Tree(tree.feeds[~is_free], tree.z_pu[~is_free])
        region = Tree(held[is_free][:, inside], tree.z_pu[is_free])
        region = _descend(misfit.among(groups[inside], fixed), region, prior)
        feeds = _overlap(region.feeds, groups[inside].T) > 0
        tree = Tree(np.vstack([fixed.feeds, feeds]), np.r_[fixed.z_pu, region.z_pu])
        if is_last:
            return tree
        groups = np.vstack([groups[~inside], _overlap(_settled(region), groups[inside].T) > 0])


def _settled(region: Tree) -> np.ndarray:
    """The groups that move as one from now on. The top of a region stays open, so that nodes can still leave it."""
    nodes = region.feeds.shape[1]
    lower = Tree(*(part[region.feeds.sum(axis=1) < nodes * 0.8] for part in (region.feeds, region.z_pu)))
    parents, homes = lower.links
    groups = np.vstack([lower.feeds[parents < 0], np.eye(nodes, dtype=bool)[homes < 0]])
    return groups if len(groups) <= nodes / 2 else np.ones((1, nodes), dtype=bool)


def _descend(misfit: Misfit, tree: Tree, prior: Prior) -> Tree:
    fit, refused = fit_impedances(misfit, tree, prior), set[bytes]()
    for _ in range(MOST_ROUNDS):
        feeds, replaced = _candidates(misfit, fit.tree)
        gains, z_pu = _gains(misfit, fit, prior, feeds, replaced)
        hopeful = [
            move for move in np.argsort(-gains)[: np.sum(gains > LEAST_GAIN)] if feeds[move].tobytes() not in refused
        ]
        moves = _compatible(fit.tree, feeds, replaced, hopeful)
        if not moves:
            break
        # Each gain was reckoned alone, so together they may disappoint.
        while moves:
            kept = ~np.isin(np.arange(len(fit.tree.feeds)), replaced[moves])
            tried = Tree(np.vstack([fit.tree.feeds[kept], feeds[moves]]), np.r_[fit.tree.z_pu[kept], z_pu[moves]])
            trial = fit_impedances(misfit, tried, prior)
            if trial.cost < fit.cost - LEAST_GAIN:
                fit = trial
                break
            if len(moves) == 1:
                refused.add(feeds[moves[0]].tobytes())
            moves = moves[: len(moves) // 2]
    return fit.tree


def _candidates(misfit: Misfit, tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Branches near those of the tree: what each would feed, and the branch that it replaces or -1."""
    (parents, homes), (branches, nodes) = tree.links, tree.feeds.shape
    # A part is a subtree or a lone node, and hangs from the end of a branch. The last row stands for the source.
    is_lone = ~tree.feeds[tree.feeds.sum(axis=1) == 1].any(axis=0)
    parts, hangs = np.vstack([tree.feeds, np.eye(nodes, dtype=bool)[is_lone]]), np.r_[parents, homes[is_lone]]
    feeds, above = np.vstack([tree.feeds, np.ones(nodes, dtype=bool)]), np.r_[parents, -2][hangs]
    each = np.arange(len(parts))
    one, sibling = np.nonzero(np.triu(hangs[:, None] == hangs, 1))
    nephew, uncle = np.nonzero((above[:, None] == hangs) & (hangs[:, None] != each))
    rest, is_branch, is_deep = feeds[hangs] & ~parts, one < branches, hangs >= 0
    moves = [
        (parts[branches:], -1),
        (feeds[-1:], -1),
        (rest, -1),
        (parts[one] | parts[sibling], -1),
        (rest[is_deep], hangs[is_deep]),
        ((parts[one] | parts[sibling])[is_branch], one[is_branch]),
        ((parts[one] | parts[sibling])[sibling < branches], sibling[sibling < branches]),
        (parts[nephew] | parts[uncle], hangs[nephew]),
        (rest[nephew] | parts[uncle], hangs[nephew]),
        ((feeds[above] & ~parts)[is_deep], hangs[is_deep]),
    ]
    new = np.vstack([rows for rows, _ in moves])
    replaced = np.concatenate([np.broadcast_to(branch, len(rows)) for rows, branch in moves])
    known = {row.tobytes() for row in tree.feeds} | {bytes(nodes)}
    fresh = {(row.tobytes(), replaced[move]): move for move, row in enumerate(new) if row.tobytes() not in known}
    chosen = list(fresh.values())
    return new[chosen], replaced[chosen]


def _gains(
    misfit: Misfit, fit: Fit, prior: Prior, feeds: np.ndarray, replaced: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each candidate takes off the cost once every impedance has followed, and its own impedance."""
    tree, count = fit.tree, len(feeds)
    size, swaps = 2 * len(tree.feeds), np.flatnonzero(replaced >= 0)
    old, rx = replaced[swaps], np.array([tree.z_pu.real, tree.z_pu.imag])
    coupling = misfit.curvature(feeds, tree.feeds).reshape(2, count, size)
    response = coupling @ fit.covariance.reshape(size, size)
    pull = (misfit.pull(feeds) - coupling @ rx.ravel()).T
    curvature = misfit.own_curvature(feeds) * (1 + 1e-10) - np.einsum("icb,jcb->cij", response, coupling)
    curvature += prior.precision(np.r_[tree.z_pu, prior.usual_z_pu][replaced])
    # Holding the replaced branch at zero costs its worth, and leaves more for the candidate to explain.
    loss, old_rx = np.full(count, BRANCH_COST), rx.T[old, :, None]
    held = np.linalg.inv(fit.covariance[:, old, :, old])
    link = response.reshape(2, count, 2, size // 2)[:, swaps, :, old]
    loss[swaps] = (old_rx.mT @ held @ old_rx)[:, 0, 0]
    pull[swaps] += (link @ held @ old_rx)[:, :, 0]
    curvature[swaps] += link @ held @ link.mT
    new_rx = np.linalg.solve(curvature, pull[:, :, None])[:, :, 0]
    z_pu = new_rx @ [1, 1j]
    return np.where(prior.is_forward(z_pu), (new_rx * pull).sum(axis=1) - loss, 0.0), z_pu


def _compatible(tree: Tree, feeds: np.ndarray, replaced: np.ndarray, best_first: list[int]) -> list[int]:
    """The moves that still leave a tree when made together, at most one at any point."""
    moves: list[int] = []
    touched = set[int]()
    sizes = np.r_[tree.feeds.sum(axis=1), tree.feeds.shape[1] + 1]
    for move in best_first:
        covers = np.r_[tree.feeds[:, feeds[move]].all(axis=1), True]
        points = {int(np.flatnonzero(covers)[sizes[covers].argmin()]), int(replaced[move])} - {-1}
        if replaced[move] >= 0:
            points.add(int(tree.links[0][replaced[move]] % len(sizes)))
        if not points & touched:
            moves.append(move)
            touched |= points
    return moves


def _overlap(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How many nodes two sets share, for each pair."""
    return rows.astype(np.float32) @ others.T.astype(np.float32)
