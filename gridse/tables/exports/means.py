"""One register of one meter, from all files, as a mean for each interval in the readings table's units."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.tables.exports.cumulative import differences
from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid, mean_of_samples, mean_power
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.options import HOUR_NS
from gridse.tables.exports.trace import Trace
from gridse.tables.local_time import could_be_repeated_hour
from gridse.tables.quantities import DEAD_METER_VM_PU, PLAUSIBLE_VM_PU
from gridse.tables.repeats import agreed
from gridse.tables.schema import POWERS

SAME_WITHIN = 1e-6
"""Relative: overlapping exports may round differently."""
# An error code is one of a meter's few largest values, far from the rest, and beyond a house's main fuse (MW, kA).
MOST_CODES, CODE_LEAP, LEAST_CODE = 3, 50.0, 0.1


def register_means(traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings) -> pd.DataFrame:
    """Join the traces, which may overlap, and average them. Those on different clocks are averaged apart."""
    by_clock = defaultdict(list)
    for trace in traces:
        by_clock[trace.stamps, trace.step_ns].append(replace(trace, values=_scaled(trace, meter_map, findings)))
    parts = [_means(_joined(alike, findings), grid, findings) for alike in by_clock.values()]
    if len(parts) == 1:
        return parts[0]
    files, means = listing(dict.fromkeys(trace.file for trace in traces)), pd.concat(parts)
    findings.note(
        f"Averaged {files} where both cover an interval of {{meters}}.", traces[0].meter, means.index.duplicated().sum()
    )
    return means.groupby(level=0).mean()


def _scaled(trace: Trace, meter_map: MeterMap, findings: Findings) -> np.ndarray:
    register, meter = trace.register, meter_map.meters[trace.meter]
    values = trace.values * register.scale
    if register.quantity in ("volts", "vm_pu"):
        return _per_unit(trace, values, meter_map, findings)
    if register.quantity not in POWERS:
        return np.abs(values)
    negative = values < 0
    if register.direction == "received" and negative.any():
        if (values > 0).any():
            sentence = f"{trace.file}: dropped {{count}} negative readings of {trace.label}, from {{meters}}."
            findings.note(sentence, meter.name, negative.sum())
            values[negative] = np.nan
        else:
            findings.note(f"{trace.file}: {trace.label} of {{meters}} is negative; took it as export.", meter.name)
            values = -values
    return values * meter.multiplier


def _per_unit(trace: Trace, values: np.ndarray, meter_map: MeterMap, findings: Findings) -> np.ndarray:
    meter, in_volts = meter_map.meters[trace.meter], trace.register.quantity == "volts"
    base_v = meter.nominal_v if in_volts else 1.0
    if meter.bus is None or np.isnan(values).all():
        return values
    if base_v is None:
        findings.fault(f"{trace.file}: {trace.label} needs nominal_volts in the meter map for {{meters}}", meter.name)
        return np.full(len(values), np.nan)
    if (values > 0).any():
        median = np.median(values[values > 0])
        unit_in_doubt = in_volts and not (trace.register.unit_stated and meter_map.nominal_unit_stated)
        bases_v = (base_v, base_v / 1e3, base_v * 1e3) if unit_in_doubt else (base_v,)
        fitting = [base for base in bases_v if PLAUSIBLE_VM_PU[0] <= median / base <= PLAUSIBLE_VM_PU[1]]
        if not fitting:
            findings.fault(
                f"{trace.file}: {trace.label} of {{meters}} is about {median / base_v:.1g} times the nominal voltage; "
                "give that in the meter map as the meter sees it (line to line or to neutral, behind any transformer)",
                meter.name,
            )
            return np.full(len(values), np.nan)
        if fitting[0] != base_v:
            which = trace.label if fitting[0] < base_v else "the nominal voltage"
            findings.note(f"{trace.file}: {which} of {{meters}} is taken as kV.", meter.name)
        base_v = fitting[0]
    values = values / base_v
    dead, wild = values <= DEAD_METER_VM_PU, values > PLAUSIBLE_VM_PU[1]
    findings.note("Dropped {count} voltage readings near or below zero, from {meters}.", meter.name, dead.sum())
    findings.warn("Dropped {count} implausible voltages, over 1.5 pu, from {meters}.", meter.name, wild.sum())
    return np.where(dead | wild, np.nan, values)


def _joined(traces: Sequence[Trace], findings: Findings) -> Trace:
    """The times that have a value, in order and once each."""
    whole = traces[0].with_arrays(lambda name: np.concatenate([getattr(trace, name) for trace in traces]))
    order = np.flatnonzero(~np.isnan(whole.values))
    order = order[np.argsort(whole.times_ns[order], kind="stable")]
    starts = np.diff(whole.times_ns[order], prepend=-1) != 0
    if not starts.all():
        clashes = order[agreed(whole.values[order], starts, SAME_WITHIN)[1][starts.cumsum() - 1]]
        if len(clashes):
            _report_clashes(traces, clashes, whole.times_ns[clashes], findings)
        findings.note("Counted {count} repeated readings once, from {meters}.", whole.meter, (~starts).sum())
    return whole.part(order[starts])


def _report_clashes(traces: Sequence[Trace], positions: np.ndarray, times_ns: np.ndarray, findings: Findings) -> None:
    owners = np.repeat(np.arange(len(traces)), [len(trace.rows) for trace in traces])[positions]
    rows = np.concatenate([trace.rows for trace in traces])[positions]
    files = listing(dict.fromkeys(traces[owner].file for owner in np.unique(owners)))
    if not traces[0].zone and could_be_repeated_hour(pd.DatetimeIndex(times_ns)).all():
        findings.fault(
            f"{files}: readings of {{meters}} conflict on {pd.Timestamp(times_ns[0]):%Y-%m-%d}, when daylight saving "
            "probably repeats an hour; pass --timezone ZONE",
            traces[0].meter,
        )
        return
    places = (
        f"{traces[owner].label} in {traces[owner].file}, rows {listing(np.unique(rows[owners == owner]))}"
        for owner in np.unique(owners)
    )
    findings.fault(f"{files}: meter {traces[0].meter} has different readings for one time: {'; '.join(places)}")


def _means(trace: Trace, grid: Grid, findings: Findings) -> pd.DataFrame:
    register, meter, times_ns, values = trace.register, trace.meter, trace.times_ns, trace.values
    if not register.energy:
        is_voltage = register.quantity in ("volts", "vm_pu")
        kept = is_voltage | ~_is_code(values, values, meter, findings)
        full = 1 if is_voltage or len(times_ns) < 2 else grid.length_ns // np.median(np.diff(times_ns))
        means = mean_of_samples(times_ns[kept], values[kept], trace.stamps or "ending", full, grid)
        sentence = "Left {count} means missing for having under half their samples, from {meters}."
    else:
        if register.cumulative:
            starts_ns, ends_ns, energies = differences(times_ns, values, may_fall=register.direction in (None, "net"))
            lost = "Dropped {count} readings around a running total's rollover or reset, from {meters}."
        else:
            starts_ns = times_ns - trace.lengths_ns * (trace.stamps == "ending")
            ends_ns, energies = starts_ns + trace.lengths_ns, values.copy()
            crowded = np.flatnonzero(starts_ns[1:] < ends_ns[:-1])
            energies[crowded] = energies[crowded + 1] = np.nan
            lost = (
                "Dropped {count} energy readings that lie closer together than their meter's interval, from {meters}."
            )
        findings.warn(lost, meter, np.isnan(energies).sum())
        kept = ends_ns > starts_ns
        kept[kept] = ~_is_code(energies[kept] * HOUR_NS / (ends_ns - starts_ns)[kept], energies[kept], meter, findings)
        means = mean_power(starts_ns[kept], ends_ns[kept], energies[kept], grid)
        sentence = "Left {count} energy sums missing, as their interval is only partly covered, from {meters}."
    findings.note(sentence, meter, means["mean"].isna().sum())
    return means


def _is_code(rates: np.ndarray, values: np.ndarray, meter: str, findings: Findings) -> np.ndarray:
    sizes = np.abs(rates)
    if not (sizes > LEAST_CODE).any():
        return np.zeros(len(sizes), dtype=bool)
    top = np.unique(sizes[sizes > 0])[-MOST_CODES - 1 :]
    is_code = sizes >= top[1:][(top[1:] > CODE_LEAP * top[:-1]) & (top[1:] > LEAST_CODE)].min(initial=np.inf)
    if is_code.any():
        sentence = f"Dropped {{count}} implausible readings such as {1e3 * values[is_code][0]:,.3f} kWh, kW or A"
        findings.warn(f"{sentence}, from {{meters}}; they look like error codes.", meter, is_code.sum())
    return is_code
