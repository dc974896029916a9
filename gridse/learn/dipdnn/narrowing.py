"""Train a narrow DipDNN: find the few directions in which its fixed map is not enough, and bend those."""

import copy
import warnings
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from gridse.invertible import Curve, DipDNN, DivergenceWarning, fit
from gridse.invertible.affine import correct, precondition
from gridse.invertible.narrow import NarrowDipDNN
from gridse.invertible.sparse_map import SparseMap
from gridse.invertible.tied import in_training
from gridse.learn.dipdnn.teaching import Examples
from gridse.learn.settings import USUAL_STEPS, Settings

# Snapshots of the history, and as many lessons, that choose the directions.
SAMPLE = 1000
# What a lesson counts for in a direction where the twin is known to be wrong.
UNTAUGHT_WEIGHT = 0.05
BATCH = 512
# Of the fixed map's error on validation data. The lessons may cost a DipDNN a little there.
MOST_OVER_LINEAR = 1.5


class Trained(NamedTuple):
    """A DipDNN, and how its training went."""

    dipdnn: NarrowDipDNN
    curve: Curve
    is_rejected: bool
    """Whether validation rejected its layers, so that it is only its linear map."""


def train_dipdnn(
    fixed: SparseMap,
    history: Examples,
    validation: Examples,
    lessons: Iterable[Examples],
    *,
    columns: Tensor,
    untaught: Tensor,
    settings: Settings,
    device: torch.device,
) -> Trained:
    """`fixed` maps a change of the inputs to one of all voltages, and `columns` are the DipDNN's among those.

    `untaught` spans the directions of the voltages in which the lessons count for little.
    """
    lessons = iter(lessons)
    first = next(lessons, history.rows(slice(0)))
    sample = history.rows(slice(None, None, 1 + len(history.x) // SAMPLE)), first.rows(slice(SAMPLE))
    width = min(settings.width, len(columns))
    ends = _ends(fixed, *sample, columns, width)
    onto = torch.zeros_like(ends["out"].T).index_copy_(0, columns, ends["out"][:, columns].T)

    def narrowed(examples: Examples) -> Tensor:
        """The coordinates of the voltages, and of the fixed map's."""
        return torch.stack([(examples.voltages - ends["offset"]) @ onto, (examples.x - ends["centre"]) @ ends["into"]])

    pairs = torch.cat([narrowed(part) for part in chain([history, first], lessons)], dim=1)
    free = torch.linalg.qr(onto.T @ untaught.T)[0]
    core = DipDNN(width, blocks=settings.blocks, slope=settings.slope).double()
    true, linear = checked = narrowed(validation)
    with warnings.catch_warnings(action="ignore", category=DivergenceWarning):  # the model's summary tells of it
        curve = _train_core(core, pairs, len(history.x), checked, free, len(columns) / 2, settings, device)
    with torch.no_grad():
        is_rejected = not (core.inverse(linear) - true).norm() <= MOST_OVER_LINEAR * (linear - true).norm()
    # A new one is the identity.
    core = DipDNN(width, blocks=settings.blocks).double() if is_rejected else core
    return Trained(NarrowDipDNN.of(fixed, core, columns=columns, **ends), curve, is_rejected)


def _ends(fixed: SparseMap, history: Examples, lessons: Examples, columns: Tensor, width: int) -> dict[str, Tensor]:
    """The directions must hold what the fixed map misses, and also the changes of voltage that cause it."""
    centre = history.x.mean(dim=0)
    linear = fixed(torch.cat([history.x, lessons.x]) - centre)
    misses = torch.cat([history.voltages, lessons.voltages]) - linear
    offset = misses[: len(history.x)].mean(dim=0)
    misses -= offset
    # The farthest lessons would outweigh the whole history.
    lengths = misses.norm(dim=1, keepdim=True) + 1e-15
    weights = (lengths + lengths.median()).rsqrt()
    misses, linear = misses * weights, linear[:, columns] * weights
    # A miss is about quadratic, so a direction that is left out costs about its share of the whole change.
    linear *= misses.norm() / (linear.norm() + 1e-30)
    spare = 1e-12 * (misses.norm() + 1e-9) * torch.randn(width, len(columns), dtype=misses.dtype)
    rows = torch.cat([misses[:, columns], linear, spare])
    directions = torch.svd_lowrank(rows, min(2 * width, *rows.shape), niter=3)[2][:, :width]

    # The other voltages' misses follow these by regression.
    known = misses[:, columns] @ directions
    gram = known.T @ known
    gram += (1e-9 * gram.diagonal().mean() + 1e-30) * torch.eye(width, dtype=gram.dtype)
    out = torch.linalg.solve(gram, known.T @ misses)
    out[:, columns] = directions.T
    into = torch.func.vjp(lambda x: fixed(x)[:, columns], centre.expand(width, -1))[1](directions.T)[0].T
    return {"centre": centre, "into": into, "out": out, "offset": offset}


def _train_core(
    core: DipDNN,
    pairs: Tensor,
    seen: int,
    validation: Tensor,
    free: Tensor,
    phasors: float,
    settings: Settings,
    device: torch.device,
) -> Curve:
    """On the error of the inverse, in pu. The first `seen` pairs are the history's."""
    true, linear = pairs
    identity, centred = torch.eye(core.features, dtype=true.dtype), pairs[:, :seen] - pairs[:, :seen].mean(1, True)
    scale = linear.std(dim=0).clamp_min(1e-12)
    gram = (centred[1] / scale).T @ (centred[1] / scale) + 1e-4 * seen * identity
    slope = identity + torch.linalg.solve(gram, (centred[1] / scale).T @ (centred[0] - centred[1])) / scale[:, None]
    precondition(core.x_end, core.y_end, slope, true, linear, floor=1e-8)

    def on_device(*parts: Tensor) -> list[Tensor]:
        return [part.to(device, torch.float32) for part in parts]

    # The ends are applied once, in float64.
    doubt = (1 - UNTAUGHT_WEIGHT) * (torch.arange(len(true)) >= seen)[:, None]
    data = on_device(core.x_end(true), core.y_end(linear), doubt)
    checked = on_device(core.x_end(validation[0]), core.y_end(validation[1]))
    to_pu, projection = on_device(core.x_end.inverse_matrix, free @ free.T)
    start_pu, penalty = ((data[0] - data[1]) @ to_pu).norm(dim=1).mean() + 1e-12, settings.penalty or 0.0

    def loss(x: Tensor, y: Tensor, doubt: Tensor) -> Tensor:
        _, back, size = layers.passes(None, y, penalised=penalty > 0)
        assert back is not None
        error_pu = (back - x) @ to_pu
        error_pu = error_pu - doubt * (error_pu @ projection) if free.numel() else error_pu
        # Lengths, not squares, or the farthest lessons would outweigh the whole history.
        return error_pu.norm(dim=1).mean() / start_pu + penalty * size

    def validation_error_pu() -> Tensor:
        return ((layers.inverse(checked[1]) - checked[0]) @ to_pu).square().sum(dim=1).mean().div(phasors).sqrt()

    trained = copy.deepcopy(core).to(device)
    with in_training(trained, tied=True) as (layers, shares):
        curve = fit(
            layers,
            loss,
            data,
            validation_error_pu,
            rate_shares=shares,
            as_graph=True,
            description="Training the DipDNN",
            steps=settings.steps or USUAL_STEPS,
            rate=settings.rate,
            batch=BATCH,
            seed=settings.seed,
        )
    core.load_state_dict(trained.state_dict())
    with torch.no_grad():
        # Errors in the untaught directions are mostly chance, which a closed-form fit would only memorise.
        estimated = core.inverse(linear)
        correct(core.x_end, estimated, (estimated - true) @ (identity - free @ free.T))
    return curve
