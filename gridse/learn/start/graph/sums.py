"""A history, reduced to the sums of products that a tree's misfit needs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.misfit import Misfit
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import LEAST_NOISE, Voltmeters
from gridse.threads import in_threads, summed

# A fitted tree leaves mean errors of up to about twice the variance that noise alone would.
MEAN_ALLOWANCE = 2.0
# The daily curve, how unevenly customers follow it, and the sun.
COMMON_FACTORS = 3


@dataclass(frozen=True)
class Errors:
    """The drops that some voltmeters read, less a tree's. Products are sums over time, about the means."""

    products: np.ndarray
    load_products: np.ndarray
    mean: np.ndarray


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

    @classmethod
    def of(cls, history: History, tree: Tree) -> "Sums":
        """The history as seen from a tree."""
        snapshots, conductors = len(history.s_mva), history.wiring.conductors(tree)

        def products_of(batch: slice) -> list[np.ndarray]:
            _, admittance, drop = history.power_flow(conductors, batch)
            # A last regressor of ones makes the same products give the means.
            pq = np.vstack([admittance.real[history.loads], -admittance.imag[history.loads], np.ones(drop.shape[1])])
            misses = [
                -meters.values[:, batch] - predicted[meters.columns]
                for kinds in history.voltmeters
                for meters, predicted in zip(kinds, (drop.real, drop.imag), strict=True)
            ]
            return [pq @ pq.T, *(miss @ other.T for miss in misses for other in (miss, pq))]

        loads, *others = summed(in_threads(products_of, history.batches))

        def centred(products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return products - np.outer(rows, columns) / snapshots

        total = loads[-1, :-1]
        errors = [
            Errors(centred(o, c[:, -1], c[:, -1]), centred(c[:, :-1], c[:, -1], total), c[:, -1] / snapshots)
            for o, c in zip(others[::2], others[1::2], strict=True)
        ]
        by_phase = list(zip(errors[::2], errors[1::2], strict=True))
        return cls(history, tree, centred(loads[:-1, :-1], total, total), total / snapshots, by_phase)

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
            meters.weights(errors.products if is_fitted else self.beyond_loads(errors), least_noise)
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

    def without_factors(self) -> "Sums":
        """Without all that follows the loads' common factors.

        Those are so strong that a slight fault, as in a service's impedance or in the losses, outweighs a wrong tree.
        """
        p_products = self.load_products[: (count := len(self.history.loads)), :count]
        scale = 1 / np.sqrt(p_products.diagonal() + np.finfo(float).eps)
        variances, patterns = eigh(
            p_products * np.outer(scale, scale), subset_by_index=[max(count - COMMON_FACTORS, 0), count - 1]
        )
        factors = np.pad(scale[:, None] * patterns / np.sqrt(np.maximum(variances, 1)), ((0, count), (0, 0)))
        loads = self.load_products @ factors

        def rest(errors: Errors) -> Errors:
            shared = errors.load_products @ factors
            return Errors(errors.products - shared @ shared.T, errors.load_products - shared @ loads.T, errors.mean)

        errors = [(rest(magnitudes), rest(angles)) for magnitudes, angles in self.errors]
        return replace(self, load_products=self.load_products - loads @ loads.T, errors=errors)

    def slopes(self, errors: Errors) -> np.ndarray:
        """Of the errors on P and Q, without any network; shrunk as far as the history is short."""
        variation = self.load_products.diagonal() + np.finfo(float).eps
        ridge = np.diag(variation * (len(variation) / len(self.history.s_mva)) ** 2 / 10)
        return np.linalg.solve(self.load_products + ridge, errors.load_products.T).T

    def beyond_loads(self, errors: Errors) -> np.ndarray:
        """What no tree could explain. A bare tree leaves the drops themselves, which are no disturbance."""
        return errors.products - self.slopes(errors) @ errors.load_products.T


def drop_slopes(z_pu: np.ndarray, is_angle: bool) -> np.ndarray:
    """How the drops across some impedances follow P and then Q."""
    return np.hstack([z_pu.imag, -z_pu.real] if is_angle else [z_pu.real, z_pu.imag])
