"""The rival explanations of a period's misfit. Each is tried by correcting the readings and estimating again."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gridse.auditing.examiner import Change, Examiner
from gridse.auditing.feeding import powers_mw
from gridse.auditing.scan import gains_of, is_material
from gridse.model.faults import Remedy
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

# Points times snapshots that each story is tried on, and the fewest snapshots.
SAMPLE_CELLS, LEAST_SAMPLE = 400_000, 200
# What a story pays in chi-square for being chosen among many, or for being rare. A size that is fitted costs the first.
SIZE_PRICE, PARTNER_PRICE, NETWORK_PRICE = 6.0, 10.0, 10.0
# A ratio above one voltmeter fits like that meter's bias, which is far commoner. So it must gain this factor more.
RATIO_MARGIN = 1.02
# A ramp must fit this much better than a step.
DRIFT_PRICE = 12.0
# Leaving a meter out explains anything, so that story must be far better than any other.
ERRATIC_SHARE = 0.7
# The customers and voltmeters that are looked at closely.
SUSPECTS = 4
# Clocks are off by an interval, by daylight saving, or by a time zone.
MOST_LAG_HOURS = 14


@dataclass(frozen=True)
class Story:
    """What happened, and how well that explains the period."""

    kind: str
    change: Change | None
    place: int
    """Among the `Examiner`'s places for that change."""
    places: tuple[Channel, ...]
    size: float
    gain: float
    remedy: Remedy = field(default_factory=Remedy)
    patch: Snapshots | None = None
    """The right readings of some channels at all times, were the story true throughout."""
    is_material: bool = True


