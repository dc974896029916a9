"""The linear fit that a network starts from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.invertible.affine import Affine, precondition

RIDGES = (1e-12, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0, 3.0, 10.0)
Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Ridge:
    """Ridge regression on standardised inputs."""

    centre: Tensor
    slope: Tensor
    level: Tensor

    @classmethod
    def fit(cls, training: Pair, validation: Pair) -> "Ridge":
        """From (inputs, targets), with the penalty that does best on the validation pair."""
        inputs, targets = training
        centre, scale, level = inputs.mean(dim=0), inputs.std(dim=0).clamp_min(1e-9), targets.mean(dim=0)
        left, singular, right = torch.linalg.svd((inputs - centre) / scale, full_matrices=False)
        moments, checked = left.T @ (targets - level), (validation[0] - centre) / scale @ right.T
        gains = [(singular / (singular.square() + ridge * len(inputs)))[:, None] for ridge in RIDGES]
        gain = min(gains, key=lambda gain: float((checked @ (gain * moments) + level - validation[1]).norm()))
        return cls(centre, right.T @ (gain * moments) / scale[:, None], level)

    def __call__(self, inputs: Tensor) -> Tensor:
        return (inputs - self.centre) @ self.slope + self.level


def start_at_linear_fit(to_end: Affine, from_end: Affine, training: Pair, validation: Pair) -> None:
    """Set two ends, so that the identity between them is the regression of a pair's second part on its first."""
    (source, target), features = training, len(to_end.centre)
    if target.shape[1] > source.shape[1]:  # only the narrower side can be a function of the wider
        return start_at_linear_fit(from_end, to_end, training[::-1], validation[::-1])
    (wide, narrow), slope = (source.shape[1], target.shape[1]), Ridge.fit(training, validation).slope
    size = target.std(dim=0).mean()
    if narrow < wide:
        # The target's padding takes what the regression back leaves of the source, so zero padding gives that fit.
        scale = source.std(dim=0).clamp_min(1e-3 * source.std(dim=0).mean())
        back = Ridge.fit(training[::-1], validation[::-1]).slope / scale
        rest = torch.linalg.qr(back.T, mode="complete")[0][:, narrow:] / scale[:, None]
        slope = torch.cat([slope, rest * size], dim=1)
    slope = torch.block_diag(slope, size * torch.eye(features - wide).to(slope))
    # Padding that both sides have gets a unit scale, from numbers that stand in for it.
    source = torch.cat([source, torch.randn(len(source), features - wide).to(source)], dim=1)
    precondition(to_end, from_end, slope, torch.nn.functional.pad(target, (0, features - narrow)), source)
    from_end.centre[wide:] = 0.0


def spreads(values: Tensor) -> Tensor:
    """Each column's standard deviation, or 1 where it is constant but for rounding."""
    std = values.std(dim=0)
    return torch.where(std > 1e-9 * values.abs().mean(dim=0), std, 1.0)


def standardise(end: Affine, values: Tensor) -> None:
    """Set an end to the plain standardisation of each column."""
    scale, width = spreads(values), values.shape[1]
    end.centre[:width] = values.mean(dim=0)
    end.matrix[:width, :width], end.inverse_matrix[:width, :width] = torch.diag(1 / scale), torch.diag(scale)
