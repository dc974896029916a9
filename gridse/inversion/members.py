"""Several networks of one shape, run as one batch."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "celu": functional.celu,
    "leaky_relu": functional.leaky_relu,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "hardswish": functional.hardswish,
}


class Members(nn.Module):
    """One MLP for each of the activations. Neighbours with the same one share its call."""

    def __init__(self, widths: Sequence[int], activations: Sequence[str]) -> None:
        super().__init__()
        if unknown := set(activations) - set(ACTIVATIONS):
            raise ValueError(f"unknown activation {', '.join(sorted(unknown))}; there are {', '.join(ACTIVATIONS)}")
        if not activations or min(widths) < 1:
            raise ValueError("there must be at least one member, and every layer needs a unit")
        self.activations, self.weights, self.biases = list(activations), nn.ParameterList(), nn.ParameterList()
        self._groups = [(name, len(list(group))) for name, group in itertools.groupby(activations)]
        for before, after in itertools.pairwise(widths):
            self.weights.append((2 * torch.rand(len(activations), before, after) - 1) / math.sqrt(before))
            self.biases.append((2 * torch.rand(len(activations), 1, after) - 1) / math.sqrt(before))

    def forward(self, x: Tensor) -> Tensor:
        """From (rows, inputs) to (members, rows, outputs)."""
        values = x.expand(len(self.activations), -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, self._activated(values) if layer else values, weight)
        return values

    def _activated(self, values: Tensor) -> Tensor:
        if len(self._groups) == 1:
            return ACTIVATIONS[self._groups[0][0]](values)
        parts = values.split([count for _, count in self._groups])
        return torch.cat([ACTIVATIONS[name](part) for (name, _), part in zip(self._groups, parts, strict=True)])
