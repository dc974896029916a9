"""The DipDNN of "DipDNN: Decomposed Invertible Pathway Deep Neural Networks"."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridse.invertible.affine import Affine

MAX_LOG_SCALE = 3.0


class TriangularLayers(nn.Module):
    """Lower and upper triangular layers in turn, with Leaky ReLUs. With learned slopes they start as the identity.

    A unit's kink has a position of its own. That is the paper's layer with its bias split in two, and it lets the
    kinks lie anywhere in the data while the layer is the identity.
    """

    mask: Tensor

    def __init__(self, features: int, blocks: int, slope: float | None) -> None:
        super().__init__()
        layers = 2 * blocks
        below = torch.ones(features, features, dtype=torch.bool).tril(-1)
        self.register_buffer("mask", torch.stack([below, below.T] * blocks), persistent=False)
        self.off_diagonal = nn.Parameter(torch.zeros(layers, features, features))
        self.log_diagonal = nn.Parameter(torch.zeros(layers, features))
        self.bias = nn.Parameter(torch.zeros(layers, features))
        self.kink = nn.Parameter(torch.randn(layers, features))
        start = 0.0 if slope is None else MAX_LOG_SCALE * math.atanh(math.log(slope) / MAX_LOG_SCALE)
        self.log_slope = nn.Parameter(torch.full((layers, features), start), requires_grad=slope is None)

    def weights(self) -> Tensor:
        """The triangular matrices, shape (layers, features, features)."""
        # Scaled by the width, so that one learning rate suits every width.
        off_diagonal = self.off_diagonal * self.mask / math.sqrt(self.mask.shape[-1])
        return off_diagonal + torch.diag_embed(_positive(self.log_diagonal))

    def inverse_weights(self, weights: Tensor) -> Tensor:
        """The inverse of each triangular matrix."""
        identity = torch.eye(weights.shape[-1], dtype=weights.dtype, device=weights.device)
        lower = torch.linalg.solve_triangular(weights[0::2], identity, upper=False)
        upper = torch.linalg.solve_triangular(weights[1::2], identity, upper=True)
        return torch.stack([lower, upper], dim=1).flatten(0, 1)

    def slopes(self) -> Tensor:
        """Each unit's slope below its kink."""
        return _positive(self.log_slope)

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        weights = self.weights() if weights is None else weights
        for weight, bias, kink, slope in zip(weights, self.bias, self.kink, self.slopes(), strict=True):
            x = _leaky(functional.linear(x, weight, bias), kink, slope)
        return x

    def inverse(self, y: Tensor, inverse_weights: Tensor | None = None) -> Tensor:
        inverses = self.inverse_weights(self.weights()) if inverse_weights is None else inverse_weights
        for weight, bias, kink, slope in reversed(
            list(zip(inverses, self.bias, self.kink, self.slopes(), strict=True))
        ):
            y = functional.linear(_leaky(y, kink, 1 / slope) - bias, weight)
        return y


class DipDNN(nn.Module):
    """An invertible network with a closed-form inverse, between two fixed affine maps.

    `slope` fixes the Leaky ReLU's slope, as in the paper; by default each unit learns its own. Inputs narrower than
    `features` are padded with zeros, and the result is always `features` wide.

    >>> net = DipDNN(3, slope=0.5).double()
    >>> x = torch.randn(5, 3, dtype=torch.float64)
    >>> torch.allclose(net.inverse(net(x)), x)
    True
    """

    def __init__(self, features: int, *, blocks: int = 3, slope: float | None = None) -> None:
        super().__init__()
        if features < 1 or blocks < 1:
            raise ValueError(f"features and blocks must be at least 1, not {features} and {blocks}")
        if slope is not None and not math.exp(-MAX_LOG_SCALE) < slope < math.exp(MAX_LOG_SCALE):
            raise ValueError(f"the slope must be from 0.05 to 20, not {slope}")
        self.features, self.blocks = features, blocks
        self.x_end, self.y_end = Affine(features), Affine(features)
        self.layers = TriangularLayers(features, blocks, slope)

    def forward(self, x: Tensor) -> Tensor:
        """Map x to y, shape (*, features)."""
        return self.y_end.inverse(self.layers(self.x_end(self._padded(x))))

    def inverse(self, y: Tensor) -> Tensor:
        """Map y to x in closed form, shape (*, features)."""
        return self.x_end.inverse(self.layers.inverse(self.y_end(self._padded(y))))

    def penalty(self) -> Tensor:
        """The paper's inverse-weight penalty."""
        return inverse_weight_penalty(self.layers.inverse_weights(self.layers.weights()))

    def _padded(self, values: Tensor) -> Tensor:
        if values.shape[-1] > self.features:
            raise ValueError(f"got {values.shape[-1]} features, but the network is {self.features} wide")
        return functional.pad(values, (0, self.features - values.shape[-1]))


def inverse_weight_penalty(inverse_weights: Tensor) -> Tensor:
    """The mean squared Frobenius norm of the inverse weights, per feature: 1 at the identity."""
    return inverse_weights.square().sum(dim=-1).mean()


def _positive(log_value: Tensor) -> Tensor:
    """Bounded smoothly on both sides, so that no diagonal or slope can reach zero."""
    return torch.exp(MAX_LOG_SCALE * torch.tanh(log_value / MAX_LOG_SCALE))


def _leaky(values: Tensor, kink: Tensor, slope: Tensor) -> Tensor:
    return torch.addcmul(values, torch.relu(kink - values), 1 - slope)
