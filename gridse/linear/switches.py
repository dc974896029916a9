"""What would follow if the variances of a few errors changed, with all else fitted again. All is in closed form.

The algebra is that of Tipping and Faul's "Fast Marginal Likelihood Maximisation for Sparse Bayesian Models".
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

# The columns of so many promising errors are found together, which takes hardly longer than one.
BATCH = 12
MOST_MOVES = 48
SPARE_SEATS = 4
# A linear view errs by about a seventh, so a gain must exceed this share of one that it could be the error of.
SHADOW_SHARE = 0.02
# Of an error's information: if an earlier change leaves less, the two are too alike to be weighed in one round.
LEAST_VISIBLE = 0.3
# An error takes another's place if it fits better by two deviations.
LEAST_EXCHANGE = 4.0
# Once a wide error is narrow again, rounding leaves its information good for this share.
LEAST_LEFT = 1e-9

# For each error whose variance changes, by how much.
Changes = dict[int, float]
# From the squared scores, the information and the changes so far, to each error's best change and what that gains.
Offers = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Switches:
    """Some errors, their scores in one or more snapshots, and the covariance of those scores."""

    def __init__(
        self, scores: np.ndarray, information: np.ndarray, columns: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """`scores` have the shape (errors, snapshots). `columns` gives the covariance's rows for some errors."""
        self.scores, self.information, self._columns = scores, np.maximum(information, 0), columns
        self.squares = np.vecdot(scores, scores).astype(float) / scores.shape[1]
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def fetch(self, errors: np.ndarray) -> None:
        """Have the columns of these at hand."""
        if len(new := np.setdiff1d(errors, list(self._known))):
            columns = self._columns(new)
            columns[np.arange(len(new)), new] = self.information[new]
            products = (self.scores[new] @ self.scores.T).astype(float) / self.scores.shape[1]
            self._known.update(zip(new.tolist(), zip(columns, products, strict=True), strict=True))

    def among(self, errors: np.ndarray) -> "Switches":
        """Some of them alone."""
        parts = np.array_split(errors, 1 + len(errors) // (4 * BATCH))
        covariance = np.vstack([self._columns(part)[:, errors] for part in parts if len(part)])
        return Switches(self.scores[errors], self.information[errors], covariance.__getitem__)

    def _inner(self, changes: Changes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        errors = np.array(list(changes))
        self.fetch(errors)
        columns, products = np.array([self._known[error] for error in changes]).swapaxes(0, 1)
        more = np.array(list(changes.values()))
        inner = columns[:, errors]
        inner[np.diag_indices(len(errors))] = np.maximum(1 + more * self.information[errors], LEAST_LEFT) / more
        return np.linalg.inv(inner), columns, products

    def given(self, changes: Changes) -> tuple[np.ndarray, np.ndarray]:
        """Every error's mean squared score and its information, after some changes."""
        if not changes:
            return self.squares, self.information
        inverse, columns, products = self._inner(changes)
        shares = inverse @ columns
        squares = self.squares + (shares * (products[:, list(changes)] @ shares - 2 * products)).sum(axis=0)
        information = self.information - (shares * columns).sum(axis=0)
        # For a changed error itself those differences would lose their digits.
        more = np.array(list(changes.values()))
        squares[list(changes)] = np.vecdot(inverse @ products[:, list(changes)], inverse) / more**2
        information[list(changes)] = (more - inverse.diagonal()) / more**2
        return np.maximum(squares, 0), np.maximum(information, 0)

    def shifts(self, changes: Changes, rng: np.random.Generator | None = None) -> np.ndarray:
        """For one snapshot: the shifts of the errors' priors that would have the same effect. With `rng`, a draw."""
        shifts = np.zeros(len(self.scores))
        if changes:
            inverse, errors = self._inner(changes)[0], np.array(list(changes))
            shifts[errors] = inverse @ self.scores[errors, 0]
            if rng is not None and (is_new := np.array(list(changes.values())) > 0).any():
                variances, axes = np.linalg.eigh(inverse[np.ix_(is_new, is_new)])
                shifts[errors[is_new]] += axes @ (np.sqrt(variances.clip(0)) * rng.standard_normal(len(axes)))
        return shifts

    def descend(self, offers: Offers, own: np.ndarray, floor: float) -> tuple[Changes, float]:
        """Take the best offer, one at a time, and then move errors to better places. Also returns what that gains.

        `own` is the variance that each error has and could give up. More variance must gain more than `floor`, and
        more than could be only the error of an earlier change. So must it be of an error that those leave visible.
        """
        changed, total = np.zeros(len(own)), 0.0
        for _ in range(MOST_MOVES * bool(len(own))):
            squares, information = self.given(_nonzero(changed))
            more, gains = offers(squares, information, changed)
            gains[(more > 0) & ((gains < floor) | (information < LEAST_VISIBLE * self.information))] = 0
            if not gains[best := int(gains.argmax())] > 0:
                break
            if best not in self._known:
                promising = np.setdiff1d(np.flatnonzero(gains > 0), list(self._known))
                self.fetch(promising[np.argsort(-gains[promising])[:BATCH]])
            changed[best] += more[best]
            total, floor = total + gains[best], max(floor, SHADOW_SHARE * gains[best])
        if changed.any():
            return _nonzero(changed), total

        # An error in the wrong place leaves a misfit that the errors around it would help with.
        members = np.flatnonzero(own)
        self.fetch(members)
        moves = []
        for member in members.tolist():
            changed[member] = -own[member]
            more, gains = offers(*self.given(_nonzero(changed)), changed)
            best, changed[member] = int(np.where((more > 0) & (own == 0), gains, -np.inf).argmax()), 0
            moves.append((gains[best] - gains[member], member, best, more[best]))
        changes: Changes = {}
        for gain, member, best, more_there in sorted(moves, reverse=True)[:MOST_MOVES]:
            is_apart = self.given(changes)[1][[member, best]] / (self.information[[member, best]] + 1e-300)
            if gain > max(floor, LEAST_EXCHANGE) and more_there > 0 and np.abs(is_apart - 1).max() < LEAST_VISIBLE:
                changes, total = changes | {member: -own[member], best: more_there}, total + gain
        return changes, total

    def draws(
        self, is_wide: np.ndarray, wide: np.ndarray, prices: np.ndarray, count: int, rng: np.random.Generator
    ) -> list[Changes]:
        """Gibbs's draws of which errors have a `wide` variance, for one snapshot.

        The wide errors sit in seats, a few of which are spare. Each seat in turn is emptied and filled again, from all
        errors or none, so that a fault passes freely among the places that fit alike.
        """
        seats, found = [*np.flatnonzero(is_wide).tolist(), *[-1] * SPARE_SEATS], []

        def changes() -> Changes:
            return _nonzero((np.isin(np.arange(len(wide)), seats).astype(float) - is_wide) * wide)

        for _ in range(count):
            for seat in range(len(seats)):
                seats[seat] = -1
                gains = gain_of(wide, *self.given(changes())) - prices
                gains[[error for error in seats if error >= 0]] = -np.inf
                pick = int(rng.choice(len(gains) + 1, p=softmax(np.append(gains / 2, np.log(seats.count(-1))))))
                seats[seat] = pick if pick < len(gains) else -1
            found.append(changes())
        return found


def gain_of(more: np.ndarray, squares: np.ndarray, information: np.ndarray) -> np.ndarray:
    """How far one snapshot's cost would fall if each error alone had `more` variance."""
    grown = np.maximum(1 + more * information, LEAST_LEFT)
    return more * squares / grown - np.log(grown)


def _nonzero(changed: np.ndarray) -> Changes:
    return {error: float(changed[error]) for error in np.flatnonzero(changed).tolist()}
