"""Join the three phases of a large feeder into one primary.

Voltages are most alike within a phase, so a first search finds the services, under a tree for each phase. No single
move leads from there to one tree, so all above the services is built afresh from the impedances that zones share.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from gridse.learn.start.graph.errors import Errors
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.prior import MOST_CUSTOMERS, Prior
from gridse.learn.start.graph.regions import Workbench
from gridse.learn.start.graph.search import search, zones
from gridse.learn.start.graph.start import first_tree
from gridse.learn.start.graph.tree import Tree, least_in_rows, one_hot

# A service or its transformer has at least this share of the impedance that is usual for a branch to a single node.
# The primary's branches have about a hundredth.
SERVICE_SHARE = 0.15
# With 30 to 100 zones, the trees of EPRI's ckt5 and of IEEE 8500 grow truer; with more, the regression is too noisy.
ZONES = 100
# Shrinks the shared impedances that the history leaves open, as a share of each one's own curvature.
SHRINKAGE = 1e-3
# The regression only orders the zones, so it need not be exact.
TOLERANCE, MOST_STEPS = 1e-6, 1000


def with_one_primary(history: History, tree: Tree, prior: Prior, movable: np.ndarray, least_noise: float) -> Tree:
    """The services of a tree, under a new primary."""
    is_top = (np.abs(tree.z_pu) > SERVICE_SHARE * abs(prior.octave_z_pu[0])) & (tree.sizes <= MOST_CUSTOMERS)
    highest = least_in_rows(tree.feeds[is_top].T, np.arange(is_top.sum()))
    is_service = tree.sizes <= np.append(tree.sizes[is_top], 0)[highest[tree.firsts]]
    errors = Errors.of(history, tree.some(is_service))
    bench = Workbench(replace(errors.without_factors(), tree=first_tree(errors, movable)), least_noise)
    groups = zones(bench.tree, one_hot(np.flatnonzero(movable), len(movable)), ZONES)
    trunk_z_pu = prior.usual(np.ones((1, len(movable))))[0]
    search(bench, prior, groups, lambda misfit: _nested(*_shared(misfit, trunk_z_pu / abs(trunk_z_pu))))
    return bench.tree


def _shared(misfit: Misfit, direction: complex) -> tuple[np.ndarray, np.ndarray]:
    """The impedance that each two zones share, fitted without any tree; and the weight that each deserves."""
    pull = np.tensordot([direction.real, direction.imag], misfit.pulls, 1)
    factors = misfit.along(direction)
    weights = np.sum([np.outer(meters.diagonal(), loads.diagonal()) for meters, loads in factors], axis=0)
    weights = np.maximum(weights + weights.T, SHRINKAGE * np.median(weights) + np.finfo(float).eps)

    def curved(flat: np.ndarray) -> np.ndarray:
        shared = flat.reshape(pull.shape)
        half = np.sum([meters @ shared @ loads for meters, loads in factors], axis=0)
        return (half + half.T + SHRINKAGE * weights * shared).ravel()

    normal, scaling = (LinearOperator((pull.size,) * 2, each) for each in (curved, lambda flat: flat / weights.ravel()))
    shared = cg(normal, (pull + pull.T).ravel(), rtol=TOLERANCE, maxiter=MOST_STEPS, M=scaling)[0]
    return shared.reshape(pull.shape), weights


def _nested(shared: np.ndarray, weights: np.ndarray) -> Tree:
    """Join the two subtrees that share the most, until one is left."""
    totals, weights, tops = shared * weights, weights.copy(), np.eye(len(shared), dtype=bool)
    feeds = [tops.copy()]
    np.fill_diagonal(totals, -np.inf)
    for _ in range(len(shared) - 1):
        one, other = np.unravel_index((totals / weights).argmax(), totals.shape)
        for sums in (totals, weights):
            sums[one] = sums[:, one] = sums[one] + sums[other]
        totals[other] = totals[:, other] = -np.inf
        tops[one] |= tops[other]
        feeds.append(tops[[one]])
    return Tree.of(np.vstack(feeds), np.zeros(2 * len(shared) - 1))
