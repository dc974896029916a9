"""Identify the twin's W and Z from a history, by Bayesian least squares.

Z is fitted, never the admittance, whose fit drowns in voltage noise. Neighbouring nodes have nearly the same rows of
Z, and by reciprocity nearly the same columns. So Z has the Gaussian prior `kernel (x) kernel[loads, loads]`, and the
kernel is learned from the same history. Magnitudes and angles are separate readings, and any of them may be absent.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.noise import VARIANCE_FLOOR, FactorNoise, covariance_with_gaps, excess_factors
from gridse.estimation.tensors import column_means, wrapped
from gridse.estimation.twin import Twin, regressors
from gridse.progress import track

MAX_ROUNDS = 24
KERNEL_ROUNDS = 3
CG_STEPS = 12
# Of the kernel's diagonal: keeps room for an impedance of a node's own that the history did not show.
KERNEL_FLOOR = 2e-3
FIRST_DROP_PU = 0.2
OUTLIER_SIGMAS = 5.0
SHIFT_STEP_RAD = math.radians(30)
SOURCE_OFFSET_RAD = 1e-3


@dataclass(frozen=True)
class InputNoise:
    """How the inputs' errors move the voltages: (modes, voltages), and each mode's variance in each snapshot."""

    modes: Tensor
    variance: Tensor

    def with_factors(self, weight: Tensor, factors: Tensor) -> FactorNoise:
        """The whole noise, given further factors and the independent parts' weights."""
        amplitudes = torch.cat([self.variance, weight.new_ones(len(weight), len(factors))], dim=1)
        return FactorNoise(weight, torch.cat([self.modes, factors]), amplitudes)


@dataclass(frozen=True)
class Posterior:
    """The uncertainty of the fitted rows: `rows @ (variance ** 0.5 * normal draws) @ columns.T`."""

    rows: Tensor
    columns: Tensor
    variance: Tensor


@dataclass(frozen=True)
class Identified:
    """A twin without flows, the nodes whose rows were fitted, and what is known of those."""

    twin: Twin
    fitted: Tensor
    posterior: Posterior
    kernel: Tensor
    drive: Tensor
    node_information: Tensor
    """What a usual node's readings say of its own row."""


def identify(
    x: Tensor, noise_of_x: InputNoise, y: Tensor, y_variance: Tensor, start: Twin, sources: Tensor, *, rounds: int
) -> Identified:
    """Fit to filled inputs `x` and voltage readings `y`: magnitudes, then angles in each node's frame."""
    nodes, count = len(start.response), len(sources)
    is_fitted = ~y.isnan().all(dim=0).view(2, nodes).all(dim=0)
    is_fitted[sources] = False
    fitted = torch.nonzero(is_fitted)[:, 0]
    columns = torch.cat([fitted, nodes + fitted])
    read, stated = y[:, columns], y_variance[:, columns]
    known = replace(noise_of_x, modes=noise_of_x.modes[:, columns])
    usual = stated.nanmedian(dim=0).values.nan_to_num(1.0)
    extra, own_variance = (stated - usual).clamp_min(0), usual.clamp_min(VARIANCE_FLOOR)
    has_angles = ~read[:, len(fitted) :].isnan().all(dim=0)

    twin, factors = start, x.new_zeros(0, len(columns))
    first_variance = FIRST_DROP_PU / x[:, count:].square().mean(dim=0).sqrt().sum().clamp_min(1e-9)
    kernel = first_variance * (torch.eye(len(fitted), dtype=x.dtype) + 1)
    prior_mean = _flat(start.response[fitted])
    model_variance = torch.zeros_like(own_variance)
    misfit, settled = math.inf, 0
    for round_ in track(range(MAX_ROUNDS), "Identifying the twin"):
        drive = _drive(twin, x, y)
        design = regressors(drive, count)
        modelled = twin.outputs(drive)[:, columns]
        residual = _misfit(read, modelled)
        weight = (1 / (own_variance + extra)).masked_fill(read.isnan(), 0.0)
        noise = known.with_factors(weight, factors)
        # While the fit still gains fast, its residuals are misfit and say nothing of the noise.
        previous, misfit = misfit, float(residual.abs().mean())
        settled += bool(settled or misfit > 0.5 * previous)
        if settled:
            noise, own_variance, factors = _refit_noise(residual, noise, extra, own_variance, model_variance, known)
        gram = _Gram(design, noise)
        for _ in range(KERNEL_ROUNDS if settled else 1):
            column_prior = _column_prior(kernel, twin, fitted, drive, all_angles=bool(has_angles.all()))
            posterior = gram.posterior(kernel, column_prior)
            offset = _flat(twin.response[fitted]) - prior_mean
            step = _newton_step(residual, offset, design, noise, posterior, kernel, column_prior)
            residual = residual - _apply(step, design)
            twin = _with_rows(twin, fitted, prior_mean + offset + step)
            used_kernel = kernel
            if round_:
                kernel = _next_kernel(offset + step, posterior, kernel, column_prior, count)
        spread = [(part @ posterior.columns).square().mean(dim=0) for part in design]
        model_variance = torch.cat([posterior.rows.square() @ posterior.variance @ part for part in spread])
        if settled >= rounds:
            break
    return Identified(twin, fitted, posterior, used_kernel, drive, gram.columns * gram.rows.diagonal().median())


