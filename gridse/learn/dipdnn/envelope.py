"""What the training history covered."""

from dataclasses import replace

import numpy as np

from gridse.estimation.twin import Twin

DISTANCE_QUANTILE = 0.997
MARGIN = 1.1
LEAST_REACH_PU = 0.005
# A history of this many days has shown about half the range that its own weather and habits will bring.
HALF_RANGE_DAYS = 6.0


def with_envelope(twin: Twin, voltages: np.ndarray, distance: np.ndarray, is_checked: np.ndarray, days: float) -> Twin:
    """The twin, knowing the range of each voltage and the largest usual distance of the inputs from their mean.

    They come from the estimates of a history. Under 1% of its validation snapshots fall outside.
    """
    low, high, unseen = voltages.min(axis=0), voltages.max(axis=0), 1 + HALF_RANGE_DAYS / days
    limit = max(np.quantile(part, DISTANCE_QUANTILE, method="higher") for part in (distance, distance[is_checked]))
    reach = np.maximum(MARGIN * unseen * (high - low) / 2, LEAST_REACH_PU)
    usual_range = ((low + high) / 2 + np.array([-reach, reach])).reshape(2, 2, -1).mT.copy()
    problem = replace(twin.problem, usual_range=usual_range)
    return replace(twin, problem=problem, usual_distance=float(MARGIN * unseen**2 * limit))
