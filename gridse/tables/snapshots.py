"""A readings table as arrays, one row a snapshot and one column a channel, and back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.tables.parsed import Parsed, channels_of
from gridse.tables.schema import PLACE_COLUMNS, QUANTITIES, Channel, Deviations, std_column

MAX_CELLS = 500_000_000
# Several passes over so many figures stay in the processor's cache.
CACHED_CELLS = 32_000


@dataclass(frozen=True)
class Snapshots:
    """Readings and their stated deviations, both (snapshots, channels), with NaN where there is none."""

    timestamps: pd.DatetimeIndex
    channels: tuple[Channel, ...]
    values: np.ndarray
    stds: np.ndarray
    is_by_node: bool = False
    """Whether the channels have the phases of a model's nodes already, and no longer those of the table."""
    is_by_index: bool = False
    """Whether their labels are a pandapower net's indices."""
    timezone: str | None = None
    """The feeder's, if the table gave it. The timestamps are in UTC or naive all the same."""

    def __len__(self) -> int:
        return len(self.timestamps)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and their deviations."""
        return self.values, self.stds

    @classmethod
    def from_table(cls, readings: pd.DataFrame) -> "Snapshots":
        """Spread a validated table. Snapshots and channels are sorted, so the order of its rows has no effect."""
        return cls.of(Parsed.of_frame(readings))

    @classmethod
    def of(cls, readings: Parsed) -> "Snapshots":
        """The same for a parsed one."""
        (row, timestamps), (channels, positions) = readings.snapshots, channels_of(readings.places, readings.is_read())
        check_cells(len(timestamps), len(channels), MAX_CELLS)
        # A place that never reads a quantity puts its NaN in one spare cell at the end, so no row need be masked.
        shape, spare = (len(timestamps), len(channels)), len(timestamps) * len(channels)
        values, stds = np.full((2, spare + 1), np.nan)
        first_cells = row * len(channels)
        for name, column in zip(QUANTITIES, positions, strict=True):
            if (column >= 0).any():
                cells = np.where(column < 0, spare, column).take(readings.place)
                np.minimum(np.add(cells, first_cells, out=cells), spare, out=cells)
                values[cells] = readings.numbers[name]
                if std_column(name) in readings.numbers:
                    stds[cells] = readings.numbers[std_column(name)]
        np.copyto(stds, np.nan, where=np.isnan(values))
        arrays = values[:spare].reshape(shape), stds[:spare].reshape(shape)
        return cls(timestamps, channels, *arrays, is_by_index=readings.is_by_index, timezone=readings.timezone)

    @classmethod
    def joined(cls, parts: Sequence["Snapshots"]) -> "Snapshots":
        """The snapshots of several parts that have the same channels."""
        if len(parts) == 1:
            return parts[0]
        timestamps = parts[0].timestamps.append([part.timestamps for part in parts[1:]])
        return cls(
            timestamps, parts[0].channels, np.vstack([p.values for p in parts]), np.vstack([p.stds for p in parts])
        )

    def to_table(self) -> pd.DataFrame:
        """One row for each timestamp and place that has a reading."""
        places = {place: index for index, place in enumerate(dict.fromkeys(c[1:] for c in self.channels))}
        table = {"timestamp": self.timestamps.repeat(len(places))}
        for name, labels in zip(PLACE_COLUMNS, zip(*places, strict=True), strict=True):
            if name == "bus" or any(label is not None for label in labels):
                table[name] = np.tile(np.array(labels, dtype=object), len(self))
        quantities = [name for name in QUANTITIES if any(c.quantity == name for c in self.channels)]
        layers = [(name, name, self.values) for name in quantities]
        if not np.isnan(self.stds).all():
            layers += [(std_column(name), name, self.stds) for name in quantities]
        for column, name, source in layers:
            mine = [index for index, c in enumerate(self.channels) if c.quantity == name]
            grid = np.full((len(self), len(places)), np.nan)
            grid[:, [places[self.channels[index][1:]] for index in mine]] = source[:, mine]
            table[column] = grid.ravel()
        return pd.DataFrame(table).dropna(subset=quantities, how="all").reset_index(drop=True)

    def named(self, indices: Mapping[str, Mapping[str, str]] | None) -> "Snapshots":
        """With a net's names in place of any indices. `indices` has those of each `bus` and `line`."""
        if not (self.is_by_index and indices):
            return self
        channels = (
            c._replace(bus=indices["bus"].get(c.bus, f"index {c.bus}"))
            if c.bus
            else c._replace(line=indices["line"].get(str(c.line), c.line))
            for c in self.channels
        )
        return replace(self, channels=tuple(channels), is_by_index=False)

    def rows(self, which: np.ndarray | slice) -> "Snapshots":
        """Some of the snapshots."""
        return replace(self, timestamps=self.timestamps[which], values=self.values[which], stds=self.stds[which])

    def columns(self, which: Sequence[int] | np.ndarray) -> "Snapshots":
        """Some of the channels, in a time that does not grow with the others."""
        values, stds = (np.ascontiguousarray(grid[:, which]) for grid in self.arrays)
        return replace(self, channels=tuple(self.channels[column] for column in which), values=values, stds=stds)

    def select(self, channels: Sequence[Channel]) -> "Snapshots":
        """These channels in this order; one that was never read is all NaN. It passes over the whole table."""
        source = positions_in(self.channels, tuple(channels))

        def picked(grid: np.ndarray) -> np.ndarray:
            # Several times faster than assigning to columns by their index.
            taken, size = np.empty((len(grid), len(source))), 1 + CACHED_CELLS // (grid.shape[1] + 1)
            padded = np.full((min(size, len(grid)), grid.shape[1] + 1), np.nan)  # its last column is that of -1
            for first in range(0, len(grid), size):
                some = padded[: len(grid) - first]
                some[:, :-1] = grid[first : first + size]
                some.take(source, axis=1, out=taken[first : first + size], mode="wrap")
            return taken

        return replace(self, channels=tuple(channels), values=picked(self.values), stds=picked(self.stds))

    def of_quantities(self, quantities: tuple[str, ...]) -> "Snapshots":
        """Only the channels of some quantities."""
        return self.columns(_columns_of(self.channels, quantities))

    def without_empty_channels(self) -> "Snapshots":
        """Only the channels that have a reading."""
        is_read = ~np.isnan(self.values).all(axis=0)
        return (
            self if is_read.all() else self.select([c for c, read in zip(self.channels, is_read, strict=True) if read])
        )

    def with_default_stds(self, deviations: Deviations, source_buses: Collection[str]) -> "Snapshots":
        """Give each reading that states no deviation the default one."""
        share, floor = _std_rules(self.channels, deviations, frozenset(source_buses))
        stds = np.empty(self.values.shape)
        for rows in range(0, len(self), size := 1 + CACHED_CELLS // max(len(self.channels), 1)):
            some, stated = stds[rows : rows + size], self.stds[rows : rows + size]
            with np.errstate(invalid="ignore"):  # an infinite reading is the estimator's to set aside
                np.multiply(np.abs(self.values[rows : rows + size], out=some), share, out=some)
            np.copyto(np.maximum(some, floor, out=some), stated, where=~np.isnan(stated))
        return replace(self, stds=stds)


@lru_cache(16)  # a feeder's tables have the same channels one after another
def positions_in(channels: tuple[Channel, ...], wanted: tuple[Channel, ...]) -> np.ndarray:
    """Where each wanted channel is among the others, or -1. The result must not be changed."""
    position = {channel: index for index, channel in enumerate(channels)}
    return np.array([position.get(channel, -1) for channel in wanted], dtype=int)


@lru_cache(4)
def _columns_of(channels: tuple[Channel, ...], quantities: tuple[str, ...]) -> list[int]:
    return [column for column, channel in enumerate(channels) if channel.quantity in quantities]


@lru_cache(4)
def _std_rules(channels: tuple[Channel, ...], deviations: Deviations, source_buses: frozenset[str]) -> np.ndarray:
    rules = [deviations.share_and_floor(c, at_source=c.bus in source_buses) for c in channels]
    return np.array(rules).reshape(-1, 2).T.copy()


def check_cells(timestamps: int, channels: int, most: int) -> None:
    """Refuse a table that would spread to too many cells, as one does whose meters each have their own times."""
    if timestamps * channels > most:
        raise InputError(
            f"{timestamps:,} timestamps by {channels:,} channels is more than the {most:,} that fit "
            "in one table; align the meters' clocks, or split the table"
        )
