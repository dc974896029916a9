"""The problem of one snapshot, stated once, and its linear system."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from gridse.model.loads import FACTORS, Forecast
from gridse.model.problem import TIE_PU, WEAK_SOURCE_PU, Problem, growths
from gridse.network.tree import Role

# Some items of a term, the unknowns that each depends on, and the slopes: shapes (n,), (n, width), (n, rows, width).
Slopes = list[tuple[np.ndarray, np.ndarray, np.ndarray]]


class Term(NamedTuple):
    """Items that each say: a function of the unknowns should have some value, within a covariance."""

    misfit: np.ndarray
    """That value less the function, shape (items, rows)."""
    covariance: np.ndarray
    """Shape (items, rows, rows). It is zero for a law, and a row with an infinite variance is absent."""
    slopes: Slopes


class Unknowns:
    """The places of the unknowns in one real vector, where a phasor takes two."""

    def __init__(self, problem: Problem) -> None:
        tree = problem.tree
        shapes = [(len(tree.parent), 2)] * 2 + [(len(tree.load_points), 2), (len(tree.ties), 2)]
        shapes += [(len(tree.parent), 1), (1, FACTORS), (1, len(problem.remainder.warming))]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        parts = (part.reshape(shape) for part, shape in zip(np.split(np.arange(ends[-1]), ends), shapes, strict=False))
        self.v, self.i, self.s, self.tie, self.ratio, self.factors, self.remainder = parts
        self.flat_start = np.zeros(ends[-1])
        self.flat_start[self.v[:, 0]] = self.flat_start[self.ratio] = 1


@dataclass(frozen=True)
class Snapshot:
    """One snapshot's readings less their gains, their inverse variances, its loads' forecast, and its shifts."""

    values: np.ndarray
    weights: np.ndarray
    forecast: Forecast
    shifts: np.ndarray

    @classmethod
    def of(
        cls, problem: Problem, values: np.ndarray, weights: np.ndarray, shifts: np.ndarray | None = None
    ) -> "Snapshot":
        """`weights` are one row of `Problem.weights`."""
        values = np.where(weights > 0, np.append(values * problem.corrections[:, 0], 0.0), 0.0)
        columns = problem.load_columns
        forecast = problem.loads.forecast(values[None, columns], weights[None, columns])
        return cls(values, weights, forecast, np.zeros(problem.shift_count) if shifts is None else shifts)

    def doubt(self, problem: Problem) -> np.ndarray:
        """The variance of the twin's own error in each node's magnitude and angle."""
        return np.maximum(problem.doubt @ growths(np.append(1, self.forecast.factors), self.forecast.own_growth[0]), 0)


def objective(problem: Problem, snapshot: Snapshot, at: Unknowns, state: np.ndarray) -> dict[str, Term]:
    """The estimate minimises the sum of these terms' squared misfits, each weighed by its inverse covariance.

    The unknowns are each point's voltage V, the current I in its branch and that branch's ratio t, each load's power
    S, the factors f that move all loads, the current in each tie, and the size g of each direction of the remainder.
    """
    tree, forecast = problem.tree, snapshot.forecast
    v, i, s, tie = (state[places] @ [1, 1j] for places in (at.v, at.i, at.s, at.tie))
    ratio, factors = state[at.ratio[:, 0]], state[at.factors[0]]
    points, loads, ties = (np.arange(len(part)) for part in (v, s, tie))
    (fed, above), shares, sources = tree.feeds.coords, tree.feeds.data, tree.bus_points[problem.grid.sources]
    (stubs, ends), turns, mutual_z, mutual_y = tree.ties.T, tree.tie_ratios, tree.mutual_z_pu, tree.mutual_shunt_pu
    with np.errstate(divide="ignore"):
        variance = 1 / snapshot.weights

    # Kirchhoff's voltage law, V = t V_above - Z I. A source's voltage is real, and is its usual one unless it is read.
    drop, drop_variance = ratio * (tree.feeds @ v) - v - tree.z_pu * i - mutual_z @ i, np.zeros((len(v), 2))
    drop[sources] += problem.source_pu
    is_firm = variance[problem.voltage_columns[problem.grid.sources, 0]] <= WEAK_SOURCE_PU**2
    drop_variance[sources, 0] = np.where(is_firm, np.inf, problem.source_variance * problem.source_phases.sum(axis=1))
    voltage_law = [(points, at.v, times(1 + 0 * v)), (points, at.i, times(tree.z_pu))]
    voltage_law += [(fed, at.v[above], times(-ratio[fed] * shares))]
    voltage_law += [(fed, at.ratio[fed], -pairs(shares * v[above])[..., None])]
    voltage_law += [(mutual_z.row, at.i[mutual_z.col], times(mutual_z.data))]

    # Each direction of the remainder adds a voltage in every branch.
    added = problem.remainder_steps * v - np.outer(problem.remainder.warming, tree.z_pu.real * i)
    remainder = state[at.remainder]
    drop += remainder[0] @ added
    voltage_law += [(points, at.remainder.repeat(len(v), axis=0), -pairs(added.T).mT)]
    unit = np.eye(len(added))[None]

    # The phases of a source move together.
    apart = np.eye(len(sources)) - problem.source_phases / problem.source_phases.sum(axis=1)
    balance = [(np.arange(len(sources)), np.tile(at.v[sources, 0], (len(sources), 1)), apart[:, None])]
    unbalance_variance = np.full(len(sources), problem.unbalance_variance)

    # Kirchhoff's current law: a branch carries what its point's shunt, load, further branches and ties draw.
    loaded, surplus = tree.load_points, tree.shunt_pu * v + mutual_y @ v + tree.feeds.conj().T @ (ratio * i) - i
    drawn = (s / v[loaded]).conj()
    for places, current in ((loaded, drawn), (stubs, tie), (ends, -turns.conj() * tie)):
        np.add.at(surplus, places, current)
    current_law = [(points, at.i, times(1 + 0 * i)), (points, at.v, times(-tree.shunt_pu))]
    current_law += [(loaded, at.s, -per_power(v[loaded])), (loaded, at.v[loaded], _mirrors(drawn / v[loaded].conj()))]
    current_law += [(above, at.i[fed], times(-ratio[fed] * shares.conj()))]
    current_law += [(above, at.ratio[fed], -pairs(shares.conj() * i[fed])[..., None])]
    current_law += [(mutual_y.row, at.v[mutual_y.col], times(-mutual_y.data))]
    current_law += [(stubs, at.tie, times(-1 + 0 * tie)), (ends, at.tie, times(turns.conj()))]

    # A tie's two ends have one voltage.
    tie_law = [(ties, at.v[stubs], times(1 + 0 * tie)), (ties, at.v[ends], times(-turns))]
    tie_law += [(ties, at.tie, times(-TIE_PU + 0 * tie))]

    # A ratio is 1, since the tree has taken the fixed ones out, unless a regulator moves it, as unusual loads
    # make it do all the more.
    expected_ratio, tap_variance = np.ones(len(v)), np.zeros(len(v))
    expected_ratio[tree.role == Role.tap] += snapshot.shifts[: len(tree.tap_branches)]
    tap_variance[tree.role == Role.tap] = np.square(problem.grid.tap_std[tree.tap_branches]) * max(
        forecast.own_growth[0], 1
    )

    # A load is as its meter reads it, but for what strays. One that is not read is as the others imply, and moves with
    # the factors.
    load_covariance = forecast.covariance[0] + _diagonal(problem.stray_variance)
    loadings, shift_mva = forecast.loadings_mva[0], np.zeros((len(s), 2))
    shift_mva[problem.shifted_loads] = snapshot.shifts[len(tree.tap_branches) :].reshape(-1, 2)
    expected_mva = forecast.shifted_mva(shift_mva)[0]
    load_slopes = [(loads, at.s, times(1 + 0 * s)), (loads, at.factors.repeat(len(s), axis=0), -loadings)]

    # The redundant readings. A voltmeter also sees the twin's own error, and a flow meter what the twin leaves out.
    voltages, voltage_slopes = polar(problem, at, v)
    to_radians, columns = np.array([1, math.radians(1)]), problem.voltage_columns
    misread = snapshot.values[columns] * to_radians - voltages
    misread[:, 1] = np.angle(np.exp(1j * misread[:, 1]))
    flows, flow_slopes = metered_flows(problem, at, state)
    units, metered = problem.meter_units, problem.meter_columns

    return {
        "voltage law": Term(pairs(drop), _diagonal(drop_variance), voltage_law),
        "current law": Term(pairs(surplus), np.zeros((len(v), 2, 2)), current_law),
        "balance": _scalars(apart @ (problem.source_pu - v[sources].real), unbalance_variance, balance),
        "ties": Term(pairs(turns * v[ends] - v[stubs] + TIE_PU * tie), np.zeros((len(tie), 2, 2)), tie_law),
        "taps": _scalars(expected_ratio - ratio, tap_variance, [(points, at.ratio, np.ones((len(v), 1, 1)))]),
        "loads": Term(expected_mva + loadings @ factors - pairs(s), load_covariance, load_slopes),
        "factors": Term(-factors[None], forecast.factor_covariance, [(points[:1], at.factors, np.eye(FACTORS)[None])]),
        "remainder": Term(-remainder, unit, [(points[:1], at.remainder, unit)]),
        "voltmeters": Term(
            misread, _diagonal(variance[columns] * to_radians**2 + snapshot.doubt(problem)), voltage_slopes
        ),
        "flow meters": _scalars(
            snapshot.values[metered] / units - flows,
            (variance[metered] + problem.meters.variance) / units**2,
            flow_slopes,
        ),
    }


def polar(problem: Problem, at: Unknowns, v: np.ndarray) -> tuple[np.ndarray, Slopes]:
    """Each node's magnitude and angle [rad]."""
    points = problem.node_points
    v, v_pu = v[points], (v * problem.tree.base_pu)[points]
    slopes = np.stack([pairs(v * np.abs(v_pu) / np.abs(v) ** 2), pairs(1j / v.conj())], axis=1)
    return np.column_stack([np.abs(v_pu), np.angle(v_pu)]), [(np.arange(len(v)), at.v[points], slopes)]


