"""Go through a long period in parts, and keep the extremes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from gridse.errors import InputError
from gridse.estimation.situation import Situation
from gridse.estimator import Estimator
from gridse.model.arrays import row_chunks
from gridse.progress import track
from gridse.solve.estimate import Estimate
from gridse.tables.schema import SIGMAS_95, Status
from gridse.tables.snapshots import Snapshots

# Points times snapshots at a time: 90 MB of details.
CHUNK_CELLS = 500_000


@dataclass(frozen=True)
class Part:
    """Some snapshots in a row."""

    rows: slice
    estimate: Estimate[np.ndarray]
    flows: dict[str, np.ndarray]
    """Of the usual branches. Empty unless they were asked for."""
    situation: Situation | None = None

    @property
    def is_sound(self) -> np.ndarray:
        """Which do not contradict the model."""
        return self.estimate.status != Status.suspect

    @property
    def is_live(self) -> np.ndarray | bool:
        """Which nodes have supply."""
        return True if self.situation is None or self.situation.is_usual.all() else self.situation.energised >= 0.5

    @property
    def is_usual(self) -> np.ndarray | bool:
        """Which are in the usual configuration."""
        return True if self.situation is None else self.situation.is_usual

    @property
    def is_solved(self) -> np.ndarray:
        """Which have a power flow at all."""
        return ~np.isnan(self.estimate.p_mw[:, 0])


def agreeing(estimator: Estimator, readings: Snapshots) -> Estimator:
    """The model, allowing for the faults of these readings. They are refused if they contradict it even so."""
    estimator = estimator.audited(readings)
    if (verdict := estimator.verdict(readings)).is_contradicted:
        raise InputError(
            f"{verdict.suspect_share:.0%} of the snapshots contradict the model, so it cannot answer for them. "
            "They may be of another feeder, or the network may have changed; `gridse audit` can say more"
        )
    return estimator


def chunks(estimator: Estimator, count: int) -> list[slice]:
    """Of so many snapshots, each small enough to solve with its flows."""
    return row_chunks(count, len(estimator.twin.problem.tree.parent), CHUNK_CELLS)


def parts(estimator: Estimator, readings: Snapshots, *, with_flows: bool = False) -> Iterator[Part]:
    """The refined estimate."""
    estimator = estimator.suited_to(readings)
    for rows in track(chunks(estimator, len(readings)), "Estimating"):
        outcome = estimator.assess(readings.rows(rows))
        yield Part(rows, outcome.estimate, usual_flows(outcome.situation) if with_flows else {}, outcome.situation)


def usual_flows(situation: Situation) -> dict[str, np.ndarray]:
    """Its flows, without those of the ties."""
    count = len(situation.twins.usual.problem.grid.labels)
    return {name: part[:, :count] for name, part in situation.flows().items()}


class Peaks:
    """The highest value that each of some figures reaches, and how often it passes its limit, which may be NaN."""

    def __init__(self, limits: np.ndarray) -> None:
        self.limits = limits
        self.value, self.low, self.high, self._sigmas = np.full((4, len(limits)), -np.inf)
        """The peak, and the peaks of both ends of the 95% bars."""
        self.std, self.row = np.zeros(len(limits)), np.zeros(len(limits), dtype=int)
        self.counts = np.zeros((3, len(limits)), dtype=int)
        """Of the snapshots that pass the limit: as estimated, surely, and possibly."""

    def add(self, values: np.ndarray, stds: np.ndarray, part: Part, is_counted: np.ndarray | bool = True) -> None:
        """Both arrays have the shape (snapshots, figures).

        A suspect snapshot may have passed any limit. It can also be the peak, with the wide bar that it has. A NaN
        is a figure that is not known in that snapshot, so it may have passed its limit too.
        """
        self.counts[2] += (is_counted & ~part.is_sound).sum()
        if not len(kept := np.flatnonzero(is_counted & part.is_solved)):
            return
        is_unknown, each = np.isnan(values[kept]), np.arange(len(self.limits))
        self.counts[2] += is_unknown[part.is_sound[kept]].sum(axis=0)
        values, stds = np.where(is_unknown, -np.inf, values[kept]), np.where(is_unknown, 0, stds[kept])
        best = values.argmax(axis=0)
        is_higher = values[best, each] > self.value
        self.row[is_higher], self.std[is_higher] = part.rows.start + kept[best[is_higher]], stds[best, each][is_higher]
        for count, peak, sigmas in zip(self.counts, (self.value, self.low, self.high), (0, -1, 1), strict=True):
            edge = values + sigmas * SIGMAS_95 * stds
            np.maximum(peak, edge.max(axis=0), out=peak)
            count += (edge[part.is_sound[kept]] > self.limits).sum(axis=0)
        self._sigmas = np.maximum(self._sigmas, ((values - self.limits) / (stds + 1e-12)).max(axis=0))

    @property
    def peak(self) -> np.ndarray:
        """The highest value, or NaN for a figure that was never known."""
        return np.where(np.isneginf(self.value), np.nan, self.value)

    @property
    def peak_std(self) -> np.ndarray:
        """So wide that the peak's 95% bar reaches that of every other snapshot."""
        return np.fmax(self.std, (self.high - np.nan_to_num(self.value, neginf=0)) / SIGMAS_95)

    @property
    def probability(self) -> np.ndarray:
        """That the limit was passed in the likeliest snapshot. Errors last, so other snapshots add little to it."""
        return ndtr(self._sigmas)
