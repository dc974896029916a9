"""The prior of the voltmeters' gains. Impedances then come from how the voltages vary, and gains from their means."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.model.node_meters import CLASS_LIMIT, CLASS_STD, OUTLIER_LIMITS

# The limit and the spread of class 1. A wider one is a ratio that the twin still lacks.
LOOSEST_LIMIT, MOST_STD = 2 * CLASS_LIMIT, 2 * CLASS_STD
# Under that of class 0.1. Meters that agree so closely are calibrated, and what is left is the twin's to explain.
LEAST_STD = 4e-4
# An outlier lies this many spreads out, within `OUTLIER_LIMITS`. That is also what it costs, whatever its size, so
# that a ratio pays as soon as it explains two of them.
OUTLIER_SIGMAS = 4.0
# More of them than this are a fault of the twin, and would leave nothing to hold the level.
OUTLIER_SHARE = 0.1
# A voltmeter that is further off has the wrong nominal voltage, which a ratio describes.
MOST_GAIN = 0.05
# The median difference of two normal draws, in deviations; and how many differences make it sure enough.
MEDIAN_STEP, LEAST_STEPS = 0.954, 8
# Until the history shows this many gains, the class makes up the rest.
LEAST_SHOWN = 2.0
# Times the precision of a level's prior: more than a year of angles seems to know of it.
HELD_LEVEL = 1e5


@dataclass(frozen=True)
class GainPrior:
    """Most gains have one spread, which starts at that of the meters' class and is then learned. A few are outliers."""

    nodes: np.ndarray
    """Those with a voltmeter."""
    known_stds: np.ndarray
    """NaN for a real meter. The others are a region's estimates of its root."""
    outlier_stds: np.ndarray
    """Zero for a usual meter."""
    std: float = CLASS_STD
    shown: tuple[float, float] = (0.0, 0.0)
    """The sum of the usual gains' squares, and how many meters that amounts to."""
    elsewhere: tuple[float, float] = (0.0, 0.0)
    """The same in the feeder's other regions."""
    is_given_up: bool = False

    @classmethod
    def of(cls, nodes: np.ndarray) -> "GainPrior":
        """Of real meters."""
        return cls(nodes, np.full(len(nodes), np.nan), np.zeros(len(nodes)))

    @property
    def stds(self) -> np.ndarray:
        """Of each gain."""
        return np.where(np.isnan(self.known_stds), np.maximum(self.std, self.outlier_stds), self.known_stds)

    @property
    def limits(self) -> np.ndarray:
        """Of each gain's size. A usual one can go just far enough to become an outlier."""
        return np.where((self.outlier_stds > 0) | ~np.isnan(self.known_stds), MOST_GAIN, 2 * MOST_STD)

    @property
    def free(self) -> np.ndarray:
        """The nodes whose gain is fitted."""
        return self.nodes[self.stds > 0]

    def level_variance(self, zones: np.ndarray) -> np.ndarray:
        """For each node, that of the error which its zone's gains share by chance, and which no history shows."""
        totals = np.bincount(zones[self.free], self.stds[self.stds > 0] ** -2, zones.max() + 1)
        return np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)[zones]

    def level_precision(self, zones: np.ndarray) -> np.ndarray:
        """Between the `free` gains. It holds each zone's level still, which any fault of the twin would drag along."""
        weights, own = self.stds[self.stds > 0] ** -2, zones[self.free]
        return HELD_LEVEL * self.level_variance(zones)[self.free] * np.outer(weights, weights) * (own == own[:, None])

    def are_implausible(self, gains: np.ndarray) -> bool:
        """Whether too many lie beyond any class. They are then the twin's own error, and say nothing of the meters."""
        sizes = np.abs(gains[np.isnan(self.known_stds)])
        return int((sizes > LOOSEST_LIMIT).sum()) > max(1, OUTLIER_SHARE * len(sizes))

    def given_up(self) -> "GainPrior":
        """With none fitted. The bars must then allow for the whole class."""
        return replace(self, std=0.0, outlier_stds=0 * self.outlier_stds, is_given_up=True)

    def updated(self, gains: np.ndarray, variance: np.ndarray, is_tapped: np.ndarray, order: np.ndarray) -> "GainPrior":
        """By MacKay's rule. A meter that `is_tapped` is no outlier, since a ratio explains a large offset there.

        In the `order` given, each meter comes after a neighbour.
        """
        if self.is_given_up:
            return self
        is_real, prior = np.isnan(self.known_stds), np.square(self.stds) + 1e-300
        shown = np.clip(1 - variance / prior, 0, 1) * (self.stds > 0)
        # What the history and the other meters say of each gain, without its own prior.
        alone = np.abs(gains) / np.maximum(shown, 0.5)

        may_stray = is_real & ~is_tapped & (np.argsort(np.argsort(-alone)) < 1 + int(OUTLIER_SHARE * len(alone)))

        def outliers(std: float) -> np.ndarray:
            return may_stray & (alone > np.clip(OUTLIER_SIGMAS * std, *OUTLIER_LIMITS))

        is_usual = is_real & ~outliers(self.std)
        squares, count = (float(part[is_usual].sum()) for part in (np.square(gains), shown)) if self.std else self.shown
        unshown = max(LEAST_SHOWN - count - self.elsewhere[1], 0)
        std = ((squares + self.elsewhere[0] + unshown * CLASS_STD**2) / (count + self.elsewhere[1] + unshown)) ** 0.5
        # What the twin lacks moves neighbours alike, so only their differences say whether the meters are calibrated.
        if (
            len(steps := np.diff((gains / np.maximum(shown, 0.5))[order][(is_real & (shown > 0.5))[order]]))
            >= LEAST_STEPS
        ):
            std *= np.median(np.abs(steps)) >= MEDIAN_STEP * LEAST_STD
        std = min(std, MOST_STD) if std >= LEAST_STD and self.std else 0.0
        return replace(
            self, outlier_stds=outliers(std) * alone / OUTLIER_SIGMAS, std=std, shown=(squares * (std > 0), count)
        )