class Inquiry:
    """Into one period of some readings."""

    def __init__(self, examiner: Examiner, readings: Snapshots, rows: slice) -> None:
        self.examiner, self.readings, self.sample = examiner, readings, sample_of(examiner, rows)
        self.z, self.std = readings.values[self.sample], readings.stds[self.sample]
        self.terms = examiner.terms(self.z, self.std)
        self._sums = {change: terms.sum(axis=2, dtype=float) for change, terms in self.terms.changes.items()}
        self._p_mw = np.nan_to_num(powers_mw(examiner, readings.rows(self.sample)))
        self._column = {channel: column for column, channel in enumerate(readings.channels)}

    def stories(self) -> list[Story]:
        """The best first."""
        examiner = self.examiner
        voltmeters = dict.fromkeys([*self._top(Change.bias, 2), *self._top(Change.noise, 2)])
        buses = {examiner.buses[place] for place in self._top(Change.scale, 2)}
        voltmeters |= {n: None for n in range(len(examiner.voltmeters)) if examiner.voltmeter(n).bus in buses}
        stories = [*self._of_voltmeters(), *self._of_loads(), *self._of_flows(), *self._of_network()]
        for place in voltmeters:
            stories += [*self._swapped(place), *self._rephased(place)]
        for bus in buses | {examiner.voltmeter(place).bus for place in voltmeters}:
            stories += self._late(bus)
        return sorted(stories, key=lambda story: (-story.gain, story.kind, story.places[0].place))

    def gains(self, story: Story, rows: np.ndarray | slice) -> np.ndarray:
        """How far a story lowers the misfit of each of some snapshots."""
        z, std = self.readings.values[rows], self.readings.stds[rows]
        if story.patch is not None:
            return np.nan_to_num(self.examiner.chi_square(z, std) - self._patched(story.patch, rows))
        assert story.change is not None
        terms = self.examiner.terms(z, std)
        a, b = terms.changes[story.change][:, story.place] / np.maximum(terms.weights, 1e-9)
        return story.size * (2 * a - story.size * b)

    def _patched(self, patch: Snapshots, rows: np.ndarray | slice) -> np.ndarray:
        z, std = self.readings.values[rows].copy(), self.readings.stds[rows].copy()
        columns = [self._column[channel] for channel in patch.channels]
        z[:, columns], std[:, columns] = patch.values[rows], patch.stds[rows]
        return self.examiner.chi_square(z, std)

    def _gain(self, patch: Snapshots) -> float:
        return float(np.nansum(self.terms.weights * (self.terms.chi_square - self._patched(patch, self.sample))))

    def _select(self, channels: tuple[Channel, ...]) -> Snapshots:
        return self.readings.select(channels, [self._column[channel] for channel in channels])

    def _remedied(self, remedy: Remedy) -> Snapshots:
        buses = dict.fromkeys(channel.bus for channel in remedy.channels if channel.bus)
        patch = self._select(sum(map(self.examiner.channels_at, buses), ()) or remedy.channels)
        remedy.apply(patch, np.ones(len(patch), dtype=bool))
        return patch

    def _top(self, change: Change, count: int) -> list[int]:
        gains = gains_of(change, *self._sums[change])
        return [place for place in np.argsort(-gains, kind="stable")[:count].tolist() if gains[place] > 0]

    def _linear(self, kind: str, change: Change, place: int, where: Channel, price: float = SIZE_PRICE) -> Story:
        a, b = self._sums[change]
        sizes = a / np.maximum(b, 1e-300)
        material = bool(is_material(self.examiner, change, sizes, self.terms.carried)[place])
        gain = float(gains_of(change, a, b)[place]) - price
        return Story(kind, change, place, (where,), float(sizes[place]), gain, is_material=material)

    def _with(self, story: Story, remedy: Remedy) -> Story:
        return replace(story, remedy=remedy, patch=self._remedied(remedy))

    def _tried(self, story: Story, remedy: Remedy, price: float) -> Story:
        story = self._with(story, remedy)
        assert story.patch is not None
        return replace(story, gain=self._gain(story.patch) - price)

    def _of_voltmeters(self) -> Iterator[Story]:
        for place in self._top(Change.bias, 2):
            story = self._linear("voltage-bias", Change.bias, place, channel := self.examiner.voltmeter(place))
            share = story.size / float(np.nanmedian(self.terms.vm_pu[:, place]))
            # It may be a drift, which is told from a step once the story is chosen.
            a, b = self.terms.changes[Change.bias][:, place]
            ramp = self.sample - np.average(self.sample, weights=b)
            gain = story.gain + max((a @ ramp) ** 2 / max(b @ np.square(ramp), 1e-300) - DRIFT_PRICE, 0)
            yield self._with(replace(story, size=share, gain=gain), Remedy((channel,), 1 / (1 + share)))
        for place in self._top(Change.noise, 1):
            story = self._linear("noisy", Change.noise, place, channel := self.examiner.voltmeter(place))
            story = self._tried(story, Remedy((channel,)), self.terms.weights.sum() / 2)
            yield replace(story, gain=ERRATIC_SHARE * story.gain)

    def _of_loads(self) -> Iterator[Story]:
        # The scan looked at P alone, and may have taken the missing Q for a sign of some other place.
        with_q = gains_of(Change.scale, *(self._sums[Change.scale] + self.terms.q_scale.sum(axis=2)))
        for place in dict.fromkeys([*self._top(Change.scale, SUSPECTS), *np.argsort(-with_q)[:SUSPECTS].tolist()]):
            powers = self.examiner.channels_at(self.examiner.buses[place], *POWERS)
            where, active = meter_of(powers), tuple(channel for channel in powers if channel.quantity == "p_mw")
            story = self._linear("unmetered-load", Change.scale, place, where)
            if story.size < -1:
                for flipped in dict.fromkeys([powers, active]):
                    yield self._tried(replace(story, kind="reversed", size=-2), Remedy(flipped, -1), 0)
            # With Q too, the gain is a parabola in the size.
            half, whole = (self._gain(self._remedied(Remedy(powers, 1 + n * story.size))) for n in (0.5, 1))
            bend = 2 * (2 * half - whole)
            size = story.size * (float(np.clip((whole + bend) / (2 * bend), 0.3, 2)) if bend > 0 else 1)
            story = replace(story, kind="unmetered-load" if size > 0 else "power-bias", size=size)
            if size > -1:
                yield self._tried(story, Remedy(powers, 1 + size), SIZE_PRICE)
        for place in self._top(Change.load, 2):
            active = self.examiner.channels_at(self.examiner.buses[place], "p_mw")
            story = self._linear("unmetered-load", Change.load, place, meter_of(active))
            if (self._select(active).values[self.sample] == 0).all():
                zeros = self.examiner.channels_at(active[0].bus, *POWERS)
                yield self._tried(replace(story, kind="dead"), Remedy(zeros, only=(0.0,) * len(zeros)), -SIZE_PRICE)
            yield self._tried(story, Remedy(active, 1, story.size), SIZE_PRICE)

    def _of_flows(self) -> Iterator[Story]:
        for place in self._top(Change.flow, 1):
            channel = self.examiner.problem.meters.channels[place]
            story = self._linear("power-bias", Change.flow, place, channel)
            own = tuple(c for c in self.examiner.problem.meters.channels if c[1:] == channel[1:] and c in self._column)
            # One instrument transformer serves a meter's P, Q and current.
            for channels in dict.fromkeys([(channel,), own]):
                if story.size > -1:
                    yield self._tried(story, Remedy(channels, 1 / (1 + story.size)), SIZE_PRICE)
            if flipped := tuple(one for one in own if one.quantity in POWERS and story.size < -1):
                yield self._tried(replace(story, kind="reversed", size=-2), Remedy(flipped, -1), 0)

    def _of_network(self) -> Iterator[Story]:
        examiner, problem = self.examiner, self.examiner.problem
        by_one_voltmeter = gains_of(Change.bias, *self._sums[Change.bias]).max(initial=0)
        for change in (Change.impedance, Change.ratio):
            gains = gains_of(change, *self._sums[change])
            if gains.max(initial=0) > (change is Change.ratio) * RATIO_MARGIN * by_one_voltmeter:
                # Lines in a row look alike, and the longest of them is the likeliest.
                alike = np.flatnonzero(gains >= (1 - 1e-4) * gains.max()).tolist()
                place = max(alike, key=lambda line: abs(problem.grid.branches.z_pu[examiner.branch(line)]))
                branch = examiner.branch(place)
                bus = problem.grid.bus_labels(problem.nodes)[problem.tree.ends(problem.grid)[1, branch]]
                where = Channel("", str(bus), problem.grid.labels[branch])
                yield self._linear("network-changed", change, place, where, NETWORK_PRICE)
        for place in self._top(Change.reactive, 1):
            if reactive := examiner.channels_at(examiner.buses[place], "q_mvar"):
                story = self._linear("network-changed", Change.reactive, place, meter_of(reactive))
                yield replace(self._tried(story, Remedy(reactive, 1, story.size), NETWORK_PRICE), remedy=Remedy())

    def _misses(self, place: int) -> np.ndarray:
        """Of a voltmeter's readings against the estimate at every voltmeter, shape (snapshots, voltmeters)."""
        read = self.z[:, self._column[self.examiner.voltmeter(place)]]
        return np.nan_to_num(read[:, None] - self.terms.vm_pu) * (self.terms.weights > 0)[:, None]

    def _swapped(self, place: int) -> Iterator[Story]:
        examiner, own = self.examiner, self.examiner.voltmeter(place)
        a, b = self.terms.changes[Change.bias]
        read = self.z[:, examiner.problem.voltage_columns[examiner.voltmeters, 0]].T
        steps = np.nan_to_num(read[place] - read)
        gains = (steps * (2 * (a[place] - a) - steps * (b[place] + b))).sum(axis=1)
        partners = [partner for partner in np.argsort(-gains, kind="stable")[:2].tolist() if gains[partner] > 0]
        for partner in dict.fromkeys([*partners, *self._by_power(own.bus)]):
            other = examiner.voltmeter(partner)
            ours, theirs = (sorted(examiner.channels_at(one.bus)) for one in (own, other))
            if own.bus == other.bus:  # two phases of one meter
                ours, theirs = ([c for c in ours if c.phase == one.phase] for one in (own, other))
            if [c.quantity for c in ours] == [c.quantity for c in theirs]:
                kind = "wrong-phase" if own.bus == other.bus else "swapped"
                places = tuple(sorted([meter_of(tuple(ours)), meter_of(tuple(theirs))], key=lambda one: one.place))
                story = Story(kind, None, place, places, np.nan, 0)
                yield self._tried(story, Remedy((*ours, *theirs), 1, sources=(*theirs, *ours)), PARTNER_PRICE)

    def _by_power(self, bus: str | None) -> list[int]:
        """The voltmeter of the customer whose power this bus most seems to draw, and the other way round."""
        examiner, scores = self.examiner, self.terms.changes[Change.load][0]
        if bus not in examiner.buses:
            return []
        own = examiner.buses.tolist().index(bus)
        shown = (self._p_mw - self._p_mw[own]) * (scores[own] - scores)
        other = examiner.buses[(shown.sum(axis=1) / (np.linalg.norm(shown, axis=1) + 1e-30)).argmax()]
        return [n for n in range(len(examiner.voltmeters)) if examiner.voltmeter(n).bus == other != bus][:1]

    def _rephased(self, place: int) -> Iterator[Story]:
        """A single-phase customer whose voltage follows another phase, where its load then is too."""
        examiner, own = self.examiner, self.examiner.voltmeter(place)
        others = [n for n in range(len(examiner.voltmeters)) if examiner.voltmeter(n).phase != own.phase]
        if not others or len(examiner.channels_at(own.bus, "vm_pu")) > 1:
            return
        misses = self._misses(place)[:, others]
        misses -= misses.mean(axis=0)
        partner = examiner.voltmeter(others[nearest := int(np.square(misses).sum(axis=0).argmin())])
        ours = examiner.channels_at(own.bus)
        pairs = [(c, moved) for c in ours if (moved := partner._replace(quantity=c.quantity)) in self._column]
        pairs = [(c, moved) for c, moved in pairs if c.quantity in POWERS]
        patch = self._select((*ours, *(moved for _, moved in pairs)))
        patch.values[:, len(ours) :] += np.nan_to_num(self._select(tuple(c for c, _ in pairs)).values)
        patch.values[:, : len(ours)] = np.where([channel.quantity in POWERS for channel in ours], 0, np.nan)
        left = self.terms.changes[Change.bias][1, place] @ np.square(misses[:, nearest]) - self.terms.weights.sum()
        gain = self._gain(patch) - max(left, 0) - PARTNER_PRICE - SIZE_PRICE
        yield Story("wrong-phase", None, place, (own,), "abc".index(partner.phase or "a"), gain, Remedy(ours), patch)

    def _late(self, bus: str | None) -> Iterator[Story]:
        channels, times = self.examiner.channels_at(bus), self.readings.timestamps
        own, step = self._select(channels), usual_step(times)
        lags = [step, pd.Timedelta(hours=1)]
        if volts := [n for n in range(len(self.examiner.voltmeters)) if self.examiner.voltmeter(n).bus == bus]:
            read = np.append(own.values[:, channels.index(self.examiner.voltmeter(volts[0]))], np.nan)

            def spread(lag: pd.Timedelta) -> float:
                misses = np.ma.masked_invalid(
                    read[times.get_indexer(times[self.sample] + lag)] - self.terms.vm_pu[:, volts[0]]
                )
                return float(misses.var()) if 2 * misses.count() > len(misses) else np.inf

            tried = [0 * step, step, -step, *pd.to_timedelta(range(-MOST_LAG_HOURS, MOST_LAG_HOURS + 1), "h")]
            lags = [min(tried, key=spread)]
        for lag in dict.fromkeys(lags if volts else [*lags, *(-lag for lag in lags)]):
            if lag:
                later = times.get_indexer(times + lag)
                values, stds = (np.where(later[:, None] < 0, np.nan, part[later]) for part in own.arrays)
                patch = replace(own, values=values, stds=stds)
                gain, hours = self._gain(patch) - PARTNER_PRICE, lag / pd.Timedelta(hours=1)
                yield Story("clock", None, 0, (meter_of(channels),), hours, gain, Remedy(channels), patch)


def sample_of(examiner: Examiner, rows: slice) -> np.ndarray:
    """Evenly spread, and at every time of day."""
    most = max(LEAST_SAMPLE, SAMPLE_CELLS // len(examiner.problem.tree.parent))
    return np.unique(np.random.default_rng(0).permutation(np.arange(rows.start, rows.stop))[:most])


def meter_of(channels: tuple[Channel, ...]) -> Channel:
    """The place of some channels, with their phase if they have only one."""
    return channels[0] if len({channel.phase for channel in channels}) == 1 else channels[0]._replace(phase=None)
