"""The conditional invertible network: a normalising flow over the designs that give a target."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gridse.inversion.amortised import Conditions, parted
from gridse.inversion.arrays import Goals, as_rows
from gridse.inversion.ensemble import Ensemble
from gridse.inversion.inverter import Inverter, best_of, repeated
from gridse.inversion.surrogate import Surrogate
from gridse.invertible import fit, seeded
from gridse.invertible.base import at_least_one, silent_mlp

LARGEST_LOG_SCALE = 2.0


class Flow(nn.Module):
    """Affine couplings, each after a fixed shuffle, whose scales and shifts also see the condition."""

    orders: Tensor

    def __init__(self, features: int, conditions: int, blocks: int, hidden: int) -> None:
        super().__init__()
        self.kept = features // 2
        # Every second shuffle swaps the halves of the one before, so that each input is changed.
        orders = [torch.randperm(features) if i % 2 == 0 else torch.arange(features).flip(0) for i in range(blocks)]
        self.register_buffer("orders", torch.stack(orders))
        self.networks = nn.ModuleList(
            silent_mlp(self.kept + conditions, hidden, 2 * (features - self.kept), 2) for _ in range(blocks)
        )

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """The latent values, and the log-determinant."""
        log_determinant = x.new_zeros(len(x))
        for order, network in zip(self.orders, self.networks, strict=True):
            kept, changed = x[:, order].tensor_split([self.kept], dim=1)
            log_scale, shift = _scale_and_shift(network, kept, condition)
            x, log_determinant = (
                torch.cat([kept, (changed + shift) * log_scale.exp()], dim=1),
                log_determinant + log_scale.sum(dim=1),
            )
        return x, log_determinant

    def inverse(self, z: Tensor, condition: Tensor) -> Tensor:
        """The designs of latent values."""
        for order, network in reversed(list(zip(self.orders, self.networks, strict=True))):
            kept, changed = z.tensor_split([self.kept], dim=1)
            log_scale, shift = _scale_and_shift(network, kept, condition)
            z = torch.cat([kept, changed / log_scale.exp() - shift], dim=1)[:, order.argsort()]
        return z


class ConditionalINN(Inverter):
    """Trains at once, by likelihood, on pairs whose masked outputs are NaN. `fixed_inputs` will be given later.

    It draws many designs for a target, and the surrogate only chooses among them.
    """

    def __init__(
        self,
        surrogate: nn.Module,
        x: Any,
        y: Any,
        *,
        fixed_inputs: Sequence[int] = (),
        draws: int = 1024,
        blocks: int = 6,
        hidden: int = 64,
        steps: int = 2000,
        rate: float = 5e-3,
        batch: int = 256,
        seed: int = 0,
    ) -> None:
        if not isinstance(surrogate, Ensemble | Surrogate):
            surrogate = Surrogate(surrogate, x, outputs=np.shape(y)[-1] if np.ndim(y) > 1 else 1)
        super().__init__(surrogate, seed)
        at_least_one(draws=draws, blocks=blocks)
        x, self.draws = as_rows(x, surrogate.x_centre, "x"), draws
        self.free = [index for index in range(x.shape[1]) if index not in fixed_inputs]
        if x.isnan().any() or not self.free:
            raise ValueError("x must have no missing value, and some input must stay free")
        examples = self.goals(y, x.index_fill(1, torch.tensor(self.free, device=x.device), math.nan))
        self.conditions = Conditions(surrogate, examples)
        pairs = ((x - surrogate.x_centre) / surrogate.x_scale)[:, self.free], self.conditions(examples)

        def loss(x: Tensor, condition: Tensor) -> Tensor:
            z, log_determinant = self.flow(x, condition)
            return (z.square().sum(dim=1) / 2 - log_determinant).mean()

        with seeded(seed), torch.enable_grad():
            self.flow = Flow(len(self.free), self.conditions.width, blocks, hidden).to(x)
            checked, data = ([part[rows] for part in pairs] for rows in parted(len(x), x.device))
            loop: dict[str, Any] = {"steps": steps, "rate": rate, "batch": batch, "seed": seed}
            fit(self.flow, loss, data, lambda: loss(*checked), description="Training the INN", **loop)

    def sample(self, targets: Any, fixed: Any = None) -> Tensor:
        """All draws, shape (targets, draws, inputs)."""
        with seeded(self.seed):
            batches = self.batches(self.goals(targets, fixed), self.draws)
            return torch.cat([self._drawn(repeated(some, self.draws)) for some in batches]).unflatten(
                0, (-1, self.draws)
            )

    @torch.no_grad()
    def solve(self, goals: Goals) -> tuple[Tensor, list[str]]:
        """The draw with the lowest misfit in the surrogate."""
        found = []
        for some in (repeated(some, self.draws) for some in self.batches(goals, self.draws)):
            x = self._drawn(some)
            found.append(best_of(x, some.misfit(self.surrogate(x)), self.draws))
        return torch.cat(found), []

    @torch.no_grad()
    def _drawn(self, goals: Goals) -> Tensor:
        self.conditions.check(goals)
        scaled, z = torch.zeros_like(goals.fixed), torch.randn(len(goals.fixed), len(self.free)).to(goals.fixed)
        scaled[:, self.free] = self.flow.inverse(z, self.conditions(goals))
        return goals.held(scaled * self.surrogate.x_scale + self.surrogate.x_centre)


def _scale_and_shift(network: nn.Module, kept: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
    log_scale, shift = network(torch.cat([kept, condition], dim=1)).chunk(2, dim=1)
    return LARGEST_LOG_SCALE * torch.tanh(log_scale / LARGEST_LOG_SCALE), shift