def frames(y: Tensor, nominal_rad: Tensor, sources: Tensor) -> Tensor:
    """Each node's nominal angle, plus the transformer shifts that the voltage readings `y` show."""
    nodes = len(nominal_rad)
    mean_rad = torch.atan2(y[:, nodes:].sin().nanmean(dim=0), y[:, nodes:].cos().nanmean(dim=0))
    shift_rad = SHIFT_STEP_RAD * torch.round(wrapped(mean_rad - nominal_rad) / SHIFT_STEP_RAD)
    has_angle = ~mean_rad.isnan()
    if has_angle.any():
        # A node without angles is behind the same transformers as the one whose magnitude moves most like its own.
        swing = (y[:, :nodes] - column_means(y[:, :nodes])).nan_to_num(0.0).T
        nearest = torch.cdist(swing, swing[has_angle]).argmin(dim=1)
        shift_rad = torch.where(has_angle, shift_rad, shift_rad[has_angle][nearest])
    # A source's angle is its frame. The first is the reference; another may keep a steady angle to it.
    offset_rad = wrapped(mean_rad - nominal_rad)[sources].nan_to_num(0.0)
    shift_rad[sources] = offset_rad * (offset_rad.abs() > SOURCE_OFFSET_RAD)
    return nominal_rad + shift_rad.nan_to_num(0.0)


def flat_twin(frame_rad: Tensor, sources: Tensor, loads: Tensor) -> Twin:
    """A twin without impedance."""
    response = frame_rad.new_zeros(len(frame_rad), len(sources) + len(loads), 2)
    response[:, : len(sources), 0] = 1 / len(sources)
    response[sources, : len(sources), 0] = torch.eye(len(sources), dtype=frame_rad.dtype)
    return Twin(response, frame_rad, loads, response[:0], loads[:0], frame_rad[:0])


class _Gram:
    """The normal equations as one Kronecker product. Exact for complete phasors; otherwise a preconditioner."""

    def __init__(self, design: tuple[Tensor, Tensor], noise: FactorNoise) -> None:
        mean_weight = noise.weight.mean(dim=0)
        parts = []
        for weight, factors in zip(mean_weight.chunk(2), noise.mean_factors().chunk(2, dim=1), strict=True):
            weighted = factors * weight
            inner = torch.eye(len(factors), dtype=weight.dtype) + weighted @ factors.T
            parts.append(torch.diag(weight) - weighted.T @ torch.linalg.solve(inner, weighted))
        self.rows = parts[0] + parts[1]
        shares = [weight.sum() / mean_weight.sum() for weight in mean_weight.chunk(2)]
        self.columns = shares[0] * design[0].T @ design[0] + shares[1] * design[1].T @ design[1]

    def posterior(self, kernel: Tensor, column_prior: Tensor) -> Posterior:
        (rows, row_gain), (columns, column_gain) = _whiten(kernel, self.rows), _whiten(column_prior, self.columns)
        return Posterior(rows, columns, 1 / (1 + row_gain[:, None] * column_gain))


def _whiten(prior: Tensor, information: Tensor) -> tuple[Tensor, Tensor]:
    root = torch.linalg.cholesky(prior)
    gain, vectors = torch.linalg.eigh(root.T @ information @ root)
    return root @ vectors, gain.masked_fill(gain < 1e-14 * gain[-1], 0.0)


def _newton_step(
    residual: Tensor,
    offset: Tensor,
    design: tuple[Tensor, Tensor],
    noise: FactorNoise,
    posterior: Posterior,
    kernel: Tensor,
    column_prior: Tensor,
) -> Tensor:
    """The step to the posterior's mode, solved in the posterior's own basis, where the prior is the identity."""
    rows, columns = posterior.rows, posterior.columns
    turned = design[0] @ columns, design[1] @ columns

    def gradient(misfit: Tensor) -> Tensor:
        magnitude, angle = noise.weigh(misfit).chunk(2, dim=1)
        return rows.T @ (magnitude.T @ turned[0] + angle.T @ turned[1])

    whitened = torch.linalg.solve(rows, torch.linalg.solve(columns, offset.T).T)
    step = _conjugate_gradients(
        lambda direction: gradient(_apply(rows @ direction, turned)) + direction,
        gradient(residual) - whitened,
        posterior.variance,
    )
    return rows @ step @ columns.T


