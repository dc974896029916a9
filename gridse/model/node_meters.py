"""What the history showed of the meters at the nodes."""

import math
from dataclasses import dataclass

import numpy as np

# ANSI C12.20's class 0.5, the loosest in use for smart meters, and the deviation of errors spread evenly within it.
CLASS_LIMIT = 0.005
CLASS_STD = CLASS_LIMIT / math.sqrt(3)
# No real voltmeter is finer: this is 5 mV at 240 V. Finer readings come from a power flow, and have no meter to learn.
FINEST_PU = 2e-5


@dataclass(frozen=True)
class NodeMeters:
    """By node. A voltmeter reads `(1 + gain) |V|` plus noise."""

    gains: np.ndarray
    assumed_pu: np.ndarray
    """The deviation that its readings had in the history, stated or by default."""
    noise_pu: np.ndarray
    """The deviation that the history showed, which takes that one's place. Both are zero where nothing was measured."""
    blind_variance: np.ndarray
    """Of a lasting error of the magnitude that no reading can show, such as the gain that all voltmeters share."""
    stray_shares: np.ndarray
    """The variance of the instant's power about its meter's mean over the interval, over the load's own variance."""

    @classmethod
    def ideal(cls, nodes: int) -> "NodeMeters":
        """Meters that read as they say."""
        return cls(*np.zeros((5, nodes)))

    def placed(self, nodes: np.ndarray, count: int) -> "NodeMeters":
        """At some of a larger number of nodes."""
        table = np.zeros((len(vars(self)), count))
        table[:, nodes] = list(vars(self).values())
        return NodeMeters(*table)
