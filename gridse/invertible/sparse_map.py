"""A linear map that is given as a sparse system of equations, and so costs in proportion to its entries."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from torch import Tensor, nn

# Rows at a time, so that a solve's right-hand sides stay in the cache.
SOLVED_TOGETHER = 32
# A matrix fuller than this multiplies faster as a dense one.
DENSE_SHARE = 0.1
# The symmetric ordering takes time with the square of the fullest column, which is about 0.1 s at so many entries.
LONG_COLUMN_ENTRIES = 8000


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

        def solve() -> _Solve:
            known = self.picks[columns].numpy(force=True)
            # Equation i is no longer that of unknown i, so an order that takes the matrix as symmetric would fill it.
            return _Solve(self.matrix, np.setdiff1d(np.arange(self.matrix.shape[1]), known), known, "COLAMD")

        return _Linear.apply(outputs, solve, False)[..., -self.inputs :]

    def substitutions(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The solve as a list of sums, each of inputs and of earlier sums; and which of the list each output is.

        The list begins with the inputs. On a tree its first half is a sweep to the root, and its second a sweep back.
        """
        factors, count = self._onward.factors, self.unknowns
        back, eye = np.arange(count)[::-1], sparse.eye_array(count, format="csr")
        per_pivot = sparse.diags_array(1 / factors.U.diagonal()).tocsr()
        drive = -sparse.csr_array(self.matrix[:, count:])[factors.perm_r.argsort()]
        upper = sparse.csr_array(per_pivot @ sparse.triu(factors.U, 1))[back][:, back]
        sums = sparse.block_array([[drive, eye - factors.L, None], [None, per_pivot[back], -upper]], format="csr")
        sums.eliminate_zeros()
        return sums, self.inputs + 2 * count - 1 - factors.perm_c[self.picks.numpy(force=True)]

    @cached_property
    def matrix(self) -> sparse.csc_array:
        """The equations."""
        values, cells = self.values.double().numpy(force=True), tuple(self.cells.numpy(force=True))
        return sparse.csc_array((values, cells), shape=(self.unknowns, self.unknowns + self.inputs))

    @cached_property
    def _onward(self) -> "_Solve":
        is_long = np.diff(self.matrix.indptr)[: self.unknowns].max() > LONG_COLUMN_ENTRIES
        ordering = "COLAMD" if is_long else "MMD_AT_PLUS_A"
        return _Solve(self.matrix, np.arange(self.unknowns), self.unknowns + np.arange(self.inputs), ordering)

    def __getstate__(self) -> dict[str, Any]:
        """Factors cannot be copied, and are soon made again."""
        return {name: value for name, value in vars(self).items() if name not in ("matrix", "_onward")}


class _Solve:
    """Some columns of `matrix @ u = 0` from the others. `ordering` is SuperLU's name for that of the columns."""

    def __init__(self, matrix: sparse.csc_array, sought: np.ndarray, known: np.ndarray, ordering: str) -> None:
        drive = -matrix[:, known]
        self.drive = drive.toarray() if drive.nnz > DENSE_SHARE * np.prod(drive.shape) else drive
        # Pivots stay on the diagonal unless they are small, so that a tree is eliminated without new entries.
        self.factors: SuperLU = splu(matrix[:, sought], ordering, diag_pivot_thresh=0.1, relax=1, panel_size=1)

    def __call__(self, columns: np.ndarray, transposed: bool) -> np.ndarray:
        return (
            self.drive.T @ self.factors.solve(columns, "T") if transposed else self.factors.solve(self.drive @ columns)
        )


class _Linear(torch.autograd.Function):
    """A solve on rows, or its transpose. It is made only inside `forward`, where torch's tensors are plain ones."""

    @staticmethod
    def forward(rows: Tensor, make: Callable[[], _Solve], transposed: bool) -> Tensor:
        solve, parts = make(), rows.reshape(-1, rows.shape[-1]).double().cpu().split(SOLVED_TOGETHER)
        found = torch.cat([torch.from_numpy(solve(part.numpy(force=True).T, transposed).T) for part in parts])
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