def flows_at(
    problem: Problem, at: Unknowns, state: np.ndarray, points: np.ndarray, roles: np.ndarray | Role
) -> tuple[np.ndarray, Slopes]:
    """The P, Q or current that enters the branches of some points."""
    above = np.where(problem.tree.parent[points] < 0, points, problem.tree.parent[points])
    ratio = state[at.ratio[points, 0]]
    v, i = state[at.v[above]] @ [1, 1j], ratio * (state[at.i[points]] @ [1, 1j])
    turn, is_current = np.where(roles == Role.q_meter, -1j, 1), roles == Role.current_meter
    by_i, by_v = np.where(is_current, np.sign(i), turn * v), np.where(is_current, 0, i / turn)
    flows, items = (by_i * i.conj()).real, np.arange(len(points))
    slopes = [(items, at.i[points], pairs(ratio * by_i)[:, None]), (items, at.v[above], pairs(by_v)[:, None])]
    return flows, [*slopes, (items, at.ratio[points], (flows / ratio)[:, None, None])]


def metered_flows(problem: Problem, at: Unknowns, state: np.ndarray) -> tuple[np.ndarray, Slopes]:
    """Those that the flow meters read."""
    tree, (meters, points) = problem.tree, problem.tree.meter_reach
    flows, slopes = flows_at(problem, at, state, points, tree.role[tree.meter_points[meters]])
    return np.bincount(meters, flows, len(tree.meter_points)), [(meters, *slope[1:]) for slope in slopes]


