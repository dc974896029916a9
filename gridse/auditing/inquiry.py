"""From a lead to the story that explains it best, with that story's period and probability."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from gridse.auditing.changes import END_PRICE, START_PRICE, beyond_whole, is_fitted, noise_gain
from gridse.auditing.meters import Meters
from gridse.auditing.scan import Scan
from gridse.auditing.stories import EXACT, Stories, Story
from gridse.model.problem import Figure
from gridse.tables.snapshots import Snapshots

# The linear view errs by a few percent, so gains far above this are compared as shares of the best, and priors decide.
MOST_GAIN = 400.0
# No one snapshot moves the start of a fault by more chi-square than this.
MOST_SNAPSHOT_GAIN = 25.0
# Times its wide deviation. A larger size is rounding, at a place that no meter can see.
MOST_WIDE = 100.0
# Noise explains any misfit of one voltmeter, so it gives way to a story that explains this share of it.
NOISE_SHARE = 0.75


@dataclass(frozen=True)
class Weighed:
    """A story against the readings. For noise, `a` is the sum of the squares and `b` their number."""

    story: Story
    a: float
    b: float
    period_price: float
    is_fault: float = 0.0
    """The probability that there is a fault, and not only the twin's own error."""
    probability: float = 0.0
    """That there is a fault of this kind at this place."""

    @property
    def size(self) -> float:
        """The likeliest."""
        return self.a / self.b

    @property
    def price(self) -> float:
        """Of the fault and of its period."""
        return float(self.story.prior.price) + self.period_price

    @cached_property
    def surplus(self) -> float:
        """What it gains beyond its price."""
        return self.gains(1)[0] - self.price

    def gains(self, level: float) -> tuple[float, float]:
        """Its `Prior.gain` and `Prior.strain`, if all variances were so many times larger."""
        if self.story.kind == "noisy":
            gain, strain = noise_gain(self.a, self.b)
            return float(NOISE_SHARE * gain / level), float(strain)
        prior, a, b = self.story.prior, self.a / level, self.b / level
        return float(prior.gain(a, b)), float(prior.strain(a, b))


