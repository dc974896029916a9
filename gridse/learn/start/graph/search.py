"""Improve a tree by moving subtrees and exchanging branches, for as long as that lowers its cost."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridse.learn.start.graph.impedances import Fit, fit_impedances
from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.moves import Exchanges, Regrafts
from gridse.learn.start.graph.prior import Prior
from gridse.learn.start.graph.tree import Tree
from gridse.threads import one_blas_thread

# A round costs the cube of the nodes; at this size it takes some tens of milliseconds.
REGION_NODES = 160
# A bound that only a search going round in circles meets.
MOST_ROUNDS = 60
# Less than one noise variance is not worth a round.
LEAST_GAIN = 0.5
# So many subtrees of a finished region can still move: the tops of ten regions then make one.
OPEN_GROUPS = 15
# After so many moves in a row have disappointed, the rest are unlikely to do better.
PATIENCE = 3


def improved(misfit: Misfit, tree: Tree, prior: Prior, movable: np.ndarray) -> Tree:
    """A better tree over the movable nodes. A large one is searched a region at a time, from its ends to the source."""
    groups = np.eye(len(movable), dtype=bool)[movable]
    if not misfit.pulls.any():
        return Tree.bare(len(movable))
    if len(groups) > REGION_NODES and not tree.z_pu.any():  # a region needs the rest to be roughly right
        tree = Region.of(misfit, tree, prior, zones(tree, groups, REGION_NODES)).searched()
    while len(groups) > REGION_NODES:
        inside = _region(tree, groups)
        tree = Region.of(misfit, tree, prior, groups[inside]).searched()
        # The top of a region stays open, so that what does not belong there can leave it.
        groups = np.vstack([groups[~inside], zones(tree, groups[inside], OPEN_GROUPS)])
    return Region.of(misfit, tree, prior, groups).searched()


def _held(tree: Tree, groups: np.ndarray) -> np.ndarray:
    """Whether each branch feeds the whole of each group."""
    return tree.feeds @ sparse.csr_array(groups, dtype=np.int16).T == groups.sum(axis=1)


def _region(tree: Tree, groups: np.ndarray) -> np.ndarray:
    """The groups of the largest subtree that can be searched at once, or else some that hang from one crowded point."""
    held = np.vstack([_held(tree, groups), np.ones(len(groups), dtype=bool)])
    sizes = held.sum(axis=1)
    fitting = sizes * (sizes <= REGION_NODES)
    if fitting.max() > 1:
        return held[fitting.argmax()]
    crowded = held[np.where(sizes > 1, sizes, np.inf).argmin()]
    return crowded & (crowded.cumsum() <= REGION_NODES)


def zones(tree: Tree, groups: np.ndarray, most: int) -> np.ndarray:
    """The groups, joined along the tree from its smallest subtrees up, until there are fewer and at most `most`."""
    held, zone, most = _held(tree, groups), np.arange(len(groups)), min(most, len(groups) // 2)
    sizes = held.sum(axis=1)
    for row in held[np.argsort(sizes, kind="stable")[np.sum(sizes < 2) :]]:
        zone[row] = zone[row.argmax()]
        if len(np.unique(zone)) <= most:
            break
    zone = np.unique(zone, return_inverse=True)[1] % most  # any that are left over hang from one point
    return np.array([groups[zone == each].any(axis=0) for each in np.unique(zone)])


@dataclass(frozen=True)
class Region:
    """Some groups of nodes. Branches that feed less than a group, or anything else, stay as they are."""

    groups: np.ndarray
    fixed: Tree
    tree: Tree
    """The other branches. Like the misfit and the prior, it has each group as one node."""
    misfit: Misfit
    prior: Prior

    @classmethod
    def of(cls, misfit: Misfit, tree: Tree, prior: Prior, groups: np.ndarray) -> "Region":
        """Cut from a whole tree."""
        held = _held(tree, groups)
        is_free = held @ groups.sum(axis=1) == tree.feeds.sum(axis=1)
        fixed, free = Tree(tree.feeds[~is_free], tree.z_pu[~is_free]), Tree(held[is_free], tree.z_pu[is_free])
        with one_blas_thread():
            return cls(groups, fixed, free, misfit.among(groups, fixed), prior.among(groups))

    def searched(self, start: Tree | None = None) -> Tree:
        """The whole tree, with the groups rearranged."""
        with one_blas_thread():
            found = _descend(self.misfit, start or self.tree, self.prior)
        feeds = found.feeds.astype(np.float32) @ self.groups > 0
        return Tree.of(np.vstack([self.fixed.feeds, feeds]), np.r_[self.fixed.z_pu, found.z_pu])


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
            moves = moves[: (len(moves) + 1) // 3]
    return fit
