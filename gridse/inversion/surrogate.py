"""Any torch module as a surrogate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gridse.inversion.arrays import Box, as_rows
from gridse.inversion.ensemble import Ensemble, Prediction
from gridse.invertible import ParallelTwin, TwoWay, seeded
from gridse.invertible.base import Network
from gridse.invertible.linear import spreads
from gridse.invertible.modules import in_mode, zero_like

# Enough to know a standard deviation to about 5%, and it only scales the problem.
DRAWN_ROWS = 256


class Surrogate(nn.Module):
    """A module from (rows, inputs) to (rows, outputs), with the box and the scales of example inputs `x`.

    The module runs in evaluation mode, and its weights, gradients and mode stay as they are.
    """

    x_centre: Tensor
    x_scale: Tensor
    x_low: Tensor
    x_high: Tensor
    y_centre: Tensor
    y_scale: Tensor
    variances = None

    def __init__(self, module: nn.Module, x: Any, *, outputs: int | None = None) -> None:
        """`outputs` keeps only the first columns, which leaves out an invertible model's padding."""
        super().__init__()
        self.module, self.outputs = module, outputs
        x = as_rows(x, zero_like(module).expand(np.shape(x)[-1] if np.ndim(x) > 1 else 1), "x")
        if len(x) < 2 or x.isnan().any():
            raise ValueError("x needs at least 2 rows, and no missing value")
        with torch.no_grad():
            y = self(x)
        if y.ndim != 2 or len(y) != len(x):
            raise ValueError(f"a surrogate must return the shape (rows, outputs), not {tuple(y.shape)}")
        y = y.nan_to_num(0.0, 0.0, 0.0)  # the module need not be defined all over the box
        for name, values in (("x", x), ("y", y)):
            self.register_buffer(f"{name}_centre", values.mean(dim=0))
            self.register_buffer(f"{name}_scale", spreads(values))
        self.register_buffer("x_low", x.amin(dim=0))
        self.register_buffer("x_high", x.amax(dim=0))

    def forward(self, x: Tensor) -> Tensor:
        """The module's outputs. A vector of them is one column."""
        with in_mode(self.module, training=False), _frozen(self.module):
            y = self.module(x)
        return y[:, None] if y.ndim == 1 else y[:, : self.outputs]

    def predict(self, x: Tensor) -> Prediction:
        """One module has no variances."""
        mean = self(x)
        return Prediction(mean, torch.zeros_like(mean), torch.zeros_like(mean))


def as_surrogate(module: nn.Module, box: Box | None = None) -> Ensemble | Surrogate:
    """A bare module gets examples from `box`, or from its usual inputs where the box is open or missing."""
    if isinstance(module, Ensemble | Surrogate):
        return module
    advice = "wrap it as Surrogate(module, x), with example inputs x"
    zero = zero_like(module)
    low, high = (torch.as_tensor(end).to(zero) for end in box or (-torch.inf, torch.inf))
    widths = [end.numel() for end in (low, high) if end.numel() > 1] or _stated_widths(module)
    if not widths:
        raise ValueError(f"a {type(module).__name__} does not say how many inputs it takes; {advice}")
    centre, reach = (part[: widths[0]] for part in _usual_inputs(module, zero.expand(widths[0])))
    low = torch.where(low.isfinite(), low, torch.minimum(centre - reach, high - 2 * reach))
    high = torch.where(high.isfinite(), high, torch.maximum(centre + reach, low + 2 * reach))
    with seeded(0):
        x = torch.cat([torch.stack([low, high]), low + torch.rand(DRAWN_ROWS, widths[0]).to(zero) * (high - low)])
    try:
        return Surrogate(module, x)
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"the module does not run on rows of {widths[0]} inputs ({error}); {advice}") from error


def _stated_widths(module: nn.Module) -> list[int]:
    stated = (
        part.features if isinstance(part, TwoWay) else getattr(part, "in_features", 0) for part in module.modules()
    )
    return [width for width in stated if width]


def _usual_inputs(module: nn.Module, zeros: Tensor) -> tuple[Tensor, Tensor]:
    """A centre, and how far to go from it. An invertible network's fixed end has them from its training data."""
    network = module.network if isinstance(module, ParallelTwin) else module
    if isinstance(network, Network):
        return network.x_end.centre, network.x_end.inverse_matrix.norm(dim=0)
    return zeros, zeros + 1


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """Otherwise training a tandem would add to the gradients of the user's weights."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
