"""A linear map that is given as a sparse system of equations, and so costs in proportion to its entries."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

# Rows at a time, so that a solve's right-hand sides stay in the cache.
SOLVED_TOGETHER = 32
# A matrix fuller than this multiplies faster as a dense one.
DENSE_SHARE = 0.1
# The symmetric ordering takes time with the square of the fullest column, which is about 0.1 s at so many entries.
LONG_COLUMN_ENTRIES = 8000


class Solve:
    """Some columns of `matrix @ u = 0` from the others. `ordering` is SuperLU's name for that of the columns."""

    def __init__(self, matrix: sparse.csc_array, sought: np.ndarray, known: np.ndarray, ordering: str) -> None:
        self._parts = matrix, sought, known, ordering
        drive = -matrix[:, known]
        self.drive = drive.toarray() if drive.nnz > DENSE_SHARE * np.prod(drive.shape) else drive
        # Pivots stay on the diagonal unless they are small, so that a tree is eliminated without new entries.
        self.factors: SuperLU = splu(matrix[:, sought], ordering, diag_pivot_thresh=0.1, relax=1, panel_size=1)

    def __reduce__(self) -> tuple:
        """Factors cannot be copied, and are soon made again."""
        return Solve, self._parts

    @classmethod
    def onward(cls, matrix: sparse.csc_array) -> "Solve":
        """From a matrix with a column for each unknown, and then one for each input."""
        unknowns, columns = matrix.shape
        ordering = "COLAMD" if np.diff(matrix.indptr)[:unknowns].max() > LONG_COLUMN_ENTRIES else "MMD_AT_PLUS_A"
        return cls(matrix, np.arange(unknowns), np.arange(unknowns, columns), ordering)

    def __call__(self, rows: np.ndarray, transposed: bool = False) -> np.ndarray:
        """The map of each row, or its transpose."""
        parts = np.split(rows, range(SOLVED_TOGETHER, len(rows), SOLVED_TOGETHER))
        if transposed:
            return np.vstack([(self.drive.T @ self.factors.solve(part.T, "T")).T for part in parts])
        return np.vstack([self.factors.solve(self.drive @ part.T).T for part in parts])

    def substitutions(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The solve as a list of sums, each of inputs and of earlier sums; and which of the list each unknown is.

        The list begins with the inputs. On a tree its first half is a sweep to the root, and its second a sweep back.
        """
        factors, (count, inputs) = self.factors, self.drive.shape
        back, eye = np.arange(count)[::-1], sparse.eye_array(count, format="csr")
        per_pivot = sparse.diags_array(1 / factors.U.diagonal()).tocsr()
        drive = sparse.csr_array(self.drive)[factors.perm_r.argsort()]
        upper = sparse.csr_array(per_pivot @ sparse.triu(factors.U, 1))[back][:, back]
        sums = sparse.block_array([[drive, eye - factors.L, None], [None, per_pivot[back], -upper]], format="csr")
        sums.eliminate_zeros()
        return sums, inputs + 2 * count - 1 - factors.perm_c
