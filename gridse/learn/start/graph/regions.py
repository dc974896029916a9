"""Cut a part of a feeder out for the search, and put it back.

Only the part gets matrices over its nodes. The whole feeder keeps its series, so its cost grows with its size alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridse.learn.start.graph.errors import Errors, Misses
from gridse.learn.start.graph.misfit import Misfit, drop_slopes
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import Weights

# A fitted tree leaves mean errors of up to about twice the variance that noise alone would.
MEAN_ALLOWANCE = 2.0
# Holds still an impedance that no weight sees, which the series' rounding errors would move: some tens of those errors.
DAMPING = 3e-6


@dataclass(frozen=True)
class Readout:
    """The errors of one kind of voltmeter, which follow the tree as it changes. The means are a last snapshot."""

    kind: Misses
    nodes: np.ndarray
    weights: Weights
    errors: np.ndarray
    scores: np.ndarray
    """The weights' columns times the errors."""


class Workbench:
    """A tree that is rebuilt a region at a time, with the weights of the errors that it first left."""

    def __init__(self, errors: Errors, least_noise: float) -> None:
        history, wiring = errors.history, errors.history.wiring
        self.tree = errors.tree
        is_fitted = bool(self.tree.z_pu.any())
        # A bare tree leaves the drops themselves, which are no disturbance.
        weights = [
            kind.meters.weights(kind.series if is_fitted else history.load_span.beyond(kind.series), least_noise)
            for kind in errors.kinds
        ]
        # The means say much of the impedances, unless ratios, capacitors or the meters' gains have shifted them.
        snapshots = errors.loads.shape[1]
        pairs = list(zip(errors.kinds, weights, strict=True))
        shift = sum(weight.products(kind.mean[None, :, None]).item() for kind, weight in pairs)
        shift *= snapshots / (MEAN_ALLOWANCE * sum(len(kind.mean) for kind in errors.kinds))
        mean_scale = is_fitted * np.sqrt(snapshots) / max(shift, 1)

        def with_mean(series: np.ndarray, mean: np.ndarray) -> np.ndarray:
            return np.hstack([series, mean_scale * mean[:, None]], dtype=np.float32)

        self.loads = with_mean(errors.loads, errors.load_mean)
        self.seen = [wiring.seen_from(phase, history.loads) for phase in range(wiring.meters.shape[1])]
        self.readouts = []
        for kind, weight in pairs:
            series = with_mean(kind.series, kind.mean)
            scores = weight.columns.T.astype(np.float32) @ series
            self.readouts.append(Readout(kind, wiring.nodes[kind.meters.columns], weight, series, scores))


class Region:
    """Some groups of nodes, each taken as one node. Branches that feed less than a group, or anything else, stay."""

    def __init__(self, bench: Workbench, groups: sparse.csr_array) -> None:
        self._bench = bench
        self._groups = groups
        count = groups.shape[0]
        held = held_groups(bench.tree, groups)
        self._is_free = held @ groups.sum(axis=1) == bench.tree.sizes
        self.tree = Tree.of(held[self._is_free], bench.tree.z_pu[self._is_free])
        both = sparse.block_diag([groups, groups], format="csr")
        self._loads = [(both @ seen).astype(np.float32) @ bench.loads for seen in bench.seen]
        products = np.zeros((6, len(self._loads), count, count))
        for phase, loads in enumerate(self._loads):
            exact = loads.astype(float)
            products[2:, phase] = (exact @ exact.T).reshape(2, count, 2, count).swapaxes(1, 2).reshape(4, count, count)
        pulls = np.zeros((2, count, count))
        for readout in bench.readouts:
            kind, weights = readout.kind, readout.weights
            members = groups[:, readout.nodes]
            columns = members @ weights.columns
            diagonal = (1 + DAMPING) * (members @ weights.diagonal)
            products[int(kind.is_angle), kind.phase] = np.diag(diagonal) - columns @ columns.T
            weighed = (members * weights.diagonal).astype(np.float32).tocsr() @ readout.errors
            weighed -= columns.astype(np.float32) @ readout.scores
            with_p, with_q = np.hsplit(weighed @ self._loads[kind.phase].T, 2)
            pulls += (-with_q, with_p) if kind.is_angle else (with_p, with_q)
        self.misfit = Misfit(products, pulls + Misfit(products, pulls).explained(self.tree))

    def replace(self, tree: Tree) -> None:
        """Put another tree over the groups in the place of theirs."""
        bench = self._bench
        change_pu = tree.shared_z_pu() - self.tree.shared_z_pu()
        for readout in bench.readouts:
            members = self._groups[:, readout.nodes]
            drops = drop_slopes(change_pu, readout.kind.is_angle).astype(np.float32) @ self._loads[readout.kind.phase]
            groups, meters = members.nonzero()
            readout.errors[meters] -= drops[groups]
            readout.scores[:] -= (members @ readout.weights.columns).T.astype(np.float32) @ drops
        bench.tree = bench.tree.some(~self._is_free).joined(tree.feeds @ self._groups, tree.z_pu)


def held_groups(tree: Tree, groups: sparse.csr_array) -> sparse.csr_array:
    """A one where a branch feeds the whole of a group."""
    held = (tree.feeds @ groups.T).tocsr()
    held.data = (held.data == groups.sum(axis=1)[held.indices]).astype(float)
    held.eliminate_zeros()
    return held
