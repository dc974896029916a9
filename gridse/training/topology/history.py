"""A history, reduced to the sums of products that a tree's misfit needs."""

from dataclasses import dataclass

import numpy as np

from gridse.training.topology.misfit import Misfit
from gridse.training.topology.tree import Tree
from gridse.training.topology.voltmeters import Voltmeters

# Snapshots at a time: enough for fast matrix products, and some tens of megabytes on a thousand nodes.
BATCH = 512


@dataclass(frozen=True)
class History:
    """What was read at the nodes of one source."""

    magnitudes: Voltmeters
    angles: Voltmeters
    s_mva: np.ndarray
    """Shape (nodes, snapshots)."""
    source_vm_pu: np.ndarray

    def sums(self, tree: Tree) -> "Sums":
        """The sums, with the losses and other curvature that this tree predicts taken out of the drops."""
        loads, snapshots = np.flatnonzero(self.s_mva.any(axis=1)), self.s_mva.shape[1]
        shared_z_pu, both = tree.shared_z_pu()[:, loads], (self.magnitudes, self.angles)
        load_products, load_sum = np.zeros((2 * len(loads),) * 2), np.zeros(2 * len(loads))
        totals = [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
        for start in range(0, snapshots, BATCH):
            batch = slice(start, start + BATCH)
            admittance, drop = tree.power_flow(self.s_mva[:, batch], self.source_vm_pu[batch])
            pq = np.vstack([admittance[loads].real, -admittance[loads].imag])
            load_products += pq @ pq.T
            load_sum += pq.sum(axis=1)
            for meters, part, total in zip(both, (drop.real, drop.imag), totals, strict=True):
                error = -meters.values[:, batch] - part[meters.nodes]
                total[0] += error @ error.T
                total[1] += error @ pq.T
                total[2] += error.sum(axis=1)
        load_mean = load_sum / snapshots
        errors = [
            Errors(
                meters, own - np.outer(total, total) / snapshots, cross - np.outer(total, load_mean), total / snapshots
            )
            for meters, (own, cross, total) in zip(both, totals, strict=True)
        ]
        return Sums(tree, loads, load_products - np.outer(load_sum, load_mean), load_mean, errors, snapshots)


@dataclass(frozen=True)
class Errors:
    """The drops that some meters read, less a tree's. Products are sums over time, about the means."""

    meters: Voltmeters
    products: np.ndarray
    load_products: np.ndarray
    mean: np.ndarray


@dataclass(frozen=True)
class Sums:
    """A history as seen from one tree. They serve for any tree whose drops are near that one's."""

    tree: Tree
    loads: np.ndarray
    load_products: np.ndarray
    """Of P and then Q, each over |V|^2."""
    load_mean: np.ndarray
    errors: list[Errors]
    """Of magnitudes and of angles."""
    snapshots: int

    def misfit(self, tree: Tree, *, patterned: bool = True) -> Misfit:
        """The misfit, weighted by the errors that this tree leaves."""
        nodes, count = tree.feeds.shape[1], len(self.loads)
        products, pulls = np.zeros((6, nodes, nodes)), np.zeros((2, nodes, nodes))
        chi, weights = 0.0, []
        changes = self._slopes(tree.shared_z_pu() - self.tree.shared_z_pu())
        for errors, change in zip(self.errors, changes, strict=True):
            moved = change @ (errors.load_products - change @ self.load_products / 2).T
            weights.append(errors.meters.weights(errors.products - moved - moved.T, patterned=patterned))
            offsets = errors.mean - change @ self.load_mean
            chi += self.snapshots * offsets @ weights[-1] @ offsets
        # The means say much of the impedances, unless ratios, capacitors or meters' gains have shifted them.
        meters = max(sum(len(errors.mean) for errors in self.errors), 1)
        mean_weight = self.snapshots / max(chi / meters / 2, 1) ** 2 * patterned
        load_products = self.load_products + mean_weight * np.outer(self.load_mean, self.load_mean)
        blocks = load_products.reshape(2, count, 2, count).swapaxes(1, 2).reshape(4, count, count)
        products[2:, self.loads[:, None], self.loads] = blocks
        for kind, (errors, slopes) in enumerate(zip(self.errors, self._slopes(self.tree.shared_z_pu()), strict=True)):
            rows = errors.meters.nodes[:, None]
            products[kind, rows, rows.T] = weights[kind]
            drops = errors.load_products + mean_weight * np.outer(errors.mean, self.load_mean) + slopes @ load_products
            with_p, with_q = np.hsplit(weights[kind] @ drops, 2)
            pulls[:, rows, self.loads] += (-with_q, with_p) if kind else (with_p, with_q)
        return Misfit(products, pulls)

    def _slopes(self, shared_z_pu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How the drops of magnitudes and of angles follow P and Q."""
        vm, va = (shared_z_pu[np.ix_(errors.meters.nodes, self.loads)] for errors in self.errors)
        return np.hstack([vm.real, vm.imag]), np.hstack([va.imag, -va.real])
