"""Inversion by gradient descent on the inputs."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from gridse.inversion.arrays import Box, Goals, Regulariser
from gridse.inversion.descent import adam, bfgs
from gridse.inversion.inverter import Inverter, Objective, best_of, repeated
from gridse.inversion.surrogate import as_surrogate
from gridse.invertible.base import at_least_one
from gridse.progress import track

DESCENTS = {"adam": adam, "bfgs": bfgs}
MOST_BFGS_INPUTS = 100


class NeuralAdjoint(Inverter):
    """Descends from several starts for each target, and keeps the lowest objective. With an ensemble, its mean serves.

    `start` is the box that starts are drawn from, by default the data's. `bounds` is a box that no design may leave.
    `descent` is `adam`, as in the paper, or `bfgs`, which needs far fewer steps and is the default up to 100 inputs.
    """

    def __init__(
        self,
        surrogate: nn.Module,
        *,
        alpha: float = 0.0,
        beta: float = 0.0,
        regularisers: Sequence[Regulariser] = (),
        restarts: int = 10,
        steps: int = 150,
        descent: Literal["adam", "bfgs"] | None = None,
        start: Box | None = None,
        bounds: Box | None = None,
        seed: int = 0,
    ) -> None:
        surrogate = as_surrogate(surrogate, start or bounds)
        super().__init__(surrogate, seed)
        at_least_one(restarts=restarts, steps=steps)
        self.objective = Objective(surrogate, alpha, beta, regularisers)
        self.restarts, self.steps = restarts, steps
        self.descent = descent or ("bfgs" if len(surrogate.x_centre) <= MOST_BFGS_INPUTS else "adam")
        if self.descent not in DESCENTS:
            raise ValueError(f"the descent must be adam or bfgs, not {descent!r}")
        self.start = self._box(start or bounds or (surrogate.x_low, surrogate.x_high))
        if not all(end.isfinite().all() for end in self.start):  # no start can be drawn from an open box
            self.start = surrogate.x_low.clamp(*self.start), surrogate.x_high.clamp(*self.start)
        self.bounds = self._box(bounds or (-math.inf, math.inf))

    def solve(self, goals: Goals) -> tuple[Tensor, list[str]]:
        """All members, and as many targets and restarts as suit the device, are one batch."""
        (low, high), found = self.start, []
        shares = torch.rand(len(goals.targets) * self.restarts, len(low)).to(low)
        batches = [repeated(some, self.restarts) for some in self.batches(goals, self.restarts)]
        for some, starts in track(list(zip(batches, shares.split(len(batches[0].targets)), strict=True)), "Inverting"):
            x = self.descend(low + starts * (high - low), some)
            with torch.no_grad():
                found.append(best_of(x, self.objective(x, some), self.restarts))
        return torch.cat(found), []

    def descend(self, x: Tensor, goals: Goals) -> Tensor:
        """Each row by itself, in standard deviations of the data."""
        scale, (low, high) = self.surrogate.x_scale, self.bounds
        found = DESCENTS[self.descent](
            lambda scaled: self.objective(goals.held(scaled * scale), goals),
            x / scale,
            low / scale,
            high / scale,
            self.steps,
        )
        return goals.held((found * scale).clamp(low, high))

    def _box(self, box: Box) -> tuple[Tensor, Tensor]:
        like = self.surrogate.x_centre
        low, high = (torch.as_tensor(end).to(like).expand_as(like) for end in box)
        if not (low <= high).all():
            raise ValueError("a box is (low, high), with low at most high")
        return low, high


class UANA(NeuralAdjoint):
    """The uncertainty-aware neural adjoint: the same descent, with the ensemble's variances in the objective."""

    def __init__(self, surrogate: nn.Module, *, alpha: float = 1.0, beta: float = 10.0, **options: Any) -> None:
        super().__init__(surrogate, alpha=alpha, beta=beta, **options)
