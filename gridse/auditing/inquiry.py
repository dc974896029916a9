"""From a lead to the story that explains it best, with that story's period and probability."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from gridse.auditing.changes import END_PRICE, START_PRICE, noise_gain
from gridse.auditing.meters import Meters
from gridse.auditing.scan import Lead, Scan
from gridse.auditing.spikes import LEAST_SNAPSHOTS
from gridse.auditing.stories import EXACT, Stories, Story
from gridse.model.problem import Figure
from gridse.tables.snapshots import Snapshots

# The linear view errs by a few percent, so gains far above this are compared as shares of the best, and priors decide.
MOST_GAIN = 300.0
# No one snapshot moves the start of a fault by more chi-square than this, and none by more than so many blocks.
MOST_SNAPSHOT_GAIN, REACH_BLOCKS = 25.0, 4


@dataclass(frozen=True)
class Weighed:
    """A story against the readings."""

    story: Story
    size: float
    gain: float
    strain: float
    """These two are as in `Prior`."""
    period_price: float
    is_fault: float = 0.0
    """The probability that there is a fault, and not only the twin's own error."""
    probability: float = 0.0
    """That there is a fault of this kind at this place."""

    @property
    def price(self) -> float:
        """Of the fault and of its period."""
        return float(self.story.prior.price) + self.period_price


class Inquiry:
    """Into one pass."""

    def __init__(self, scan: Scan, meters: Meters, whole: Snapshots) -> None:
        self.scan, self.evidence, self.meters, self.whole = scan, scan.evidence, meters, whole

    def follow(self, lead: Lead) -> Weighed | None:
        """None, if no story pays its price."""
        edges = self.evidence.bands.edges
        stories = Stories(self.scan, self.meters, self.whole, lead.blocks, slice(*edges[list(lead.blocks)].tolist()))
        for _ in range(2):
            if not (rivals := self._ranked(list(stories))):
                return None
            if (rows := self._period(best := rivals[0])) == stories.rows:
                break
            stories.rows = rows
        is_here = [one.story.where[0].place == best.story.where[0].place and _kin(one) == _kin(best) for one in rivals]
        shares = softmax(_log_odds(rivals))
        story = replace(best.story, rows=rows)
        return replace(best, story=story, is_fault=shares[0].sum(), probability=shares[0, is_here].sum())

    def weighed(self, stories: list[Story]) -> list[Weighed]:
        """Each by itself."""
        places = np.unique(np.concatenate([story.pattern.places for story in stories]))
        covariances, found = self.evidence.bands.covariances(places), []
        for story in stories:
            rows, own = story.rows, places.searchsorted(story.pattern.places)
            if story.kind == "noisy":
                squares = self._squares(story)[rows]
                total, count = np.nansum(squares), np.isfinite(squares).sum()
                size, (gain, strain) = total / max(count, 1), noise_gain(total, count)
            else:
                a, b = self.evidence.weigh(story.pattern, rows, covariances[:, own[:, None], own])
                size, gain, strain = a / b, story.prior.gain(a, b), story.prior.strain(a, b)
            price = START_PRICE * (rows.start > 0) + END_PRICE * (rows.stop < len(self.evidence.roots))
            found.append(Weighed(story, float(size), float(gain), float(strain), price))
        return found

    def _ranked(self, stories: list[Story]) -> list[Weighed]:
        """Those that gain anything, the best first. There are none unless that pays its price."""
        rivals = [one for one in (self.weighed(stories) if stories else []) if one.gain > 0 and _is_possible(one)]
        while rivals:
            best = rivals.pop(int(_log_odds(rivals)[0].argmax()))
            if best.gain <= best.price:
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

    def _period(self, one: Weighed) -> slice:
        """To the snapshot, within a few blocks of the story's own."""
        story, rows, bands = one.story, one.story.rows, self.evidence.bands
        if story.kind == "drift":
            return rows
        if story.kind == "noisy":
            gains = np.nan_to_num(self._squares(story) * (1 - 1 / one.size) - np.log(one.size))
        else:
            a, b = self.evidence.course(story.pattern, rows, bands.covariances(story.pattern.places)[-1])
            size = a[rows].sum() / (b[rows].sum() + 1e-30)
            gains = size * (2 * a - size * b)
        gains, count = gains.clip(-MOST_SNAPSHOT_GAIN, MOST_SNAPSHOT_GAIN), len(gains)
        middle, reach = (rows.start + rows.stop) // 2, REACH_BLOCKS * int(bands.counts[0])
        starts = np.arange(max(rows.start - reach, 0), min(rows.start + reach, middle) + 1)
        stops = np.arange(max(rows.stop - reach, middle), min(rows.stop + reach, count) + 1)
        totals = np.append(0, gains.cumsum())
        start = int(starts[(-totals[starts] - START_PRICE * (starts > 0)).argmax()])
        stop = int(stops[(totals[stops] - END_PRICE * (stops < count)).argmax()])
        return slice(start, stop) if stop - start >= LEAST_SNAPSHOTS else rows


def _log_odds(rivals: list[Weighed]) -> np.ndarray:
    """Of each story as a fault, and as the twin's own error; shape (2, stories)."""
    gains, strains, prices, period_prices = np.array([(r.gain, r.strain, r.price, r.period_price) for r in rivals]).T
    shrunk = gains / (1 + gains.max() / MOST_GAIN)
    # Narrow errors are all there at once, so the best of them stands for the others, and for there being none.
    narrow = np.full(len(rivals), -np.inf)
    narrow[0] = max((shrunk - strains - period_prices).max(), 0)
    return np.array([shrunk - prices, narrow]) / 2


def _kin(one: Weighed) -> str:
    """A crew does the same for a drift as for a bias, and for any kind of wrong power."""
    return {"drift": "voltage-bias", "power-bias": "unmetered-load"}.get(one.story.kind, one.story.kind)


def _is_possible(one: Weighed) -> bool:
    """No multiplier is negative."""
    return one.story.kind != "power-bias" or one.size > -1
