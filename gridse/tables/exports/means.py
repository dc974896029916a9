"""One register of one meter, from all files, as a mean for each interval in the readings table's units."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.tables.exports.cumulative import differences
from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid, mean_of_samples, mean_power
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.options import Stamps
from gridse.tables.exports.traces import Trace
from gridse.tables.local_time import could_be_repeated_hour
from gridse.tables.quantities import DEAD_METER_VM_PU, PLAUSIBLE_VM_PU
from gridse.tables.schema import POWERS

SAME_WITHIN = 1e-6
"""Relative: overlapping exports may round differently."""
FEWEST_SAMPLES_SHARE = 0.5
"""Of the samples that an interval should have, for a power or current."""


def register_means(traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings) -> pd.Series:
    """Join the traces, which may overlap, and average them. Those on different clocks are averaged apart."""
    by_clock = defaultdict(list)
    for trace in traces:
        by_clock[trace.stamps or "ending", trace.step_ns].append(trace)
    parts = []
    for (stamps, step_ns), alike in by_clock.items():
        times_ns, values = _joined(alike, [_scaled(trace, meter_map, findings) for trace in alike], findings)
        parts.append(_means(alike[0], times_ns, values, stamps, step_ns, grid, findings))
    if len(parts) == 1:
        return parts[0]
    files = listing(dict.fromkeys(trace.file for trace in traces))
    means = pd.concat(parts)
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
    dead = values / base_v <= DEAD_METER_VM_PU
    findings.note("Dropped {count} voltage readings near or below zero, from {meters}.", meter.name, dead.sum())
    return np.where(dead, np.nan, values / base_v)


def _joined(traces: Sequence[Trace], scaled: Sequence[np.ndarray], findings: Findings) -> tuple[np.ndarray, np.ndarray]:
    """The times that have a value, in order and once each, and those values."""
    times_ns, values = np.concatenate([trace.times_ns for trace in traces]), np.concatenate(scaled)
    order = np.flatnonzero(~np.isnan(values))
    order = order[np.argsort(times_ns[order], kind="stable")]
    times_ns, values = times_ns[order], values[order]
    repeats = np.flatnonzero(np.diff(times_ns) == 0) + 1
    if not len(repeats):
        return times_ns, values
    clashes = repeats[~np.isclose(values[repeats], values[repeats - 1], rtol=SAME_WITHIN, atol=0)]
    if len(clashes):
        _report_clashes(traces, order[np.union1d(clashes - 1, clashes)], times_ns[clashes], findings)
    findings.note("Counted {count} repeated readings once, from {meters}.", traces[0].meter, len(repeats))
    return np.delete(times_ns, repeats), np.delete(values, repeats)


def _report_clashes(traces: Sequence[Trace], positions: np.ndarray, times_ns: np.ndarray, findings: Findings) -> None:
    owners = np.repeat(np.arange(len(traces)), [len(trace.rows) for trace in traces])[positions]
    rows = np.concatenate([trace.rows for trace in traces])[positions]
    files = listing(dict.fromkeys(traces[owner].file for owner in np.unique(owners)))
    if not traces[0].in_utc and could_be_repeated_hour(pd.DatetimeIndex(times_ns)).all():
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


def _means(
    trace: Trace,
    times_ns: np.ndarray,
    values: np.ndarray,
    stamps: Stamps,
    step_ns: int | None,
    grid: Grid,
    findings: Findings,
) -> pd.Series:
    register, meter = trace.register, trace.meter
    if not register.energy:
        steady = register.quantity in ("volts", "vm_pu") or step_ns is None or len(times_ns) < 2
        fewest = 1 if steady else FEWEST_SAMPLES_SHARE * (grid.length_ns // np.median(np.diff(times_ns)))
        means, thin = mean_of_samples(times_ns, values, stamps, fewest, grid)
        findings.note("Left {count} means missing for having under half their samples, from {meters}.", meter, thin)
        return means
    if step_ns is None:
        return pd.Series([], index=np.array([], dtype=np.int64), dtype=float)
    if register.cumulative:
        starts_ns, ends_ns, energies = differences(times_ns, values, may_fall=register.direction in (None, "net"))
        lost = "Dropped {count} readings around a running total's rollover or reset, from {meters}."
    else:
        starts_ns = times_ns - step_ns if stamps == "ending" else times_ns
        ends_ns, energies = starts_ns + step_ns, values.copy()
        crowded = np.flatnonzero(np.diff(times_ns) < step_ns)
        energies[crowded] = energies[crowded + 1] = np.nan
        lost = "Dropped {count} energy readings that lie closer together than their meter's interval, from {meters}."
    findings.note(lost, meter, np.isnan(energies).sum())
    power, partial, shared = mean_power(starts_ns, ends_ns, energies, step_ns, grid)
    findings.note(
        "Left {count} energy sums missing, as their interval is only partly covered, from {meters}.", meter, partial
    )
    findings.note("Shared {count} energy readings between two intervals by time, from {meters}.", meter, shared)
    return power
