"""Fill an estimate's arrays, some snapshots at a time. The dense twin leaves the powers empty."""

import math

import numpy as np
import torch
from torch import Tensor

from gridse.estimation.estimate import Estimate
from gridse.estimation.layout import Layout
from gridse.estimation.tensors import wrapped


def empty_estimate(z: Tensor, nodes: int) -> Estimate[Tensor]:
    """Room for the voltages that some readings give."""
    by_node = *_room(z, 4, len(z), nodes), *z.new_full((1, 1, 1), math.nan).expand(4, len(z), nodes)
    status, redundancy = (z.new_empty(len(z), dtype=dtype) for dtype in (torch.int8, torch.long))
    rows = torch.arange(len(z), device=z.device)
    parts = *by_node, z.new_empty(len(z)), status, redundancy, rows, _room(z, *z.shape)
    return Estimate(*parts)


def write_states(
    result: Estimate[Tensor],
    rows: Tensor | slice,
    voltages: Tensor,
    variance: Tensor,
    frame_rad: Tensor,
    *figures: Tensor,
) -> None:
    """Put in magnitudes then angles in each node's frame, and the residual, status and redundancy."""
    (vm_pu, va_rad), (vm_std, va_std) = voltages.chunk(2, dim=1), variance.sqrt().chunk(2, dim=1)
    parts = vm_pu, wrapped(va_rad + frame_rad).rad2deg_(), vm_std, va_std.rad2deg_(), *figures
    columns = result.vm_pu, result.va_degree, result.vm_pu_std, result.va_degree_std, result.residual, result.status
    for column, part in zip((*columns, result.redundancy), parts, strict=True):
        column[rows] = part if isinstance(rows, slice) else part.to(column)
    result.expected[rows] = math.nan


def write_aside(
    result: Estimate[Tensor], rows: Tensor, aside: Tensor, expected: Tensor, layout: Layout, frame_rad: Tensor
) -> None:
    """Put in what the readings that were set aside should have been. Both are of the inputs, then the outputs."""
    places, slots = aside.nonzero().T
    inputs, nodes = len(layout.inputs), len(layout.nodes)
    is_angle = (slots >= inputs + nodes) & (slots < inputs + 2 * nodes)
    expected = expected[places, slots]
    expected[is_angle] = wrapped(expected[is_angle] + frame_rad[slots[is_angle] - inputs - nodes]).rad2deg()
    columns = torch.cat([layout.input_columns, layout.output_columns]).to(rows.device)[slots.to(rows.device)]
    result.expected[rows[places.to(rows.device)], columns] = expected.to(result.expected)


def _room(like: Tensor, *shape: int) -> Tensor:
    """numpy asks the system for huge pages, which are far quicker to fill for the first time."""
    return torch.from_numpy(np.empty(shape, like[:0].numpy().dtype)) if like.is_cpu else like.new_empty(shape)
