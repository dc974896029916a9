"""The one training loop: Adam, with a decaying rate and early stopping."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from gridse.invertible.divergence import DivergenceError, DivergenceWarning
from gridse.invertible.modules import has_finite_weights, in_mode
from gridse.invertible.step import CapturedStep, Shares, Step
from gridse.progress import track

CHECKS, LEAST_STEPS_BETWEEN_CHECKS = 40, 10
PATIENCE_CHECKS = 12
WARM_UP_SHARE = 0.03
# A finite loss has diverged if it ends this many times above its start, or above that of a useless model. Both are
# round numbers beyond Adam's noise. The first is wide because a start may be almost exact.
MOST_OVER_START, MOST_OVER_USELESS = 1e4, 10.0


@dataclass
class Curve:
    """The losses at each check of a training run."""

    steps: list[int] = field(default_factory=list)
    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.diverged = False  # not a field, since the estimator's files store the fields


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
    rate_shares: Shares | None = None,
    useless_loss: float | None = None,
) -> Curve:
    """Minimise `loss(*rows of data)`, and leave the model at its best validation loss, which may be its start.

    `rate_shares` names the parts of the model to train, each with its share of the rate.
    With `as_graph`, a step on CUDA is captured once and replayed, so `loss` must then never wait for the device.
    Steps run in training mode and checks in evaluation mode. A run that diverges gives a `DivergenceWarning`;
    `useless_loss`, the loss of predicting the mean, sharpens that judgement.
    """
    if not has_finite_weights(model):
        raise DivergenceError("the model's weights are not finite before the first step; build or load it again")
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randint(len(data[0]), (steps, batch), generator=generator).to(data[0].device)
    take_step = (CapturedStep if as_graph and rows.is_cuda else Step)(rate_shares or {model: 1.0}, loss, data)
    curve, every = Curve(), max(LEAST_STEPS_BETWEEN_CHECKS, steps // CHECKS)

    def check() -> float:
        with torch.no_grad(), in_mode(model, training=False):
            return float(validation_loss()) if has_finite_weights(model) else math.nan

    start = checked = check()
    best_loss, best_state, best_step = math.inf if math.isnan(start) else start, copy.deepcopy(model.state_dict()), 0
    try:
        with in_mode(model, training=True):
            for step in track(range(1, steps + 1), description):
                batch_loss = take_step(rows[step - 1], rate * _rate_share(step / (steps + 1)))
                if step % every and step < steps:
                    continue
                if not math.isfinite(checked := check()):
                    break
                curve.steps.append(step)
                curve.training.append(batch_loss.item())
                curve.validation.append(checked)
                if checked < best_loss:
                    best_loss, best_state, best_step = checked, copy.deepcopy(model.state_dict()), step
                # At the full rate the loss is noisy, so patience only runs out in the second half.
                elif step - max(best_step, steps // 2) >= PATIENCE_CHECKS * every:
                    break
    finally:
        model.load_state_dict(best_state)
    curve.diverged = _has_diverged(start, checked, useless_loss)
    if curve.diverged:
        kept = f"its best state, of step {best_step}" if best_step else "its start"
        advice = f"Try a rate below {rate:g}" if math.isfinite(start) else "Check the data and the loss"
        went = f"the validation loss went from {start:.3g} to {checked:.3g}"
        warnings.warn(f"{description} diverged: {went}. The model is back at {kept}. {advice}.", DivergenceWarning, 2)
    return curve


def _has_diverged(start: float, end: float, useless: float | None) -> bool:
    ceiling = MOST_OVER_START * abs(start) if useless is None else MOST_OVER_USELESS * max(start, useless)
    return not math.isfinite(end) or 0 < ceiling < end


def _rate_share(progress: float) -> float:
    return min(progress / WARM_UP_SHARE, 0.5 + 0.5 * math.cos(math.pi * progress))
