"""Estimates of readings that lie on a GPU. Only the few snapshots that raise a doubt go to the CPU, to be decided."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gridse.model.problem import Figure, Problem, State
from gridse.solve import cuda
from gridse.solve.analytic import NO_SOLUTION_PU, Analytic
from gridse.solve.bad_data import SIGNS, TESTED, limits
from gridse.solve.estimate import Estimate
from gridse.solve.packing import packed
from gridse.solve.solver import MOST_STEPS
from gridse.tables.schema import Status

# Of all threads together, in float32 figures: 4 GB.
MOST_MEMORY = 2**30


class GpuKernel:
    """A problem in a device's memory. With `analytic`, it gives the DipDNN's voltages, and writes the shifts."""

    def __init__(self, problem: Problem, analytic: Analytic | None, device: torch.device) -> None:
        self.problem, self.analytic, self.device = problem, analytic, device
        self._kept: list[Tensor] = []
        self._feeder = self._place(packed(problem, analytic, np.float32, self._place))
        self._sizes = [self._memory_size(has_details) for has_details in (False, True)]
        self._limits = torch.tensor(limits(len(problem.channels), len(problem.loads.buses)), device=device)

    def __reduce__(self) -> tuple:
        """A copy must not share the tables' addresses."""
        return GpuKernel, (self.problem, self.analytic, self.device)

    def __call__(
        self, z: Tensor, std: Tensor | None, shifts: Tensor | None, details: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The states, the figures, and which snapshots raise no doubt. `std` has the shape of `z` or of one row.

        Any `details` are filled, in float32 and in the shape that a `Solution` has.
        """
        size = self._sizes[details is not None]
        z, std = z.contiguous(), None if std is None else std.to(z).contiguous()
        states = z.new_empty(len(State), len(z), len(self.problem.nodes))
        figures = z.new_empty(len(z), len(Figure), dtype=torch.float32)
        threads = max(1, min(len(z), cuda.most_threads(self.device), MOST_MEMORY // size))
        blocks = math.ceil(threads / cuda.BLOCK_THREADS)
        memory = figures.new_empty(blocks * cuda.BLOCK_THREADS * size)
        job = [z.dtype == torch.float64, MOST_STEPS, len(z), 0 if std is None or std.ndim == 1 else z.shape[1]]
        tables = z, std, shifts, states, figures, memory, details
        addresses = (0 if part is None else part.data_ptr() for part in tables)
        cuda.launch("gridse_estimate", np.array([*job, size, self._feeder, *addresses]), blocks, self.device)

        redundancy = figures[:, Figure.redundancy].long().clamp(0, len(self._limits) - 1)
        is_usual = (figures[:, TESTED.tolist()] * figures.new_tensor(SIGNS) <= self._limits[redundancy]).all(dim=1)
        if self.analytic is not None:
            is_usual &= figures[:, Figure.residual] <= NO_SOLUTION_PU
        return states, figures, is_usual & ((redundancy > 0) | ~z.isnan().all(dim=1))

    def _memory_size(self, has_details: bool) -> int:
        size = torch.zeros(1, dtype=torch.int64, device=self.device)
        job = [*[0] * 5, self._feeder, 0, 0, 0, size.data_ptr(), 0, 0, has_details]
        cuda.launch("gridse_size", np.array(job), 1, self.device)
        return int(size)

    def _place(self, array: np.ndarray) -> int:
        self._kept.append(torch.tensor(np.ascontiguousarray(array).ravel().view(np.uint8), device=self.device))
        return self._kept[-1].data_ptr()


def decided(
    states: Tensor, figures: Tensor, is_usual: Tensor, usual_distance: float, on_cpu: Callable[[Tensor], Estimate]
) -> Estimate[Tensor]:
    """The kernel's answer, with that of `on_cpu` for the rows that it doubts."""
    is_outside = (figures[:, Figure.beyond] > 0) | (figures[:, Figure.distance] > usual_distance)
    status, rows = is_outside.to(torch.int8) * int(Status.extrapolated), torch.nonzero(~is_usual)[:, 0]
    whole = *states, figures[:, Figure.residual].to(states.dtype), status, figures[:, Figure.redundancy].long()
    *some, aside_rows, expected = (part.to(states.device) for part in vars(on_cpu(rows)).values())
    for array, part in zip(whole, some, strict=True):
        array[rows] = part
    parts = *whole, rows[aside_rows], expected
    return Estimate(*parts)
