"""Meters gathered at their buses and lines, as the rows of a readings table."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from gridse.tables.exports.findings import Findings, named
from gridse.tables.exports.intervals import Grid
from gridse.tables.exports.meters import Metered, averaged
from gridse.tables.exports.service import customers_of, is_absent
from gridse.tables.schema import PLACE_COLUMNS, POWERS, Channel


def channel_means(
    all_metered: Sequence[Metered], signs: dict[str, int], sources: set[str], grid: Grid, findings: Findings
) -> dict[Channel, pd.Series]:
    """Sum the powers at each bus. Voltages are averaged, and so is what several meters read at one end of a line."""
    parts: dict[Channel, dict[str, pd.Series]] = defaultdict(dict)
    at_bus, drawing = defaultdict(list), set()
    for m in all_metered:
        meter = m.meter
        if not m.files:
            findings.note("The map lists {meters}, which no export has readings of.", meter.name)
        # At a source, a voltmeter or a spare transducer is not a customer whose power is unknown.
        if not meter.line and not m.is_tag and (meter.bus not in sources or not m.files):
            drawing.add(meter.name)
        if not meter.line:
            at_bus[meter.bus].append(m)
        for (quantity, phase), series in m.means.items():
            if quantity == "vm_pu" and meter.bus is None:
                findings.note("Dropped the voltage of {meters}, for want of a bus in the map.", meter.name, len(series))
            elif quantity == "i_ka" and meter.line is None:
                findings.note(
                    "Dropped the current of {meters}, for want of a line in the map.", meter.name, len(series)
                )
            else:
                at_line = meter.line is not None and quantity != "vm_pu"
                bus, line, side = (None, meter.line, meter.side) if at_line else (meter.bus, None, None)
                parts[Channel(quantity, bus, line, side, phase)][meter.name] = (
                    signs[meter.name] * series + 0.0 if quantity in POWERS else series  # no negative zeros
                )
    means, customers = {}, {bus: customers_of(some, grid, findings) for bus, some in at_bus.items()}
    shared: list[str | None] = []
    blank: dict[str, list[tuple[str | None, str]]] = defaultdict(list)
    for channel, by_meter in parts.items():
        if channel.quantity not in POWERS or channel.line:
            means[channel] = averaged(list(by_meter.values()))
            continue
        numbers, powers, silent = averaged(list(by_meter.values())).index, [], []
        for customer in customers[channel.bus]:
            names = [m.meter.name for m in customer]
            own = [by_meter[name] for name in names if name in by_meter]
            if own or any(m.meter.name in drawing and _is_missed(m, channel) for m in customer):
                # In the interval of an exchange, each meter has a part of the energy.
                power = pd.concat(own or [pd.Series(dtype=float)]).groupby(level=0).sum()
                powers.append(power.combine_first(pd.Series(0.0, numbers[is_absent(customer, numbers, grid)])))
                silent += names * powers[-1].empty
        if not silent:
            means[channel] = (
                pd.concat(powers).groupby(level=0).sum(min_count=len(powers)).dropna() if powers[1:] else powers[0]
            )
            lost = len(numbers) - len(means[channel])
            findings.note("Left {count} summed powers missing, as one of the bus's meters was silent.", count=lost)
            shared += [channel.bus] * (len(powers) > 1)
        elif any(len(series) for series in by_meter.values()):
            blank[channel.quantity] += [(channel.bus, name) for name in silent]
    if shared:
        findings.note(f"Summed the powers, and averaged the voltages, of several meters at {named('bus', shared)}.")
    for quantity, pairs in blank.items():
        buses, meters = zip(*pairs, strict=True)
        findings.note(
            f"{quantity} is missing throughout at {named('bus', buses)}: none came from {named('meter', meters)}."
        )
    return {channel: series for channel, series in means.items() if len(series)}


def _is_missed(m: Metered, channel: Channel) -> bool:
    """Whether this customer draws a part of the channel's power that it does not report."""
    if (channel.quantity, channel.phase) in m.means:
        return False
    if m.meter.phase and channel.phase:
        return m.meter.phase == channel.phase
    # A three-phase total cannot be shared out, nor a single phase added to one.
    return not (channel.phase and any(quantity == channel.quantity and phase for quantity, phase in m.means))


def readings_table(means: dict[Channel, pd.Series], grid: Grid, *, in_utc: bool) -> pd.DataFrame:
    """One row for each place and interval, labelled by the interval's end."""
    by_place: dict[tuple[str | None, ...], dict[str, pd.Series]] = defaultdict(dict)
    for channel, series in means.items():
        by_place[channel[1:]][channel.quantity] = series
    frames = [pd.DataFrame(columns) for columns in by_place.values()]
    table = pd.concat(frames)
    places = pd.DataFrame(list(by_place), columns=list(PLACE_COLUMNS), dtype=object).astype("category")
    places = places.loc[places.index.repeat([len(frame) for frame in frames])].reset_index(drop=True)
    times = pd.to_datetime(grid.ends_ns(table.index.to_numpy()), utc=in_utc)
    return pd.concat([places.assign(timestamp=times), table.reset_index(drop=True)], axis=1)
