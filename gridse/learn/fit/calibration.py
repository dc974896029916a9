"""From the least of the objective to the twin that is kept."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.errors import InputError
from gridse.learn.fit.doubt import with_doubt
from gridse.learn.fit.guess import Guess, Priors
from gridse.learn.fit.kept_draws import kept_draws
from gridse.learn.fit.likelihood import Likelihood
from gridse.learn.fit.objective import Objective
from gridse.learn.fit.optimiser import Descent, minimise
from gridse.learn.fit.posterior import Posterior
from gridse.learn.fit.priors.equipment import UNREAD_SOURCE_STD_PU
from gridse.learn.fit.priors.varying import Noise
from gridse.linear.places import FOLLOWING, MEAN, SCALED
from gridse.model.draws import Draws
from gridse.model.node_meters import FINEST_PU
from gridse.model.problem import Problem
from gridse.model.wiring import SOURCE_UNBALANCE_PU

# No source is steadier than its regulator's smallest step allows.
LEAST_SOURCE_STD_PU = 0.002
# A difference between phases this small is rounding.
LEAST_UNBALANCE_PU = 2e-11
# A load shows at five deviations, since it could be anywhere. A class's noise shows at two.
UNSEEN_LOAD_SIGMAS, CLEAR_SIGMAS = 5.0, 2.0


@dataclass(frozen=True)
class Calibrated:
    """A fitted twin, and how sure its figures are."""

    problem: Problem
    branch_stds: np.ndarray
    """Of each branch's r, x and ratio."""
    draws: Draws
    length_spread: float
    """By what share the lines' lengths turned out to be off."""
    gain_std: float
    """How far the voltmeters' gains spread."""
    std_factors: np.ndarray
    """For each channel, how much finer it was in the history than the twin takes it to be."""
    tap_odds: np.ndarray
    """For each branch, the probability that its ratio is not the one that the fit started from."""
    capacitor_odds: np.ndarray
    """The same for each bus's capacitors."""


def fitted(priors: Priors, guess: Guess) -> Descent[Objective]:
    """The least of the objective."""
    return minimise(_start(priors, guess), "Fitting the twin")


def with_head_regulator(descent: Descent[Objective]) -> Descent[Objective]:
    """A source's noisy voltmeter fits nearly as a regulator beside it does, and no one step leads to that."""
    priors, guess = descent.best.priors, descent.best.guess
    places, grid, varying = priors.equipment.places, priors.equipment.start.grid, guess.varying.copy()
    for source in grid.sources:
        voltmeter, steps = places.voltage[0, source], places.step[grid.branches.from_points == source]
        if len(steps) == 1 and varying[voltmeter] > varying[steps[0]] and priors.varying.most[steps[0]]:
            varying[steps[0]], varying[voltmeter] = varying[voltmeter], 0
    if (varying == guess.varying).all() or (start := Objective.at(priors, replace(guess, varying=varying))) is None:
        return descent
    rival = minimise(start, "Trying a regulator at the source")
    # The cost takes the snapshots one by one, and so cannot see which of the two lasts.
    handicap = priors.varying.persistence(descent.best.found)[varying < guess.varying].sum()
    return rival if rival.best.cost < descent.best.cost + handicap else descent


def _start(priors: Priors, guess: Guess) -> Objective:
    if (start := Objective.at(priors, guess)) is None:
        raise InputError("no power flow fits the history; check its units, its source bus, and any network given")
    return start


def as_estimator(objective: Objective) -> Problem:
    """The twin, for readings with their stated deviations."""
    priors, guess, problem, equipment = objective.priors, objective.guess, objective.problem, objective.priors.equipment
    places, doubt = equipment.places, problem.doubt.copy()
    stated = priors.varying.classes.patterns[: Noise.powers].sum(axis=0)[places.voltage]
    shown = (guess.noise_factors[: Noise.powers] @ priors.varying.classes.patterns[: Noise.powers])[places.voltage]
    # What only one voltmeter varies by may be its noise or the twin's error, so each gets half.
    doubt[:, 0, 0] /= 2
    noise_pu = np.sqrt(shown[0] + doubt[:, 0, 0])
    # An angle has no noise of its own in a twin, so what is clearly beyond the stated one counts as the twin's error.
    chance = 1 + CLEAR_SIGMAS * np.sqrt(2 / objective.found.count)
    doubt[:, 1, 0] += np.maximum(shown[1] - chance * stated[1], 0)
    is_real = noise_pu >= FINEST_PU
    following = priors.lasting.by_place(guess.lasting)[places.step, FOLLOWING]
    return replace(
        problem,
        grid=replace(problem.grid, tap_std=np.sqrt(guess.varying[places.step] + np.square(following).sum(axis=1))),
        node_meters=replace(
            problem.node_meters,
            assumed_pu=np.sqrt(stated[0]) * is_real,
            noise_pu=noise_pu * is_real,
            stray_shares=problem.node_meters.stray_shares * _beyond_stated(objective),
        ),
        doubt=doubt,
        **_sources(problem, objective.found, is_shown=bool(equipment.is_read.any())),
    )


