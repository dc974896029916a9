"""Learn the remainder: how far the weather moves all resistances, and a few free directions for what is left."""

import numpy as np

from gridse.learn.fit.guess import Guess, Priors
from gridse.learn.fit.likelihood import Likelihood
from gridse.learn.fit.priors.varying import price_of
from gridse.learn.fit.standin import Standin
from gridse.learn.fit.steps import as_steps
from gridse.linear.places import Places
from gridse.linear.switches import gain_of
from gridse.model.problem import Detail

# Copper and aluminium gain 0.4% a kelvin, and no conductor's temperature has a deviation of more than 25 K.
MOST_WARMING_STD = 0.1
# Each costs the estimator about a tenth of its time. Real meters have shown three or four.
MOST_DIRECTIONS = 6
# The best direction in pure noise gains about 2 for each voltmeter, by Marchenko and Pastur's law.
PRICE_PER_VOLTMETER = 3.0
POWER_ROUNDS = 4
# Enough to show how much the loads' own variation adds to what the weather does.
OWN_SNAPSHOTS = 40


def remainder_cost(priors: Priors, guess: Guess) -> float:
    """The prices of the directions that a guess has."""
    warming_price = price_of(len(priors.equipment.history.z)) * bool(guess.warming_variance)
    return warming_price + len(guess.directions) * _direction_price(priors)


def _direction_price(priors: Priors) -> float:
    history = priors.equipment.history
    return price_of(len(history.z)) + PRICE_PER_VOLTMETER * history.stride * priors.equipment.is_read[:, 0].sum()


def warming(variance: float, standin: Standin, found: Likelihood, floor: float) -> tuple[float, float]:
    """The best variance, and what it gains. It is taken up only if it gains more than `floor`."""
    usual, steps = standin.usual, Places.of(standin.usual.problem).step
    points = usual.problem.tree.branch_points
    patterns, own = (
        found.phasors(Detail.start_i)[points],
        found.currents[:, :: 1 + found.scores.shape[1] // OWN_SNAPSHOTS],
    )
    per_current = usual.problem.tree.z_pu.real[points] / usual.v[points]
    scores = per_current @ (found.scores[steps] * found.currents)
    scores += ((per_current * patterns.T) @ found.scores[steps] * found.series).sum(axis=0)
    currents = np.hstack([patterns / np.sqrt(found.count), own / np.sqrt(own.shape[1])])
    columns = usual.errors[:, steps] @ (per_current[:, None] * currents).real
    information = -np.vdot(columns, standin.system.solve(columns))
    squares, price = np.square(scores.real).mean(), price_of(found.count)
    best = np.clip(variance + (squares - information) / max(information**2, 1e-300), 0, MOST_WARMING_STD**2)
    by_best, by_none = found.count * gain_of(np.array([best, 0]) - variance, np.array(squares), np.array(information))
    if by_best - by_none <= price + floor * (not variance):
        return 0.0, by_none + price * bool(variance)
    return float(best), by_best - price * (not variance)


def directions(priors: Priors, now: np.ndarray, standin: Standin, found: Likelihood, floor: float) -> np.ndarray:
    """The best directions among those that there are `now`, and the strongest patterns that they leave over."""
    places, is_read = priors.equipment.places, priors.equipment.is_read[:, 0]

    def whole_scores(some: np.ndarray) -> np.ndarray:
        """The sample's, with further columns for the history's patterns."""
        patterns = -standin.usual.errors[:, some].T @ standin.responses * np.sqrt(found.scores.shape[1] / found.count)
        return np.hstack([found.scores[some], patterns.astype(found.scores.dtype)])

    scale = np.sqrt(found.information[places.voltage[0, is_read]])
    scale = np.maximum(scale, 1e-3 * scale.max(initial=0) + 1e-30)[:, None]
    patterns = _strongest(whole_scores(places.voltage[0, is_read]) / scale) / scale
    basis = np.vstack([now, as_steps(priors.equipment.start, is_read, patterns).T])
    columns = standin.usual.errors[:, places.step] @ basis.T
    values, vectors = np.linalg.eigh(-columns.T @ standin.system.solve(columns))
    whitening = (vectors / np.sqrt(np.abs(values) + 1e-300))[:, values > 1e-6 * max(values.max(initial=0), 1)]
    scores = whitening.T @ basis @ whole_scores(places.step)

    # In these coordinates the present covariance and the noise add up to one, which gives the noise.
    present = np.linalg.pinv(whitening)[:, : len(now)]
    noise, axes = np.linalg.eigh(np.eye(len(present)) - present @ present.T)
    root = axes * np.sqrt(noise.clip(1e-12))
    seen = np.linalg.solve(root, scores)
    ratios, turns = np.linalg.eigh(seen @ seen.T / found.scores.shape[1])
    ratios, turns = ratios[::-1].clip(1)[:MOST_DIRECTIONS], turns[:, ::-1][:, :MOST_DIRECTIONS]
    is_new = np.arange(len(ratios)) >= len(now)
    pays = found.count * (ratios - 1 - np.log(ratios)) > _direction_price(priors) + floor * is_new
    return (whitening @ root @ turns * np.sqrt(ratios - 1))[:, pays].T @ basis


def _strongest(series: np.ndarray) -> np.ndarray:
    """The leading patterns of some rows, by subspace iteration from the first snapshots."""
    patterns = series[:, :MOST_DIRECTIONS]
    for _ in range(POWER_ROUNDS):
        patterns = np.linalg.qr(series @ (series.T @ patterns))[0]
    return patterns.astype(float)
