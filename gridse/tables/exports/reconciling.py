"""For each meter, the energy and hours that were read against those that are written."""

from collections.abc import Sequence

import pandas as pd

from gridse.errors import counted
from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid
from gridse.tables.exports.meters import Metered
from gridse.tables.exports.options import HOUR_NS, duration
from gridse.tables.schema import Channel

MOST_NAMED = 20


def check_losses(all_metered: Sequence[Metered], grid: Grid, findings: Findings) -> None:
    """Gaps are normal. A meter that loses most of its history, and over a day, has been misunderstood."""
    for m in all_metered:
        lost_hours = m.read["hours"][m.read["mean"].isna()].sum()
        if lost_hours > max(24, m.read["hours"].sum() / 2):
            findings.fault(
                "most of the energy of {meters} would be lost, as a register is missing beside it or its readings do "
                f"not fill intervals of {duration(grid.length_ns)}; mend the export, or pass --interval to go on",
                m.meter.name,
            )


def reconciled(all_metered: Sequence[Metered], means: dict[Channel, pd.Series], grid: Grid) -> list[str]:
    """A sentence for each meter that differs, the worst first."""
    differences, hours = [], grid.length_ns / HOUR_NS
    for m in all_metered:
        meter, phases = m.meter, [phase for quantity, phase in m.means if quantity == "p_mw"]
        bus = None if meter.line else meter.bus
        is_written = m.read["mean"].notna()
        for phase in phases:
            at_place = means.get(Channel("p_mw", bus, meter.line, meter.side, phase), pd.Series()).index
            is_written &= m.read.index.isin(m.means["p_mw", phase].index) & m.read.index.isin(at_place)
        if not is_written.all():
            read_h, written_h = m.read["hours"].sum(), is_written.sum() * hours
            read_kwh, written_kwh = (1e3 * hours * part.sum() for part in (m.read["read"], m.read["mean"][is_written]))
            sentence = (
                f"Meter {meter.name}: read {read_h:,.6g} h and {read_kwh:,.3f} kWh net, but wrote {written_h:,.6g} h "
                f"and {written_kwh:,.3f} kWh."
            )
            differences.append((read_h - written_h, sentence))
    if not differences:
        count = sum(len(m.read) > 0 for m in all_metered)
        return [f"All the energy and hours that were read are written, for {counted(count, 'meter')}."] * bool(count)
    differences.sort(key=lambda difference: -difference[0])
    rest_h = [lost_h for lost_h, _ in differences[MOST_NAMED:]]
    more = [f"{counted(len(rest_h), 'more meter')} lost {sum(rest_h):,.6g} h in all."] * bool(rest_h)
    return [sentence for _, sentence in differences[:MOST_NAMED]] + more
