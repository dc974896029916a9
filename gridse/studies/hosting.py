"""Hosting capacity: how much PV, and how much load, each customer could add."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.estimator import Estimator
from gridse.progress import track
from gridse.studies.applications import judged
from gridse.studies.bounds import Bounds
from gridse.studies.equipment import Equipment
from gridse.studies.headroom import KINDS, Headroom, Room
from gridse.studies.period import Peaks, agreeing, chunks, parts
from gridse.tables.local_time import local_clock
from gridse.tables.places import node_table
from gridse.tables.schema import Limits
from gridse.tables.snapshots import Snapshots


@dataclass(frozen=True)
class Hosting:
    """The room of a period, and what it rests on."""

    headroom: Headroom
    applications: pd.DataFrame | None
    """With their answers, if there were any."""
    snapshots: tuple[int, int]
    """How many were used by day, and in all."""
    unknown: int
    """How many of them contradict the model."""

    @property
    def has_ratings(self) -> bool:
        """Whether anything but voltage can bind."""
        return len(self.headroom.bounds.rated) > 0

    @property
    def is_violated(self) -> bool:
        """Whether some limit is passed already."""
        return bool(self.headroom.rooms["load"].is_passed.any())

    @cached_property
    def table(self) -> pd.DataFrame:
        """The hosting table: for each customer alone, the largest constant export and load that pass no limit."""
        headroom, estimator = self.headroom, self.headroom.bounds.response.estimator
        loads, sizes, binds = np.arange(len(estimator.layout.loads)), dict[str, np.ndarray](), {}
        for kind, limit in zip(KINDS, ("limit", "load_limit"), strict=True):
            some = track(chunks(estimator, len(loads)), f"Adding {kind}")
            *sizes_mw, binding = np.hstack([headroom.capacities(kind, loads[rows, None] == loads) for rows in some])
            sizes |= dict(
                zip((f"{kind}_kw", f"{kind}_kw_low", f"{kind}_kw_high"), 1000 * np.array(sizes_mw), strict=True)
            )
            binds[limit] = [headroom.name(kind, index) for index in binding.astype(int)]
        return node_table([estimator.nodes[node] for node in estimator.layout.loads]).assign(**sizes, **binds)


def hosting(
    estimator: Estimator,
    readings: Snapshots,
    limits: Limits,
    *,
    daytime: str = "9-15",
    timezone: str | None = None,
    ratings: pd.DataFrame | None = None,
    applications: pd.DataFrame | None = None,
) -> Hosting:
    """Go through the readings for the room that they leave: by day for an export, and at any time for a load."""
    is_day = _is_daytime(readings.timestamps, daytime, timezone)
    estimator = agreeing(estimator, readings)
    bounds = Bounds(estimator, limits, Equipment.of(estimator, ratings))
    if applications is not None:
        bounds.loads_of(applications)  # a wrong name is refused before the long part
    by_day, always = (Peaks(np.zeros(len(bounds))) for _ in range(2))
    x, is_sound = np.empty((len(readings), len(estimator.layout.inputs))), np.empty(len(readings), dtype=bool)
    for part in parts(estimator, readings, with_flows=len(bounds.rated) > 0):
        x[part.rows], is_sound[part.rows] = bounds.response.inputs(part.estimate), part.is_sound & part.is_usual
        excess = bounds.excess(part.estimate.states, part.flows)
        by_day.add(*excess, part, is_day[part.rows] & part.is_usual)
        always.add(*excess, part, part.is_usual)
    if not (is_sound & is_day).any():
        raise InputError("every daytime snapshot contradicts the model; `gridse audit` can say why")
    headroom = Headroom(bounds, x, {"pv": Room.of(bounds, by_day), "load": Room.of(bounds, always)})
    queue = None if applications is None else judged(headroom, applications)
    return Hosting(headroom, queue, (int(is_day.sum()), len(readings)), int((~is_sound).sum()))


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
