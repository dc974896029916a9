"""Fit the loads' prior to a history with gaps and gross errors."""

from dataclasses import dataclass

import numpy as np

from gridse.model.loads import FACTORS, LoadPrior

# A load that the history never saw vary is still taken to vary by this share of its size.
LEAST_OWN_SHARE = 0.02
# Of a load without a Q meter: a power factor of 0.94, give or take half of that Q.
USUAL_Q_OVER_P, Q_SPREAD = 0.35, 0.5
# A load's own variation in P and Q, where no meter shows it: about that of the smart meters in SimBench.
OWN_SHARE = 0.35
# A factor takes up one snapshot, and the others must be left to show the loads' own variation.
SNAPSHOTS_A_FACTOR = 6
# No real load strays this many deviations from what the other loads imply, nor does noise by chance.
WILD_SIGMAS = 7.0
ROUNDS, FACTOR_ROUNDS, POWER_ROUNDS = 3, 40, 10
# Snapshots times loads at a time, so that the forecast's arrays stay in the cache.
CHUNK_CELLS = 20_000


@dataclass(frozen=True)
class FittedLoads:
    """The prior, and what it says of the history. Arrays begin (snapshots, loads, P and Q)."""

    prior: LoadPrior
    filled_mva: np.ndarray
    factors: np.ndarray
    is_wild: np.ndarray


def fit_loads(buses: np.ndarray, read_mva: np.ndarray, *, screen: bool) -> FittedLoads:
    """Fit and fill in turn. With `screen`, readings far from what the others imply count as gaps."""
    is_read, is_wild = ~np.isnan(read_mva).all(axis=0), np.zeros(read_mva.shape, dtype=bool)
    mean_mva = np.nansum(read_mva, axis=0) / np.maximum((~np.isnan(read_mva)).sum(axis=0), 1)
    filled_mva = np.where(np.isnan(read_mva), mean_mva, read_mva)
    gap_covariance = (
        np.eye(2) * (np.nan_to_num(read_mva - mean_mva).var(axis=0) * np.isnan(read_mva).mean(axis=0))[..., None]
    )
    for _ in range(ROUNDS):
        # A part that is never read follows the other, by the usual power factor.
        for part, ratio in enumerate((1 / USUAL_Q_OVER_P, USUAL_Q_OVER_P)):
            unread = ~is_read[:, part]
            filled_mva[:, unread, part] = ratio * filled_mva[:, unread, 1 - part]
            gap_covariance[unread, part] = gap_covariance[unread, :, part] = 0
            gap_covariance[unread, part, part] = Q_SPREAD**2 * np.square(filled_mva[:, unread, part]).mean(axis=0)
        prior = factor_analysis(buses, filled_mva, gap_covariance)
        was_complete = not (is_wild.any() or np.isnan(read_mva[:, is_read]).any())
        gap_covariance, factors = np.zeros_like(gap_covariance), np.empty((len(read_mva), FACTORS))
        is_kept, weight = ~(np.isnan(read_mva) | is_wild), 1e8 / np.square(prior.size_mva[:, None])
        is_whole = is_kept.all(axis=(1, 2))
        for rows in _chunks(is_whole, len(buses)) + _chunks(~is_whole, len(buses)):
            # Snapshots without a gap share their weights, and have nothing to fill.
            forecast = prior.forecast(read_mva[rows], is_kept[rows[:1] if is_whole[rows[0]] else rows] * weight)
            factors[rows] = forecast.factors
            if not is_whole[rows[0]]:
                filled_mva[rows] = forecast.mean_mva
                gap_covariance += forecast.covariance.sum(axis=0) / len(read_mva)
            if screen:
                is_wild[rows] |= np.square(forecast.surprise_mva) > WILD_SIGMAS**2 * forecast.surprise_variance
        if was_complete and not is_wild.any():
            break
    return FittedLoads(prior, filled_mva, factors, is_wild)


