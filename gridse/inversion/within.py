"""Inversion towards limits, not values: the cheapest design whose outputs stay inside, uncertainty included."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

MOST_ROUNDS = 20
STEP_SHARE = 1e-3
SETTLED_SHARE = 1e-4


@dataclass(frozen=True)
class Cheapest:
    """A design, the mean and deviation of its outputs, and whether their bars are within the limits."""

    x: Tensor
    mean: Tensor
    std: Tensor
    is_within: bool


def cheapest_within(
    predict: Callable[[Tensor], tuple[Tensor, Tensor]],
    limits: tuple[float, float],
    most: Tensor,
    costs: Tensor,
    *,
    sigmas: float,
    tolerance: float,
) -> Cheapest:
    """Minimise `costs @ x` for x from 0 to `most`, with `mean ± sigmas * std` inside the limits.

    `predict` maps rows of designs to means and variances. As in UANA the uncertainty moves with the design, but here
    each round is a linear program. If no design is within the limits, the result is the one that passes them least.
    """

    def excess(shares: Tensor) -> Tensor:
        mean, variance = predict(shares * most)
        bar = sigmas * variance.sqrt()
        return torch.cat([mean + bar - limits[1], limits[0] - mean + bar], dim=1) / tolerance

    shares, steps = torch.zeros_like(most), STEP_SHARE * torch.ones_like(most).diag()
    prices = (costs * most / (costs * most).sum().clamp_min(1e-300)).numpy()
    cuts = np.zeros((0, len(most) + 1))
    for round_ in range(MOST_ROUNDS):
        found = excess(torch.cat([shares[None], shares + steps]))
        if not found.isfinite().all() or (round_ == 0 and found[0].max() <= 0):
            break
        slopes = ((found[1:] - found[0]) / STEP_SHARE).T.numpy()
        # Bars curve with the design, so the rounds' constraints are kept, or two designs would take turns. Those of the
        # first round are from too far away.
        latest = np.column_stack([slopes, slopes @ shares.numpy() - found[0].numpy() - 1])
        cuts = np.vstack([cuts, latest]) if round_ > 1 else latest
        # The last variable is the worst excess, which costs more than any design once it is a tolerance.
        solution = linprog(
            np.append(prices, 1.0),
            A_ub=np.column_stack([cuts[:, :-1], -np.ones(len(cuts))]),
            b_ub=cuts[:, -1],
            bounds=[(0, 1)] * len(most) + [(0, None)],
        )
        previous, shares = shares, torch.tensor(solution.x[:-1]).clamp(0, 1)
        if (shares - previous).abs().max() < SETTLED_SHARE:
            break
    mean, variance = predict(shares[None] * most)
    return Cheapest(shares * most, mean[0], variance[0].sqrt(), bool(excess(shares[None]).max() <= 0))
