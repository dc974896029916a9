"""The inverse of any smooth map, near a first guess."""

from collections.abc import Callable

import torch
from torch import Tensor

MAX_STEPS = 60


def jacobians(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """The values of a map that treats its rows apart, and their Jacobians, shape (rows, outputs, inputs)."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        values = function(x)
        rows = [torch.autograd.grad(column.sum(), x, retain_graph=True)[0] for column in values.unbind(dim=1)]
    return values.detach(), torch.stack(rows, dim=1)


def newton_inverse(function: Callable[[Tensor], Tensor], y: Tensor, start: Tensor) -> Tensor:
    """Damped Newton steps, each taken only if it helps. Where there is no solution, this gives the nearest found."""
    target, x = y.reshape(-1, y.shape[-1]), start.detach().reshape(-1, start.shape[-1])
    length, precision = torch.ones_like(x[:, :1]), torch.finfo(x.dtype).eps
    with torch.no_grad():
        for _ in range(MAX_STEPS):
            values, slopes = jacobians(function, x)
            gains = torch.linalg.pinv(slopes.nan_to_num(0.0, 0.0, 0.0))
            step = length * (gains @ (target - values)[:, :, None])[:, :, 0]
            if not (step.abs() > 100 * precision * (1 + x.abs())).any():
                break
            helps = ((target - function(x + step)).norm(dim=1) < (target - values).norm(dim=1))[:, None]
            x, length = torch.where(helps, x + step, x), torch.where(helps, (2 * length).clamp_max(1), length / 8)
    if torch.is_grad_enabled():
        # Zero in value, but with the gradient that the implicit function theorem gives.
        step = (gains @ (target - function(x))[:, :, None])[:, :, 0]
        x = x + step - step.detach()
    return x.reshape(start.shape)
