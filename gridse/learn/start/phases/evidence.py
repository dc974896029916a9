"""What the head's powers, the magnitudes and the angles say of each meter's phase, as log-likelihoods.

Those of shape (meters, 2, 3) are for a meter on each phase, and then for one between the two other phases, as a load
in delta is, or anything behind a delta-wye transformer.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gridse.learn.start.frames import SHIFT_STEP_RAD
from gridse.learn.start.graph.wiring import TURNS
from gridse.learn.start.phases.series import LEAST_SNAPSHOTS, Series, basis, dots, unit, without

# The shares of a load that each phase of the head supplies.
SHARES = np.array([np.eye(3), (1 - np.eye(3)) / 2])
# Their variance before any evidence, and how far losses and odd connections move them from the values above.
SHARE_VARIANCE, SHARE_SLACK = 2 / 9, 0.08
# Mutual over self impedance: from a bank of transformers to an overhead line.
MUTUAL_SHARES = (0.0, 0.25, 0.5)
# Swings within 14 degrees of each other are those of one connection; a delta-wye transformer turns them by 30 or more.
SAME_COSINE = 0.97
# The head's noise is estimated with the shares, and settles in a few rounds.
NOISE_ROUNDS = 3
# No model here is exact, so log-odds beyond this grow only as their logarithm, and one source cannot drown another.
TRUSTED = 20.0


def tempered(evidence: np.ndarray) -> np.ndarray:
    """Relative to each meter's likeliest case."""
    best = evidence.max(axis=tuple(range(1, evidence.ndim)), keepdims=True)
    return -TRUSTED * np.log1p((best - evidence) / TRUSTED)


def favouring(phases: np.ndarray, log_odds: float) -> np.ndarray:
    """Evidence for one phase of each meter, or for none where that is -1; shape (meters, 3)."""
    return log_odds * (phases[:, None] == np.arange(3))


def from_head(series: Series, head_mva: np.ndarray) -> np.ndarray:
    """Regress what each phase supplies, beyond a third of the whole, on all the loads."""
    evidence, loads = np.zeros((series.s_mva.shape[1], 2, 3)), np.flatnonzero(series.s_mva.any(axis=0))
    parts = []
    for head, load in ((head_mva.real, series.s_mva.real), (head_mva.imag, series.s_mva.imag)):
        if (is_read := np.isfinite(head).all(axis=1)).sum() >= LEAST_SNAPSHOTS:
            known, head = basis(series.factors[is_read]), head[is_read] - head[is_read].mean(axis=1, keepdims=True)
            if (unit(rest := without(known, head), head)).any():
                parts.append((rest, load := without(known, load[is_read][:, loads]), load.T @ load))
    if not parts or not len(loads):
        return evidence
    noises = [np.mean(head**2) for head, *_ in parts]
    for _ in range(NOISE_ROUNDS + 1):
        # The three phases' excesses add up to zero, so each has two thirds of a meter's noise.
        normal = sum(products / noise for (*_, products), noise in zip(parts, noises, strict=True))
        covariance = cho_solve(cho_factor(normal + np.eye(len(loads)) / SHARE_VARIANCE), np.eye(len(loads)))
        excess = covariance @ sum(load.T @ head / noise for (head, load, _), noise in zip(parts, noises, strict=True))
        noises = [
            max(
                np.sum((head - load @ excess) ** 2) / 3 / max(len(head) - np.sum(covariance * products) / noise, 1),
                1e-8 * np.mean(head**2),
            )
            for (head, load, products), noise in zip(parts, noises, strict=True)
        ]
    # Each load's own prior is taken out again.
    variance = covariance.diagonal()
    kept = np.maximum(1 - variance / SHARE_VARIANCE, 1e-9)
    misses = (excess / kept[:, None])[:, None, None] + 1 / 3 - SHARES
    evidence[loads] = -(misses**2).sum(axis=3) / (3 * (variance / kept + SHARE_SLACK**2))[:, None, None]
    return evidence


