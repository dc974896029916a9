"""The last steps of training: from a fitted twin to a whole model."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from gridse.estimation.envelope import Envelope
from gridse.estimation.learned import Learned
from gridse.estimation.twin import Twin
from gridse.learn.audited import Audited
from gridse.learn.dipdnn.hybrid import Guesses
from gridse.learn.dipdnn.teaching import Examples
from gridse.learn.dipdnn.weighing import teach, twin_weight
from gridse.learn.habits import fit_habits
from gridse.learn.settings import Settings
from gridse.learn.twin import CHUNK_CELLS
from gridse.model.problem import Figure
from gridse.model.tensors import row_chunks
from gridse.progress import log
from gridse.solve.solver import Solver, is_settled
from gridse.tables.weeks import DAY, Span, usual_step, validation_rows


def with_dipdnn(
    audited: Audited, span: Span, timezone: str | None, settings: Settings, device: torch.device
) -> Learned:
    """Teach the DipDNN, weigh it against the twin, and note what the history covered."""
    fitted, times = audited.fitted, audited.timestamps
    layout, z, checks = fitted.twin.layout, fitted.z, validation_rows(times)
    std = fitted.std * fitted.std_factors
    states = estimated_states(fitted.twin, z, std)
    is_checked = torch.tensor(checks[states.rows])

    log.info("Training the DipDNN on %s", device.type)
    seen, validation = (Examples(states.x[rows], states.voltages[rows]) for rows in (~is_checked, is_checked))
    guesses = Guesses.of(fitted.twin, z)
    taught = teach(layout, fitted.twin, seen, validation, guesses.effects, settings, device)
    days = len(times) * usual_step(times) / DAY
    twin = with_envelope(guesses.hybrid(taught.dipdnn, taught.trust, z, std), states, is_checked, days)

    values, stds = (torch.tensor(part[states.rows[is_checked]]) for part in (z, fitted.std))
    read = layout.split(values, stds, twin.frame_rad)
    as_read = read.y[:, : validation.voltages.shape[1]]
    examples = Examples(read.x, torch.where(as_read.isnan(), validation.voltages, as_read))
    notes = fitted.notes | {"settings": asdict(settings), "snapshots": len(z), "curve": asdict(taught.curve)}
    notes["interval_s"] = usual_step(times).total_seconds()
    notes |= {"dipdnn_failure": taught.failure} if taught.failure else {}
    weight = twin_weight(layout, twin, taught.dipdnn, examples)
    habits = fit_habits(twin.problem, z, std, times, timezone)
    return Learned(layout, twin, taught.dipdnn, weight, span, notes, habits, tuple(audited.faults))


@dataclass(frozen=True)
class States:
    """The estimates of those snapshots of a history that agree with the twin."""

    rows: np.ndarray
    x: torch.Tensor
    voltages: torch.Tensor
    distance: torch.Tensor


def estimated_states(twin: Twin, z: np.ndarray, std: np.ndarray) -> States:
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
    is_solved = x.isfinite().all(dim=1) & voltages.isfinite().all(dim=1) & distance.isfinite()
    return States(np.flatnonzero(is_solved), x[is_solved], voltages[is_solved], distance[is_solved])


def with_envelope(twin: Twin, states: States, is_checked: torch.Tensor, days: float) -> Twin:
    """The twin, knowing what its history covered."""
    envelope = Envelope.of(states.voltages, states.distance, is_checked, days)
    usual_range = (
        torch.stack([envelope.centre - envelope.reach, envelope.centre + envelope.reach]).unflatten(1, (2, -1)).mT
    )
    problem = replace(twin.problem, usual_range=usual_range.numpy().copy())
    return replace(twin, problem=problem, usual_distance=float(envelope.distance))
