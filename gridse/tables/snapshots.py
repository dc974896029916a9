"""A readings table as arrays, one row a snapshot and one column a channel, and back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.tables.schema import PLACE_COLUMNS, QUANTITIES, Channel, Deviations, std_column

MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class Snapshots:
    """Readings and their stated deviations, both (snapshots, channels), with NaN where there is none."""

    timestamps: pd.DatetimeIndex
    channels: tuple[Channel, ...]
    values: np.ndarray
    stds: np.ndarray

    def __len__(self) -> int:
        return len(self.timestamps)

    @classmethod
    def from_table(cls, readings: pd.DataFrame) -> "Snapshots":
        """Spread a validated table. Snapshots and channels are sorted, so the order of its rows has no effect."""
        row, timestamps = pd.factorize(readings["timestamp"], sort=True, use_na_sentinel=False)
        keys = [name for name in PLACE_COLUMNS if name in readings]
        place = readings.groupby(keys, dropna=False, sort=False, observed=True).ngroup().to_numpy()
        first_rows = readings[keys].iloc[np.unique(place, return_index=True)[1]]
        places = [{k: v for k, v in record.items() if pd.notna(v)} for record in first_rows.to_dict("records")]
        present = {name: readings[name].notna().to_numpy() for name in QUANTITIES if name in readings}
        found = {
            Channel(name, **places[index]): index for name, mask in present.items() for index in np.unique(place[mask])
        }
        channels = tuple(sorted(found, key=channel_order))
        check_cells(len(timestamps), len(channels), MAX_CELLS)
        values, stds = np.full((2, len(timestamps), len(channels)), np.nan)
        for name, mask in present.items():
            column = np.zeros(len(places), dtype=int)
            for position, channel in enumerate(channels):
                if channel.quantity == name:
                    column[found[channel]] = position
            cells = row[mask], column[place[mask]]
            values[cells] = readings[name].to_numpy(float)[mask]
            if std_column(name) in readings:
                stds[cells] = readings[std_column(name)].to_numpy(float)[mask]
        return cls(pd.DatetimeIndex(timestamps), channels, values, stds)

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

    def rows(self, which: np.ndarray | slice) -> "Snapshots":
        """Some of the snapshots."""
        return Snapshots(self.timestamps[which], self.channels, self.values[which], self.stds[which])

    def select(self, channels: Sequence[Channel]) -> "Snapshots":
        """These channels in this order; one that was never read is all NaN."""
        position = {channel: index for index, channel in enumerate(self.channels)}
        wanted = [index for index, channel in enumerate(channels) if channel in position]
        source = [position[channels[index]] for index in wanted]
        values, stds = np.full((2, len(self), len(channels)), np.nan)
        values[:, wanted], stds[:, wanted] = self.values[:, source], self.stds[:, source]
        return Snapshots(self.timestamps, tuple(channels), values, stds)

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
            defaults = np.maximum(share * np.abs(self.values), floor)
        return replace(self, stds=np.where(np.isnan(self.stds), defaults, self.stds))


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
