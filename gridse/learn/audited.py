"""Fit a history without its lasting faults. A twin takes in a part of each, so it only shows when they began."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gridse.auditing.search import find_faults, find_suspects
from gridse.auditing.signs import sign_suspects
from gridse.auditing.silence import silent_faults
from gridse.auditing.standing import hidden_loads, with_biases
from gridse.auditing.telling import CHANGED, bias_words
from gridse.errors import InputError
from gridse.estimation.checks import LEAST_HISTORY
from gridse.estimation.twin import Twin
from gridse.learn.twin import Fitted
from gridse.model.faults import Fault, Period, Remedy, without_faults
from gridse.progress import log
from gridse.tables.snapshots import Snapshots

# A twin needs this share of the history to judge the rest by.
LEAST_CALM_SHARE = 0.1
# A stretch may show suspects of its own, which the faults of the whole had hidden.
MOST_CALM_FITS = 3
# Akaike's, in chi-square, for the resistance, the reactance and the voltmeter's gain that go with a branch.
BRANCH_PRICE = 6.0

Fit = Callable[[Snapshots], Fitted]


@dataclass(frozen=True)
class Audited:
    """A fit, the times of its snapshots, and what was wrong with the history."""

    fitted: Fitted
    timestamps: pd.DatetimeIndex
    faults: list[Fault]
    earlier: dict[str, Twin] = field(default_factory=dict)
    """As in `Learned`."""


def fit_audited(
    history: Snapshots, source_buses: Collection[str], fit: Fit, changes: Sequence[Fault], *, has_network: bool
) -> Audited:
    """A clean history is fitted once. Any other is fitted up to four times and in a short part, however many faults.

    `changes` are those of the network that are known already.
    """
    faults = [*silent_faults(history, source_buses), *changes]
    fitted = fit(sound := _sound(history, faults))
    # A twin can take in a small reversed meter whole, on a wrong phase, so that no audit of it shows anything.
    if suspects := sign_suspects(sound, source_buses):
        log.info("Meters that may be reversed: %d. Fitting the history with them turned round", len(suspects))
        other = fit(turned := _sound(history, faults + suspects))
        if fitted.cost - other.cost > BRANCH_PRICE * len(other.twin.problem.grid.labels):
            faults, fitted, sound = faults + suspects, other, turned
    log.info("Auditing the history")
    if found := _lasting_faults(fitted, sound, fit, has_network):
        log.info("Lasting faults found: %d. Fitting the corrected history", len(found))
        faults += found
        fitted = fit(sound := _sound(history, faults))
    problem, times = fitted.twin.problem, history.timestamps
    faults += hidden_loads(fitted.twin, fitted.z, fitted.std, sound.timestamps)
    moved, faults = with_biases(problem, faults, times)
    magnitudes, changes = problem.voltage_columns[:, 0], (1 + moved.node_meters.gains) / (1 + problem.node_meters.gains)
    fitted.z[:, magnitudes[changes != 1]] *= changes[changes != 1]
    return Audited(replace(fitted, twin=replace(fitted.twin, problem=moved)), sound.timestamps, faults)


def _lasting_faults(whole: Fitted, history: Snapshots, fit: Fit, has_network: bool) -> list[Fault]:
    """A twin of a short part may be wrong about any one meter, so what it finds is tried again on a twin of all."""
    times = history.timestamps

    def tried(some: Snapshots) -> Fitted:
        try:
            return fit(some)
        except InputError:  # too little is left of the history
            return whole

    def found_by(judge: Fitted) -> list[Fault]:
        faults = find_faults(
            judge.twin.problem, judge.twin.layout.known(history), 0 if judge is whole else len(judge.z)
        )
        faults = [_as_moved(one, times) for one in _knowable(faults, times, has_network)]
        return [_as_begun(one, times, "voltage-bias", "network-changed") for one in faults]

    if (calm := _calm(whole, history, tried, has_network)) is None:
        return []
    first = [one for one in found_by(calm) if _is_mended(one) or not one.period.holds(times).all()]
    return found_by(tried(_sound(history, first))) if first else []


def _calm(whole: Fitted, history: Snapshots, fit: Fit, has_network: bool) -> Fitted | None:
    """The fit of the history before its suspects begin, since meters fail more often than they are mended."""
    fitted, part, least = whole, history, max(LEAST_HISTORY, LEAST_CALM_SHARE * len(history))
    for _ in range(MOST_CALM_FITS):
        suspects = find_suspects(fitted.twin.problem, fitted.twin.layout.known(part))
        if not (suspects := _knowable(suspects, part.timestamps, has_network)):
            return None if fitted is whole else fitted
        suspects = [_as_begun(one, part.timestamps, "voltage-bias", "swapped") for one in suspects]
        is_held = np.array([one.period.holds(part.timestamps) for one in suspects])
        edges = 1 + np.flatnonzero(np.diff(is_held).any(axis=0))
        count = int(edges[edges >= least].min(initial=len(part)))
        # What holds throughout is the fit's own business, but for two kinds that no gain can mend.
        early = [
            one
            for one, rows in zip(suspects, is_held[:, :count], strict=True)
            if rows.any() and (not rows.all() or (one.kind in ("reversed", "swapped") and one.period.is_open))
        ]
        if not early and count == len(part):
            break
        log.info("Suspected faults: %d. Fitting the %d snapshots before them", len(suspects), count)
        if (fitted := fit(part := _sound(part.rows(slice(count)), early))) is whole:
            break
    return fitted


def _knowable(faults: list[Fault], times: pd.DatetimeIndex, has_network: bool) -> list[Fault]:
    """A phase that never changed is the fit's to find, and a learned graph fits meters that were always swapped."""
    unknowable = ("wrong-phase",) if has_network else ("wrong-phase", "swapped")
    return [one for one in faults if one.kind not in unknowable or not one.period.holds(times).all()]


def _is_mended(fault: Fault) -> bool:
    return not np.isnan(fault.remedy.factor)


def _as_begun(fault: Fault, times: pd.DatetimeIndex, *kinds: str) -> Fault:
    """If the readings show only a step, it is more likely the start of a fault than its end."""
    if fault.kind not in kinds or (period := fault.period.sequel(times)) is None:
        return fault
    fault = replace(fault, period=period, remedy=replace(fault.remedy, factor=1 / fault.remedy.factor))
    if fault.kind == "voltage-bias":
        size, _, detail = bias_words(1 / fault.remedy.factor - 1)
        return replace(fault, size=size, detail=detail)
    if fault.kind == "network-changed":
        return replace(fault, size=fault.size and -fault.size, detail=f"{CHANGED} near here.")
    return fault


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
