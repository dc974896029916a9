"""An estimate as arrays, in the tables' units."""

import math
from dataclasses import dataclass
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
    """Voltages, consumption and their deviations, shape (snapshots, nodes), and figures for each snapshot."""

    vm_pu: Array
    va_degree: Array
    vm_pu_std: Array
    va_degree_std: Array
    p_mw: Array
    """NaN, as are the next three, on a three-phase feeder and in a snapshot that has no solution."""
    q_mvar: Array
    p_mw_std: Array
    q_mvar_std: Array
    residual: Array
    """The physics-consistency misfit [pu]."""
    status: Array
    """Codes of `gridse.Status`: 0 ok, 1 corrected, 2 extrapolated, 3 suspect."""
    redundancy: Array
    """How many readings there were to test the others with."""
    aside_rows: Array
    """The snapshots that `expected` has a row for. No reading was set aside in the others."""
    expected: Array
    """By channel: for each reading that was set aside, the value that the others imply. Else NaN."""

    @property
    def set_aside(self) -> Array:
        """`expected`, with a row for every snapshot."""
        expected = torch.as_tensor(self.expected)
        whole = expected.new_full((len(self.status), expected.shape[1]), math.nan)
        whole[self.aside_rows] = expected
        return whole if isinstance(self.expected, Tensor) else whole.numpy()

    @staticmethod
    def empty(z: Tensor, nodes: int) -> "Estimate[Tensor]":
        """Room for the voltages that some readings give."""
        by_node = *_room(z, 4, len(z), nodes), *z.new_full((1, 1, 1), math.nan).expand(4, len(z), nodes)
        status, redundancy = (z.new_empty(len(z), dtype=dtype) for dtype in (torch.int8, torch.long))
        rows = torch.arange(len(z), device=z.device)
        parts = *by_node, z.new_empty(len(z)), status, redundancy, rows, _room(z, *z.shape)
        return Estimate(*parts)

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
        columns = self.vm_pu, self.va_degree, self.vm_pu_std, self.va_degree_std, self.residual, self.status
        for column, part in zip((*columns, self.redundancy), parts, strict=True):
            column[rows] = part if isinstance(rows, slice) else part.to(column)
        self.expected[rows] = math.nan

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
        self.expected[rows[places.to(rows.device)], columns] = expected.to(self.expected)


def _room(like: Tensor, *shape: int) -> Tensor:
    """numpy asks the system for huge pages, which are far quicker to fill for the first time."""
    return torch.from_numpy(np.empty(shape, like[:0].numpy().dtype)) if like.is_cpu else like.new_empty(shape)
