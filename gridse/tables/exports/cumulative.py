"""Energy registers that count up, as an odometer does, and those that restart with every interval."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.options import DAY_NS, HOUR_NS, EnergyKind
from gridse.tables.exports.trace import Trace

RARE_FALL_SHARE = 0.02
"""Of a cumulative register's changes: rollovers and exchanged meters."""
DAILY_RESET_SHARE = 0.06
STEADY_CHANGE_SHARE = 0.02
"""Of the level. Few loads change less than this from one interval to the next, and most totals do."""
FEWEST_RISES, FEWEST_SUSPECT_RISES = 18, 5

Look = Literal["cumulative", "doubtful", "steady", "interval"]


def mark_cumulative(traces: Sequence[Trace], said: EnergyKind | None, findings: Findings) -> list[Trace]:
    """One file's traces, with the cumulative ones marked: by the header, the user's word, or the figures."""
    looks = {
        position: "cumulative"
        if trace.register.cumulative
        else "interval"
        if trace.is_standard
        else said or _look(trace)
        for position, trace in enumerate(traces)
        if trace.register.energy
    }
    sure = [traces[position] for position, look in looks.items() if look == "cumulative"]
    labels, meters = {t.label for t in sure}, {t.meter for t in sure if not t.register.cumulative}
    marked = list(traces)
    for position, look in looks.items():
        trace = traces[position]
        # An idle or a net register shows its kind only by the company it keeps.
        if look == "cumulative" or (look != "interval" and (trace.label in labels or trace.meter in meters)):
            marked[position] = _without_failed_reads(trace).meaning(cumulative=True)
            findings.note(
                f"{trace.file}: {trace.label} of {{meters}} is a running total, so it was differenced.", trace.meter
            )
        elif (
            not (said or trace.is_standard)
            and look == "interval"
            and len(changes := np.diff(trace.values))
            and (changes > 0).all()
        ):
            findings.note(
                f"{trace.file}: {trace.label} of {{meters}} only rises, but is taken as each interval's energy; pass "
                "--energy cumulative if it is a running total.",
                trace.meter,
            )
        elif look == "doubtful":
            findings.fault(
                f"{trace.file}: {trace.label} of {{meters}} may be a running total or each interval's energy; "
                "pass --energy cumulative or --energy interval",
                trace.meter,
            )
    return marked


def _without_failed_reads(trace: Trace) -> Trace:
    """A running total cannot go back to zero for one reading, but a failed read is often logged so."""
    return trace.part((trace.values != 0) | ~np.logical_or.accumulate(np.abs(trace.values) > 0))


def _look(trace: Trace) -> Look:
    return "cumulative" if _look_as_logged(_without_failed_reads(trace)) == "cumulative" else _look_as_logged(trace)


def _look_as_logged(trace: Trace) -> Look:
    known = ~np.isnan(trace.values) & (np.diff(trace.times_ns, prepend=0) != 0)
    values, changes = trace.values[known], np.diff(trace.values[known])
    changes = changes[changes != 0]
    if not len(changes):
        return "steady"
    rises, span_ns = changes[changes > 0], np.ptp(trace.times_ns[known])
    fall_share = 1 - len(rises) / len(changes)
    change_share = np.median(np.abs(changes)) / max(np.median(np.abs(values)), np.finfo(float).eps)
    # No load grows for days on end, though it may through a morning.
    if len(rises) >= FEWEST_RISES and fall_share <= RARE_FALL_SHARE and span_ns >= 2 * DAY_NS:
        return "cumulative"
    most_of_a_day = len(rises) >= FEWEST_RISES and span_ns >= FEWEST_RISES * HOUR_NS
    if most_of_a_day and fall_share <= DAILY_RESET_SHARE:
        return "doubtful"
    # A few that never fall may be a total that began near zero, or a load on its way up.
    if len(rises) >= FEWEST_SUSPECT_RISES and not fall_share:
        return "doubtful"
    if change_share > STEADY_CHANGE_SHARE:
        return "interval"
    climbs = len(rises) >= 2 and fall_share <= DAILY_RESET_SHARE
    drifts = abs(changes.sum()) > np.abs(changes).sum() / 10 and change_share < STEADY_CHANGE_SHARE / 20
    return "doubtful" if climbs or drifts else "steady"


def differences(
    times_ns: np.ndarray, totals: np.ndarray, *, may_fall: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts, ends and energies between a total's readings. Energy is NaN around a rollover or reset."""
    energies = np.diff(totals)
    reset = energies < 0
    if may_fall and reset.any() and reset.sum() > RARE_FALL_SHARE * np.count_nonzero(energies):
        reset &= -energies > np.maximum(20 * np.median(np.abs(energies[energies != 0])), np.abs(totals[:-1]) / 2)
    # A wild reading makes a false rise too: before the fall if it is high, after it if low.
    for fall in np.flatnonzero(reset):
        for neighbour in (fall - 1, fall + 1):
            if 0 <= neighbour < len(energies) and energies[neighbour] >= -energies[fall]:
                reset[neighbour] = True
    return times_ns[:-1], times_ns[1:], np.where(reset, np.nan, energies)
