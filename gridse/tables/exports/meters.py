"""One meter's registers as net power, voltage and current."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid
from gridse.tables.exports.means import register_means
from gridse.tables.exports.meter_map import Meter, MeterMap
from gridse.tables.exports.registers import Direction
from gridse.tables.exports.traces import Trace
from gridse.tables.schema import POWERS

_WORDS = {"p_mw": "active power", "q_mvar": "reactive power"}


@dataclass(frozen=True)
class Metered:
    """What one meter gave."""

    meter: Meter
    means: dict[tuple[str, str | None], pd.Series]
    """By quantity and phase, in the table's units but with the meter's own sign. Empty for a silent register."""
    files: frozenset[str] = frozenset()
    is_tag: bool = False
    logs_energy: bool = False


def metered(meter: Meter, traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings) -> Metered:
    """Combine a meter's traces from all files."""
    by_quantity: dict[str, dict[str | None, list[Trace]]] = defaultdict(lambda: defaultdict(list))
    for trace in traces:
        quantity: str = "vm_pu" if trace.register.quantity == "volts" else trace.register.quantity
        by_quantity[quantity][trace.register.phase].append(trace)
    means = {}
    for quantity, by_phase in by_quantity.items():
        phases = {
            phase: _net_power(quantity, own, meter_map, grid, findings)
            if quantity in POWERS
            else register_means(own, meter_map, grid, findings)
            for phase, own in by_phase.items()
        }
        for phase, series in _on_mapped_phases(meter, quantity, phases, meter_map.phased, findings).items():
            means[quantity, phase] = series
    files = frozenset(trace.file for trace in traces)
    is_tag = bool(traces) and all(trace.is_tag and not trace.register.energy for trace in traces)
    return Metered(meter, means, files, is_tag, any(trace.register.energy for trace in traces))


def summed(parts: Sequence[pd.Series]) -> pd.Series:
    """The sum in the intervals where every part has a value."""
    return parts[0] if len(parts) == 1 else pd.concat(parts).groupby(level=0).sum(min_count=len(parts)).dropna()


def averaged(parts: Sequence[pd.Series]) -> pd.Series:
    """The mean of the parts that have a value."""
    return parts[0] if len(parts) == 1 else pd.concat(parts).groupby(level=0).mean()


def _net_power(
    quantity: str, traces: Sequence[Trace], meter_map: MeterMap, grid: Grid, findings: Findings
) -> pd.Series:
    """Delivered minus received. Energy goes before kW in the same file, which is often the interval's peak."""
    live = [trace for trace in traces if not pd.isna(trace.values).all()] or list(traces[:1])
    files_with_energy = {trace.file for trace in live if trace.register.energy}
    kinds: dict[tuple[bool, bool], dict[Direction | None, list[Trace]]] = defaultdict(lambda: defaultdict(list))
    for trace in live:
        if trace.register.energy or trace.file not in files_with_energy:
            kinds[_kind(trace)][trace.register.direction].append(trace)
        else:
            findings.note(f"{trace.file}: ignored {trace.label} of {{meters}}, in favour of the energy.", trace.meter)
    registers: dict[Direction | None, pd.Series] = {}
    for kind in sorted(kinds):
        for direction, own in kinds[kind].items():
            means = register_means(own, meter_map, grid, findings)
            registers[direction] = registers[direction].combine_first(means) if direction in registers else means
    name, words = traces[0].meter, _WORDS[quantity]
    net, received = registers.get("net"), registers.get("received")
    delivered = registers.get("delivered", registers.get(None))
    if received is not None and "delivered" not in registers and delivered is not None and (delivered < 0).any():
        net, delivered = delivered, None  # a plain kWh that goes negative has the export in it already
    if delivered is not None and received is not None:
        findings.note(f"The {words} of {{meters}} is delivered minus received.", name)
        both = summed([delivered, -received])
        return both if net is None else both.combine_first(net)
    if net is not None:
        return net
    if received is not None:
        findings.note(f"No delivered {words} is ever given for {{meters}}, so it is taken as zero.", name)
        return -received
    if "delivered" in registers and len(registers["delivered"]):
        findings.note(f"No received {words} is ever given for {{meters}}, so it is taken as zero.", name)
    return registers["delivered" if "delivered" in registers else None]


def _kind(trace: Trace) -> tuple[bool, bool]:
    """Sorts each interval's energy before running totals, and those before samples."""
    return not trace.register.energy, trace.register.cumulative


def _on_mapped_phases(
    meter: Meter, quantity: str, phases: dict[str | None, pd.Series], phased: bool, findings: Findings
) -> dict[str | None, pd.Series]:
    """A meter's own phases stay apart only if the map has phases and puts the meter on none of them."""
    live = {phase: series for phase, series in phases.items() if len(series)} or phases
    singles: dict[str | None, pd.Series] = {phase: series for phase, series in live.items() if phase}
    if phased and singles and meter.phase is None:
        return singles
    if meter.phase and meter.phase in singles:
        findings.note("Kept only the mapped phase of {meters}.", meter.name, len(singles) - 1)
        return {meter.phase: singles[meter.phase]}
    if None in live:
        return {meter.phase: live[None]}
    findings.note("Summed the phases' powers, and averaged the rest, of {meters}.", meter.name, len(singles) - 1)
    return {meter.phase: (summed if quantity in POWERS else averaged)(list(singles.values()))}
