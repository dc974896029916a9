"""Fit the physics side of the model to a history, while its gaps are filled and its gross errors are found."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.flows import fit_flows
from gridse.estimation.identify import InputNoise, flat_twin, identify
from gridse.estimation.layout import Layout
from gridse.estimation.model import Model
from gridse.estimation.prior import Prior, fit_prior
from gridse.estimation.sensitivity import Sensitivity
from gridse.estimation.tensors import Readings, column_means, wrapped
from gridse.estimation.twin import Twin, real_form
from gridse.estimation.uncertainty import add_unexplained, fit_error

WILD_SIGMAS = 7.0
SCREEN_ROUNDS = 2
TRIMMED_SHARE = 0.005
NOISY_BELOW = 50.0
PLAIN_OVERSTATEMENT = 100.0
ROUGH_ROUNDS = 3
FINAL_ROUNDS = 6


def fit_physics(layout: Layout, history: Readings, frame_rad: Tensor, rough: Model | None = None) -> Model:
    """The twin, the prior and the fit's uncertainty. A `rough` model says how filled gaps move the voltages."""
    nodes, sources = len(layout.nodes), torch.tensor(layout.sources)
    prior = fit_prior(history.x, len(sources))
    x, x_variance = prior.impute(history.x, history.x_variance)
    x = _explored(x, column_means(history.x_variance.masked_fill(history.x.isnan(), math.nan)), len(sources))
    voltages, flows = history.y.tensor_split([2 * nodes], dim=1)
    voltage_variance, flow_variance = history.y_variance.tensor_split([2 * nodes], dim=1)
    start = flat_twin(frame_rad, sources, torch.tensor(layout.loads))
    if rough is None:
        noise = InputNoise(real_form(start.response, len(sources))[: len(sources)], x_variance[:, : len(sources)])
    else:
        noise = InputNoise(rough.sensitivity.modes[:, : 2 * nodes], x_variance @ rough.sensitivity.mode_shares)
    identified = identify(
        x, noise, voltages, voltage_variance, start, sources, rounds=FINAL_ROUNDS if rough else ROUGH_ROUNDS
    )

    position = {node: index for index, node in enumerate(layout.nodes)}
    flow_nodes = torch.tensor(
        [-1 if flow.node is None else position[flow.node] for flow in layout.flows], dtype=torch.long
    )
    shape = len(x), 3, len(layout.flows)
    fitted = fit_flows(identified, x_variance, flows.reshape(shape), flow_variance.reshape(shape), flow_nodes)
    has_voltmeter = ~voltages[:, :nodes].isnan().all(dim=0)
    has_voltmeter[sources] = prior.is_read[: len(sources)]
    error = fit_error(identified, fitted, torch.nonzero(~has_voltmeter)[:, 0])
    twin = _with_blind_rows(fitted.twin, identified.fitted, sources)
    return Model(twin, prior, Sensitivity.of(twin, prior, flow_sizes(twin, identified.drive)), error)


def _explored(x: Tensor, noise_variance: Tensor, sources: int) -> Tensor:
    """The inputs less their variation in directions where it is mostly meter noise.

    Noise moves no voltage, so a fit would confidently find no impedance there. Without it, the prior stays in charge.
    """
    std = noise_variance[sources:].sqrt().clamp_min(1e-12)
    scaled = (x - x.mean(dim=0))[:, sources:] / std
    values, vectors = torch.linalg.eigh(scaled.T @ scaled / len(x))
    edge = 1.2 * (1 + math.sqrt(len(std) / len(x))) ** 2
    noise_share = torch.where(values < edge, 1.0, 1 / values) * (values < NOISY_BELOW)
    return torch.cat([x[:, :sources], x[:, sources:] - (scaled @ vectors * noise_share) @ vectors.T * std], dim=1)


def overstatement(model: Model, readings: Readings) -> float:
    """How many times too large the stated variances are, where that is plain, as for exact data without deviations."""
    missed = residuals(model, readings).values[:, : model.voltages].square()
    ratio = float((readings.y_variance[:, : model.voltages] / missed).nanmedian())
    return min(ratio / PLAIN_OVERSTATEMENT, 1e12) if ratio > PLAIN_OVERSTATEMENT else 1.0


