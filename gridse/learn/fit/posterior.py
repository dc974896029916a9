"""Draws of the twin. What the history cannot tell apart differs between them, and so stays in doubt."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.learn.fit.objective import Objective
from gridse.learn.start.load_prior import USUAL_Q_OVER_P
from gridse.linear.switches import Switches, gain_of

# Each bar is then within about 6% of what endless draws would give.
DRAWS, DRAWS_AT_ONCE = 160, 40
# The errors that may become wide: so many of the likeliest, and so many that could take each wide one's place.
LIKELIEST, RIVALS = 200, 16
# A change that is in fewer of the draws moves no mean, and is left to the bars.
LEAST_SHARE = 0.1
# For each snapshot. If the draws' mean costs this much more than the least, its misfit would show, and it is not kept.
MOST_RISE = 1.0


@dataclass(frozen=True)
class Posterior:
    """Of the impedances' parameters and the lasting errors."""

    mean: Objective
    offsets: np.ndarray
    """Of each draw from the mean, shape (parameters, draws)."""
    probabilities: np.ndarray
    """That each lasting error is wide."""

    @classmethod
    def of(cls, objective: Objective, rng: np.random.Generator) -> "Posterior":
        """About the least of the objective."""
        prior, guess, curvature = objective.priors.lasting, objective.guess, objective.curvature
        switches, prices = curvature.switches(), prior.prices(guess.is_wide)
        errors = _shortlist(switches, guess.is_wide, prior.wide, prices)
        switches, is_wide = switches.among(errors), guess.is_wide[errors]
        drawn = switches.draws(is_wide, prior.wide[errors], prices[errors], DRAWS, rng)
        changed = np.bincount([error for changes in drawn for error in changes], minlength=len(errors)) / DRAWS
        probabilities, shifts = np.zeros(len(prior.wide)), np.zeros((len(prior.wide), 1))
        probabilities[errors] = np.where(is_wide, 1 - changed, changed)
        shifts[errors, 0] = np.mean([switches.shifts(changes) for changes in drawn], axis=0) * (changed > LEAST_SHARE)
        impedances, lasting = np.split(curvature.changes(shifts)[:, 0], [curvature.split])
        impedances = objective.priors.impedances.moved(guess.impedances, impedances)

        offsets = []
        for first in range(0, DRAWS, DRAWS_AT_ONCE):
            some = np.repeat(-shifts, DRAWS_AT_ONCE, axis=1)
            some[errors] += np.transpose([switches.shifts(one, rng) for one in drawn[first : first + DRAWS_AT_ONCE]])
            offsets.append(curvature.changes(some, rng).astype(np.float32))
            offsets[-1][: curvature.split] += objective.priors.impedances.unseen(
                impedances, USUAL_Q_OVER_P, DRAWS_AT_ONCE, rng
            )
        # The draws are linear and the feeder is not, so their mean needs correcting as a long step does. An error that
        # is wide in only some of them is meanwhile held at its mean.
        lasting, centres = guess.lasting + lasting, shifts[:, 0]
        is_held = guess.is_wide & (centres != 0)
        wide_shares = is_held * prior.wide / (guess.lasting_variance(objective.priors) + 1e-300)
        centres = centres + wide_shares * (lasting - centres)
        moved = replace(
            guess, impedances=impedances, lasting=lasting, centres=centres, is_wide=guess.is_wide & ~is_held
        )
        mean = objective.at(objective.priors, moved)
        if mean and mean.promise > mean.tolerance:
            corrections = filter(None, (mean.with_errors_refitted(), mean.corrected(1)))
            mean = min(corrections, key=lambda one: one.cost, default=None)
        if mean is None or mean.cost > objective.cost + MOST_RISE * objective.found.count:
            mean = objective
        return cls(mean, np.hstack(offsets), probabilities)


def _shortlist(switches: Switches, is_wide: np.ndarray, wide: np.ndarray, prices: np.ndarray) -> np.ndarray:
    members = np.flatnonzero(is_wide)
    switches.fetch(members)
    chosen = [members]
    for changes in [{}, *({member: -wide[member]} for member in members.tolist())]:
        gains = gain_of(wide, *switches.given(changes)) - prices
        chosen.append(np.argsort(-gains)[: RIVALS if changes else LIKELIEST])
    errors = np.unique(np.concatenate(chosen))
    return errors[wide[errors] > 0]
