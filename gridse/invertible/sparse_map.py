"""A sparse system of equations as a torch module, with gradients."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gridse.equations import Solve


class SparseMap(nn.Module):
    """Maps y to the `picks` of u, where `matrix @ [u, y] = 0`. The solves run on the CPU in float64, with gradients."""

    cells: Tensor
    values: Tensor
    picks: Tensor

    def __init__(self, inputs: int, unknowns: int, outputs: int, entries: int) -> None:
        super().__init__()
        self.inputs, self.unknowns = inputs, unknowns
        self.register_buffer("cells", torch.zeros(2, entries, dtype=torch.long))
        self.register_buffer("values", torch.zeros(entries, dtype=torch.float64))
        self.register_buffer("picks", torch.zeros(outputs, dtype=torch.long))

    @classmethod
    def of(cls, matrix: sparse.sparray, picks: np.ndarray) -> "SparseMap":
        """From a matrix with a column for each unknown, and then one for each input."""
        entries, (unknowns, columns) = sparse.coo_array(matrix), matrix.shape
        found = cls(columns - unknowns, unknowns, len(picks), entries.nnz)
        found.cells, found.picks = (torch.tensor(np.array(part), dtype=torch.long) for part in (entries.coords, picks))
        found.values = torch.tensor(entries.data)
        return found

    @classmethod
    def dense(cls, slope: Tensor) -> "SparseMap":
        """The map `y @ slope`."""
        outputs = slope.shape[1]
        return cls.of(sparse.hstack([sparse.eye_array(outputs), -sparse.coo_array(slope.T)]), np.arange(outputs))

    def plus(self, into: Tensor, out: Tensor) -> "SparseMap":
        """The map that also adds `y @ into @ out`, which has a low rank."""
        if not len(out):
            return self
        (rank, outputs), count = out.shape, self.unknowns
        picked, eye = sparse.eye_array(count, format="csr")[self.picks.numpy()], sparse.eye_array
        rows = [
            [self.matrix[:, :count], None, None, self.matrix[:, count:]],
            [None, eye(rank), None, -sparse.coo_array(into.T)],
            [-picked, -sparse.coo_array(out.T), eye(outputs), None],
        ]
        return SparseMap.of(sparse.block_array(rows), count + rank + np.arange(outputs))

    def forward(self, y: Tensor) -> Tensor:
        return _Linear.apply(y, lambda: self._onward, False)[..., self.picks]

    def back(self, outputs: Tensor, columns: Tensor) -> Tensor:
        """The y that gives these `columns` of the outputs, which must be as many as the inputs."""

        def solve() -> Solve:
            known = self.picks[columns].numpy(force=True)
            # Equation i is no longer that of unknown i, so an order that takes the matrix as symmetric would fill it.
            return Solve(self.matrix, np.setdiff1d(np.arange(self.matrix.shape[1]), known), known, "COLAMD")

        return _Linear.apply(outputs, solve, False)[..., -self.inputs :]

    @cached_property
    def matrix(self) -> sparse.csc_array:
        """The equations."""
        values, cells = self.values.double().numpy(force=True), tuple(self.cells.numpy(force=True))
        return sparse.csc_array((values, cells), shape=(self.unknowns, self.unknowns + self.inputs))

    @cached_property
    def _onward(self) -> Solve:
        return Solve.onward(self.matrix)


class _Linear(torch.autograd.Function):
    """A solve on rows, or its transpose. It is made only inside `forward`, where torch's tensors are plain ones."""

    @staticmethod
    def forward(rows: Tensor, make: Callable[[], Solve], transposed: bool) -> Tensor:
        found = torch.from_numpy(make()(rows.reshape(-1, rows.shape[-1]).double().numpy(force=True), transposed))
        return found.reshape(*rows.shape[:-1], found.shape[1]).to(rows)

    @staticmethod
    def setup_context(context: Any, inputs: tuple, output: Tensor) -> None:
        context.make, context.transposed = inputs[1:]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradients[0], context.make, not context.transposed), None, None

    @staticmethod
    def jvp(context: Any, *changes: Tensor) -> Tensor:
        return _Linear.apply(changes[0], context.make, context.transposed)

    @staticmethod
    def vmap(_: Any, dimensions: tuple, *inputs: Any) -> tuple[Tensor, int]:
        return _Linear.apply(inputs[0].movedim(dimensions[0], 0), *inputs[1:]), 0
