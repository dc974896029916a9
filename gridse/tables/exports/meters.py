"""One meter's registers as net power, voltage and current."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid, means_table
from gridse.tables.exports.means import register_means
from gridse.tables.exports.meter_map import Meter, MeterMap
from gridse.tables.exports.options import DAY_NS
from gridse.tables.exports.trace import Trace
from gridse.tables.schema import POWERS

Key = TypeVar("Key")
Means = TypeVar("Means", pd.Series, pd.DataFrame)
DRAWING_SHARE = 0.95
"""Of the intervals of a site without generation. The rest allows for outages and gaps."""
_WORDS = {"p_mw": "active power", "q_mvar": "reactive power"}


@dataclass(frozen=True)
class Metered:
    """What one meter gave."""

    meter: Meter
    means: dict[tuple[str, str | None], pd.Series]
    """By quantity and phase, in the table's units but with the meter's own sign. Empty for a silent register."""
    read: pd.DataFrame
    """Its active power as a `means_table`, before the map's dates and the bus's other meters take their part."""
    files: frozenset[str] = frozenset()
    is_tag: bool = False
    logs_energy: bool = False


def metered(meter: Meter, traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings) -> Metered:
    """Combine a meter's traces from all files."""
    means: dict[tuple[str, str | None], pd.Series] = {}
    read = [means_table(*np.zeros((4, 0), dtype=int))]
    by_quantity = _grouped(traces, lambda t: "vm_pu" if t.register.quantity == "volts" else t.register.quantity)
    for quantity, of_quantity in by_quantity.items():
        combined = _net_power if quantity in POWERS else _mean_of_elements
        by_phase = _grouped(of_quantity, lambda trace: trace.register.phase)
        phases = {phase: combined(own, meter_map, grid, findings) for phase, own in by_phase.items()}
        phases = _on_mapped_phases(meter, quantity, phases, meter_map.phased, findings)
        means |= {(quantity, phase): table["mean"].dropna() for phase, table in phases.items()}
        read = list(phases.values()) if quantity == "p_mw" else read
    files = frozenset(trace.file for trace in traces)
    is_tag = bool(traces) and all(trace.is_tag and not trace.register.energy for trace in traces)
    return Metered(meter, means, _summed(read), files, is_tag, any(trace.register.energy for trace in traces))


def _grouped(traces: Sequence[Trace], key: Callable[[Trace], Key]) -> dict[Key, list[Trace]]:
    groups = defaultdict(list)
    for trace in traces:
        groups[key(trace)].append(trace)
    return groups


