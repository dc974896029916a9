"""Learn the loads' habits from a history."""

import numpy as np
import pandas as pd

from gridse.learn.weekend import likeliest_zone
from gridse.model.arrays import row_chunks
from gridse.model.habits import SLOTS, Habits, slots_of
from gridse.model.loads import FACTORS
from gridse.model.problem import Problem
from gridse.tables.weeks import DAY, usual_step

# Each figure is drawn towards the wider one that it refines, which counts as this many days.
PRIOR_DAYS = 6.0
# Snapshots times loads at a time.
CHUNK_CELLS = 50_000


def fit_habits(
    problem: Problem, z: np.ndarray, std: np.ndarray, times: pd.DatetimeIndex, timezone: str | None
) -> Habits:
    """A slot's figures refine those of its hour on all days, and those refine the whole history's.

    `timezone` is the feeder's, if it is known.
    """
    loads, columns = problem.loads, problem.load_columns
    if times.hasnans or times[-1] - times[0] < 2 * PRIOR_DAYS * DAY:
        return Habits.none(len(columns))
    is_utc = times.tz is not None and timezone is None
    if is_utc:
        timezone = likeliest_zone(z[:, columns[columns[:, 0] >= 0, 0]], times)
    slots = slots_of(times, timezone)
    members = np.eye(SLOTS)[:, slots]
    factors, moments = np.empty((len(z), FACTORS)), np.zeros((3, SLOTS, len(columns), 2))
    unknown = np.zeros((SLOTS, FACTORS, FACTORS))
    for rows in row_chunks(len(z), len(columns), CHUNK_CELLS):
        weights = problem.weights(z[rows], std[rows])[:, columns]
        read_mva = np.nan_to_num(z[rows][:, columns])
        forecast = loads.forecast(read_mva, weights, widening=1)
        factors[rows] = forecast.factors
        own_mva = (read_mva - loads.mean_mva - np.tensordot(forecast.factors, loads.loadings_mva, (1, 2))) * (
            weights > 0
        )
        moments += [np.tensordot(members[:, rows], part, 1) for part in (weights > 0, own_mva, np.square(own_mva))]
        unknown += np.tensordot(members[:, rows], forecast.factor_covariance, 1)
    prior, counts = PRIOR_DAYS * max(pd.Timedelta(hours=1) / usual_step(times), 1), members.sum(axis=1)

    def shrunk(sums: np.ndarray, counts: np.ndarray, start: np.ndarray | float) -> np.ndarray:
        hours = (sums[:24] + sums[24:] + prior * start) / (counts[:24] + counts[24:] + prior)
        return (sums + prior * np.concatenate([hours, hours])) / (counts + prior)

    means = shrunk(members @ factors, counts[:, None], 0.0)
    left = factors - means[slots]
    squares = np.einsum("st,tf,tg->sfg", members, left, left) + unknown
    covariance = shrunk(squares, counts[:, None, None], np.eye(FACTORS))
    # A mean that was found from few days is itself in doubt.
    widening = 1 + prior / PRIOR_DAYS / (counts + prior)
    read, sums, squares = moments
    own_means = shrunk(sums, read, 0.0)
    squares = (squares - 2 * own_means * sums + read * np.square(own_means)).sum(axis=2)
    usual = moments[2].sum(axis=(0, 2)) / np.maximum(read.sum(axis=(0, 2)), 1) + 1e-30
    # A load that is never read varies as the others do at that time.
    common = shrunk((squares / usual).sum(axis=1), read.sum(axis=(1, 2)), 1.0)[:, None]
    shares = common * shrunk(squares / usual / common / 4, read.sum(axis=2) / 4, 1.0)
    roots = np.linalg.cholesky(covariance * widening[:, None, None])
    return Habits(means, roots, own_means, shares * widening[:, None], timezone, is_utc)
