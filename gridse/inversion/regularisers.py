"""Costs that a design can be given, by those who know what a good one looks like."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gridse.inversion.arrays import Regulariser


def boundary(low: Any, high: Any, weight: float = 1.0) -> Regulariser:
    """How far a design lies outside a box, on average over its inputs."""

    def cost(x: Tensor) -> Tensor:
        lowest, highest = (torch.as_tensor(end).to(x) for end in (low, high))
        return weight * (torch.relu(lowest - x) + torch.relu(x - highest)).mean(dim=-1)

    return cost


def ink(weight: float, inks: Sequence[int] | None = None) -> Regulariser:
    """The mean size of these inputs, or of all."""
    return lambda x: weight * x[..., slice(None) if inks is None else list(inks)].abs().mean(dim=-1)


def smoothness(weight: float, chains: int = 1) -> Regulariser:
    """The squared half second differences along each of some chains of inputs, which are equally long."""
    return lambda x: weight * (x.unflatten(-1, (chains, -1)).diff(n=2) / 2).square().sum(dim=(-2, -1))
