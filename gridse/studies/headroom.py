"""The room that a period leaves below each limit, and how large an addition can be before it takes all of one."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.studies.bounds import Bounds
from gridse.studies.period import Peaks
from gridse.tables.schema import SIGMAS_95

# What each kind of addition does to a customer's consumption.
KINDS = {"pv": -1, "load": 1}
# Additions may always move a voltage, or a loading, by this much: a quarter of a volt at 240 V, and a hundredth of a
# rating. Otherwise one violation anywhere would leave no capacity for anyone.
MATERIAL_PU, MATERIAL_LOADING = 0.001, 0.01
# Of a limit whose room is all taken. Rounding alone must not count as a move towards it.
LEAST_ROOM = 1e-7
# The search ends at this multiple of the whole feeder's usual load, and at least at a large house's connection.
MOST_LOADS, LEAST_MOST_MW = 10.0, 0.1
# Each round leaves about a tenth of the error.
MOST_ROUNDS, SETTLED_SHARE = 8, 0.005


@dataclass(frozen=True)
class Room:
    """Below each limit, in the snapshots that count for one kind of addition."""

    room: np.ndarray
    """As estimated, at least and at most; shape (3, limits)."""
    rows: np.ndarray
    """The snapshot in which each limit is tightest."""
    is_passed: np.ndarray
    added_mw: np.ndarray
    """What each load has been given of this kind already."""

    @classmethod
    def of(cls, bounds: Bounds, peaks: Peaks) -> "Room":
        """From the peaks of the limits' excess."""
        ratings = np.tile(MATERIAL_LOADING * bounds.equipment.rated_mva[bounds.rated], 2)
        material = np.append(np.full(bounds.voltage_count, MATERIAL_PU), ratings)
        room = np.maximum(-np.array([peaks.value, peaks.high, peaks.low]), material)
        return cls(room, peaks.row, peaks.value > 0, np.zeros(len(bounds.loads)))


@dataclass(frozen=True)
class Headroom:
    """Of a period, for each of the `KINDS`."""

    bounds: Bounds
    x: np.ndarray
    """The inputs of each snapshot."""
    rooms: dict[str, Room]

    def capacities(self, kind: str, shares: np.ndarray) -> np.ndarray:
        """For additions that the loads share so, each alone: the capacity [MW], its two bounds, and what binds.

        Each round solves the AC power flow with the addition, in the snapshot where the binding limit is tightest. That
        gives every limit's secant slope, and so the next size and the next snapshot. The result has 4 rows.
        """
        own, sizes_mva = self.rooms[kind], self.bounds.response.twin.problem.loads.size_mva
        (room, least, most), most_mw = own.room, max(MOST_LOADS * sizes_mva.sum(), LEAST_MOST_MW)
        found, open_, loads = np.zeros((4, len(shares))), np.arange(len(shares)), shares.argmax(axis=1)
        tried_mw, rows = sizes_mva[loads] + 1e-4, own.rows[loads + (KINDS[kind] > 0) * len(self.bounds.loads)]
        for _ in range(MOST_ROUNDS):
            slopes, stds = self.moved(kind, rows, tried_mw[:, None] * shares[open_]) / tried_mw[:, None]
            reach = _reach(room, 0, slopes, 0 * slopes)
            is_solved, binding = ~np.isnan(slopes).any(axis=1), reach.argmin(axis=1)
            sizes_mw = np.minimum(reach.min(axis=1), most_mw)
            low, high = (
                np.minimum(_reach(room, room - edge, slopes, side * SIGMAS_95 * stds).min(axis=1), most_mw)
                for edge, side in ((least, 1), (most, -1))
            )
            binding = np.where(sizes_mw < most_mw, binding, -1)
            found[:, open_[is_solved]] = np.array([sizes_mw, low, high, binding])[:, is_solved]
            next_mw = np.where(is_solved, sizes_mw, tried_mw / 2)
            next_rows = np.where(is_solved, own.rows[reach.argmin(axis=1)], rows)
            goes_on = (np.abs(next_mw / tried_mw - 1) > SETTLED_SHARE) | (next_rows != rows)
            if not len(open_ := open_[goes_on]):
                break
            tried_mw, rows = next_mw[goes_on], next_rows[goes_on]
        return found

    def moved(self, kind: str, rows: np.ndarray, sizes_mw: np.ndarray) -> np.ndarray:
        """`Bounds.moved` for some additions, on top of those of their kind that were made before."""
        distinct, back = np.unique(rows, return_inverse=True)
        x = self.x[distinct] + self.bounds.as_inputs(self.rooms[kind].added_mw[None])
        return np.array(self.bounds.moved(x, back, KINDS[kind] * sizes_mw))

    def after(self, kind: str, sizes_mw: np.ndarray, taken: np.ndarray) -> "Headroom":
        """With an addition that has `taken` so much of each room. By day a new load and new PV can meet."""
        rooms = {}
        for name, own in self.rooms.items():
            room = np.maximum(own.room - taken, LEAST_ROOM)
            rooms[name] = replace(own, room=room, added_mw=own.added_mw + (name == kind) * KINDS[kind] * sizes_mw)
        return replace(self, rooms=rooms)

    def name(self, kind: str, index: int) -> str:
        """What binds, in words."""
        if index < 0:
            return "nothing up to this size"
        return self.bounds.name(index) + ", which is there already" * bool(self.rooms[kind].is_passed[index])


def _reach(room: np.ndarray, bar: np.ndarray | float, slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The size p at which `room - slope p` is the root of `bar^2 + (spread p)^2`; minus that for negative bars."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a limit that is never reached
        root = np.sqrt(np.square(bar * slopes) + np.square(spread) * (np.square(room) - np.square(bar)))
        low = (np.square(room) - np.square(bar)) / (room * slopes + root)
        high = np.where(slopes > -spread, (room * slopes + root) / (np.square(slopes) - np.square(spread)), np.inf)
        sizes = np.where((spread < 0) | (bar < 0), high, low)
    return np.where(sizes > 0, sizes, np.inf)
