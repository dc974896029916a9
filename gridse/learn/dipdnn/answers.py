"""How taps and loads without a meter answer the feeder's state, as the history shows it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.invertible.linear import Pair, Ridge

# How many of the loads' main shapes a miss may follow.
SHAPE_COUNTS = (2, 4, 8, 16, 32, 64)
# The shares of the history that lie below each corner of a curve. IEEE 1547's volt-var curve has four corners.
CORNERS = (1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6)


def regressed(history: Pair, validation: Pair, first: int) -> Ridge:
    """On the `first` columns, and on as many of the other columns' main shapes as validation bears out."""
    loads = history[0][:, first:] - history[0][:, first:].mean(dim=0)
    shapes = torch.svd_lowrank(loads, min(2 * SHAPE_COUNTS[-1], *loads.shape), niter=4)[2]
    fits = []
    for count in SHAPE_COUNTS:
        basis = torch.block_diag(torch.eye(first, dtype=loads.dtype), shapes[:, :count])
        ridge = Ridge.fit(*((x @ basis, misses) for x, misses in (history, validation)))
        fits.append(Ridge(basis @ ridge.centre, basis @ ridge.slope, ridge.level))
    return min(fits, key=lambda ridge: float((ridge(validation[0]) - validation[1]).norm()))


@dataclass(frozen=True)
class Answers:
    """What a power flow misses in some directions: a linear map of the inputs, and curves of its own magnitudes.

    A regulator or an inverter answers the voltage at its own bus, whatever caused it. So its curve also holds for loads
    and PV that the history never had, where a function of the loads alone would not.
    """

    directions: Tensor
    """Orthonormal, shape (directions, voltages)."""
    nodes: Tensor
    corners_pu: Tensor
    """Shape (corners, nodes)."""
    fit: Ridge

    @classmethod
    def of(cls, directions: Tensor, flows: Sequence[tuple[Tensor, Tensor, Tensor]], sources: int) -> "Answers":
        """`flows` has the history's and then validation's inputs, power flows and real voltages."""
        nodes = directions.chunk(2, dim=1)[0].abs().argmax(dim=1).unique()
        corners_pu = flows[0][1][:, nodes].quantile(directions.new_tensor(CORNERS), dim=0)
        corners_pu = torch.cat([torch.zeros_like(corners_pu[:1]), corners_pu])  # a corner at zero is a straight line
        seen, checked = (
            (_terms(x, solved[:, nodes], corners_pu), (real - solved) @ directions.T) for x, solved, real in flows
        )
        return cls(directions, nodes, corners_pu, regressed(seen, checked, corners_pu.numel() + sources))

    def added(self, x: Tensor, voltages: Tensor) -> Tensor:
        """The voltages of a power flow, with the answers."""
        return voltages + self.fit(_terms(x, voltages[:, self.nodes], self.corners_pu)) @ self.directions


def _terms(x: Tensor, vm_pu: Tensor, corners_pu: Tensor) -> Tensor:
    return torch.cat([(vm_pu[:, None] - corners_pu).relu().flatten(1), x], dim=1)