class Stack:
    """The rows of all terms, numbered on from the unknowns. Its matrices are square."""

    def __init__(self, terms: dict[str, Term], unknowns: int) -> None:
        self.rows, self.size, self.terms = {}, unknowns, terms
        for name, term in terms.items():
            self.rows[name] = self.size + np.arange(term.misfit.size).reshape(term.misfit.shape)
            self.size += term.misfit.size
        self.present, self.misfits = np.ones(self.size), np.zeros(self.size)
        slopes: Slopes = []
        spreads: Slopes = []
        for rows, term in zip(self.rows.values(), terms.values(), strict=True):
            self.present[rows] = np.isfinite(np.diagonal(term.covariance, axis1=1, axis2=2))
            self.misfits[rows] = term.misfit * self.present[rows]
            slopes += [(rows[items], places, part) for items, places, part in term.slopes]
            spreads += [(rows, rows, np.nan_to_num(term.covariance, posinf=1.0))]
        self.all_slopes, self.covariance = (_assembled(part, (self.size, self.size)) for part in (slopes, spreads))
        self.slopes = sparse.diags_array(self.present) @ self.all_slopes
        """Without those of the absent rows."""

    def picking(self, slopes: Slopes, count: int) -> sparse.csr_array:
        """The matrix of linear figures of the solution, a row for each row of `count` items."""
        rows = np.arange(count * slopes[0][2].shape[1]).reshape(count, slopes[0][2].shape[1])
        return _assembled([(rows[items], places, part) for items, places, part in slopes], (rows.size, self.size))


