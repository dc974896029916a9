"""Linear least squares with signs to keep, and with few of many candidates to choose."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve

# Rounding leaves a curvature uncertain by about this share, and the usual snapshot's is only that of a mean.
JITTER = 1e-11
BOUND_ROUNDS = 8


def factored(curvature: np.ndarray) -> tuple[np.ndarray, bool]:
    """Cholesky's factor, with as little added to the diagonal as it takes."""
    for jitter in JITTER * 1e3 ** np.arange(4):
        try:
            return cho_factor(
                curvature + np.diag(jitter * curvature.diagonal()), lower=True, overwrite_a=True, check_finite=False
            )
        except np.linalg.LinAlgError:
            continue
    return np.diag(np.sqrt(np.abs(curvature.diagonal()) * len(curvature))), True


def bounded_step(curvature: np.ndarray, slope: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The step that maximises `2 slope' step - step' curvature step`, with `step >= least`, by an active set."""
    is_held = (least == 0) & (slope <= 0)
    for round_ in range(BOUND_ROUNDS):
        free, step = np.flatnonzero(~is_held), np.where(is_held, least, 0.0)
        step[free] = cho_solve(factored(curvature[np.ix_(free, free)]), (slope - curvature @ step)[free])
        # The last rounds only hold, so that the set cannot cycle.
        is_released = is_held & (slope > curvature @ step) & (round_ < BOUND_ROUNDS // 2)
        if not (is_released.any() or (step < least).any()):
            break
        is_held = is_held & ~is_released | (step < least)
    return np.maximum(step, least)


def select(
    column: Callable[[int], np.ndarray],
    diagonal: np.ndarray,
    slope: np.ndarray,
    chosen: np.ndarray,
    *,
    is_positive: np.ndarray,
    price: np.ndarray | float,
    most_new: int,
) -> np.ndarray:
    """The candidates that each lower the objective by their price, given the others. Starts from those `chosen`.

    The objective is `value' curvature value - 2 slope' value`, of whose curvature `column` gives one column. A candidate
    is added, dropped or exchanged while that pays.
    """
    members, columns = list(chosen), {}
    price = np.broadcast_to(price, slope.shape)
    for _ in range(3 * most_new + len(members)):
        columns |= {member: column(member) for member in members if member not in columns}
        crossed = np.array([columns[member] for member in members]).reshape(len(members), len(slope))
        crossed[np.arange(len(members)), members] = diagonal[members]
        covariance = cho_solve(factored(crossed[:, members]), np.eye(len(members))) if members else np.empty((0, 0))
        value, shares, variance = covariance @ slope[members], covariance @ crossed, covariance.diagonal()
        worth = np.where(is_positive[members] & (value < 0), -1, 1) * value**2 / variance - price[members]
        if members and worth.min() < 0:
            members.pop(int(worth.argmin()))
            continue
        left = slope - value @ crossed
        room = np.maximum(diagonal - np.vecdot(shares.T, crossed.T), 1e3 * JITTER * diagonal + 1e-300)
        # Row 0 is the gain from adding a candidate, and each further row that from putting it in a member's place.
        lefts = np.vstack([left, left + shares * (value / variance)[:, None]])
        gains = np.square(lefts) / np.vstack([room, room + np.square(shares) / variance[:, None]])
        gains = np.where(is_positive & (lefts < 0), 0, gains) - price - np.append(0, worth + 1)[:, None]
        gains[:, members] = -np.inf
        if len(members) >= len(chosen) + most_new:
            gains[0] = -np.inf
        # An exchange adds no parameter, so it goes first.
        first = 1 if gains[1:].max(initial=0) > 0 else 0
        row, best = np.unravel_index(gains[first:].argmax(), gains[first:].shape)
        if not gains[first + row, best] > 0:
            break
        members = [member for place, member in enumerate(members, 1) if place != first + row] + [int(best)]
    return np.array(sorted(members), dtype=int)
