"""What can be said of a history's readings before there is a model."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gridse.estimation.prior import Prior, fit_prior
from gridse.estimation.tensors import Readings

WILD_SIGMAS = 7.0
SCREEN_ROUNDS = 2
NOISY_BELOW = 50.0


def screened(history: Readings, sources: int) -> Readings:
    """The history less its wild readings, good or bad: one gross error harms a fit more than many gaps."""
    x = history.x.masked_fill(wild(history.x, torch.arange(history.x.shape[1]) >= sources), math.nan)
    for _ in range(SCREEN_ROUNDS):
        x = x.masked_fill(_odd(fit_prior(x, sources), x), math.nan)
    return replace(history, x=x, y=history.y.masked_fill(wild(history.y, torch.tensor(True)), math.nan))


def wild(values: Tensor, is_skewed: Tensor) -> Tensor:
    """Far beyond the column's central range."""
    if not values.shape[1]:
        return values.isnan()
    low, high = values[:: 1 + len(values) // 4000].nanquantile(values.new_tensor([0.03, 0.97]), dim=0)
    room = torch.where(is_skewed, 3, 1) * (high - low) + 1e-3 * high.abs()
    return (values < low - room) | (values > high + room)


def _odd(prior: Prior, x: Tensor) -> Tensor:
    """Far from where the snapshot's other inputs put it."""
    filled, _ = prior.impute(x, torch.zeros_like(x))
    pull = (filled - prior.mean) @ prior.precision
    oddness = pull.square() / prior.precision.diagonal()
    others = ((filled - prior.mean) * pull).sum(dim=1, keepdim=True) - oddness
    return oddness > WILD_SIGMAS**2 * prior.widening(others, prior.is_read.sum() - 1).clamp_min(1)


def explored(x: Tensor, noise_variance: Tensor, sources: int) -> Tensor:
    """The inputs less their variation in directions where it is mostly meter noise.

    Noise moves no voltage, so a fit would confidently find no impedance there. Without it, the prior stays in charge.
    """
    std = noise_variance[sources:].sqrt().clamp_min(1e-12)
    scaled = (x - x.mean(dim=0))[:, sources:] / std
    values, vectors = torch.linalg.eigh(scaled.T @ scaled / len(x))
    edge = 1.2 * (1 + math.sqrt(len(std) / len(x))) ** 2
    noise_share = torch.where(values < edge, 1.0, 1 / values) * (values < NOISY_BELOW)
    return torch.cat([x[:, :sources], x[:, sources:] - (scaled @ vectors * noise_share) @ vectors.T * std], dim=1)
