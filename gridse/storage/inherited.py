"""What a migrated twin takes over from its format 1 model, since a made-up history cannot show it."""

from dataclasses import replace

import numpy as np

from gridse.learn.dipdnn.envelope import LEAST_REACH_PU
from gridse.model.loads import FACTORS
from gridse.model.problem import Meters, Problem
from gridse.storage import format1
from gridse.storage.synthetic_history import SyntheticHistory

# The range of a voltage that the old twin only guessed says nothing. A year's peak lies about four deviations out.
GUESS_SIGMAS = 5.0


def inherited_doubt(problem: Problem, history: SyntheticHistory) -> np.ndarray:
    """`Problem.doubt`. The fit knows how far the new twin may be from the old; add how far that was from the feeder."""
    arrays, loads, count = history.arrays, problem.loads, len(history.layout.loads)
    read_mva, weight = np.zeros((2, len(history.x), len(loads.buses), 2))
    read_mva[:, :count] = history.x[:, -2 * count :].reshape(-1, 2, count).mT
    weight[:, :count] = arrays["prior.is_read"][-2 * count :].reshape(2, count).T
    # Read to a thousandth of their size, the loads give the factors, in whose terms a sparse twin's doubt grows.
    factors = loads.forecast(read_mva, 1e6 * weight / np.square(loads.size_mva[:, None])).factors
    levels = np.column_stack([np.ones(len(factors)), factors])
    drives = np.linalg.lstsq(levels, history.drive)[0]
    first, second = np.triu_indices(1 + FACTORS)
    products = format1.impedance_covariance(arrays, drives[0], drives[1:])[:, first, second] * (1 + (first != second))
    doubt = np.column_stack([products, format1.added_variance(arrays, history.drive - levels @ drives)])
    doubt[:, 0] += format1.steady_variance(arrays)
    doubt, is_blind = (_by_node(part, len(problem.nodes)) for part in (doubt, format1.is_blind(arrays)))
    # Both twins allow for a node that never had a voltmeter, and once is enough.
    doubt[..., 0] -= is_blind * np.minimum(doubt[..., 0], problem.doubt[..., 0])
    return problem.doubt + doubt


def inherited_meters(meters: Meters, history: SyntheticHistory) -> Meters:
    """The flow meters, with what the real history left unexplained of each, which the fit took for stated noise."""
    steady = dict(zip(history.layout.outputs, format1.steady_variance(history.arrays), strict=True))
    return replace(meters, variance=meters.variance + [steady[channel] for channel in meters.channels])


def inherited_range(history: SyntheticHistory, rows: np.ndarray, voltages: np.ndarray) -> np.ndarray:
    """`Problem.usual_range`: that of the real history, moved to where the new twin has the `voltages` of some draws."""
    mean, is_known = voltages.mean(axis=0), history.is_known[: voltages.shape[1]]
    offset = history.arrays["envelope.centre"] - history.voltages[rows].mean(axis=0)
    guessed_reach = np.maximum(GUESS_SIGMAS * voltages.std(axis=0), LEAST_REACH_PU)
    centre, reach = mean + offset * is_known, np.where(is_known, history.arrays["envelope.reach"], guessed_reach)
    return np.stack([_by_node(edge, len(history.layout.nodes)) for edge in (centre - reach, centre + reach)])


def _by_node(outputs: np.ndarray, nodes: int) -> np.ndarray:
    """From all magnitudes, then all angles, then the flows, to each node's magnitude and angle."""
    return np.stack([outputs[:nodes], outputs[nodes : 2 * nodes]], axis=1)
