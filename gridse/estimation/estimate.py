"""An estimate as arrays, in the tables' units."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from gridse.estimation.layout import Layout
from gridse.estimation.methods import Solution
from gridse.estimation.tensors import wrapped

Array = TypeVar("Array", np.ndarray, Tensor)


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
    def of(solution: Solution, layout: Layout, frame_rad: Tensor) -> "Estimate[Tensor]":
        """A solution in the tables' units."""
        (vm_pu, va_rad), (vm_std, va_std) = solution.voltages.chunk(2, dim=1), solution.variance.sqrt().chunk(2, dim=1)
        set_aside = vm_pu.new_full((len(vm_pu), len(layout.channels)), math.nan)
        rows, slots = solution.aside.nonzero().T
        if len(rows):
            inputs, nodes = len(layout.inputs), len(layout.nodes)
            is_angle = (slots >= inputs + nodes) & (slots < inputs + 2 * nodes)
            expected = solution.expected[rows, slots]
            expected[is_angle] = wrapped(expected[is_angle] + frame_rad[slots[is_angle] - inputs - nodes]).rad2deg()
            set_aside[rows, torch.cat([layout.input_columns, layout.output_columns]).to(slots.device)[slots]] = expected
        va_degree = wrapped(va_rad + frame_rad).rad2deg_()
        return Estimate(
            vm_pu,
            va_degree,
            vm_std,
            va_std.rad2deg(),
            solution.residual,
            solution.status,
            solution.redundancy,
            set_aside,
        )
