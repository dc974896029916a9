"""Find a formula: fit many small equation networks, prune the best, and keep the one with the lowest BIC.

The fits are Levenberg-Marquardt's. They need the precision: a formula shows only once its spare weights are zero.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gridse.invertible.equation import Equation, Shape

# Each shape, and whether it divides. Those with powers are tried only where some input is always positive.
SHAPES: list[tuple[Shape, bool]] = [
    ([], False),
    ([["power"]], False),
    ([["power"] * 2], False),
    ([["power"] * 3], False),
    ([["power"] * 2], True),
    ([["power"] * 3], True),
    ([["power", "sin"], ["product"]], False),
    ([["power", "power", "sin"], ["product"]], False),
    ([["power", "square", "square", "square"]], True),
    ([["square"]], True),
    ([["product"]], True),
    ([["product", "sin"]], False),
    ([["square", "sin", "exp"]], False),
    ([["product", "sin", "cos", "square"]], False),
    ([["sin"], ["product"]], False),
]
DRAWS = 96
RESTARTS = 6
SEARCH_ROWS = 500
SEARCH_STEPS, POLISH_STEPS, REFIT_STEPS = 40, 60, 10
SEARCH_DAMPING, REFIT_DAMPING = 0.05, 1e-6
FINALISTS = 6
MOST_ROWS = 10_000
# Errors count in proportion to the value, down to this share of the usual one.
LEAST_SIZE = 0.1
EXACT_MSE = 1e-22
MOST_REFUSALS = 8
# What an exponent of 1 counts for, beside a free weight.
FIXED_SHARE = 0.25


@dataclass(frozen=True)
class Data:
    """Inputs, targets of about unit size, and the weight of each error."""

    x: Tensor
    y: Tensor
    weight: Tensor

    def head(self, count: int) -> "Data":
        return Data(self.x[:count], self.y[:count], self.weight[:count])

    def bic(self, mse: float, parameters: float) -> float:
        """With the small-sample correction, so that a formula cannot gain by having a weight for each point."""
        count = len(self.y)
        return count * math.log(mse + EXACT_MSE) + parameters * math.log(count) * count / max(count - parameters, 0.5)


def find_equation(x: Tensor, y: Tensor, known: Equation | None = None) -> Equation:
    """The simplest formula for `y`, shape (rows,), that the data bears out. A `known` one competes too."""
    rows = torch.randperm(len(x))[:MOST_ROWS]
    x, y = x[rows].double().cpu(), y[rows].double().cpu()
    scale = y.square().mean().sqrt().clamp_min(1e-300)
    data, tried = Data(x, y / scale, 1 / ((y / scale).abs() + LEAST_SIZE)), []
    few = data.head(SEARCH_ROWS)
    for equation in _candidates(x):
        mse = _descend(equation, few, _starts(equation, few), SEARCH_STEPS)
        # Pruning will take away many of the weights, so they count for half.
        tried.append((few.bic(mse, int(equation.free.sum()) / 2), equation))
        if mse < EXACT_MSE:
            tried = tried[-1:]
            break
    finalists = [equation for _, equation in sorted(tried, key=lambda entry: entry[0])[:FINALISTS]]
    data = _reweighed(finalists[0], data)
    some = data.head(2 * SEARCH_ROWS)
    best = min((_pruned(equation, some) for equation in finalists), key=lambda entry: entry[0])[1]
    found = [best]
    if known is not None:
        known = copy.deepcopy(known).double().cpu()
        known.weight.detach()[-2] *= known.scale / scale
        found.insert(0, known)
    best = min(found, key=lambda equation: _polish(equation, data))
    best.scale = scale
    return best


def _complexity(equation: Equation) -> float:
    """In free weights. A fixed one was chosen too, and the larger it is, the more there were to choose from."""
    fixed = equation.weight.detach()[~equation.free]
    shares = FIXED_SHARE * (fixed.abs().log1p() / math.log(2) + (fixed != fixed.round()))
    return int(equation.free.sum()) + float(shares.clamp_max(0.9).sum())


def _reweighed(equation: Equation, data: Data) -> Data:
    """Weights from noisy values favour the low ones, and spare terms then follow that bias. A formula's do not."""
    return Data(data.x, data.y, 1 / (equation.trace(data.x, equation.weight.detach())[0].abs() + LEAST_SIZE))


