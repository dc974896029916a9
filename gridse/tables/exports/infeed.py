"""Which meters log the source's infeed, and with which sign."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from gridse.tables.cells import column_name
from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid
from gridse.tables.exports.meter_map import Meter
from gridse.tables.exports.meters import Metered
from gridse.tables.exports.options import HOUR_NS, duration

CARRIED_SHARE = 0.8
"""Of the other meters' net power: the least that passes through the source."""
BALANCE_CORRELATION = 0.995
BALANCE_RATIO = (0.95, 1.25)
"""A meter with no other mark of a feeder head must follow the others' sum this closely, losses included."""
FEWEST_FOR_CORRELATION = 48
_HEAD_NAME = re.compile(r"scada|substation|(?<![a-z])(sub|src|(feeder)?head|source|infeed|feeder|fdr|breaker)(?![a-z])")


def named_like_a_head(meter: Meter) -> bool:
    """Whether the meter's name, or its role in the map, speaks of the substation."""
    return bool(_HEAD_NAME.search(column_name(f"{meter.name} {meter.role}")))


def find_signs(
    all_metered: Sequence[Metered], source_buses: Sequence[str], grid: Grid, findings: Findings
) -> tuple[dict[str, int], set[str]]:
    """The factor that gives each meter's power the table's sign, and the buses that are sources."""
    signs = {m.meter.name: m.meter.sign or 1 for m in all_metered}
    power = {m.meter.name: signs[m.meter.name] * _total(_powers(m)) for m in all_metered if _powers(m)}
    at_buses = [m for m in all_metered if m.meter.line is None and m.meter.name in power]
    for m in all_metered:
        if m.meter.sign == -1:
            findings.note("Reversed the sign of {meters}, as the meter map says.", m.meter.name)
        elif m.meter.line and m.meter.name in power and not m.meter.sign:
            findings.note(
                "Power from {meters} is taken as positive into the line; if it is not, give sign -1 in the meter map.",
                m.meter.name,
            )
    by_bus = defaultdict(list)
    for m in at_buses:
        by_bus[str(m.meter.bus)].append(power[m.meter.name])
    bus_power = {bus: _total(parts) for bus, parts in by_bus.items()}
    marked = _marked_buses(at_buses)
    sources = set(source_buses) or _carrying(marked, bus_power) or _balancing(bus_power)
    load = _total([series for bus, series in bus_power.items() if bus not in sources])
    for bus in sorted(sources & bus_power.keys()):
        head = bus_power[bus]
        # An exporting feeder has a negative mean too, but then it goes with the load and not against it.
        negative_already = head.mean() < 0 and (head * load).sum() <= 0
        for m in all_metered:
            if m.meter.bus == bus and not m.meter.line and not m.meter.sign and m.means:
                signs[m.meter.name] = 1 if negative_already else -1
                outcome = (
                    "negative already, which was kept" if negative_already else "positive, which was made negative"
                )
                advice = "" if source_buses else " If that is wrong, pass --source-bus or give the map a sign column."
                findings.note(
                    f"Bus {bus} is taken as the source: the infeed from {{meters}} is logged as {outcome}.{advice}",
                    m.meter.name,
                )
        if len(sources) == 1:
            _check_lag(head, load, f"bus {bus}", grid, findings)
    for m in at_buses:
        if m.meter.bus in marked - sources and not m.meter.sign and not source_buses:
            findings.note(
                "Power from {meters} is taken as consumption; for an infeed or a generator, give sign -1 in the map.",
                m.meter.name,
            )
    lines = [m.meter for m in all_metered if m.meter.line and m.meter.name in power]
    if len(lines) == 1:
        _check_lag(power[lines[0].name], load, f"line {lines[0].line}", grid, findings)
    return signs, sources


def _powers(m: Metered) -> list[pd.Series]:
    return [series for (quantity, _), series in m.means.items() if quantity == "p_mw" and len(series)]


def _total(parts: Sequence[pd.Series]) -> pd.Series:
    """A rough sum, in which a silent meter counts as its mean. It serves as evidence, never as a reading."""
    if len(parts) < 2:
        return parts[0] if parts else pd.Series([], index=np.array([], dtype=np.int64), dtype=float)
    return pd.concat([part - part.mean() for part in parts]).groupby(level=0).sum() + sum(p.mean() for p in parts)


def _marked_buses(at_buses: Sequence[Metered]) -> set[str]:
    """The buses whose meters all differ from the customers' in a way that SCADA does."""
    buses_in_file = defaultdict(set)
    for m in at_buses:
        for file in m.files:
            buses_in_file[file].add(m.meter.bus)
    by_name: list[Callable[[Metered], bool]] = [
        lambda m: named_like_a_head(m.meter),
        lambda m: all(re.search("scada|substation", file.lower()) for file in m.files),
    ]
    by_form: list[Callable[[Metered], bool]] = [
        lambda m: not m.logs_energy,
        lambda m: all(len(buses_in_file[file]) == 1 for file in m.files),
    ]
    buses = {str(m.meter.bus) for m in at_buses}
    marked: set[str] = set()
    for clue in by_name + by_form:
        fitting = buses - {m.meter.bus for m in at_buses if not clue(m)}
        if fitting != buses or (len(buses) == 1 and clue in by_name):
            marked |= fitting
    return marked


def _carrying(marked: set[str], bus_power: dict[str, pd.Series]) -> set[str]:
    """The largest marked bus, or else all of them, if that much power could feed the rest."""
    size = {bus: bus_power[bus].abs().mean() for bus in sorted(marked)}
    for buses in ({max(size, key=size.__getitem__)}, marked) if marked else ():
        rest = _total([series for bus, series in bus_power.items() if bus not in buses])
        if rest.empty or sum(size[bus] for bus in buses) >= CARRIED_SHARE * rest.abs().mean():
            return buses
    return set()


def _balancing(bus_power: dict[str, pd.Series]) -> set[str]:
    """The largest bus, if its power is the sum of several others'."""
    if len(bus_power) < 4:
        return set()
    largest = max(bus_power, key=lambda bus: bus_power[bus].abs().mean())
    head, rest = bus_power[largest], _total([series for bus, series in bus_power.items() if bus != largest])
    fits = BALANCE_RATIO[0] * rest.abs().mean() <= head.abs().mean() <= BALANCE_RATIO[1] * rest.abs().mean()
    return {largest} if fits and _agreement(head, rest) >= BALANCE_CORRELATION else set()


def _agreement(one: pd.Series, other: pd.Series) -> float:
    one, other = one.align(other, join="inner")
    return abs(one.corr(other)) if len(one) >= FEWEST_FOR_CORRELATION and one.std() > 0 and other.std() > 0 else 0.0


def _check_lag(head: pd.Series, load: pd.Series, place: str, grid: Grid, findings: Findings) -> None:
    """Warn if the feeder head follows the load far better at another time: the mark of a wrong zone or stamp."""
    most = 14 * HOUR_NS // grid.length_ns
    shifts = {0, 1, -1, *range(-most, most + 1, max(HOUR_NS // grid.length_ns, 1))}
    misfit = {shift: 1 - _agreement(head.set_axis(head.index - shift), load) for shift in sorted(shifts, key=abs)}
    best = min(misfit, key=misfit.__getitem__)
    if misfit[best] < 0.1 and misfit[0] > max(3 * misfit[best], 1e-6):
        findings.note(
            f"Check the clocks: power at {place} follows the other meters best {duration(abs(best) * grid.length_ns)} "
            f"{'later' if best > 0 else 'earlier'} than they do. See --timezone, --stamps and the map's timezone."
        )
