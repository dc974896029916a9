"""The steps of training a balanced feeder: screen the history, fit the twin, test the history with it, fit again."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from gridse.device import CPU
from gridse.estimation.envelope import Envelope
from gridse.estimation.layout import Layout
from gridse.estimation.learned import Learned
from gridse.estimation.sparse.bad_data import judge
from gridse.estimation.sparse.problem import Figure, Problem
from gridse.estimation.sparse.solver import Solver, is_settled
from gridse.estimation.sparse.twin import SparseTwin
from gridse.estimation.tensors import row_chunks
from gridse.estimation.trust import Trust
from gridse.network.arrays import Network
from gridse.progress import log
from gridse.tables.conventions import Conventions
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, validation_rows
from gridse.threads import one_blas_thread
from gridse.training.dipdnn import teach, twin_weight
from gridse.training.screening import wild
from gridse.training.settings import Settings
from gridse.training.sparse.first_twin import Readings, from_history, from_network
from gridse.training.sparse.hybrid import Guesses
from gridse.training.sparse.piecewise import Piecewise
from gridse.training.sparse.signs import check_signs
from gridse.training.teaching import Examples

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
    """A twin without its DipDNN, the history without its bad readings, and a factor on its deviations."""

    twin: SparseTwin
    z: np.ndarray
    std_factor: float
    notes: dict[str, Any]


def learn_sparse(
    layout: Layout,
    network: Network | None,
    history: Snapshots,
    span: Span,
    settings: Settings,
    conventions: Conventions,
    device: torch.device,
) -> Learned:
    """Learn from a history that has the layout's channels and no held-out snapshot."""
    log.info("Fitting the twin to %d snapshots of %d nodes", len(history), len(layout.nodes))
    fitted = fit_twin(
        layout, network, history.values, history.stds, conventions, np.random.default_rng(settings.seed), device
    )
    z, checks = fitted.z, validation_rows(len(history))
    std = history.stds if fitted.std_factor == 1 else history.stds * fitted.std_factor
    states = estimated_states(fitted.twin, z, std)
    is_checked = torch.tensor(checks[states.rows])

    log.info("Training the DipDNN on %s", device.type)
    seen, validation = (Examples(states.x[rows], states.voltages[rows]) for rows in (~is_checked, is_checked))
    guesses = Guesses.of(fitted.twin, z)
    taught = teach(layout, fitted.twin, seen, validation, guesses.effects, settings, device)
    twin = with_envelope(guesses.hybrid(taught.dipdnn, taught.trust, z, std), states, is_checked)

    values, stds = (torch.tensor(part[states.rows[is_checked]]) for part in (z, history.stds))
    read = layout.split(values, stds, twin.frame_rad)
    as_read = read.y[:, : validation.voltages.shape[1]]
    examples = Examples(read.x, torch.where(as_read.isnan(), validation.voltages, as_read))
    notes = fitted.notes | {"settings": asdict(settings), "snapshots": len(history), "curve": asdict(taught.curve)}
    return Learned(layout, twin, taught.dipdnn, twin_weight(layout, twin, taught.dipdnn, examples), span, notes)


def fit_twin(
    layout: Layout,
    network: Network | None,
    z: np.ndarray,
    std: np.ndarray,
    conventions: Conventions,
    rng: np.random.Generator,
    device: torch.device = CPU,
) -> Fitted:
    """The first fit is to what a rough screen leaves. Its bad-data test then decides which readings stay."""
    is_skewed = torch.tensor([c.quantity != "vm_pu" or c.bus not in layout.source_buses for c in layout.channels])
    readings = Readings.of(layout, np.where(wild(torch.from_numpy(z), is_skewed), np.nan, z), std, screen=True)
    check_signs(readings, conventions)
    fit = _first_fit(readings, network, device)
    first = fit.run(readings, rng)

    clean = _without_gross_errors(z, readings, first.problem, first.std_factor)
    is_aside = np.isnan(clean) & ~np.isnan(z)
    was_dirty = (is_aside & ~np.isnan(readings.z)).any(axis=1).mean() > DIRTY_SHARE * len(fit.parts)
    del readings
    readings = Readings.of(layout, clean, std, screen=False)
    found = fit.run(readings, rng)
    if was_dirty:
        found = min(_first_fit(readings, network, device).run(readings, rng), found, key=lambda one: one.residual_pu)

    problem, stds, is_read = found.problem, found.branch_stds, ~np.isnan(z).all(axis=0)
    stds[:, 2] *= np.abs(problem.grid.branches.turns)
    is_known = np.append(is_read, False)[layout.input_columns] | (network is not None)
    twin = SparseTwin(layout, problem, is_known, stds, np.inf, Trust.none(2 * len(layout.nodes)))
    has_angles = bool(np.append(is_read, False)[problem.voltage_columns[:, 1]].any())
    notes: dict[str, Any] = {"readings_set_aside": int(is_aside.sum()), "has_angles": has_angles or network is not None}
    if network is not None:
        notes["calibration"] = _corrections(network, twin)
    return Fitted(twin, readings.z, found.std_factor, notes)


