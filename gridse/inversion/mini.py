"""Mixed-integer inversion of a small ReLU network, after "Mixed Integer Neural Inverse Design"."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import Tensor, nn

from gridse.inversion.arrays import Box, Goals
from gridse.inversion.inverter import Inverter
from gridse.inversion.relu_layers import relu_layers
from gridse.inversion.surrogate import as_surrogate
from gridse.progress import track

MAX_UNITS = 2000
STATUSES = {0: "optimal", 1: "time limit"}


@dataclass
class Program:
    """A mixed-integer program, as it grows. A constraint is (coefficients by variable, lowest, highest)."""

    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    is_integer: list[bool] = field(default_factory=list)
    constraints: list[tuple[dict[int, float], float, float]] = field(default_factory=list)

    def variable(self, low: float, high: float, *, is_integer: bool = False) -> int:
        """Add one, and return its number."""
        self.low.append(low)
        self.high.append(high)
        self.is_integer.append(is_integer)
        return len(self.low) - 1

    def relu(self, terms: dict[int, float], offset: float) -> int:
        """A variable that is the ReLU of an affine map. It needs a binary only if its sign is open."""
        ends = [sorted((weight * self.low[i], weight * self.high[i])) for i, weight in terms.items()]
        low, high = offset + np.sum(ends, axis=0)
        unit = self.variable(max(low, 0), max(high, 0))
        less = {unit: 1.0} | {index: -weight for index, weight in terms.items()}
        if low >= 0:
            self.constraints.append((less, offset, offset))
        elif high > 0:
            is_on = self.variable(0, 1, is_integer=True)
            self.constraints += [
                (less, offset, math.inf),
                (less | {is_on: -low}, -math.inf, offset - low),
                ({unit: 1.0, is_on: -high}, -math.inf, 0),
            ]
        return unit

    def minimise(self, variables: list[int], time_limit_s: float) -> tuple[np.ndarray | None, str]:
        """The values at which the sum of some variables is least, and the solver's status."""
        terms, lowest, highest = zip(*self.constraints, strict=True)
        rows, columns, values = zip(*((r, c, v) for r, one in enumerate(terms) for c, v in one.items()), strict=True)
        matrix = sparse.csr_array((values, (rows, columns)), shape=(len(terms), len(self.low)))
        result = milp(
            np.bincount(variables, minlength=len(self.low)),
            constraints=LinearConstraint(matrix, lowest, highest),
            integrality=self.is_integer,
            bounds=Bounds(self.low, self.high),
            options={"time_limit": time_limit_s},
        )
        status = STATUSES.get(result.status, result.message)
        if result.x is None:
            return None, f"{status}, no design"
        return result.x, status if result.success else f"{status}, gap {result.mip_gap:.0%}"


class MINI(Inverter):
    """The lowest absolute misfit in a box, by default the data's. The optimum is global, but for the surrogate only.

    A few dozen hidden units solve in about a second. A target without a design in time gets NaN.
    """

    def __init__(self, surrogate: nn.Module, *, bounds: Box | None = None, time_limit_s: float = 10.0) -> None:
        surrogate = as_surrogate(surrogate, bounds)
        super().__init__(surrogate, 0)
        layers = relu_layers(surrogate)
        if not layers or sum(len(bias) for _, bias in layers[:-1]) > MAX_UNITS:
            raise ValueError(f"MINI needs a single ReLU network of at most {MAX_UNITS:,} hidden units")
        if not time_limit_s > 0:
            raise ValueError("the time limit must be positive")
        self.time_limit_s = time_limit_s
        self.bounds = [
            torch.as_tensor(end).to(surrogate.x_low) for end in bounds or (surrogate.x_low, surrogate.x_high)
        ]

    def solve(self, goals: Goals) -> tuple[Tensor, list[str]]:
        """One program for each target."""
        surrogate = self.surrogate
        low, high = ((goals.held(end) - surrogate.x_centre) / surrogate.x_scale for end in self.bounds)
        asked = list(zip(low.tolist(), high.tolist(), (goals.targets - surrogate.y_centre).tolist(), strict=True))
        scaled, status = zip(*(self._solve_one(*one) for one in track(asked, "Solving")), strict=True)
        return goals.held(torch.tensor(np.array(scaled)).to(low) * surrogate.x_scale + surrogate.x_centre), list(status)

    def _solve_one(self, low: list[float], high: list[float], target: list[float]) -> tuple[np.ndarray, str]:
        program = Program()
        *hidden, (last, offsets) = [(weight.tolist(), bias.tolist()) for weight, bias in relu_layers(self.surrogate)]
        layer = [program.variable(*ends) for ends in zip(low, high, strict=True)]
        for weights, biases in hidden:
            layer = [
                program.relu(dict(zip(layer, row, strict=True)), b) for row, b in zip(weights, biases, strict=True)
            ]
        misses = []
        for row, offset, scale, wanted in zip(last, offsets, self.surrogate.y_scale.tolist(), target, strict=True):
            if not math.isnan(wanted):
                above, below = program.variable(0, math.inf), program.variable(0, math.inf)
                terms = {index: scale * weight for index, weight in zip(layer, row, strict=True)} | {
                    above: -1,
                    below: 1,
                }
                program.constraints.append((terms, wanted - scale * offset, wanted - scale * offset))
                misses += [above, below]
        values, status = program.minimise(misses, self.time_limit_s)
        return np.full(len(low), math.nan) if values is None else values[: len(low)], status
