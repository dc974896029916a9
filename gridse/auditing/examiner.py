"""What each snapshot says of every simple change that could have happened.

The estimator gives a score, and its variance, for a change at each place. A lasting change is some series in time
times an unknown size. Summed over a period, `a = score * series` and `b = variance * series^2` then give its likeliest
size a / b, and the fall of the misfit a^2 / b that it would bring.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy import sparse

from gridse.model.problem import Detail, Figure, Problem, State
from gridse.solve.solver import FLOAT32_SHARE, Solver, is_settled
from gridse.tables.schema import Channel

# No snapshot counts for more than one with a reading five deviations off, so that a few gross errors are no fault.
MOST_MISFIT = 25.0
# A season moves a tap or a silent load for months, so in an audit their priors must say next to nothing.
FREE_TAP_STD, LOAD_WIDENING = 0.05, 16.0
# A twin may miss one voltmeter by this much, so a finer meter's noise is measured against that.
LEAST_NOISE_PU = 0.001


class Change(Enum):
    """What may have changed, and the unit of its size."""

    bias = auto()
    """A voltmeter's offset [pu]."""
    noise = auto()
    """Its variance, as a multiple of the usual one beyond 1."""
    scale = auto()
    """A customer's load, as a share of what its meter reads."""
    load = auto()
    """A steady load beside it [MW]."""
    reactive = auto()
    """A steady Q [Mvar]."""
    flow = auto()
    """A flow meter's gain."""
    impedance = auto()
    """That of a line [pu]."""
    ratio = auto()
    """Its ratio."""


@dataclass(frozen=True)
class Terms:
    """Of some snapshots. Each change has `a` and `b`, shape (2, places, snapshots)."""

    changes: dict[Change, np.ndarray]
    q_scale: np.ndarray
    """The terms of `Change.scale`, for Q in place of P."""
    chi_square: np.ndarray
    weights: np.ndarray
    """The terms are multiplied by these already. A snapshot without a solution has none."""
    vm_pu: np.ndarray
    """The estimate at each voltmeter, shape (snapshots, voltmeters)."""
    carried: np.ndarray
    """For each line, the mean square of the drop across a unit of impedance."""


def without_source_prior(problem: Problem) -> Problem:
    """A source's voltage has seasons too."""
    return replace(problem, source_variance=np.ones(len(problem.source_pu)), unbalance_variance=1.0)


def lifted(problem: Problem) -> Problem:
    """The twin with the priors lifted that a long period would take for precise readings."""
    grid = replace(problem.grid, tap_std=FREE_TAP_STD * (problem.grid.tap_std > 0))
    loads = replace(problem.loads, own_covariance=LOAD_WIDENING * problem.loads.own_covariance)
    stray = problem.node_meters.stray_shares / LOAD_WIDENING
    meters = replace(problem.node_meters, stray_shares=stray)
    return replace(without_source_prior(problem), grid=grid, loads=loads, node_meters=meters)


