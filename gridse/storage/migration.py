"""A model of format 1 gets a sparse twin, fitted to a history that its dense twin makes up."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from gridse.errors import InputError
from gridse.estimation.twin import Twin
from gridse.learn.dipdnn.hybrid import Guesses
from gridse.learn.dipdnn.learning import estimated_states
from gridse.learn.dipdnn.weighing import Taught, earned_trust, twin_weight
from gridse.learn.fit.steps import without_gains
from gridse.learn.twin import Fitted, fit_twin
from gridse.model.inverse import Inverse
from gridse.model.layout import Layout
from gridse.model.trust import Trust
from gridse.progress import log
from gridse.solve.analytic import NO_SOLUTION_PU
from gridse.storage import format1
from gridse.storage.inherited import inherited_doubt, inherited_meters, inherited_range
from gridse.storage.schema import Arrays
from gridse.storage.synthetic_history import SyntheticHistory
from gridse.tables.conventions import Conventions
from gridse.tables.schema import PHASES, Deviations

# With 0.4 of the default noise these say as much as a year of real hours, and their loads vary more freely.
DRAWS = 1500
# Shares of the default deviations, tried in turn. On ieee123 a larger one misses branches, and a smaller one chases the
# old twin's own errors. A graph's search can go astray, so each try also has noise of its own.
NOISE_SHARES = (0.4, 0.2, 0.7)
# The new twin may err 1.1 times as much as the old on the draws. It also gains by dropping what no feeder can do, which
# on the draws looks like an error of up to the old twin's own.
ALLOWED_RATIO = 1.1
# The old twin knows the draws' unexplained part exactly, as it never knew the feeder's. On bus8 and ieee123, twins with
# taps or hidden loads that beat the old one on the feeder erred up to 1.2 times as much on the draws.
ALLOWED_UNEXPLAINED_RATIO = 1.22
# A dense twin took its regulators' mean response for impedance, so its losses are no feeder's. With so many times
# their noise, its flows still show where their meters are.
FLOW_DOUBT = 40.0
# Enough to settle one weight.
MIXTURE_DRAWS = 200


@dataclass(frozen=True)
class Attempt:
    """A twin, its estimates of the draws from smart meters, and their squared error over what is allowed."""

    twin: Twin
    rows: np.ndarray
    """The draws that have an estimate."""
    voltages: np.ndarray
    excess: float


def migrated(
    path: str | PathLike[str], layout: Layout, arrays: Arrays, notes: dict[str, Any], dipdnn: Inverse, trust: Trust
) -> tuple[Twin, float]:
    """The twin, and its weight in the forward mixture. The same file gives the same twin."""
    log.info("%s has format 1, so its twin is fitted anew; save the model to skip this next time", path)
    rng, knows_angles = np.random.default_rng(0), notes["has_angles"] or "calibration" in notes
    history = SyntheticHistory.of(layout, arrays, trust, dipdnn, knows_angles=knows_angles, count=DRAWS, rng=rng)
    best = _best_attempt(path, history, Taught(dipdnn, trust), _phases(layout, notes), rng)
    problem = replace(
        best.twin.problem,
        channels=layout.channels,
        meters=inherited_meters(best.twin.problem.meters, history),
        doubt=inherited_doubt(best.twin.problem, history),
        usual_range=inherited_range(history, best.rows, best.voltages),
    )
    # Real loads have heavier tails than the draws, so the real history's distance stands.
    twin = replace(
        best.twin,
        layout=layout,
        problem=problem,
        is_read=arrays["prior.is_read"],
        usual_distance=float(arrays["envelope.distance"]),
    )
    return twin, twin_weight(twin, notes["settings"]["slope"], *_as_read(history, best, notes["has_angles"], rng))


def _phases(layout: Layout, notes: dict[str, Any]) -> np.ndarray | None:
    """Those that the nodes are on. Format 1 kept a wrong label, and noted the phase."""
    if layout.is_balanced:
        return None
    found = {(one["bus"], one["label"]): one["phase"] for one in notes.get("mislabelled", [])}
    return np.array([PHASES.index(found.get(node, node.phase)) for node in layout.nodes])


def _best_attempt(
    path: str | PathLike[str],
    history: SyntheticHistory,
    old: Taught,
    phases: np.ndarray | None,
    rng: np.random.Generator,
) -> Attempt:
    """The first that is good enough, or else the best."""
    attempts = []
    for number, share in enumerate(NOISE_SHARES):
        z, std = history.readings(share, rng)
        if len(old.trust.shares):
            is_flow = [channel.line is not None for channel in history.layout.channels]
            std[:, is_flow] *= FLOW_DOUBT
            z[:, is_flow] += rng.normal(0, std[:, is_flow])
        if number == 0 and len(old.trust.shares):
            # A dense twin took in its regulators' mean response, which can pass for a loop. Loops are sought only
            # where every load reads an angle, so this tries a tree first.
            z[:, history.layout.output_columns[len(history.layout.nodes) + history.layout.loads[-1]]] = np.nan
        try:
            fitted = fit_twin(history.layout, None, z, std, Conventions(), rng, phases=phases)
        except InputError as error:
            log.debug("No twin fits the made-up history: %s", error)
            continue
        # Made-up voltmeters have no gains.
        problem = without_gains(fitted.twin.problem, history.is_known[: len(history.layout.nodes)])
        fitted = replace(fitted, twin=replace(fitted.twin, problem=problem))
        attempt = _tested(_hybrid(fitted, old, std), history, rng)
        log.debug("The twin has %.2f of the squared error that is allowed", attempt.excess)
        if attempt.excess <= 1:
            return attempt
        attempts += [attempt] if np.isfinite(attempt.excess) else []
    if not attempts:
        raise InputError(f"{path} has format 1, and no feeder was found that behaves as its twin does; train it again")
    log.warning("The new twin of %s follows the old one only roughly, and may err more; train it again", path)
    return min(attempts, key=lambda attempt: attempt.excess)


def _tested(twin: Twin, history: SyntheticHistory, rng: np.random.Generator) -> Attempt:
    """On the main job, without angles, beside what the old twin's sensitivities say that it would do."""
    layout, arrays, count = history.layout, history.arrays, history.voltages.shape[1]
    z, std = history.readings(1.0, rng)
    z[:, [channel.quantity == "va_degree" for channel in layout.channels]] = np.nan
    found = twin.voltages_of(twin.estimate(z, std, "refined").states)
    rows = np.flatnonzero(np.isfinite(found).all(axis=1))
    misses = found - history.voltages
    misses[:, count // 2 :] += twin.frame_rad - arrays["twin.frame_rad"]
    # The sine, since frames may differ by whole turns. A draw without an estimate counts as one that is far off.
    squared = np.nan_to_num(np.square(np.sin(misses)), nan=NO_SOLUTION_PU**2).mean(axis=0)

    variance = np.append(np.where(np.isnan(z[0]), np.inf, np.square(std).mean(axis=0)), np.inf)
    x_variance = np.nan_to_num(variance[layout.input_columns], posinf=0)
    before = format1.estimate_variance(arrays, x_variance, variance[layout.output_columns])
    own = history.impedance_variance + format1.steady_variance(arrays)[:count]
    ratio = ALLOWED_UNEXPLAINED_RATIO if len(format1.unexplained_factors(arrays)) else ALLOWED_RATIO
    allowed, is_known = ratio**2 * (before[:count] + own), history.is_known[:count]
    # Magnitudes count alone too, since wide angle bars would hide their error.
    is_magnitude = np.arange(count) < count // 2
    ratios = [squared[some].sum() / allowed[some].sum() for some in (is_known, is_known & is_magnitude) if some.any()]
    excess = max(ratios, default=0.0) if len(rows) > len(z) / 2 else np.inf
    return Attempt(twin, rows, found[rows], float(excess))


def _hybrid(fitted: Fitted, old: Taught, std: np.ndarray) -> Twin:
    """The draws follow the DipDNN as far as it was trusted, so it earns that again."""
    guesses, trust = Guesses.of(fitted.twin, fitted.z), old.trust
    if len(trust.shares):
        states = estimated_states(replace(fitted, std=std))
        trust = earned_trust(fitted.twin, old.dipdnn, guesses.effects, states.x, states.voltages)
    return guesses.hybrid(old.dipdnn, trust, fitted.z, std * fitted.std_factors, std)


def _as_read(
    history: SyntheticHistory, attempt: Attempt, has_angles: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some draws as default meters would read them. The old weight was for a twin that smoothed such noise."""
    usual, voltages = Deviations(), attempt.voltages[:MIXTURE_DRAWS]
    x = history.x[attempt.rows[:MIXTURE_DRAWS]]
    stds = history.fineness * np.array([usual.vm_pu, has_angles * np.radians(usual.va_degree)])
    std = stds.repeat(len(history.layout.nodes))
    return np.where(history.arrays["prior.is_read"], x, np.nan), voltages + std * rng.standard_normal(voltages.shape)
