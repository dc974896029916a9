"""One formula as a network, after "Learning Equations for Extrapolation and Control".

Each layer sees the inputs and all earlier units, which takes the place of that paper's identity units. The output
is a quotient of two affine maps of them all.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

# Each kind of unit, by how many affine maps it takes. A power is the exponential of a map of the inputs' logarithms.
UNITS = {"sin": 1, "cos": 1, "exp": 1, "square": 1, "product": 2, "power": 1}
LEAST_DENOMINATOR = 1e-4
LARGEST_EXPONENT = 30.0
Shape = Sequence[Sequence[str]]


class Equation(nn.Module):
    """`shape` lists each layer's units. The weights are one matrix: a row for each affine map, the quotient's last.

    Its columns are 1, the inputs, their logarithms, and the units.
    """

    free: Tensor
    scale: Tensor

    def __init__(self, inputs: int, shape: Shape) -> None:
        super().__init__()
        self.inputs, self.shape = inputs, [list(layer) for layer in shape]
        self.units = [unit for layer in self.shape for unit in layer]
        self.row_units = [unit for unit in self.units for _ in range(UNITS[unit])]
        self.logs, first_unit = slice(1 + inputs, 1 + 2 * inputs), 1 + 2 * inputs
        free, row, seen = torch.ones(len(self.row_units) + 2, first_unit + len(self.units), dtype=torch.bool), 0, 0
        for layer in self.shape:
            free[row : row + sum(UNITS[unit] for unit in layer), first_unit + seen :] = False
            row, seen = row + sum(UNITS[unit] for unit in layer), seen + len(layer)
        free[:, self.logs], free[-1, 0] = False, False
        for row, unit in enumerate(self.row_units):
            if unit == "power":
                free[row], free[row, self.logs] = False, True
            free[row, 0] &= unit != "exp"  # a later weight does the same
        self.register_buffer("free", free)
        self.register_buffer("scale", torch.ones(()))
        self.weight = nn.Parameter(0.1 * torch.randn(free.shape) * free)

    def forward(self, x: Tensor) -> Tensor:
        """The formula's value, shape (*,). It is zero where the denominator is not positive."""
        weight = torch.where(self.free, self.weight, self.weight.detach())
        return self.scale * self.trace(x.reshape(-1, self.inputs), weight)[0].reshape(x.shape[:-1])

    def rows_of(self, unit: int) -> slice:
        """Where a unit's affine maps are among the rows."""
        first = sum(UNITS[kind] for kind in self.units[:unit])
        return slice(first, first + UNITS[self.units[unit]])

    def trace(self, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """For weights with any leading shape: the unscaled values, all columns, and each layer's affine maps."""
        columns = torch.cat([torch.ones_like(x[:, :1]), x, x.abs().clamp_min(1e-30).log()], dim=1).T
        columns, maps, row = columns.expand(*weight.shape[:-2], -1, -1), [], 0
        for layer in self.shape:
            maps.append(weight[..., row : row + sum(UNITS[unit] for unit in layer), : columns.shape[-2]] @ columns)
            row, each = row + maps[-1].shape[-2], iter(maps[-1].unbind(dim=-2))
            units = [_unit(torch, unit, *(next(each) for _ in range(UNITS[unit]))) for unit in layer]
            columns = torch.cat([columns, torch.stack(units, dim=-2)], dim=-2)
        maps.append(weight[..., row:, :] @ columns)
        above, below = maps[-1][..., 0, :], 1 + maps[-1][..., 1, :]
        return above / below.clamp_min(LEAST_DENOMINATOR) * (below > LEAST_DENOMINATOR), columns, maps

    def expression(self, names: Sequence[str], digits: int = 4) -> Any:
        """The formula as a sympy expression."""
        import sympy  # slow to import

        symbols = [sympy.Symbol(name, real=True) for name in names]
        columns, rows = [sympy.S.One, *symbols, *symbols], iter(self.weight.tolist())

        def number(value: float) -> Any:
            return sympy.Rational(round(2 * value), 2) if (2 * value).is_integer() else sympy.Float(value, digits)

        def affine(row: list[float], scale: float = 1.0) -> Any:
            return sum(number(scale * weight) * column for weight, column in zip(row, columns, strict=False))

        for unit in self.units:
            if unit == "power":
                columns.append(
                    sympy.Mul(*(s ** number(w) for s, w in zip(symbols, next(rows)[self.logs], strict=True)))
                )
            else:
                columns.append(_unit(sympy, unit, *(affine(next(rows)) for _ in range(UNITS[unit]))))
        return affine(next(rows), float(self.scale)) / (1 + affine(next(rows)))


def _unit(library: Any, unit: str, first: Any, second: Any = None) -> Any:
    if unit in ("square", "product"):
        return first * (first if second is None else second)
    if unit in ("exp", "power"):
        return library.exp(first.clamp_max(LARGEST_EXPONENT) if library is torch else first)
    return getattr(library, unit)(first)
