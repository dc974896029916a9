"""An estimate as arrays, in the tables' units."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import numpy as np

from gridse.model.problem import ALL_STATES, State

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")
Method = Literal["refined", "analytic"]


def _column(state: State) -> Any:
    def get(estimate: "Estimate") -> Any:
        if state not in estimate.columns:
            raise AttributeError(f"{state.name} was not among the columns that were asked for")
        return estimate.states[state]

    return property(get)


@dataclass(frozen=True)
class Estimate(Generic[Array]):
    """Voltages, consumption and their deviations, shape (snapshots, nodes), and figures for each snapshot."""

    states: Array
    """Shape (`State`, snapshots, nodes). The powers are NaN in a snapshot that has no solution."""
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
    columns: tuple[State, ...] = ALL_STATES
    """The states that were written."""

    vm_pu, va_degree = _column(State.vm_pu), _column(State.va_degree)
    vm_pu_std, va_degree_std = _column(State.vm_pu_std), _column(State.va_degree_std)
    p_mw, q_mvar = _column(State.p_mw), _column(State.q_mvar)
    p_mw_std, q_mvar_std = _column(State.p_mw_std), _column(State.q_mvar_std)

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        """All that it holds."""
        return self.states, self.residual, self.status, self.redundancy, self.aside_rows, self.expected

    def converted(self, convert: Callable[[Any], Any]) -> "Estimate":
        """In another array library, or on another device."""
        states, residual, status, redundancy, aside_rows, expected = map(convert, self.arrays)
        return Estimate(states, residual, status, redundancy, aside_rows, expected, self.columns)

    @staticmethod
    def joined(
        parts: Sequence[tuple[np.ndarray | slice, "Estimate[np.ndarray]"]], count: int
    ) -> "Estimate[np.ndarray]":
        """From the estimates of some rows each."""
        if len(parts) == 1:
            return parts[0][1]
        rows = [np.arange(count)[some] for some, _ in parts]
        states, *figures, aside, expected = zip(*(estimate.arrays for _, estimate in parts), strict=True)
        order: np.ndarray = np.argsort(np.concatenate(rows))
        aside_rows = np.concatenate(list(map(np.take, rows, aside)))
        by_time = np.argsort(aside_rows)
        residual, status, redundancy = (np.concatenate(figure)[order] for figure in figures)
        whole = np.hstack(states).take(order, axis=1)
        return Estimate(whole, residual, status, redundancy, aside_rows[by_time], np.vstack(expected)[by_time])

    def rows(self: "Estimate[np.ndarray]", which: slice) -> "Estimate[np.ndarray]":
        """Some snapshots in a row."""
        is_kept = (self.aside_rows >= which.start) & (self.aside_rows < which.stop)
        figures = self.residual[which], self.status[which], self.redundancy[which]
        aside = self.aside_rows[is_kept] - which.start, self.expected[is_kept]
        return Estimate(self.states[:, which], *figures, *aside, self.columns)

    @property
    def set_aside(self) -> Array:
        """`expected`, with a row for every snapshot."""
        expected, shape = self.expected, (len(self.status), self.expected.shape[1])
        if isinstance(expected, np.ndarray):
            whole = np.full(shape, math.nan, expected.dtype)
        else:
            whole = expected.new_full(shape, math.nan)
        whole[self.aside_rows] = expected
        return whole
