"""The impedances of one line's conductors are alike: each follows another of its bundle, by a known share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gridse.network.grid import Grid

# How far an impedance strays from its share of its leader's, as a part of the line's own; for a self impedance, for a
# bundle's first mutual one, and for its other mutual ones. They are about those of IEEE's test feeders, and are then
# learned, down to the second figures.
LEARNED_STDS, LEAST_LEARNED_STDS = (0.03, 0.15, 0.06), (0.003, 0.01, 0.003)
# Beyond this, the conductors would only be fitting a fault of the graph.
MOST_LEARNED_STD = 0.3
# A given line keeps its geometry. This is as good as none, and keeps the prior's matrix well conditioned.
GIVEN_STD = 3e-4


@dataclass(frozen=True)
class Likeness:
    """Indices are among `Grid.impedances_pu`."""

    followers: np.ndarray
    leaders: np.ndarray
    lines: np.ndarray
    """The first conductor of each follower's bundle. Its own prior is that of a line."""
    kinds: np.ndarray
    shares: np.ndarray
    """Of the leader's r and x, shape (2, followers)."""
    stds: np.ndarray
    sizes_pu: np.ndarray
    mutual_share: tuple[float, float] | None
    """The usual mutual r and x over the self r and x. None if the grid is a given one, whose own shares hold."""

    @classmethod
    def of(cls, grid: Grid, lines: np.ndarray, mutual_share: tuple[float, float] | None = None) -> "Likeness":
        """`lines` are the first conductors of the bundles that are fitted."""
        coupling, z_pu, count = grid.coupling, grid.impedances_pu, len(grid.labels)
        bundles = np.append(coupling.bundles, coupling.bundles[coupling.mutuals[:, 0]])
        first = np.full(bundles.max(initial=0) + 1, -1)
        first[bundles[lines]] = lines
        followers = np.setdiff1d(np.flatnonzero(first[bundles] >= 0), lines)
        own, is_mutual = first[bundles[followers]], followers >= count
        first[bundles[followers[is_mutual]][::-1]] = followers[is_mutual][::-1]
        kinds = is_mutual * (1 + (first[bundles[followers]] != followers))
        if mutual_share is None:
            parts = np.array([z_pu.real, z_pu.imag])
            shares = np.divide(
                parts[:, followers], parts[:, own], out=np.zeros((2, len(own))), where=parts[:, own] != 0
            )
            return cls(followers, own, own, kinds, shares, np.full(3, GIVEN_STD), np.abs(z_pu[own]), None)
        leaders, shares = (
            np.where(kinds == 2, first[bundles[followers]], own),
            np.where(kinds == 1, np.c_[list(mutual_share)], 1),
        )
        found = cls(followers, leaders, own, kinds, shares, np.array(LEARNED_STDS), np.ones(len(own)), mutual_share)
        return replace(found, sizes_pu=found._sizes_pu(z_pu, np.zeros(len(z_pu))))

    def offsets(self, fitted: np.ndarray) -> sparse.csr_array:
        """From the r and then the x of the `fitted` impedances to how far each follower's r, then x, strays."""
        place = dict(zip(fitted.tolist(), range(len(fitted)), strict=True))
        eye = sparse.eye_array(len(fitted), format="csr")
        own, leading = (eye[[place[one] for one in some.tolist()]] for some in (self.followers, self.leaders))
        return sparse.block_diag([own - leading * shares[:, None] for shares in self.shares], format="csr")

    @property
    def variances(self) -> np.ndarray:
        """Of those offsets."""
        return np.tile(np.square(self.stds[self.kinds] * self.sizes_pu), 2)

    def updated(self, fitted: np.ndarray, z_pu: np.ndarray, covariance: np.ndarray, *, learn_stds: bool) -> "Likeness":
        """Given all impedances, and the covariance of the `fitted` ones. The widths follow MacKay's rule."""
        if self.mutual_share is None or not len(self.followers):
            return self
        offsets, variance, stds = self.offsets(fitted), np.zeros(len(z_pu)), self.stds
        variance[fitted] = covariance.diagonal().reshape(2, -1).sum(axis=0)
        if learn_stds:
            kinds, squares = (
                np.tile(self.kinds, 2),
                np.square(offsets @ np.append(z_pu[fitted].real, z_pu[fitted].imag)),
            )
            shown = np.clip(1 - offsets.multiply(offsets @ covariance).sum(axis=1) / self.variances, 0, 1)
            stds = stds * np.sqrt(
                (np.bincount(kinds, squares / self.variances, 3) + 1) / (np.bincount(kinds, shown, 3) + 1)
            )
        return replace(
            self, stds=np.clip(stds, LEAST_LEARNED_STDS, MOST_LEARNED_STD), sizes_pu=self._sizes_pu(z_pu, variance)
        )

    def _sizes_pu(self, z_pu: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """A line of no known length may still be a short one."""
        sizes_pu = np.sqrt(np.square(np.abs(z_pu)) + variance)[self.lines]
        return sizes_pu + 0.05 * (np.median(sizes_pu[sizes_pu > 0]) if sizes_pu.any() else 1e-6)


def first_conductors(grid: Grid, branches: np.ndarray) -> np.ndarray:
    """Of each bundle among some branches."""
    return np.sort(branches[np.unique(grid.coupling.bundles[branches], return_index=True)[1]])