def _polish(equation: Equation, data: Data) -> float:
    """The last fit, and its BIC."""
    _descend(equation, _reweighed(equation, data), equation.weight[None], POLISH_STEPS)
    return data.bic(float(_mse(equation, data, equation.weight.detach()[None])), _complexity(equation))


def _candidates(x: Tensor) -> Iterator[Equation]:
    is_positive = (x > 0).all(dim=0)
    for shape, divides in SHAPES:
        equation = Equation(x.shape[1], shape).double()
        free, units = equation.free, equation.units
        free[:, equation.logs] &= is_positive
        free[-1] &= divides
        # The output's own linear terms do what a product's offsets would.
        free[:-2, 0] &= torch.tensor([unit != "product" for unit in equation.row_units], dtype=torch.bool)
        if "power" in units:
            # A power can be any input itself, so the output and the second layer need read only units.
            later = slice(equation.rows_of(len(shape[0]) - 1).stop, None)
            is_power = torch.tensor([unit == "power" for unit in units])
            free[later, 1 : 1 + x.shape[1]] &= ~is_positive
            free[-2, 0] &= not is_positive.all()
            free[later.start, -len(units) :] &= is_power
            if not is_power.all():
                free[later.start + 1, -len(units) :] &= ~is_power
        if is_positive.any() or "power" not in equation.units:
            yield equation