def _summed(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The mean is missing unless every part has one."""
    if len(parts) == 1:
        return parts[0]
    groups = pd.concat(parts).groupby(level=0)
    total = groups.sum().assign(hours=groups["hours"].max())
    return total.assign(mean=total["mean"].where(groups["mean"].count() == len(parts)))


def _first(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """In each interval, the first part that has a mean."""
    if len(parts) == 1:
        return parts[0]
    rows = pd.concat(parts).sort_values("mean", key=pd.isna, kind="stable")
    return rows[~rows.index.duplicated()].sort_index()


def _mean_of_elements(traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings) -> pd.DataFrame:
    by_element = _grouped(traces, lambda trace: trace.register.tariff).values()
    return averaged([register_means(own, meter_map, grid, findings) for own in by_element])


def _net_power(traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings) -> pd.DataFrame:
    """Delivered minus received. Energy goes before kW in the same file, which is often the interval's peak."""
    live = [trace for trace in traces if trace.is_live] or list(traces[:1])
    files_with_energy = {trace.file for trace in live if trace.register.energy}
    used = []
    for trace in sorted(live, key=_kind):
        if trace.register.energy or trace.file not in files_with_energy:
            used.append(trace)
        else:
            findings.note(f"{trace.file}: ignored {trace.label} of {{meters}}, in favour of the energy.", trace.meter)
    by_direction = _grouped(used, lambda trace: trace.register.direction)
    registers = {
        direction: _first([_of_tariffs(some, meter_map, grid, findings) for some in _grouped(own, _kind).values()])
        for direction, own in by_direction.items()
    }
    name, words = traces[0].meter, _WORDS[traces[0].register.quantity]
    net, received, plain = registers.get("net"), registers.get("received"), registers.get(None)
    if received is not None and "delivered" not in registers and plain is not None and (plain["mean"] < 0).any():
        net, plain = plain, None  # a plain kWh that goes negative has the export in it already
    delivered = [table for table in (registers.get("delivered"), plain) if table is not None]
    ways = [] if net is None else [net]
    if delivered and received is not None:
        findings.note(f"The {words} of {{meters}} is delivered minus received.", name)
        # A site that exports draws nothing at times, and then its export is missing and not absent.
        drawn = _first(delivered)
        received = _with_idle_ends(received, by_direction["received"], drawn["mean"] > 0, grid, findings)
        return _first([_summed([drawn, received * [-1, -1, 1]]), *ways])
    if not ways and received is not None:
        findings.note(f"No delivered {words} is ever given for {{meters}}, so it is taken as zero.", name)
        return received * [-1, -1, 1]
    if not ways and len(registers.get("delivered", ())):
        findings.note(f"No received {words} is ever given for {{meters}}, so it is taken as zero.", name)
    return _first(ways + delivered)


def _of_tariffs(traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings) -> pd.DataFrame:
    """A total, where a file gives one, and otherwise the sum of the tariffs."""
    by_tariff = _grouped(traces, lambda trace: trace.register.tariff)
    means = {tariff: register_means(own, meter_map, grid, findings) for tariff, own in by_tariff.items()}
    ways = [means.pop(None)] if None in means else []
    if means:
        anywhere = pd.Series(True, _first(list(means.values())).index)
        ways.append(_summed([_with_idle_ends(own, by_tariff[t], anywhere, grid, findings) for t, own in means.items()]))
    return _first(ways)


def _with_idle_ends(
    means: pd.DataFrame, traces: Sequence[Trace], may_be_idle: pd.Series, grid: Grid, findings: Findings
) -> pd.DataFrame:
    """A register that begins a day or more after the meter's others was not yet installed. Likewise at its end."""
    # A standard format lists a register that is due, even where it has no value.
    times_ns = np.concatenate([t.times_ns[t.is_standard | ~np.isnan(t.values)] for t in traces])
    numbers = np.append(means.index, grid.holding(times_ns, traces[0].stamps or "ending"))
    for end in (may_be_idle[may_be_idle.index < numbers.min()], may_be_idle[may_be_idle.index > numbers.max()]):
        if len(end) * grid.length_ns >= DAY_NS and end.mean() >= DRAWING_SHARE:
            sentence = f"Took {traces[0].label} of {{meters}} as not installed in {{count}} intervals at an end."
            findings.warn(sentence, traces[0].meter, len(end))
            means = pd.concat([means, pd.DataFrame(0.0, end.index, means.columns)]).sort_index()
    return means


def averaged(parts: Sequence[Means]) -> Means:
    """The mean of the parts that have a value."""
    return parts[0] if len(parts) == 1 else pd.concat(parts).groupby(level=0).mean()


def _kind(trace: Trace) -> tuple[bool, bool]:
    """Sorts each interval's energy before running totals, and those before samples."""
    return not trace.register.energy, trace.register.cumulative


def _on_mapped_phases(
    meter: Meter, quantity: str, phases: dict[str | None, pd.DataFrame], phased: bool, findings: Findings
) -> dict[str | None, pd.DataFrame]:
    """A meter's own phases stay apart only if the map has phases and puts the meter on none of them."""
    live = {phase: table for phase, table in phases.items() if table["mean"].count()} or phases
    singles: dict[str | None, pd.DataFrame] = {phase: table for phase, table in live.items() if phase}
    if phased and singles and meter.phase is None:
        return singles
    if meter.phase and meter.phase in singles:
        findings.note("Kept only the mapped phase of {meters}.", meter.name, len(singles) - 1)
        return {meter.phase: singles[meter.phase]}
    if None in live:
        return {meter.phase: live[None]}
    findings.note("Summed the phases' powers, and averaged the rest, of {meters}.", meter.name, len(singles) - 1)
    return {meter.phase: _summed([*singles.values()]) if quantity in POWERS else averaged([*singles.values()])}
