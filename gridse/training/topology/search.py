"""Improve a tree by adding and exchanging branches, each judged as if all impedances had been fitted again."""

import numpy as np

from gridse.training.topology.impedances import Fit, Prior, fit_impedances
from gridse.training.topology.misfit import Misfit
from gridse.training.topology.moves import Exchanges, Regrafts
from gridse.training.topology.tree import Tree

# A round costs the cube of the nodes; at this size it takes some tens of milliseconds.
REGION_NODES = 160
# A bound that only a search going round in circles meets.
MOST_ROUNDS = 60
# Less than one noise variance is not worth a round.
LEAST_GAIN = 0.5
PATIENCE = 3
SHRINK = 3


def improved(misfit: Misfit, tree: Tree, prior: Prior, movable: np.ndarray) -> Tree:
    """Search a region at a time, from the ends of the feeder to its source."""
    groups = np.eye(len(movable), dtype=bool)[movable]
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
    """Make moves of both kinds in turn, until neither lowers the cost."""
    fit, refused = fit_impedances(misfit, tree, prior), set[bytes]()
    for _ in range(MOST_ROUNDS):
        before = fit
        for kind in (Regrafts, Exchanges):
            fit = _attempt(misfit, fit, prior, kind(misfit, fit, prior), refused)
        if fit is before:
            break
    return fit.tree


def _attempt(misfit: Misfit, fit: Fit, prior: Prior, offer: Regrafts | Exchanges, refused: set[bytes]) -> Fit:
    """Make the best moves that do not meet. Each was judged alone, so fewer are tried if together they disappoint."""
    hopeful = np.argsort(-offer.gains)[: np.sum(offer.gains > LEAST_GAIN)]
    for _ in range(PATIENCE):
        moves, touched = [], set[int]()
        for move in hopeful:
            if offer.name(move) not in refused and touched.isdisjoint(points := offer.points(move)):
                moves.append(move)
                touched |= points
        while moves:
            trial = fit_impedances(misfit, offer.made(moves), prior)
            if trial.cost < fit.cost - LEAST_GAIN:
                return trial
            if len(moves) == 1:
                refused.add(offer.name(moves[0]))
            moves = moves[: len(moves) // SHRINK] or moves[: len(moves) > 1]
    return fit


def _overlap(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How many nodes two sets share, for each pair."""
    return rows.astype(np.float32) @ others.T.astype(np.float32)
