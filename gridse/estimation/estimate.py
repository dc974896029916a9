"""An estimate as arrays, in the tables' units."""

import math
from dataclasses import dataclass, fields
from typing import Generic, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from gridse.estimation.layout import Layout
from gridse.estimation.tensors import wrapped

Array = TypeVar("Array", np.ndarray, Tensor)
Method = Literal["refined", "analytic"]


@dataclass(frozen=True)
class Estimate(Generic[Array]):
    """Voltages and their deviations, shape (snapshots, nodes), and figures for each snapshot."""

    vm_pu: Array
    va_degree: Array
    vm_pu_std: Array
    va_degree_std: Array
    residual: Array
    """The physics-consistency misfit [pu]."""
    status: Array
    """Codes of `gridse.Status`: 0 ok, 1 corrected, 2 extrapolated, 3 suspect."""
    redundancy: Array
    """How many readings there were to test the others with."""
    set_aside: Array
    """Shape (snapshots, channels): for each reading that was set aside, the value that the others imply. Else NaN."""

    @staticmethod
    def empty(z: Tensor, nodes: int) -> "Estimate[Tensor]":
        """Room for the estimate of some readings."""
        vm_pu, va_degree, vm_std, va_std = _room(z, 4, len(z), nodes)
        status, redundancy = (z.new_empty(len(z), dtype=dtype) for dtype in (torch.int8, torch.long))
        return Estimate(vm_pu, va_degree, vm_std, va_std, z.new_empty(len(z)), status, redundancy, _room(z, *z.shape))

    def write(
        self: "Estimate[Tensor]",
        rows: Tensor | slice,
        voltages: Tensor,
        variance: Tensor,
        frame_rad: Tensor,
        *figures: Tensor,
    ) -> None:
        """Put in magnitudes then angles in each node's frame, and the residual, status and redundancy."""
        (vm_pu, va_rad), (vm_std, va_std) = voltages.chunk(2, dim=1), variance.sqrt().chunk(2, dim=1)
        parts = vm_pu, wrapped(va_rad + frame_rad).rad2deg_(), vm_std, va_std.rad2deg_(), *figures
        for field, part in zip(fields(self), parts, strict=False):
            column = getattr(self, field.name)
            column[rows] = part if isinstance(rows, slice) else part.to(column)
        self.set_aside[rows] = math.nan

    def write_aside(
        self: "Estimate[Tensor]", rows: Tensor, aside: Tensor, expected: Tensor, layout: Layout, frame_rad: Tensor
    ) -> None:
        """Put in what the readings that were set aside should have been. Both are of the inputs, then the outputs."""
        places, slots = aside.nonzero().T
        inputs, nodes = len(layout.inputs), len(layout.nodes)
        is_angle = (slots >= inputs + nodes) & (slots < inputs + 2 * nodes)
        expected = expected[places, slots]
        expected[is_angle] = wrapped(expected[is_angle] + frame_rad[slots[is_angle] - inputs - nodes]).rad2deg()
        columns = torch.cat([layout.input_columns, layout.output_columns]).to(rows.device)[slots.to(rows.device)]
        self.set_aside[rows[places.to(rows.device)], columns] = expected.to(self.set_aside)


def _room(like: Tensor, *shape: int) -> Tensor:
    """numpy asks the system for huge pages, which are far quicker to fill for the first time."""
    return torch.from_numpy(np.empty(shape, like[:0].numpy().dtype)) if like.is_cpu else like.new_empty(shape)
