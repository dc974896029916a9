"""The readings of magnitudes or of angles, and the weights that their errors deserve."""

from dataclasses import dataclass

import numpy as np

from gridse.learn.start.patterns import Patterns, fill_gaps, unit, without

# In pu or rad. With less noise than this, the capacitors and charging that trees leave out pass for junctions.
LEAST_NOISE = 2e-4
# A pattern is fitted to the noise too, so the errors that it came from seem to lie wholly within it, and a tree would
# mend only T / (T + meters) of a fault in a pass of T snapshots. With this many times the weight, it mends most.
UNLOCKING = 5.0


@dataclass(frozen=True)
class Weights:
    """An inverse covariance, as a diagonal less the product of a few columns with themselves."""

    diagonal: np.ndarray
    columns: np.ndarray

    def products(self, rows: np.ndarray) -> np.ndarray:
        """The weighted products of some arrays that are shaped (meters, snapshots), each with each."""
        scores = (self.columns.T.astype(rows.dtype) @ rows).reshape(len(rows), -1).astype(float)
        scaled = (np.sqrt(self.diagonal)[:, None] * rows).reshape(len(rows), -1)
        return scaled @ scaled.T - scores @ scores.T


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
        counts = np.isfinite(values).sum(axis=0)
        columns = np.flatnonzero(on_phase & (counts >= 2))
        std = np.sqrt(np.fmax(variance[columns], LEAST_NOISE**2) * len(values) / counts[columns])
        values = values.astype(np.float32).T[columns]
        fill_gaps(values, std)
        return cls(columns, values, std, np.zeros(len(columns), dtype=int))

    def patterns(self, errors: np.ndarray, *, by_zone: bool = False) -> Patterns:
        """Of some series in units of the noise, without what all meters share, or those of each zone."""
        common = self._common(self.zones * by_zone).astype(errors.dtype)
        return Patterns.of(without(common, errors / self.std[:, None].astype(errors.dtype)))

    def swings(self, errors: np.ndarray, power: float = 0.5) -> np.ndarray:
        """Each meter's part in the strong patterns of some series. They count by this power of their variance."""
        patterns = self.patterns(errors)
        return self.std[:, None] * patterns.vectors * patterns.excess_variances**power

    def weights(self, errors: np.ndarray, least_noise: float) -> Weights:
        """The inverse covariance of these errors.

        What a zone's meters share is the wandering of a source or a tap, and gets no weight. Other patterns that stand
        out of the noise, as unmetered loads leave them, get little.
        """
        if len(self.columns) < 2:
            return Weights(np.zeros_like(self.std), np.zeros((len(self.std), 0)))
        patterns = self.patterns(errors, by_zone=True)
        noise = max(patterns.noise_variance, (least_noise / np.median(self.std)) ** 2)
        common = self._common(self.zones)
        shares = noise / patterns.variances * (1 + UNLOCKING * errors.shape[0] / errors.shape[1])
        is_strong = shares < 1
        # In double precision, the columns must be orthonormal again for the weights to stay positive.
        vectors = np.linalg.qr(without(common, patterns.vectors[:, is_strong]))[0]
        columns = np.hstack([common, vectors * np.sqrt(1 - shares[is_strong])])
        diagonal = 1 / (noise * self.std**2)
        return Weights(diagonal, np.sqrt(diagonal)[:, None] * columns)

    def _common(self, zones: np.ndarray) -> np.ndarray:
        """The unit pattern of a change that each zone's meters share, in units of their noise."""
        return unit((zones[:, None] == np.unique(zones)) / self.std[:, None])