def fine_factors(objective: Objective, problem: Problem) -> np.ndarray:
    """As `Calibrated.std_factors`, for a twin from `as_estimator`."""
    factors = np.append(np.minimum(objective.guess.std_factors(objective.priors), 1), 1)
    factors[problem.voltage_columns[problem.node_meters.noise_pu > 0, 0]] = 1
    return factors[:-1]


def calibrated(objective: Objective, rng: np.random.Generator) -> Calibrated:
    """The mean of the draws, with their spread as its doubt."""
    priors, posterior = objective.priors, Posterior.of(objective, rng)
    places, guess, split = priors.equipment.places, posterior.mean.guess, objective.curvature.split
    problem = with_doubt(as_estimator(posterior.mean), objective, posterior, rng)
    if priors.equipment.is_learned:
        problem = replace(problem, load_variance=_unseen_load_variance(objective, problem))
    z_pu = (priors.impedances.basis_pu @ posterior.offsets[:split])[places.step]
    steps = np.square(priors.lasting.at(places.step, MEAN) @ posterior.offsets[split:]).mean(axis=1)
    variances = np.square(z_pu.real).mean(axis=1), np.square(z_pu.imag).mean(axis=1), steps
    odds = priors.lasting.by_place(posterior.probabilities)
    return Calibrated(
        problem=problem,
        branch_stds=np.sqrt(variances).T * np.abs(problem.grid.branches.turns[:, None]) ** [0, 0, 1],
        draws=kept_draws(objective, posterior, rng),
        length_spread=priors.impedances.length_spread(guess.impedance_factors),
        gain_std=priors.lasting.gain_std(guess.lasting_factors),
        std_factors=fine_factors(objective, problem),
        tap_odds=np.maximum(odds[places.step, MEAN], guess.varying[places.step] > 0),
        capacitor_odds=odds[places.power[1], SCALED],
    )


def _beyond_stated(objective: Objective) -> float:
    """The fit cannot tell a power meter's noise from what strays. This share of that is beyond the stated noise."""
    factors, seen = (
        objective.guess.noise_factors,
        objective.priors.varying.classes.patterns @ objective.found.information,
    )
    spare = max(1 - factors[Noise.powers], 0) * seen[Noise.powers]
    return max(1 - spare / (factors[Noise.stray] * seen[Noise.stray] + 1e-300), 0)


def _sources(problem: Problem, found: Likelihood, *, is_shown: bool) -> dict:
    """Their usual magnitudes are those that the estimator finds, if it has any voltmeter to go by."""
    if not is_shown:
        return {"unbalance_variance": SOURCE_UNBALANCE_PU**2}
    vm_pu, std_pu = found.source_pu.astype(float)
    own_pu = np.minimum(np.median(std_pu, axis=0), UNREAD_SOURCE_STD_PU)
    # How far the estimates of a source's phases move apart, beyond their own error and what chance adds to that.
    apart = np.eye(len(own_pu)) - problem.source_phases / problem.source_phases.sum(axis=1)
    degrees = max(np.trace(apart), 1)
    own = np.square(own_pu) @ apart.diagonal() / degrees
    chance = own * np.sqrt(2 / (degrees * found.count))
    excess = (vm_pu @ apart).var(axis=0).sum() / degrees - own
    unbalance = max(excess - 2 * chance, min(chance / 4, SOURCE_UNBALANCE_PU**2), LEAST_UNBALANCE_PU**2)
    return {
        "source_pu": vm_pu.mean(axis=0),
        "source_variance": vm_pu.var(axis=0) + own_pu**2 + LEAST_SOURCE_STD_PU**2,
        "unbalance_variance": float(unbalance) if apart.any() else 1.0,
    }


def _unseen_load_variance(objective: Objective, problem: Problem) -> np.ndarray:
    """At a node without a load, that of one too small to have been found there. It is no larger than a usual one."""
    equipment, nodes = objective.priors.equipment, np.arange(len(problem.nodes))
    information = objective.found.count * objective.found.information[equipment.places.power[0, nodes]]
    variance = 1 / (information / UNSEEN_LOAD_SIGMAS**2 + equipment.usual_mva**-2)
    return variance * (equipment.is_fed[nodes] & ~np.isin(nodes, equipment.start.loads.buses))
