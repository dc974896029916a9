"""The equation learner: a formula for each output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gridse.invertible.base import TwoWay
from gridse.invertible.equation import Equation, Shape
from gridse.invertible.equation_search import find_equation
from gridse.invertible.newton import newton_inverse

USUAL_SHAPE = [["sin", "cos", "exp", "product"]]


class EquationLearner(TwoWay):
    """Training chooses each formula's shape and weights. The inverse is Newton's, from the centre of the data."""

    centre: Tensor

    def __init__(self, features: int, *, shapes: Sequence[Shape] | None = None) -> None:
        super().__init__(features, shapes=shapes)
        self.equations = nn.ModuleList(Equation(features, shape) for shape in shapes or [USUAL_SHAPE] * features)
        self.register_buffer("centre", torch.zeros(features))

    def forward(self, x: Tensor) -> Tensor:
        """Map x to y."""
        return torch.stack([equation(self.padded(x)) for equation in self.equations], dim=-1)

    def inverse(self, y: Tensor) -> Tensor:
        """Map y to x."""
        return newton_inverse(self, self.padded(y), self.centre.expand(*y.shape[:-1], -1))

    def discover(self, x: Tensor, y: Tensor) -> None:
        """Find the formulas that the data bears out. Those found before are refitted, and stay unless beaten."""
        known = [equation for equation in self.equations if isinstance(equation, Equation)]
        is_trained = self.centre.any() or any(equation.scale != 1 for equation in known)
        found = [
            find_equation(self.padded(x), column, equation if is_trained else None)
            for column, equation in zip(self.padded(y).T, known, strict=True)
        ]
        self.equations, self.centre = nn.ModuleList(found).to(x.device), self.padded(x).double().mean(dim=0)
        self.options["shapes"] = [equation.shape for equation in found]

    def formulas(self, names: Sequence[str] | None = None, digits: int = 4) -> list[str]:
        """Each output's formula, in Python's notation. The inputs are x0, x1 and so on, unless they are named."""
        names = [*(names or []), *(f"x{index}" for index in range(len(names or []), self.features))]
        return [str(e.expression(names, digits)) for e in self.equations if isinstance(e, Equation)]

    def __str__(self) -> str:
        return "\n".join(f"y{index} = {formula}" for index, formula in enumerate(self.formulas()))
