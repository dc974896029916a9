"""Fit each metered flow. Its current is linear in the source voltages and the load currents, as a node's voltage is."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import ImpedanceForm, regressors
from gridse.progress import track
from gridse.training.dense.identify import Identified
from gridse.training.dense.impedance_prior import load_kernel
from gridse.training.dense.noise import MEDIAN_SQUARE, OUTLIER_SIGMAS

# The fit does less of several things on a feeder with more inputs than this.
WIDE_INPUTS = 400

ROUNDS = 8
# The mean squared step, in posterior standard deviations, at which a fit stops.
SETTLED = 0.01
IMAGINARY_SHARE = 0.1


@dataclass(frozen=True)
class FittedFlows:
    """The twin with its flows, and the covariance of each flow's row, shape (flows, parameters, parameters)."""

    twin: ImpedanceForm
    covariance: Tensor


def fit_flows(
    identified: Identified, x_variance: Tensor, y: Tensor, y_variance: Tensor, known_nodes: Tensor
) -> FittedFlows:
    """Fit to readings `y` of P, Q and current, shape (snapshots, 3, flows). `known_nodes` is -1 for a line's end."""
    twin, drive = identified.twin, identified.drive
    design = regressors(drive, twin.sources)
    v_pu = torch.polar(*twin.outputs(drive).chunk(2, dim=1))
    kernel = load_kernel(identified.kernel, identified.fitted, twin.loads)
    spread = kernel.diagonal().sqrt()
    alike = kernel / spread / spread[:, None] + 0.05 * torch.eye(len(kernel), dtype=kernel.dtype)
    total_pu = drive[:, twin.sources :].view(len(drive), 2, -1).sum(dim=2).norm(dim=1).mean()
    shunts = total_pu.square() * torch.eye(twin.sources, dtype=kernel.dtype) + 1e-18
    prior_precision = torch.linalg.inv(torch.block_diag(shunts, alike, shunts, IMAGINARY_SHARE**2 * alike))

    count, width = y.shape[2], design[0].shape[1]
    rows, covariance = y.new_zeros(count, width), y.new_zeros(count, width, width)
    nodes, ka_per_pu = known_nodes.clone(), y.new_ones(count)
    for flow in track(range(count), "Fitting the metered flows"):
        read, variance = y[:, :, flow].T, y_variance[:, :, flow].T
        if nodes[flow] < 0:
            nodes[flow] = _nearest_node(read, v_pu, design, prior_precision)
        v_here = v_pu[:, nodes[flow]]
        power_pu = (torch.hypot(read[0], read[1].nan_to_num(0.0)) / v_here.abs()).nanmedian()
        ka_per_pu[flow] = (read[2].nanmedian() / power_pu.nan_to_num(float(total_pu)).clamp_min(1e-12)).nan_to_num(1.0)
        rows[flow], covariance[flow], ka_per_pu[flow] = _fit_flow(
            read,
            variance,
            v_here,
            design,
            x_variance[:, twin.sources :],
            prior_precision,
            ka_per_pu[flow].clamp_min(1e-9),
        )
    response = rows.view(count, 2, width // 2).transpose(1, 2)
    return FittedFlows(replace(twin, flow_response=response, flow_nodes=nodes, flow_ka_per_pu=ka_per_pu), covariance)


def _nearest_node(read: Tensor, v_pu: Tensor, design: tuple[Tensor, Tensor], prior_precision: Tensor) -> Tensor:
    """No network says where a line ends, so take the node whose voltage makes the line's current most nearly linear."""
    rows = torch.nonzero(~read[:2].isnan().any(dim=0))[:, 0]
    if len(rows) <= len(prior_precision):
        return v_pu.angle().std(dim=0).argmin()
    # Taking every row is dear on wide feeders.
    rows = rows[:: max(1, min(len(prior_precision) // WIDE_INPUTS, len(rows) // len(prior_precision)))]
    i_pu = (torch.complex(read[0], read[1])[rows, None] / v_pu[rows]).conj()
    target, terms = torch.cat([i_pu.real, i_pu.imag]), torch.cat([part[rows] for part in design])
    gram = terms.T @ terms
    gram += 1e-12 * gram.trace() / prior_precision.trace() * prior_precision
    misfit = (target - terms @ torch.linalg.solve(gram, terms.T @ target)).abs().mean(dim=0)
    return (misfit / target.abs().mean(dim=0)).nan_to_num(0.0).argmin()


def _fit_flow(
    read: Tensor,
    variance: Tensor,
    v_pu: Tensor,
    design: tuple[Tensor, Tensor],
    power_variance: Tensor,
    prior_precision: Tensor,
    ka_per_pu: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gauss-Newton. The readings' weights allow for noise in the loads' powers, and for what stays unexplained."""
    # P, Q and the current's magnitude are each a turn of the current's real and imaginary part.
    turns = torch.stack([v_pu, -1j * v_pu, v_pu])
    has_power, loads = ~read[:2].isnan().all(), power_variance.shape[1] // 2
    row = torch.zeros(len(prior_precision), dtype=read.dtype)
    unexplained = (1e-2 * read.abs().nanmean(dim=1, keepdim=True)).square()
    for round_ in range(ROUNDS):
        i_pu = torch.complex(design[0] @ row, design[1] @ row)
        direction = torch.sgn(i_pu) if round_ else torch.ones_like(i_pu)
        if round_ and has_power:
            ka_per_pu = (read[2] / i_pu.abs()).nanmedian().nan_to_num(float(ka_per_pu), float(ka_per_pu))
        turns[2] = ka_per_pu * direction
        residual = read - (turns.conj() * i_pu).real
        from_loads = (power_variance.view(len(v_pu), 2, loads) @ row.view(2, -1)[0, -loads:].square()).T
        expected = variance + torch.cat([from_loads, ka_per_pu.square() * from_loads.mean(dim=0, keepdim=True)])
        if round_:
            typical = (residual.square() / MEDIAN_SQUARE - expected).nanmedian(dim=1, keepdim=True).values
            unexplained = typical.clamp_min(0) + (1e-9 * read.abs().nanmean(dim=1, keepdim=True)).square() + 1e-24
        weight = (1 / (expected + unexplained)).nan_to_num(0.0)
        if round_:
            ratio = (weight * residual.square()).nan_to_num(0.0)
            weight = weight * (ratio < OUTLIER_SIGMAS**2)
        # A magnitude has no sign, so it waits until the powers have set the direction.
        weight[2] *= bool(round_ > 1 or not has_power)
        real, both, imag = (
            (weight * part).sum(dim=0)[:, None] for part in (turns.real**2, turns.real * turns.imag, turns.imag**2)
        )
        information = design[0].T @ torch.addcmul(real * design[0], both, design[1])
        information.addmm_(design[1].T, torch.addcmul(imag * design[1], both, design[0]))
        information += prior_precision + torch.diag(1e-13 * information.diagonal())
        root = torch.linalg.cholesky(information)
        pull = (turns * weight * residual.nan_to_num(0.0)).sum(dim=0)
        gradient = pull.real @ design[0] + pull.imag @ design[1] - prior_precision @ row
        step = torch.cholesky_solve(gradient[:, None], root)[:, 0]
        row = row + step
        if round_ > 1 and gradient @ step < SETTLED * len(row):
            break
    return row, torch.cholesky_inverse(root), ka_per_pu
