"""Train any of the models on pairs (x, y)."""

import copy
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gridse.invertible.base import Network, TwoWay
from gridse.invertible.divergence import DivergenceError
from gridse.invertible.fit import Curve, fit, seeded
from gridse.invertible.learner import EquationLearner
from gridse.invertible.linear import Pair, spreads, standardise, start_at_linear_fit
from gridse.invertible.modules import has_finite_weights, zero_like
from gridse.invertible.parallel import ParallelTwin
from gridse.invertible.tied import in_training

VALIDATION_SHARE = 0.2
LEAST_ROWS = 5
ROUND_TRIP_WEIGHT = 0.1
# Near the best rates of the grid and sonar experiments. A tied step leaves the linear part alone, so it can be larger.
USUAL_RATE, TIED_RATE = 1e-2, 4e-2


@dataclass(frozen=True)
class Recipe:
    """How to train. Each direction's mean squared error counts in shares of what it was at the start."""

    steps: int = 2000
    rate: float | None = None
    """Adam's highest rate: by default 0.04 for a tied DipDNN, and otherwise 0.01."""
    batch: int = 128
    forward_weight: float = 1.0
    inverse_weight: float = 1.0
    """The weight of the true inverse, `inverse(y)` against x. The paper trains without it."""
    penalty: float = 0.0
    """The weight of the DipDNN's inverse-weight penalty."""
    precondition: bool = True
    """Start from the linear fit; otherwise each column is only standardised. Only a first training reads it."""
    tied: bool = True
    """Tie a DipDNN's end to its layers, so that their steps bend it and leave its linear part alone."""
    own_units: bool = False
    """Count errors in the data's own units, for columns that share one. Otherwise each counts in its own spread."""
    seed: int = 0

    def __post_init__(self) -> None:
        weights = self.forward_weight, self.inverse_weight
        if not (self.steps >= 1 and self.batch >= 1 and (self.rate is None or 0 < self.rate < math.inf)):
            raise ValueError("steps, batch and rate must be positive")
        if not (min(*weights, self.penalty) >= 0 and 0 < sum(weights) < math.inf):
            raise ValueError("the weights and the penalty must not be negative, and one direction needs a weight")


def train(
    model: nn.Module, x: Any, y: Any, recipe: Recipe | None = None, *, validation: tuple[Any, Any] | None = None
) -> Curve:
    """Fit a model in place, on its own device, and leave it in float64 at its best validation loss.

    `x` and `y` are arrays of rows, no wider than the model. Without `validation`, a random fifth of them serves.
    A model that was trained before goes on from where it is.
    """
    recipe = recipe or Recipe()
    with seeded(recipe.seed), torch.enable_grad():
        training, checked = split(model, x, y, validation)
        curve = _train(model.double().eval(), training, checked, recipe)
    if not has_finite_weights(model):
        raise DivergenceError("training found no finite weights; check the scale of x and y, and build the model again")
    return curve


def split(model: nn.Module, x: Any, y: Any, validation: tuple[Any, Any] | None) -> tuple[Pair, Pair]:
    """The checked training and validation pairs."""
    whole = as_pair(model, x, y)
    if len(whole[0]) < LEAST_ROWS:
        raise ValueError(f"training needs at least {LEAST_ROWS} rows, not {len(whole[0])}")
    if validation is not None:
        checked = as_pair(model, *validation)
        if [part.shape[1] for part in checked] != [part.shape[1] for part in whole]:
            raise ValueError("the validation pair must have the columns of x and y")
        return whole, checked
    checks, rest = torch.randperm(len(whole[0])).tensor_split([math.ceil(VALIDATION_SHARE * len(whole[0]))])
    return (whole[0][rest], whole[1][rest]), (whole[0][checks], whole[1][checks])


