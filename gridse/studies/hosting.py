"""Hosting capacity: how much PV, and how much load, each customer could add."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.estimator import Estimator
from gridse.model.problem import State
from gridse.progress import track
from gridse.studies.change import Response
from gridse.studies.equipment import Equipment
from gridse.studies.period import Peaks, agreeing, chunks, parts
from gridse.tables.local_time import local_clock
from gridse.tables.places import node_table
from gridse.tables.schema import SIGMAS_95, Limits
from gridse.tables.snapshots import Snapshots

# An addition may always move a voltage, or a loading, by this much: a quarter of a volt at 240 V, and a hundredth of a
# rating. Otherwise one violation anywhere would leave no capacity for anyone.
MATERIAL_PU, MATERIAL_LOADING = 0.001, 0.01
# The search ends at this multiple of the whole feeder's usual load, and at least at a large house's connection.
MOST_LOADS, LEAST_MOST_MW = 10.0, 0.1
# Each round leaves about a tenth of the error.
MOST_ROUNDS, SETTLED_SHARE = 8, 0.005


@dataclass(frozen=True)
class Hosting:
    """The hosting table, and what it rests on."""

    table: pd.DataFrame
    snapshots: tuple[int, int]
    """How many were used by day, and in all."""
    unknown: int
    """How many of them contradict the model."""
    has_ratings: bool
    is_violated: bool
    """Whether some limit is passed already."""


def hosting(
    estimator: Estimator,
    readings: Snapshots,
    limits: Limits,
    *,
    daytime: str = "9-15",
    timezone: str | None = None,
    ratings: pd.DataFrame | None = None,
) -> Hosting:
    """For each customer alone, the largest constant export by day, and load at any time, that passes no limit."""
    is_day = _is_daytime(readings.timestamps, daytime, timezone)
    estimator = agreeing(estimator, readings)
    bounds, response = _Bounds(estimator, limits, Equipment.of(estimator, ratings)), Response(estimator)
    by_day, always = (Peaks(np.zeros(len(bounds.material))) for _ in range(2))
    x, is_sound = np.empty((len(readings), len(estimator.layout.inputs))), np.empty(len(readings), dtype=bool)
    for part in parts(estimator, readings, with_flows=len(bounds.rated) > 0):
        x[part.rows], is_sound[part.rows] = response.inputs(part.estimate), part.is_sound & part.is_usual
        excess = bounds.excess(part.estimate.states, part.flows)
        by_day.add(*excess, part, is_day[part.rows] & part.is_usual)
        always.add(*excess, part, part.is_usual)
    if not (is_sound & is_day).any():
        raise InputError("every daytime snapshot contradicts the model; `gridse audit` can say why")

    count = len(estimator.layout.loads)
    found: dict[str, np.ndarray] = {}
    for name, sign, peaks in (("pv", -1, by_day), ("load", 1, always)):
        some = [
            _capacities(response, bounds, peaks, x, np.arange(count)[rows], sign)
            for rows in track(chunks(estimator, count), f"Adding {name}")
        ]
        *sizes_mw, binding = np.hstack(some)
        found |= dict(zip((f"{name}_kw", f"{name}_kw_low", f"{name}_kw_high"), 1000 * np.array(sizes_mw), strict=True))
        found[f"{name}_limit"] = np.array([bounds.name(index, peaks) for index in binding.astype(int)])
    binds = {"limit": found.pop("pv_limit"), "load_limit": found.pop("load_limit")}
    table = node_table([estimator.nodes[node] for node in estimator.layout.loads]).assign(**found, **binds)
    used = int(is_day.sum()), len(readings)
    return Hosting(table, used, int((~is_sound).sum()), len(bounds.rated) > 0, bool((always.value > 0).any()))


class _Bounds:
    """The customers' upper limits, their lower ones, the ratings away from the source, and the same towards it."""

    def __init__(self, estimator: Estimator, limits: Limits, equipment: Equipment) -> None:
        self.nodes, self.loads, self.limits = estimator.nodes, list(estimator.layout.loads), limits
        self.equipment, self.rated = equipment, np.flatnonzero(~np.isnan(equipment.rated_mva))
        self.material = np.append(
            np.full(2 * len(self.loads), MATERIAL_PU), np.tile(MATERIAL_LOADING * equipment.rated_mva[self.rated], 2)
        )

    def excess(
        self, states: list[np.ndarray] | np.ndarray, flows: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far each is passed, and the deviation. A rating bounds P, which unlike the current is nearly linear."""
        vm_pu, std_pu = (states[which][:, self.loads] for which in (State.vm_pu, State.vm_pu_std))
        excess, stds = [vm_pu - self.limits.high_pu, self.limits.low_pu - vm_pu], [std_pu, std_pu]
        if len(self.rated):
            carried = {name: part[:, self.rated] for name, part in self.equipment.carried(states, flows).items()}
            left = np.square(self.equipment.rated_mva[self.rated] * carried["vm_pu"]) - np.square(carried["q_mvar"])
            most_mw = np.sign(left) * np.sqrt(np.abs(left))
            excess += [carried["p_mw"] - most_mw, -carried["p_mw"] - most_mw]
            stds += [carried["i_pu_std"]] * 2
        return np.hstack(excess), np.hstack(stds)

    def name(self, index: int, peaks: Peaks) -> str:
        """What binds, in words."""
        if index < 0:
            return "nothing up to this size"
        if index < 2 * len(self.loads):
            side, place = divmod(index, len(self.loads))
            name = f"{('overvoltage', 'undervoltage')[side]} at bus {self.nodes[self.loads[place]]}"
        else:
            name = f"overload of {self.equipment.name(self.rated[(index - 2 * len(self.loads)) % len(self.rated)])}"
        return name + ", which is there already" * bool(peaks.value[index] > 0)


def _capacities(
    response: Response, bounds: _Bounds, peaks: Peaks, x: np.ndarray, customers: np.ndarray, sign: int
) -> np.ndarray:
    """The capacity [MW], its two bounds, and what binds; shape (4, customers).

    Each round solves the AC power flow with the addition, in the snapshot where the binding limit is tightest. That
    gives every limit's secant slope, and so the next size and the next snapshot.
    """
    layout, sizes_mva, has_ratings = response.layout, response.twin.problem.loads.size_mva, len(bounds.rated) > 0
    room, least, most = (np.maximum(-peak, bounds.material) for peak in (peaks.value, peaks.high, peaks.low))
    most_mw = max(MOST_LOADS * sizes_mva.sum(), LEAST_MOST_MW)
    found, open_ = np.zeros((4, len(customers))), np.arange(len(customers))
    tried_mw, rows = sizes_mva[customers] + 1e-4, peaks.row[customers + (sign > 0) * len(layout.loads)]
    for _ in range(MOST_ROUNDS):
        added, (distinct, back) = np.zeros((len(open_), x.shape[1])), np.unique(rows, return_inverse=True)
        added[np.arange(len(open_)), len(layout.sources) + customers[open_]] = sign * tried_mw
        before = response.flow(x[distinct], with_branches=has_ratings)
        after = response.flow(x[rows], added, with_branches=has_ratings)
        moved = bounds.excess(after.states, after.branches)[0] - bounds.excess(before.states, before.branches)[0][back]
        slopes = moved / tried_mw[:, None]
        reach = _reach(room, 0, slopes, 0 * slopes)
        is_solved, binding = ~np.isnan(moved).any(axis=1), reach.argmin(axis=1)
        sizes_mw = np.minimum(reach.min(axis=1), most_mw)
        next_mw, next_rows = np.where(is_solved, sizes_mw, tried_mw / 2), np.where(is_solved, peaks.row[binding], rows)
        goes_on = (np.abs(next_mw / tried_mw - 1) > SETTLED_SHARE) | (next_rows != rows)
        moved_pu = (after.states[State.vm_pu] - before.states[State.vm_pu, back])[is_solved]
        variance = response.variance(added[is_solved], after.states[:, is_solved], np.stack([moved_pu, 0 * moved_pu]))[
            0
        ]
        doubt = np.sqrt(variance[:, bounds.loads])
        doubt = np.hstack([doubt, doubt, MATERIAL_LOADING * np.abs(moved[is_solved, 2 * len(bounds.loads) :])])
        spread = SIGMAS_95 * doubt / tried_mw[is_solved, None]
        low, high = (
            np.minimum(_reach(room, room - edge, slopes[is_solved], side * spread).min(axis=1), most_mw)
            for edge, side in ((least, 1), (most, -1))
        )
        found[:, open_[is_solved]] = (
            sizes_mw[is_solved],
            low,
            high,
            np.where(sizes_mw < most_mw, binding, -1)[is_solved],
        )
        if not len(open_ := open_[goes_on]):
            break
        tried_mw, rows = next_mw[goes_on], next_rows[goes_on]
    return found


def _reach(room: np.ndarray, bar: np.ndarray | float, slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The size p at which `room - slope p` is the root of `bar^2 + (spread p)^2`; minus that for negative bars."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a limit that is never reached
        root = np.sqrt(np.square(bar * slopes) + np.square(spread) * (np.square(room) - np.square(bar)))
        low = (np.square(room) - np.square(bar)) / (room * slopes + root)
        high = np.where(slopes > -spread, (room * slopes + root) / (np.square(slopes) - np.square(spread)), np.inf)
        sizes = np.where((spread < 0) | (bar < 0), high, low)
    return np.where(sizes > 0, sizes, np.inf)


def _is_daytime(times: pd.DatetimeIndex, daytime: str, timezone: str | None) -> np.ndarray:
    """Both ends count."""
    hour = r"(\d{1,2})(?::([0-5]\d))?"
    match = re.fullmatch(rf"\s*{hour}\s*[-\u2013]\s*{hour}\s*", daytime)
    first, last = (int(match[n]) + int(match[n + 1] or 0) / 60 for n in (1, 3)) if match else (0, 0)
    if not first < last <= 24:
        raise InputError(f"--daytime takes two hours of the local clock, such as 9-15 or 9:30-15:30, not {daytime!r}")
    clock = local_clock(times, timezone)
    hours = clock.hour + clock.minute / 60
    if not (is_day := np.asarray((hours >= first) & (hours <= last))).any():
        raise InputError(f"no snapshot lies in the --daytime {daytime}")
    return is_day
