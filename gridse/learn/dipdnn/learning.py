"""The last steps of training: from a fitted twin to a whole model."""

from dataclasses import asdict, dataclass

import numpy as np
import torch

from gridse.estimation.learned import Learned
from gridse.learn.audited import Audited
from gridse.learn.dipdnn.envelope import with_envelope
from gridse.learn.dipdnn.hybrid import Guesses
from gridse.learn.dipdnn.teaching import Examples
from gridse.learn.dipdnn.weighing import teach, twin_weight
from gridse.learn.habits import fit_habits
from gridse.learn.settings import Settings
from gridse.learn.twin import CHUNK_CELLS, Fitted
from gridse.model.arrays import row_chunks
from gridse.model.problem import Figure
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
    states = estimated_states(fitted)
    is_checked = checks[states.rows]

    log.info("Training the DipDNN on %s", device.type)
    seen, validation = (Examples.of(states.x[rows], states.voltages[rows]) for rows in (~is_checked, is_checked))
    guesses = Guesses.of(fitted.twin, z)
    taught = teach(layout, fitted.twin, seen, validation, guesses.effects, settings, device)
    days = len(times) * usual_step(times) / DAY
    twin = guesses.hybrid(taught.dipdnn, taught.trust, z, std, fitted.std)
    twin = with_envelope(twin, states.voltages, states.distance, is_checked, days)

    x, as_read = layout.split(z[states.rows[is_checked]], twin.frame_rad)
    notes = fitted.notes | {"settings": asdict(settings), "snapshots": len(z), "curve": asdict(taught.curve)}
    notes["interval_s"] = usual_step(times).total_seconds()
    notes |= {"dipdnn_failure": taught.failure} if taught.failure else {}
    weight = twin_weight(twin, settings.slope, x, np.where(np.isnan(as_read), states.voltages[is_checked], as_read))
    habits = fit_habits(twin.problem, z, std, times, timezone)
    return Learned(layout, twin, weight, span, notes, habits, tuple(audited.faults), fitted.switching, audited.earlier)


@dataclass(frozen=True)
class States:
    """The estimates of those snapshots of a history that agree with the twin."""

    rows: np.ndarray
    x: np.ndarray
    voltages: np.ndarray
    distance: np.ndarray


def estimated_states(fitted: Fitted) -> States:
    """As the DipDNN's inputs and outputs.

    An input that is never read is as the others imply at their stated deviations, since so it will be in use.
    """
    twin, z, std = fitted.twin, fitted.z, fitted.std * fitted.std_factors
    solver, parts = Solver(twin.problem), []
    is_unread = np.append(np.isnan(z).all(axis=0), True)[twin.layout.input_columns] & ~twin.prior.is_source
    for rows in row_chunks(len(z), len(twin.layout.nodes), CHUNK_CELLS):
        found = solver(z[rows], std[rows], in_float64=True)
        distance = np.where(is_settled(found.figures), found.figures[:, Figure.distance], np.nan)
        x = twin.inputs_of(found.states)
        if is_unread.any():
            x = np.where(is_unread, twin.fill(z[rows], fitted.std[rows]), x)
        parts.append((x, twin.voltages_of(found.states), distance))
    x, voltages, distance = (np.concatenate(part) for part in zip(*parts, strict=True))
    is_solved = np.isfinite(x).all(axis=1) & np.isfinite(voltages).all(axis=1) & np.isfinite(distance)
    return States(np.flatnonzero(is_solved), x[is_solved], voltages[is_solved], distance[is_solved])
