"""The alternative to masks that the DipDNN paper tried: free weights, put right after each step."""

import math

import torch
from torch import Tensor

from gridse.invertible import DipDNN
from gridse.invertible.dipdnn import TriangularLayers

LEAST_DIAGONAL = 1e-6


class CorrectedLayers(TriangularLayers):
    """The wrong triangle is zeroed, and a diagonal that turned negative is mirrored, before each use."""

    def weights(self, factors: Tensor | None = None) -> Tensor:
        """Here `log_diagonal` holds the diagonal itself, less 1."""
        self.off_diagonal.data.mul_(self.mask)
        self.log_diagonal.data.add_(1).abs_().clamp_min_(LEAST_DIAGONAL).sub_(1)
        return self.off_diagonal / math.sqrt(self.mask.shape[-1]) + torch.diag_embed(1 + self.log_diagonal)


class PostStepDipDNN(DipDNN):
    """A DipDNN of such layers, with sharp corners. Train it untied, or its diagonals stay at 1."""

    def __init__(self, features: int) -> None:
        super().__init__(features, rounded=False)
        self.layers = CorrectedLayers(features, self.blocks, None, 0.0, is_rounded=False)
