"""Calibrate a network that may be wrong against a history of voltages.

Each line has two unknowns: the logarithm of a factor on its impedance, and of one on its X/R. Two kinds of nuisance
are fitted with them, so that lines are not blamed for them: transformer ratios (a stale tap), and what the inputs
without a meter do on average.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gridse.estimation.dense.impedance_form import ImpedanceForm, complex_misfit, drive_as_read
from gridse.network.arrays import Network
from gridse.progress import track
from gridse.training.dense.network_twin import Wiring
from gridse.training.dense.noise import VARIANCE_FLOOR, InputNoise, refit_noise
from gridse.training.dense.unmetered import Unmetered

ROUNDS = 14
SETTLING_ROUNDS = 3
FIRST_STDS = {"size": 0.2, "angle": 0.1, "ratio": 0.015}
LEAST_STDS = {"size": 0.03, "angle": 0.015}
# Heavy tails: one line may be far more wrong than the rest.
TAIL_DEGREES = 6.0
# A ratio that the history does not contradict by this much is taken to be right.
RATIO_SIGMAS = 4.0
LARGEST_STEP = 0.7


@dataclass(frozen=True)
class Terms:
    """A parameter's derivative is the sum, over its terms k, of `patterns[k] * (drive @ maps)[k]`."""

    patterns: Tensor
    """Shape (terms, voltages)."""
    maps: Tensor
    """Shape (inputs, terms)."""
    owners: Tensor
    """Each term's parameter."""

    def fold(self, pairs: Tensor, count: int) -> Tensor:
        """Sum a matrix over terms into one over parameters."""
        rows = pairs.new_zeros(count, len(pairs)).index_add_(0, self.owners, pairs)
        return pairs.new_zeros(count, count).index_add_(1, self.owners, rows)


@dataclass(frozen=True)
class Calibrated:
    """The fitted parameters (sizes, angles, ratios, then the unmetered inputs' weights), and what follows from them."""

    network: Network
    twin: ImpedanceForm
    parameters: Tensor
    covariance: Tensor
    terms: Terms
    drive: Tensor
    unmetered_weights: Tensor

    def corrections(self) -> dict[str, list]:
        """Factors on each line's R and X and on each transformer's ratio, with the deviations of the lines'."""
        lines, others = len(self.network.lines), len(self.network.transformers)
        r_factor, x_factor, ratio = _factors(self.parameters, lines, others)
        size, angle = self.covariance.diagonal()[: 2 * lines].view(2, lines)
        both = self.covariance[:lines, lines : 2 * lines].diagonal()
        return {
            "line": list(self.network.lines),
            "r_factor": r_factor.tolist(),
            "r_factor_std": (r_factor * (size + angle - 2 * both).clamp_min(0).sqrt().numpy()).tolist(),
            "x_factor": x_factor.tolist(),
            "x_factor_std": (x_factor * (size + angle + 2 * both).clamp_min(0).sqrt().numpy()).tolist(),
            "ratio_factor": ratio.tolist(),
        }


