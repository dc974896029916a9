"""Linear least squares with signs to keep, and with few of many candidates to choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg import cho_factor, cho_solve

# Rounding leaves a curvature uncertain by about this share, and the usual snapshot's is only that of a mean.
JITTER = 1e-11
BOUND_ROUNDS = 8
# One candidate takes another's place only if it fits better by two deviations.
LEAST_EXCHANGE = 4.0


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


@dataclass(frozen=True)
class Selection:
    """Which of many candidates should not be zero in `value' curvature value - 2 slope' value`, if each has a price."""

    column: Callable[[int], np.ndarray]
    """One column of the curvature. Few are ever needed."""
    diagonal: np.ndarray
    slope: np.ndarray
    is_positive: np.ndarray
    price: np.ndarray

    def best(self, chosen: np.ndarray, most_new: int) -> np.ndarray:
        """From those chosen so far, and afresh, since a wrong early choice can gather others that prop it up."""
        most, cached = len(chosen) + most_new, replace(self, column=cache(self.column))
        found = [cached._improved(start, most) for start in ([*chosen], [])[: 2 if 0 < len(chosen) < most_new else 1]]
        # On a tie the first stays.
        return np.sort(np.array(max(found, key=lambda one: one[1] - LEAST_EXCHANGE * (one is not found[0]))[0], dtype=int))

    def _improved(self, members: list[int], most: int) -> tuple[list[int], float]:
        """Add, drop or exchange one at a time while that pays. Also returns what the whole choice gains."""
        for left_steps in reversed(range(4 * most + 1)):
            crossed = np.array([self.column(member) for member in members]).reshape(len(members), len(self.slope))
            crossed[np.arange(len(members)), members] = self.diagonal[members]
            covariance = cho_solve(factored(crossed[:, members]), np.eye(len(members)))
            value, shares, variance = covariance @ self.slope[members], covariance @ crossed, covariance.diagonal()
            gain = float(value @ self.slope[members] - self.price[members].sum())
            worth = np.where(self.is_positive[members] & (value < 0), -1, 1) * value**2 / variance
            if not left_steps:
                break
            if members and (worth - self.price[members]).min() < 0:
                members.pop(int((worth - self.price[members]).argmin()))
                continue
            left = self.slope - value @ crossed
            room = np.maximum(self.diagonal - np.vecdot(shares.T, crossed.T), 1e3 * JITTER * self.diagonal + 1e-300)
            # Row 0 is the gain from adding a candidate, and each further row that from putting it in a member's place.
            lefts = np.vstack([left, left + shares * (value / variance)[:, None]])
            gains = np.square(lefts) / np.vstack([room, room + np.square(shares) / variance[:, None]])
            gains[self.is_positive & (lefts < 0)] = gains[:, members] = -np.inf
            gains[0] -= self.price if len(members) < most else np.inf
            gains[1:] -= worth[:, None] + LEAST_EXCHANGE
            # An exchange adds no parameter, so it goes first.
            first = 1 if gains[1:].max(initial=0) > 0 else 0
            row, best = np.unravel_index(gains[first:].argmax(), gains[first:].shape)
            if not gains[first + row, best] > 0:
                break
            members = [member for place, member in enumerate(members, 1) if place != first + row] + [int(best)]
        return members, gain
