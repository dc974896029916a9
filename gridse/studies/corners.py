"""Grants that hold in every combination of use.

Each limit is nearly linear in the customers' powers, so its worst case is a corner: all who raise it by exporting
export in full, and all who raise it by importing import in full. The grants are shared on those slopes. The AC power
flow at the worst corners then says how much of its room each limit can really give, and they are shared again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from gridse.studies.sharing import RULES, Rule

# That some limit is passed in an interval.
RISK = 0.01
# Each round leaves about a tenth of the last one's change.
MOST_ROUNDS, SETTLED_SHARE = 8, 0.01
# A limit is taken to move by no less than this share of what its slopes say.
LEAST_SHARE = 0.5

# From some intervals and the flexible loads' powers in each [MW], to every limit's excess and its deviation.
Excess = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Corners:
    """Of one feeder and its flexible loads. The grants are each load's export, and then each one's import [MW]."""

    slopes: np.ndarray
    """Of each limit's excess in each load's consumption, shape (loads, limits)."""
    groups: np.ndarray
    """For each limit, a number that it shares with those whose worst corner is much the same. A rating has -1."""
    caps_mw: np.ndarray
    rule: Rule

    def grants(self, excess: Excess, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For so many intervals: the grants, the limit that binds each or -1, and which limits have no room at all.

        The risk is divided among the limits that bind.
        """
        share, rows = RULES[self.rule], np.arange(count)
        idle, idle_std = excess(rows, np.zeros((count, len(self.slopes))))
        grants, binding = np.zeros((count, len(self.caps_mw))), np.zeros((count, len(self.caps_mw)), dtype=int)
        sigmas, room = np.full((count, 1), -ndtri(RISK / 2)), np.zeros(idle.shape)
        allowed = np.fmax(-idle - sigmas * idle_std, 0)
        for _ in range(MOST_ROUNDS):
            for row in rows:
                grants[row], binding[row] = share(self._use, allowed[row], self.caps_mw)
                sigmas[row] = max(sigmas[row], -ndtri(RISK / max(len(set(binding[row].tolist()) - {-1}), 1)))
            used, room[rows] = grants[rows] @ self._use, np.fmax(-idle - sigmas * idle_std, 0)[rows]
            rise = self._worst(excess, rows, grants[rows], used, sigmas[rows]) - (idle + sigmas * idle_std)[rows]
            # Where a corner has no power flow, half as much is tried.
            rise = np.where(np.isnan(rise), 2 * room[rows], np.maximum(rise, LEAST_SHARE * used))
            is_used = (used > 0) & (rise > 0)
            fitting = np.divide(room[rows], rise, out=np.full(used.shape, np.inf), where=is_used)
            aimed = (1 - SETTLED_SHARE / 2) * np.where(is_used, fitting, 0) * used
            allowed[rows] = np.where(is_used, aimed, np.minimum(allowed, room)[rows])
            bound = np.take_along_axis(fitting, binding[rows], axis=1)
            is_loose = ((binding[rows] >= 0) & (grants[rows] > 0) & (bound > 1 + SETTLED_SHARE)).any(axis=1)
            goes_on = is_loose | (fitting < 1).any(axis=1)
            if not len(rows := rows[goes_on]):
                break
        for row, shares in zip(rows, fitting[goes_on], strict=True):  # the rounds have run out
            grants[row], binding[row] = self._cut(grants[row], binding[row], shares)
        return grants, binding, room <= 0

    def _cut(self, grants: np.ndarray, binding: np.ndarray, fitting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each grant that uses a limit which is still passed, down to the share that fits below that."""
        if not len(passed := np.flatnonzero(fitting < 1)):
            return grants, binding
        shares = np.where(self._use[:, passed] > 0, fitting[passed], 1)
        return grants * shares.min(axis=1), np.where(shares.min(axis=1) < 1, passed[shares.argmin(axis=1)], binding)

    def _worst(
        self, excess: Excess, rows: np.ndarray, grants: np.ndarray, used: np.ndarray, sigmas: np.ndarray
    ) -> np.ndarray:
        """Each limit's excess with its margin: at its group's corner, and on its slopes from there to its own."""
        worst, (export_mw, import_mw) = np.full(used.shape, -np.inf), np.hsplit(grants, 2)
        for is_importing, is_own in self._corners:
            powers_mw = np.where(is_importing, import_mw, -export_mw)
            mean, std = excess(rows, powers_mw)
            worst[:, is_own] = np.maximum(worst, mean + sigmas * std + used - powers_mw @ self.slopes)[:, is_own]
        return worst

    @cached_property
    def _use(self) -> np.ndarray:
        return np.maximum(np.vstack([-self.slopes, self.slopes]), 0)

    @cached_property
    def _corners(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Who imports at each, and its limits. A rating shrinks with the voltage, so it is tried at all of them."""
        groups = [group for group in np.unique(self.groups) if group >= 0]
        return [
            (self.slopes[:, self.groups == group].sum(axis=1) > 0, np.isin(self.groups, (group, -1)))
            for group in groups
        ]
