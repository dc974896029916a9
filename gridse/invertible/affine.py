"""Fixed affine maps that precondition an invertible network."""

import torch
from torch import Tensor, nn

# Hidden directions are scaled by their effect to this power: at 0 the kinks blur, and at 1 the weak directions drown.
EMPHASIS = 0.6


class Affine(nn.Module):
    """The fixed map `hidden = (value - centre) @ matrix`, and its inverse. It starts as the identity."""

    centre: Tensor
    matrix: Tensor
    inverse_matrix: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("matrix", torch.eye(features))
        self.register_buffer("inverse_matrix", torch.eye(features))

    def forward(self, value: Tensor) -> Tensor:
        return (value - self.centre) @ self.matrix

    def inverse(self, hidden: Tensor) -> Tensor:
        return hidden @ self.inverse_matrix + self.centre

    def is_identity(self) -> bool:
        """Whether it is as it was built."""
        return not self.centre.any() and torch.equal(self.matrix, torch.eye(len(self.centre)).to(self.matrix))

    def divide_first(self, units: Tensor) -> None:
        """Make it a map of values whose first columns are this many times as large."""
        units = nn.functional.pad(units, (0, len(self.centre) - len(units)), value=1.0)
        self.centre, self.matrix = self.centre * units, self.matrix / units[:, None]
        self.inverse_matrix = self.inverse_matrix * units


def precondition(x_end: Affine, y_end: Affine, slope: Tensor, x: Tensor, y: Tensor, *, floor: float = 1e-4) -> None:
    """Set both ends so that the identity between them is the linear fit `x = y @ slope + constant`.

    Singular values below `floor` times the largest are raised to it, which keeps constant and collinear columns
    invertible. Hidden units are a random rotation of the singular directions, so each of them sees the strong ones.
    """
    scale = y.std(dim=0)
    scale = scale.clamp_min(1e-3 * scale.median() + 1e-6 * scale.max() + 1e-12)
    left, singular, right = torch.linalg.svd(scale[:, None] * slope)
    spread = (y / scale @ left).std(dim=0).clamp_min(0.1)
    effect = singular.clamp_min(floor * singular[0]) * spread
    weight = (effect / effect[0]) ** EMPHASIS
    weight = weight / weight.square().mean().sqrt()
    turn = torch.linalg.qr(torch.randn_like(slope))[0]
    y_end.centre, x_end.centre = y.mean(dim=0), x.mean(dim=0)
    y_end.matrix = left / scale[:, None] * (weight / spread) @ turn
    y_end.inverse_matrix = turn.T * (spread / weight) @ left.T * scale
    x_end.matrix = right.T * (weight / effect) @ turn
    x_end.inverse_matrix = turn.T * (effect / weight) @ right


def correct(end: Affine, values: Tensor, errors: Tensor) -> None:
    """Take out of a network's last map the part of its errors that is linear in its values, which Adam leaves behind.

    The fit minimises the errors' lengths, by reweighted least squares.
    """
    hidden = torch.nn.functional.pad(end(values), (0, 1), value=1.0)
    left = errors
    for _ in range(3):
        lengths = left.norm(dim=1, keepdim=True)
        weighted = hidden / (lengths + lengths.median() + 1e-30)
        gram = weighted.T @ hidden
        gram += 1e-6 * gram.diagonal().mean() * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        linear = torch.linalg.solve(gram, weighted.T @ errors)
        left = errors - hidden @ linear
    change = torch.eye(len(end.matrix), dtype=linear.dtype, device=linear.device) - linear[:-1] @ end.matrix
    end.centre, end.inverse_matrix = end.centre - linear[-1], change @ end.inverse_matrix
    end.matrix = torch.linalg.solve(change, end.matrix, left=False)
