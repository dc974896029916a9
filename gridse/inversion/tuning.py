"""Choose alpha and beta in five runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

FIRST_ALPHAS = (0.1, 1.0, 10.0)
BETA_PER_ALPHA = 10.0


@dataclass(frozen=True)
class Tuned:
    """The best weights, and the error of each pair that was tried."""

    alpha: float
    beta: float
    errors: dict[tuple[float, float], float]


def tune(error: Callable[[float, float], float]) -> Tuned:
    """Three decades, then two values around the best. `error(alpha, beta)` must use targets that are never scored."""
    errors: dict[tuple[float, float], float] = {}

    def best_after(alphas: tuple[float, ...]) -> tuple[float, float]:
        errors.update({(alpha, BETA_PER_ALPHA * alpha): error(alpha, BETA_PER_ALPHA * alpha) for alpha in alphas})
        return min(errors, key=lambda pair: math.inf if math.isnan(errors[pair]) else errors[pair])

    alpha, _ = best_after(FIRST_ALPHAS)
    return Tuned(*best_after((alpha / math.sqrt(10), alpha * math.sqrt(10))), errors)
