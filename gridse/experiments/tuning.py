"""Choose a model's rate on validation data."""

import math
from collections.abc import Callable
from typing import TypeVar

from gridse.progress import log

Trial = TypeVar("Trial")
RATE_FACTOR = 2
# Bounds the search of a model that never learns: a thousand times the first rate, or a thousandth.
MOST_RUNGS = 10


def best_rate(trial: Callable[[float], tuple[float, Trial]], first: float) -> tuple[Trial, dict[float, float]]:
    """Double or halve the rate until the best has a worse one on each side. Returns its trial, and all rates' errors.

    Of equal errors the lower rate counts as better, since a rate that is far too high leaves a model at its start.
    """
    errors: dict[int, float] = {}
    best, rung = 0, 0
    while True:
        error, found = trial(first * RATE_FACTOR**rung)
        errors[rung] = math.inf if math.isnan(error) else error
        if (errors[rung], rung) <= (errors[best], best):
            best, winner = rung, found
        untried = [near for near in (best + 1, best - 1) if near not in errors and abs(near) <= MOST_RUNGS]
        if not untried:
            break
        rung = untried[0]
    if abs(best) == MOST_RUNGS:
        log.warning("The best rate, %g, is the last that was tried", first * RATE_FACTOR**best)
    return winner, {first * RATE_FACTOR**rung: errors[rung] for rung in sorted(errors)}
