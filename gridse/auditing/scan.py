"""Search every place and period for a lasting change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.auditing.examiner import Change, Examiner
from gridse.model.tensors import row_chunks
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step
from gridse.threads import in_threads, summed

# The periods that are tried begin and end at so many points. The chosen one is then refined.
BLOCKS = 64
# Of the squared deviations: 5.5, since there are thousands of places and periods to try.
SIGNIFICANT = 30.0
# A fault more likely lasts to the end, and was there from the beginning, than not. In units of chi-square.
START_PRICE, END_PRICE = 4.0, 8.0
# Anything shorter is for the estimator's own test of each snapshot.
LEAST_PERIOD, LEAST_SNAPSHOTS = pd.Timedelta(hours=12), 6
# A twin's own error comes and goes with the weather, over this many blocks, and a fault must stand out of that too.
# A large fault also makes the scores wander, so there is a limit.
WANDER_BLOCKS, MOST_WANDER = 4, 4.0
# Points times snapshots at a time: 40 MB of details.
CHUNK_CELLS = 500_000

# A change is reported from these sizes on. Smaller ones are within a meter's class, or within what a twin errs by.
LEAST_BIAS_PU, LEAST_NOISE, LEAST_LOAD_SHARE, LEAST_FLOW_GAIN = 0.0025, 1.0, 0.2, 0.03
LEAST_DROP_PU, LEAST_RATIO, LEAST_REACTIVE_SHARE = 0.001, 0.002, 0.02


@dataclass(frozen=True)
class Lead:
    """A change that the readings point to."""

    change: Change
    place: int
    rows: slice
    gain: float
    """How far it would lower the misfit."""
    is_material: bool


def is_material(examiner: Examiner, change: Change, sizes: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """For each place, whether a change of that size is worth a finding."""
    least = {
        Change.bias: LEAST_BIAS_PU,
        Change.noise: LEAST_NOISE,
        Change.scale: LEAST_LOAD_SHARE,
        Change.load: LEAST_LOAD_SHARE * examiner.bus_sizes_mva,
        Change.reactive: LEAST_REACTIVE_SHARE * examiner.bus_sizes_mva.sum(),
        Change.flow: LEAST_FLOW_GAIN,
        Change.impedance: LEAST_DROP_PU / np.sqrt(carried + 1e-30),
        Change.ratio: LEAST_RATIO,
    }
    return np.abs(sizes) >= least[change]


def gains_of(change: Change, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Twice the logarithm of the likelihood ratio."""
    # A place that next to nothing shows has only rounding in its sums.
    is_shown = b > 1e-7 * b.max(axis=-1, keepdims=True, initial=1e-30)
    sizes = np.divide(a, b, out=np.zeros_like(a), where=is_shown)
    return b * (np.maximum(sizes, 0) - np.log1p(np.maximum(sizes, 0))) if change is Change.noise else a * sizes


def leads(
    examiner: Examiner,
    readings: Snapshots,
    *,
    step: int = 1,
    saturation: float,
    against_rest: bool = False,
    most_wander: float = MOST_WANDER,
) -> list[Lead]:
    """Each place's likeliest change, if that is significant, the strongest first. One snapshot in `step` is used.

    The twin's own lasting error adds up over time too, so no period counts for more than `saturation` snapshots.
    A period is compared with the twin, or else `against_rest` of the readings.
    """
    z, std = readings.values[::step], readings.stds[::step]
    blocks = np.arange(len(z)) * min(BLOCKS, len(z)) // len(z)

    def sums_of(rows: slice) -> list[np.ndarray]:
        terms, adder = examiner.terms(z[rows], std[rows]), (blocks[rows, None] == np.arange(blocks[-1] + 1))
        return [
            terms.carried * len(adder),
            *((part @ adder.astype(part.dtype)).astype(float) for part in terms.changes.values()),
        ]

    carried, *sums = summed(in_threads(sums_of, row_chunks(len(z), len(examiner.problem.tree.parent), CHUNK_CELLS)))
    edges = np.append(0, np.bincount(blocks).cumsum())
    least = max(LEAST_SNAPSHOTS, LEAST_PERIOD / usual_step(readings.timestamps) / step)
    found = []
    for change, terms in zip(Change, sums, strict=True):
        if not terms.size:
            continue
        gains, sizes, (first, end) = _best_periods(change, terms, edges, least, against_rest=against_rest)
        counts = edges[end] - edges[first]
        counts = np.minimum(counts, len(z) - counts) if against_rest else counts
        material = is_material(examiner, change, sizes, carried / len(z))
        wander = 1.0 if change is Change.noise else np.clip(_wander(*terms), 1, most_wander)
        for place in np.flatnonzero(gains / (1 + counts / saturation) > SIGNIFICANT * wander).tolist():
            rows = slice(int(step * edges[first[place]]), min(int(step * edges[end[place]]), len(readings)))
            found.append(Lead(change, place, rows, float(gains[place]), bool(material[place])))
    return sorted(found, key=lambda lead: -lead.gain)


def _wander(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each place, how many times more its score varies between blocks than by chance. One step hardly counts."""
    scores = np.divide(a, np.sqrt(b), out=np.zeros_like(a), where=b > 0)
    steps = scores[:, WANDER_BLOCKS:] - scores[:, :-WANDER_BLOCKS]
    return np.square(steps).mean(axis=1) / 2


def _best_periods(
    change: Change, terms: np.ndarray, edges: np.ndarray, least: float, *, against_rest: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each place: the gain, the size, and the first block and the one after the last."""
    totals, places = np.pad(terms.cumsum(axis=2), ((0, 0), (0, 0), (1, 0))).mT, np.arange(terms.shape[1])
    best, (gains, sizes), periods = (
        np.full(len(places), -np.inf),
        np.zeros((2, len(places))),
        np.zeros((2, len(places)), int),
    )
    for first in range(len(edges) - 1):
        counts = edges - edges[first]
        if not len(ends := np.flatnonzero((counts >= least) & (edges[-1] - counts >= least * against_rest))):
            continue
        a, b = totals[:, ends] - totals[:, first, None]
        if against_rest:
            share = b / np.maximum(totals[1, -1], 1e-300)
            a, b = a - share * totals[0, -1], b * (1 - share)
        some = gains_of(change, a, b)
        priced = some - START_PRICE * (first > 0) - END_PRICE * (ends < len(edges) - 1)[:, None]
        is_better = priced[picks := priced.argmax(axis=0), places] > best
        picks, better = picks[is_better], places[is_better]
        best[better], gains[better] = priced[picks, better], some[picks, better]
        sizes[better] = a[picks, better] / np.maximum(b[picks, better], 1e-300)
        periods[0, better], periods[1, better] = first, ends[picks]
    return gains, sizes, periods
