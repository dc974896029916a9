"""The changes to a tree that the search considers, and what each is likely to gain."""

import numpy as np

from gridse.learn.start.graph.impedances import RIDGE, Fit
from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.prior import BRANCH_COST, Prior, is_forward, precision
from gridse.learn.start.graph.tree import Tree

# Where along a branch a subtree may hang. With the ends alone, nodes stay stranded at the right depth elsewhere.
SHORT_OF_END = (0, 1 / 3, 2 / 3)
# Bounds the pairs that are considered where very many branches leave one point.
PAIRS_PER_NODE = 4


class Regrafts:
    """For each subtree and each lone node, the best other point to hang from, however far away.

    Hanging the nodes `a` elsewhere adds `a d' + d a' + t a a'` to the shared impedances. `d` is the difference in what
    the two points share with each node, and `t` follows from the new length of the subtree's own branch.
    """

    def __init__(self, misfit: Misfit, fit: Fit, prior: Prior) -> None:
        self.tree = tree = fit.tree
        self.parts = parts = tree.parts[0].toarray()
        hangs = tree.parts[1]
        direction = prior.common_z_pu / abs(prior.common_z_pu)
        each, lengths, branches = np.arange(len(parts)), (tree.z_pu / direction).real, len(tree.z_pu)
        paths = tree.dense[:, tree.firsts].T * (tree.sizes >= tree.sizes[:, None])
        # The places are the branches' ends, then points along them, and last the source.
        routes = np.vstack([*(paths - np.eye(branches) * short for short in SHORT_OF_END), np.zeros(branches)])
        shared = routes * lengths @ tree.dense
        pull = np.tensordot([direction.real, direction.imag], misfit.pulls - misfit.explained(tree), 1)

        def a_a(matrix: np.ndarray) -> np.ndarray:
            return (parts @ matrix * parts).sum(axis=1, keepdims=True)

        def a_d(matrix: np.ndarray) -> np.ndarray:
            products = parts @ matrix @ shared.T
            return products - products[each, hangs, None]

        def d_d(matrix: np.ndarray) -> np.ndarray:
            weighed = shared @ matrix
            squares = (weighed * shared).sum(axis=1)
            return squares + squares[hangs, None] - 2 * weighed[hangs] @ shared.T

        gains, slope, curvature = 2 * a_d(pull + pull.T), a_a(pull), np.finfo(float).eps
        for weights, loads in misfit.along(direction):
            w_aa, c_aa, w_ad, c_ad = a_a(weights), a_a(loads), a_d(weights), a_d(loads)
            gains -= w_aa * d_d(loads) + c_aa * d_d(weights) + 2 * w_ad * c_ad
            slope, curvature = slope - w_aa * c_ad - c_aa * w_ad, curvature + w_aa * c_aa
        depths = routes @ lengths
        distances = depths + depths[hangs, None] - 2 * routes[hangs] * lengths @ routes.T
        least = distances - np.pad(lengths, (0, len(parts) - branches))[:, None]
        t = np.maximum(slope / curvature, least)
        gains += t * (2 * slope - t * curvature)
        gains[:branches][routes.T > 0] = gains[each, hangs] = 0
        best = gains.argmax(axis=1)
        self.gains, self.z_pu = gains[each, best], (t - least)[each, best] * direction
        self.targets = np.r_[np.tile(np.arange(branches), len(SHORT_OF_END)), -1][best]
        self.short = np.r_[np.repeat(SHORT_OF_END, branches), 0][best]

    def name(self, move: int) -> bytes:
        """What tells this move from others, on this tree or a later one."""
        return self.parts[move].tobytes() + self.tree.dense[self.targets[move] :][:1].tobytes()

    def points(self, move: int) -> set[int]:
        """Where the move changes the tree."""
        return {move, self.tree.parts[1][move], self.targets[move]}

    def made(self, moves: list[int]) -> Tree:
        """The tree after these moves. Each subtree hangs from a junction that splits the target branch."""
        parts, hangs, branches = self.parts, self.tree.parts[1], len(self.tree.z_pu)
        parents, homes = np.pad(hangs, (0, len(moves)), constant_values=-1), self.tree.links[1].copy()
        z_pu = np.pad(self.tree.z_pu, (0, len(parents) - branches))
        for junction, move in enumerate(moves, len(parts)):
            above = target = self.targets[move]
            while above not in (-1, move):
                above = parents[above]
            if above == move:  # an earlier move has put the target inside this subtree
                continue
            if short := self.short[move]:
                parents[[junction, target]] = parents[target], junction
                z_pu[[junction, target]] = z_pu[target] * np.array([1 - short, short])
            parents[move], z_pu[move] = junction if short else target, self.z_pu[move]
            homes[(parts[move] > 0) & (move >= branches)] = move
        return Tree.linked(parents, homes, z_pu)