def _starts(equation: Equation, data: Data) -> Tensor:
    """The best of many random hidden weights, each with its output fitted linearly.

    A sine always starts on a single input, since one of several at once is mere noise to fit; other units often do.
    """
    inputs, centre, spread = equation.inputs, data.x.mean(dim=0), data.x.std(dim=0).clamp_min(1e-12)
    weight = 0.3 * torch.randn(DRAWS, *equation.free.shape, dtype=torch.float64)
    weight[:, :, 1 : 1 + inputs] /= spread
    logs = functional.pad(data.x.abs().clamp_min(1e-30).log(), (0, 1), value=1.0)
    exponents = (torch.linalg.pinv(logs) @ data.weight.log().neg())[:-1]  # of the one power that fits best
    for row, unit in enumerate(equation.row_units):
        if unit == "power":
            weight[:, row, equation.logs] = exponents + torch.randn(DRAWS, inputs) * 1.2 * torch.rand(DRAWS, 1)
        elif unit != "product":
            rows = slice(None if unit in ("sin", "cos") else DRAWS // 2)
            chosen = torch.eye(inputs)[torch.randint(inputs, (DRAWS,))] * (0.5 + 1.5 * torch.rand(DRAWS, 1)) / spread
            weight[rows, row, 1 : 1 + inputs] = chosen[rows] / (1 + 2 * (unit == "exp"))
        weight[:, row, 0] = 2 * torch.randn(DRAWS) - weight[:, row, 1 : 1 + inputs] @ centre
    weight *= equation.free
    # y = above / (1 + below) is linear in both, as y = above - y below.
    columns = equation.trace(data.x, weight)[1] * data.weight
    terms = torch.cat([columns[:, equation.free[-2]], -data.y * columns[:, equation.free[-1]]], dim=1)
    gram = terms @ terms.mT
    gram += torch.diag_embed(1e-6 * gram.diagonal(dim1=1, dim2=2) + 1e-300)
    weight[:, -2:][:, equation.free[-2:]] = torch.linalg.solve_ex(gram, terms @ (data.y * data.weight))[0]
    weight[::2, -1] = weight[::2, -1].abs()  # no pole to start from
    return weight[_mse(equation, data, weight).argsort()[:RESTARTS]]


def _mse(equation: Equation, data: Data, weight: Tensor) -> Tensor:
    return ((equation.trace(data.x, weight)[0] - data.y) * data.weight).square().mean(dim=1).nan_to_num(math.inf)


def _linearised(equation: Equation, data: Data, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean squared error of each set of weights, and its normal equations in the free ones."""
    with torch.enable_grad():
        values, columns, maps = equation.trace(data.x, weight.detach().requires_grad_())
        slopes = torch.cat(torch.autograd.grad(values, maps, data.weight.expand_as(values)), dim=1)
    row, column = equation.free.nonzero().T
    jacobian, misfit = slopes[:, row] * columns.detach()[:, column], (data.y - values.detach()) * data.weight
    return misfit.square().mean(dim=1).nan_to_num(math.inf), jacobian @ jacobian.mT, jacobian @ misfit[:, :, None]


@torch.no_grad()
def _descend(equation: Equation, data: Data, weight: Tensor, steps: int) -> float:
    """Fit from several starts at once, and leave the best in the equation. Returns its mean squared error."""
    mse, gram, pull = _linearised(equation, data, weight)
    damping = torch.full_like(mse[:, None], REFIT_DAMPING if len(weight) == 1 else SEARCH_DAMPING)
    for _ in range(steps):
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal = diagonal + 1e-6 * diagonal.mean(dim=1, keepdim=True) + 1e-300
        step = torch.linalg.solve_ex(gram + torch.diag_embed(damping * diagonal), pull)[0]
        trial = weight.clone()
        trial[:, equation.free] += step[:, :, 0]
        found = _linearised(equation, data, trial)
        helps = found[0] < mse
        is_settled = ((mse - found[0]).abs() < 1e-5 * mse) | (mse < EXACT_MSE)
        weight, gram, pull = (
            torch.where(helps[:, None, None], new, old)
            for new, old in zip((trial, *found[1:]), (weight, gram, pull), strict=True)
        )
        mse, damping = (
            torch.minimum(mse, found[0]),
            (damping * torch.where(helps, 0.25, 5.0)[:, None]).clamp(1e-13, 1e9),
        )
        if is_settled.all():
            break
    equation.weight.copy_(weight[mse.argmin()])
    return float(mse.min())


@torch.no_grad()
def _pruned(equation: Equation, data: Data) -> tuple[float, Equation]:
    """Fix weights one by one, at zero or inside a unit at a multiple of a half, while that lowers the BIC."""
    mse, refused = _descend(equation, data, equation.weight[None], POLISH_STEPS), torch.zeros_like(equation.free)
    best = data.bic(mse, _complexity(equation))
    while (equation.free & ~refused).any() and refused.sum() < MOST_REFUSALS:
        gram = _linearised(equation, data, equation.weight[None])[1][0]
        gram += torch.diag(1e-10 * gram.diagonal() + 1e-14 * gram.diagonal().mean() + 1e-300)
        covariance, (row, _) = torch.linalg.inv_ex(gram)[0], equation.free.nonzero().T
        values = equation.weight[equation.free]
        targets = (2 * values).round() / 2 * (row < len(equation.row_units))
        costs = (values - targets).square() / covariance.diagonal().abs() / (mse + EXACT_MSE)
        cost, index = costs.nan_to_num(math.inf).masked_fill(refused[equation.free], math.inf).min(dim=0)
        if cost > 4 * math.log(len(data.y)):
            break
        trial, place = copy.deepcopy(equation), tuple(equation.free.nonzero()[index])
        # The other weights make up for it as well as a linear model can.
        starts = trial.weight.repeat(2, 1, 1)
        starts[0, trial.free] -= covariance[index] * (values - targets)[index] / covariance[index, index]
        starts[:, place[0], place[1]], trial.free[place] = targets[index], False
        trial.weight.copy_(starts[1])
        _drop_unused(trial)
        starts = torch.where(trial.free, starts, trial.weight)
        trial_mse = _descend(trial, data, starts[_mse(trial, data, starts).argmin(), None], REFIT_STEPS)
        if (score := data.bic(trial_mse, _complexity(trial))) < best:
            equation, mse, best = trial, trial_mse, score
        else:
            refused[place] = True
    return best, equation


def _drop_unused(equation: Equation) -> None:
    """A unit that nothing reads has no weights."""
    for unit in reversed(range(len(equation.units))):
        column = 1 + 2 * equation.inputs + unit
        if not (equation.free[:, column].any() or equation.weight[:, column].any()):
            equation.free[equation.rows_of(unit)], equation.weight[equation.rows_of(unit)] = False, 0.0