def as_pair(model: nn.Module, x: Any, y: Any) -> Pair:
    """Two float64 tables on the model's device. One column may be given as a vector."""
    x, y = (v.detach() if isinstance(v, Tensor) else torch.tensor(np.array(v, dtype=float)) for v in (x, y))
    x, y = (v.to(zero_like(model).device, torch.float64) for v in (x, y))
    x, y = (v[:, None] if v.ndim == 1 else v for v in (x, y))
    if x.ndim != 2 or y.ndim != 2 or len(x) != len(y) or not len(x):
        raise ValueError(
            f"x and y must be tables with the same rows, not of shapes {tuple(x.shape)} and {tuple(y.shape)}"
        )
    if not all((model.padded(v) if isinstance(model, TwoWay) else v).isfinite().all() for v in (x, y)):
        raise ValueError("x and y must be finite; leave out the rows with a missing value")
    return x, y


def _train(model: nn.Module, training: Pair, validation: Pair, recipe: Recipe) -> Curve:
    if isinstance(model, Network):
        return _train_network(model, training, validation, recipe)
    if isinstance(model, EquationLearner):
        model.discover(*(torch.cat(parts) for parts in zip(training, validation, strict=True)))
        return Curve()
    if not isinstance(model, ParallelTwin):
        return _train_module(model, training, validation, recipe)
    curve = _train_network(model.network, training, validation, recipe)
    if isinstance(model.physics, EquationLearner):
        model.physics.discover(*training)
    elif isinstance(model.physics, nn.Module) and any(p.requires_grad for p in model.physics.parameters()):

        def loss(x: Tensor, y: Tensor) -> Tensor:
            return (model.by_physics(x)[:, : y.shape[1]] - y).square().mean()

        curve.diverged |= fit(model.physics, loss, training, lambda: loss(*validation), **_loop(recipe)).diverged
    model.weigh(*validation)
    return curve


def _train_module(model: nn.Module, training: Pair, validation: Pair, recipe: Recipe) -> Curve:
    """A user's own module, as it is. One without an inverse trains forward only."""
    inverse: Any = (
        getattr(model, "inverse", None) if getattr(type(model), "inverse", None) is not TwoWay.inverse else None
    )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError(f"this {type(model).__name__} has no parameters to train")
    if not (inverse or recipe.forward_weight):
        raise ValueError(f"this {type(model).__name__} has no inverse, so forward_weight must be positive")
    units = _units(training, recipe)
    # Each way is its function, its weight, and the side of a pair that it predicts.
    ways = [
        way
        for way in ((model, recipe.forward_weight, 1), (inverse, recipe.inverse_weight, 0))
        if way[0] is not None and way[1]
    ]

    def errors(*pair: Tensor) -> Tensor:
        given = [model.padded(part) for part in pair] if isinstance(model, TwoWay) else pair
        each = []
        for function, _, side in ways:
            found, true = function(given[1 - side]).reshape(len(pair[0]), -1), pair[side]
            if found.shape[1] < true.shape[1]:
                raise ValueError(f"the model returns {found.shape[1]} columns, but the data has {true.shape[1]}")
            each.append(((found[:, : true.shape[1]] - true) / units[side]).square().mean())
        return torch.stack(each)

    # Without a linear fit to start from, errors count in shares of the data's variance, which a second run shares.
    variances = torch.stack([(spreads(training[side]) / units[side]).square().mean() for _, _, side in ways])
    weights = variances.new_tensor([weight for _, weight, _ in ways])

    def loss(*pair: Tensor) -> Tensor:
        return errors(*pair) @ (weights / variances)

    return fit(model, loss, training, lambda: loss(*validation), useless_loss=float(weights.sum()), **_loop(recipe))


def _units(training: Pair, recipe: Recipe) -> Pair:
    """What the errors of each column of x and of y count in."""
    x_unit, y_unit = (torch.ones_like(part[0]) if recipe.own_units else spreads(part) for part in training)
    return x_unit, y_unit


