"""The prior of the errors that vary: noise, regulators, switched capacitors, and loads without a meter.

Whole classes of places share a variance. A single place has one of its own beyond that only if it pays its price.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from scipy import sparse

from gridse.learn.fit.likelihood import Likelihood, finest_stds
from gridse.learn.fit.priors.equipment import Equipment
from gridse.learn.fit.priors.widths import Classes
from gridse.linear.switches import gain_of

# Five deviations, since there are thousands of places to try. Hours are alike and real noise is not Gaussian, so chance
# also gains something in each snapshot: as much as a variance that is 15% above the expected one.
PRICE, PRICE_PER_SNAPSHOT = 25.0, 0.01
# What a known control pays less than a noisy meter, and what something unnamed pays more.
CONTROL_PRICE, UNNAMED_PRICE = -10.0, 8.0
# A meter whose error is plainly no noise gives way to a cause that pays this much more.
MOST_HANDICAP = 2 * UNNAMED_PRICE
# No regulator reaches further, and no one load varies by more than this share of the feeder's.
MOST_TAP_STD, MOST_LOAD_SHARE = 0.1, 0.5
# About what a regulator and a capacitor that the twin lacks make it miss. The fit starts with that much noise, so
# that the estimator does not bend the loads to meet the readings.
FIRST_VOLTAGE_PU, FIRST_FLOW_SHARE = 0.02, 0.3
# Of the logarithm of a class's factor. A stated deviation can be anything, and an unread load's variance cannot.
NOISE_SPREAD, UNREAD_SPREAD, UNREAD_FACTORS = 10.0, 1.0, (0.01, 25.0)
# The share of a load's own variance by which its instants stray from its interval means: at first, and its bounds.
FIRST_STRAY_SHARE, LEAST_STRAY_SHARE, MOST_STRAY_SHARE = 1e-3, 1e-15, 5.0

# Of the default deviations: the first fit takes no reading as finer. A twin that still lacks a tap or a capacitor would
# spread it over all the narrow errors to meet finer ones, and its faults would pass for bad readings.
COARSE_SHARE = 0.25

Noise = IntEnum("Noise", "voltmeters source_voltmeters angles powers stray unread flows", start=0)


@dataclass(frozen=True)
class VaryingPrior:
    """Of each of the `Places`. Its classes are those of `Noise`."""

    classes: Classes
    unread: Classes
    """One for each known load. Its factor multiplies that of `Noise.unread`."""
    prices: np.ndarray
    most: np.ndarray
    """The largest variance of its own."""
    channel_classes: np.ndarray
    """The class whose factor is on each channel's stated variance."""
    unread_covariance: np.ndarray
    """Of what its meter does not read of each known load, given the rest."""
    first_factors: np.ndarray
    first_variance: np.ndarray
    """Known regulators and capacitors are free to move until they are seen to stand still."""
    is_meter: np.ndarray

    @classmethod
    def of(cls, equipment: Equipment, *, is_first: bool) -> "VaryingPrior":
        """The meters' classes are multiples of their stated variances, and are coarse in the first fit."""
        places, start, stated = equipment.places, equipment.start, equipment.history.usual[1]
        at_loads, own, is_unread = places.power[:, start.loads.buses].T, start.loads.own_covariance, equipment.is_unread
        magnitudes, angles = start.voltage_columns.T
        is_source = ~equipment.is_fed[: len(start.nodes)]
        is_read = ~is_unread[:, :, None] & ~is_unread[:, None]
        unread_covariance = own - own @ np.linalg.pinv(own * is_read) @ own

        patterns = np.zeros((len(Noise), places.count))
        patterns[Noise.voltmeters, places.voltage[0]] = stated[magnitudes] * ~is_source
        patterns[Noise.source_voltmeters, places.voltage[0]] = stated[magnitudes] * is_source
        patterns[Noise.angles, places.voltage[1]] = stated[angles] * np.radians(1) ** 2
        patterns[Noise.powers, at_loads] = stated[start.load_columns]
        patterns[Noise.flows, places.flow] = stated[start.meter_columns]
        patterns[Noise.stray, at_loads] = FIRST_STRAY_SHARE * np.diagonal(own, axis1=1, axis2=2) * ~is_unread
        patterns[Noise.unread, at_loads] = np.diagonal(unread_covariance, axis1=1, axis2=2) * is_unread
        channel_classes = np.full(len(stated), Noise.powers)
        channel_classes[magnitudes] = np.where(is_source, Noise.source_voltmeters, Noise.voltmeters)
        channel_classes[angles], channel_classes[start.meter_columns] = Noise.angles, Noise.flows
        channel_classes, is_used = channel_classes[:-1], stated[:-1] > 0
        default_stds = np.fmax(start.std_rules[:, 0] * equipment.history.usual[0][:-1], start.std_rules[:, 1])
        finest, coarsest, usual, counts = (
            np.bincount(channel_classes[is_used], part[is_used], len(Noise)) + 1e-300
            for part in (np.square(finest_stds(start)), np.square(COARSE_SHARE * default_stds), stated[:-1], is_used)
        )
        coarse = coarsest / usual * (counts >= 1)
        least, most = np.maximum(np.minimum(finest / usual, 1), coarse * is_first), np.maximum(coarse, 1)
        least[Noise.source_voltmeters] = most[Noise.source_voltmeters] if is_first else least[Noise.source_voltmeters]
        # A meter that a tap or a load could stand in for is no worse than it says, unless it pays for being so.
        most[[Noise.voltmeters, Noise.angles]] = np.inf
        least[Noise.stray], most[Noise.stray] = (
            LEAST_STRAY_SHARE / FIRST_STRAY_SHARE,
            MOST_STRAY_SHARE / FIRST_STRAY_SHARE,
        )
        least[Noise.unread], most[Noise.unread] = UNREAD_FACTORS
        spreads = np.where(np.arange(len(Noise)) == Noise.unread, UNREAD_SPREAD, NOISE_SPREAD)
        classes = Classes(sparse.csr_array(patterns), spreads, np.column_stack([least, most]))
        first_factors, voltages = np.ones(len(Noise)), [Noise.voltmeters, Noise.angles]
        first_factors[voltages] = (FIRST_VOLTAGE_PU**2 * counts / usual)[voltages] * [1, np.degrees(1) ** 2]
        first_factors = np.where(patterns.any(axis=1), np.maximum(first_factors, least), 1)

        more, most = np.full(places.count, UNNAMED_PRICE), np.zeros(places.count)
        # Above a single voltmeter a moving tap fits just as that meter's noise does, which is far commoner.
        most[places.step] = MOST_TAP_STD**2 * (equipment.voltmeters_fed > 1)
        most[places.step[equipment.regulators]] = MOST_TAP_STD**2
        most[places.power] = (MOST_LOAD_SHARE * equipment.total_mva) ** 2 * equipment.is_fed
        most[places.power[1]] = np.maximum(most[places.power[1]], equipment.capacitor_mvar**2)
        most[places.voltage] = equipment.is_read.T
        most[places.flow] = np.square(start.loads.size_mva.sum() * start.meters.units)
        more[np.append(places.voltage, places.flow)] = more[at_loads[is_unread]] = 0
        more[places.step[equipment.regulators]] = more[places.power[1, equipment.capacitor_mvar > 0]] = CONTROL_PRICE

        first_variance = np.zeros(places.count)
        first_variance[places.flow] = FIRST_FLOW_SHARE**2 * most[places.flow]
        first_variance[places.step[equipment.regulators]] = (MOST_TAP_STD / 2) ** 2
        first_variance[places.power[1]] = np.square(equipment.capacitor_mvar / 2)
        is_meter = np.isin(np.arange(places.count), np.append(places.voltage, places.flow))
        prices = price_of(len(equipment.history.z)) + more
        cells = np.arange(len(own)).repeat(2), at_loads.ravel()
        by_load = sparse.csr_array((patterns[Noise.unread, cells[1]], cells), (len(own), places.count))
        unread = Classes(by_load, np.full(len(own), UNREAD_SPREAD), np.tile(UNREAD_FACTORS, (len(own), 1)))
        return cls(
            classes, unread, prices, most, channel_classes, unread_covariance, first_factors, first_variance, is_meter
        )

    def updated(
        self, factors: np.ndarray, shares: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The classes' factors, what each gains, and the unread loads' `shares`, from the two kinds of score."""
        patterns = self.classes.patterns.toarray()
        patterns[Noise.unread] = shares @ self.unread.patterns
        after, gains = replace(self.classes, patterns=patterns).updated(factors, *scores)
        before = factors[Noise.unread]
        shares = self.unread.updated(shares, scores[0] * before**2 / after[Noise.unread], scores[1] * before)[0]
        return after, gains, shares

    def persistence(self, found: Likelihood) -> np.ndarray:
        """In chi-square, how plainly each meter's error is no noise, since it lasts for hours as a tap does."""
        scores = found.scores[self.is_meter].astype(float)
        alike = np.vecdot(scores[:, 1:], scores[:, :-1]) / (np.vecdot(scores, scores) + 1e-300)
        persistence = np.zeros(len(self.is_meter))
        persistence[self.is_meter] = scores.shape[1] * np.square(alike)
        return persistence

    def offers(
        self, variance: np.ndarray, squares: np.ndarray, information: np.ndarray, found: Likelihood, worth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each place the best change of its own variance, and what that gains.

        `worth` is what the lasting errors gain that come with each variance, and would go with it.
        """
        # Where a few snapshots hold most of the information, it is as if there were only those.
        count = found.count / found.unevenness
        squares, information = found.unevenness * squares, found.unevenness * information
        best = np.divide(squares - information, np.square(information), out=-variance, where=information > 0)
        best = np.clip(variance + best, 0, self.most) - variance
        by_best = count * gain_of(best, squares, information) - self.prices
        by_none = np.where(variance > 0, count * gain_of(-variance, squares, information) + self.prices - worth, 0)
        return np.where(by_best > by_none, best, -variance), np.maximum(by_best, by_none)


def price_of(snapshots: int) -> float:
    """Of a variance that nothing names."""
    return PRICE + PRICE_PER_SNAPSHOT * snapshots