class System(Stack):
    """The conditions for the least of linearised terms: `[0 H'; H -C] [step; multipliers] = [0; misfits]`.

    Its inverse holds the unknowns' covariance, and minus that of the multipliers.
    """

    def __init__(self, terms: dict[str, Term], unknowns: int) -> None:
        super().__init__(terms, unknowns)
        self.matrix = self.slopes + self.slopes.T - self.covariance
        self.solve = _factored(self.matrix).solve
        self.solution = self.solve(self.misfits)
        # Variances differ by twenty orders of magnitude, so one more pass is needed for the last digits.
        self.solution += self.solve(self.misfits - self.matrix @ self.solution)

    def responses(self, picking: sparse.csr_array) -> np.ndarray:
        """The diagonal of the inverse between such figures: their variances, or minus those of multipliers."""
        return picking.multiply(self.solve(picking.T.toarray()).T).sum(axis=1)


def log_determinant(matrix: sparse.sparray) -> float:
    """Of its absolute value."""
    return float(np.log(np.abs(_factored(matrix).U.diagonal())).sum())


def _factored(matrix: sparse.sparray) -> SuperLU:
    matrix = sparse.csc_array(matrix)
    if not np.isfinite(matrix.data).all():
        raise RuntimeError("the matrix is not finite")
    return splu(matrix, relax=1, panel_size=1)  # a tree has no dense blocks to gather


def pairs(phasors: np.ndarray) -> np.ndarray:
    """Real and imaginary parts, along a last axis."""
    return np.stack([phasors.real, phasors.imag], axis=-1)


def per_power(v: np.ndarray) -> np.ndarray:
    """From P and Q to the current that they draw at a voltage."""
    return _mirrors(1 / v.conj())


def times(factor: np.ndarray) -> np.ndarray:
    """The real matrices that multiply by a factor."""
    return np.stack([pairs(factor), pairs(1j * factor)], axis=-1)


def _mirrors(factor: np.ndarray) -> np.ndarray:
    """The real matrices that multiply a conjugate by a factor."""
    return times(factor) * [1, -1]


def _diagonal(variance: np.ndarray) -> np.ndarray:
    return np.where(np.eye(variance.shape[1], dtype=bool), variance[..., None], 0.0)


def _scalars(misfit: np.ndarray, variance: np.ndarray, slopes: Slopes) -> Term:
    return Term(misfit[:, None], variance[:, None, None], slopes)


def _assembled(blocks: Slopes, shape: tuple[int, int]) -> sparse.csr_array:
    cells = [np.broadcast_arrays(rows[:, :, None], columns[:, None], part) for rows, columns, part in blocks]
    rows, columns, values = (np.concatenate([cell[n].ravel() for cell in cells]) for n in range(3))
    matrix = sparse.csr_array((values, (rows, columns)), shape=shape)
    matrix.eliminate_zeros()
    return matrix
