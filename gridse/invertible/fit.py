"""The one training loop: Adam, with a decaying rate and early stopping."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from gridse.invertible.step import CapturedStep, Step
from gridse.progress import track

CHECKS, LEAST_STEPS_BETWEEN_CHECKS = 40, 10
PATIENCE_CHECKS = 12
WARM_UP_SHARE = 0.03


@dataclass
class Curve:
    """The losses at each check of a training run."""

    steps: list[int] = field(default_factory=list)
    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from a seed on the CPU, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def fit(
    model: nn.Module,
    loss: Callable[..., Tensor],
    data: Sequence[Tensor],
    validation_loss: Callable[[], Tensor],
    *,
    steps: int,
    rate: float,
    batch: int = 256,
    seed: int = 0,
    description: str = "Training",
    as_graph: bool = False,
    rate_shares: Mapping[nn.Module, float] | None = None,
) -> Curve:
    """Minimise `loss(*rows of data)`, and leave the model at its best validation loss, which may be its start.

    `rate_shares` names the parts of the model to train, each with its share of the rate.
    With `as_graph`, a step on CUDA is captured once and replayed, so `loss` must then never wait for the device.
    """
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randint(len(data[0]), (steps, batch), generator=generator).to(data[0].device)
    take_step = (CapturedStep if as_graph and rows.is_cuda else Step)(rate_shares or {model: 1.0}, loss, data)
    curve, every = Curve(), max(LEAST_STEPS_BETWEEN_CHECKS, steps // CHECKS)
    with torch.no_grad():
        best_loss, best_state, best_step = float(validation_loss()), copy.deepcopy(model.state_dict()), 0
    for step in track(range(1, steps + 1), description):
        batch_loss = take_step(rows[step - 1], rate * _rate_share(step / (steps + 1)))
        if step % every and step < steps:
            continue
        with torch.no_grad():
            checked = float(validation_loss())
        if not math.isfinite(checked):
            break
        curve.steps.append(step)
        curve.training.append(batch_loss.item())
        curve.validation.append(checked)
        if checked < best_loss:
            best_loss, best_state, best_step = checked, copy.deepcopy(model.state_dict()), step
        # At the full rate the loss is noisy, so patience only runs out in the second half.
        elif step - max(best_step, steps // 2) >= PATIENCE_CHECKS * every:
            break
    model.load_state_dict(best_state)
    return curve


def _rate_share(progress: float) -> float:
    return min(progress / WARM_UP_SHARE, 0.5 + 0.5 * math.cos(math.pi * progress))
