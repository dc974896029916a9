"""The steps of fitting a twin: screen the history, fit, test the history with that twin, and go on without bad data."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from gridse.claims import is_claimed
from gridse.device import CPU
from gridse.estimation.twin import Twin
from gridse.learn.fit.calibration import as_estimator, calibrated, fine_factors, fitted, with_head_regulator
from gridse.learn.fit.guess import Guess, Priors
from gridse.learn.fit.likelihood import History
from gridse.learn.fit.objective import Objective
from gridse.learn.fit.optimiser import Descent, Stop
from gridse.learn.fit.priors.varying import VaryingPrior
from gridse.learn.start import flow_meters
from gridse.learn.start.first_twin import from_history, from_network
from gridse.learn.start.readings import Readings
from gridse.learn.start.signs import check_signs
from gridse.learn.voltmeters import shared_variance, with_lone_noise
from gridse.model.arrays import row_chunks
from gridse.model.layout import Layout
from gridse.model.problem import Figure
from gridse.model.trust import Trust
from gridse.network.phase_network import PhaseNetwork
from gridse.network.switching import Switching
from gridse.progress import log
from gridse.solve.bad_data import judge
from gridse.solve.solver import Solver
from gridse.tables.conventions import Conventions
from gridse.threads import one_blas_thread

# If the screen missed a bad reading in more than this share of the snapshots, the fit also starts afresh without them.
DIRTY_SHARE = 0.02
# Of the default deviations. Against a finer meter, the first twin's own faults would pass for bad readings.
LEAST_STD_SHARE = 0.25
# Snapshots times nodes at a time, so that a long history's states need not all be held.
CHUNK_CELLS = 1_000_000


@dataclass(frozen=True)
class Fitted:
    """A twin without its DipDNN, the history without its bad readings, and their deviations."""

    twin: Twin
    z: np.ndarray
    std: np.ndarray
    std_factors: np.ndarray
    length_spread: float
    """These two are as in `Calibrated`."""
    has_other_ratio: np.ndarray
    """For each branch, whether the history shows that its ratio is not the given one."""
    has_other_capacitor: np.ndarray
    """The same for each bus's capacitors."""
    notes: dict[str, Any]
    cost: float
    """The least that the fit reached, in chi-square."""
    switching: Switching = field(default_factory=Switching)


# `fit_twin`, given only the layout, the network, the readings, their deviations and the phases.
Fit = Callable[[Layout, PhaseNetwork | None, np.ndarray, np.ndarray, np.ndarray | None], Fitted]


def fit_twin(
    layout: Layout,
    network: PhaseNetwork | None,
    z: np.ndarray,
    std: np.ndarray,
    conventions: Conventions,
    rng: np.random.Generator,
    device: torch.device = CPU,
    phases: np.ndarray | None = None,
) -> Fitted:
    """The first fit is to what a rough screen leaves. Its bad-data test then decides which readings stay.

    A `network` has the layout's nodes. Without one, a three-phase feeder needs its nodes' `phases`.
    """

    def afresh(readings: Readings) -> Descent[Objective]:
        priors = from_history(readings, phases, device) if network is None else from_network(readings, network, device)
        with one_blas_thread():
            return fitted(priors, Guess.first(priors))

    readings = Readings.screened(layout, z, std)
    check_signs(readings, conventions)
    first = afresh(readings).best
    clean = _without_gross_errors(z, readings, first)
    is_aside = np.isnan(clean) & ~np.isnan(z)
    was_dirty = (is_aside & ~np.isnan(readings.z)).any(axis=1).mean() > DIRTY_SHARE
    readings = Readings.of(layout, clean, std, screen=False)
    priors, guess = _going_on(first, readings), first.guess
    del first
    with one_blas_thread():
        descent = with_head_regulator(fitted(priors, guess))
    if was_dirty and network is None:
        descent = min(descent, afresh(readings), key=lambda one: one.best.cost)
    log.info("The fit ended because %s", descent.stop.value)
    with one_blas_thread():
        found = calibrated(descent.best, rng)

    is_read = descent.best.priors.equipment.is_read
    problem = with_lone_noise(found.problem, readings.z, std)
    shared = shared_variance(found.gain_std, readings.z[:, problem.voltage_columns[is_read[:, 0], 0]])
    meters = replace(problem.node_meters, blind_variance=problem.node_meters.blind_variance + shared)
    is_known = np.append(~np.isnan(z).all(axis=0), False)[layout.input_columns] | (network is not None)
    trust = Trust.none(2 * len(layout.nodes))
    twin = Twin(layout, replace(problem, node_meters=meters), is_known, found.branch_stds, found.draws, np.inf, trust)
    notes = {
        "readings_set_aside": int(is_aside.sum()),
        "has_angles": network is not None or bool(np.delete(is_read[:, 1], layout.sources).any()),
        "unfinished": None if descent.stop is Stop.converged else descent.stop.value,
    }
    sure = is_claimed(found.tap_odds), is_claimed(found.capacitor_odds)
    # What follows must see the noise that the fit went without, as it will in use.
    kept = np.where(np.isnan(readings.z), np.nan, z)
    return Fitted(twin, kept, std, found.std_factors, found.length_spread, *sure, notes, descent.best.cost)


def _going_on(first: Objective, readings: Readings) -> Priors:
    """For a cleaner history, with the loads as that shows them. A learned graph's flow meters are placed again."""
    equipment = first.priors.equipment
    start, known = equipment.start, equipment.start.loads
    loads = known.joined([readings.loads, known.some(~np.isin(known.buses, readings.loads.buses))])
    start = replace(start, loads=loads.starting_at(known.buses))
    if equipment.is_learned:
        meters = flow_meters.located(first.problem, readings.z, readings.std * first.guess.std_factors(first.priors))
        # A meter may now face the other way, but the gain that was found is of its first unit.
        start = replace(start, meters=replace(meters, units=np.copysign(start.meters.units, meters.units)))
    equipment = replace(
        equipment, start=start, history=History.of(start, readings.z, readings.std, equipment.history.device)
    )
    return replace(first.priors, equipment=equipment, varying=VaryingPrior.of(equipment, is_first=False))


def _without_gross_errors(z: np.ndarray, screened: Readings, first: Objective) -> np.ndarray:
    """The history, less the readings that the twin's bad-data test sets aside."""
    problem = as_estimator(first)
    clean, solver, factors = z.copy(), Solver(problem), fine_factors(first, problem)
    for rows in row_chunks(len(z), len(problem.nodes), CHUNK_CELLS):
        usual_std = problem.default_stds(np.nan_to_num(z[rows]))
        judged = judge(solver, z[rows], np.maximum(screened.std[rows] * factors, LEAST_STD_SHARE * usual_std))
        # Where the twin cannot say which reading is wrong, the screen's word stands.
        is_open = judged.is_suspect | (judged.figures[:, Figure.redundancy] == 0)
        clean[rows] = np.where(is_open[:, None] & np.isnan(screened.z[rows]), np.nan, judged.without_bad(z[rows]))
    return clean
