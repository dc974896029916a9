"""How the Q of a load whose meter reads only P follows that P's own variation."""

import numpy as np

from gridse.learn.fit.likelihood import Likelihood
from gridse.learn.fit.priors.equipment import Equipment

# Of Q over P, beyond the usual ratio: power factors from 0.87 to 0.99 are within one deviation. Most of that is common
# to a feeder's customers.
SHARED_STD, OWN_STD = 0.15, 0.1


def cost(ratios: np.ndarray) -> float:
    """Under the prior."""
    return float(ratios @ _precision_times(ratios))


def step(ratios: np.ndarray, equipment: Equipment, found: Likelihood) -> np.ndarray:
    """Newton's, with all else held. The loads vary by themselves independently, so only the prior couples them."""
    start, history = equipment.start, equipment.history
    loads, columns = start.loads.some(equipment.lacks_q), start.load_columns[equipment.lacks_q, 0]
    expected_mw = loads.mean_mva[:, :1] + loads.loadings_mva[:, 0] @ history.factors[found.sample].T
    own_mw, places = np.nan_to_num(history.z[np.ix_(found.sample, columns)].T - expected_mw), equipment.places.power[1]
    slope = found.count * (found.scores[places[loads.buses]] * own_mw).mean(axis=1) - _precision_times(ratios)
    variance = 1 / (found.count * found.information[places[loads.buses]] * own_mw.var(axis=1) + OWN_STD**-2)
    shared = 1 / _shared_precision(len(ratios)) - variance.sum()
    return variance * (slope + variance @ slope / shared)


def _precision_times(ratios: np.ndarray) -> np.ndarray:
    return ratios / OWN_STD**2 - _shared_precision(len(ratios)) * ratios.sum()


def _shared_precision(count: int) -> float:
    return SHARED_STD**2 / OWN_STD**2 / (OWN_STD**2 + count * SHARED_STD**2)
