"""The simple ways in which a meter or the network can change, and how likely each is before any reading."""

from enum import Enum, auto
from typing import NamedTuple, TypeVar

import numpy as np

from gridse.auditing.evidence import Evidence, Pattern
from gridse.linear.switches import gain_of

# That a meter has a fault of one kind in a period.
METER_ODDS = 0.005
# That somewhere in a feeder a tap has been moved, and that a line or a capacitor has changed.
TAP_ODDS, NETWORK_ODDS = 0.002, 0.05
# In chi-square. There are many times at which a fault can begin, and few faults end by themselves.
START_PRICE, END_PRICE = 4.0, 8.0
# Of the logarithm of a sound voltmeter's variance, from one period to another.
NOISE_SPREAD = 0.25


Sum = TypeVar("Sum", np.ndarray, float)


class Change(Enum):
    """What may have changed, and the unit of its size."""

    bias = auto()
    """A voltmeter's gain."""
    scale = auto()
    """A customer's load, as a share of what its meter reads."""
    load = auto()
    """A steady load beside it [MW]."""
    flow = auto()
    """A flow meter's gain."""
    reactive = auto()
    """A steady Q [Mvar]."""
    ratio = auto()
    """That of a branch."""
    impedance = auto()
    """Its impedance [pu]."""


class Prior(NamedTuple):
    """Of an error's size. It is narrow unless there is a fault, which makes it wide at a price in chi-square."""

    narrow_std: np.ndarray | float
    wide_std: np.ndarray | float
    price: np.ndarray | float
    centre: float = 0.0
    """Of the wide one."""

    def at(self, which: int | np.ndarray | tuple[slice, None]) -> "Prior":
        """Of some of its places."""
        return self._replace(narrow_std=np.asarray(self.narrow_std)[which], wide_std=np.asarray(self.wide_std)[which])

    def gain(self, a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
        """How far the fault would lower the cost, before its price. Beyond `wide_std`, sizes have Cauchy's tail."""
        left, wide = a - self.centre * b, np.square(self.wide_std) + 1e-30
        variance = np.maximum(np.square(left / b) * (self.centre == 0), wide)
        return self.centre * (a + left) + gain_of(variance, np.square(left), np.asarray(b)) - np.log(variance / wide)

    def strain(self, a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
        """How much less the error would gain if it were narrow. It is a fault if that exceeds the price."""
        return self.gain(a, b) - gain_of(np.square(self.narrow_std), np.square(a), np.asarray(b))


def is_fitted(evidence: Evidence, change: Change | None) -> bool:
    """Whether the twin has chosen the size that this error has over the whole period, so that only a step is news."""
    return evidence.is_history and change not in (None, Change.scale)


def beyond_whole(a: Sum, b: Sum, whole_a: Sum, whole_b: Sum) -> Sum:
    """The `a` of a part of the period, less its share of the whole period's."""
    return a - whole_a * np.minimum(b / whole_b, 1)


def price_of(odds: float) -> float:
    """In chi-square."""
    return -2 * float(np.log(odds))


def candidates(evidence: Evidence, change: Change) -> tuple[Pattern, Prior]:
    """Each place that can have this change, as a row of one pattern and of one prior.

    A narrow size is about what a learned twin errs by, and a wide one what such faults are like in the field.
    """
    problem, places, z = evidence.problem, evidence.places, evidence.readings.values
    is_metered = np.append(~np.isnan(z).all(axis=0), False)[problem.load_columns[:, 0]]
    sizes_mva, total_mva = problem.loads.size_mva[is_metered], problem.loads.size_mva.sum()
    read_mw, customers = z[:, problem.load_columns[is_metered, 0]].T, places.power[0, problem.loads.buses[is_metered]]
    series: np.ndarray | float = 1.0
    narrow: np.ndarray | float
    wide: np.ndarray | float
    match change:
        case Change.bias:
            some, narrow, wide = evidence.voltmeters, 1e-4, 0.01
        case Change.scale:
            some, series, narrow, wide = customers, read_mw, 0.02, 0.7
        case Change.load:
            some, series, narrow, wide = customers, 0 * read_mw + 1, 0.02 * sizes_mva, sizes_mva
        case Change.flow:
            some, series, narrow, wide = places.flow, evidence.flows, 0.001, 0.2
        case Change.reactive:
            some, narrow, wide = places.power[1], 0.005 * total_mva, 0.2 * total_mva
        case Change.ratio:
            some, narrow, wide = places.step, 1e-4, 0.02
        case Change.impedance:
            wide = np.abs(problem.tree.z_pu[problem.tree.branch_points])
            wide = wide + 0.1 * wide.mean()
            some, series, narrow = places.step, evidence.drops, 0.05 * wide
    by_feeder = {Change.reactive: NETWORK_ODDS, Change.ratio: TAP_ODDS, Change.impedance: NETWORK_ODDS}
    price = price_of(by_feeder[change] / len(some) if change in by_feeder else METER_ODDS)
    pattern = Pattern(some, np.broadcast_to(np.asarray(series, np.float32), (len(some), len(z))))
    return pattern, Prior(np.broadcast_to(narrow, len(some)), np.broadcast_to(wide, len(some)), price)


def noise_gain(squares: np.ndarray | float, count: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """What more noise at a voltmeter would gain, and its `Prior.strain`, from the sum of its squares."""
    count = np.maximum(count, 1)
    ratio = np.maximum(squares / count, 1)
    return count * (ratio - 1 - np.log(ratio)), np.square(np.log(ratio)) / (NOISE_SPREAD**2 + 2 / count)
