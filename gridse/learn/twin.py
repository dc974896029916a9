"""The steps of fitting a twin: screen the history, fit, test the history with that twin, and fit again."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gridse.device import CPU
from gridse.estimation.twin import Twin
from gridse.learn.fit.meter_errors import with_lone_noise
from gridse.learn.fit.piecewise import Piecewise
from gridse.learn.start.first_twin import from_history, from_network
from gridse.learn.start.readings import Readings
from gridse.learn.start.signs import check_signs
from gridse.model.layout import Layout
from gridse.model.problem import Figure, Problem
from gridse.model.tensors import row_chunks
from gridse.model.trust import Trust
from gridse.network.phase_network import PhaseNetwork
from gridse.solve.bad_data import judge
from gridse.solve.solver import Solver
from gridse.tables.conventions import Conventions
from gridse.threads import one_blas_thread

# If a region had a bad reading in more than this share of the snapshots, the graph may have suffered, and is learned
# again.
DIRTY_SHARE = 0.02
# Of the default deviations. Against a finer meter, the first twin's own faults would pass for bad readings.
LEAST_STD_SHARE = 0.25
# Snapshots times nodes at a time, so that a long history's states need not all be held.
CHUNK_CELLS = 1_000_000
# On a smaller feeder, no matrix of the graph's search is large enough for more than one BLAS thread.
THREADED_NODES = 500


@dataclass(frozen=True)
class Fitted:
    """A twin without its DipDNN, the history without its bad readings, their deviations, and a factor on those."""

    twin: Twin
    z: np.ndarray
    std: np.ndarray
    std_factor: float
    length_spreads: np.ndarray
    """As in `Calibrated`."""
    notes: dict[str, Any]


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
    readings = Readings.screened(layout, z, std)
    check_signs(readings, conventions)
    fit = _first_fit(readings, network, phases, device)
    first = fit.run(readings, rng)

    clean = _without_gross_errors(z, readings, first.problem, first.std_factor)
    is_aside = np.isnan(clean) & ~np.isnan(z)
    was_dirty = (is_aside & ~np.isnan(readings.z)).any(axis=1).mean() > DIRTY_SHARE * len(fit.parts)
    del readings
    readings = Readings.of(layout, clean, std, screen=False)
    found = fit.run(readings, rng)
    if was_dirty:
        found = min(
            _first_fit(readings, network, phases, device).run(readings, rng), found, key=lambda one: one.residual_pu
        )

    problem, stds, is_read = (
        with_lone_noise(found.problem, readings.z, std),
        found.branch_stds,
        ~np.isnan(z).all(axis=0),
    )
    stds[:, 2] *= np.abs(problem.grid.branches.turns)
    is_known = np.append(is_read, False)[layout.input_columns] | (network is not None)
    twin = Twin(layout, problem, is_known, stds, np.inf, Trust.none(2 * len(layout.nodes)))
    has_angles = bool(np.append(is_read, False)[np.delete(problem.voltage_columns[:, 1], layout.sources)].any())
    notes: dict[str, Any] = {"readings_set_aside": int(is_aside.sum()), "has_angles": has_angles or network is not None}
    return Fitted(twin, readings.z, std, found.std_factor, found.length_spreads, notes)


def _without_gross_errors(z: np.ndarray, screened: Readings, problem: Problem, std_factor: float) -> np.ndarray:
    """The history, less the readings that the twin's bad-data test sets aside."""
    clean, solver = z.copy(), Solver(problem)
    for rows in row_chunks(len(z), len(problem.nodes), CHUNK_CELLS):
        usual_std = np.fmax(problem.std_rules[:, 0] * np.abs(z[rows]), problem.std_rules[:, 1])
        std = problem.stds(z[rows], screened.std[rows]) if std_factor == 1 else screened.std[rows] * std_factor
        judged = judge(solver, z[rows], np.maximum(std, LEAST_STD_SHARE * usual_std))
        # Where the twin cannot say which reading is wrong, the screen's word stands.
        is_open = judged.is_suspect | (judged.figures[:, Figure.redundancy] == 0)
        clean[rows] = np.where(is_open[:, None] & np.isnan(screened.z[rows]), np.nan, judged.without_bad(z[rows]))
    return clean


def _first_fit(
    readings: Readings, network: PhaseNetwork | None, phases: np.ndarray | None, device: torch.device
) -> Piecewise:
    with one_blas_thread() if len(readings.layout.nodes) < THREADED_NODES else nullcontext():
        return Piecewise(
            from_history(readings, phases) if network is None else from_network(readings, network), readings.z, device
        )
