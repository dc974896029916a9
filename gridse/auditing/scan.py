"""Try every simple change at every place, over every run of blocks."""

from dataclasses import dataclass

import numpy as np

from gridse.auditing.changes import (
    END_PRICE,
    METER_ODDS,
    START_PRICE,
    Change,
    beyond_whole,
    candidates,
    is_fitted,
    noise_gain,
    price_of,
)
from gridse.auditing.evidence import Evidence, Pattern
from gridse.model.arrays import row_chunks

# Places times snapshots, or times pairs of blocks, at a time.
CHUNK_CELLS = 500_000
# Times as many candidates as are wanted.
SHORTLIST = 12


@dataclass(frozen=True)
class Lead:
    """A change that the readings point to. Without a `change`, it is a voltmeter's noise."""

    change: Change | None
    row: int
    """Among the `candidates`."""
    blocks: tuple[int, int]
    gain: float
    """Less its prices."""
    is_wide: bool
    """Whether it is more likely a fault than the twin's own error."""


class Scan:
    """Of one pass."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, count = evidence, len(evidence.bands.counts)
        self._firsts, self._ends = np.triu_indices(count + 1, 1)
        self._prices = START_PRICE * (self._firsts > 0) + END_PRICE * (self._ends < count)
        self.candidates = {change: candidates(evidence, change) for change in Change}
        self._terms = {change: self._by_block(pattern) for change, (pattern, _) in self.candidates.items()}
        squares = evidence.squares / evidence.rest_level
        self._noise = evidence.bands.sums(np.stack([np.nan_to_num(squares), ~np.isnan(squares)]))

    def leads(self) -> list[Lead]:
        """Each place's likeliest run for each change, if that gains anything. The strongest comes first."""
        (gains, strains), price = noise_gain(*self._over_runs(self._noise)), price_of(METER_ODDS)
        found = self._best(None, 0, gains - price - self._prices, strains > price)
        for change, (pattern, prior) in self.candidates.items():
            for rows in row_chunks(len(pattern.places), 2 * len(self._firsts), CHUNK_CELLS):
                a, b = self._sums(change, rows)
                some = prior.at((rows, None))
                gains = some.gain(a, b) - some.price - self._prices
                a, b = (np.take_along_axis(part, gains.argmax(axis=1, keepdims=True), axis=1) for part in (a, b))
                found += self._best(
                    change, rows.start, gains, np.broadcast_to(some.strain(a, b) > some.price, gains.shape)
                )
        return sorted(found, key=lambda lead: -lead.gain)

    def likeliest(self, change: Change | None, rows: slice, count: int) -> list[int]:
        """The rows of the candidates that would gain most in some snapshots."""
        blocks = self.evidence.bands.blocks[rows]
        run = slice(blocks[0], blocks[-1] + 1)
        if change is None:
            gains = noise_gain(*self._noise[..., run].sum(axis=-1))[0]
            return [row for row in np.argsort(-gains, kind="stable")[:count].tolist() if gains[row] > 0]
        pattern, every = self.candidates[change][0], np.arange(self._terms[change].shape[1])
        some = np.argsort(-self._gains(change, every, self._terms[change], run), kind="stable")[: SHORTLIST * count]
        # The whole period's terms are rough in a part of it, where they still follow the loads' factors.
        gains = self._gains(
            change, some, self._by_block(Pattern(pattern.places[some], pattern.series[some]), rows), run
        )
        return [int(some[n]) for n in np.argsort(-gains, kind="stable")[:count] if gains[n] > 0]

    def _gains(self, change: Change, some: np.ndarray, terms: np.ndarray, run: slice) -> np.ndarray:
        (pattern, prior), bands, (a, b, slow) = self.candidates[change], self.evidence.bands, terms[..., run]
        weights = (bands.information.T / self.evidence.factors)[pattern.places[some]][:, bands.band_of]
        b = b.sum(axis=1) + np.vecdot(np.square(slow @ bands.basis[run]), weights) + 1e-30
        return prior.at(some).gain(a.sum(axis=1), b)

    def _by_block(self, pattern: Pattern, period: slice = slice(None)) -> np.ndarray:
        """`a`, the rest's `b`, and the slow part; shape (3, places, blocks)."""
        evidence, terms = self.evidence, np.zeros((3, len(pattern.places), len(self.evidence.bands.counts)))
        for rows in row_chunks(len(pattern.places), len(evidence.roots), CHUNK_CELLS):
            places = pattern.places[rows]
            rest, slow = evidence.split(Pattern(places, pattern.series[rows]), period)
            products = np.stack([evidence.scores[places] * rest, evidence.variances[places] * np.square(rest)])
            terms[:2, rows], terms[2, rows] = evidence.bands.sums(products) / evidence.factors[-1], slow
            terms[0, rows] += evidence.block_scores[places] * slow
        return terms

    def _sums(self, change: Change, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """`a` and `b` of some places, in every run."""
        bands, terms, places = (
            self.evidence.bands,
            self._terms[change][:, rows],
            self.candidates[change][0].places[rows],
        )
        weights = (bands.information.T / self.evidence.factors)[places][:, bands.band_of]
        scaled = terms[2, :, :, None] * bands.basis * np.sqrt(weights)[:, None]
        totals = np.pad(scaled.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        products, firsts, ends = totals @ totals.mT, self._firsts, self._ends
        slow = products[:, ends, ends] + products[:, firsts, firsts] - 2 * products[:, firsts, ends]
        a, b = self._over_runs(terms[:2])
        # A run that next to nothing shows has only rounding in its sums.
        b, whole = b + slow + 1e-9 * (b + slow).max(axis=1, keepdims=True) + 1e-30, [len(bands.counts) - 1]
        return beyond_whole(a, b, a[:, whole], b[:, whole]) if is_fitted(self.evidence, change) else a, b

    def _over_runs(self, terms: np.ndarray) -> np.ndarray:
        totals = np.pad(terms.cumsum(axis=-1), ((0, 0), (0, 0), (1, 0)))
        return totals[..., self._ends] - totals[..., self._firsts]

    def _best(self, change: Change | None, first: int, gains: np.ndarray, is_wide: np.ndarray) -> list[Lead]:
        runs = gains.argmax(axis=1)
        return [
            Lead(change, first + row, (self._firsts[run], self._ends[run]), gains[row, run], is_wide[row, run])
            for row, run in enumerate(runs.tolist())
            if gains[row, run] > 0
        ]