class Exchanges:
    """New branches near the present ones, each added or put in the place of another.

    Those whose `keys` are among the `hopeless` ones are left out. Most are, once a first round has judged them.
    """

    def __init__(self, misfit: Misfit, fit: Fit, prior: Prior, hopeless: np.ndarray) -> None:
        self.tree = tree = fit.tree
        feeds, replaced = _candidates(tree)
        # Whole numbers whose sums are exact, and tell sets of nodes apart.
        codes = np.random.default_rng(0).integers(2**40, size=(tree.feeds.shape[1], 2)).astype(float)
        known = np.vstack([tree.feeds @ codes, [0, 0]])
        new = feeds @ codes[:, 0]
        keys, first = np.unique(new + known[replaced, 1], return_index=True)
        is_fresh = ~np.isin(new[first], known[:, 0]) & ~np.isin(keys, hopeless)
        self.keys = keys[is_fresh]
        self.feeds = feeds[first[is_fresh]].astype(float)
        self.replaced = replaced[first[is_fresh]]
        self.gains, self.z_pu = _gains(misfit, fit, prior, self.feeds, self.replaced)

    def name(self, move: int) -> bytes:
        """What tells this move from others, on this tree or a later one."""
        return self.feeds[move].tobytes()

    def points(self, move: int) -> set[int]:
        """Where the move changes the tree."""
        if (replaced := self.replaced[move]) >= 0:
            return {replaced, self.tree.links[0][replaced]}
        return {np.flatnonzero(self.tree.dense @ self.feeds[move] == self.feeds[move].sum()).max(initial=-1)}

    def made(self, moves: list[int]) -> Tree:
        """The tree after these moves."""
        kept = ~np.isin(np.arange(len(self.tree.z_pu)), self.replaced[moves])
        return Tree.of(
            np.vstack([self.tree.dense[kept], self.feeds[moves]]), np.r_[self.tree.z_pu[kept], self.z_pu[moves]]
        )


def _candidates(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Branches near those of the tree: what each would feed, and the branch that it replaces or -1."""
    parts, hangs = tree.parts[0].toarray() > 0, tree.parts[1]
    branches, nodes = tree.feeds.shape
    # Row -1 is all that the source feeds, and nothing hangs from the -2 above it.
    feeds, above = np.vstack([parts[:branches], np.ones(nodes, dtype=bool)]), np.r_[tree.links[0], -2][hangs]
    one, sibling = _some(np.triu(hangs[:, None] == hangs, 1), PAIRS_PER_NODE * nodes)
    is_uncle = (above[:, None] == hangs) & (hangs[:, None] != np.arange(len(parts)))
    nephew, uncle = _some(is_uncle, PAIRS_PER_NODE * nodes)
    pairs, siblings, is_deep = parts[one] | parts[sibling], feeds[hangs] & ~parts, hangs >= 0
    moves: list[tuple[np.ndarray, np.ndarray | int]] = [
        # A node gets a service line, the feeder a trunk, or some parts at one point a line in common.
        (parts[branches:], -1),
        (feeds[-1:], -1),
        (siblings, -1),
        (pairs, -1),
        # A part crosses one branch, upwards or downwards.
        (siblings[is_deep], hangs[is_deep]),
        (pairs[one < branches], one[one < branches]),
        (pairs[sibling < branches], sibling[sibling < branches]),
        # Parts at the two ends of a branch change places.
        (parts[nephew] | parts[uncle], hangs[nephew]),
        (siblings[nephew] | parts[uncle], hangs[nephew]),
        (feeds[above[is_deep]] & ~parts[is_deep], hangs[is_deep]),
    ]
    new = np.vstack([rows for rows, _ in moves])
    replaced = np.concatenate([np.broadcast_to(branch, len(rows)) for rows, branch in moves])
    return new, replaced


def _some(is_pair: np.ndarray, most: int) -> np.ndarray:
    """The marked pairs, thinned evenly if there are too many."""
    pairs = np.argwhere(is_pair)
    return pairs[:: 1 + len(pairs) // most].T


def _gains(
    misfit: Misfit, fit: Fit, prior: Prior, feeds: np.ndarray, replaced: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each candidate takes off the cost once every impedance has followed, and its own impedance."""
    tree, count = fit.tree, len(feeds)
    size, swaps = 2 * len(tree.z_pu), np.flatnonzero(replaced >= 0)
    old, rx = replaced[swaps], np.array([tree.z_pu.real, tree.z_pu.imag])
    coupling = misfit.curvature(feeds, tree.dense).reshape(2, count, size)
    response = coupling @ fit.covariance.reshape(size, size)
    pull = (misfit.pull(feeds) - coupling @ rx.ravel()).T
    curvature = misfit.own_curvature(feeds) * (1 + RIDGE) - np.einsum("icb,jcb->cij", response, coupling)
    usual_z_pu = prior.usual(feeds)
    curvature += precision(np.where(replaced >= 0, np.r_[tree.z_pu, 0][replaced], usual_z_pu), usual_z_pu)
    # Holding the replaced branch at zero costs its worth, and leaves more for the candidate to explain.
    loss, old_rx = np.full(count, BRANCH_COST), rx.T[old, :, None]
    held = np.linalg.inv(fit.covariance[:, old, :, old])
    link = response.reshape(2, count, 2, size // 2)[:, swaps, :, old]
    loss[swaps] = (old_rx.mT @ held @ old_rx)[:, 0, 0]
    pull[swaps] += (link @ held @ old_rx)[:, :, 0]
    curvature[swaps] += link @ held @ link.mT
    new_rx = np.linalg.solve(curvature, pull[:, :, None])[:, :, 0]
    z_pu = new_rx @ [1, 1j]
    return np.where(is_forward(z_pu, usual_z_pu), (new_rx * pull).sum(axis=1) - loss, -loss), z_pu
