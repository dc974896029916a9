"""What flow meters and angles say of each meter's phase. Neither needs a graph."""

import numpy as np
from scipy.special import logsumexp

from gridse.learn.start.frames import SHIFT_STEP_RAD
from gridse.learn.start.patterns import principal_times
from gridse.learn.start.phases.connections import SHARES, by_phase
from gridse.learn.start.phases.series import Series

# A phase supplies all of a load or none of it, with a chance of one third. Losses and coupling move that by some 8%.
SHARE_VARIANCE, SHARE_SLACK = 2 / 9, 0.08
# The noise that a flow meter may have, as shares of the variance of its readings.
NOISE_SHARES = np.logspace(-6, 0, 25)
# Unless labels say otherwise, phase a behind a delta-wye transformer lags the source's by 30 degrees (IEEE C57.12.00).
LAGGING_LOG_ODDS = 3.0


def from_flows(series: Series) -> np.ndarray:
    """Log-likelihoods, shape (meters, 3), from regressing each phase's excess on all the loads.

    A load need not lie beyond a flow meter, as where one bus has several feeders.
    """
    evidence = np.zeros((series.p_mw.shape[1], 3))
    loads = np.flatnonzero(series.p_mw.any(axis=0))
    if not (len(loads) and series.excess_mw.any()):
        return evidence
    p_mw = series.p_mw[:, loads]
    squares, times = principal_times(p_mw.T)
    loadings = p_mw.T @ times
    for excess_mw in series.excess_mw.swapaxes(0, 1):
        if excess_mw.any():
            along_mw = times.T @ excess_mw
            variances = _likeliest_variances(excess_mw, along_mw, SHARE_VARIANCE * squares)
            information = np.maximum(loadings**2 @ (1 / variances), np.finfo(float).eps)[:, None]
            excess = loadings @ (along_mw / variances[:, None]) / information
            # The load's own share is no noise. The three excesses add up to zero, which makes the usual 2 a 3.
            spread = 3 * (np.maximum(1 / information - SHARE_VARIANCE, 0) + SHARE_SLACK**2)
            evidence[loads] += _by_excess(excess, spread)
    return evidence


def _by_excess(excess: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """For one flow meter, which may also lie above a delta-wye transformer. Every load is then between two phases."""
    connections = -np.square(excess[:, None] + 1 / 3 - SHARES.real).sum(axis=2) / spread
    elsewhere = -np.square(excess).sum(axis=1, keepdims=True) / spread
    lagging = np.roll(connections[:, 3:], -1, axis=1) + LAGGING_LOG_ODDS / len(excess)
    leading = np.roll(connections[:, 3:], 1, axis=1)
    cases = (by_phase(connections), np.logaddexp(lagging, leading) - np.log(2))
    return max((np.logaddexp(case, elsewhere) for case in cases), key=lambda case: logsumexp(case, axis=1).sum())


def _likeliest_variances(excess_mw: np.ndarray, along_mw: np.ndarray, load_variances: np.ndarray) -> np.ndarray:
    """Of the excess along each direction in time that the loads span, with the noise that is likeliest."""
    noises = NOISE_SHARES * np.mean(excess_mw**2)
    variances = load_variances + noises[:, None]
    squares = np.mean(along_mw**2, axis=1)
    outside = max(np.sum(excess_mw**2) / 3 - squares.sum(), 0)
    costs = (np.log(variances) + squares / variances).sum(axis=1)
    costs += (len(excess_mw) - len(squares)) * np.log(noises) + outside / noises
    return variances[costs.argmin()]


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
