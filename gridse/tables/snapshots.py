"""A readings table as arrays, one row a snapshot and one column a channel, and back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.tables.places import place_labels, place_numbers
from gridse.tables.schema import BY_INDEX, PLACE_COLUMNS, QUANTITIES, TIMEZONE, Channel, Deviations, std_column

MAX_CELLS = 500_000_000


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
        row, timestamps = snapshot_numbers(readings)
        place = place_numbers(readings)
        found = read_channels(readings, place)
        channels = tuple(sorted(found, key=channel_order))
        check_cells(len(timestamps), len(channels), MAX_CELLS)
        # A place that never reads a quantity puts its NaN in one spare cell at the end, so no row need be masked.
        shape, spare = (len(timestamps), len(channels)), len(timestamps) * len(channels)
        values, stds = np.full((2, spare + 1), np.nan)
        columns = {name: np.full(place.max() + 1, spare) for name in {channel.quantity for channel in channels}}
        for position, channel in enumerate(channels):
            columns[channel.quantity][found[channel]] = position
        first_cells = row * len(channels)
        for name, column in columns.items():
            cells = np.minimum(first_cells + column[place], spare)
            values[cells] = readings[name].to_numpy(float)
            if std_column(name) in readings:
                stds[cells] = readings[std_column(name)].to_numpy(float)
        stds[np.isnan(values)] = np.nan
        return cls(
            timestamps,
            channels,
            values[:spare].reshape(shape),
            stds[:spare].reshape(shape),
            is_by_index=BY_INDEX in readings.attrs,
            timezone=readings.attrs.get(TIMEZONE),
        )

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

    def select(self, channels: Sequence[Channel], columns: Sequence[int] | None = None) -> "Snapshots":
        """These channels in this order; one that was never read is all NaN. A caller may know their `columns`."""
        if columns is None:
            position = {channel: index for index, channel in enumerate(self.channels)}
            columns = [position.get(channel, -1) for channel in channels]
        source = np.array(columns, dtype=int)

        def picked(grid: np.ndarray) -> np.ndarray:
            # Several times faster than assigning to columns by their index.
            taken = grid.take(source, axis=1) if self.channels else np.nan
            return np.where(source < 0, np.full((len(grid), 1), np.nan), taken)

        return replace(self, channels=tuple(channels), values=picked(self.values), stds=picked(self.stds))

    def without_empty_channels(self) -> "Snapshots":
        """Only the channels that have a reading."""
        is_read = ~np.isnan(self.values).all(axis=0)
        return (
            self if is_read.all() else self.select([c for c, read in zip(self.channels, is_read, strict=True) if read])
        )

    def with_default_stds(self, deviations: Deviations, source_buses: Collection[str]) -> "Snapshots":
        """Give each reading that states no deviation the default one."""
        rules = [deviations.share_and_floor(c, at_source=c.bus in source_buses) for c in self.channels]
        share, floor = np.array(rules).T
        with np.errstate(invalid="ignore"):  # an infinite reading is the estimator's to set aside
            stds = np.abs(self.values, dtype=float)
            np.maximum(np.multiply(stds, share, out=stds), floor, out=stds)
        np.copyto(stds, self.stds, where=~np.isnan(self.stds))
        return replace(self, stds=stds)


def snapshot_numbers(readings: pd.DataFrame) -> tuple[np.ndarray, pd.DatetimeIndex]:
    """Each row's snapshot, numbered from 0 in time order, and the snapshots' timestamps."""
    times = pd.DatetimeIndex(readings["timestamp"])
    if len(times) and times.is_monotonic_increasing:  # the usual case, in which a comparison saves the hashing
        starts = np.flatnonzero(np.append(True, times.asi8[1:] != times.asi8[:-1]))
        return np.arange(len(starts)).repeat(np.diff(starts, append=len(times))), times[starts].rename(None)
    row, timestamps = pd.factorize(readings["timestamp"], sort=True, use_na_sentinel=False)
    return row, pd.DatetimeIndex(timestamps)


def read_channels(readings: pd.DataFrame, place: np.ndarray) -> dict[Channel, int]:
    """The channels that have a reading, each with its place's number among the rows' `place_numbers`."""
    labels = place_labels(readings, place)
    return {
        Channel(name, *labels[number]): number
        for name in QUANTITIES
        if name in readings
        for number in np.flatnonzero(np.bincount(place[readings[name].notna().to_numpy()])).tolist()
    }


def check_cells(timestamps: int, channels: int, most: int) -> None:
    """Refuse a table that would spread to too many cells, as one does whose meters each have their own times."""
    if timestamps * channels > most:
        raise InputError(
            f"{timestamps:,} timestamps by {channels:,} channels is more than the {most:,} that fit "
            "in one table; align the meters' clocks, or split the table"
        )


def channel_order(channel: Channel) -> tuple[object, ...]:
    """The key that sorts channels: buses, then lines."""
    label = channel.line or channel.bus or ""
    # By length first, so that bus 2 comes before bus 10.
    place = (channel.line is not None, len(label), label, channel.side or "", channel.phase or "")
    return (*place, QUANTITIES.index(channel.quantity))
