"""The DipDNN of "DipDNN: Decomposed Invertible Pathway Deep Neural Networks"."""

import math

import torch
from torch import Tensor, nn

from gridse.invertible.base import MAX_LOG_SCALE, Layers, Network, Passes, at_least_one, positive
from gridse.invertible.dropout import Direction, SharedDropout
from gridse.invertible.stack import Stack

# A corner starts about as wide as the data, which the fixed ends scale to one.
FIRST_ROUNDING = 1.5


class TriangularLayers(Layers):
    """The parameters of a `Stack`. With learned slopes they start as the identity."""

    mask: Tensor

    def __init__(self, features: int, blocks: int, slope: float | None, dropout: float, is_rounded: bool) -> None:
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
        self.log_rounding = nn.Parameter(torch.zeros(layers, features)) if is_rounded else None

    def weights(self, factors: Tensor | None = None) -> Tensor:
        """The triangular matrices, shape (layers, features, features). Dropout's `factors` leave them invertible."""
        weights = self.off_diagonal * self.mask
        # Scaled by the width, so that one learning rate suits every width.
        weights = (weights if factors is None else weights * factors) / math.sqrt(self.mask.shape[-1])
        weights.diagonal(dim1=1, dim2=2).add_(positive(self.log_diagonal))
        return weights

    def slopes(self) -> Tensor:
        """Each unit's slope below its kink."""
        return positive(self.log_slope)

    def stack(self, factors: Tensor | None = None) -> Stack:
        """The layers as they now are, with these factors of dropout."""
        rounding = None if self.log_rounding is None else FIRST_ROUNDING * positive(self.log_rounding)
        return Stack(self.weights(factors), self.bias, self.kink, self.slopes(), rounding)

    def acting(self, direction: Direction | None) -> Stack:
        """The layers of a pass in this direction, or of the latest pass, after any dropout."""
        factors = self.dropout(self.off_diagonal, direction)
        stack = self.stack(factors)
        if factors is not None and stack.weights.requires_grad:
            stack.weights.register_hook(self.dropout.forget)
        return stack

    def forward(self, x: Tensor) -> Tensor:
        return self.acting("forward").forward(x)

    def inverse(self, y: Tensor) -> Tensor:
        return self.acting("inverse").inverse(y)

    def passes(self, x: Tensor | None, y: Tensor | None, *, penalised: bool) -> Passes:
        return self.stack(self.dropout.draw(self.off_diagonal)).passes(x, y, penalised=penalised)


class DipDNN(Network):
    """An invertible network with a closed-form inverse.

    `slope` fixes the Leaky ReLU's slope, as in the paper; by default each unit learns its own. `rounded` says whether
    its corner is round, as it is by default unless the slope is fixed. `dropout` is the share of off-diagonal weights
    that are left out in training mode; a pass and the way back leave out the same ones.

    >>> net = DipDNN(3, slope=0.5).double()
    >>> x = torch.randn(5, 3, dtype=torch.float64)
    >>> torch.allclose(net.inverse(net(x)), x)
    True
    """

    layers: TriangularLayers

    def __init__(
        self,
        features: int,
        *,
        blocks: int = 3,
        slope: float | None = None,
        dropout: float = 0.0,
        rounded: bool | None = None,
    ) -> None:
        rounded = slope is None if rounded is None else rounded
        super().__init__(features, blocks=blocks, slope=slope, dropout=dropout, rounded=rounded)
        at_least_one(blocks=blocks)
        if slope is not None and not math.exp(-MAX_LOG_SCALE) < slope < math.exp(MAX_LOG_SCALE):
            raise ValueError(f"the slope must be from 0.05 to 20, not {slope}")
        self.blocks, self.layers = blocks, TriangularLayers(features, blocks, slope, dropout, rounded)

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
        matrices = [self.y_end.matrix, *self.layers.stack().inverse_weights(), self.x_end.inverse_matrix]
        steepest = (1 / self.layers.slopes()).amax(dim=1).clamp_min(1)
        return float(torch.linalg.matrix_norm(torch.stack(matrices), 2).double().prod() * steepest.double().prod())

    def _with_log_det(self, x: Tensor, direction: Direction | None) -> tuple[Tensor, Tensor]:
        hidden, log_det = self.layers.acting(direction).with_log_det(self.x_end(self.padded(x)))
        of_ends = torch.linalg.slogdet(torch.stack([self.x_end.matrix, self.y_end.inverse_matrix]))[1].sum()
        return self.y_end.inverse(hidden), log_det + of_ends
