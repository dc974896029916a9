"""The rival explanations of a period's misfit. Each is an error with a pattern and a prior, and has a remedy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.auditing.changes import METER_ODDS, START_PRICE, Change, Prior, price_of
from gridse.auditing.evidence import Evidence, Pattern
from gridse.auditing.meters import Meters, meter_of
from gridse.auditing.scan import Scan
from gridse.model.faults import Remedy
from gridse.tables.schema import PHASES, POWERS, Channel
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

# The places that compete for each simple change, and the meters for which the rarer stories are tried too.
RIVALS, SUSPECTS = 6, 2
# Clocks are off by an interval, by daylight saving, or by a time zone.
MOST_LAG_HOURS = 14
MONTH = pd.Timedelta(days=30)
# A reversed meter misses twice its reading. The linear view sees that within a tenth, and a twin that was fitted to
# those very readings has taken in up to three quarters of it.
REVERSED, REVERSED_IN_HISTORY = (Prior(0, spread, price_of(METER_ODDS), -2) for spread in (0.2, 0.8))
# A swap or a lag has no size to fit, but is one of some tens.
EXACT = Prior(0, 0, price_of(METER_ODDS / 20), 1)


@dataclass(frozen=True)
class Story:
    """What may have happened in some rows."""

    kind: str
    change: Change | None
    where: tuple[Channel, ...]
    rows: slice
    pattern: Pattern
    prior: Prior
    remedy: Remedy
    """That of a simple change starts from no correction at all."""
    figure: float = np.nan
    """The hours of a lag, or the number of a phase."""

    @property
    def key(self) -> tuple:
        """The same for a story in any period."""
        return self.kind, self.change, frozenset(self.pattern.places.tolist()), str(self.figure)

    def resized(self, step: float) -> "Story":
        """With its remedy taking out this much more of its pattern."""
        remedy = self.remedy
        if self.kind == "reversed" or not remedy.channels or self.change is None:
            return self
        if self.change is Change.load:
            return replace(self, remedy=replace(remedy, offset=remedy.offset + step))
        factor = max(1 + step, 0.01) ** (1 if self.change is Change.scale else -1)
        return replace(self, remedy=replace(remedy, factor=remedy.factor * factor))


def pattern_of(evidence: Evidence, meters: Meters, change: Change, channels: Sequence[Channel]) -> Pattern:
    """A simple change of some channels. A flow's own noise must not be in its series, or it would pass for a gain."""
    places, read = meters.places(channels), evidence.readings.values[:, meters.columns(channels)].T
    if change is Change.flow:
        return Pattern(places, evidence.flows[places - evidence.places.flow[0]] + 0 * read)
    return Pattern(places, read if change is Change.scale else 1 + 0 * read)


