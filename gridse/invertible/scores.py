"""A model's three errors, which are never to be taken for one another."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gridse.invertible.base import TwoWay
from gridse.invertible.modules import in_mode
from gridse.invertible.training import as_pair


@dataclass(frozen=True)
class Errors:
    """Mean squared errors, and mean absolute percentage errors where no true value is near zero."""

    forward_mse: float
    """`model(x)` against y."""
    inverse_mse: float
    """`model.inverse(y)` against x: the true inverse."""
    round_trip_mse: float
    """`model.inverse(model(x))` against x. An invertible network passes this untrained."""
    forward_mape: float | None
    inverse_mape: float | None


@torch.no_grad()
def errors(model: TwoWay, x: Any, y: Any) -> Errors:
    """Score a trained model on pairs, in evaluation mode. Padding is left out."""
    x, y = as_pair(model, x, y)
    with in_mode(model, training=False):
        there = model(x)
        forward, inverse = there[:, : y.shape[1]], model.inverse(y)[:, : x.shape[1]]
        back = model.inverse(there)[:, : x.shape[1]]
    return Errors(mse(forward, y), mse(inverse, x), mse(back, x), mape(forward, y), mape(inverse, x))


def mse(found: Tensor, true: Tensor) -> float:
    """The mean squared error."""
    return float((found - true).square().mean())


def mape(found: Tensor, true: Tensor) -> float | None:
    """In percent, or None if a column reaches zero, where a percentage means nothing."""
    if not ((true > 0).all(dim=0) | (true < 0).all(dim=0)).all():
        return None
    return 100 * float(((found - true) / true).abs().mean())
