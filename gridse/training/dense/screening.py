"""Screen a history with the prior of its inputs, before there is a twin to test it with."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gridse.estimation.dense.prior import Prior, fit_prior
from gridse.estimation.tensors import Readings
from gridse.training.screening import wild

WILD_SIGMAS = 7.0
SCREEN_ROUNDS = 2


def screened(history: Readings, sources: int) -> Readings:
    """The history less its wild readings, good or bad: one gross error harms a fit more than many gaps."""
    x = history.x.masked_fill(wild(history.x, torch.arange(history.x.shape[1]) >= sources), math.nan)
    for _ in range(SCREEN_ROUNDS):
        x = x.masked_fill(_odd(fit_prior(x, sources), x), math.nan)
    return replace(history, x=x, y=history.y.masked_fill(wild(history.y, torch.tensor(True)), math.nan))


def _odd(prior: Prior, x: Tensor) -> Tensor:
    """Far from where the snapshot's other inputs put it."""
    filled, _ = prior.impute(x, torch.zeros_like(x))
    pull = (filled - prior.mean) @ prior.precision
    oddness = pull.square() / prior.precision.diagonal()
    others = ((filled - prior.mean) * pull).sum(dim=1, keepdim=True) - oddness
    return oddness > WILD_SIGMAS**2 * prior.widening(others, prior.is_read.sum() - 1).clamp_min(1)