class Stories:
    """Of one period. `whole` has every snapshot, of which the evidence's are a sample."""

    def __init__(self, scan: Scan, meters: Meters, whole: Snapshots, rows: slice) -> None:
        self.scan, self.evidence, self.meters, self.whole = scan, scan.evidence, meters, whole
        self.rows, self.z = rows, scan.evidence.readings.values

    def __iter__(self) -> Iterator[Story]:
        for change in Change:
            for row in self.scan.likeliest(change, self.rows, RIVALS):
                yield from self._simple(change, row)
        noisy, biased, scaled = (
            [self._channel(change, row) for row in self.scan.likeliest(change, self.rows, SUSPECTS)]
            for change in (None, Change.bias, Change.scale)
        )
        yield from map(self._noisy, noisy[:1])
        for channel in biased:
            yield self._drifting(channel)
        for channel in dict.fromkeys([*noisy, *biased, *scaled]):
            yield from (*self._swapped(channel), *self._late(channel), *self._rephased(channel))

    def _simple(self, change: Change, row: int) -> Iterator[Story]:
        """One change at one place, and at all the places that belong with it."""
        (pattern, priors), meters = self.scan.candidates[change], self.meters
        prior, place = priors.at(row), pattern.places[row]
        if change in (Change.reactive, Change.ratio, Change.impedance):
            for places in meters.alike(place):
                own = Pattern(places, pattern.series[pattern.places.searchsorted(places)])
                yield Story("network-changed", change, (meters.where(place),), self.rows, own, prior, Remedy())
            return
        channel = meters.channel_at[place]
        if change is Change.bias:
            yield self._of_meter("voltage-bias", change, (channel,), prior)
        elif change is Change.load:
            yield self._of_meter("unmetered-load", change, meters.beside(channel, "p_mw"), prior)
            yield from self._dead(channel)
        else:
            yield from self._of_power(change, channel, prior)

    def _noisy(self, channel: Channel) -> Story:
        """It is weighed by its squares, and not by its pattern."""
        story = self._of_meter("noisy", Change.bias, (channel,), Prior(0, 0, price_of(METER_ODDS)))
        return replace(story, change=None, remedy=Remedy((channel,)))

    def _channel(self, change: Change | None, row: int) -> Channel:
        return self.meters.channel_at[self.scan.candidates[change or Change.bias][0].places[row]]

    def _of_meter(self, kind: str, change: Change, channels: tuple[Channel, ...], prior: Prior) -> Story:
        pattern = pattern_of(self.evidence, self.meters, change, channels)
        return Story(kind, change, (meter_of(channels),), self.rows, pattern, prior, Remedy(channels, 1))

    def _of_power(self, change: Change, channel: Channel, prior: Prior) -> Iterator[Story]:
        """One current transformer serves a meter's P, Q and current, on one phase or on all."""
        whole = self.meters.beside(channel, *POWERS, "i_ka")
        own = tuple(other for other in whole if other.phase == channel.phase)
        groups = dict.fromkeys([whole, own, *[(channel,)] * (change is Change.flow)])
        for channels in groups:
            yield self._of_meter("power-bias", change, channels, prior)
        read = self.z[self.rows, self.meters.columns([channel])]
        is_absorbed = self.evidence.is_history and (read < 0).sum() > 2 * (read > 0).sum()
        for channels in dict.fromkeys([*groups, tuple(other for other in whole if other.quantity == "p_mw")]):
            if powers := tuple(other for other in channels if other.quantity in POWERS):
                story = self._of_meter("reversed", change, powers, REVERSED_IN_HISTORY if is_absorbed else REVERSED)
                yield replace(story, remedy=Remedy(powers, -1))

    def _dead(self, channel: Channel) -> Iterator[Story]:
        """Zeros where there should be the customer's usual load."""
        powers, problem = self.meters.beside(channel, *POWERS), self.evidence.problem
        columns = self.meters.columns(powers)
        is_zero = (self.z[:, columns] == 0).all(axis=1)
        if 2 * is_zero[self.rows].sum() <= (~np.isnan(self.z[self.rows, columns[0]])).sum():
            return
        usual_mva = np.zeros(len(problem.channels) + 1)
        usual_mva[problem.load_columns] = problem.loads.mean_mva
        pattern = self.meters.errors(powers, np.where(is_zero, -usual_mva[columns, None], np.nan))
        # Zeros are so rare that they need little more evidence.
        prior, remedy = Prior(0, 0.5, 0, 1), Remedy(powers, only=(0.0,) * len(powers))
        yield Story("dead", None, (meter_of(powers),), self.rows, pattern, prior, remedy)

    def _drifting(self, channel: Channel) -> Story:
        """The ramp that fits best. It may have begun before the readings."""
        step = self._of_meter("drift", Change.bias, (channel,), Prior(1e-4, 0.01, price_of(METER_ODDS) + START_PRICE))
        times, stop = self.evidence.readings.timestamps, self.rows.stop
        months = np.asarray((times - times[0]) / MONTH)
        early = slice(max(2 * self.rows.start - stop, 0), stop)
        a, b = self.evidence.course(step.pattern, early, self.evidence.bands.information[-1, step.pattern.places, None])
        onsets = np.linspace(-1, 0.9, 400) * months[stop - 1]
        ramps = np.maximum(months[:stop] - onsets[:, None], 0)
        if self.evidence.is_history:
            ramps -= ramps @ b[:stop, None] / (b[:stop].sum() + 1e-30)
        onset = onsets[(np.square(ramps @ a[:stop]) / (np.square(ramps) @ b[:stop] + 1e-30)).argmax()]
        pattern = replace(step.pattern, series=step.pattern.series * np.maximum(months - onset, 0))
        rows = slice(int(months.searchsorted(onset)), stop)
        return replace(step, change=None, rows=rows, pattern=pattern, remedy=Remedy((channel,)))

    def _patched(self, kind: str, remedy: Remedy, right: np.ndarray, where: Sequence[Channel]) -> Story:
        """The remedy's channels should have read `right`."""
        pattern = self.meters.errors(remedy.channels, (self.z[:, self.meters.columns(remedy.channels)] - right).T)
        return Story(kind, None, tuple(sorted(where, key=lambda one: one.place)), self.rows, pattern, EXACT, remedy)

    def _swapped(self, channel: Channel) -> Iterator[Story]:
        """With the meters whose readings would best suit this place, and whose place would best suit its own."""
        meters, evidence, partners = self.meters, self.evidence, []
        for own in meters.beside(channel, "vm_pu", "p_mw"):
            others = [other for other in meters.of_customers(own.quantity) if other != own]
            if own.phase != channel.phase or not others:
                continue
            read = self.z[self.rows, meters.columns([own, *others])].T
            places, series = vars(meters.errors([own] * len(others), np.nan_to_num(read[0] - read[1:]))).values()
            pair = (np.append(places[0], meters.places(others)), self.rows)
            scores, variances, series = (
                evidence.scores[pair],
                evidence.variances[pair],
                series * evidence.roots[self.rows],
            )
            a, b = np.vecdot(scores[0] - scores[1:], series), np.vecdot(variances[0] + variances[1:], np.square(series))
            partners += [others[n] for n in np.argsort(-a / np.sqrt(b + 1e-30), kind="stable")[:SUSPECTS]]
        for other in dict.fromkeys(partner._replace(quantity="") for partner in partners):
            ours, theirs = meters.beside(channel), meters.beside(other)
            if is_one_meter := other.bus == channel.bus:
                ours, theirs = (tuple(c for c in ours if c.phase == one.phase) for one in (channel, other))
            if [c.quantity for c in ours] == [c.quantity for c in theirs]:
                remedy = Remedy((*ours, *theirs), 1, sources=(*theirs, *ours))
                right, where = self.z[:, meters.columns(remedy.sources)], (meter_of(ours), meter_of(theirs))
                yield self._patched("wrong-phase" if is_one_meter else "swapped", remedy, right, where)

    def _late(self, channel: Channel) -> Iterator[Story]:
        """By the lags at which this meter's readings best suit the others."""
        channels, times, whole = self.meters.beside(channel), self.evidence.readings.timestamps, self.whole
        own = np.pad(whole.values[:, self.meters.columns(channels)], ((0, 1), (0, 0)), constant_values=np.nan)
        step, hours = usual_step(whole.timestamps), pd.to_timedelta(range(-MOST_LAG_HOURS, MOST_LAG_HOURS + 1), "h")
        stories = []
        for lag in filter(None, dict.fromkeys([step, -step, *hours])):
            right = own[whole.timestamps.get_indexer(times + lag)]
            story = self._patched("clock", Remedy(channels), right, [meter_of(channels)])
            series, places = np.nan_to_num(story.pattern.series[:, self.rows]), (story.pattern.places, self.rows)
            series = series * self.evidence.roots[self.rows]
            a, b = np.vdot(series, self.evidence.scores[places]), np.vdot(series**2, self.evidence.variances[places])
            stories.append((-a / np.sqrt(b + 1e-30), lag, replace(story, figure=lag / pd.Timedelta(hours=1))))
        yield from (story for _, _, story in sorted(stories)[:SUSPECTS])

    def _rephased(self, channel: Channel) -> Iterator[Story]:
        """A single-phase customer whose voltage follows another phase, where its load then is too."""
        meters, ours = self.meters, self.meters.beside(channel)
        others = [other for other in meters.of_customers("vm_pu") if other.phase != channel.phase]
        if len(voltmeters := meters.beside(channel, "vm_pu")) != 1 or not others:
            return
        nodes = meters.places([*voltmeters, *others]) - self.evidence.places.voltage[0, 0]
        vm_pu = self.evidence.vm_pu[nodes]
        misses = np.ma.masked_invalid(self.z[self.rows, meters.columns(voltmeters)].T - vm_pu[1:, self.rows])
        partner = others[nearest := int(misses.var(axis=1).argmin())]
        powers = meters.beside(channel, *POWERS)
        moved = [partner._replace(quantity=one.quantity) for one in powers]
        if not set(moved) <= set(meters.beside(partner)):
            return
        read = self.z[:, meters.columns(powers)].T
        shift_pu = vm_pu[1 + nearest] - vm_pu[0] + misses[nearest].mean()
        pattern = meters.errors([*voltmeters, *powers, *moved], np.vstack([shift_pu, read, -read]))
        prior, phase = EXACT._replace(wide_std=0.3), PHASES.index(partner.phase or "a")
        yield Story("wrong-phase", None, voltmeters, self.rows, pattern, prior, Remedy(ours), phase)
