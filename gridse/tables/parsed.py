"""A readings table after parsing: arrays with an entry for each row, and each place's labels once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from gridse.tables.places import Place, number_places
from gridse.tables.schema import BY_INDEX, PLACE_COLUMNS, QUANTITIES, TIMEZONE, Channel


@dataclass(frozen=True)
class Parsed:
    """Its times are naive, in UTC, or all NaT."""

    rows: pd.Index
    """Their numbers, as the user sees them."""
    times: pd.DatetimeIndex
    place: np.ndarray
    places: tuple[Place, ...]
    """What each number in `place` stands for. Some may have no row."""
    numbers: dict[str, np.ndarray]
    is_by_index: bool = False
    timezone: str | None = None

    def __len__(self) -> int:
        return len(self.place)

    @classmethod
    def of_frame(cls, table: pd.DataFrame) -> "Parsed":
        """From a table that is valid already."""
        labels = {name: pd.factorize(table[name]) for name in PLACE_COLUMNS if name in table}
        place, places = number_places({name: (codes, list(texts)) for name, (codes, texts) in labels.items()})
        numbers = {name: table[name].to_numpy(float) for name in table if name.removesuffix("_std") in QUANTITIES}
        times = pd.DatetimeIndex(table["timestamp"]).rename(None)
        return cls(table.index, times, place, places, numbers, BY_INDEX in table.attrs, table.attrs.get(TIMEZONE))

    @classmethod
    def joined(cls, parts: Sequence["Parsed"]) -> "Parsed":
        """The rows of several parts that have the same places and columns."""
        first, *others = parts
        return replace(
            first,
            rows=first.rows.append([part.rows for part in others]),
            times=first.times.append([part.times for part in others]),
            place=np.concatenate([part.place for part in parts]),
            numbers={name: np.concatenate([part.numbers[name] for part in parts]) for name in first.numbers},
        )

    def take(self, which: np.ndarray | slice) -> "Parsed":
        """Some of the rows."""
        numbers = {name: values[which] for name, values in self.numbers.items()}
        return replace(self, rows=self.rows[which], times=self.times[which], place=self.place[which], numbers=numbers)

    def frame(self) -> pd.DataFrame:
        """As `read_readings` gives it."""
        columns = {"timestamp": self.times}
        for name, labels in zip(PLACE_COLUMNS, np.array(self.places, dtype=object).reshape(-1, 4).T, strict=True):
            if name == "bus" or pd.notna(labels)[self.place].any():
                columns[name] = pd.Series(labels[self.place], dtype=object)
        table = pd.DataFrame(columns | self.numbers, copy=False)
        table.attrs |= {BY_INDEX: True} if self.is_by_index else {}
        table.attrs |= {TIMEZONE: self.timezone} if self.timezone else {}
        return table

    @cached_property
    def snapshots(self) -> tuple[np.ndarray, pd.DatetimeIndex]:
        """Each row's snapshot, numbered from 0 in time order, and the snapshots' timestamps."""
        ticks = self.times.asi8
        if len(ticks) and (ticks[1:] >= ticks[:-1]).all():  # the usual case, in which a comparison saves the hashing
            starts = np.flatnonzero(np.append(True, ticks[1:] != ticks[:-1]))
            return np.arange(len(starts)).repeat(np.diff(starts, append=len(ticks))), self.times[starts]
        snapshot, timestamps = pd.factorize(self.times, sort=True, use_na_sentinel=False)
        return snapshot, pd.DatetimeIndex(timestamps)

    def is_read(self) -> np.ndarray:
        """Which of `QUANTITIES` each place has a reading of, shape (quantities, places)."""
        is_read = np.zeros((len(QUANTITIES), len(self.places)), dtype=bool)
        for quantity, name in enumerate(QUANTITIES):
            if name in self.numbers:
                is_read[quantity][self.place[~np.isnan(self.numbers[name])]] = True
        return is_read


def channels_of(places: tuple[Place, ...], is_read: np.ndarray) -> tuple[tuple[Channel, ...], np.ndarray]:
    """The channels that are read, in order, and for each quantity and place its position among them, or -1."""
    return _channels(places, is_read.tobytes())


@lru_cache(4)  # a feeder's tables have the same meters one after another
def _channels(places: tuple[Place, ...], is_read: bytes) -> tuple[tuple[Channel, ...], np.ndarray]:
    cells = np.argwhere(np.frombuffer(is_read, bool).reshape(len(QUANTITIES), -1))
    found = [Channel(QUANTITIES[quantity], *places[place]) for quantity, place in cells.tolist()]
    order = sorted(range(len(found)), key=lambda index: channel_order(found[index]))
    positions = np.full((len(QUANTITIES), len(places)), -1)
    positions[tuple(cells[order].T)] = np.arange(len(order))
    return tuple(found[index] for index in order), positions


def channel_order(channel: Channel) -> tuple[object, ...]:
    """The key that sorts channels: buses, then lines."""
    label = channel.line or channel.bus or ""
    # By length first, so that bus 2 comes before bus 10.
    place = (channel.line is not None, len(label), label, channel.side or "", channel.phase or "")
    return (*place, QUANTITIES.index(channel.quantity))
