"""A history, reduced to the sums of products that a tree's misfit needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gridse.threads import in_threads, summed
from gridse.training.topology.misfit import Misfit
from gridse.training.topology.tree import Tree
from gridse.training.topology.voltmeters import LEAST_NOISE, Voltmeters

# Snapshots at a time: enough for fast matrix products, and some tens of megabytes on a thousand nodes.
BATCH = 900
# A fitted tree leaves mean errors of up to about twice the variance that noise alone would.
MEAN_ALLOWANCE = 2.0


@dataclass(frozen=True)
class Errors:
    """The drops that some voltmeters read, less a tree's. Products are sums over time, about the means."""

    products: np.ndarray
    load_products: np.ndarray
    mean: np.ndarray


@dataclass(frozen=True)
class History:
    """The readings, and what is so far believed of the sources."""

    voltmeters: tuple[Voltmeters, Voltmeters]
    """Of ln|V| and of angles."""
    s_mva: np.ndarray
    """Shape (snapshots, nodes)."""
    loads: np.ndarray
    """The nodes, other than sources, that take or give power."""
    source_vm_pu: np.ndarray
    """Shape (sources, snapshots)."""
    supply: np.ndarray
    """Which source feeds each node."""

    @classmethod
    def of(cls, voltmeters: tuple[Voltmeters, Voltmeters], s_mva: np.ndarray, sources: np.ndarray) -> "History":
        """With the first source feeding every load, and sources without a voltmeter at 1 pu."""
        read = dict(zip(voltmeters[0].nodes, voltmeters[0].values, strict=True))
        source_vm_pu = np.exp([read.get(source, np.zeros(len(s_mva))) for source in sources])
        supply = np.zeros(s_mva.shape[1], dtype=int)
        supply[sources] = np.arange(len(sources))
        return cls(voltmeters, s_mva, np.setdiff1d(np.flatnonzero(s_mva.any(axis=0)), sources), source_vm_pu, supply)

    def power_flows(self, tree: Tree) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """`Tree.power_flow` for one batch of snapshots after another."""
        return in_threads(partial(self._power_flow, tree), self._batches)

    @property
    def _batches(self) -> list[slice]:
        return [slice(start, start + BATCH) for start in range(0, len(self.s_mva), BATCH)]

    def _power_flow(self, tree: Tree, batch: slice) -> tuple[slice, np.ndarray, np.ndarray]:
        return batch, *tree.power_flow(self.s_mva[batch].T, self.source_vm_pu[self.supply, batch])

    def sums(self, tree: Tree) -> "Sums":
        """The history as seen from a tree."""
        snapshots = len(self.s_mva)

        def products_of(batch: slice) -> list[np.ndarray]:
            _, admittance, drop = self._power_flow(tree, batch)
            # A last regressor of ones makes the same products give the means.
            pq = np.vstack([admittance.real[self.loads], -admittance.imag[self.loads], np.ones(drop.shape[1])])
            kinds = zip(self.voltmeters, (drop.real, drop.imag), strict=True)
            misses = [-meters.values[:, batch] - predicted[meters.nodes] for meters, predicted in kinds]
            return [pq @ pq.T, *(miss @ miss.T for miss in misses), *(miss @ pq.T for miss in misses)]

        loads, *others = summed(in_threads(products_of, self._batches))
        own, cross = others[:2], others[2:]

        def centred(products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return products - np.outer(rows, columns) / snapshots

        total = loads[-1, :-1]
        errors = [
            Errors(centred(o, c[:, -1], c[:, -1]), centred(c[:, :-1], c[:, -1], total), c[:, -1] / snapshots)
            for o, c in zip(own, cross, strict=True)
        ]
        return Sums(self, tree, centred(loads[:-1, :-1], total, total), total / snapshots, errors)


@dataclass(frozen=True)
class Sums:
    """A history as seen from one tree. They serve for any tree with about the same losses and voltages."""

    history: History
    tree: Tree
    load_products: np.ndarray
    """Of P and then Q, each over |V|^2."""
    load_mean: np.ndarray
    errors: list[Errors]
    """Of magnitudes and of angles."""

    def misfit(self, least_noise: float = LEAST_NOISE) -> Misfit:
        """The misfit of any tree, weighted by the errors that this one leaves."""
        (snapshots, nodes), loads = self.history.s_mva.shape, self.history.loads
        is_fitted, kinds = bool(self.tree.z_pu.any()), list(zip(self.history.voltmeters, self.errors, strict=True))
        weights = [
            meters.weights(errors.products if is_fitted else self._beyond_loads(errors), least_noise)
            for meters, errors in kinds
        ]
        # The means say much of the impedances, unless ratios, capacitors or the meters' gains have shifted them.
        shift = snapshots * sum(e.mean @ weight @ e.mean for e, weight in zip(self.errors, weights, strict=True))
        shift /= MEAN_ALLOWANCE * sum(map(len, weights))
        mean_weight = is_fitted * snapshots / max(shift, 1) ** 2
        load_products = self.load_products + mean_weight * np.outer(self.load_mean, self.load_mean)

        products, pulls = np.zeros((6, nodes, nodes)), np.zeros((2, nodes, nodes))
        for index, block in enumerate(block for half in np.vsplit(load_products, 2) for block in np.hsplit(half, 2)):
            products[2 + index][np.ix_(loads, loads)] = block
        shared_z_pu = self.tree.shared_z_pu()[:, loads]
        for is_angle, (meters, errors) in enumerate(kinds):
            r, x = shared_z_pu.real[meters.nodes], shared_z_pu.imag[meters.nodes]
            drops = np.hstack([x, -r] if is_angle else [r, x]) @ load_products
            drops += errors.load_products + mean_weight * np.outer(errors.mean, self.load_mean)
            with_p, with_q = np.hsplit(weights[is_angle] @ drops, 2)
            products[is_angle][np.ix_(meters.nodes, meters.nodes)] = weights[is_angle]
            pulls[:, meters.nodes[:, None], loads] += (-with_q, with_p) if is_angle else (with_p, with_q)
        return Misfit(products, pulls)

    def slopes(self, errors: Errors) -> np.ndarray:
        """Of the errors on P and Q, without any network; shrunk as far as the history is short."""
        variation = self.load_products.diagonal() + np.finfo(float).eps
        ridge = np.diag(variation * (len(variation) / len(self.history.s_mva)) ** 2 / 10)
        return np.linalg.solve(self.load_products + ridge, errors.load_products.T).T

    def _beyond_loads(self, errors: Errors) -> np.ndarray:
        """What no tree could explain. A bare tree leaves the drops themselves, which are no disturbance."""
        return errors.products - self.slopes(errors) @ errors.load_products.T
