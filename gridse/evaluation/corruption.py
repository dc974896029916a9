"""Spoil readings as real meters do, to measure what that costs."""

from dataclasses import replace

import numpy as np

from gridse.tables.snapshots import Snapshots

# A gross error is `reading * factor + offset`.
GROSS_ERRORS = {"p_mw": (10, 0), "q_mvar": (10, 0), "i_ka": (10, 0), "vm_pu": (1, 0.03), "va_degree": (1, 2.0)}


def silence_meters(readings: Snapshots, share: float, rng: np.random.Generator) -> Snapshots:
    """In each snapshot, each place loses all its readings with this chance."""
    places = {place: index for index, place in enumerate(dict.fromkeys(c.place for c in readings.channels))}
    silent = (rng.random((len(readings), len(places))) < share)[:, [places[c.place] for c in readings.channels]]
    return replace(readings, values=np.where(silent, np.nan, readings.values))


def drop_readings(readings: Snapshots, share: float, rng: np.random.Generator) -> Snapshots:
    """Each reading is lost with this chance."""
    return replace(readings, values=np.where(rng.random(readings.values.shape) < share, np.nan, readings.values))


def spoil(readings: Snapshots, wrong: np.ndarray) -> Snapshots:
    """Give the marked readings gross errors."""
    factor, offset = np.array([GROSS_ERRORS[channel.quantity] for channel in readings.channels]).T
    return replace(readings, values=np.where(wrong, readings.values * factor + offset, readings.values))


def one_in_each(readings: Snapshots, rng: np.random.Generator) -> np.ndarray:
    """Marks one reading of each snapshot."""
    return rng.integers(len(readings.channels), size=(len(readings), 1)) == np.arange(len(readings.channels))
