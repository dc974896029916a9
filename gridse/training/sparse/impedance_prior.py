"""What is believed of the impedances before the history has its say."""

from dataclasses import dataclass, replace

import numpy as np

# Of a Student-t: one line may be far more wrong than the rest.
TAIL_DEGREES = 5.0
# A given network's lengths are off by tens of percent, and its conductors' X/R by less. Both widths are then learned.
GIVEN_STDS, LEAST_GIVEN_STDS = (0.2, 0.1), (0.03, 0.015)
# A learned branch is about as long as the others, and its X/R is within a factor of two of theirs.
LEARNED_STDS, LEAST_LEARNED_STDS = (1.5, 0.3), (0.5, 0.1)


@dataclass(frozen=True)
class ImpedancePrior:
    """Each impedance is `centre + a along + b across`, where a changes its length and b its X/R."""

    centre_pu: np.ndarray
    along_pu: np.ndarray
    across_share: np.ndarray
    """`across` is at right angles to `along`, and this share of it."""
    stds: np.ndarray
    """The usual size of a and of b."""
    least_stds: np.ndarray
    weights: np.ndarray
    """The precision of each branch's a and b, over that which the usual sizes give; shape (2, branches)."""
    is_given: bool

    @classmethod
    def given(cls, z_pu: np.ndarray) -> "ImpedancePrior":
        """Around a network's own figures."""
        share = np.abs(np.sin(2 * np.angle(z_pu))) + 0.02
        return cls(z_pu, z_pu, share, np.array(GIVEN_STDS), np.array(LEAST_GIVEN_STDS), np.ones((2, len(z_pu))), True)

    @classmethod
    def learned(cls, z_pu: np.ndarray, x_over_r: float, least_pu: float) -> "ImpedancePrior":
        """Around a typical branch of a learned graph."""
        size_pu = max(float(np.median(np.abs(z_pu[z_pu != 0]))) if z_pu.any() else 0.0, least_pu)
        centre_pu = np.full(len(z_pu), size_pu * np.sign(1 + 1j * x_over_r))
        stds, least = np.array(LEARNED_STDS), np.array(LEAST_LEARNED_STDS)
        first = cls(centre_pu, centre_pu, np.ones(len(z_pu)), stds, least, np.ones((2, len(z_pu))), False)
        return first.updated(z_pu, np.zeros((len(z_pu), 2, 2)), learn_stds=False)

    @property
    def _axes(self) -> np.ndarray:
        """From r and x to a and b, shape (branches, 2, 2)."""
        rows = np.stack([1 / self.along_pu.conj(), 1j / self.along_pu.conj() / self.across_share], axis=1)
        return np.stack([rows.real, rows.imag], axis=2)

    def precision(self) -> np.ndarray:
        """Of each branch's r and x."""
        return self._axes.mT * (self.weights.T / np.square(self.stds))[:, None] @ self._axes

    def updated(self, z_pu: np.ndarray, covariance: np.ndarray, *, learn_stds: bool) -> "ImpedancePrior":
        """Given the fitted impedances: each one's weight under the heavy tails, and the widths by MacKay's rule."""
        # A learned branch's X/R is in doubt in proportion to its own length.
        lengths = np.hypot(np.abs(z_pu), np.sqrt(np.trace(covariance, axis1=1, axis2=2))) / np.abs(self.along_pu)
        prior = self if self.is_given else replace(self, across_share=lengths + 0.05)
        offset_pu, axes, stds = z_pu - self.centre_pu, prior._axes, self.stds[:, None]
        squares = np.square(np.matvec(axes, np.column_stack([offset_pu.real, offset_pu.imag]))).T
        unknown = np.vecdot(axes @ covariance, axes).T
        if learn_stds:
            # One imagined branch has the old width, so that a history which shows little leaves it there.
            shown = np.clip(1 - unknown * self.weights / stds**2, 0, 1).sum(axis=1, keepdims=True)
            stds = np.sqrt(((self.weights * squares).sum(axis=1, keepdims=True) + stds**2) / (shown + 1))
            stds = np.maximum(stds, self.least_stds[:, None])
        weights = (TAIL_DEGREES + 1) / (TAIL_DEGREES + (squares + unknown) / stds**2)
        return replace(prior, stds=stds[:, 0], weights=weights)
