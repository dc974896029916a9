"""Energy that a file splits over several registers: by tariff, or in a row for whichever way it flowed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.registers import telling_words
from gridse.tables.exports.stamps import timed
from gridse.tables.exports.trace import Trace
from gridse.tables.schema import POWERS

# Registers take turns if they have a value together at fewer than this share of their times, as at a tariff's change.
TOGETHER_SHARE = 0.1


def in_doubt(traces: Sequence[Trace]) -> list[str]:
    """The labels of one file's registers whose direction their headings do not settle."""
    labels = []
    for own in _alike(
        [t for t in traces if t.register.quantity in POWERS and t.is_live], "direction", "tariff", "scale"
    ):
        is_complete = {"received", "net"} & {trace.register.direction for trace in own}
        for one, other in combinations(own, 2):
            directions = {one.register.direction, other.register.direction}
            if directions == {None, "delivered"}:  # delivered to the customer, or by the customer?
                is_sure = bool(is_complete)
            else:
                is_sure = len(directions) > 1 or telling_words(one.label) == telling_words(other.label)
                is_sure = is_sure or (directions != {None} and not _meet([one], [other]))
            if not (is_sure or np.array_equal(one.values, other.values, equal_nan=True)):
                labels += [one.label, other.label]
    return list(dict.fromkeys(labels))


def with_parts_joined(traces: Sequence[Trace], findings: Findings) -> list[Trace]:
    """One file's traces, with one for those that take turns. A total that the file gives goes before its tariffs."""
    joined = []
    for own in _alike(traces, "tariff"):
        tariffs = [trace for trace in own if trace.register.tariff and trace.is_live]
        totals = [trace for trace in own if not trace.register.tariff and trace.is_live]
        parts, register = [*totals[:1], *tariffs], own[0].register
        if len(parts) < 2 or not register.energy:
            joined += totals or tariffs or own
            continue
        # Two registers are the whole and a part of it only if the part never exceeds the whole.
        table = _side_by_side(parts, "values")
        if totals and not (table.iloc[:, 1:].sum(axis=1) > 1.01 * table.iloc[:, 0].fillna(0) + 0.01).any():
            findings.note(f"{own[0].file}: took the total of {{meters}}, and ignored its tariffs.", own[0].meter)
            joined += totals
            continue
        findings.note(f"{own[0].file}: added up the tariffs of {{meters}}.", own[0].meter)
        in_service = (table.ffill().notna() & table.bfill().notna()).sum(axis=1) > 1
        if register.cumulative or (table[in_service].notna().sum(axis=1) > 1).mean() >= TOGETHER_SHARE:
            joined += [trace.meaning(tariff=trace.register.tariff or "general") for trace in parts]
        else:
            joined.append(_as_trace(parts, table).meaning(tariff=None))
    return [trace for own in _alike(joined, "direction") for trace in _netted(own)]


def _netted(own: list[Trace]) -> list[Trace]:
    """Where each interval has one reading, delivered or received, the other is none and not missing."""
    received = [trace for trace in own if trace.register.direction == "received" and trace.is_live]
    delivered = [trace for trace in own if trace.register.direction in (None, "delivered") and trace.is_live]
    if not (received and delivered) or own[0].register.cumulative or _meet(received, delivered):
        return own
    table = _side_by_side(delivered + received, "values").abs() * ([1] * len(delivered) + [-1] * len(received))
    return [_as_trace(delivered + received, table).meaning(direction="net")]


def _meet(some: Sequence[Trace], others: Sequence[Trace]) -> bool:
    """Whether they ever have values at the same time."""
    ours, theirs = (np.concatenate([t.times_ns[~np.isnan(t.values)] for t in side]) for side in (some, others))
    return bool(pd.Index(ours).isin(theirs).any())


def _alike(traces: Sequence[Trace], *but_for: str) -> list[list[Trace]]:
    groups = defaultdict(list)
    for trace in traces:
        groups[trace.meter, trace.meaning(**dict.fromkeys(but_for)).register].append(trace)
    return list(groups.values())


def _side_by_side(traces: Sequence[Trace], field: str) -> pd.DataFrame:
    """By time, and by repeat of that time, so that later checks still see readings that conflict."""
    columns = []
    for trace in traces:
        repeat = np.arange(len(trace.times_ns)) - trace.times_ns.searchsorted(trace.times_ns)
        columns.append(pd.Series(getattr(trace, field), [trace.times_ns, repeat]))
    return pd.concat(columns, axis=1).sort_index()


def _as_trace(parts: Sequence[Trace], table: pd.DataFrame) -> Trace:
    rows, lengths_ns = (_side_by_side(parts, field).min(axis=1).to_numpy(np.int64) for field in ("rows", "lengths_ns"))
    times_ns, values = table.index.get_level_values(0).to_numpy(), table.sum(axis=1, min_count=1).to_numpy()
    label = " + ".join(part.label for part in parts)
    return timed(replace(parts[0], label=label, rows=rows, times_ns=times_ns, values=values, lengths_ns=lengths_ns))
