"""The ways in which a meter, or a whole part of a feeder, can be connected to the three phases."""

import numpy as np

from gridse.learn.start.graph.wiring import TURNS

# For phases k and l, how many steps l lies after k.
STEPS = (np.arange(3) - np.arange(3)[:, None]) % 3
# The same steps, counted from the other end.
BACK = [0, 2, 1]
# Of a connection between two phases against one to a single phase: about one customer in fifty.
BETWEEN_LOG_ODDS = np.log(0.02)

_ACROSS = (np.roll(np.eye(3), 1, axis=1) - np.roll(np.eye(3), 2, axis=1)) * TURNS
# The first three are the phases. The others lie between the two phases other than a, b and c, as a load in delta does,
# or anything behind a delta-wye transformer. A row is each phase's share both of the power and of the relative drop.
SHARES = np.vstack([np.eye(3), _ACROSS / _ACROSS.sum(axis=1, keepdims=True)])


def by_phase(log_likelihoods: np.ndarray) -> np.ndarray:
    """From the six connections on the last axis to the three phases. One between two phases may be called either."""
    on_phase, between = np.split(log_likelihoods, 2, axis=-1)
    either = np.logaddexp(np.roll(between, 1, axis=-1), np.roll(between, 2, axis=-1))
    return np.logaddexp(on_phase, either + BETWEEN_LOG_ODDS - np.log(2))
