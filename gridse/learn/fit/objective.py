"""The one objective of the fit, and the step that it proposes.

It is minus twice the logarithm of the evidence, which is the chance of the history under the priors:

    cost = the estimator's misfit and log-determinant, summed over the snapshots     likelihood.py
         + the priors' misfit, and Occam's factor by Laplace's method                curvature.py
         + what the variances and the wide errors cost under their own priors        priors/

The states, and every error that varies, are integrated out exactly by the estimator itself.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridse.learn.fit import remainder
from gridse.learn.fit.curvature import Curvature
from gridse.learn.fit.guess import Guess, Priors
from gridse.learn.fit.likelihood import Likelihood, likelihood
from gridse.learn.fit.priors import power_factors
from gridse.learn.fit.priors.impedances import tail_cost, updated_tails
from gridse.learn.fit.priors.varying import MOST_HANDICAP
from gridse.learn.fit.standin import Standin
from gridse.linear.places import LEVELS
from gridse.linear.switches import SHADOW_SHARE, Switches, gain_of
from gridse.model.problem import Problem
from gridse.progress import log

# For each line and voltmeter. Chance alone moves the cost by about 1 for each, so less than this changes no estimate.
TOLERANCE = 0.05
# Times the priors' precision. The first holds still what the history hardly shows, and the second holds anything.
CORRECTION_DAMPING, HOLDING_DAMPING = 10.0, 1e9
# A step that would make an impedance negative is cut short there. If that is by this share, it is solved once more.
CUT_SHARE, MOST_PINNINGS = 0.2, 2


@dataclass(frozen=True)
class Objective:
    """At one guess."""

    priors: Priors
    guess: Guess
    problem: Problem
    found: Likelihood
    curvature: Curvature

    @classmethod
    def at(cls, priors: Priors, guess: Guess) -> "Objective | None":
        """None, if that twin has no power flow."""
        with (
            np.errstate(all="ignore"),
            suppress(np.linalg.LinAlgError, ArithmeticError),
        ):  # a wild step ends in figures without meaning
            found = cls._at(priors, guess)
            return found if found and np.isfinite(found.cost) else None
        return None

    @classmethod
    def _at(cls, priors: Priors, guess: Guess) -> "Objective | None":
        problem, std_factors = guess.problem(priors), guess.std_factors(priors)
        found = likelihood(
            problem, priors.equipment.history, std_factors, priors.lasting.by_place(guess.lasting)[:, :LEVELS]
        )
        if found is None:
            return None
        standin = Standin.of(priors, problem, std_factors, found)
        return cls(priors, guess, problem, found, Curvature(priors, standin, guess))

    @cached_property
    def cost(self) -> float:
        """The objective."""
        priors, guess = self.priors, self.guess
        laws = 2 * len(priors.equipment.history.z) * self.curvature.standin.usual.laws_log_determinant
        widths = priors.impedances.classes.cost(guess.impedance_factors) + tail_cost(guess.tails)
        widths += priors.lasting.classes.cost(guess.lasting_factors) + priors.varying.classes.cost(guess.noise_factors)
        widths += power_factors.cost(guess.q_over_p) + priors.varying.unread.cost(guess.unread_shares)
        prices = priors.lasting.cost(guess.is_wide) + priors.varying.prices @ (guess.varying > 0)
        return self.found.cost - laws + self.curvature.cost + widths + prices + remainder.remainder_cost(priors, guess)

    @property
    def promise(self) -> float:
        """As in `Point`."""
        return self.curvature.gain

    @property
    def hope(self) -> float:
        """As in `Point`."""
        return self._proposal[1]

    @property
    def tolerance(self) -> float:
        """As in `Point`."""
        return 1 + TOLERANCE * (self.priors.impedances.lines + self.priors.equipment.is_read.sum())

    def stepped(self, reach: float) -> "Objective | None":
        """New variances, and then the values that go with them."""
        guess, damping = _between(self.guess, self._proposal[0], reach), 1 / reach - 1
        stale = min(self.guess.noise_factors[0] / guess.noise_factors[0] - 1, CORRECTION_DAMPING)
        return self._after(guess, reach, (max(stale, damping), damping))

    def corrected(self, count: int) -> "Objective | None":
        """As in `Point`."""
        return self._after(self.guess, 1.0, (CORRECTION_DAMPING**count,) * 2)

    def with_errors_refitted(self) -> "Objective | None":
        """The impedances stay."""
        return self._after(self.guess, 1.0, (HOLDING_DAMPING, 0))

    def _after(self, guess: Guess, reach: float, damping: tuple[float, float]) -> "Objective | None":
        prior, pinned = self.priors.impedances, dict[int, float]()
        for _ in range(MOST_PINNINGS):
            step = Curvature(self.priors, self.curvature.standin, guess, damping, pinned).step(reach)
            wanted, lasting = np.split(step, [self.curvature.split])
            impedances = prior.moved(guess.impedances, wanted)
            allowed = impedances - guess.impedances
            if not len(cut := np.flatnonzero(allowed - wanted > CUT_SHARE * np.abs(allowed) + 1e-12)):
                break
            pinned |= dict(zip(cut.tolist(), allowed[cut] / reach, strict=True))
        lasting = np.where(guess.lasting_variance(self.priors) > 0, guess.lasting + lasting, guess.centres)
        return self.at(self.priors, replace(guess, impedances=impedances, lasting=lasting))

    @cached_property
    def _proposal(self) -> tuple[Guess, float]:
        """Something new must gain more than could be only the error of what comes before it in this list."""
        guess, standin, promised = self.guess, self.curvature.standin, self.curvature.gain
        guess, by_lasting, left, lasting_scores = self._with_lasting(guess, SHADOW_SHARE * promised)
        floor = SHADOW_SHARE * (promised + by_lasting)
        variance, by_warming = remainder.warming(guess.warming_variance, standin, self.found, floor)
        guess, by_varying = self._with_varying(guess, floor + by_warming, left, *lasting_scores)
        if not self.guess.warming_variance and guess.varying[self.guess.varying == 0].any():
            variance = 0.0  # a rival has gained more
        log.debug("values %.4g lasting %.4g warming %.4g varying %.4g", promised, by_lasting, by_warming, by_varying)
        promised += by_lasting + by_warming + by_varying
        directions = remainder.directions(self.priors, guess.directions, standin, self.found, promised / SHADOW_SHARE)
        # The impedances and the power factors can explain the same misfit, so each step leaves half to the next.
        q_over_p = guess.q_over_p + power_factors.step(guess.q_over_p, self.priors.equipment, self.found) / 2
        return replace(guess, warming_variance=variance, directions=directions, q_over_p=q_over_p), promised

    def _with_lasting(
        self, guess: Guess, floor: float
    ) -> tuple[Guess, float, np.ndarray, tuple[np.ndarray, np.ndarray]]:
        impedances, lasting, switches = self.priors.impedances, self.priors.lasting, self.curvature.switches()

        def offers(squares: np.ndarray, information: np.ndarray, changed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            is_wide = guess.is_wide ^ (changed != 0)
            more, prices = np.where(is_wide, -1, 1) * np.array([lasting.wide, lasting.prices(is_wide)])
            return more, gain_of(more, squares, information) - prices

        changes, gain = switches.descend(offers, guess.is_wide * lasting.wide, floor)
        is_wide, scores, after = guess.is_wide.copy(), self.curvature.impedance_scores(), switches.given(changes)
        is_wide[list(changes)] ^= True
        guess = replace(
            guess,
            is_wide=is_wide,
            lasting_factors=lasting.classes.updated(guess.lasting_factors, *after)[0],
            impedance_factors=impedances.classes.updated(guess.impedance_factors, *guess.tails * np.array(scores))[0],
            tails=updated_tails(guess.tails, guess.impedance_variance(self.priors), *scores),
        )
        return guess, gain, self.curvature.left_over(switches.shifts(changes)), after

    def _with_varying(
        self, guess: Guess, floor: float, left: np.ndarray, *lasting_scores: np.ndarray
    ) -> tuple[Guess, float]:
        prior, count, switches = self.priors.varying, self.found.count, self._varying_switches(left)
        beside, handicaps = self.priors.lasting.beside, np.minimum(prior.persistence(self.found), MOST_HANDICAP)
        tied = beside @ guess.varying
        worth = guess.varying * (-gain_of(-tied, *lasting_scores) / np.maximum(tied, 1e-300) @ beside)

        def offers(squares: np.ndarray, information: np.ndarray, changed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            more, gains = prior.offers(np.maximum(guess.varying + changed, 0), squares, information, self.found, worth)
            return more, gains - handicaps * (more > 0)

        # Noise that a whole class has is not to be taken up place by place.
        factors, gains, _ = prior.updated(
            guess.noise_factors, guess.unread_shares, count * np.array(switches.given({}))
        )
        changes, gain = switches.descend(offers, guess.varying, floor + gains @ (factors > guess.noise_factors))
        scores = count * np.array(switches.given(changes))
        factors, gains, shares = prior.updated(guess.noise_factors, guess.unread_shares, scores)
        varying, (squares, information) = guess.varying.copy(), scores + np.array(lasting_scores) @ beside + 1e-300
        varying[list(changes)] += list(changes.values())
        varying = np.clip(varying * squares / information, 0, prior.most)
        return replace(guess, varying=varying, noise_factors=factors, unread_shares=shares), gain + gains.sum()

    def _varying_switches(self, left: np.ndarray) -> Switches:
        """The usual snapshot gives the scores' correlations, and the history their sizes."""
        standin = self.curvature.standin
        errors, system = standin.usual.errors.T.tocsr(), standin.system
        usual = np.maximum(-system.between(errors, errors), 1e-300)
        sizes = np.sqrt(np.minimum(self.found.information / usual, 4))

        def columns(places: np.ndarray) -> np.ndarray:
            return -(errors @ system.solve(errors[places].T.toarray())).T * sizes[places, None] * sizes

        own = self.found.scores
        scores = np.hstack([own, -errors @ left * np.sqrt(own.shape[1] / self.found.count)], dtype=own.dtype)
        scores *= np.sqrt(scores.shape[1] / own.shape[1])
        return Switches(scores, self.found.information, columns)


def _between(start: Guess, end: Guess, reach: float) -> Guess:
    """A short step drops no error, since the other values would have to make up for it at once."""
    if reach == 1:
        return end
    scaled = {
        name: getattr(start, name) ** (1 - reach) * getattr(end, name) ** reach
        for name in ("impedance_factors", "tails", "lasting_factors", "noise_factors", "unread_shares")
    }
    return replace(
        start,
        is_wide=start.is_wide | end.is_wide,
        q_over_p=start.q_over_p + reach * (end.q_over_p - start.q_over_p),
        varying=start.varying + reach * (end.varying - start.varying),
        warming_variance=start.warming_variance + reach * (end.warming_variance - start.warming_variance),
        **scaled,
    )
