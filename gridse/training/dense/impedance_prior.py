"""The prior of Z, `kernel (x) kernel[loads, loads]`, and how the kernel is learned."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import ImpedanceForm

# Of the kernel's diagonal: keeps room for an impedance of a node's own that the history did not show.
KERNEL_FLOOR = 2e-3


@dataclass(frozen=True)
class Posterior:
    """The uncertainty of the fitted rows: `rows @ (variance ** 0.5 * normal draws) @ columns.T`."""

    rows: Tensor
    columns: Tensor
    variance: Tensor


def next_kernel(offset: Tensor, posterior: Posterior, kernel: Tensor, column_prior: Tensor, sources: int) -> Tensor:
    """One step of expectation-maximisation. Z's prior holds the kernel twice, so the step goes half way."""
    is_load = torch.arange(offset.shape[1]) % (offset.shape[1] // 2) >= sources
    root = torch.linalg.cholesky(column_prior[is_load][:, is_load])
    mean, columns = (
        torch.linalg.solve_triangular(root, m[is_load], upper=False) for m in (offset.T, posterior.columns)
    )
    spread = posterior.variance @ columns.square().sum(dim=0)
    target = (mean.T @ mean + posterior.rows * spread @ posterior.rows.T) / len(root)
    half = torch.linalg.cholesky(kernel)
    ratio = torch.linalg.solve_triangular(half, torch.linalg.solve_triangular(half, target, upper=False).T, upper=False)
    values, vectors = torch.linalg.eigh(ratio)
    turned = half @ vectors
    kernel = turned * values.clamp_min(0).sqrt() @ turned.T
    return _floored(kernel)


def _floored(kernel: Tensor) -> Tensor:
    size = (kernel.diagonal() + 0.1 * kernel.diagonal().median()).sqrt()
    values, vectors = torch.linalg.eigh(kernel / size / size[:, None])
    return size[:, None] * (vectors * values.clamp_min(KERNEL_FLOOR) @ vectors.T) * size


def load_kernel(kernel: Tensor, fitted: Tensor, loads: Tensor) -> Tensor:
    """The kernel between load nodes. One without a voltmeter is the average node, plus as much of its own."""
    picks = (loads[:, None] == fitted).to(kernel.dtype)
    blind = picks.sum(dim=1) == 0
    picks[blind] = 1 / len(fitted)
    return picks @ kernel @ picks.T + torch.diag(blind * kernel.diagonal().mean())


def prior_of_columns(kernel: Tensor, twin: ImpedanceForm, fitted: Tensor, drive: Tensor, *, all_angles: bool) -> Tensor:
    """The prior covariance along a row: W and Z, real parts and then imaginary."""
    between_loads = load_kernel(kernel, fitted, twin.loads)
    free = 1 / (KERNEL_FLOOR * kernel.diagonal().median()) * 1e-2
    # Shunts turn the no-load angle as a load would. Where angles go unread, take them for about the size of the load.
    currents = drive[:, twin.sources :].view(len(drive), 2, -1).mean(dim=0)
    turn = free if all_angles else (currents @ between_loads * currents).sum() + 1e-12 * free
    each_source = torch.eye(twin.sources, dtype=kernel.dtype)
    return torch.block_diag(free * each_source, between_loads, turn * each_source, between_loads)
