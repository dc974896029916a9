"""A twin's DipDNN as plain arrays, whose closed-form inverse needs no torch."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from gridse.equations import Solve

if TYPE_CHECKING:
    from gridse.invertible.narrow import NarrowDipDNN

# What stored weights mean, as in `invertible.dipdnn`: the bound of each logarithm, and the unit of a corner's width.
MAX_LOG_SCALE, FIRST_ROUNDING = 3.0, 1.5
ROUNDING = "core.layers.log_rounding"


class Folded(NamedTuple):
    """The core's inverse as affine maps of rows, with an activation between each two."""

    matrices: np.ndarray
    offsets: np.ndarray
    kinks: np.ndarray
    gains: np.ndarray
    """The activation adds this times `hypot(value - kink, rounding) - (value - kink)`."""
    roundings: np.ndarray


@dataclass(frozen=True, eq=False)
class Inverse:
    """The state of a `NarrowDipDNN`, by its names. `ROUNDING` has no rows if the corners are sharp."""

    state: dict[str, np.ndarray]

    @classmethod
    def of(cls, dipdnn: "NarrowDipDNN") -> "Inverse":
        """A copy of a trained one."""
        state = {name: tensor.numpy(force=True).copy() for name, tensor in dipdnn.state_dict().items()}
        return cls({ROUNDING: np.zeros((0, dipdnn.core.features))} | state)

    @classmethod
    def linear(
        cls, equations: sparse.coo_array, picks: np.ndarray, centre: np.ndarray, offset: np.ndarray
    ) -> "Inverse":
        """One that is its fixed map alone, with the least core that there can be."""
        core: dict[str, np.ndarray] = {
            f"layers.{name}": np.zeros((2, 1)) for name in ("bias", "kink", "log_diagonal", "log_slope")
        }
        core |= {"layers.off_diagonal": np.zeros((2, 1, 1)), "layers.log_rounding": np.zeros((0, 1))}
        for end in ("x_end", "y_end"):
            core |= {f"{end}.centre": np.zeros(1), f"{end}.matrix": np.eye(1), f"{end}.inverse_matrix": np.eye(1)}
        fixed = {
            "fixed.cells": np.array(equations.coords, np.int64),
            "fixed.values": equations.data,
            "fixed.picks": picks,
        }
        ends = {
            "centre": centre,
            "into": np.zeros((len(centre), 1)),
            "out": np.zeros((1, len(picks))),
            "offset": offset,
        }
        return cls(fixed | ends | {f"core.{name}": array for name, array in core.items()})

    def module(self, slope: float | None) -> "NarrowDipDNN":
        """As a torch module. `slope` is the one that it was built with."""
        import torch

        from gridse.invertible import seeded
        from gridse.invertible.narrow import NarrowDipDNN

        (layers, width), (unknowns, inputs) = self.state["core.layers.bias"].shape, self.fixed.drive.shape
        core = {"features": width, "blocks": layers // 2, "slope": slope, "rounded": bool(len(self.state[ROUNDING]))}
        sizes = {"outputs": len(self.state["offset"]), "unknowns": unknowns, "entries": len(self.state["fixed.values"])}
        with seeded(0):
            dipdnn = NarrowDipDNN(inputs, **sizes, core=core)
        dipdnn.load_state_dict({name: torch.tensor(array) for name, array in self.state.items() if len(array)})
        return dipdnn.eval()

    @cached_property
    def fixed(self) -> Solve:
        """The fixed linear map, of whose unknowns `fixed.picks` are the voltages."""
        rows, columns = self.state["fixed.cells"]
        shape = rows.max() + 1, rows.max() + 1 + len(self.state["centre"])
        return Solve.onward(sparse.csc_array((self.state["fixed.values"], (rows, columns)), shape=shape))

    @cached_property
    def folded(self) -> Folded:
        """With the triangular matrices inverted once, and the core's ends taken into its first and last map."""
        core = {name.removeprefix("core.").removeprefix("layers."): array for name, array in self.state.items()}
        weights, slope = core["off_diagonal"] / math.sqrt(core["bias"].shape[1]), _positive(core["log_slope"])
        weights[0::2], weights[1::2] = np.tril(weights[0::2], -1), np.triu(weights[1::2], 1)
        weights += _positive(core["log_diagonal"])[:, None] * np.eye(weights.shape[1])
        matrices = np.vstack([core["y_end.matrix"][None], np.linalg.inv(weights)[::-1].mT])
        offsets = -(np.vstack([core["y_end.centre"], core["bias"][::-1]])[:, None] @ matrices)[:, 0]
        matrices[-1] @= core["x_end.inverse_matrix"]
        offsets[-1] = offsets[-1] @ core["x_end.inverse_matrix"] + core["x_end.centre"]
        rounding = FIRST_ROUNDING * _positive(core["log_rounding"]) if len(core["log_rounding"]) else 0.0
        bends = core["kink"], (1 - 1 / slope) / 2, rounding * np.sqrt(slope)
        return Folded(matrices, offsets, *(part[::-1] for part in bends))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The voltages that go with some inputs."""
        state, (matrices, offsets, *bends) = self.state, self.folded
        x = x - state["centre"]
        linear = x @ state["into"]
        values = linear @ matrices[0] + offsets[0]
        for matrix, offset, kink, gain, rounding in zip(matrices[1:], offsets[1:], *bends, strict=True):
            values = (values + gain * (np.hypot(values - kink, rounding) - (values - kink))) @ matrix + offset
        return self.fixed(x)[:, state["fixed.picks"]] + (values - linear) @ state["out"] + state["offset"]


def _positive(log_values: np.ndarray) -> np.ndarray:
    return np.exp(MAX_LOG_SCALE * np.tanh(log_values / MAX_LOG_SCALE))
