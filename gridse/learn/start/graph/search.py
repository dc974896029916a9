"""Improve a tree by moving subtrees and exchanging branches, for as long as that lowers its cost."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gridse.learn.start.graph.impedances import Fit, fit_impedances
from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.moves import Exchanges, Regrafts
from gridse.learn.start.graph.prior import Prior
from gridse.learn.start.graph.regions import Region, Workbench, held_groups
from gridse.learn.start.graph.tree import Tree, least_in_rows, one_hot
from gridse.threads import one_blas_thread

# A round costs the cube of the nodes; at this size it takes about ten milliseconds. Smaller regions lose accuracy.
REGION_NODES = 130
# A bound that only a search going round in circles meets.
MOST_ROUNDS = 60
# Less than one noise variance is not worth a round.
LEAST_GAIN = 0.5
# An exchange that loses this much is not judged again until the next pass, unless a move changes what it would feed.
HOPELESS_LOSS = 2.0
# So many subtrees of a finished region can still move: the tops of ten regions then make one.
OPEN_GROUPS = 15
# After so many moves in a row have disappointed, the rest are unlikely to do better.
PATIENCE = 3


def improved(bench: Workbench, prior: Prior, movable: np.ndarray) -> Tree:
    """A better tree over the movable nodes, searched a region at a time from its ends to the source."""
    groups = one_hot(np.flatnonzero(movable), len(movable))
    if groups.shape[0] > REGION_NODES and not bench.tree.z_pu.any():  # a region needs the rest to be roughly right
        search(bench, prior, zones(bench.tree, groups, REGION_NODES))
    while groups.shape[0] > REGION_NODES:
        is_inside = _region(Tree.of(held_groups(bench.tree, groups), bench.tree.z_pu))
        search(bench, prior, groups[is_inside])
        # The top of a region stays open, so that what does not belong there can leave it.
        groups = sparse.vstack([groups[~is_inside], zones(bench.tree, groups[is_inside], OPEN_GROUPS)], format="csr")
    search(bench, prior, groups)
    return bench.tree


def search(
    bench: Workbench, prior: Prior, groups: sparse.csr_array, start: Callable[[Misfit], Tree] | None = None
) -> None:
    """Rearrange some groups of nodes, from their present tree or from one that `start` proposes."""
    region = Region(bench, groups)
    found = Tree.bare(groups.shape[0])
    if region.misfit.pulls.any():
        with one_blas_thread():
            found = _descend(region.misfit, start(region.misfit) if start else region.tree, prior.among(groups))
    region.replace(found)


def _region(tree: Tree) -> np.ndarray:
    """Mark as many nodes as fit in a region: the largest parts that hang from the lowest point with too many."""
    parts, hangs = tree.parts
    here = np.flatnonzero(hangs == np.sum(tree.sizes > REGION_NODES) - 1)
    sizes = np.diff(parts.indptr)[here]
    return parts[here[sizes.cumsum() <= REGION_NODES]].sum(axis=0) > 0


def zones(tree: Tree, groups: sparse.csr_array, most: int) -> sparse.csr_array:
    """The groups, joined along the tree from its smallest subtrees up, until there are fewer and at most `most`."""
    most = min(most, groups.shape[0] // 2)
    tree = Tree.of(held_groups(tree, groups), tree.z_pu)
    parts, hangs = tree.parts
    # How many zones are left once each branch, and every later one, has joined what it feeds.
    saved = np.maximum(np.bincount(hangs + 1, minlength=len(tree.z_pu) + 1)[1:] - 1, 0)
    left = groups.shape[0] - saved[::-1].cumsum()[::-1]
    top = max(np.sum(left <= most) - 1, 0)
    zone = np.unique(least_in_rows(parts[top:].T, np.arange(len(hangs) - top)), return_inverse=True)[1]
    # Any that are left over hang from one point.
    return (one_hot(zone % most, min(most, zone.max() + 1)).T @ groups).tocsr()


def _descend(misfit: Misfit, tree: Tree, prior: Prior) -> Tree:
    """Make moves of both kinds in turn, until neither lowers the cost."""
    fit = fit_impedances(misfit, tree, prior)
    refused: set[bytes] = set()
    hopeless = np.zeros(0)
    for _ in range(MOST_ROUNDS):
        before = fit
        fit = _attempt(misfit, fit, prior, Regrafts(misfit, fit, prior), refused)
        exchanges = Exchanges(misfit, fit, prior, hopeless)
        hopeless = np.append(hopeless, exchanges.keys[exchanges.gains < -HOPELESS_LOSS])
        fit = _attempt(misfit, fit, prior, exchanges, refused)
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
            moves = moves[: (len(moves) + 1) // 3]
    return fit
