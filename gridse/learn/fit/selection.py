"""Linear least squares with signs to keep, and with few of many candidates to choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.special import softmax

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
class _Fit:
    """Of some members. `crossed` are their rows of the curvature, and `shares` how they yield to each candidate."""

    value: np.ndarray
    covariance: np.ndarray
    crossed: np.ndarray
    shares: np.ndarray
    surplus: np.ndarray
    """What each gains beyond its price."""
    gain: float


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

    def variance(self, chosen: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Of `effects @ values` about a choice, from those that differ by one move. Each counts by its likelihood."""
        fit = self._fit(members := chosen.tolist())
        values, gains = self._moves(members, fit)
        staying = np.zeros((len(values), 1))
        weights = softmax(np.hstack([gains, staying]) / 2, axis=1)[:, :-1]
        own = effects - effects[:, members] @ fit.shares
        variance = np.square(own) @ (weights[0] * np.square(values[0]))
        # When a member leaves, the others make up for it.
        for row, leaving in enumerate((effects[:, members] @ fit.covariance / fit.covariance.diagonal()).T, 1):
            lost = fit.value[row - 1] - fit.shares[row - 1] * values[row]
            variance += np.square(own * values[row] - np.outer(leaving, lost)) @ weights[row]
        return variance

    def _prices(self, values: np.ndarray, which: list[int] | slice) -> np.ndarray:
        prices = self.price[which] * np.where(np.abs(values) < self.least_usual[which], UNUSUAL_PRICES, 1)
        return np.where(np.abs(values) > np.broadcast_to(self.most, self.price.shape)[which], np.inf, prices)

    def _improved(self, members: list[int], most: int) -> tuple[list[int], float]:
        """Add, drop or exchange one at a time while that pays. Also returns what the whole choice gains."""
        for left_steps in reversed(range(4 * most + 1)):
            fit = self._fit(members)
            if not left_steps:
                break
            if members and fit.surplus.min() < 0:
                members.pop(int(fit.surplus.argmin()))
                continue
            gains = self._moves(members, fit)[1]
            gains[0] -= 0 if len(members) < most else np.inf
            gains[1:] -= LEAST_EXCHANGE
            # An exchange adds no parameter, so it goes first.
            first = 1 if gains[1:].max(initial=0) > 0 else 0
            row, best = np.unravel_index(gains[first:].argmax(), gains[first:].shape)
            if not gains[first + row, best] > 0:
                break
            members = [member for place, member in enumerate(members, 1) if place != first + row] + [int(best)]
        return members, fit.gain

    def _fit(self, members: list[int]) -> _Fit:
        crossed = np.array([self.column(member) for member in members]).reshape(len(members), len(self.slope))
        crossed[np.arange(len(members)), members] = self.diagonal[members]
        covariance = inverted(factored(crossed[:, members]))
        value = covariance @ self.slope[members]
        paid = self._prices(value, members)
        worth = np.where(self.is_positive[members] & (value < 0), -1, 1) * value**2 / covariance.diagonal()
        gain = float(value @ self.slope[members] - paid.sum()) + worth[worth < 0].sum()
        return _Fit(value, covariance, crossed, covariance @ crossed, worth - paid, gain)

    def _moves(self, members: list[int], fit: _Fit) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's value and gain: in row 0 if it is added, and in each further row in a member's place."""
        left, shares, variance = self.slope - fit.value @ fit.crossed, fit.shares, fit.covariance.diagonal()
        room = np.maximum(self.diagonal - np.vecdot(shares.T, fit.crossed.T), 1e3 * JITTER * self.diagonal + 1e-300)
        lefts = np.vstack([left, left + shares * (fit.value / variance)[:, None]])
        values = lefts / np.vstack([room, room + np.square(shares) / variance[:, None]])
        gains = lefts * values - self._prices(values, slice(None))
        gains[self.is_positive & (lefts < 0)] = gains[:, members] = -np.inf
        gains[1:] -= np.maximum(fit.surplus, -self.price[members])[:, None]  # finite for an impossible value too
        return values, gains
