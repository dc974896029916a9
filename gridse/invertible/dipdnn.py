"""The DipDNN of "DipDNN: Decomposed Invertible Pathway Deep Neural Networks"."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridse.invertible.base import MAX_LOG_SCALE, Layers, Network, Passes, at_least_one, leaky, positive
from gridse.invertible.dropout import Direction, SharedDropout


class TriangularLayers(Layers):
    """Lower and upper triangular layers in turn, with Leaky ReLUs. With learned slopes they start as the identity.

    A unit's kink has a position of its own. That is the paper's layer with its bias split in two, and it lets the
    kinks lie anywhere in the data while the layer is the identity.
    """

    mask: Tensor

    def __init__(self, features: int, blocks: int, slope: float | None, dropout: float = 0.0) -> None:
        super().__init__()
        layers, self.dropout = 2 * blocks, SharedDropout(dropout)
        below = torch.ones(features, features, dtype=torch.bool).tril(-1)
        self.register_buffer("mask", torch.stack([below, below.T] * blocks), persistent=False)
        self.off_diagonal = nn.Parameter(torch.zeros(layers, features, features))
        self.log_diagonal = nn.Parameter(torch.zeros(layers, features))
        self.bias = nn.Parameter(torch.zeros(layers, features))
        # A seed gives other numbers in another precision, and must give the same network under any default.
        self.kink = nn.Parameter(torch.randn(layers, features, dtype=torch.float32).to(self.bias.dtype))
        start = 0.0 if slope is None else MAX_LOG_SCALE * math.atanh(math.log(slope) / MAX_LOG_SCALE)
        self.log_slope = nn.Parameter(torch.full((layers, features), start), requires_grad=slope is None)

    def weights(self, factors: Tensor | None = None) -> Tensor:
        """The triangular matrices, shape (layers, features, features). Dropout's `factors` leave them invertible."""
        weights = self.off_diagonal * self.mask
        # Scaled by the width, so that one learning rate suits every width.
        weights = (weights if factors is None else weights * factors) / math.sqrt(self.mask.shape[-1])
        weights.diagonal(dim1=1, dim2=2).add_(positive(self.log_diagonal))
        return weights

    def acting_weights(self, direction: Direction | None) -> Tensor:
        """The matrices of a pass in this direction, or of the latest pass, after any dropout."""
        factors = self.dropout(self.off_diagonal, direction)
        weights = self.weights(factors)
        if factors is not None and weights.requires_grad:
            weights.register_hook(self.dropout.forget)
        return weights

    def inverse_weights(self, weights: Tensor) -> Tensor:
        """The inverse of each triangular matrix."""
        identity = torch.eye(weights.shape[-1], dtype=weights.dtype, device=weights.device)
        lower = torch.linalg.solve_triangular(weights[0::2], identity, upper=False)
        upper = torch.linalg.solve_triangular(weights[1::2], identity, upper=True)
        return torch.stack([lower, upper], dim=1).flatten(0, 1)

    def slopes(self) -> Tensor:
        """Each unit's slope below its kink."""
        return positive(self.log_slope)

    def forward(self, x: Tensor, weights: Tensor | None = None, layers: slice = slice(None)) -> Tensor:
        weights = self.acting_weights("forward") if weights is None else weights
        for weight, bias, kink, slope in self._each(weights)[layers]:
            x = leaky(functional.linear(x, weight, bias), kink, slope)
        return x

    def inverse(self, y: Tensor, weights: Tensor | None = None, layers: slice = slice(None)) -> Tensor:
        """By a triangular solve in each layer."""
        weights, rows = self.acting_weights("inverse") if weights is None else weights, y.reshape(-1, y.shape[-1])
        for index, (weight, bias, kink, slope) in list(enumerate(self._each(weights)))[layers][::-1]:
            rows = leaky(rows, kink, 1 / slope) - bias
            rows = torch.linalg.solve_triangular(weight.T, rows, upper=index % 2 == 0, left=False)
        return rows.reshape(y.shape)

    def with_log_det(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The forward pass and its log-determinant: the logs of all diagonals, and of the slopes that a row meets."""
        log_det = weights.diagonal(dim1=1, dim2=2).log().sum()
        for weight, bias, kink, slope in self._each(weights):
            x = functional.linear(x, weight, bias)
            x, log_det = leaky(x, kink, slope), log_det + ((x < kink) * slope.log()).sum(dim=-1)
        return x, log_det

    def passes(self, x: Tensor | None, y: Tensor | None, *, penalised: bool) -> Passes:
        """The penalty needs the inverse weights, which then serve the inverse too."""
        weights = self.weights(self.dropout.draw(self.off_diagonal))
        forward = None if x is None else self(x, weights)
        if not penalised:
            return Passes(forward, None if y is None else self.inverse(y, weights))
        inverses = self.inverse_weights(weights)
        if y is not None:
            for weight, bias, kink, slope in reversed(self._each(inverses)):
                y = functional.linear(leaky(y, kink, 1 / slope) - bias, weight)
        return Passes(forward, y, inverses.square().sum(dim=-1).mean())

    def _each(self, weights: Tensor) -> list[tuple[Tensor, ...]]:
        return list(zip(weights, self.bias, self.kink, self.slopes(), strict=True))


class DipDNN(Network):
    """An invertible network with a closed-form inverse.

    `slope` fixes the Leaky ReLU's slope, as in the paper; by default each unit learns its own. `dropout` is the share
    of off-diagonal weights that are left out in training mode; a pass and the way back leave out the same ones.

    >>> net = DipDNN(3, slope=0.5).double()
    >>> x = torch.randn(5, 3, dtype=torch.float64)
    >>> torch.allclose(net.inverse(net(x)), x)
    True
    """

    layers: TriangularLayers

    def __init__(self, features: int, *, blocks: int = 3, slope: float | None = None, dropout: float = 0.0) -> None:
        super().__init__(features, blocks=blocks, slope=slope, dropout=dropout)
        at_least_one(blocks=blocks)
        if slope is not None and not math.exp(-MAX_LOG_SCALE) < slope < math.exp(MAX_LOG_SCALE):
            raise ValueError(f"the slope must be from 0.05 to 20, not {slope}")
        self.blocks, self.layers = blocks, TriangularLayers(features, blocks, slope, dropout)

    def forward_with_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`forward(x)` and `log_det(x)` from one pass."""
        return self._with_log_det(x, "forward")

    def log_det(self, x: Tensor) -> Tensor:
        """log |det dy/dx| at each row, shape (*,), ends included. Under dropout it is that of the latest pass."""
        return self._with_log_det(x, None)[1]

    def penalty(self) -> Tensor:
        """The paper's penalty: the inverse weights' mean squared Frobenius norm per feature, 1 at the identity."""
        return torch.as_tensor(self.layers.passes(None, None, penalised=True).penalty)

    @torch.no_grad()
    def inverse_lipschitz_bound(self) -> float:
        """No change of y moves `inverse(y)` by more than this many times its length. The slopes count too."""
        matrices = [self.y_end.matrix, *self.layers.inverse_weights(self.layers.weights()), self.x_end.inverse_matrix]
        steepest = (1 / self.layers.slopes()).amax(dim=1).clamp_min(1)
        return float(torch.linalg.matrix_norm(torch.stack(matrices), 2).double().prod() * steepest.double().prod())

    def _with_log_det(self, x: Tensor, direction: Direction | None) -> tuple[Tensor, Tensor]:
        hidden, log_det = self.layers.with_log_det(self.x_end(self.padded(x)), self.layers.acting_weights(direction))
        of_ends = torch.linalg.slogdet(torch.stack([self.x_end.matrix, self.y_end.inverse_matrix]))[1].sum()
        return self.y_end.inverse(hidden), log_det + of_ends
