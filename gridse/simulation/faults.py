"""Lasting faults of simulated meters, such as `stuck:66@4000` or `voltage-bias:66=0.02`."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.schema import POWERS
from gridse.tables.snapshots import Snapshots

# What follows `=`, where a kind takes anything.
KINDS = {
    "voltage-bias": "share",
    "drift": "share in 30 days",
    "stuck": None,
    "dead": None,
    "reversed": None,
    "swapped": "other bus",
    "unmetered-load": "share bypassed",
    "clock": "hours late",
}
MONTH = pd.Timedelta(days=30)


@dataclass(frozen=True)
class MeterFault:
    """It begins at an hour of the simulation, counted from 0, and lasts to the end."""

    kind: str
    bus: str
    value: str
    hour: int

    @classmethod
    def parse(cls, text: str) -> "MeterFault":
        """From KIND:BUS[=VALUE][@HOUR]."""
        match = re.fullmatch(r"\s*([\w-]+):([^=@]+)(?:=([^@]+))?(?:@(\d+))?\s*", text)
        if not match or (kind := match[1].lower()) not in KINDS:
            raise InputError(f"--fault takes KIND:BUS[=VALUE][@HOUR] with one of {', '.join(KINDS)}, not {text!r}")
        value, takes = (match[3] or "").strip(), KINDS[kind]
        is_number = bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d)?", value))
        if bool(value) != bool(takes) or (takes and kind != "swapped" and not is_number):
            raise InputError(f"--fault {kind} takes {f'its {takes} after =' if takes else 'no value'}, not {text!r}")
        return cls(kind, match[2].strip(), value, int(match[4] or 0))

    def spoil(self, readings: Snapshots, first: pd.Timestamp) -> Snapshots:
        """`first` is the simulation's first hour."""
        buses = [self.bus, self.value][: 1 + (self.kind == "swapped")]
        if unknown := [bus for bus in buses if all(channel.bus != bus for channel in readings.channels)]:
            raise InputError(f"--fault names bus {listing(unknown)}, which has no meter")
        times, start = readings.timestamps, first + pd.Timedelta(hours=self.hour)
        rows, own = np.flatnonzero(times >= start), np.array([c.bus == self.bus for c in readings.channels])
        volts, powers = (own & [c.quantity in names for c in readings.channels] for names in (["vm_pu"], POWERS))
        values, late = readings.values.copy(), readings.values[rows]
        match self.kind:
            case "voltage-bias":
                late[:, volts] *= 1 + float(self.value)
            case "drift":
                late[:, volts] *= 1 + float(self.value) * np.asarray((times[rows] - start) / MONTH)[:, None]
            case "stuck":
                late[:, volts] = late[:1, volts]
            case "dead":
                late[:, own] = 0
            case "reversed":
                late[:, powers] *= -1
            case "unmetered-load":
                late[:, powers] *= 1 - float(self.value)
            case "clock":
                earlier = times.get_indexer(times[rows] - pd.Timedelta(hours=float(self.value)))
                late[:, own] = np.where(earlier[:, None] < 0, np.nan, values[earlier][:, own])
            case "swapped":
                for quantity in {channel.quantity for channel in readings.channels}:
                    ours, theirs = (
                        [n for n, c in enumerate(readings.channels) if (c.quantity, c.bus) == (quantity, bus)]
                        for bus in buses
                    )
                    for pair in zip(ours, theirs, strict=False):
                        late[:, pair] = late[:, pair[::-1]]
        values[rows] = late
        return replace(readings, values=values)
