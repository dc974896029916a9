"""Inversion by a network that was trained through the frozen surrogate."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gridse.inversion.amortised import Conditions, parted
from gridse.inversion.arrays import Goals, Regulariser
from gridse.inversion.inverter import Inverter, Objective
from gridse.inversion.members import Members
from gridse.inversion.surrogate import as_surrogate
from gridse.invertible import fit, seeded


class Tandem(Inverter):
    """Trains at once, on example `targets` and `fixed` inputs like those that it will be asked for."""

    def __init__(
        self,
        surrogate: nn.Module,
        targets: Any,
        fixed: Any = None,
        *,
        alpha: float = 0.0,
        beta: float = 0.0,
        regularisers: Sequence[Regulariser] = (),
        hidden: Sequence[int] = (128, 128, 128),
        steps: int = 2000,
        rate: float = 5e-3,
        batch: int = 64,
        seed: int = 0,
    ) -> None:
        surrogate = as_surrogate(surrogate)
        super().__init__(surrogate, seed)
        examples, objective = self.goals(targets, fixed), Objective(surrogate, alpha, beta, regularisers)
        self.conditions = Conditions(surrogate, examples)

        def loss(targets: Tensor, fixed: Tensor) -> Tensor:
            goals = Goals(targets, fixed)
            return objective(self._designs(goals), goals).mean()

        with seeded(seed), torch.enable_grad():
            self.network = Members([self.conditions.width, *hidden, len(surrogate.x_centre)], ["elu"])
            self.network.to(surrogate.x_centre)
            checked, data = (
                [examples.targets[rows], examples.fixed[rows]]
                for rows in parted(len(examples.targets), surrogate.x_centre.device)
            )
            loop: dict[str, Any] = {"steps": steps, "rate": rate, "batch": batch, "seed": seed}
            fit(self.network, loss, data, lambda: loss(*checked), description="Training the inverse", **loop)

    @torch.no_grad()
    def solve(self, goals: Goals) -> tuple[Tensor, list[str]]:
        """One pass."""
        self.conditions.check(goals)
        return self._designs(goals), []

    def _designs(self, goals: Goals) -> Tensor:
        return goals.held(self.network(self.conditions(goals))[0] * self.surrogate.x_scale + self.surrogate.x_centre)


class UATandem(Tandem):
    """The uncertainty-aware tandem: trained with the ensemble's variances in its loss."""

    def __init__(
        self,
        surrogate: nn.Module,
        targets: Any,
        fixed: Any = None,
        *,
        alpha: float = 1.0,
        beta: float = 10.0,
        **options: Any,
    ) -> None:
        super().__init__(surrogate, targets, fixed, alpha=alpha, beta=beta, **options)
