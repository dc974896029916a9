"""How wrong the model itself may be: what the history left unknown."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from gridse.estimation.tensors import Tensors

MATERIAL_PU = 1.5e-4
FAR_LEVERAGE, FAR_MARGIN = 20.0, 3.0


class Growth(IntEnum):
    """How a part of the error grows away from the history. The first three are leverages, 1 on average there."""

    magnitude = 0
    angle = 1
    flow = 2
    unexplained = 3
    none = 4


@dataclass(frozen=True, eq=False)
class ModelError(Tensors):
    """The covariance of the outputs' errors: common factors and independent parts, each with its way of growing."""

    factors: Tensor
    """Shape (factors, outputs)."""
    factor_growth: Tensor
    own_variance: Tensor
    """Shape (ways of growing, outputs)."""
    leverage: Tensor
    """Shape (inputs, 3, rank): a leverage is the squared length of the drive times one of these matrices."""

    local_variance: Tensor
    """Of each load node's own impedance, which errs at that node alone as its current leaves `mean_current`."""
    mean_current: Tensor
    local_columns: Tensor
    """The load nodes' magnitudes, then their angles, among the outputs."""

    def independent(self, drive: Tensor, growth: Tensor) -> Tensor:
        """The variance of each output's independent part, shape (snapshots, outputs)."""
        real, imag = (drive[:, -len(self.mean_current) :] - self.mean_current).square_().chunk(2, dim=1)
        return (growth @ self.own_variance).index_add_(
            1, self.local_columns, ((real + imag) * self.local_variance).repeat(1, 2)
        )

    def growth(self, drive: Tensor) -> Tensor:
        """The factor on each part's variance, shape (snapshots, ways of growing)."""
        leverage = (drive @ self.leverage.flatten(1)).square_().unflatten(1, (3, -1)).sum(dim=2)
        # Far out, the error also gathers at other nodes than it does in the history, which one factor cannot show.
        leverage *= (1 + leverage / FAR_LEVERAGE).clamp_max_(FAR_MARGIN)
        return torch.cat([leverage, (leverage[:, :1] / 2).clamp_min(1), torch.ones_like(leverage[:, :1])], dim=1)

    def covariance(self, growth: Tensor) -> Tensor:
        """The whole covariance, for one row of growth."""
        return self.factors.T * growth[self.factor_growth] @ self.factors + torch.diag(growth @ self.own_variance)

    def unexplained_factors(self) -> Tensor:
        """The directions in which the voltages materially do what the model cannot follow: taps, unmetered loads."""
        material = self.factors[:, self.local_columns].square().mean(dim=1) > MATERIAL_PU**2
        return self.factors[material & (self.factor_growth == Growth.unexplained)]
