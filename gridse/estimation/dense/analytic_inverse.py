"""The DipDNN's closed-form inverse as dense products."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.tensors import Tensors
from gridse.invertible.narrow import NarrowDipDNN


@dataclass(frozen=True, eq=False)
class AnalyticInverse(Tensors):
    """`NarrowDipDNN.outputs`, on any device and at any precision. `linear` is its fixed map."""

    centre: Tensor
    linear: Tensor
    into: Tensor
    out: Tensor
    offset: Tensor
    matrices: Tensor
    offsets: Tensor
    kinks: Tensor
    gains: Tensor
    roundings: Tensor

    @classmethod
    def of(cls, dipdnn: NarrowDipDNN) -> "AnalyticInverse":
        """Fold a float64 network."""
        linear = dipdnn.fixed(torch.eye(dipdnn.features, dtype=torch.float64))
        return cls(dipdnn.centre, linear, dipdnn.into, dipdnn.out, dipdnn.offset, *dipdnn.folded())

    def __call__(self, x: Tensor) -> Tensor:
        """Magnitudes, then angles in each node's frame."""
        x = x - self.centre
        start = x @ self.into
        values = torch.addmm(self.offsets[0], start, self.matrices[0])
        for layer, (kink, gain, rounding) in enumerate(zip(self.kinks, self.gains, self.roundings, strict=True), 1):
            values = values.addcmul_(torch.hypot(values - kink, rounding) - (values - kink), gain)
            values = torch.addmm(self.offsets[layer], values, self.matrices[layer])
        return torch.addmm(self.offset, x, self.linear).addmm_(values - start, self.out)
