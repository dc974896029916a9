"""A lasting fault of a meter or of the network, and how to take it out of some readings."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.tables.local_time import clock_text
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import naive

FINDING_COLUMNS = ("kind", "bus", "phase", "line", "start", "end", "size", "unit", "probability", "detail")
# A summary names no more than this.
MOST_NAMED = 10
# From the most serious to the least: by how many estimates each can spoil, and how badly.
KINDS = (
    "network-changed",
    "swapped",
    "reversed",
    "wrong-phase",
    "stuck",
    "unmetered-load",
    "voltage-bias",
    "drift",
    "power-bias",
    "clock",
    "noisy",
    "dead",
)


@dataclass(frozen=True)
class Period:
    """From the first snapshot that showed a fault to the last."""

    start: pd.Timestamp
    last: pd.Timestamp
    sound_before: pd.Timestamp | None
    """The snapshot before these. There is none if the readings begin with the fault."""
    sound_after: pd.Timestamp | None
    """The one after them. There is none while the fault lasts."""

    @classmethod
    def of(cls, times: pd.DatetimeIndex, rows: slice) -> "Period":
        """Of some rows of a table."""
        before, after = rows.start and times[rows.start - 1], times[rows.stop] if rows.stop < len(times) else None
        return cls(times[rows.start], times[rows.stop - 1], before or None, after)

    @property
    def is_open(self) -> bool:
        """Whether it lasted to the end."""
        return self.sound_after is None

    def sequel(self, times: pd.DatetimeIndex) -> "Period | None":
        """The rest of a table that begins with it, if there is any."""
        if self.sound_before or self.sound_after is None:
            return None
        return Period.of(times, slice(int(times.searchsorted(self.sound_after)), len(times)))

    def holds(self, times: pd.DatetimeIndex) -> np.ndarray:
        """Which times lie within it. A snapshot without a time is of now."""
        times, (start, last) = naive(times), naive(pd.DatetimeIndex([self.start, self.last]))
        return np.where(times.isna(), self.is_open, (times >= start) & ((times <= last) | self.is_open))

    def borders(self, times: pd.DatetimeIndex) -> np.ndarray:
        """Which lie just outside it, where nothing was seen, as in a week that was held out."""
        edges = [self.sound_before or self.start, self.start, self.last, self.sound_after or self.last]
        times, (before, start, last, after) = naive(times), naive(pd.DatetimeIndex(edges))
        return ((times > before) & (times < start)) | ((times > last) & (times < after))


@dataclass(frozen=True)
class Remedy:
    """The right value of each channel is `factor` times what its source reads, plus `offset`."""

    channels: tuple[Channel, ...] = ()
    factor: float = math.nan
    """NaN leaves the readings out."""
    offset: float = 0.0
    sources: tuple[Channel, ...] = ()
    """By default the channels themselves."""
    only: tuple[float, ...] = ()
    """If given, a channel is touched only where it reads its value here, as a frozen one does."""

    def apply(self, readings: Snapshots, rows: np.ndarray, unsure: np.ndarray | None = None) -> None:
        """In place. The `unsure` rows are left out."""
        own, sources = (columns_of(readings.channels, some) for some in (self.channels, self.sources or self.channels))
        changes = []
        for number, (columns, others) in enumerate(zip(own, sources, strict=True)):
            for place, column in enumerate(columns):
                values, stds = (part[:, others[place]] if place < len(others) else math.nan for part in readings.arrays)
                is_touched = readings.values[:, column] == self.only[number] if self.only else True
                factor = np.where(rows, self.factor, math.nan)
                where = (rows if unsure is None else rows | unsure) & is_touched
                changes.append((column, where, values * factor + self.offset, stds * np.abs(factor)))
        for column, where, values, stds in changes:
            readings.values[where, column], readings.stds[where, column] = values[where], stds[where]


@dataclass(frozen=True)
class Fault:
    """One finding of an audit."""

    kind: str
    places: tuple[Channel, ...]
    """One for each bus or line involved. Their quantity means nothing."""
    period: Period
    size: float | None
    unit: str | None
    probability: float
    detail: str
    remedy: Remedy = Remedy()

    @property
    def where(self) -> str:
        """In words."""
        return " and ".join(f"line {place.line}" if place.line else place.place for place in self.places)

    def sentence(self, timezone: str | None) -> str:
        """What it is, where, and since when."""
        period = self.period
        since = f"since {clock_text(period.start, timezone)}" + ("" if period.sound_before else " or before")
        until = "" if period.is_open else f" until {clock_text(period.last, timezone)}"
        return f"{self.kind.replace('-', ' ').capitalize()} at {self.where}, {since}{until}. {self.detail}"


def columns_of(channels: Sequence[Channel], wanted: Sequence[Channel]) -> list[list[int]]:
    """For each wanted one, its columns. A meter's only channel of a quantity is found under any phase label."""
    places = {channel._replace(phase=None) for channel in wanted}
    buses, lines = {channel.bus for channel in wanted}, {channel.line for channel in wanted}
    alike: dict[Channel, list[int]] = {place: [] for place in places}
    for column, channel in enumerate(channels):
        if channel.bus in buses and channel.line in lines and channel._replace(phase=None) in places:
            alike[channel._replace(phase=None)].append(column)
    found = [alike[channel._replace(phase=None)] for channel in wanted]
    return [
        [column for column in some if len(some) == 1 or one.phase in (None, channels[column].phase)]
        for one, some in zip(wanted, found, strict=True)
    ]


def without_faults(readings: Snapshots, faults: Iterable[Fault]) -> Snapshots:
    """Each fault corrected or left out, in the order in which they were found."""
    if faults := [fault for fault in faults if fault.remedy.channels]:
        readings = replace(readings, values=readings.values.copy(), stds=readings.stds.copy())
    for fault in faults:
        fault.remedy.apply(readings, fault.period.holds(readings.timestamps), fault.period.borders(readings.timestamps))
    return readings


def by_seriousness(faults: Iterable[Fault]) -> list[Fault]:
    """Those that last come before those that ended."""
    return sorted(faults, key=lambda fault: (not fault.period.is_open, KINDS.index(fault.kind), -abs(fault.size or 0)))


def fault_sentences(faults: Iterable[Fault], timezone: str | None) -> list[str]:
    """One for each of the most serious."""
    lines = [fault.sentence(timezone) for fault in by_seriousness(faults)]
    return lines[:MOST_NAMED] + [f"There are {len(lines) - MOST_NAMED:,} more findings."] * (len(lines) > MOST_NAMED)


def findings_table(faults: Iterable[Fault]) -> pd.DataFrame:
    """A row for each bus involved. `end` is empty while a fault lasts."""
    rows = [
        (
            *(fault.kind, place.bus, place.phase, place.line),
            *(fault.period.start, None if fault.period.is_open else fault.period.last),
            *(fault.size, fault.unit, fault.probability, fault.detail),
        )
        for fault in by_seriousness(faults)
        for place in fault.places
    ]
    table = pd.DataFrame(rows, columns=FINDING_COLUMNS).astype({"size": float, "probability": float})
    start = pd.to_datetime(table["start"])
    return table.assign(start=start, end=table["end"].astype(start.dtype))
