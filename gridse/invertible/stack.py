"""The DipDNN's arithmetic, apart from its parameters."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gridse.invertible.base import Passes, leaky, rounded


class Stack(NamedTuple):
    """Lower and upper triangular layers in turn, each followed by Leaky ReLUs. Every part has a row for each layer.

    A unit's kink has a position of its own. That is the paper's layer with its bias split in two, and it lets the
    kinks lie anywhere in the data while the layer is the identity.
    """

    weights: Tensor
    bias: Tensor
    kink: Tensor
    slope: Tensor
    rounding: Tensor | None
    """The width of each corner, or None if all are sharp."""

    def forward(self, x: Tensor) -> Tensor:
        """Through all layers."""
        for weight, bias, bend in zip(self.weights, self.bias, self._bends(), strict=True):
            x = _bent(functional.linear(x, weight, bias), *bend)
        return x

    def inverse(self, y: Tensor) -> Tensor:
        """By a triangular solve in each layer."""
        rows, layers = y.reshape(-1, y.shape[-1]), zip(self.weights, self.bias, self.unbent()._bends(), strict=True)
        for index, (weight, bias, bend) in reversed(list(enumerate(layers))):
            rows = undone(_bent(rows, *bend) - bias, weight, index)
        return rows.reshape(y.shape)

    def passes(self, x: Tensor | None, y: Tensor | None, *, penalised: bool) -> Passes:
        """Either direction or both, and the paper's penalty on the inverse weights."""
        penalty = self.inverse_weights().square().sum(dim=-1).mean() if penalised else 0.0
        return Passes(None if x is None else self.forward(x), None if y is None else self.inverse(y), penalty)

    def with_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The forward pass and its log-determinant: the logs of all diagonals, and of the slopes that a row meets."""
        log_det = self.weights.diagonal(dim1=1, dim2=2).log().sum()
        for weight, bias, bend in zip(self.weights, self.bias, self._bends(), strict=True):
            x = functional.linear(x, weight, bias)
            x, log_det = _bent(x, *bend), log_det + slope_at(x, *bend).log().sum(dim=-1)
        return x, log_det

    def inverse_weights(self) -> Tensor:
        """The inverse of each triangular matrix."""
        identity = torch.eye(self.weights.shape[-1], dtype=self.weights.dtype, device=self.weights.device)
        lower = torch.linalg.solve_triangular(self.weights[0::2], identity, upper=False)
        upper = torch.linalg.solve_triangular(self.weights[1::2], identity, upper=True)
        return torch.stack([lower, upper], dim=1).flatten(0, 1)

    def unbent(self) -> "Stack":
        """With the inverse of each activation in its place."""
        rounding = None if self.rounding is None else self.rounding * self.slope.sqrt()
        return self._replace(slope=1 / self.slope, rounding=rounding)

    def block(self, index: int) -> "Stack":
        """One pair of layers."""
        parts = {name: part for name, part in self._asdict().items() if part is not None}
        return self._replace(**{name: part[2 * index : 2 * index + 2] for name, part in parts.items()})

    def _bends(self) -> list[tuple[Tensor, Tensor, Tensor | None]]:
        rounding = [None] * len(self.kink) if self.rounding is None else self.rounding
        return list(zip(self.kink, self.slope, rounding, strict=True))


def undone(rows: Tensor, weight: Tensor, layer: int) -> Tensor:
    """The rows that a layer's matrix maps to these."""
    return torch.linalg.solve_triangular(weight.T, rows, upper=layer % 2 == 0, left=False)


def slope_at(values: Tensor, kink: Tensor, slope: Tensor, rounding: Tensor | None) -> Tensor:
    """The activation's derivative."""
    if rounding is None:
        return torch.where(values < kink, slope, 1.0)
    return (1 + slope + (1 - slope) * (values - kink) / torch.hypot(values - kink, rounding)) / 2


def _bent(values: Tensor, kink: Tensor, slope: Tensor, rounding: Tensor | None) -> Tensor:
    return leaky(values, kink, slope) if rounding is None else rounded(values, kink, slope, rounding)
