"""A variance that a whole class of errors shares, and that the history then shows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

NEWTON_STEPS = 12


@dataclass(frozen=True)
class Classes:
    """Each error's variance is the sum of its classes' patterns, each times that class's factor, which starts at 1."""

    patterns: sparse.csr_array
    """Shape (classes, errors)."""
    spreads: np.ndarray
    """Of the logarithm of each factor, before the history is seen."""
    bounds: np.ndarray
    """Its least and its greatest value, shape (classes, 2)."""

    @classmethod
    def of(cls, *classes: tuple[np.ndarray, float, float, float]) -> "Classes":
        """From each class's pattern, its spread, and its bounds."""
        patterns, spreads, *bounds = zip(*classes, strict=True)
        rows = [sparse.csr_array(pattern.reshape(1, -1)) for pattern in patterns]
        return cls(sparse.vstack(rows, format="csr"), np.array(spreads), np.column_stack(bounds))

    def cost(self, factors: np.ndarray) -> float:
        """Of the factors' own prior."""
        return float(np.square(np.log(factors) / self.spreads).sum())

    def updated(
        self, factors: np.ndarray, squares: np.ndarray, information: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The factors at which the squared scores are as large as their information, and about what each gains.

        This is the rule of MacKay's "Bayesian Interpolation", with the factors' prior added.
        """
        seen, expected = factors * (self.patterns @ squares), factors * (self.patterns @ information)
        now, change = np.log(factors), np.log((seen + 1) / (expected + 1))
        for _ in range(NEWTON_STEPS):
            slope = expected - seen * np.exp(-change) + 2 * (now + change) / self.spreads**2
            change -= np.clip(slope / (seen * np.exp(-change) + 2 / self.spreads**2), -1, 1)
        # A variance too small to show costs in proportion to itself, which limits how far its prior can pull it up.
        is_over = expected > seen
        pull = -2 * now[is_over] / self.spreads[is_over] ** 2 / (expected - seen)[is_over]
        change[is_over] = np.minimum(change[is_over], np.log(np.maximum(pull, 1)))
        after = np.clip(factors * np.exp(change), *self.bounds.T)
        gain = seen * (1 - factors / after) - expected * np.log(after / factors)
        return after, np.maximum(gain + (now**2 - np.log(after) ** 2) / self.spreads**2, 0)
