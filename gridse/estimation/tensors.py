"""Estimates of readings that are torch's tensors, made on the device where they lie."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gridse.estimation.twin import Twin
from gridse.model.problem import ALL_STATES, Figure, State
from gridse.solve import cuda
from gridse.solve.analytic import NO_SOLUTION_PU
from gridse.solve.bad_data import SIGNS, TESTED, limits
from gridse.solve.estimate import Estimate, Method
from gridse.solve.gpu_kernel import Gpu, GpuKernel
from gridse.solve.solver import Engine
from gridse.solve.tuned import Kernel
from gridse.tables.schema import Status


def estimate_tensors(
    twin: Twin,
    z: Tensor,
    std: Tensor | None,
    method: Method,
    engine: Engine,
    columns: Sequence[State],
    out: Tensor | None,
) -> Estimate[Tensor]:
    """As `Twin.estimate`."""
    if z.is_cuda and cuda.is_available() and engine is Kernel:
        return estimate_on_gpu(twin, z, std, method, columns, out)
    stds, into = None if std is None else std.numpy(force=True), out.numpy() if out is not None and out.is_cpu else None
    estimate = twin.estimate(z.numpy(force=True), stds, method, engine, columns, into)
    return estimate.converted(partial(torch.as_tensor, device=z.device))


def estimate_on_gpu(
    twin: Twin,
    z: Tensor,
    std: Tensor | None,
    method: Method,
    columns: Sequence[State] = ALL_STATES,
    out: Tensor | None = None,
) -> Estimate[Tensor]:
    """One pass serves the snapshots that raise no doubt. The host steers the others' search, and the GPU solves it."""
    gpu, shifts, is_usual = Gpu(z.device), None, torch.ones(len(z), dtype=torch.bool, device=z.device)
    std = None if std is None else std.to(z.device)
    if method == "analytic" or len(twin.trust.shares):
        kernel, shifts = twin.analytic_kernel(gpu), z.new_zeros(len(z), twin.problem.shift_count, dtype=torch.float32)
        assert isinstance(kernel, GpuKernel)
        states, figures = kernel.on_device(z, std, shifts, columns=columns if method == "analytic" else (), out=out)
        is_usual = _is_passed(twin, figures) & (figures[:, Figure.residual] <= NO_SOLUTION_PU)
        shifts, out = shifts.clamp(shifts.new_tensor(-twin.most_shifts), shifts.new_tensor(twin.most_shifts)), states
    if method == "refined":
        kernel = twin.solver("refined", gpu).single
        assert isinstance(kernel, GpuKernel)
        states, figures = kernel.on_device(z, std, shifts, columns=columns, out=out)
        is_usual &= _is_passed(twin, figures)
    redundancy, residual = figures[:, Figure.redundancy].long(), figures[:, Figure.residual].to(states.dtype)
    is_outside = (figures[:, Figure.beyond] > 0) | (figures[:, Figure.distance] > twin.usual_distance)
    status = is_outside.to(torch.int8) * int(Status.extrapolated)

    rows = torch.nonzero(~is_usual | ((redundancy <= 0) & z.isnan().all(dim=1)))[:, 0]
    stds = None if std is None else (std if std.ndim == 1 else std[rows]).numpy(force=True)
    some = twin.estimate(z[rows].numpy(force=True), stds, method, gpu).converted(partial(torch.tensor, device=z.device))
    states[:, rows], residual[rows], status[rows], redundancy[rows] = some.arrays[:4]
    return Estimate(states, residual, status, redundancy, rows[some.aside_rows], some.expected, tuple(columns))


def _is_passed(twin: Twin, figures: Tensor) -> Tensor:
    table = figures.new_tensor(np.array(limits(len(twin.problem.channels), len(twin.problem.loads.buses))))
    redundancy = figures[:, Figure.redundancy].long().clamp(0, len(table) - 1)
    return (figures[:, TESTED.tolist()] * figures.new_tensor(SIGNS) <= table[redundancy]).all(dim=1)
