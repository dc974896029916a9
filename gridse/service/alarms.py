"""Alarms that open when something is sure or lasts, and clear when it has been gone for a while."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from gridse.claims import SURE
from gridse.estimation.checks import reading_faults
from gridse.estimation.events import DETAILS, found_events
from gridse.estimation.outcome import LEAST_STD, Outcome
from gridse.studies.equipment import Equipment, current_pu
from gridse.tables.conventions import Conventions
from gridse.tables.schema import Limits, Status
from gridse.tables.snapshots import Snapshots

COLUMNS = ["kind", "bus", "phase", "line", "since", "value", "limit", "probability", "detail"]
# An alarm opens after so many snapshots in a row above one half, and clears after as many below `UNLIKELY`.
IN_A_ROW, UNLIKELY = 3, 0.2
# One meter in a thousand is faulty. Half of its readings are then set aside, and one in a hundred of a sound one's.
FAULTY_LOG_ODDS, ASIDE_LOG_ODDS = np.log(1e-3), np.log(0.5 / 0.01)
# A meter is missed if it read in each of at least so many snapshots, and then in none of the next `IN_A_ROW`.
STEADY_SNAPSHOTS = 3
CONTRADICTED = "The readings contradict every configuration that the model knows."
MISSED = "The meter has stopped reporting."


class Key(NamedTuple):
    """What an alarm is about."""

    kind: str
    bus: str | None = None
    phase: str | None = None
    line: str | None = None


ALL_METERS = Key("meter")


@dataclass(frozen=True)
class Alarm:
    """What one snapshot says of something, and how it has stood before."""

    key: Key
    probability: float
    detail: str
    value: float | None = None
    limit: float | None = None
    since: str = ""
    is_open: bool = False
    run: int = 0
    """The snapshots in a row that have spoken for opening it, or for clearing it if it is open."""


def alarms_table(alarms: Iterable[Alarm]) -> pd.DataFrame:
    """The open ones."""
    table = pd.DataFrame([one.key._asdict() | asdict(one) for one in alarms if one.is_open], columns=COLUMNS)
    since = pd.to_datetime(table["since"], format="ISO8601")
    return table.assign(since=since).astype(dict.fromkeys(["value", "limit", "probability"], float))


def updated(
    before: dict[Key, Alarm], outcome: Outcome, window: Snapshots, equipment: Equipment, limits: Limits
) -> dict[Key, Alarm]:
    """The alarms that are open or about to open, after the last snapshot of a window."""
    is_suspect, after = outcome.estimate.status[0] == Status.suspect, {}
    twin, known = outcome.situation.twins.usual, outcome.situation.known
    if is_suspect and (faults := reading_faults(known, twin.layout, twin.prior, Conventions())):
        # With a wrong unit or sign, the snapshot can neither open another alarm nor clear one.
        since = before[ALL_METERS].since if ALL_METERS in before else outcome.timestamps[0].isoformat()
        return before | {
            ALL_METERS: Alarm(ALL_METERS, 1.0, f"The readings are wrong: {faults[0]}.", None, None, since, True)
        }
    signs = [*_limits(before, outcome, equipment, limits), *_events(outcome), *_meters(before, outcome, window)]
    now = {key: replace(one, probability=0.0) for key, one in before.items()} | {one.key: one for one in signs}
    for key, sign in now.items():
        was = before.get(key, replace(sign, since=outcome.timestamps[0].isoformat()))
        # These have been weighed over the whole window already.
        is_weighed = key.kind in ("outage", "switching") and key.line is not None
        if was.is_open:
            run = was.run + 1 if sign.probability < UNLIKELY else 0
            if run < (1 if is_weighed else IN_A_ROW):
                after[key] = replace(sign, since=was.since, is_open=True, run=run)
        elif sign.probability > 0.5 or (key.kind == "meter" and sign.probability > 0):
            is_sure = sign.probability >= SURE and (is_weighed or key.kind == "meter" or not is_suspect)
            is_open = is_sure or was.run + 1 >= IN_A_ROW
            after[key] = replace(sign, since=was.since, is_open=is_open, run=0 if is_open else was.run + 1)
    return after


def _limits(before: dict[Key, Alarm], outcome: Outcome, equipment: Equipment, limits: Limits) -> Iterator[Alarm]:
    """The voltage limits are the customers', as in a report. A source may rightly run above them."""
    estimate, loads = outcome.estimate, list(outcome.situation.twins.usual.layout.loads)
    vm_pu, std_pu = estimate.vm_pu[0, loads], np.maximum(estimate.vm_pu_std[0, loads], LEAST_STD)
    nodes, energised = [(*outcome.nodes[load], None) for load in loads], outcome.situation.energised[0, loads]
    figures: list[tuple] = [
        ("overvoltage", nodes, vm_pu, limits.high_pu, energised * ndtr((vm_pu - limits.high_pu) / std_pu)),
        ("undervoltage", nodes, vm_pu, limits.low_pu, energised * ndtr((limits.low_pu - vm_pu) / std_pu)),
    ]
    if not np.isnan(equipment.rated_mva).all():
        branches = len(equipment.signs)  # the flows go on to the ties, which have no rating here
        flows = {name: part[:, :branches] for name, part in outcome.situation.flows().items()}
        carried, names = equipment.carried(estimate.states, flows), equipment.names
        percent, std = (100 * one[0] / equipment.rated_mva for one in (current_pu(carried), carried["i_pu_std"]))
        phases = names["phase"].tolist() if "phase" in names else [None] * len(names)
        lines = [(None, phase, line) for phase, line in zip(phases, names["line"].tolist(), strict=True)]
        figures.append(("overload", lines, percent, 100.0, ndtr((percent - 100) / np.maximum(std, LEAST_STD))))
    for kind, places, values, limit, chances in figures:
        watched = {key[1:] for key in before if key.kind == kind}
        spelt = ("{:,.0f}%" if kind == "overload" else "{:.4f} pu").format
        for place, value, chance in zip(places, values.tolist(), chances.tolist(), strict=True):
            if chance > 0.5 or place in watched:
                detail = f"The estimate is {spelt(value)}, and the limit is {spelt(limit)}."
                yield Alarm(Key(kind, *place), chance, detail, value, limit)


