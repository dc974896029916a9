"""Fit a history without its lasting faults: find where it changes, fit one state, audit against that, and fit again."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.auditing.breaks import first_state
from gridse.auditing.search import find_faults
from gridse.auditing.silence import silent_faults
from gridse.auditing.spikes import examinable
from gridse.auditing.standing import hidden_loads, reversed_meters, with_biases
from gridse.estimation.checks import LEAST_HISTORY
from gridse.learn.twin import Fitted
from gridse.model.faults import Fault, Period, Remedy, without_faults
from gridse.model.problem import Problem
from gridse.progress import log
from gridse.tables.snapshots import Snapshots

# A second audit sees what the first one's faults hid.
MOST_AUDITS = 2
# If these seem to stand from first to last, the twin is more likely at fault, or has them among its gains.
NEEDS_A_START = ("network-changed", "voltage-bias", "noisy", "wrong-phase")
# In a history that shows no change, the same holds for one that lasts for this share of it.
MOST_UNCHANGED_SHARE = 0.5


@dataclass(frozen=True)
class Audited:
    """A fit, the times of its snapshots, and what was wrong with the history."""

    fitted: Fitted
    timestamps: pd.DatetimeIndex
    faults: list[Fault]


def fit_audited(history: Snapshots, source_buses: Collection[str], fit: Callable[[Snapshots], Fitted]) -> Audited:
    """A clean history is fitted once."""
    faults = silent_faults(history, source_buses)
    fitted = fit(sound := _sound(history, faults))
    for _ in range(MOST_AUDITS):
        log.info("Auditing the history")
        if not (found := _audit(fitted, sound, fit)):
            break
        log.info("Lasting faults found: %d. Fitting again without them", len(found))
        del fitted
        faults += [_as_moved(fault, sound.timestamps) for fault in found]
        fitted = fit(sound := _sound(history, faults))
    problem, times = fitted.twin.problem, history.timestamps
    faults += hidden_loads(problem, fitted.z, len(fitted.twin.layout.loads), sound.timestamps)
    moved, faults = with_biases(problem, faults, times)
    magnitudes, changes = problem.voltage_columns[:, 0], (1 + moved.node_meters.gains) / (1 + problem.node_meters.gains)
    fitted.z[:, magnitudes[changes != 1]] *= changes[changes != 1]
    return Audited(replace(fitted, twin=replace(fitted.twin, problem=moved)), sound.timestamps, faults)


def _audit(fitted: Fitted, history: Snapshots, fit: Callable[[Snapshots], Fitted]) -> list[Fault]:
    problem = fitted.twin.problem
    known = examinable(problem, fitted.twin.layout.known(history))
    if found := reversed_meters(problem, known):
        return found
    (is_kept, spoilt), times = first_state(problem, known), history.timestamps
    if has_changed := bool(spoilt) or not is_kept.all():
        log.info("The history changes, so its first state is fitted alone")
        gaps = [
            Fault("", (), Period.of(times, rows), None, None, 0, "", Remedy((one,))) for one, rows in spoilt.items()
        ]
        fitted = fit(without_faults(history, gaps).rows(is_kept).without_empty_channels())
        known, problem = fitted.twin.layout.known(history), fitted.twin.problem
        if any(channel.quantity == "p_mw" for channel in spoilt):
            problem = _without_hidden_p(problem, len(fitted.twin.layout.loads))
        if found := reversed_meters(problem, known):
            return found
    found = find_faults(problem, known, len(fitted.z))
    # A learned graph may lack a loop, and then shares the power wrongly between the metered lines.
    lines = {channel.line for channel in known.channels} - {None}
    may_lack_loop = len(lines) > 1 and np.isnan(problem.grid.ka_per_pu).all()
    return [
        fault
        for fault in found
        if not (fault.kind in NEEDS_A_START or (may_lack_loop and any(one.line for one in fault.remedy.channels)))
        or fault.period.holds(times).mean() < (1 if has_changed else MOST_UNCHANGED_SHARE)
    ]


def _without_hidden_p(problem: Problem, known: int) -> Problem:
    """Where a power meter's readings were left out, a load without a meter may have taken their place."""
    loads = problem.loads
    return replace(problem, loads=loads.some((np.arange(len(loads.buses)) < known) | (loads.mean_mva[:, 0] == 0)))


def _as_moved(fault: Fault, times: pd.DatetimeIndex) -> Fault:
    """A customer that changed its phase for good is learned as it is now, so it is the earlier readings that go."""
    start = int(times.searchsorted(fault.period.start))
    if (
        fault.kind != "wrong-phase"
        or fault.remedy.sources
        or not fault.period.is_open
        or len(times) - start < LEAST_HISTORY
    ):
        return fault
    detail = "The customer was on another phase then. The model has the present one."
    channels = tuple(channel._replace(phase=None) for channel in fault.remedy.channels)
    return replace(fault, period=Period.of(times, slice(0, start)), detail=detail, remedy=Remedy(channels))


def _sound(history: Snapshots, faults: list[Fault]) -> Snapshots:
    """Corrected, and only while the network was as it is now."""
    if not faults:
        return history
    is_kept = is_present(history.timestamps, faults)
    return without_faults(history, faults).rows(is_kept).without_empty_channels()


def is_present(times: pd.DatetimeIndex, faults: Collection[Fault]) -> np.ndarray:
    """Which snapshots are of the network's last state. If that is too new to learn, they are of the one before."""
    is_kept = np.ones(len(times), dtype=bool)
    for period in (fault.period for fault in faults if fault.kind == "network-changed"):
        is_within = period.holds(times)
        now = is_kept & (is_within if period.is_open else ~is_within)
        is_kept = now if now.sum() >= LEAST_HISTORY else is_kept & ~now
    return is_kept
