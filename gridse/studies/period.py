"""Go through a long period in parts, and keep the extremes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from gridse.estimator import Estimator
from gridse.model.faults import Fault
from gridse.model.tensors import row_chunks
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
    """Empty unless they were asked for."""

    @property
    def is_sound(self) -> np.ndarray:
        """Which do not contradict the model."""
        return self.estimate.status != Status.suspect


def chunks(estimator: Estimator, count: int) -> list[slice]:
    """Of so many snapshots, each small enough to solve with its flows."""
    return row_chunks(count, len(estimator.twin.problem.tree.parent), CHUNK_CELLS)


def parts(
    estimator: Estimator, readings: Snapshots, faults: Sequence[Fault] | None = None, *, with_flows: bool = False
) -> Iterator[Part]:
    """The refined estimate, without `faults`, which are by default those of the model's history."""
    faults = estimator.lasting(readings) if faults is None else faults
    for rows in track(chunks(estimator, len(readings)), "Estimating"):
        some = readings.rows(rows)
        flows = estimator.flow_arrays(estimator.prepared(some, None, faults)) if with_flows else {}
        yield Part(rows, estimator.assess(some, faults=faults).estimate, flows)


class Peaks:
    """The highest value that each of some figures reaches, and how often it passes its limit, which may be NaN."""

    def __init__(self, limits: np.ndarray) -> None:
        self.limits = limits
        self.value, self.low, self.high, self._sigmas = np.full((4, len(limits)), -np.inf)
        """The peak, and the peaks of both ends of the 95% bars."""
        self.std, self.row = np.zeros(len(limits)), np.zeros(len(limits), dtype=int)
        self.counts = np.zeros((3, len(limits)), dtype=int)
        """Of the snapshots that pass the limit: as estimated, surely, and possibly."""

    def add(self, values: np.ndarray, stds: np.ndarray, rows: slice, is_counted: np.ndarray) -> None:
        """Both arrays have the shape (snapshots, figures)."""
        if not len(kept := np.flatnonzero(is_counted & ~np.isnan(values).any(axis=1))):
            return
        values, stds, each = values[kept], stds[kept], np.arange(len(self.limits))
        best = values.argmax(axis=0)
        is_higher = values[best, each] > self.value
        self.row[is_higher], self.std[is_higher] = rows.start + kept[best[is_higher]], stds[best, each][is_higher]
        for count, peak, sigmas in zip(self.counts, (self.value, self.low, self.high), (0, -1, 1), strict=True):
            edge = values + sigmas * SIGMAS_95 * stds
            np.maximum(peak, edge.max(axis=0), out=peak)
            count += (edge > self.limits).sum(axis=0)
        self._sigmas = np.maximum(self._sigmas, ((values - self.limits) / (stds + 1e-12)).max(axis=0))

    @property
    def probability(self) -> np.ndarray:
        """That the limit was passed in the likeliest snapshot. Errors last, so other snapshots add little to it."""
        return ndtr(self._sigmas)