def _events(outcome: Outcome) -> Iterator[Alarm]:
    situation = outcome.situation
    for (kind, line, bus, customers), _, probability in found_events(situation):
        if kind in ("outage", "silent"):
            yield Alarm(Key(kind, bus, None, line), probability, DETAILS[kind], customers)
        elif kind == "earlier":
            yield Alarm(Key("switching"), probability, f"The feeder is as its history saw it from {line}.")
        else:
            yield Alarm(Key("switching", line=line), probability, DETAILS[kind])
    if outcome.estimate.status[0] == Status.suspect and situation.is_usual[0] and not situation.dark:
        yield Alarm(Key("switching"), 1.0, CONTRADICTED)


def _meters(before: dict[Key, Alarm], outcome: Outcome, window: Snapshots) -> Iterator[Alarm]:
    situation, rejected = outcome.situation, outcome.rejected
    for row in rejected[rejected["reason"].str.contains("contradicts|audit")].itertuples():
        was = before.get(key := Key("meter", row.bus, row.phase, row.line))
        times = 1 if was is None else IN_A_ROW if was.is_open else was.run + 1
        probability = 1.0 if "audit" in row.reason else float(expit(FAULTY_LOG_ODDS + times * ASIDE_LOG_ODDS))
        yield Alarm(key, probability, f"Its {row.quantity} is not used: {row.reason}.", row.value)

    is_read = ~np.isnan(window.values)
    missed = {key for key, one in before.items() if one.detail == MISSED}
    is_gone = is_read[:-IN_A_ROW].all(axis=0) & ~is_read[-IN_A_ROW:].any(axis=0)
    if len(window) >= STEADY_SNAPSHOTS + IN_A_ROW and is_gone.any():
        # A meter in an outage or a silent group has that alarm already.
        is_dark = np.any([situation.energised[0] < 0.5, *(one.is_dead for one in situation.dark)], axis=0)
        dark = {outcome.nodes[node].bus for node in np.flatnonzero(is_dark)}
        gone = (window.channels[column] for column in np.flatnonzero(is_gone))
        missed |= {Key("meter", one.bus, one.phase, one.line) for one in gone if one.bus not in dark}
    if missed:
        heard = (window.channels[column] for column in np.flatnonzero(is_read[-1]))
        for key in missed - {Key("meter", one.bus, one.phase, one.line) for one in heard}:
            yield Alarm(key, 1.0, MISSED)
