"""What the engine and its compiled kernel agree on."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from gridse.estimation.layout import Layout
from gridse.estimation.tensors import Tensors
from gridse.tables.schema import Deviations

# Float32 rounds a voltage by about 1e-7 pu. It serves where the voltmeters err by far more.
FLOAT32_STD = {"vm_pu": 1e-4, "va_degree": 5e-3}
# Any positive deviation works; beyond these, nothing changes but the risk of overflow.
STD_RANGE = (1e-12, 1e9)


class Next(IntEnum):
    """Where a snapshot goes after the kernel."""

    done = 0
    general = 1
    reference = 2


@dataclass(frozen=True, eq=False)
class StdRules(Tensors):
    """For each channel, the default deviation's share and floor, and the least deviation that float32 serves."""

    share: Tensor
    floor: Tensor
    least: Tensor

    @classmethod
    def of(cls, layout: Layout) -> "StdRules":
        """The rules of a model's channels."""
        sources = layout.source_buses
        rules = [
            (*Deviations().share_and_floor(c, at_source=c.bus in sources), FLOAT32_STD.get(c.quantity, 1e-15))
            for c in layout.channels
        ]
        return cls(*torch.tensor(rules, dtype=torch.float64).T.contiguous())

    def defaults(self, values: Tensor) -> Tensor:
        """The deviations of readings that state none."""
        return torch.maximum(self.share * values.abs(), self.floor)
