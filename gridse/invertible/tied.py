"""Tied training of a DipDNN.

In a plain step, every weight and slope also moves the network's linear part, which was already right and is far larger
than what is left to learn. Here the map at the y end follows the layers and undoes that, so a step only bends.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from gridse.invertible.affine import Affine
from gridse.invertible.base import Layers, Network, Passes, rounded
from gridse.invertible.dipdnn import TriangularLayers
from gridse.invertible.stack import Stack, slope_at, undone
from gridse.invertible.step import Shares

# Shares of the rate, chosen on the grid experiment. A slope or the end moves the output directly, and the others only
# in proportion to a bend.
SLOPE_SHARE, END_SHARE = 0.2, 0.1


class Tied(Layers):
    """Triangular layers, then the inverse of their linear part, then a learned affine map. It starts as they are."""

    levels: Tensor

    def __init__(self, layers: TriangularLayers) -> None:
        super().__init__()
        self.layers = layers
        with torch.no_grad():
            stack, output = layers.stack(), torch.zeros_like(layers.bias[0])
            levels = stack.bias.clone()
            for layer, weight in enumerate(stack.weights):
                levels[layer] += weight @ output
                output = _usual(stack, levels)[0][layer]
            self.register_buffer("levels", levels)  # what each unit gets at the data's centre, which is held
            identity = torch.eye(len(output), dtype=output.dtype, device=output.device)
            self.matrix = nn.Parameter(_linear_inverse(identity, stack.weights, _usual(stack, levels)[1]).contiguous())
            self.shift = nn.Parameter(-output @ self.matrix)

    def shares(self) -> Shares:
        """The parameters that train. Biases and diagonals would only repeat the others."""
        layers = self.layers
        shares = {layers.off_diagonal: 1.0, layers.kink: 1.0, layers.log_rounding: 1.0, layers.log_slope: SLOPE_SHARE}
        shares |= {self.shift: END_SHARE, self.matrix: END_SHARE / math.sqrt(len(self.shift))}
        return {parameter: share for parameter, share in shares.items() if parameter is not None}

    def inverse(self, y: Tensor) -> Tensor:
        found = self.passes(None, y, penalised=False).inverse
        assert found is not None
        return found

    def passes(self, x: Tensor | None, y: Tensor | None, *, penalised: bool) -> Passes:
        stack, slopes, output = self._held()
        factors = self.layers.dropout.draw(stack.weights)
        acting = stack if factors is None else stack._replace(weights=self.layers.weights(factors))
        if y is not None:
            y = _linear(torch.addmm(self.shift, y, self.matrix), stack.weights, slopes) + output
        passes = acting.passes(x, y, penalised=penalised)
        if passes.forward is None:
            return passes
        there = _linear_inverse(passes.forward - output, stack.weights, slopes) - self.shift
        # This solve never waits for a GPU to report, so a step can be captured.
        return passes._replace(forward=torch.linalg.solve_ex(self.matrix, there, left=False).result)

    @torch.no_grad()
    def fold_into(self, end: Affine) -> None:
        """Leave a stock network that is the same function."""
        stack, slopes, output = self._held()
        self.layers.bias.copy_(stack.bias)
        change = _linear(self.matrix, stack.weights, slopes).to(end.matrix)
        shift = (_linear(self.shift, stack.weights, slopes) + output).to(end.matrix)
        end.matrix, end.inverse_matrix = end.matrix @ change, torch.linalg.inv(change) @ end.inverse_matrix
        end.centre = end.centre - shift @ end.inverse_matrix

    def _held(self) -> tuple[Stack, Tensor, Tensor]:
        """The layers with the biases that hold the levels, their usual slopes, and their output at the centre."""
        stack = self.layers.stack()
        outputs, slopes = _usual(stack, self.levels)
        passed_on = (stack.weights[1:] @ outputs[:-1, :, None])[..., 0]
        return stack._replace(bias=self.levels - nn.functional.pad(passed_on, (0, 0, 1, 0))), slopes, outputs[-1]


@contextmanager
def in_training(model: Network, *, tied: bool) -> Iterator[tuple[Layers, Shares | None]]:
    """The layers to train between a float64 network's ends, in float32, and their parts' shares of the rate."""
    tie = Tied(model.layers) if tied and isinstance(model.layers, TriangularLayers) else None
    layers = (tie or model.layers).float()
    try:
        yield layers, tie.shares() if tie else None
    finally:
        layers.double().zero_grad()
        if tie:
            tie.fold_into(model.y_end)


def _usual(stack: Stack, levels: Tensor) -> tuple[Tensor, Tensor]:
    """About the mean output and slope of each unit, over data that spreads by one about its level."""
    blurred = torch.ones_like(levels) if stack.rounding is None else (1 + stack.rounding.square()).sqrt()
    return rounded(levels, stack.kink, stack.slope, blurred), slope_at(levels, stack.kink, stack.slope, blurred)


def _linear(rows: Tensor, weights: Tensor, slopes: Tensor) -> Tensor:
    for weight in weights * slopes[:, :, None]:
        rows = nn.functional.linear(rows, weight)
    return rows


def _linear_inverse(rows: Tensor, weights: Tensor, slopes: Tensor) -> Tensor:
    for layer, weight in reversed(list(enumerate(weights * slopes[:, :, None]))):
        rows = undone(rows, weight, layer)
    return rows
