"""The interface that all models share, and the frame of the networks: layers between two fixed affine maps."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridse.invertible.affine import Affine

MAX_LOG_SCALE = 3.0


class TwoWay(nn.Module):
    """A map from x to y with a way back. Both take any leading batch shape, and return `features` columns.

    `options` are the arguments that build the same architecture again.
    """

    max_features = 10_000  # where one dense matrix takes 0.8 GB

    def __init__(self, features: int, **options: Any) -> None:
        super().__init__()
        if not 1 <= features <= self.max_features:
            raise ValueError(f"features must be from 1 to {self.max_features:,}, not {features}")
        self.features, self.options = features, {"features": features} | options

    def inverse(self, y: Tensor) -> Tensor:
        """Map y to x."""
        raise NotImplementedError

    def padded(self, values: Tensor) -> Tensor:
        """Narrower values, with zeros after them."""
        if values.shape[-1] > self.features:
            raise ValueError(f"got {values.shape[-1]} features, but the network is {self.features} wide")
        return functional.pad(values, (0, self.features - values.shape[-1]))


class Passes(NamedTuple):
    """What a training step needs of the layers. A direction that was not asked for is None."""

    forward: Tensor | None
    inverse: Tensor | None
    penalty: Tensor | float = 0.0


class Layers(nn.Module):
    """The part of a network that is trained. It starts as the identity."""

    is_bijection = True

    def inverse(self, y: Tensor) -> Tensor:
        """The way back."""
        raise NotImplementedError

    def passes(self, x: Tensor | None, y: Tensor | None, *, penalised: bool) -> Passes:
        """Both directions at once, for layers that share work between them."""
        return Passes(None if x is None else self(x), None if y is None else self.inverse(y))


class Network(TwoWay):
    """Layers between the two affine maps that precondition them."""

    layers: Layers

    def __init__(self, features: int, **options: Any) -> None:
        super().__init__(features, **options)
        self.x_end, self.y_end = Affine(features), Affine(features)

    def forward(self, x: Tensor) -> Tensor:
        """Map x to y."""
        return self.y_end.inverse(self.layers(self.x_end(self.padded(x))))

    def inverse(self, y: Tensor) -> Tensor:
        """Map y to x."""
        return self.x_end.inverse(self.layers.inverse(self.y_end(self.padded(y))))


def at_least_one(**counts: int) -> None:
    """Refuse a size below 1."""
    if faults := [f"{name} must be at least 1, not {count}" for name, count in counts.items() if count < 1]:
        raise ValueError("; ".join(faults))


def positive(log_value: Tensor) -> Tensor:
    """Bounded smoothly on both sides, so that no scale or slope can reach zero."""
    return torch.exp(MAX_LOG_SCALE * torch.tanh(log_value / MAX_LOG_SCALE))


def leaky(values: Tensor, kink: Tensor, slope: Tensor) -> Tensor:
    """A Leaky ReLU that bends at `kink`. Its inverse is the same with `1 / slope`."""
    return torch.addcmul(values, torch.relu(kink - values), 1 - slope)


def rounded(values: Tensor, kink: Tensor, slope: Tensor, rounding: Tensor) -> Tensor:
    """`leaky` with a hyperbola for its corner. Its inverse is the same with `1 / slope` and `rounding * slope**0.5`."""
    offset = values - kink
    return torch.addcmul(values, torch.addcmul(rounding.square(), offset, offset).sqrt() - offset, (1 - slope) / 2)


def silent_mlp(inputs: int, hidden: int, outputs: int, depth: int) -> nn.Sequential:
    """`depth` hidden layers with Leaky ReLUs, whose output starts at zero."""
    last = nn.Linear(hidden, outputs)
    nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)
    widths = [inputs] + [hidden] * (depth - 1)
    return nn.Sequential(*(part for width in widths for part in (nn.Linear(width, hidden), nn.LeakyReLU(0.1))), last)


def usual_width(features: int) -> int:
    """Hidden layers as wide as the problem, as the DipDNN's are, but never so narrow that they cannot bend."""
    return max(32, features)
