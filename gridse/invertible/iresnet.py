"""The i-ResNet of "Invertible Residual Networks"."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridse.invertible.base import Layers, Network, Passes, at_least_one, usual_width

# Power iteration may understate a norm a little, so the branches stay well below a Lipschitz constant of 1.
LARGEST_NORM = 0.93
POWER_STEPS, FIRST_POWER_STEPS = 3, 30
MAX_STEPS = 1000
TOLERANCE = {torch.float64: 1e-13, torch.float32: 2e-6}
# While training, the inverse need only be far better than the fit.
TRAINING_TOLERANCE = 1e-5
STEPS_WITH_GRADIENT = 2


class ContractiveLinear(nn.Linear):
    """A linear layer that is scaled down whenever its spectral norm passes `LARGEST_NORM`."""

    direction: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("direction", functional.normalize(torch.randn(inputs), dim=0))
        self.follow(FIRST_POWER_STEPS)

    @torch.no_grad()
    def follow(self, steps: int) -> None:
        """Power iteration towards the direction that the weight stretches most."""
        for _ in range(steps):
            turned = self.weight.T @ (self.weight @ self.direction) + 1e-12 * self.direction
            self.direction = functional.normalize(turned, dim=0, eps=1e-30)

    def bounded(self) -> Tensor:
        """The weight as it acts."""
        squared_norm = (self.weight @ self.direction).square().sum()
        return self.weight * (squared_norm / LARGEST_NORM**2).clamp_min(1).rsqrt()


class ResidualBlock(nn.Module):
    """`x + g(x)` with a contractive g, which starts at zero."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.first, self.second = ContractiveLinear(features, hidden), ContractiveLinear(hidden, features)
        nn.init.normal_(self.first.bias)
        nn.init.zeros_(self.second.weight), nn.init.zeros_(self.second.bias)

    def forward(self, x: Tensor) -> Tensor:
        return x + self._branch(x, self.first.bounded(), self.second.bounded())

    def inverse(self, y: Tensor) -> Tensor:
        """By fixed-point iteration. The gradient is that of the last few steps."""
        weights, x = (self.first.bounded(), self.second.bounded()), y
        is_training = torch.is_grad_enabled() and y.dtype == torch.float32
        with torch.no_grad():
            tolerance = (TRAINING_TOLERANCE if is_training else TOLERANCE[y.dtype]) * (1 + y.abs())
            for _ in range(MAX_STEPS):
                previous, x = x, y - self._branch(x, *weights)
                if not ((x - previous).abs_() > tolerance).any():
                    break
        for _ in range(STEPS_WITH_GRADIENT * torch.is_grad_enabled()):
            x = y - self._branch(x, *weights)
        return x

    def _branch(self, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return functional.linear(functional.elu(functional.linear(x, first, self.first.bias)), second, self.second.bias)


class ResidualLayers(Layers):
    """Residual blocks. In training mode, each forward pass with gradients also tracks their norms."""

    def __init__(self, features: int, blocks: int, hidden: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(ResidualBlock(features, hidden) for _ in range(blocks)))

    def forward(self, x: Tensor) -> Tensor:
        self._follow()
        return self.blocks(x)

    def inverse(self, y: Tensor) -> Tensor:
        for block in reversed(list(self.blocks)):
            assert isinstance(block, ResidualBlock)
            y = block.inverse(y)
        return y

    def passes(self, x: Tensor | None, y: Tensor | None, *, penalised: bool) -> Passes:
        if x is None:
            self._follow()
        return super().passes(x, y, penalised=penalised)

    def _follow(self) -> None:
        for module in self.modules() if self.training and torch.is_grad_enabled() else []:
            if isinstance(module, ContractiveLinear):
                module.follow(POWER_STEPS)


class IResNet(Network):
    """A residual network that spectral normalisation keeps invertible. Its inverse is an iteration."""

    def __init__(self, features: int, *, blocks: int = 3, hidden: int | None = None) -> None:
        super().__init__(features, blocks=blocks, hidden=hidden)
        at_least_one(blocks=blocks)
        self.layers = ResidualLayers(features, blocks, hidden or usual_width(features))