def _chunks(is_chosen: np.ndarray, loads: int) -> list[np.ndarray]:
    rows, size = np.flatnonzero(is_chosen), 1 + CHUNK_CELLS // loads
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def factor_analysis(buses: np.ndarray, filled_mva: np.ndarray, gap_covariance: np.ndarray) -> LoadPrior:
    """By expectation-maximisation, with a 2 x 2 block of its own for each load. The largest factor comes first."""
    count, loads = filled_mva.shape[:2]
    mean_mva, size_mva = filled_mva.mean(axis=0), np.sqrt(np.square(filled_mva).mean(axis=0).sum(axis=1))
    size_mva = np.maximum(size_mva, 0.05 * size_mva.mean() + 1e-9)
    scaled = ((filled_mva - mean_mva) / size_mva[:, None]).reshape(count, -1)
    added = gap_covariance / np.square(size_mva)[:, None, None] + LEAST_OWN_SHARE**2 * np.eye(2)
    blocks = np.einsum("tlp,tlq->lpq", *[scaled.reshape(count, loads, 2)] * 2) / count + added
    gram = scaled.T @ scaled if 2 * loads < count else None
    # Reading the history is all the work of a product with it, and single precision halves that.
    rounded = scaled.astype(np.float32)

    def spread(columns: np.ndarray) -> np.ndarray:
        """The covariance times these. That of many loads is far larger than their history, and is never formed."""
        shared = ((rounded @ columns.astype(np.float32)).T @ rounded).T if gram is None else gram @ columns
        return shared / count + (added @ columns.reshape(loads, 2, -1)).reshape(columns.shape)

    # Few loads or few snapshots cannot show many factors.
    used = max(1, min(FACTORS, loads // 2, count // SNAPSHOTS_A_FACTOR))
    vectors = np.random.default_rng(0).standard_normal((2 * loads, min(2 * loads, 4 * used)))
    for _ in range(POWER_ROUNDS):
        vectors = np.linalg.qr(spread(vectors))[0]
    values, turn = np.linalg.eigh(vectors.T @ spread(vectors))
    loadings, own = (vectors @ turn[:, -used:] * np.sqrt(values[-used:] / 2)).reshape(loads, 2, used), blocks
    for _ in range(FACTOR_ROUNDS * (loads > 1)):
        weighed = np.linalg.solve(own, loadings).reshape(-1, used)
        unknown = np.linalg.inv(np.eye(used) + weighed.T @ loadings.reshape(-1, used))
        crossed = spread(weighed) @ unknown
        loadings = (crossed @ np.linalg.inv(unknown + unknown @ weighed.T @ crossed)).reshape(loads, 2, used)
        own = blocks - loadings @ crossed.reshape(loads, 2, used).mT
        own = (own + own.mT) / 2
    order = np.linalg.svd(loadings.reshape(-1, used), full_matrices=False)[2].T
    # Each factor raises the whole P, so that two fits to nearly the same history mean the same by it.
    order *= np.where(size_mva @ loadings[:, 0] @ order < 0, -1, 1)
    loadings = np.pad(loadings @ order * (loads > 1), ((0, 0), (0, 0), (0, FACTORS - used)))
    # A short history overrates how well the factors explain each load.
    own *= 1 + (1 + used) / count
    return LoadPrior(
        buses, mean_mva, loadings * size_mva[:, None, None], own * np.square(size_mva)[:, None, None], size_mva
    )


def typical_load(prior: LoadPrior) -> LoadPrior:
    """One load of size 1 that is like the average of these."""
    total, own = prior.size_mva.sum(), prior.own_covariance.sum(axis=0) / np.square(prior.size_mva).sum()
    mean, loadings = (part.sum(axis=0, keepdims=True) / total for part in (prior.mean_mva, prior.loadings_mva))
    return LoadPrior(np.zeros(1, dtype=int), mean, loadings, own[None], np.ones(1))


def share_of(infeed_mva: np.ndarray) -> tuple[LoadPrior, float]:
    """The same where only the feeder's whole P and Q are read, which are then the factors; and the feeder's size."""
    whole = fit_loads(np.zeros(1, dtype=int), infeed_mva[:, None], screen=False).prior
    size_mva = float(whole.size_mva[0])
    loadings = np.pad(np.linalg.cholesky(whole.own_covariance), ((0, 0), (0, 0), (0, FACTORS - 2))) / size_mva
    own = OWN_SHARE**2 * np.diag([1, USUAL_Q_OVER_P])[None]
    return LoadPrior(whole.buses, whole.mean_mva / size_mva, loadings, own, np.ones(1)), size_mva
