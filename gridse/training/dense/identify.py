"""Identify the twin's W and Z from a history, by Bayesian least squares.

Z is fitted, never the admittance, whose fit drowns in voltage noise. Neighbouring nodes have nearly the same rows of
Z, and by reciprocity nearly the same columns. So Z has the Gaussian prior `kernel (x) kernel[loads, loads]`, and the
kernel is learned from the same history. Magnitudes and angles are separate readings, and any of them may be absent.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import ImpedanceForm, complex_misfit, drive_as_read, regressors
from gridse.progress import track
from gridse.training.dense.conjugate_gradients import NewtonSteps, apply_rows
from gridse.training.dense.impedance_prior import Posterior, next_kernel, prior_of_columns
from gridse.training.dense.noise import VARIANCE_FLOOR, InputNoise, refit_noise

MAX_ROUNDS = 24
KERNEL_ROUNDS = 3
FIRST_DROP_PU = 0.2


@dataclass(frozen=True)
class RowErrors:
    """The errors of the fitted nodes' magnitudes, or of their angles."""

    covariance: Tensor
    """Between the nodes, on average over the history."""
    form: Tensor
    """The quadratic form in the drive that gives their total variance."""

    @classmethod
    def of(cls, posterior: Posterior, drive: Tensor, unit: Tensor) -> "RowErrors":
        """`unit` holds the regressors of each unit drive."""
        turned, rows = unit @ posterior.columns, posterior.rows
        by_mode = posterior.variance @ (turned * (drive.T @ drive @ turned)).sum(dim=0) / len(drive)
        return cls(rows * by_mode @ rows.T, turned * (rows.square().sum(dim=0) @ posterior.variance) @ turned.T)


@dataclass(frozen=True)
class Identified:
    """A twin without flows, the nodes whose rows were fitted, and what is known of those."""

    twin: ImpedanceForm
    fitted: Tensor
    posterior: Posterior
    kernel: Tensor
    drive: Tensor
    magnitudes: RowErrors
    angles: RowErrors
    node_information: Tensor
    """What a usual node's readings say of its own row."""


def identify(
    x: Tensor,
    noise_of_x: InputNoise,
    y: Tensor,
    y_variance: Tensor,
    start: ImpedanceForm,
    sources: Tensor,
    *,
    rounds: int,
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
    prior_mean = flat_rows(start.response[fitted])
    model_variance = torch.zeros_like(own_variance)
    misfit, settled = math.inf, 0
    for round_ in track(range(MAX_ROUNDS), "Identifying the twin"):
        drive = drive_as_read(twin, x, y)
        design = regressors(drive, count)
        modelled = twin.outputs(drive)[:, columns]
        residual = complex_misfit(read, modelled)
        weight = (1 / (own_variance + extra)).masked_fill(read.isnan(), 0.0)
        noise = known.with_factors(weight, factors)
        # While the fit still gains fast, its residuals are misfit and say nothing of the noise.
        previous, misfit = misfit, float(residual.abs().mean())
        settled += bool(settled or misfit > 0.5 * previous)
        if settled:
            noise, own_variance, factors = refit_noise(residual, noise, extra, own_variance, model_variance, known)
        newton = NewtonSteps(design, noise, count)
        gram = _Gram(newton)
        for _ in range(KERNEL_ROUNDS if settled else 1):
            column_prior = prior_of_columns(kernel, twin, fitted, drive, all_angles=bool(has_angles.all()))
            posterior = gram.posterior(kernel, column_prior)
            offset = flat_rows(twin.response[fitted]) - prior_mean
            step = newton.step(residual, offset, posterior)
            residual = residual - apply_rows(step, design)
            twin = with_rows(twin, fitted, prior_mean + offset + step)
            used_kernel = kernel
            if round_:
                kernel = next_kernel(offset + step, posterior, kernel, column_prior, count)
        spread = [(part @ posterior.columns).square().mean(dim=0) for part in design]
        model_variance = torch.cat([posterior.rows.square() @ posterior.variance @ part for part in spread])
        if settled >= rounds:
            break
    magnitudes, angles = (
        RowErrors.of(posterior, drive, unit) for unit in regressors(torch.eye(x.shape[1], dtype=x.dtype), count)
    )
    return Identified(
        twin, fitted, posterior, used_kernel, drive, magnitudes, angles, gram.columns * gram.rows.diagonal().median()
    )


def flat_twin(frame_rad: Tensor, sources: Tensor, loads: Tensor) -> ImpedanceForm:
    """A twin without impedance."""
    response = frame_rad.new_zeros(len(frame_rad), len(sources) + len(loads), 2)
    response[:, : len(sources), 0] = 1 / len(sources)
    response[sources, : len(sources), 0] = torch.eye(len(sources), dtype=frame_rad.dtype)
    return ImpedanceForm(response, frame_rad, loads, response[:0], loads[:0], frame_rad[:0])


class _Gram:
    """The normal equations as one Kronecker product. Exact for complete phasors; otherwise a preconditioner."""

    def __init__(self, newton: NewtonSteps) -> None:
        mean_weight = newton.noise.weight.mean(dim=0)
        self.rows = newton.precisions[0] + newton.precisions[1]
        shares = [weight.sum() / mean_weight.sum() for weight in mean_weight.chunk(2)]
        self.columns = shares[0] * newton.grams[0] + shares[1] * newton.grams[1]

    def posterior(self, kernel: Tensor, column_prior: Tensor) -> Posterior:
        (rows, row_gain), (columns, column_gain) = _whiten(kernel, self.rows), _whiten(column_prior, self.columns)
        return Posterior(rows, columns, 1 / (1 + row_gain[:, None] * column_gain))


def _whiten(prior: Tensor, information: Tensor) -> tuple[Tensor, Tensor]:
    root = torch.linalg.cholesky(prior)
    gain, vectors = torch.linalg.eigh(root.T @ information @ root)
    return root @ vectors, gain.masked_fill(gain < 1e-14 * gain[-1], 0.0)


def flat_rows(response: Tensor) -> Tensor:
    """Each row's real parts, then its imaginary ones."""
    return response.transpose(1, 2).flatten(1)


def with_rows(twin: ImpedanceForm, fitted: Tensor, rows: Tensor) -> ImpedanceForm:
    """The twin with these flat rows."""
    response = twin.response.clone()
    response[fitted] = rows.view(len(fitted), 2, -1).transpose(1, 2)
    return replace(twin, response=response)
