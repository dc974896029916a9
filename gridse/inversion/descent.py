"""Minimise many functions at once, one for each row, inside a box. Inputs should be of about unit scale."""

from collections.abc import Callable

import torch
from torch import Tensor

ADAM_RATE = 0.5
FIRST_STEP, LONGEST_STEP, LEAST_STEP_SHARE = 0.3, 1.0, 0.01
RowFunction = Callable[[Tensor], Tensor]


def adam(function: RowFunction, x: Tensor, low: Tensor, high: Tensor, steps: int) -> Tensor:
    """With a rate that falls to zero."""
    x = x.clone()
    optimiser = torch.optim.Adam([x], betas=(0.8, 0.95), eps=1e-20)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = ADAM_RATE * (1 - step / steps) ** 2
        x.grad = _with_gradient(function, x)[1]
        optimiser.step()
        x.clamp_(low, high)
    return x.detach()


def bfgs(function: RowFunction, x: Tensor, low: Tensor, high: Tensor, steps: int) -> Tensor:
    """With one evaluation a step: a step that does not help is not taken, but its curvature is kept."""
    value, gradient = _with_gradient(function, x)
    share = torch.ones_like(x[:, :1])
    inverse_hessian = torch.diag_embed(FIRST_STEP / gradient.norm(dim=1, keepdim=True).clamp_min(1e-20).expand_as(x))
    for _ in range(steps):
        is_free = ~(((x <= low) & (gradient > 0)) | ((x >= high) & (gradient < 0)))
        step = -(inverse_hessian @ (gradient * is_free)[:, :, None])[:, :, 0] * is_free
        step *= share / (step.abs().amax(dim=1, keepdim=True) / LONGEST_STEP).clamp_min(1)
        trial = (x + step).clamp(low, high)
        trial_value, trial_gradient = _with_gradient(function, trial)
        helps = (trial_value < value)[:, None]
        inverse_hessian = _updated(inverse_hessian, trial - x, (trial_gradient - gradient) * is_free, helps)
        x, gradient = torch.where(helps, trial, x), torch.where(helps, trial_gradient, gradient)
        value = torch.where(helps[:, 0], trial_value, value)
        share = torch.where(helps, 2 * share, share / 2).clamp(LEAST_STEP_SHARE, 1)
    return x


def _updated(inverse_hessian: Tensor, step: Tensor, change: Tensor, helps: Tensor) -> Tensor:
    """Where a step helped and met no curvature, the next one is bolder."""
    curvature = (step * change).sum(dim=1, keepdim=True)
    is_curved = curvature > 1e-4 * step.norm(dim=1, keepdim=True) * change.norm(dim=1, keepdim=True) + 1e-18
    scaled = torch.where(is_curved, step / curvature, 0.0)
    image = (inverse_hessian @ change[:, :, None])[:, :, 0]
    other = scaled * (curvature + (change * image).sum(dim=1, keepdim=True)) / 2 - image
    updated = inverse_hessian.baddbmm(torch.stack([scaled, other], dim=2), torch.stack([other, scaled], dim=1))
    return updated.nan_to_num_(0.0, 0.0, 0.0).mul_(1 + (helps & ~is_curved)[:, :, None])


@torch.enable_grad()
def _with_gradient(function: RowFunction, x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.detach().requires_grad_()
    value = function(x)
    return value.detach(), torch.autograd.grad(value.sum(), x)[0]
