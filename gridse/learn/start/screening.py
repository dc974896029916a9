"""What can be said of a history's readings before there is a model."""

import numpy as np

# A direction whose variance is over this many times the noise's loses too little to that noise to matter.
NOISY_BELOW = 50.0
# A column's central range is known well enough from so many snapshots.
SAMPLE_SNAPSHOTS = 4000


def wild(values: np.ndarray, is_skewed: np.ndarray) -> np.ndarray:
    """Whether each reading is far beyond its column's central range."""
    sample = np.sort(values[:: 1 + len(values) // SAMPLE_SNAPSHOTS].T.copy())
    last = np.maximum(np.isfinite(sample).sum(axis=1) - 1, 0)
    low, high = (_between(sample, share * last) for share in (0.03, 0.97))
    room = np.where(is_skewed, 3, 1) * (high - low) + 1e-3 * np.abs(high)
    return (values < low - room) | (values > high + room)


def _between(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each row's value at a fractional place."""
    before, after = (rows[np.arange(len(rows)), whole(places).astype(int)] for whole in (np.floor, np.ceil))
    return before + (after - before) * (places % 1)


def explored(loads_mva: np.ndarray, noise_variance: np.ndarray) -> np.ndarray:
    """Some columns of P and Q, less their variation in directions where it is mostly meter noise.

    Noise moves no voltage, so a fit would confidently find no impedance there. Without it, the prior stays in charge.
    """
    snapshots, count = loads_mva.shape
    std = np.maximum(np.sqrt(noise_variance), 1e-12)
    scaled = (loads_mva - loads_mva.mean(axis=0)) / std
    # Either way gives the same, and this one is the smaller.
    tall = scaled if snapshots > count else scaled.T
    variances, vectors = np.linalg.eigh(tall.T @ tall / snapshots)
    vectors = vectors[:, variances < NOISY_BELOW]
    variances = variances[variances < NOISY_BELOW]
    edge = 1.2 * (1 + np.sqrt(count / snapshots)) ** 2
    noise = (tall @ vectors / np.where(variances < edge, 1, variances)) @ vectors.T
    return loads_mva - (noise if tall is scaled else noise.T) * std