class Inquiry:
    """Into one pass."""

    def __init__(self, scan: Scan, meters: Meters, whole: Snapshots) -> None:
        self.scan, self.evidence, self.meters, self.whole = scan, scan.evidence, meters, whole

    def follow(self, rows: slice) -> Weighed | None:
        """None, if no story pays its price. The rivals are sought again in the best one's own period."""
        rivals = list[Weighed]()
        for _ in range(2):
            stories = Stories(self.scan, self.meters, self.whole, rows)
            if not (rivals := self._ranked(_distinct([*rivals, *self._weighed(list(stories))]))):
                return None
            if (rows := rivals[0].story.rows) == stories.rows:
                break
        best, shares = rivals[0], softmax(_log_odds(rivals))
        is_here = [one.story.where[0].place == best.story.where[0].place and _kin(one) == _kin(best) for one in rivals]
        return replace(best, is_fault=shares[0].sum(), probability=shares[0, is_here].sum())

    def _weighed(self, stories: list[Story]) -> Iterator[Weighed]:
        """Each in the period that it was told for, and in its own."""
        places = np.unique([place for story in stories for place in story.pattern.places]).astype(int)
        covariances = self.evidence.bands.covariances(places)
        for story in stories:
            own = places.searchsorted(story.pattern.places)
            yield (first := self._weigh(story, between := covariances[:, own[:, None], own]))
            is_hopeful = story.prior == EXACT or first.surplus > -first.price / 2
            if is_hopeful and story.kind != "drift" and (rows := self._period(first, between[-1])) != story.rows:
                yield self._weigh(replace(story, rows=rows), between)

    def _weigh(self, story: Story, covariances: np.ndarray) -> Weighed:
        rows = story.rows
        if story.kind == "noisy":
            squares = self._squares(story)[rows]
            a, b = float(np.nansum(squares)), max(float(np.isfinite(squares).sum()), 1)
            a, b = (part * self.evidence.rest_level / self.evidence.factors[-1] for part in (a, b))
        else:
            a, b = self.evidence.weigh(story.pattern, rows, covariances)
            if is_fitted(self.evidence, story.change):
                a = beyond_whole(a, b, *self.evidence.weigh(story.pattern, slice(None), covariances))
        return Weighed(story, a, b, START_PRICE * (rows.start > 0) + END_PRICE * (rows.stop < len(self.evidence.roots)))

    def _ranked(self, rivals: list[Weighed]) -> list[Weighed]:
        """Those that gain anything, the best first. There are none unless that pays its price."""
        rivals = [one for one in rivals if one.surplus > -one.price and _is_possible(one)]
        while rivals:
            best = rivals.pop(int(_log_odds(rivals)[0].argmax()))
            if best.surplus <= 0:
                break
            if self._is_borne_out(best):
                return [best, *(one for one in rivals if one.story.prior != EXACT)]
        return []

    def _is_borne_out(self, one: Weighed) -> bool:
        """Readings that change places bring their noise along, which only the estimator itself weighs exactly."""
        story, evidence = one.story, self.evidence
        if story.prior != EXACT:
            return True
        z, std = (part[story.rows] for part in evidence.readings.arrays)
        z, channels = z.copy(), story.remedy.channels
        too_high = self.meters.errors(channels, np.nan_to_num(story.pattern.series[:, story.rows])).series
        z[:, self.meters.columns(channels)] -= too_high.T
        figures = evidence.bands.solver(z, std, in_float64=True).figures
        gains = evidence.excess[story.rows] - figures[:, Figure.chi_square] + figures[:, Figure.redundancy]
        return bool(np.nansum(gains * np.square(evidence.roots[story.rows])) / evidence.factors[-1] > one.price)

    def _squares(self, story: Story) -> np.ndarray:
        evidence = self.evidence
        return evidence.squares[evidence.voltmeters.searchsorted(story.pattern.places[0])] / evidence.rest_level

    def _period(self, one: Weighed, covariance: np.ndarray) -> slice:
        """The run of snapshots in which it would gain most, at the size that it has in its present one."""
        story, rows = one.story, one.story.rows
        if story.kind == "noisy":
            gains = np.nan_to_num(self._squares(story) * (1 - 1 / one.size) - np.log(one.size))
        else:
            a, b = self.evidence.course(story.pattern, rows, covariance)
            size = 1 if story.prior == EXACT else a[rows].sum() / (b[rows].sum() + 1e-30)
            gains = size * (2 * a - size * b)
        totals = np.append(0, gains.clip(-MOST_SNAPSHOT_GAIN, MOST_SNAPSHOT_GAIN).cumsum())
        to_start, to_stop = totals + START_PRICE, totals - END_PRICE
        to_start[0], to_stop[-1] = totals[0], totals[-1]
        stop = int((to_stop - np.minimum.accumulate(to_start)).argmax())
        start = int(to_start[: stop + 1].argmin())
        return slice(start, stop) if 2 * (stop - start) >= self.evidence.bands.counts[0] else rows


def _distinct(rivals: list[Weighed]) -> list[Weighed]:
    """Each story once, in its best period."""
    return list({one.story.key: one for one in sorted(rivals, key=lambda one: one.surplus)}.values())


def _log_odds(rivals: list[Weighed]) -> np.ndarray:
    """Of each story as a fault, and as the twin's own error; shape (2, stories)."""
    level = 1 + max(one.surplus + one.price for one in rivals) / MOST_GAIN
    gains, strains, prices, period_prices = np.array([(*r.gains(level), r.price, r.period_price) for r in rivals]).T
    # Narrow errors are all there at once, so the best of them stands for the others, and for there being none.
    narrow = np.full(len(rivals), -np.inf)
    narrow[0] = max((gains - strains - period_prices).max(), 0)
    return np.array([gains - prices, narrow]) / 2


def _kin(one: Weighed) -> str:
    """A crew does the same for a drift as for a bias, and for any kind of wrong power."""
    return {"drift": "voltage-bias", "power-bias": "unmetered-load"}.get(one.story.kind, one.story.kind)


def _is_possible(one: Weighed) -> bool:
    """No multiplier is negative, no plant feeds in a large load day and night, and no story holds backwards."""
    story, size, wide = one.story, one.size, float(one.story.prior.wide_std)
    least = {"power-bias": -1, "unmetered-load": -2 * wide}.get(story.kind, -np.inf)
    return size > least and size * story.prior.centre >= 0 and not 0 < MOST_WIDE * wide < abs(size)
