"""Linear least squares with signs to keep, and with few of many candidates to choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dpotri

from gridse.threads import one_blas_thread

# Rounding leaves a curvature uncertain by about this share, and the usual snapshot's is only that of a mean.
JITTER = 1e-11
BOUND_ROUNDS = 16
# One candidate takes another's place only if it fits better by two deviations.
LEAST_EXCHANGE = 4.0
# So that two unusual values cost more than several usual ones that fit as well.
UNUSUAL_PRICES = 10.0


def factored(curvature: np.ndarray) -> np.ndarray:
    """Cholesky's lower factor, with as little added to the diagonal as it takes."""
    for jitter in JITTER * 1e3 ** np.arange(4):
        padded = curvature.copy().T
        np.fill_diagonal(padded, (1 + jitter) * curvature.diagonal())
        root, failed = dpotrf(padded, lower=True, overwrite_a=True)
        if not failed:
            return root
    return np.diag(np.sqrt(np.abs(curvature.diagonal()) * len(curvature)))


def inverted(root: np.ndarray) -> np.ndarray:
    """The inverse of the matrix that has this factor."""
    lower = dpotri(root, lower=True)[0] if len(root) else root
    return lower + np.tril(lower, -1).T


def bounded_step(covariance: np.ndarray, unbounded: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The step nearest to `unbounded`, in the metric of this covariance, with `step >= least`; by an active set."""
    held, step = np.zeros(0, dtype=int), unbounded
    for round_ in range(BOUND_ROUNDS):
        force = cho_solve((factored(covariance[np.ix_(held, held)]), True), (least - unbounded)[held])
        step = unbounded + force @ covariance[held]
        step[held] = least[held]
        # The last rounds only hold, so that the set cannot cycle.
        is_released = (force < 0) & (round_ < BOUND_ROUNDS // 2)
        if not (is_released.any() or (step < least).any()):
            break
        held = np.append(held[~is_released], np.flatnonzero(step < least))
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
    least_usual: np.ndarray
    """A value smaller than this is unusual for its kind, and costs more."""
    most: np.ndarray | float = np.inf
    """A larger value is impossible."""

    def best(self, chosen: np.ndarray, most_new: int, least_gain: float = 0.0) -> tuple[np.ndarray, float]:
        """From those chosen so far, and afresh, since a wrong early choice can gather others that prop it up.

        They stay as they are unless another choice gains `least_gain` more. Also returns what the choice gains.
        """
        most, cached = len(chosen) + most_new, replace(self, column=cache(self.column))
        with one_blas_thread():
            found = [cached._improved([*chosen], 0), cached._improved([*chosen], most)]
            found += [cached._improved([], most)] if 0 < len(chosen) < most_new else []
        margins = 0, least_gain, least_gain + LEAST_EXCHANGE
        best = np.argmax([gain - margin for (_, gain), margin in zip(found, margins, strict=False)])
        return np.sort(np.array(found[best][0], dtype=int)), found[best][1]

    def _prices(self, values: np.ndarray, which: list[int] | slice) -> np.ndarray:
        prices = self.price[which] * np.where(np.abs(values) < self.least_usual[which], UNUSUAL_PRICES, 1)
        return np.where(np.abs(values) > np.broadcast_to(self.most, self.price.shape)[which], np.inf, prices)

    def _improved(self, members: list[int], most: int) -> tuple[list[int], float]:
        """Add, drop or exchange one at a time while that pays. Also returns what the whole choice gains."""
        for left_steps in reversed(range(4 * most + 1)):
            crossed = np.array([self.column(member) for member in members]).reshape(len(members), len(self.slope))
            crossed[np.arange(len(members)), members] = self.diagonal[members]
            covariance = inverted(factored(crossed[:, members]))
            value, shares, variance = covariance @ self.slope[members], covariance @ crossed, covariance.diagonal()
            paid = self._prices(value, members)
            gain = float(value @ self.slope[members] - paid.sum())
            worth = np.where(self.is_positive[members] & (value < 0), -1, 1) * value**2 / variance
            gain += worth[worth < 0].sum()
            if not left_steps:
                break
            if members and (worth - paid).min() < 0:
                members.pop(int((worth - paid).argmin()))
                continue
            left = self.slope - value @ crossed
            room = np.maximum(self.diagonal - np.vecdot(shares.T, crossed.T), 1e3 * JITTER * self.diagonal + 1e-300)
            # Row 0 is the gain from adding a candidate, and each further row that from putting it in a member's place.
            lefts = np.vstack([left, left + shares * (value / variance)[:, None]])
            values = lefts / np.vstack([room, room + np.square(shares) / variance[:, None]])
            gains = lefts * values - self._prices(values, slice(None))
            gains[self.is_positive & (lefts < 0)] = gains[:, members] = -np.inf
            gains[0] -= 0 if len(members) < most else np.inf
            gains[1:] -= (worth - paid)[:, None] + LEAST_EXCHANGE
            # An exchange adds no parameter, so it goes first.
            first = 1 if gains[1:].max(initial=0) > 0 else 0
            row, best = np.unravel_index(gains[first:].argmax(), gains[first:].shape)
            if not gains[first + row, best] > 0:
                break
            members = [member for place, member in enumerate(members, 1) if place != first + row] + [int(best)]
        return members, gain
