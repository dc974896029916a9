"""What one pass of the estimator says of any error that is a size times a series in time.

The estimator gives each place a score in each snapshot. Weighed by an error's series, they add up to its score `a`,
whose variance is `b`. The error's likeliest size is then a / b, and it would lower the misfit by a^2 / b.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from gridse.auditing.bands import Bands
from gridse.linear.places import Places, score_cells
from gridse.model.arrays import row_chunks
from gridse.model.problem import Detail, Figure, State
from gridse.solve.solver import FLOAT32_SHARE, is_settled
from gridse.tables.snapshots import Snapshots
from gridse.threads import in_threads

# So that a few gross errors are no fault, no snapshot counts for more than one with a reading five deviations off, or
# than one with twice the deviation that is usual among so many neighbours.
MOST_MISFIT, NEIGHBOURS = 25.0, 25
# Points times snapshots at a time: 50 MB of details.
CHUNK_CELLS = 500_000
# The median of chi-square with one degree of freedom.
MEDIAN_SQUARE = 0.455
# The relative deviation of the median of such squares, times the root of their number.
MEDIAN_DOUBT = 2.3


@dataclass(frozen=True)
class Pattern:
    """An error of size 1, were it there at all times."""

    places: np.ndarray
    series: np.ndarray
    """Shape (places, snapshots), and NaN where it has no effect."""


class Evidence:
    """Of some readings, which are in the problem's channels. Arrays in time have the shape (places, snapshots)."""

    def __init__(self, bands: Bands, readings: Snapshots, fitted_share: float) -> None:
        """`fitted_share` is their number over that of the twin's own history. It is zero if they are that history."""
        self.bands, self.readings, self.problem = bands, readings, bands.problem
        self.places = Places.of(self.problem)
        chunks = row_chunks(len(readings), len(self.problem.tree.parent), CHUNK_CELLS)
        sums, parts = 0.0, []
        for some, *part in in_threads(self._solved, chunks):
            sums = sums + some
            parts.append(part)
        self.scores, self.variances, self.drops, self.flows, self.vm_pu, self.roots, self.excess = (
            np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)
        )
        self._factors = self._common_factors()
        self._band_scores, self._fitted_share = bands.scores(np.asarray(sums)), fitted_share
        self.voltmeters = self.places.voltage[0][bands.information[-1, self.places.voltage[0]] > 1e-3]
        self.squares = self._rest_squares()
        """Of the voltmeters' normalised scores, without what is slow or follows the factors. NaN is no reading."""
        self.temper(np.ones(len(bands.information)))

    @property
    def is_history(self) -> bool:
        """Whether the twin was fitted to these readings, and so has taken in their mean."""
        return not self._fitted_share

    def levels(self) -> np.ndarray:
        """In each band and in the rest, how many times its expected variance the middle voltmeter has.

        Most voltmeters are sound, so this shows how much worse the twin is than it knows.
        """
        bands = self.bands
        squares = np.square(self._band_scores[self.voltmeters]) / bands.information[bands.band_of][:, self.voltmeters].T
        parts = [squares[:, bands.band_of == band] for band in range(len(bands.information) - 1)]
        parts.append(self.squares[~np.isnan(self.squares)])
        levels = np.array([max(np.median(part) / MEDIAN_SQUARE, 1.0) if part.size else 1.0 for part in parts])
        # A median of few squares is rough, and what is slow in one band is no less so in a slower one.
        levels += (levels - 1) * MEDIAN_DOUBT / np.sqrt([max(part.size, 1) for part in parts])
        return np.maximum.accumulate(levels[::-1])[::-1]

    def temper(self, levels: np.ndarray) -> None:
        """From now on, take the variances to be so many times larger."""
        self.rest_level, self.factors = levels[-1], levels.copy()
        # The twin errs by as much as its history's noise left open.
        self.factors[[0, -1]] *= 1 + self._fitted_share
        self.factors[0] = np.inf if self.is_history else self.factors[0]
        self.block_scores = self._band_scores / self.factors[self.bands.band_of] @ self.bands.basis.T

    def split(self, pattern: Pattern, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Its rest by snapshot, and its slow part by block, if it is there in some rows only.

        What follows the loads' factors is in neither, since any error of the twin follows them too.
        """
        bands, variances = self.bands, self.variances[pattern.places]
        is_there = np.zeros(variances.shape, dtype=bool)
        is_there[:, rows] = np.isfinite(pattern.series[:, rows])
        series, weights = np.where(is_there, pattern.series, 0), self.roots * is_there
        shares = np.minimum(variances / (bands.information[-1, pattern.places, None] + 1e-30), 1)
        slow = bands.sums(weights * shares * series) / np.sqrt(bands.counts)
        return self._rest(series, is_there, variances * np.square(weights)) * weights, slow

    def weigh(self, pattern: Pattern, rows: slice, covariances: np.ndarray) -> tuple[float, float]:
        """Its `a` and `b`. The `covariances` are those of `Bands` between its places."""
        (rest, slow), places, bands = self.split(pattern, rows), pattern.places, self.bands
        a = np.vdot(self.scores[places], rest) / self.factors[-1] + np.vdot(self.block_scores[places], slow)
        rest = rest * np.sqrt(
            self.variances[places].astype(float) / (covariances[-1].diagonal()[:, None].clip(0) + 1e-30)
        )
        slow = slow @ bands.basis / np.sqrt(self.factors[bands.band_of])
        b = np.vdot(covariances[-1], rest @ rest.T) / self.factors[-1]
        return float(a), max(float(b + np.einsum("ps,spq,qs", slow, covariances[bands.band_of], slow)), 1e-30)

    def course(self, pattern: Pattern, rows: slice, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each snapshot's own `a` and `b`, beyond the level that the scores have outside some rows."""
        scores, variances = (part[pattern.places].astype(float) for part in (self.scores, self.variances))
        expected, is_outside = variances * self.roots, np.ones(len(self.roots), dtype=bool)
        is_outside[rows] = False
        level = scores[:, is_outside].sum(axis=1) / (
            expected[:, is_outside].sum(axis=1) + expected.mean(axis=1) * 24 + 1e-30
        )
        series = np.nan_to_num(pattern.series) * self.roots
        scaled = series * np.sqrt(variances / (covariance.diagonal()[:, None].clip(0) + 1e-30))
        a, b = ((scores - level[:, None] * expected) * series).sum(axis=0), (covariance @ scaled * scaled).sum(axis=0)
        return a / self.rest_level, b / self.rest_level

    def _solved(self, rows: slice) -> tuple[np.ndarray, ...]:
        bands, problem, (z, std) = self.bands, self.problem, self.readings.rows(rows).arrays
        is_fine = bool((problem.stds(z[:4], std[:4]) < FLOAT32_SHARE * np.abs(z[:4])).any())
        solution = bands.solver(z, std, in_float64=is_fine, details=True)
        assert solution.details is not None
        figures, details, tree = solution.figures, solution.details, problem.tree
        is_solved, cells = is_settled(figures), score_cells(problem)
        details[..., ~is_solved], solution.states[:, ~is_solved] = 0, np.nan
        misfits = np.where(is_solved, figures[:, Figure.misfit], 0)
        most = np.maximum(4 * median_filter(misfits, NEIGHBOURS), MOST_MISFIT)
        roots = is_solved * np.sqrt(most / np.maximum(misfits, most))
        adder = (bands.blocks[rows, None] == np.arange(len(bands.counts))) * roots[:, None]
        flat, currents = details.reshape(-1, len(z)), solution.phasor(Detail.start_i)
        z_pu = tree.z_pu[tree.branch_points]
        drops = -(np.sign(np.where(z_pu != 0, z_pu, 1 + 1j))[:, None] * currents[tree.branch_points]).real
        excess = np.where(is_solved, figures[:, Figure.chi_square] - figures[:, Figure.redundancy], np.nan)
        arrays = (
            flat[cells] * roots,
            np.maximum(flat[cells + len(tree.parent)], 0),
            drops,
            bands.usual.metered(currents),
            solution.states[State.vm_pu].T,
            roots,
        )
        return (
            (details @ adder.astype(details.dtype)).astype(float),
            *(part.astype(np.float32) for part in arrays),
            excess,
        )

    def _common_factors(self) -> np.ndarray:
        """Orthonormal series of what the loads do together within each block."""
        loads, columns = self.problem.loads, self.problem.load_columns
        offsets = np.nan_to_num(self.readings.values[:, columns[columns >= 0]] - loads.mean_mva[columns >= 0])
        sizes_mva = np.column_stack([loads.size_mva] * 2)[columns >= 0]
        shares = loads.loadings_mva[columns >= 0] / sizes_mva[:, None]
        # A meter that fails in a history makes a factor of its own, which would hide it.
        most = np.quantile(np.abs(shares), 0.75, axis=0) if len(shares) else 0
        factors = (offsets / sizes_mva @ shares.clip(-most, most)).T
        _, sizes, series = np.linalg.svd(self._centred(factors, np.ones_like(factors)), full_matrices=False)
        return series[sizes > 1e-6 * sizes.max()].astype(np.float32)

    def _centred(self, series: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return series - (self.bands.sums(series * weights) / (self.bands.sums(weights) + 1e-30))[:, self.bands.blocks]

    def _rest(self, series: np.ndarray, is_there: np.ndarray, weights: np.ndarray) -> np.ndarray:
        within = self._centred(series, is_there.astype(series.dtype)) * is_there
        factors, count = self._factors, len(self._factors)
        grams = is_there.astype(np.float32) @ (factors[:, None] * factors).reshape(count**2, series.shape[1]).T
        grams = grams.reshape(len(series), count, count) + 1e-4 * np.eye(count, dtype=np.float32)
        return self._centred(
            within - np.linalg.solve(grams, (within @ factors.T)[..., None])[..., 0] @ factors, weights
        )

    def _rest_squares(self) -> np.ndarray:
        variances = self.variances[self.voltmeters]
        is_read = (variances > 1e-3) & (self.roots > 0)
        misses = self.scores[self.voltmeters] / np.where(is_read, variances * self.roots, 1)
        weights = variances * np.square(self.roots) * is_read
        plain, rest = (
            weights * np.square(part) for part in (self._centred(misses, weights), self._rest(misses, is_read, weights))
        )
        # A fault that follows the factors in some blocks must not show in the others.
        is_plain = (self.bands.sums(plain) < self.bands.sums(rest))[:, self.bands.blocks]
        return np.where(is_read, np.where(is_plain, plain, rest), np.nan)
