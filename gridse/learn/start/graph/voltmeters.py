"""The readings of magnitudes or of angles, and the weights that their errors deserve."""

from dataclasses import dataclass

import numpy as np

# In pu or rad. With less noise than this, the capacitors and charging that trees leave out pass for junctions.
LEAST_NOISE = 2e-4
# The largest eigenvalue of pure noise (Marchenko and Pastur) gets this margin for heavy tails.
EDGE_MARGIN = 1.1
# Gaps start from a line between their neighbours in time, and each round shrinks that error by the share missing.
FILLING_ROUNDS = 3
# A meter that lacks this much more than the usual one would make a pattern of its gaps. It is regressed on the others',
# with at least so many readings for each.
THIN_SHARE, LEAST_PER_PATTERN = 0.1, 20


@dataclass(frozen=True)
class Voltmeters:
    """The meters of one phase that read one quantity, ln|V| or the angle."""

    columns: np.ndarray
    values: np.ndarray
    """Without gaps, shape (meters, snapshots)."""
    std: np.ndarray
    """As stated. Only the ratios between meters are trusted."""
    zones: np.ndarray
    """A number that the meters share between which no tap moves."""

    @classmethod
    def read(cls, values: np.ndarray, variance: np.ndarray, on_phase: np.ndarray) -> "Voltmeters":
        """From (snapshots, meters) readings. A gap gets what the other meters say of it."""
        columns = np.flatnonzero(on_phase & (np.isfinite(values).sum(axis=0) >= 2))
        values = np.ascontiguousarray(values.T[columns])
        gaps, times = ~np.isfinite(values), np.arange(values.shape[1])
        std = np.sqrt(np.fmax(variance[columns], LEAST_NOISE**2) / (1 - gaps.mean(axis=1)))
        for row, gap in zip(values, gaps, strict=True):
            row[gap] = np.interp(times[gap], times[~gap], row[~gap])
        if not gaps.any():
            return cls(columns, values, std, np.zeros(len(columns), dtype=int))
        is_thin = gaps.mean(axis=1) > np.median(gaps.mean(axis=1)) + THIN_SHARE
        for _ in range(FILLING_ROUNDS):
            mean = values.mean(axis=1, keepdims=True)
            scaled = (values - mean) / std[:, None] * ~is_thin[:, None]
            patterns = strong_patterns(scaled @ scaled.T, len(times))[0]
            np.copyto(values, (std[:, None] * patterns) @ (scores := patterns.T @ scaled) + mean, where=gaps)
        basis = np.vstack([np.ones(len(times)), scores]).T
        for meter in np.flatnonzero(is_thin).tolist():
            gap = gaps[meter]
            few = basis[:, np.r_[0, -min(len(scores), int((~gap).sum()) // LEAST_PER_PATTERN) : 0]]
            values[meter, gap] = few[gap] @ np.linalg.lstsq(few[~gap], values[meter, ~gap])[0]
        return cls(columns, values, std, np.zeros(len(columns), dtype=int))

    def patterns(self, products: np.ndarray, *, by_zone: bool = False) -> tuple[np.ndarray, np.ndarray, float]:
        """`strong_patterns` of sums of products over time, in units of the noise.

        They are without what all meters share, or those of each zone.
        """
        scaled, common = products / np.outer(self.std, self.std), self._common(self.zones * by_zone)
        scaled -= common @ (common.T @ scaled)
        return strong_patterns(scaled - scaled @ common @ common.T, self.values.shape[1])

    def weights(self, error_products: np.ndarray, least_noise: float) -> np.ndarray:
        """The inverse covariance of errors with these sums of products.

        What a zone's meters share is the wandering of a source or a tap, and gets no weight. Other patterns that stand
        out of the noise, as unmetered loads leave them, get little.
        """
        if len(self.columns) < 2:
            return np.zeros_like(error_products)
        patterns, variances, noise = self.patterns(error_products, by_zone=True)
        noise, common = max(noise, (least_noise / np.median(self.std)) ** 2), self._common(self.zones)
        weights = np.eye(len(self.columns)) - common @ common.T
        weights -= patterns * np.maximum(1 - noise / variances, 0) @ patterns.T
        return weights / np.outer(self.std, self.std) / noise

    def _common(self, zones: np.ndarray) -> np.ndarray:
        """The unit pattern of a change that each zone's meters share, in units of their noise."""
        patterns = (zones[:, None] == np.unique(zones)) / self.std[:, None]
        return patterns / np.linalg.norm(patterns, axis=0)


def strong_patterns(products: np.ndarray, snapshots: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The eigenvectors that stand out of even noise, their variances, and the noise's."""
    variances, patterns = np.linalg.eigh(products / snapshots)
    meters = len(variances)
    edge = EDGE_MARGIN * (1 + np.sqrt(meters / snapshots)) ** 2
    # At least half of the directions that the history spans are taken for noise, and one is the common one.
    weak, fewest = meters, meters - min(meters - 1, snapshots) // 2
    while True:
        noise = max(variances[:weak].sum() / max(weak - 1, 1), np.finfo(float).eps)
        if weak <= fewest or variances[weak - 1] <= edge * noise:
            return patterns[:, weak:], variances[weak:], float(noise)
        weak -= 1