def _train_network(model: Network, training: Pair, validation: Pair, recipe: Recipe) -> Curve:
    x_unit, y_unit = _units(training, recipe)
    # The ends themselves tell whether they were set, so any file or `state_dict` carries that along.
    if not (model.x_end.is_identity() and model.y_end.is_identity()):
        return _train_layers(model, training, validation, recipe, (x_unit, y_unit), is_first=False)
    training, validation = ((x / x_unit, y / y_unit) for x, y in (training, validation))
    _set_ends(model, training, validation, recipe)
    try:
        ones = torch.ones_like(x_unit), torch.ones_like(y_unit)
        return _train_layers(model, training, validation, recipe, ones, is_first=True)
    finally:
        model.x_end.divide_first(x_unit)
        model.y_end.divide_first(y_unit)


def _set_ends(model: Network, training: Pair, validation: Pair, recipe: Recipe) -> None:
    x_end, y_end = copy.deepcopy((model.x_end, model.y_end))
    if not recipe.precondition:
        standardise(x_end, training[0])
        standardise(y_end, training[1])
    elif recipe.inverse_weight:
        start_at_linear_fit(x_end, y_end, training[::-1], validation[::-1])
    else:
        start_at_linear_fit(y_end, x_end, training, validation)
    if not all(tensor.isfinite().all() for end in (x_end, y_end) for tensor in end.buffers()):
        raise ValueError("x and y have no linear fit to start from; one of them may be constant")
    model.x_end, model.y_end = x_end, y_end


def _train_layers(
    model: Network, training: Pair, validation: Pair, recipe: Recipe, units: Pair, *, is_first: bool
) -> Curve:
    # The fixed ends are applied once, in float64.
    data, checked = (
        [model.x_end(model.padded(x)).float(), model.y_end(model.padded(y)).float()] for x, y in (training, validation)
    )
    x_gap = y_gap = data[0] - data[1]
    if not is_first:
        with torch.no_grad():
            there, back, _ = model.layers.passes(data[0].double(), data[1].double(), penalised=False)
        assert there is not None and back is not None
        x_gap, y_gap = back - data[0], there - data[1]
    # The padding of x is free, and that of y is not: `inverse` will take it for zero.
    to_x = _error_map(model.x_end.inverse_matrix[:, : training[0].shape[1]] / units[0], x_gap)
    y_unit = nn.functional.pad(units[1], (0, model.features - len(units[1])), value=1.0)
    to_y = _error_map(model.y_end.inverse_matrix / y_unit, y_gap)
    by_mean = [((part - part.mean(dim=0)) @ to).square().mean() for part, to in ((data[0], to_x), (data[1], to_y))]
    useless = float(recipe.inverse_weight * by_mean[0] + recipe.forward_weight * by_mean[1])

    def loss(x: Tensor, y: Tensor, penalty: float = recipe.penalty) -> Tensor:
        passes = layers.passes(
            x if recipe.forward_weight else None, y if recipe.inverse_weight else None, penalised=penalty > 0
        )
        total = x.new_zeros(()) + penalty * passes.penalty
        if passes.forward is not None:
            total = total + recipe.forward_weight * ((passes.forward - y) @ to_y).square().mean()
        if passes.inverse is not None:
            total = total + recipe.inverse_weight * ((passes.inverse - x) @ to_x).square().mean()
        if not layers.is_bijection:
            there = layers(x) if passes.forward is None else passes.forward
            total = total + ROUND_TRIP_WEIGHT * ((layers.inverse(there) - x) @ to_x).square().mean()
        return total

    with in_training(model, tied=recipe.tied) as (layers, shares):
        checked_loss = partial(loss, checked[0], checked[1], 0.0)
        loop = _loop(recipe, TIED_RATE if shares else USUAL_RATE)
        return fit(layers, loss, data, checked_loss, rate_shares=shares, useless_loss=useless, **loop)


def _error_map(to_values: Tensor, gap: Tensor) -> Tensor:
    """From hidden errors to those of the data's columns, in units of the errors at the start."""
    return (to_values / ((gap.double() @ to_values).square().mean().sqrt() + 1e-9 * to_values.abs().max())).float()


def _loop(recipe: Recipe, usual_rate: float = USUAL_RATE) -> dict[str, Any]:
    return {"steps": recipe.steps, "rate": recipe.rate or usual_rate, "batch": recipe.batch, "seed": recipe.seed}
