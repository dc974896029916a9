"""Energy that a file splits over several registers: by tariff, or in a row for whichever way it flowed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.tables.exports.clock import steadied
from gridse.tables.exports.findings import Findings
from gridse.tables.exports.traces import Trace

# Registers take turns if they have a value together at fewer than this share of their times, as at a tariff's change.
TOGETHER_SHARE = 0.1


def with_parts_joined(traces: Sequence[Trace], findings: Findings) -> list[Trace]:
    """One file's traces, with one for all the tariffs of a register. A total that the file gives goes first."""
    joined = []
    for own in _alike(traces, "tariff"):
        tariffs = [trace for trace in own if trace.register.tariff and not np.isnan(trace.values).all()]
        totals = [trace for trace in own if not trace.register.tariff and not np.isnan(trace.values).all()]
        # Two registers are the whole and a part of it only if the part never exceeds the whole.
        table = _side_by_side([*totals[:1], *tariffs]) if tariffs else None
        if table is None:
            joined += own
        elif totals and not (table.iloc[:, 1:].sum(axis=1) > 1.01 * table.iloc[:, 0].fillna(0) + 0.01).any():
            findings.note(f"{own[0].file}: took the total of {{meters}}, and ignored its tariffs.", own[0].meter)
            joined += totals
        else:
            findings.note(f"{own[0].file}: added up the tariffs of {{meters}}.", own[0].meter, table.shape[1] > 1)
            least = 1 if _take_turns(table) and not own[0].register.cumulative else table.shape[1]
            joined.append(_as_trace([*totals[:1], *tariffs], table.sum(axis=1, min_count=least)))
    return [trace for own in _alike(joined, "direction") for trace in _netted(own)]


def _netted(own: list[Trace]) -> list[Trace]:
    """Where each interval has one row, delivered or received, the other is none and not missing."""
    directions = [trace.register.direction for trace in own]
    is_pair = len(own) == 2 and directions.count("received") == 1 and "net" not in directions
    if not is_pair or own[0].register.cumulative or np.isin(own[0].times_ns, own[1].times_ns).any():
        return own
    table = _side_by_side(own).abs() * [-1 if direction == "received" else 1 for direction in directions]
    net = _as_trace(own, table.sum(axis=1, min_count=1))
    return [replace(net, register=net.register._replace(direction="net"))]


def _alike(traces: Sequence[Trace], but_for: str) -> list[list[Trace]]:
    groups = defaultdict(list)
    for trace in traces:
        groups[trace.meter, trace.register._replace(**{but_for: None})].append(trace)  # type: ignore[arg-type]
    return list(groups.values())


def _side_by_side(traces: Sequence[Trace]) -> pd.DataFrame:
    """By time, and by repeat of that time, so that later checks still see readings that conflict."""
    columns = []
    for trace in traces:
        times = pd.Series(trace.times_ns)
        columns.append(pd.Series(trace.values, [times, times.groupby(times).cumcount()]))
    return pd.concat(columns, axis=1).sort_index()


def _take_turns(table: pd.DataFrame) -> bool:
    return bool((table.notna().sum(axis=1) > 1).mean() < TOGETHER_SHARE)


def _as_trace(parts: Sequence[Trace], values: pd.Series) -> Trace:
    times_ns, step_ns = steadied(values.index.get_level_values(0).to_numpy())
    rows = _side_by_side([replace(part, values=part.rows) for part in parts]).min(axis=1).to_numpy(int)
    label, register = " + ".join(part.label for part in parts), parts[0].register._replace(tariff=None)
    return replace(
        parts[0],
        register=register,
        label=label,
        rows=rows,
        times_ns=times_ns,
        values=values.to_numpy(),
        step_ns=step_ns,
    )