def from_likeness(series: Series, phases: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """How well each magnitude follows its likes on each phase at the other sites; shape (meters, 3).

    A whole phase need not move together, as where a regulator acts on a part of it.
    """
    weights, likeness = np.maximum(series.kinship, 0) * (sites[:, None] != sites), np.zeros((len(phases), 3))
    for phase in range(3):
        members = np.flatnonzero(phases == phase)
        products, each = series.correlations[:, members], weights[:, members]
        lengths = np.sqrt(np.abs(np.vecdot(each @ products[members], each)))
        likeness[:, phase] = np.vecdot(each, products) / (lengths + np.finfo(float).tiny)
    return _explained(series, np.maximum(likeness, 0) ** 2)


def has_double(series: Series, phases: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Whether each phase has a meter at another site whose magnitude swings just as this one's; shape (meters, 3)."""
    is_double = (series.directions @ series.directions.T > SAME_COSINE) & (sites[:, None] != sites)
    return is_double @ (phases[:, None] == np.arange(3))


def from_drops(series: Series, phases: np.ndarray) -> np.ndarray:
    """How well each magnitude follows the other meters' loads, through some impedance with r and x not negative."""
    s_mva, members = without(series.common, series.s_mva), phases[:, None] == np.arange(3)
    totals = s_mva @ members
    mixtures = [np.where(np.eye(3), 1, share * TURNS / TURNS[:, None]) for share in MUTUAL_SHARES]
    # Between two phases, the voltage is turned by 30 degrees from each, and the third plays no part.
    between = (np.roll(TURNS, -1) - np.roll(TURNS, -2))[:, None]
    mixtures.append((np.roll(np.eye(3), 1, axis=1) - np.roll(np.eye(3), 2, axis=1)) * TURNS / between)
    shares = np.zeros((len(mixtures), 3, len(phases)))
    for index, mixture in enumerate(np.conj(mixtures)):
        for phase, weights in enumerate(mixture):
            flows = (totals @ weights)[:, None] - s_mva * (members @ weights)
            p, q = unit(flows.real, s_mva), unit(flows.imag, s_mva)
            shares[index, phase] = _forward_share(-series.swings, p, q)
    return _explained(series, np.array([shares[:-1].max(axis=0), shares[-1]])).transpose(2, 0, 1)


def _forward_share(drops: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """What P and Q explain of each drop, with no negative slope. All have length one."""
    with_p, with_q, pq = (dots(*pair) for pair in ((drops, p), (drops, q), (p, q)))
    both = (with_p**2 + with_q**2 - 2 * pq * with_p * with_q) / np.maximum(1 - pq**2, 1e-9)
    alone = np.maximum(np.maximum(with_p, with_q), 0) ** 2
    return np.where((with_p > pq * with_q) & (with_q > pq * with_p), both, alone)


def _explained(series: Series, share: np.ndarray) -> np.ndarray:
    return -max(len(series.swings) - series.common.shape[1], 0) / 2 * np.log1p(-np.minimum(share, 1 - 1e-6))


def from_angles(va_rad: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The phase that each meter's angle shows, or -1.

    An angle cannot tell a phase from a shift of 120 degrees. Among meters with the same shift, the labels settle that
    if most of them agree; otherwise the shift is the smallest, or half a turn.
    """
    is_read, phases = np.isfinite(va_rad).any(axis=0), np.full(len(labels), -1)
    steps = np.round(np.angle(np.nansum(np.exp(1j * va_rad), axis=0)) / SHIFT_STEP_RAD).astype(int)
    for shift in (0, 1, -1, 6):
        here = is_read & (steps % 4 == shift % 4)
        phases[here] = (shift - steps[here]) // 4 % 3
        votes = np.bincount((labels - phases)[here & (labels >= 0)] % 3, minlength=3)
        if shift and 2 * votes.max() > votes.sum():
            phases[here] = (phases[here] + votes.argmax()) % 3
    return phases
