"""The DipDNN branch. It maps (source magnitudes, magnitudes and angles at the load nodes) to the model's inputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.tensors import Tensors
from gridse.invertible import DipDNN


@dataclass(frozen=True, eq=False)
class Spread(Tensors):
    """The linear map from the DipDNN's voltages to those of all nodes."""

    columns: Tensor
    """Where the DipDNN's voltages are among the outputs."""
    matrix: Tensor
    offset: Tensor

    @classmethod
    def fit(cls, columns: Tensor, estimated: Tensor, voltages: Tensor) -> "Spread":
        """Regress the other nodes' voltages on the DipDNN's estimates; its own pass through unchanged."""
        centred = estimated - estimated.mean(dim=0)
        gram = centred.T @ centred
        gram += (1e-9 * gram.diagonal().mean() + 1e-18) * torch.eye(len(gram), dtype=gram.dtype)
        matrix = torch.linalg.solve(gram, centred.T @ (voltages - voltages.mean(dim=0)))
        offset = voltages.mean(dim=0) - estimated.mean(dim=0) @ matrix
        matrix[:, columns], offset[columns] = torch.eye(len(columns), dtype=gram.dtype), 0.0
        return cls(columns, matrix, offset)


@dataclass(frozen=True, eq=False)
class AnalyticInverse(Tensors):
    """The closed-form inverse, with its triangular factors inverted once and its fixed maps folded into them."""

    centre: Tensor
    first: Tensor
    kinks: Tensor
    gains: Tensor
    hidden: Tensor
    hidden_offsets: Tensor
    last: Tensor
    last_offset: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, dipdnn: DipDNN, spread: Spread) -> "AnalyticInverse":
        """Fold a float64 network."""
        layers = dipdnn.layers
        weights = layers.stack().inverse_weights().flip(0).mT
        offsets = -(layers.bias.flip(0)[:, None] @ weights)[:, 0]
        end = dipdnn.x_end.inverse_matrix @ spread.matrix
        return cls(
            centre=dipdnn.y_end.centre,
            first=dipdnn.y_end.matrix,
            kinks=layers.kink.detach().flip(0),
            gains=1 / layers.slopes().flip(0) - 1,
            hidden=weights[:-1].contiguous(),
            hidden_offsets=offsets[:-1],
            last=weights[-1] @ end,
            last_offset=offsets[-1] @ end + dipdnn.x_end.centre @ spread.matrix + spread.offset,
        )

    def __call__(self, x: Tensor) -> Tensor:
        """Magnitudes, then angles in each node's frame."""
        values = (x - self.centre) @ self.first
        weights, offsets = [*self.hidden, self.last], [*self.hidden_offsets, self.last_offset]
        for kink, gain, weight, offset in zip(self.kinks, self.gains, weights, offsets, strict=True):
            values = torch.addmm(offset, values.addcmul_((values - kink).clamp_max_(0), gain), weight)
        return values
