"""How far the refined estimate follows the DipDNN, in each direction in which the twin is known to be wrong."""

from dataclasses import dataclass

import torch
from torch import Tensor

# The DipDNN is trusted only where its gain on validation data is this many standard errors.
TRUST_SIGMAS = 3.0
ALIKE_SNAPSHOTS = 24


@dataclass(frozen=True, eq=False)
class Trust:
    """Orthonormal directions of the voltages, shape (directions, voltages), and the DipDNN's share in each."""

    directions: Tensor
    shares: Tensor

    @classmethod
    def none(cls, voltages: int) -> "Trust":
        """The twin alone."""
        return cls(torch.zeros(0, voltages, dtype=torch.float64), torch.zeros(0, dtype=torch.float64))

    @classmethod
    def earned(cls, directions: Tensor, reach: Tensor, gap: Tensor, misfit: Tensor) -> "Trust":
        """The least-squares share of the DipDNN's `gap` to the twin that the twin's validation `misfit` bears out.

        It is no more than taps and loads can do: one deviation of them moves the voltages by `reach`.
        """
        gap, misfit = gap @ directions.T, misfit @ directions.T
        gain, size = gap * misfit, gap.square()
        shares = gain.sum(dim=0) / size.sum(dim=0)
        by_day = torch.stack([day.sum(dim=0) for day in (gain - shares * size).split(ALIKE_SNAPSHOTS)])
        is_earned = shares > TRUST_SIGMAS * by_day.norm(dim=0) / size.sum(dim=0)
        shares = shares.minimum(reach / gap.std(dim=0)).clamp_max(1.0)
        return cls(directions[is_earned], shares[is_earned])

    @property
    def main_share(self) -> float:
        """The share in the direction that matters most."""
        return float(self.shares[0]) if len(self.shares) else 0.0

    def part_of(self, gap: Tensor) -> Tensor:
        """The trusted part of the DipDNN's voltages less the twin's."""
        return (gap @ self.directions.T * self.shares) @ self.directions
