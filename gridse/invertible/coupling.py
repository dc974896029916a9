"""Coupling networks: NICE ("NICE: Non-linear Independent Components Estimation") and the DipDNN paper's variants."""

import torch
from torch import Tensor, nn

from gridse.invertible.base import Layers, Network, at_least_one, leaky, positive, silent_mlp, usual_width


class CouplingLayer(nn.Module):
    """`kept` becomes `a kept`, and `changed` becomes `b changed + t(kept)`, with a Leaky ReLU where `bend` says."""

    def __init__(self, kept: int, changed: int, shift: nn.Module, bend: str | None) -> None:
        super().__init__()
        self.shift, self.bend = shift, bend
        self.log_a, self.log_b = nn.Parameter(torch.zeros(kept)), nn.Parameter(torch.zeros(changed))
        if bend:
            self.kink, self.log_slope = nn.Parameter(torch.randn(changed)), nn.Parameter(torch.zeros(changed))

    def forward(self, kept: Tensor, changed: Tensor) -> tuple[Tensor, Tensor]:
        changed = self._bent(changed * positive(self.log_b), "path", 1) + self.shift(kept)
        return kept * positive(self.log_a), self._bent(changed, "sum", 1)

    def inverse(self, kept: Tensor, changed: Tensor) -> tuple[Tensor, Tensor]:
        kept = kept / positive(self.log_a)
        changed = self._bent(changed, "sum", -1) - self.shift(kept)
        return kept, self._bent(changed, "path", -1) / positive(self.log_b)

    def _bent(self, values: Tensor, place: str, sign: int) -> Tensor:
        return leaky(values, self.kink, positive(sign * self.log_slope)) if self.bend == place else values


class CouplingLayers(Layers):
    """Coupling layers that change the second and the first half in turn."""

    def __init__(self, features: int, layers: int, hidden: int, depth: int, bend: str | None) -> None:
        super().__init__()
        if features < 2:
            raise ValueError("a coupling needs two features to split; pad the problem")
        self.halves, self.couplings = [features // 2, features - features // 2], nn.ModuleList()
        for index in range(layers):
            kept, changed = self.halves[index % 2], self.halves[1 - index % 2]
            shift = silent_mlp(kept, hidden, changed, depth) if depth else silent_mlp(kept, kept, changed, 1)[-1]
            self.couplings.append(CouplingLayer(kept, changed, shift, bend))

    def forward(self, x: Tensor) -> Tensor:
        halves = list(x.split(self.halves, dim=-1))
        for index, coupling in enumerate(self.couplings):
            halves[index % 2], halves[1 - index % 2] = coupling(halves[index % 2], halves[1 - index % 2])
        return torch.cat(halves, dim=-1)

    def inverse(self, y: Tensor) -> Tensor:
        halves = list(y.split(self.halves, dim=-1))
        for index, coupling in reversed(list(enumerate(self.couplings))):
            assert isinstance(coupling, CouplingLayer)
            halves[index % 2], halves[1 - index % 2] = coupling.inverse(halves[index % 2], halves[1 - index % 2])
        return torch.cat(halves, dim=-1)


class NICE(Network):
    """Additive couplings. Only from three layers on does every output depend nonlinearly on every input."""

    def __init__(self, features: int, *, layers: int = 4, hidden: int | None = None, depth: int = 1) -> None:
        super().__init__(features, layers=layers, hidden=hidden, depth=depth)
        at_least_one(layers=layers, depth=depth)
        self.layers = CouplingLayers(features, layers, hidden or usual_width(features), depth, None)


class LeakyCoupling(Network):
    """Two couplings with a Leaky ReLU on the direct path, which does the third layer's work.

    `compressed` unfolds it into a sparse plain network: no nested networks, but `depth` pairs of layers in which one
    half is a Leaky ReLU of itself and of a linear map of the other half.
    """

    def __init__(self, features: int, *, hidden: int | None = None, depth: int = 2, compressed: bool = False) -> None:
        super().__init__(features, hidden=hidden, depth=depth, compressed=compressed)
        at_least_one(depth=depth)
        self.layers = (
            CouplingLayers(features, 2 * depth, 0, 0, "sum")
            if compressed
            else CouplingLayers(features, 2, hidden or usual_width(features), depth, "path")
        )