def _without_gross_errors(z: np.ndarray, screened: Readings, problem: Problem, std_factor: float) -> np.ndarray:
    """The history, less the readings that the twin's bad-data test sets aside."""
    clean, solver = z.copy(), Solver(problem)
    for rows in row_chunks(len(z), len(problem.nodes), CHUNK_CELLS):
        usual_std = np.fmax(problem.std_rules[:, 0] * np.abs(z[rows]), problem.std_rules[:, 1])
        judged = judge(solver, z[rows], np.maximum(screened.std[rows] * std_factor, LEAST_STD_SHARE * usual_std))
        # Where the twin cannot say which reading is wrong, the screen's word stands.
        is_open = judged.is_suspect | (judged.figures[:, Figure.redundancy] == 0)
        clean[rows] = np.where(is_open[:, None] & np.isnan(screened.z[rows]), np.nan, judged.without_bad(z[rows]))
    return clean


def _first_fit(readings: Readings, network: Network | None, device: torch.device) -> Piecewise:
    with one_blas_thread() if len(readings.layout.nodes) < THREADED_NODES else nullcontext():
        return Piecewise(
            from_history(readings) if network is None else from_network(readings, network), readings.z, device
        )


def _corrections(network: Network, twin: SparseTwin) -> dict[str, list]:
    """Factors on each line's R and X and on each transformer's ratio, with the deviations of the lines'."""
    given, found, lines = network.branches, twin.problem.grid.branches, slice(len(network.lines))
    corrections: dict[str, list] = {"line": list(network.lines)}
    for name, part, std in zip("rx", (np.real, np.imag), twin.branch_stds.T, strict=False):
        before = np.where(part(given.z_pu[lines]) != 0, part(given.z_pu[lines]), np.inf)
        corrections[f"{name}_factor"] = (1 + part(found.z_pu[lines] - given.z_pu[lines]) / before).tolist()
        corrections[f"{name}_factor_std"] = np.abs(std[lines] / before).tolist()
    return corrections | {
        "ratio_factor": np.abs(found.turns[network.transformers] / given.turns[network.transformers]).round(12).tolist()
    }


@dataclass(frozen=True)
class States:
    """The estimates of those snapshots of a history that agree with the twin."""

    rows: np.ndarray
    x: torch.Tensor
    voltages: torch.Tensor
    distance: torch.Tensor


def estimated_states(twin: SparseTwin, z: np.ndarray, std: np.ndarray) -> States:
    """As the DipDNN's inputs and outputs. An input that is never read is as the others imply, as it will be in use."""
    solver, parts = Solver(twin.problem), []
    is_unread = (
        torch.tensor(np.append(np.isnan(z).all(axis=0), True))[twin.layout.input_columns] & ~twin.prior.is_source
    )
    for rows in row_chunks(len(z), len(twin.layout.nodes), CHUNK_CELLS):
        found = solver(z[rows], std[rows], in_float64=True)
        distance = torch.tensor(np.where(is_settled(found.figures), found.figures[:, Figure.distance], np.nan))
        x = twin.inputs_of(found.states)
        if is_unread.any():
            x = twin.fill(torch.tensor(z[rows]), torch.tensor(std[rows])).where(is_unread, x)
        parts.append((x, twin.voltages_of(found.states), distance))
    x, voltages, distance = (torch.cat(part) for part in zip(*parts, strict=True))
    is_solved = x.isfinite().all(dim=1) & distance.isfinite()
    return States(np.flatnonzero(is_solved), x[is_solved], voltages[is_solved], distance[is_solved])


def with_envelope(twin: SparseTwin, states: States, is_checked: torch.Tensor) -> SparseTwin:
    """The twin, knowing what its history covered."""
    envelope = Envelope.of(states.voltages, states.distance, is_checked)
    usual_range = (
        torch.stack([envelope.centre - envelope.reach, envelope.centre + envelope.reach]).unflatten(1, (2, -1)).mT
    )
    problem = replace(twin.problem, usual_range=usual_range.numpy().copy())
    return replace(twin, problem=problem, usual_distance=float(envelope.distance))