class Examiner:
    """The places are the voltmeters, the customers' buses, the flow meters and the lines."""

    def __init__(self, problem: Problem, is_read: np.ndarray) -> None:
        """`is_read` says which channels the readings have."""
        self.problem, self.is_read, self._solver = problem, is_read, Solver(problem)
        is_read = np.append(is_read, False)
        self.voltmeters = np.flatnonzero(is_read[problem.voltage_columns[:, 0]])
        self._loads = np.flatnonzero(is_read[problem.load_columns[:, 0]])
        buses = [problem.nodes[node].bus for node in problem.loads.buses[self._loads]]
        self.buses, self._by_bus = _groups(np.array(buses, dtype=str))
        self.bundles, self._by_bundle = _groups(problem.grid.coupling.bundles)

    def freed(self, line: int) -> "Examiner":
        """With any drop allowed along one line."""
        grid = self.problem.grid
        tap_std = np.where(grid.coupling.bundles == self.bundles[line], FREE_TAP_STD, grid.tap_std)
        return Examiner(replace(self.problem, grid=replace(grid, tap_std=tap_std)), self.is_read)

    def branch(self, line: int) -> int:
        """Its first conductor."""
        return int(np.argmax(self.problem.grid.coupling.bundles == self.bundles[line]))

    def voltmeter(self, place: int) -> Channel:
        """Its channel."""
        return self.problem.nodes[self.voltmeters[place]].channel("vm_pu")

    def channels_at(self, bus: str | None, *quantities: str) -> tuple[Channel, ...]:
        """Those that are read at a bus, of any quantity or of these."""
        return tuple(c for c in self._at_bus.get(bus, ()) if c.quantity in quantities or not quantities)

    @cached_property
    def bus_sizes_mva(self) -> np.ndarray:
        """Of each customer's usual load."""
        return self._by_bus @ self.problem.loads.size_mva[self._loads]

    def chi_square(self, z: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Of each snapshot, less its redundancy. NaN where it has no solution."""
        return _excess(self._solver(z, std, in_float64=self._is_fine(z, std)).figures)

    def terms(self, z: np.ndarray, std: np.ndarray) -> Terms:
        """Impossible readings must be out already."""
        problem, tree = self.problem, self.problem.tree
        solution = self._solver(z, std, in_float64=self._is_fine(z, std), details=True)
        assert solution.details is not None
        is_kept, details = is_settled(solution.figures), solution.details
        details[..., ~is_kept] = 0
        weights = np.where(is_kept, MOST_MISFIT / np.fmax(solution.figures[:, Figure.misfit], MOST_MISFIT), 0)

        def summed(score: Detail, points: np.ndarray, series: np.ndarray | float = 1.0) -> np.ndarray:
            weighed = (series * weights).astype(details.dtype)
            return np.stack(
                [details[score, points] * weighed, np.maximum(details[score + 1, points], 0) * weighed * series]
            )

        def grouped(adder: sparse.csr_array, terms: np.ndarray) -> np.ndarray:
            return (
                terms
                if adder.shape[0] == adder.shape[1] == adder.diagonal().sum()
                else np.stack([adder @ t for t in terms])
            )

        metered, drawing, lines = (
            problem.node_points[self.voltmeters],
            tree.load_points[self._loads],
            tree.branch_points,
        )
        read_mw = z[:, problem.load_columns[self._loads, 0]].T
        is_read, read_mw = ~np.isnan(read_mw), np.nan_to_num(read_mw).astype(details.dtype)
        turns = np.where(tree.z_pu[lines] != 0, np.sign(tree.z_pu[lines]), np.sign(1 + 1j))[:, None].astype(
            np.complex64
        )
        drops = turns.imag * details[Detail.start_i + 1, lines] - turns.real * details[Detail.start_i, lines]
        score, variance = details[Detail.vm_score, metered], details[Detail.vm_score + 1, metered]
        squares = np.square(score) / np.maximum(variance * np.maximum(variance * LEAST_NOISE_PU**2, 1), 1e-30)
        changes = {
            Change.bias: summed(Detail.vm_score, metered),
            Change.noise: np.stack([squares - 1, np.ones_like(squares)]) * (variance > 1e-3) * weights,
            Change.scale: grouped(self._by_bus, summed(Detail.p_score, drawing, read_mw)),
            Change.load: grouped(self._by_bus, summed(Detail.p_score, drawing, is_read)),
            Change.reactive: grouped(self._by_bus, summed(Detail.q_score, drawing, is_read)),
            Change.flow: summed(Detail.meter_score, tree.meter_points, details[Detail.metered, tree.meter_points]),
            Change.impedance: grouped(self._by_bundle, summed(Detail.ratio_score, lines, drops)),
            Change.ratio: grouped(self._by_bundle, summed(Detail.ratio_score, lines)),
        }
        carried = self._by_bundle @ np.square(drops).mean(axis=1) / self._by_bundle.sum(axis=1)
        vm_pu = solution.states[State.vm_pu][:, self.voltmeters]
        read_mvar = np.nan_to_num(np.append(z, 0 * z[:, :1], axis=1)[:, problem.load_columns[self._loads, 1]].T)
        q_scale = grouped(self._by_bus, summed(Detail.q_score, drawing, read_mvar))
        return Terms(changes, q_scale, _excess(solution.figures), weights, vm_pu, carried)

    @cached_property
    def _at_bus(self) -> dict[str | None, list[Channel]]:
        at_bus: dict[str | None, list[Channel]] = {}
        for column in np.flatnonzero(self.is_read):
            at_bus.setdefault(self.problem.channels[column].bus, []).append(self.problem.channels[column])
        return at_bus

    def _is_fine(self, z: np.ndarray, std: np.ndarray) -> bool:
        return bool((self.problem.stds(z[:4], std[:4]) < FLOAT32_SHARE * np.abs(z[:4])).any())


def _excess(figures: np.ndarray) -> np.ndarray:
    return np.where(is_settled(figures), figures[:, Figure.chi_square] - figures[:, Figure.redundancy], np.nan)


def _groups(labels: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """The distinct labels, and the matrix that sums over each."""
    distinct, group = np.unique(labels, return_inverse=True)
    ones = np.ones(len(labels), dtype=np.float32)
    return distinct, sparse.csr_array((ones, (group, np.arange(len(labels)))), (len(distinct), len(labels)))
