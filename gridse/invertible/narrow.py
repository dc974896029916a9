"""A DipDNN of any width, whose layers act on a few directions only."""

from typing import Any

import torch
from torch import Tensor

from gridse.invertible.base import TwoWay
from gridse.invertible.dipdnn import DipDNN
from gridse.invertible.sparse_map import SparseMap


class NarrowDipDNN(TwoWay):
    """A fixed linear map from y to x, then a DipDNN on a few directions of x, and the identity on the rest.

    The map may also give values that x leaves out; `columns` says where x is among these outputs.
    """

    max_features = 1_000_000
    centre: Tensor
    into: Tensor
    """From y to the core's coordinates of the fixed map's result."""
    out: Tensor
    """From a change of those coordinates to the outputs."""
    offset: Tensor
    columns: Tensor

    def __init__(self, features: int, *, outputs: int, unknowns: int, entries: int, core: dict[str, Any]) -> None:
        super().__init__(features, outputs=outputs, unknowns=unknowns, entries=entries, core=core)
        self.fixed, self.core = SparseMap(features, unknowns, outputs, entries), DipDNN(**core).double()
        width = self.core.features
        shapes = {"centre": [features], "into": [features, width], "out": [width, outputs], "offset": [outputs]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("columns", torch.zeros(features, dtype=torch.long))

    @classmethod
    def of(cls, fixed: SparseMap, core: DipDNN, **buffers: Tensor) -> "NarrowDipDNN":
        """From its parts, which it shares."""
        sizes = {"outputs": len(fixed.picks), "unknowns": fixed.unknowns, "entries": len(fixed.values)}
        with torch.device("meta"):
            model = cls(fixed.inputs, **sizes, core=core.options)
        for name, part in {"fixed": fixed, "core": core, **buffers}.items():
            setattr(model, name, part.contiguous() if isinstance(part, Tensor) else part)
        return model.eval()

    def outputs(self, y: Tensor) -> Tensor:
        """The closed-form inverse, with the values that x leaves out."""
        y = self.padded(y) - self.centre
        linear = y @ self.into
        return self.fixed(y) + (self.core.inverse(linear) - linear) @ self.out + self.offset

    def inverse(self, y: Tensor) -> Tensor:
        """Map y to x."""
        return self.outputs(y)[..., self.columns]

    def forward(self, x: Tensor) -> Tensor:
        """Map x to y."""
        x = self.padded(x) - self.offset[self.columns]
        bent = self.fixed.back(x, self.columns) @ self.into
        return self.fixed.back(x - (bent - self.core(bent)) @ self.out[:, self.columns], self.columns) + self.centre
