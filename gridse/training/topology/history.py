"""A history, reduced to the sums of products that a tree's misfit needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from gridse.threads import in_threads, summed
from gridse.training.topology.misfit import Misfit
from gridse.training.topology.tree import Tree
from gridse.training.topology.voltmeters import LEAST_NOISE, Voltmeters
from gridse.training.topology.wiring import Wiring, power_flow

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
    """The readings, and what is so far believed of the sources and of the coupling."""

    wiring: Wiring
    voltmeters: list[tuple[Voltmeters, Voltmeters]]
    """For each phase, those of ln|V| and of angles."""
    s_mva: np.ndarray
    """Shape (snapshots, meters)."""
    loads: np.ndarray
    """The meters, other than the sources', that take or give power."""
    source_vm_pu: np.ndarray
    """Shape (sources, phases, snapshots)."""
    supply: np.ndarray
    """Which source feeds each node."""

    @classmethod
    def of(
        cls, wiring: Wiring, voltmeters: list[tuple[Voltmeters, Voltmeters]], s_mva: np.ndarray, sources: np.ndarray
    ) -> "History":
        """With the first source feeding every load, and sources without a voltmeter at 1 pu."""
        read = {meter: row for each, _ in voltmeters for meter, row in zip(each.columns, each.values, strict=True)}
        unread = np.zeros(len(s_mva))
        source_vm_pu = np.exp([[read.get(meter, unread) for meter in meters] for meters in wiring.meters[sources]])
        supply = np.zeros(len(wiring.meters), dtype=int)
        supply[sources] = np.arange(len(sources))
        loads = np.flatnonzero(s_mva.any(axis=0) & ~np.isin(wiring.nodes, sources))
        return cls(wiring, voltmeters, s_mva, loads, source_vm_pu, supply)

    @property
    def is_read(self) -> np.ndarray:
        """Whether each node reads a magnitude."""
        meters = np.concatenate([magnitudes.columns for magnitudes, _ in self.voltmeters])
        return np.isin(np.arange(len(self.supply)), self.wiring.nodes[meters])

    def power_flows(self, tree: Tree) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """`power_flow` for one batch of snapshots after another."""
        return in_threads(partial(self._power_flow, self.wiring.conductors(tree)), self._batches)

    @property
    def _batches(self) -> list[slice]:
        return [slice(start, start + BATCH) for start in range(0, len(self.s_mva), BATCH)]

    def _power_flow(
        self, conductors: tuple[Tree, sparse.csr_array], batch: slice
    ) -> tuple[slice, np.ndarray, np.ndarray]:
        source_vm_pu = self.source_vm_pu[self.supply[self.wiring.nodes], self.wiring.phases, batch]
        return batch, *power_flow(*conductors, self.s_mva[batch].T, source_vm_pu)

    def sums(self, tree: Tree) -> "Sums":
        """The history as seen from a tree."""
        snapshots, conductors = len(self.s_mva), self.wiring.conductors(tree)

        def products_of(batch: slice) -> list[np.ndarray]:
            _, admittance, drop = self._power_flow(conductors, batch)
            # A last regressor of ones makes the same products give the means.
            pq = np.vstack([admittance.real[self.loads], -admittance.imag[self.loads], np.ones(drop.shape[1])])
            misses = [
                -meters.values[:, batch] - predicted[meters.columns]
                for kinds in self.voltmeters
                for meters, predicted in zip(kinds, (drop.real, drop.imag), strict=True)
            ]
            return [pq @ pq.T, *(miss @ other.T for miss in misses for other in (miss, pq))]

        loads, *others = summed(in_threads(products_of, self._batches))

        def centred(products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return products - np.outer(rows, columns) / snapshots

        total = loads[-1, :-1]
        errors = [
            Errors(centred(o, c[:, -1], c[:, -1]), centred(c[:, :-1], c[:, -1], total), c[:, -1] / snapshots)
            for o, c in zip(others[::2], others[1::2], strict=True)
        ]
        by_phase = list(zip(errors[::2], errors[1::2], strict=True))
        return Sums(self, tree, centred(loads[:-1, :-1], total, total), total / snapshots, by_phase)


@dataclass(frozen=True)
class Sums:
    """A history as seen from one tree. They serve for any tree with about the same losses and voltages."""

    history: History
    tree: Tree
    load_products: np.ndarray
    """Of P and then Q, each over |V|^2."""
    load_mean: np.ndarray
    errors: list[tuple[Errors, Errors]]
    """For each phase, those of magnitudes and of angles."""

    def kinds(self) -> list[tuple[int, bool, Voltmeters, Errors]]:
        """The voltmeters of each phase, whether they read angles, and their errors."""
        return [
            (phase, bool(is_angle), meters, self.errors[phase][is_angle])
            for phase, kinds in enumerate(self.history.voltmeters)
            for is_angle, meters in enumerate(kinds)
            if len(meters.columns)
        ]

    def misfit(self, least_noise: float = LEAST_NOISE) -> Misfit:
        """The misfit of any tree, weighted by the errors that this one leaves."""
        history, wiring, snapshots = self.history, self.history.wiring, len(self.history.s_mva)
        is_fitted, kinds, (nodes, phases) = bool(self.tree.z_pu.any()), self.kinds(), wiring.meters.shape
        weights = [
            meters.weights(errors.products if is_fitted else self._beyond_loads(errors), least_noise)
            for _, _, meters, errors in kinds
        ]
        # The means say much of the impedances, unless ratios, capacitors or the meters' gains have shifted them.
        shifts = [e.mean @ weight @ e.mean for (*_, e), weight in zip(kinds, weights, strict=True)]
        shift = snapshots * np.sum(shifts) / (MEAN_ALLOWANCE * sum(map(len, weights)))
        mean_weight = is_fitted * snapshots / max(shift, 1) ** 2
        load_products = self.load_products + mean_weight * np.outer(self.load_mean, self.load_mean)

        products, pulls = np.zeros((6, phases, nodes, nodes)), np.zeros((2, nodes, nodes))
        shared_z_pu = self.tree.shared_z_pu()
        for (phase, is_angle, meters, errors), weight in zip(kinds, weights, strict=True):
            seen, read = wiring.seen_from(phase, history.loads, 1, wiring.mutual_share), wiring.nodes[meters.columns]
            seen_products = seen @ (seen @ load_products).T
            products[2:, phase] = [block for half in np.vsplit(seen_products, 2) for block in np.hsplit(half, 2)]
            drops = drop_slopes(shared_z_pu[read], is_angle) @ seen_products
            drops += (errors.load_products + mean_weight * np.outer(errors.mean, self.load_mean)) @ seen.T
            with_p, with_q = np.hsplit(weight @ drops, 2)
            products[int(is_angle), phase][np.ix_(read, read)] = weight
            pulls[:, read] += (-with_q, with_p) if is_angle else (with_p, with_q)
        return Misfit(products, pulls)

    def slopes(self, errors: Errors) -> np.ndarray:
        """Of the errors on P and Q, without any network; shrunk as far as the history is short."""
        variation = self.load_products.diagonal() + np.finfo(float).eps
        ridge = np.diag(variation * (len(variation) / len(self.history.s_mva)) ** 2 / 10)
        return np.linalg.solve(self.load_products + ridge, errors.load_products.T).T

    def _beyond_loads(self, errors: Errors) -> np.ndarray:
        """What no tree could explain. A bare tree leaves the drops themselves, which are no disturbance."""
        return errors.products - self.slopes(errors) @ errors.load_products.T


def drop_slopes(z_pu: np.ndarray, is_angle: bool) -> np.ndarray:
    """How the drops across some impedances follow P and then Q."""
    return np.hstack([z_pu.imag, -z_pu.real] if is_angle else [z_pu.real, z_pu.imag])
