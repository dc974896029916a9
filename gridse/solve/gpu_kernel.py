"""The tuned solver on a GPU, with a snapshot in each thread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gridse.errors import GridseError
from gridse.model.problem import ALL_STATES, Detail, Figure, Problem, Solution, State
from gridse.solve import cuda
from gridse.solve.analytic import Analytic
from gridse.solve.packing import packed, state_bits
from gridse.solve.solver import MOST_STEPS


@dataclass(frozen=True)
class Gpu:
    """The `Engine` of a device."""

    device: torch.device

    def __call__(self, problem: Problem, real: type[np.floating], analytic: Analytic | None = None) -> "GpuKernel":
        return GpuKernel(problem, real, analytic, self.device)


class GpuKernel:
    """A problem in a device's memory. With `analytic`, it gives the DipDNN's voltages, and writes the shifts."""

    def __init__(
        self, problem: Problem, real: type[np.floating], analytic: Analytic | None, device: torch.device
    ) -> None:
        self.problem, self.real, self.analytic, self.device = problem, real, analytic, device
        self.dtype = torch.float64 if real is np.float64 else torch.float32
        self._kept: list[Tensor] = []
        self._feeder = self._place(packed(problem, analytic, real, self._place))
        self._sizes = [self._memory_size(has_details) for has_details in (False, True)]

    def __reduce__(self) -> tuple:
        """A copy must not share the tables' addresses."""
        return GpuKernel, (self.problem, self.real, self.analytic, self.device)

    def __call__(
        self, z: np.ndarray, std: np.ndarray | None, shifts: np.ndarray | None, *, most_steps: int, details: bool
    ) -> Solution:
        """As the CPU's kernel, on arrays of the host."""
        values = torch.tensor(z, device=self.device)
        stds = None if std is None else torch.tensor(std, device=self.device)
        moved = None if shifts is None else torch.tensor(shifts, dtype=self.dtype, device=self.device)
        shape = Detail.count, len(self.problem.tree.parent), len(z)
        told = values.new_empty(shape, dtype=self.dtype) if details else None
        states, figures = self.on_device(values, stds, moved, told, most_steps=most_steps)
        if self.analytic is not None and shifts is not None and moved is not None:
            shifts[:] = moved.numpy(force=True)
        found = states.numpy(force=True), figures.double().numpy(force=True)
        return Solution(*found, None if told is None else told.numpy(force=True))

    def on_device(
        self,
        z: Tensor,
        std: Tensor | None,
        shifts: Tensor | None,
        details: Tensor | None = None,
        *,
        most_steps: int = MOST_STEPS,
        columns: Sequence[State] = ALL_STATES,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The states and the figures. Any `details` are filled; they and the `shifts` have the kernel's precision."""
        size = self._sizes[details is not None]
        z, std = z.contiguous(), None if std is None else std.to(z).contiguous()
        states = z.new_empty(len(State), len(z), len(self.problem.nodes)) if out is None else out
        figures = z.new_empty(len(z), len(Figure), dtype=self.dtype)
        if not len(z):
            return states, figures
        block_bytes = cuda.BLOCK_THREADS * size * self.dtype.itemsize
        if not (blocks := min(math.ceil(len(z) / cuda.BLOCK_THREADS), cuda.most_blocks(self.device, block_bytes))):
            raise GridseError(f"this feeder needs {block_bytes / 1e9:.2g} GB more on the GPU; use --device cpu")
        memory = figures.new_empty(blocks * cuda.BLOCK_THREADS * size)
        job = [z.dtype == torch.float64, most_steps, len(z), 0 if std is None or std.ndim == 1 else z.shape[1], size]
        tables = z, std, shifts, states, figures, memory, details
        addresses = (0 if part is None else part.data_ptr() for part in tables)
        words = np.array([*job, state_bits(columns), self._feeder, *addresses])
        cuda.launch("gridse_estimate", words, blocks, self.device, self.real)
        return states, figures

    def _memory_size(self, has_details: bool) -> int:
        size = torch.zeros(1, dtype=torch.int64, device=self.device)
        job = [*[0] * 6, self._feeder, 0, 0, 0, size.data_ptr(), 0, 0, has_details]
        cuda.launch("gridse_size", np.array(job), 1, self.device, self.real)
        return int(size)

    def _place(self, array: np.ndarray) -> int:
        self._kept.append(torch.tensor(np.ascontiguousarray(array).ravel().view(np.uint8), device=self.device))
        return self._kept[-1].data_ptr()
