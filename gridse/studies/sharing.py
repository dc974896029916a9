"""Share the room below some linear limits among grants.

`use` has a row for each grant and a column for each limit, and is never negative. Each rule returns the grants, and the
limit that binds each, or -1 where that is its own cap.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.optimize import linprog

from gridse.errors import GridseError

Rule = Literal["equal", "most"]
Shares = tuple[np.ndarray, np.ndarray]
# Of a limit's room: what the linear program's own tolerance may leave over.
SLACK_SHARE = 1e-6
# So many of the limits that are passed furthest join the linear program in each round.
JOINING = 40


def equal(use: np.ndarray, room: np.ndarray, caps: np.ndarray) -> Shares:
    """All grants rise together. Each stops at its cap, or when a limit that it uses has no room left."""
    grants, binding, is_open = caps.copy(), np.full(len(caps), -1), caps > 0
    level, room, slopes = 0.0, room.copy(), is_open @ use
    least_slopes = 1e-9 * slopes + 1e-300  # below this, only rounding is left of a slope
    while is_open.any():
        rises = np.where(slopes > least_slopes, np.maximum(room, 0) / np.maximum(slopes, least_slopes), np.inf)
        limit, cap = int(rises.argmin()), caps[is_open].min()
        if level + rises[limit] < cap:
            stops, reached = np.flatnonzero(is_open & (use[:, limit] > 0)), level + rises[limit]
            grants[stops], binding[stops] = reached, limit
        else:
            stops, reached = np.flatnonzero(is_open & (caps == cap)), cap
        room -= (reached - level) * slopes
        level, is_open[stops] = reached, False
        slopes = is_open @ use if len(stops) > len(caps) / 4 else slopes - use[stops].sum(axis=0)
    return grants, binding


def most(use: np.ndarray, room: np.ndarray, caps: np.ndarray) -> Shares:
    """The largest sum. Few limits ever bind, so the linear program gets only those that its last answer passed."""
    is_shut = (use[:, room <= 0] > 0).any(axis=1)
    highest, scale = np.where(is_shut, 0, caps), np.where(room > 0, room, np.inf)
    grants, kept = highest, np.zeros(0, dtype=int)
    while len(passed := np.setdiff1d(np.flatnonzero((shares := grants @ use / scale) > 1 + SLACK_SHARE), kept)):
        kept = np.append(kept, passed[np.argsort(-shares[passed])[:JOINING]])
        rows, bounds = (use[:, kept] * caps.max() / scale[kept]).T, np.column_stack([0 * caps, highest / caps.max()])
        solution = linprog(-np.ones(len(caps)), rows, np.ones(len(kept)), bounds=bounds, options={"presolve": False})
        if not solution.success:
            raise GridseError(f"the rule `most` found no answer: {solution.message}")
        grants = np.clip(solution.x * caps.max(), 0, highest)
    if not len(full := np.flatnonzero((room <= 0) | (shares > 1 - 1e3 * SLACK_SHARE))):
        return grants, np.full(len(caps), -1)
    binding = full[(use[:, full] / np.maximum(room[full], 1e-12)).argmax(axis=1)]
    return grants, np.where(grants < (1 - SLACK_SHARE) * caps, binding, -1)


RULES: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], Shares]] = {"equal": equal, "most": most}
