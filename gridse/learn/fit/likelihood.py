"""One pass of the estimator over the history: how unlikely the readings are under a twin, and what would help.

The estimator gives each possible error a *score*, which is minus half the cost's slope in it, and that score's
variance, its *information*. Both take in every snapshot's own gaps and deviations.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gridse.linear.places import FOLLOWING, Places, score_cells
from gridse.model.arrays import row_chunks
from gridse.model.entries import Entries
from gridse.model.problem import Detail, Figure, Problem, State
from gridse.solve import cuda
from gridse.solve.gpu_kernel import GpuKernel
from gridse.solve.solver import FLOAT32_SHARE, Solver, is_settled

# Points times snapshots at a time: 100 MB of details.
CHUNK_CELLS = 1_000_000
# Loads times snapshots at a time, so that the forecast's arrays stay in the cache.
FORECAST_CELLS = 20_000
# The scores and currents of about this many snapshots are kept. They give a variance to 4%.
SAMPLE = 1500
# Beside finer readings than these, float64 would lose the priors. Exact ones are still fitted to about 1e-8 pu.
FINEST_PU, FINEST_POWER_SHARE = 1e-6, 1e-4
# A factor that varies by less than this, where 1 is usual, is none.
LEAST_VARIANCE = 1e-4
# A twin that has no power flow for more of the history than this is no candidate.
MOST_UNSOLVED_SHARE = 0.5


def finest_stds(problem: Problem) -> np.ndarray:
    """For each channel, the least deviation that the fit gives a reading."""
    finest = np.full(len(problem.channels) + 1, FINEST_POWER_SHARE * np.median(problem.loads.size_mva))
    finest[problem.meter_columns] *= np.abs(problem.meters.units)
    finest[problem.voltage_columns] = FINEST_PU, np.degrees(FINEST_PU)
    return finest[:-1]


@dataclass(frozen=True)
class History:
    """Readings, their stated deviations, and the loads' factors, each with a row for every snapshot."""

    z: np.ndarray
    std: np.ndarray
    factors: np.ndarray
    device: torch.device

    @classmethod
    def of(cls, problem: Problem, z: np.ndarray, std: np.ndarray, device: torch.device) -> "History":
        """The factors are those that the estimator finds from the loads' own readings.

        No reading counts as finer than its meter usually is. A power near zero says that it is, but the twin is not.
        """
        factors, columns, some = [], problem.load_columns, slice(None, None, len(z) // SAMPLE | 1)
        std = np.maximum(std, np.ma.median(np.ma.masked_invalid(std[some] + 0 * z[some]), axis=0).filled(0))
        std = np.maximum(std, finest_stds(problem), out=std)
        for rows in row_chunks(len(z), len(columns), FORECAST_CELLS):
            weights = np.where(columns >= 0, np.square(1 / std[rows][:, columns].clip(1e-12)), 0)
            read_mva = z[rows][:, columns]
            factors.append(problem.loads.forecast(read_mva, np.where(np.isnan(read_mva), 0, weights)).factors)
        return cls(z, std, np.vstack(factors), device)

    @cached_property
    def levels(self) -> np.ndarray:
        """A constant, and the factors."""
        return np.column_stack([np.ones(len(self.z)), self.factors])

    @property
    def stride(self) -> int:
        """One snapshot in so many is in the sample. It is odd, so that the sample has all hours of the day."""
        return len(self.z) // SAMPLE | 1

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each channel's readings, with a last zero for the column -1."""
        return np.append(np.isfinite(self.z).sum(axis=0), 0)

    @cached_property
    def usual(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean size and mean stated variance, laid out as `counts`. Both are zero without a reading."""
        z, std = self.z[:: self.stride], self.std[:: self.stride]
        sums = np.nansum(np.abs(z), axis=0), np.nansum(np.square(std + 0 * z), axis=0)
        size, variance = np.pad(sums / np.maximum(np.isfinite(z).sum(axis=0), 1), ((0, 0), (0, 1)))
        return size, variance

    def dtype(self, std_factors: np.ndarray) -> type[np.floating]:
        """The precision that its readings need, at these factors on their deviations."""
        size, variance = (part[:-1] for part in self.usual)
        return np.float64 if (np.sqrt(variance) * std_factors < FLOAT32_SHARE * size).any() else np.float32


@dataclass(frozen=True)
class Likelihood:
    """The history is split along time into its `patterns`, which are its mean and the loads' factors, and the rest."""

    cost: float
    """Minus twice its logarithm, up to a constant, and with what `Figure.log_determinant` has of the laws."""
    count: int
    """Of the snapshots that have a solution."""
    patterns: np.ndarray
    """The details, summed along series that are orthonormal in time; shape (`Detail`, points, series)."""
    levels: np.ndarray
    """The same for a constant and for each factor. The first series is the constant one."""
    own_scores: np.ndarray
    """From the rest, for each of `Grid.impedances_pu`: the score of its r, less j times that of its x."""
    gain_scores: np.ndarray
    """From the rest, each flow meter's score times the two parts of its current."""
    information: np.ndarray
    """At each of the `Places`, in the mean over time."""
    unevenness: np.ndarray
    """The mean of that information's square, over the square of its mean."""
    sample: np.ndarray
    """Its rows in the history."""
    series: np.ndarray
    """Those of the patterns, in the sample; shape (series, snapshots)."""
    scores: np.ndarray
    """The rest of the sample's; shape (places, snapshots)."""
    currents: np.ndarray
    """The same for each branch's current."""
    meter_currents: np.ndarray
    """And for the two parts of each flow meter's; shape (2, meters, snapshots)."""
    source_pu: np.ndarray
    """The estimates of the sources' magnitudes, and their deviations; shape (2, snapshots, sources)."""

    def phasors(self, which: Detail) -> np.ndarray:
        """Some `patterns`, shape (points, series)."""
        return self.patterns[which] + 1j * self.patterns[which + 1]


def likelihood(problem: Problem, history: History, std_factors: np.ndarray, lasting: np.ndarray) -> Likelihood | None:
    """None, if the twin has no power flow. `lasting` is each place's mean error, and how that follows the factors.

    The impedances' scores go by the currents of the loads' forecast, so that the voltmeters' noise cannot bias them.
    """
    tree, entries = problem.tree, Entries.of(problem)
    one, other = tree.branch_points[entries.dropping], tree.branch_points[entries.carrying]
    score_rows, meters = score_cells(problem), tree.meter_points
    parts_rows = len(tree.parent) * (Detail.start_i + np.arange(2)[:, None])
    kept_rows = np.concatenate([score_rows, parts_rows + tree.branch_points, parts_rows + meters], axis=None)
    kept, filled = np.empty((len(kept_rows), len(history.z[:: history.stride])), dtype=history.dtype(std_factors)), 0
    totals: list[Tensor] = []
    solved = []
    for rows, figures, source_pu, details in _solutions(problem, history, std_factors, lasting):
        is_solved = is_settled(figures) & np.isfinite(figures[:, Figure.log_determinant])
        details[..., np.flatnonzero(~is_solved)] = 0
        levels = details.new_tensor(history.levels[rows])
        nu, current = details[Detail.nu : Detail.nu + 2], details[Detail.start_i : Detail.start_i + 2]
        parts = [
            details @ levels,
            torch.einsum("apt,bpt->pab", nu[:, one], current[:, other]),
            (details[Detail.meter_score, meters] * current[:, meters]).sum(dim=2),
            torch.linalg.vector_norm(details, dim=2).flatten()[score_rows + len(tree.parent)].double().square(),
        ]
        totals = [part.double() + (totals[n] if totals else 0) for n, part in enumerate(parts)]
        sampled = np.flatnonzero(is_solved & (np.arange(len(history.z))[rows] % history.stride == 0))
        if len(sampled) < len(is_solved):
            details = details[..., sampled]
        kept[:, filled : (filled := filled + len(sampled))] = details.flatten(0, 1)[kept_rows].numpy(force=True)
        solved.append((is_solved, figures[:, Figure.chi_square] + figures[:, Figure.log_determinant], source_pu))
    is_solved, costs, source_pu = (
        np.concatenate(part, axis=-min(part[0].ndim, 2)) for part in zip(*solved, strict=True)
    )
    if np.mean(~is_solved) > MOST_UNSOLVED_SHARE:
        return None

    sums, products, gain_scores, squared = (total.numpy(force=True) for total in totals)
    levels, whitening = history.levels[is_solved], _whitening(history.levels[is_solved])
    patterns = sums @ whitening
    products -= np.einsum("aps,bps->pab", patterns[Detail.nu :, one], patterns[Detail.start_i :][:2, other])
    gain_scores -= np.vecdot(patterns[Detail.meter_score, meters], patterns[Detail.start_i :][:2, meters])
    own_scores = np.zeros(len(problem.grid.impedances_pu), dtype=complex)
    np.add.at(own_scores, entries.impedances, -products @ [1, 1j] @ [1, -1j] * entries.frames)
    sample = np.flatnonzero(is_solved & (np.arange(len(is_solved)) % history.stride == 0))
    rest = _beyond(kept[:, :filled], history.levels[sample])
    scores, currents, meter_currents = np.split(rest, np.cumsum([len(score_rows), 2 * len(tree.branch_points)]))
    scores *= np.sqrt(filled / (filled - whitening.shape[1]))
    currents = currents.reshape(2, -1, filled)
    # A snapshot without a solution costs what the worst of the others do. The solver divides readings by their gain.
    cost = costs[is_solved].sum() + (~is_solved).sum() * np.quantile(costs[is_solved], 0.99)
    cost += 2 * history.counts[problem.voltage_columns[:, 0]] @ np.log1p(problem.node_meters.gains)
    # A source's magnitude has no scale of its own. Under a flat prior, a higher one would have more room to vary.
    cost += 2 * np.log(source_pu[0, is_solved], dtype=float).sum()
    information = np.maximum(sums[..., 0].ravel()[score_rows + len(tree.parent)], 0) / len(levels)
    return Likelihood(
        cost=float(cost),
        count=len(levels),
        patterns=patterns,
        levels=levels.T @ levels @ whitening,
        own_scores=own_scores,
        gain_scores=gain_scores.T,
        information=information,
        unevenness=np.clip(squared / len(levels) / (information**2 + 1e-300), 1, len(levels)),
        sample=sample,
        series=(history.levels[sample] @ whitening).T,
        scores=scores,
        currents=currents[0] + 1j * currents[1],
        meter_currents=meter_currents.reshape(2, -1, filled),
        source_pu=source_pu[:, is_solved],
    )


def _solutions(
    problem: Problem, history: History, std_factors: np.ndarray, lasting: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, Tensor]]:
    """Some snapshots at a time: their figures, their sources' magnitudes with deviations, and their details."""
    in_float64 = history.dtype(std_factors) is np.float64
    on_gpu = history.device.type == "cuda" and cuda.is_available() and not in_float64
    std_factors = std_factors * problem.corrections[:, 0]
    solver, points = Solver(problem), len(problem.tree.parent)
    kernel = GpuKernel(problem, np.float32, None, history.device) if on_gpu else None
    # A twin knows how its loads follow the factors, but not how its taps do, or what it misses at its voltmeters.
    places, misread = Places.of(problem), np.zeros((len(std_factors) + 1, lasting.shape[1]))
    misread[problem.voltage_columns[:, 0]] = lasting[places.voltage[0]]
    for rows in row_chunks(len(history.z), points, CHUNK_CELLS):
        shifts = history.factors[rows] @ lasting[places.step[problem.tree.tap_branches], FOLLOWING].T
        given = history.z[rows] - history.levels[rows] @ misread[:-1].T, history.std[rows] * std_factors, shifts
        if kernel is None:
            solution = solver(*given, in_float64=in_float64, details=True)
            states, figures, details = solution.states, solution.figures, torch.as_tensor(solution.details)
        else:
            z, std, shifts = (torch.tensor(part, dtype=torch.float32, device=kernel.device) for part in given)
            details = z.new_empty(Detail.count, points, len(z))
            states, figures = (part.numpy(force=True) for part in kernel.on_device(z, std, shifts, details))
        source_pu = states[..., problem.grid.sources][[State.vm_pu, State.vm_pu_std]]
        yield rows, figures.astype(float), source_pu, details.to(history.device)


def _beyond(series: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Some rows, from which all that follows the levels is taken away in place."""
    rows = torch.from_numpy(series)
    basis = rows.new_tensor(levels @ _whitening(levels))
    return rows.addmm_(rows @ basis, basis.T, alpha=-1).numpy()


def _whitening(levels: np.ndarray) -> np.ndarray:
    """From the columns of `levels` to orthonormal ones, of which the first is still the constant."""
    means = levels.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(levels.T, bias=True))
    varying = axes[:, variances > LEAST_VARIANCE] / np.sqrt(variances[variances > LEAST_VARIANCE])
    varying[0] = -means[1:] @ varying[1:]
    return np.column_stack([np.eye(len(means), 1), varying]) / np.sqrt(len(levels))
