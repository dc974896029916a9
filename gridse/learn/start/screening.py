"""What can be said of a history's readings before there is a model."""

import math

import torch
from torch import Tensor

NOISY_BELOW = 50.0


def wild(values: Tensor, is_skewed: Tensor) -> Tensor:
    """Far beyond the column's central range."""
    if not values.shape[1]:
        return values.isnan()
    low, high = values[:: 1 + len(values) // 4000].nanquantile(values.new_tensor([0.03, 0.97]), dim=0)
    room = torch.where(is_skewed, 3, 1) * (high - low) + 1e-3 * high.abs()
    return (values < low - room) | (values > high + room)


def explored(x: Tensor, noise_variance: Tensor, sources: int) -> Tensor:
    """The inputs less their variation in directions where it is mostly meter noise.

    Noise moves no voltage, so a fit would confidently find no impedance there. Without it, the prior stays in charge.
    """
    std = noise_variance[sources:].sqrt().clamp_min(1e-12)
    scaled = (x - x.mean(dim=0))[:, sources:] / std
    tall = scaled if len(x) > len(std) else scaled.T  # either way gives the same, and this one is the smaller
    values, vectors = torch.linalg.eigh(tall.T @ tall / len(x))
    edge = 1.2 * (1 + math.sqrt(len(std) / len(x))) ** 2
    noise_share = torch.where(values < edge, 1.0, 1 / values) * (values < NOISY_BELOW)
    vectors, noise_share = vectors[:, noise_share > 0], noise_share[noise_share > 0]
    noise = (tall @ vectors * noise_share) @ vectors.T
    return torch.cat([x[:, :sources], x[:, sources:] - (noise if tall is scaled else noise.T) * std], dim=1)
