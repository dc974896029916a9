"""The one interface of all methods, and the objective that most of them share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gridse.inversion.arrays import Designs, Goals, Regulariser
from gridse.inversion.ensemble import Ensemble
from gridse.inversion.surrogate import Surrogate
from gridse.invertible import seeded

# Rows times members in a batch: on a CPU the activations should stay in the cache.
BATCH_ROWS = {"cpu": 6000, "cuda": 400_000}


@dataclass(frozen=True)
class Objective:
    """The misfit, plus `alpha` times the aleatoric and `beta` times the epistemic variance, plus any regularisers."""

    surrogate: Ensemble | Surrogate
    alpha: float = 0.0
    beta: float = 0.0
    regularisers: Sequence[Regulariser] = ()

    def __post_init__(self) -> None:
        if not (0 <= self.alpha < math.inf and 0 <= self.beta < math.inf):
            raise ValueError(f"alpha and beta must not be negative, not {self.alpha} and {self.beta}")
        if self.alpha and self.surrogate.variances is None:
            raise ValueError("alpha needs a surrogate with variance networks; use an Ensemble, or alpha=0")

    def parts(self, x: Tensor, goals: Goals) -> tuple[Tensor, Tensor]:
        """Each row's misfit, and its weighted uncertainty, which counts at all outputs."""
        if not (self.alpha or self.beta):
            misfit = goals.misfit(self.surrogate(x))
            return misfit, torch.zeros_like(misfit)
        mean, aleatoric, epistemic = self.surrogate.predict(x)
        return goals.misfit(mean), self.alpha * aleatoric.mean(dim=1) + self.beta * epistemic.mean(dim=1)

    def __call__(self, x: Tensor, goals: Goals) -> Tensor:
        misfit, uncertainty = self.parts(x, goals)
        return misfit + uncertainty + sum(regulariser(x) for regulariser in self.regularisers)


class Inverter:
    """Finds inputs at which a surrogate gives wanted outputs."""

    def __init__(self, surrogate: Ensemble | Surrogate, seed: int) -> None:
        self.surrogate, self.seed = surrogate, seed

    def __call__(self, targets: Any, fixed: Any = None) -> Designs:
        """A design for each row of `targets`, where NaN masks an output. `fixed` holds inputs, where it is not NaN."""
        goals = self.goals(targets, fixed)
        with seeded(self.seed):
            x, status = self.solve(goals)
        with torch.no_grad():
            return Designs(x, goals.misfit(self.surrogate(x)), status)

    def goals(self, targets: Any, fixed: Any) -> Goals:
        """Users' arrays, checked against the surrogate."""
        return Goals.of(targets, fixed, self.surrogate.x_centre, self.surrogate.y_centre)

    def solve(self, goals: Goals) -> tuple[Tensor, list[str]]:
        """The designs, and any status of each."""
        raise NotImplementedError

    def batches(self, goals: Goals, copies: int) -> list[Goals]:
        """The goals in groups that make one batch, when each has this many candidates."""
        members = len(self.surrogate.means.activations) if isinstance(self.surrogate, Ensemble) else 1
        size = max(1, BATCH_ROWS[goals.targets.device.type] // copies // members)
        return [goals.rows(slice(start, start + size)) for start in range(0, len(goals.targets), size)]


def repeated(goals: Goals, copies: int) -> Goals:
    """Each goal several times in a row."""
    return goals.rows(torch.arange(len(goals.targets), device=goals.targets.device).repeat_interleave(copies))


def best_of(candidates: Tensor, scores: Tensor, copies: int) -> Tensor:
    """Of each goal's candidates, the one with the lowest score."""
    best = scores.nan_to_num(math.inf).view(-1, copies).argmin(dim=1)
    return candidates.unflatten(0, (-1, copies))[torch.arange(len(best), device=best.device), best]