def calibrate(
    wiring: Wiring,
    unmetered: Unmetered,
    slopes: Tensor,
    x: Tensor,
    noise_of_x: InputNoise,
    y: Tensor,
    y_variance: Tensor,
) -> Calibrated:
    """Fit by Gauss-Newton, under a prior whose width is learned too.

    `x` are the filled inputs, `y` the readings of the first outputs, and `slopes` how the unmetered inputs move those.
    """
    lines, others = len(wiring.network.lines), len(wiring.network.transformers)
    parts = dict(zip(FIRST_STDS, torch.arange(2 * lines + others).split([lines, lines, others]), strict=True))
    count, stds = 2 * lines + others + unmetered.weights.numel(), dict(FIRST_STDS)
    centre = torch.cat([x.new_zeros(2 * lines + others), unmetered.weights.flatten()])
    parameters, spread = centre.clone(), torch.zeros_like(centre)
    usual = y_variance.nanmedian(dim=0).values.nan_to_num(1.0)
    extra, own_variance, factors = (y_variance - usual).clamp_min(0), usual.clamp_min(VARIANCE_FLOOR), y[:0]
    is_pinned = torch.zeros(count, dtype=torch.bool)
    misfit, settled, voltages = math.inf, False, 2 * len(wiring.layout.nodes)
    for round_ in track(range(ROUNDS + 1), "Calibrating the network"):
        network = wiring.network.changed(*_factors(parameters, lines, others))
        twin, weights = wiring.twin(network), parameters[2 * lines + others :].view_as(unmetered.weights)
        drive = drive_as_read(twin, unmetered.complete(x, weights), y[:, :voltages])
        modelled = twin.outputs(drive)[:, : y.shape[1]]
        residual = (y - modelled).nan_to_num(0.0)
        residual[:, :voltages] = complex_misfit(y[:, :voltages], modelled[:, :voltages])
        noise = noise_of_x.with_factors((1 / (own_variance + extra)).masked_fill(y.isnan(), 0.0), factors)
        previous, misfit = misfit, float(residual[:, :voltages].abs().mean())
        settled = settled or (round_ >= SETTLING_ROUNDS and misfit > 0.5 * previous > 0)
        if settled:
            noise, own_variance, factors = refit_noise(
                residual, noise, extra, own_variance, 0 * own_variance, noise_of_x
            )

        terms = _terms(wiring, network, slopes, unmetered.maps(drive.mean(dim=0)))
        series = drive @ terms.maps
        information = terms.fold(
            (terms.patterns @ noise.mean_precision() @ terms.patterns.T) * (series.T @ series), count
        )
        pull = ((noise.weigh(residual) @ terms.patterns.T) * series).sum(dim=0)
        precision = torch.cat([x.new_zeros(2 * lines + others), unmetered.weight_stds.flatten() ** -2])
        for name, part in parts.items():
            squares = parameters[part].square() + spread[part]
            if name in LEAST_STDS and settled and len(part):
                stds[name] = _next_std(stds[name], parameters[part], spread[part], LEAST_STDS[name])
            precision[part] = (TAIL_DEGREES + 1) / (TAIL_DEGREES * stds[name] ** 2 + squares)
        precision[is_pinned] = 1e20
        scale = (information.diagonal() + precision).rsqrt()
        scaled = (information + torch.diag(precision)) * scale * scale[:, None] + 1e-12 * torch.eye(
            count, dtype=x.dtype
        )
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(scaled)) * scale * scale[:, None]
        spread = covariance.diagonal()
        if round_ == ROUNDS:
            break
        if round_ == ROUNDS // 2:
            ratios = parts["ratio"]
            is_pinned[ratios] = parameters[ratios].abs() < RATIO_SIGMAS * spread[ratios].sqrt()
        step = covariance @ (
            centre.new_zeros(count).index_add_(0, terms.owners, pull) - precision * (parameters - centre)
        )
        parameters = parameters + step * min(1.0, LARGEST_STEP / float(step[: 2 * lines + 1].abs().max() + 1e-30))
        if round_ > ROUNDS // 2:
            parameters[is_pinned] = 0.0
    return Calibrated(network, twin, parameters, covariance, terms, drive, weights)


def _next_std(std: float, values: Tensor, spread: Tensor, least: float) -> float:
    """MacKay's update, over the parameters that the history says something of. One imagined line has the old width."""
    determined = (1 - spread / std**2).clamp(0, 1).sum()
    return max(least, math.sqrt((values.square().clamp_max(9 * std**2).sum() + std**2) / (determined + 1)))


def _factors(parameters: Tensor, lines: int, others: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size, angle, ratio = parameters[: 2 * lines + others].split([lines, lines, others])
    return (size - angle).exp().numpy(), (size + angle).exp().numpy(), ratio.exp().numpy()


def _terms(wiring: Wiring, network: Network, slopes: Tensor, shapes: Tensor) -> Terms:
    """A change in a branch acts as currents drawn at its two ends, which are linear in the drive."""
    branches, lines = network.branches, len(network.lines)
    by_drive, per_current = wiring.point_voltages(network), wiring.node_responses(network)
    behind = by_drive[branches.from_points] / branches.turns[:, None]
    through = (behind - by_drive[branches.to_points]) / branches.z_pu[:, None]
    at_from, at_to = per_current[branches.from_points] / branches.turns.conj()[:, None], per_current[branches.to_points]
    z_pu, other = branches.z_pu[:lines, None], network.transformers
    drawn_from = 2 * behind / branches.z_pu[:, None] - by_drive[branches.to_points] / branches.z_pu[:, None]
    drawn_from += branches.y_shunt_pu[:, None] * behind
    count = np.arange(2 * lines + len(other))
    complex_terms = (
        ((at_from - at_to)[:lines], -through[:lines], count[:lines]),
        ((at_from - at_to)[:lines], through[:lines] * z_pu.conj() / z_pu, count[lines : 2 * lines]),
        (at_from[other], -drawn_from[other], count[2 * lines :]),
        (at_to[other], (behind / branches.z_pu[:, None])[other], count[2 * lines :]),
    )
    pattern, current, owners = (torch.tensor(np.concatenate(part)) for part in zip(*complex_terms, strict=True))
    patterns = [torch.cat([pattern.real, pattern.imag], dim=1), torch.cat([-pattern.imag, pattern.real], dim=1)]
    patterns = [functional.pad(part, (0, slopes.shape[1] - part.shape[1])) for part in patterns]
    effects, regressors = slopes.repeat_interleave(shapes.shape[1], dim=0), shapes.repeat(1, len(slopes))
    return Terms(
        torch.cat([*patterns, effects]),
        torch.cat([current.real.T, current.imag.T, regressors], dim=1),
        torch.cat([owners, owners, len(count) + torch.arange(len(effects))]),
    )
