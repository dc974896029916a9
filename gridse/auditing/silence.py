"""Meters that froze or fell silent, which shows without a model."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from gridse.model.faults import Fault, Period, Remedy
from gridse.model.problem import POSSIBLE_PU
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

# An outage is over sooner, and a collector that is down for a weekend is back.
LEAST_FROZEN, LEAST_ZERO, LEAST_SILENT = pd.Timedelta(hours=12), pd.Timedelta(hours=48), pd.Timedelta(days=3)
# Minus the logarithm of the chance of so many repeats in a row. A working meter repeats this seldom at the least.
LEAST_SURPRISE, LEAST_REPEAT_CHANCE = 30.0, 0.001
# An empty house repeats a coarse register's value for days, so only a fine one can be seen to freeze by itself.
FINE_REPEAT_CHANCE = 0.02


def silent_faults(readings: Snapshots, source_buses: Collection[str]) -> list[Fault]:
    """At most one for each meter and time, whichever of its channels it takes."""
    if len(readings) < 2:
        return []
    meters: dict[Channel, list[int]] = defaultdict(list)
    for column, channel in enumerate(readings.channels):
        meters[channel._replace(quantity="")].append(column)
    step, faults = usual_step(readings.timestamps), list[Fault]()
    for place, columns in meters.items():
        meter = readings.columns(columns)
        faults += _frozen(place, meter, step, is_held=place.bus in source_buses or _may_hold_voltage(meter))
        is_read = ~np.isnan(meter.values).all(axis=1)
        for rows in _runs(is_read.astype(float), LEAST_SILENT / step):
            if rows.start and not is_read[rows.start]:
                period = Period.of(readings.timestamps, rows)
                faults.append(Fault("dead", (place,), period, None, None, 1.0, "The meter sends no readings."))
    return faults


def _may_hold_voltage(meter: Snapshots) -> bool:
    """A generator or a compensator may keep its bus at one voltage."""
    return bool((np.nansum(meter.values, axis=0)[[c.quantity in POWERS for c in meter.channels]] < 0).any())


def _frozen(place: Channel, meter: Snapshots, step: pd.Timedelta, *, is_held: bool) -> Iterator[Fault]:
    is_named = np.zeros(len(meter), dtype=bool)
    for column in np.argsort([channel.quantity != "vm_pu" for channel in meter.channels], kind="stable").tolist():
        channel, read = meter.channels[column], np.flatnonzero(~np.isnan(meter.values[:, column]))
        values, is_voltage = meter.values[read, column], channel.quantity == "vm_pu"
        for run in _runs(values, LEAST_FROZEN / step) if channel.quantity in ("vm_pu", "p_mw") else ():
            rows, count = slice(read[run.start], read[run.stop - 1] + 1), run.stop - run.start
            is_dead = is_voltage and values[run.start] < POSSIBLE_PU[0]
            if is_dead:
                is_faulty = count * step >= LEAST_ZERO
            elif len(others := np.delete(values, run)) < 2:
                is_faulty = is_voltage and not is_held and count * step >= LEAST_ZERO
            else:
                chance = max(float(np.mean(np.diff(others) == 0)), LEAST_REPEAT_CHANCE)
                # Half of it, since a calm spell repeats more than the mean does.
                is_faulty = -count * np.log(chance) / 2 > LEAST_SURPRISE
                is_faulty &= is_voltage or (values[run.start] != 0 and chance < FINE_REPEAT_CHANCE)
            if is_faulty and not is_named[rows].all():
                is_named[rows] = True
                yield _fault(
                    place, meter, slice(rows.start, len(meter) if run.stop == len(read) else rows.stop), is_dead
                )


def _fault(place: Channel, meter: Snapshots, rows: slice, is_dead: bool) -> Fault:
    low, high = np.fmin.reduce(meter.values[rows]), np.fmax.reduce(meter.values[rows])
    # A power of zero beside a frozen voltmeter may well be right.
    still = {c: float(value) for c, value, top in zip(meter.channels, low, high, strict=True) if value == top}
    still = {channel: value for channel, value in still.items() if value or is_dead}
    remedy, period = Remedy(tuple(still), only=tuple(still.values())), Period.of(meter.timestamps, rows)
    if is_dead:
        return Fault("dead", (place,), period, None, None, 1.0, "The meter reads no voltage.", remedy)
    first = next((channel for channel in still if channel.quantity == "vm_pu"), next(iter(still)))
    size, unit = (still[first], "pu") if first.quantity == "vm_pu" else (1000 * still[first], "kW")
    detail = f"Its {' and '.join(channel.quantity for channel in still)} readings stand still, at {size:.4g} {unit}."
    return Fault("stuck", (place,), period, size, unit, 1.0, detail, remedy)


def _runs(values: np.ndarray, least: float) -> list[slice]:
    """Of equal values, and of at least this length."""
    edges = np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan) != 0)
    return [slice(int(edges[n]), int(edges[n + 1])) for n in np.flatnonzero(np.diff(edges) >= max(least, 3))]