def _conjugate_gradients(operator: Callable[[Tensor], Tensor], target: Tensor, scaling: Tensor) -> Tensor:
    solution, left = torch.zeros_like(target), target
    direction = scaling * left
    size = first = (left * direction).sum()
    for _ in range(CG_STEPS):
        # `size` is about the squared distance from the solution, in posterior standard deviations.
        if size <= max(1.0, 1e-5 * float(first)):
            break
        image = operator(direction)
        length = size / (direction * image).sum()
        solution, left = solution + length * direction, left - length * image
        previous, size = size, (left * scaling * left).sum()
        direction = scaling * left + size / previous * direction
    return solution


def _next_kernel(offset: Tensor, posterior: Posterior, kernel: Tensor, column_prior: Tensor, sources: int) -> Tensor:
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


def _column_prior(kernel: Tensor, twin: Twin, fitted: Tensor, drive: Tensor, *, all_angles: bool) -> Tensor:
    between_loads = load_kernel(kernel, fitted, twin.loads)
    free = 1 / (KERNEL_FLOOR * kernel.diagonal().median()) * 1e-2
    # Shunts turn the no-load angle as a load would. Where angles go unread, take them for about the size of the load.
    currents = drive[:, twin.sources :].view(len(drive), 2, -1).mean(dim=0)
    turn = free if all_angles else (currents @ between_loads * currents).sum() + 1e-12 * free
    each_source = torch.eye(twin.sources, dtype=kernel.dtype)
    return torch.block_diag(free * each_source, between_loads, turn * each_source, between_loads)


def _refit_noise(
    residual: Tensor, noise: FactorNoise, extra: Tensor, own_variance: Tensor, model_variance: Tensor, known: InputNoise
) -> tuple[FactorNoise, Tensor, Tensor]:
    """Take the noise from the residuals, since stated deviations may be wrong, and give outliers no weight."""
    present = noise.weight > 0
    seen = present.any(dim=0)
    covariance = covariance_with_gaps(residual, noise, own_variance)[seen][:, seen]
    expected = known.modes.T * known.variance.mean(dim=0) @ known.modes + torch.diag(own_variance)
    found = excess_factors(covariance, expected[seen][:, seen], len(residual), most=min(16, int(seen.sum()) // 4))
    factors = residual.new_zeros(len(found), len(seen))
    factors[:, seen] = found
    noise = known.with_factors(noise.weight, factors)
    squared = (residual - noise.common(residual)).square().masked_fill(~present, math.nan)
    # The median of a squared normal is 0.455.
    limit = OUTLIER_SIGMAS**2 * (squared.nanmedian(dim=0).values / 0.455 + model_variance + extra + VARIANCE_FLOOR)
    kept = squared <= limit
    own_variance = (
        column_means(squared.masked_fill(~kept, math.nan), 1.0) + (noise.common_variance() + model_variance) * seen
    )
    own_variance = own_variance.clamp_min(max(VARIANCE_FLOOR, 1e-2 * float(own_variance[seen].median())))
    weight = (1 / (own_variance + extra)).masked_fill(~kept, 0.0)
    return known.with_factors(weight, factors), own_variance, factors


def _drive(twin: Twin, x: Tensor, y: Tensor) -> Tensor:
    """Currents at the read voltages, or at the twin's where a reading is absent or wild."""
    modelled = twin.outputs(twin.solve(x)[0])
    return twin.drive_at(x, torch.where((y - modelled).abs() < 0.3, y, modelled))


def _misfit(read: Tensor, modelled: Tensor) -> Tensor:
    """The residual's real and imaginary parts [pu]. Near the real axis they stand for magnitude and angle."""
    completed = torch.where(read.isnan(), modelled, read)
    difference = torch.polar(*completed.chunk(2, dim=1)) - torch.polar(*modelled.chunk(2, dim=1))
    return torch.cat([difference.real, difference.imag], dim=1).masked_fill(read.isnan(), 0.0)


def _apply(rows: Tensor, design: tuple[Tensor, Tensor]) -> Tensor:
    return torch.cat([design[0] @ rows.T, design[1] @ rows.T], dim=1)


def _flat(response: Tensor) -> Tensor:
    return response.transpose(1, 2).flatten(1)


def _with_rows(twin: Twin, fitted: Tensor, rows: Tensor) -> Twin:
    response = twin.response.clone()
    response[fitted] = rows.view(len(fitted), 2, -1).transpose(1, 2)
    return replace(twin, response=response)
