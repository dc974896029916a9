"""An estimate as arrays, in the tables' units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

Array = TypeVar("Array", np.ndarray, Tensor)
Method = Literal["refined", "analytic"]


@dataclass(frozen=True)
class Estimate(Generic[Array]):
    """Voltages, consumption and their deviations, shape (snapshots, nodes), and figures for each snapshot."""

    vm_pu: Array
    va_degree: Array
    vm_pu_std: Array
    va_degree_std: Array
    p_mw: Array
    """NaN, as are the next three, in a snapshot that has no solution."""
    q_mvar: Array
    p_mw_std: Array
    q_mvar_std: Array
    residual: Array
    """The physics-consistency misfit [pu]."""
    status: Array
    """Codes of `gridse.Status`: 0 ok, 1 corrected, 2 extrapolated, 3 suspect."""
    redundancy: Array
    """How many readings there were to test the others with."""
    aside_rows: Array
    """The snapshots that `expected` has a row for. No reading was set aside in the others."""
    expected: Array
    """By channel: for each reading that was set aside, the value that the others imply. Else NaN."""

    @staticmethod
    def joined(
        parts: Sequence[tuple[np.ndarray | slice, "Estimate[np.ndarray]"]], count: int
    ) -> "Estimate[np.ndarray]":
        """From the estimates of some rows each."""
        if len(parts) == 1:
            return parts[0][1]
        rows = [np.arange(count)[some] for some, _ in parts]
        *columns, aside, expected = zip(*(vars(estimate).values() for _, estimate in parts), strict=True)
        order: np.ndarray = np.argsort(np.concatenate(rows))
        aside_rows = np.concatenate(list(map(np.take, rows, aside)))
        by_time = np.argsort(aside_rows)
        whole = [*(np.concatenate(c)[order] for c in columns), aside_rows[by_time], np.vstack(expected)[by_time]]
        return Estimate(*whole)

    def rows(self: "Estimate[np.ndarray]", which: slice) -> "Estimate[np.ndarray]":
        """Some snapshots in a row."""
        *columns, aside_rows, expected = vars(self).values()
        is_kept = (aside_rows >= which.start) & (aside_rows < which.stop)
        some = [*(column[which] for column in columns), aside_rows[is_kept] - which.start, expected[is_kept]]
        return Estimate(*some)

    @property
    def states(self) -> list[Array]:
        """The figures by node, in the order of `State`."""
        return list(vars(self).values())[:8]

    @property
    def set_aside(self) -> Array:
        """`expected`, with a row for every snapshot."""
        expected = torch.as_tensor(self.expected)
        whole = expected.new_full((len(self.status), expected.shape[1]), math.nan)
        whole[self.aside_rows] = expected
        return whole if isinstance(self.expected, Tensor) else whole.numpy()
