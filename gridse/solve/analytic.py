"""The analytic estimate: the DipDNN's inverse of the filled inputs, with the twin's bars and its gap to the twin."""

from dataclasses import dataclass

import numpy as np

from gridse.model.arrays import row_chunks
from gridse.model.inverse import Inverse
from gridse.model.problem import Figure, Problem, State
from gridse.model.trust import Trust

# Analytic voltages this far from the twin's are no solution of the power flow.
NO_SOLUTION_PU = 0.02
# Snapshots times nodes at a time, so that the arrays stay in the cache.
CHUNK_CELLS = 130_000


@dataclass(frozen=True, eq=False)
class Analytic:
    """A twin's DipDNN, and how far the twin follows it."""

    dipdnn: Inverse
    trust: Trust
    to_shifts: np.ndarray
    """From each trusted direction to the shifts of taps and loads that move the voltages along it."""
    input_states: np.ndarray
    """The `State` and the node of each input."""

    def follow(self, problem: Problem, states: np.ndarray, figures: np.ndarray) -> np.ndarray:
        """Put the DipDNN's voltages in place of the twin's, and widen the bars by the gap. Returns the shifts."""
        shifts = np.empty((len(figures), problem.shift_count))
        for rows in row_chunks(len(figures), len(problem.nodes), CHUNK_CELLS):
            shifts[rows] = self._follow(problem, states[:, rows], figures[rows])
        return shifts

    def _follow(self, problem: Problem, states: np.ndarray, figures: np.ndarray) -> np.ndarray:
        x = states[self.input_states[0], :, self.input_states[1]].T.astype(float)
        is_known = np.isfinite(x).all(axis=1)
        voltages = self.dipdnn(np.where(np.isfinite(x), x, 0.0))
        (vm_pu, va_rad), (low, high) = np.hsplit(voltages, 2), problem.usual_range.mT.reshape(2, -1)
        phasors = np.exp(1j * (va_rad + np.angle(problem.tree.base_pu[problem.node_points])))
        gap = np.hstack(
            [vm_pu - states[State.vm_pu], np.angle(phasors / np.exp(1j * np.radians(states[State.va_degree])))]
        )
        gap[~is_known] = 0
        directions = self.trust.directions
        trusted = gap @ directions.T * self.trust.shares
        squared = np.square(gap - trusted @ directions)
        mean = squared.mean(axis=1, keepdims=True)
        vm_std, va_std = np.hsplit(np.sqrt((squared + mean) / 2), 2)
        # A snapshot without a solution has no inputs, and keeps its nominal voltages.
        states[: State.vm_pu_std, is_known] = vm_pu[is_known], np.angle(phasors[is_known], deg=True)
        states[State.vm_pu_std : State.p_mw] = np.hypot(
            states[State.vm_pu_std : State.p_mw], [vm_std, np.degrees(va_std)]
        )
        figures[is_known, Figure.residual] = np.sqrt(2 * mean[is_known, 0])
        figures[:, Figure.beyond] = np.maximum(low - voltages, voltages - high).max(axis=1, initial=0)
        return trusted @ self.to_shifts
