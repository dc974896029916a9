"""How a model misses snapshots that it was not fitted to, and what follows from that."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.dense.model import Model
from gridse.estimation.tensors import Readings, column_means, wrapped
from gridse.training.dense.unexplained import add_unexplained

LEAST_SNAPSHOTS = 2
UNMETERED_MARGIN = 4.0
TRIMMED_SHARE = 0.005
PLAIN_OVERSTATEMENT = 100.0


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
    # A source that is seldom silent would then dwarf everything else.
    silent = readings.x.isnan() & model.prior.is_source
    skipped = (silent & (silent.double().mean(dim=0) < 0.5)).any(dim=1)
    values[skipped], variance = math.nan, column_means(x_variance[~skipped])
    # A factor knows nothing of the outputs that are not read, so none may stand in for a load that has no meter.
    variance = torch.where(readings.x.isnan().all(dim=0), UNMETERED_MARGIN * variance, variance)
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
    if rows.sum() < LEAST_SNAPSHOTS:
        return model
    meter_variance = validation.y_variance.masked_fill(missed.values.isnan(), math.nan)[rows]
    error = add_unexplained(model.error, missed.values[rows], missed.expected, meter_variance, model.voltages // 2)
    return replace(model, error=error)


def overstatement(model: Model, readings: Readings) -> float:
    """How many times too large the stated variances are, where that is plain, as for exact data without deviations."""
    missed = residuals(model, readings).values[:, : model.voltages].square()
    ratio = float((readings.y_variance[:, : model.voltages] / missed).nanmedian())
    return min(ratio / PLAIN_OVERSTATEMENT, 1e12) if ratio > PLAIN_OVERSTATEMENT else 1.0
