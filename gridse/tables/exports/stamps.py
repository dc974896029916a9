"""How long each reading's interval is, and what its timestamp marks, where the file does not say."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.intervals import Grid, shows_step
from gridse.tables.exports.options import MINUTE_NS, SECOND_NS, Stamps, duration
from gridse.tables.exports.trace import Trace

COMMON_SPACING_SHARE = 0.05
"""A spacing that is rarer than this is a gap, or comes from a stray reading."""
FEWEST_FOR_STRETCH = 16
"""So many equal spacings in a row are the meter's interval at that time. Lost readings are never so regular."""


def timed(trace: Trace) -> Trace:
    """Without its seconds of jitter, and with each reading's interval. One time alone shows none."""
    spacings_ns = np.diff(trace.times_ns)
    if (trace.is_standard and trace.lengths_ns.all()) or not spacings_ns.any():
        return trace
    times_ns = _steadied(trace.times_ns, np.median(spacings_ns[spacings_ns > 0]))
    read_ns = pd.unique(times_ns[~np.isnan(trace.values)])
    spacings_ns = np.diff(read_ns)
    runs = np.diff(np.flatnonzero(np.diff(spacings_ns, prepend=0)), append=len(spacings_ns))
    held_ns = pd.Series(np.where(np.repeat(runs, runs) >= FEWEST_FOR_STRETCH, spacings_ns, np.nan))
    if held_ns.isna().all():
        return replace(trace, times_ns=times_ns, lengths_ns=np.broadcast_to(_step_ns(times_ns), len(times_ns)))
    before_ns, after_ns = held_ns.ffill().to_numpy(), held_ns.bfill().to_numpy()
    own_ns = np.where(spacings_ns == np.fmax(before_ns, after_ns), spacings_ns, np.fmin(before_ns, after_ns))
    which = read_ns.searchsorted(times_ns) - (trace.stamps != "beginning")
    return replace(trace, times_ns=times_ns, lengths_ns=own_ns.astype(np.int64).take(which, mode="clip"))


def _steadied(times_ns: np.ndarray, typical_ns: float) -> np.ndarray:
    if typical_ns <= 4 * MINUTE_NS:
        return _rounded(times_ns, SECOND_NS) if typical_ns > 2 * SECOND_NS else times_ns
    times_ns = _rounded(times_ns, MINUTE_NS)
    # 00:59 and 23:59 stand for the full hour.
    tidy_ns = _rounded(times_ns, 5 * MINUTE_NS)
    return np.where((np.abs(tidy_ns - times_ns) <= MINUTE_NS) & (typical_ns > 9 * MINUTE_NS), tidy_ns, times_ns)


def _rounded(times_ns: np.ndarray, unit_ns: int) -> np.ndarray:
    return (times_ns + unit_ns // 2) // unit_ns * unit_ns


def _step_ns(times_ns: np.ndarray) -> int:
    """Gaps are multiples of the step, and may outnumber it."""
    lengths_ns, counts = np.unique(np.diff(pd.unique(times_ns)), return_counts=True)
    common_ns = lengths_ns[counts >= min(COMMON_SPACING_SHARE * counts.sum(), counts.max())]
    step_ns = np.gcd.reduce(common_ns)
    return int(step_ns if step_ns >= min(common_ns[0], 5 * MINUTE_NS) else lengths_ns[counts.argmax()])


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
    known = [shows_step(trace) or 0 < trace.step_ns <= grid.length_ns for trace in traces]
    steps_ns = {trace.step_ns for trace, is_known in zip(traces, known, strict=True) if is_known}
    settled = []
    for trace, is_known in zip(traces, known, strict=True):
        lengths_ns, step = trace.lengths_ns, duration(trace.step_ns)
        if trace.register.energy and not is_known:
            lengths_ns = np.full_like(lengths_ns, min(steps_ns) if len(steps_ns) == 1 else 0)
            outcome = f"took the other meters' {duration(lengths_ns[0])}" if lengths_ns[0] else "dropped their energy"
            findings.note(f"{file}: too few readings to tell the interval of {{meters}}; {outcome}.", trace.meter)
        elif trace.register.energy and trace.step_ns > grid.length_ns:
            findings.fault(
                f"{file}: energy comes every {step} from {{meters}}, and cannot be split into intervals "
                f"of {duration(grid.length_ns)}; pass --interval {step}, or leave out those rows",
                trace.meter,
            )
        elif trace.step_ns:
            steps = " and then every ".join(map(duration, pd.unique(lengths_ns)))
            findings.note(f"{file}: readings come every {steps} from {{meters}}.", trace.meter)
        settled.append(replace(trace, stamps=stamps, lengths_ns=lengths_ns))
    return settled


def _side_of_samples(traces: Sequence[Trace], grid: Grid) -> Stamps:
    """An instant on a boundary suits either interval. A log from 00:00 to 23:55 fills whole ones if it begins them."""
    first_ns, last_ns = min(t.times_ns[0] for t in traces), max(t.times_ns[-1] for t in traces)
    starts_on, ends_on = ((time_ns - grid.origin_ns) % grid.length_ns == 0 for time_ns in (first_ns, last_ns))
    step_ns = min((trace.step_ns for trace in traces if trace.step_ns), default=0)
    ends_just_before = (last_ns + step_ns - grid.origin_ns) % grid.length_ns == 0
    return "beginning" if starts_on and ends_just_before and not ends_on else "ending"
