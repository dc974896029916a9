"""The one rule for every claim: a finding, a wrong line, a wrong phase label, a moved tap, a sentence of a summary."""

import numpy as np
from scipy.special import ndtr

# A claim is made from this probability on. Whatever is less sure is left to the bars.
SURE = 0.95


def is_claimed(probability: np.ndarray | float) -> np.ndarray:
    """Whether something is sure enough to be said."""
    return np.asarray(probability) >= SURE


def beyond_chance(sigmas: np.ndarray | float, tried: int = 1) -> np.ndarray:
    """The probability that none of so many figures would lie so many deviations out by chance."""
    return np.maximum(1 - 2 * tried * ndtr(-np.maximum(sigmas, 0)), 0)
