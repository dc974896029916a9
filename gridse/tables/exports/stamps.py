"""What a file's timestamps mark, where neither its header nor the user says."""

from collections.abc import Sequence
from dataclasses import replace

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid
from gridse.tables.exports.options import Stamps, duration
from gridse.tables.exports.traces import Trace

FEWEST_FOR_LONG_STEP = 4
"""Fewer readings, far apart, are what is left of a silent meter, and do not show a slow one."""


def settle_clocks(traces: Sequence[Trace], grid: Grid, findings: Findings) -> list[Trace]:
    """One file's traces, each with its stamps decided and, for energy, a step that the intervals can hold."""
    file, said = traces[0].file, traces[0].stamps
    stamps = said or "ending"
    if any(trace.register.energy and not trace.register.cumulative for trace in traces):
        advice = "" if said else "; the header does not say, so pass --stamps beginning if that is wrong"
        findings.note(
            f"{file}: a timestamp is taken as the {'end' if stamps == 'ending' else 'start'} of its interval{advice}."
        )
    elif not any(trace.register.energy for trace in traces):
        stamps = said or _side_of_samples(traces, grid)
        side = "ends" if stamps == "ending" else "begins"
        findings.note(f"{file}: samples are averaged; one on a boundary counts in the interval that it {side}.")
    steps_ns = {trace.step_ns for trace in traces if trace.step_ns and _shows_step(trace, grid)}
    settled = []
    for trace in traces:
        step_ns = trace.step_ns
        if trace.register.energy and not _shows_step(trace, grid):
            step_ns = min(steps_ns) if len(steps_ns) == 1 else None
            outcome = f"took the other meters' {duration(step_ns)}" if step_ns else "dropped their energy"
            findings.note(f"{file}: too few readings to tell the interval of {{meters}}; {outcome}.", trace.meter)
        elif trace.register.energy and step_ns and step_ns > grid.length_ns:
            findings.fault(
                f"{file}: energy comes every {duration(step_ns)} from {{meters}}, and cannot be split into intervals "
                f"of {duration(grid.length_ns)}; pass --interval {duration(step_ns)}, or leave out those rows",
                trace.meter,
            )
            step_ns = None
        elif step_ns:
            findings.note(f"{file}: readings come every {duration(step_ns)} from {{meters}}.", trace.meter)
        settled.append(replace(trace, stamps=stamps, step_ns=step_ns))
    return settled


def _shows_step(trace: Trace, grid: Grid) -> bool:
    return trace.step_ns is not None and (trace.step_ns <= grid.length_ns or len(trace.rows) >= FEWEST_FOR_LONG_STEP)


def _side_of_samples(traces: Sequence[Trace], grid: Grid) -> Stamps:
    """An instant on a boundary suits either interval. A log from 00:00 to 23:55 fills whole ones if it begins them."""
    first_ns, last_ns = min(t.times_ns[0] for t in traces), max(t.times_ns[-1] for t in traces)
    starts_on, ends_on = ((time_ns - grid.origin_ns) % grid.length_ns == 0 for time_ns in (first_ns, last_ns))
    step_ns = min((trace.step_ns for trace in traces if trace.step_ns), default=0)
    ends_just_before = (last_ns + step_ns - grid.origin_ns) % grid.length_ns == 0
    return "beginning" if starts_on and ends_just_before and not ends_on else "ending"