def flow_sizes(twin: Twin, drive: Tensor) -> Tensor:
    """The root mean square of each flow output."""
    return twin.outputs(drive)[:, 2 * len(twin.response) :].square().mean(dim=0).sqrt()


@dataclass(frozen=True)
class Residuals:
    """Readings of the outputs less their prediction from the inputs alone, NaN where there is no reading."""

    values: Tensor
    x: Tensor
    expected: Tensor
    """The covariance that the meters' noise, the filled gaps and the fit's uncertainty account for."""


def residuals(model: Model, readings: Readings) -> Residuals:
    """How a model misses some snapshots."""
    x, x_variance = model.prior.impute(readings.x, readings.x_variance)
    prediction, jacobian, nodes = model.predict(x), model.sensitivity.jacobian, model.voltages // 2
    values = (readings.y - prediction.outputs).masked_fill(~prediction.solved[:, None], math.nan)
    values[:, nodes : 2 * nodes] = wrapped(values[:, nodes : 2 * nodes])
    # A silent source would dwarf everything else.
    values[(readings.x.isnan() & model.prior.is_source & model.prior.is_read).any(dim=1)] = math.nan
    variance = torch.where(model.prior.is_source, column_means(readings.x_variance), x_variance.mean(dim=0))
    expected = jacobian.T * variance @ jacobian + model.error.covariance(
        model.error.growth(prediction.drive).mean(dim=0)
    )
    return Residuals(
        values, x, expected + torch.diag(column_means(readings.y_variance.masked_fill(values.isnan(), math.nan)))
    )


def with_unexplained(model: Model, validation: Readings) -> Model:
    """The model, knowing how far it misses snapshots that it was not fitted to."""
    missed = residuals(model, validation)
    # A few snapshots whose gaps were filled badly would pass for a factor.
    size = (missed.values.square() / missed.expected.diagonal()).nanmean(dim=1)
    rows = size <= size.nanquantile(1 - TRIMMED_SHARE)
    if rows.sum() < 2:
        return model
    meter_variance = validation.y_variance.masked_fill(missed.values.isnan(), math.nan)[rows]
    error = add_unexplained(model.error, missed.values[rows], missed.expected, meter_variance, model.voltages // 2)
    return replace(model, error=error)


def screened(history: Readings, sources: int) -> Readings:
    """The history less its wild readings, good or bad: one gross error harms a fit more than many gaps."""
    x = history.x.masked_fill(_wild(history.x, torch.arange(history.x.shape[1]) >= sources), math.nan)
    for _ in range(SCREEN_ROUNDS):
        x = x.masked_fill(_odd(fit_prior(x, sources), x), math.nan)
    return replace(history, x=x, y=history.y.masked_fill(_wild(history.y, torch.tensor(True)), math.nan))


def _wild(values: Tensor, is_skewed: Tensor) -> Tensor:
    """Far beyond the column's central range."""
    if not values.shape[1]:
        return values.isnan()
    low, high = values[:: 1 + len(values) // 4000].nanquantile(values.new_tensor([0.03, 0.97]), dim=0)
    room = torch.where(is_skewed, 3.0, 1.0) * (high - low) + 1e-3 * high.abs()
    return (values < low - room) | (values > high + room)


def _odd(prior: Prior, x: Tensor) -> Tensor:
    """Far from where the snapshot's other inputs put it."""
    filled, _ = prior.impute(x, torch.zeros_like(x))
    pull = (filled - prior.mean) @ prior.precision
    oddness = pull.square() / prior.precision.diagonal()
    others = ((filled - prior.mean) * pull).sum(dim=1, keepdim=True) - oddness
    return oddness > WILD_SIGMAS**2 * prior.widening(others, prior.is_read.sum() - 1).clamp_min(1)


def _with_blind_rows(twin: Twin, fitted: Tensor, sources: Tensor) -> Twin:
    """A node that never had a voltmeter is taken for the average node."""
    blind = torch.ones(len(twin.response), dtype=torch.bool)
    blind[fitted], blind[sources] = False, False
    return replace(twin, response=torch.where(blind[:, None, None], twin.response[fitted].mean(dim=0), twin.response))
