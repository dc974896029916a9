"""Fit a history without its lasting faults. A twin takes in a part of each, so it can only point to suspects."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.auditing.search import find_faults
from gridse.auditing.silence import silent_faults
from gridse.auditing.standing import hidden_loads, with_biases
from gridse.estimation.checks import LEAST_HISTORY
from gridse.learn.twin import Fitted
from gridse.model.faults import Fault, Period, Remedy, without_faults
from gridse.model.remainder import Remainder
from gridse.progress import log
from gridse.tables.snapshots import Snapshots

# A twin needs this share of the history to judge the rest by.
LEAST_KEPT_SHARE = 0.2


@dataclass(frozen=True)
class Audited:
    """A fit, the times of its snapshots, and what was wrong with the history."""

    fitted: Fitted
    timestamps: pd.DatetimeIndex
    faults: list[Fault]


def fit_audited(history: Snapshots, source_buses: Collection[str], fit: Callable[[Snapshots], Fitted]) -> Audited:
    """A clean history is fitted once. Any other is fitted three times, however many faults it has."""
    faults = silent_faults(history, source_buses)
    fitted = fit(sound := _sound(history, faults))
    log.info("Auditing the history")
    # Free directions take in any faults that begin together.
    problem, known = replace(fitted.twin.problem, remainder=Remainder()), fitted.twin.layout.known(sound)
    if suspects := find_faults(problem, known, 0):
        log.info("Suspected faults: %d. Fitting without those readings", len(suspects))
        twin = fit(_without_suspects(sound, suspects)).twin
        if found := find_faults(twin.problem, twin.layout.known(sound), 0):
            log.info("Lasting faults found: %d. Fitting the corrected history", len(found))
            faults += [_as_moved(fault, sound.timestamps) for fault in found]
            fitted = fit(sound := _sound(history, faults))
    problem, times = fitted.twin.problem, history.timestamps
    faults += hidden_loads(fitted.twin, fitted.z, fitted.std, sound.timestamps)
    moved, faults = with_biases(problem, faults, times)
    magnitudes, changes = problem.voltage_columns[:, 0], (1 + moved.node_meters.gains) / (1 + problem.node_meters.gains)
    fitted.z[:, magnitudes[changes != 1]] *= changes[changes != 1]
    return Audited(replace(fitted, twin=replace(fitted.twin, problem=moved)), sound.timestamps, faults)


def _without_suspects(history: Snapshots, suspects: list[Fault]) -> Snapshots:
    """Each suspect's readings are left out if enough others remain, and are otherwise corrected."""
    times, is_kept, gaps = history.timestamps, np.ones(len(history), dtype=bool), []
    for fault in suspects:
        is_sound = ~fault.period.holds(times)
        if fault.kind == "network-changed":
            is_enough = (is_kept & is_sound).sum() >= max(LEAST_HISTORY, LEAST_KEPT_SHARE * len(times))
            is_kept &= is_sound if is_enough else is_present(times, [fault])
        elif is_sound.sum() >= LEAST_HISTORY and fault.kind != "reversed":
            gaps.append(replace(fault, remedy=Remedy(fault.remedy.channels)))
        elif not np.isnan(fault.remedy.factor):
            gaps.append(fault)
    return (
        without_faults(history, gaps)
        .rows(is_kept if is_kept.sum() >= LEAST_HISTORY else slice(None))
        .without_empty_channels()
    )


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
