"""The estimator's problem at the history's mean load, as a linear system in which errors at any place can be tried."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gridse.linear.elimination import Elimination, subtree_groups
from gridse.linear.places import meter_tops
from gridse.model.objective import (
    Snapshot,
    Stack,
    Unknowns,
    log_determinant,
    metered_flows,
    objective,
    pairs,
    per_power,
    polar,
)
from gridse.model.problem import Detail, Problem
from gridse.network.tree import Role

# The unknowns that a front should have. Below this the time goes to Python, and above it to the cube of their number.
FRONT_UNKNOWNS = 110
# At each point: a voltage, a current, and the multipliers of the two laws, each of two parts.
POINT_UNKNOWNS = 8


class Linear:
    """`matrix` is that of `System`, less the loads and the ratios, whose variances have gone into the laws' rows.

    An error adds its column of `errors` to the rows. Its information is then minus that column's square in the inverse.
    """

    def __init__(
        self, problem: Problem, weights: np.ndarray, factors: np.ndarray, v: np.ndarray, i: np.ndarray
    ) -> None:
        """`weights` are a row of `Problem.weights`. The loads are as these `factors` have them."""
        self.problem, self.v, self.i = problem, v, i
        at, values = Unknowns(problem), np.zeros(len(weights))
        load_mva = problem.loads.mean_mva + problem.loads.loadings_mva @ factors
        state = at.flat_start.copy()
        state[at.v], state[at.i], state[at.s] = pairs(v), pairs(i), load_mva
        values[problem.load_columns] = load_mva
        snapshot = Snapshot.of(problem, values[:-1], weights)
        # Loads without any part of their own would make the silent ones seem far surer than they are.
        forecast = problem.loads.forecast(load_mva[None], weights[None, problem.load_columns], widening=1)
        terms = objective(problem, replace(snapshot, forecast=forecast), at, state)
        terms["flow meters"].slopes.append(_level_slopes(problem, at, state))
        stack = Stack(terms, len(state))
        rows, slopes = stack.rows, stack.slopes

        # Each load and ratio is what its own row says, give or take that row's variance.
        given, giving = np.append(at.s, at.ratio), np.append(rows["loads"], rows["taps"])
        kept = np.setdiff1d(np.flatnonzero(stack.present), np.append(given, giving))
        through = slopes[:, given]
        whole = slopes - through @ slopes[giving]
        self._keep = sparse.eye_array(stack.size, format="csr")[kept]
        self._spreading = self._keep - self._keep @ through @ sparse.eye_array(stack.size, format="csr")[giving]
        self.matrix = sparse.csr_array(self._keep @ (whole + whole.T) @ self._keep.T)
        self.matrix -= self._spreading @ stack.covariance @ self._spreading.T

        self.points = np.full(stack.size, -1)
        """Of each unknown; -1 for those that belong to the whole feeder."""
        for places in (at.v, at.i, rows["voltage law"], rows["current law"]):
            self.points[places] = np.arange(len(v))[:, None]
        self.points[rows["voltmeters"]] = problem.node_points[:, None]
        self.points[rows["flow meters"]] = meter_tops(problem)[:, None]
        self.points, self._stack, self._at = self.points[kept], stack, at

    def noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the rows' misfits, as the columns of a right side."""
        drawn = np.zeros((self._stack.size, count))
        for name, term in self._stack.terms.items():
            variances, axes = np.linalg.eigh(np.nan_to_num(term.covariance, posinf=0))
            roots = axes * np.sqrt(variances.clip(0))[:, None]
            drawn[self._stack.rows[name]] = roots @ rng.standard_normal((*term.misfit.shape, count))
        return self._spreading @ drawn

    @cached_property
    def errors(self) -> sparse.csr_array:
        """Shape (unknowns, `Places`)."""
        problem, tree, rows = self.problem, self.problem.tree, self._stack.rows
        steps = self._stack.slopes[:, self._at.ratio[tree.branch_points, 0]]
        drawn = -per_power(self.v[tree.bus_points])
        laws = [self._rows(part) for part in rows["current law"][tree.bus_points].T]
        powers = [laws[0] * drawn[:, 0, part] + laws[1] * drawn[:, 1, part] for part in range(2)]
        meters = [self._rows(rows["voltmeters"].T.ravel()), self._rows(rows["flow meters"][:, 0]) / problem.meter_units]
        return sparse.csr_array(sparse.hstack([self._keep @ steps, *powers, *meters]))

    @cached_property
    def series(self) -> sparse.csr_array:
        """The columns of the real parts of a voltage in series with each branch, and then of the imaginary parts."""
        return -self._rows(self._stack.rows["voltage law"][self.problem.tree.branch_points].T.ravel())

    def in_series(self, voltages: np.ndarray | sparse.sparray) -> sparse.csr_array:
        """The column for each column of such voltages, whose shape is (branches, columns)."""
        voltages = sparse.csr_array(voltages)
        return self.series @ sparse.vstack([voltages.real, voltages.imag], format="csr")

    def metered(self, currents: np.ndarray) -> np.ndarray:
        """What the flow meters read for each column of the points' currents. An ammeter's curvature is left out."""
        slopes = self._stack.slopes[self._stack.rows["flow meters"][:, 0]][:, self._at.i.T.ravel()]
        return slopes @ np.vstack([currents.real, currents.imag]) * self.problem.meter_units[:, None]

    def responses(self, patterns: np.ndarray, system: Elimination) -> np.ndarray:
        """Its solutions for snapshots in which the errors are those that some `Likelihood.patterns` show."""
        problem, tree, stack = self.problem, self.problem.tree, self._stack
        rows, multipliers = stack.rows, np.zeros((stack.size, patterns.shape[2]))
        multipliers[rows["voltage law"].T] = patterns[Detail.nu :]
        multipliers[rows["taps"][:, 0]] = patterns[Detail.ratio_score]
        multipliers[rows["loads"].T] = patterns[[Detail.p_score, Detail.q_score]][:, tree.load_points]
        multipliers[rows["voltmeters"].T] = -patterns[[Detail.vm_score, Detail.va_score]][:, problem.node_points]
        multipliers[rows["flow meters"][:, 0]] = (
            -patterns[Detail.meter_score, tree.meter_points] * problem.meter_units[:, None]
        )
        for name, unknowns in (("factors", self._at.factors), ("remainder", self._at.remainder)):
            multipliers[rows[name][0]] = -stack.slopes[:, unknowns[0]].T @ multipliers
        multipliers[rows["voltage law"]] = 0
        return system.solve_closely(-self._spreading @ (stack.covariance @ multipliers))

    @cached_property
    def voltages(self) -> sparse.csr_array:
        """From the unknowns to the nodes' magnitudes and angles, node by node."""
        slopes = polar(self.problem, self._at, self.v)[1]
        return self._stack.picking(slopes, len(self.problem.nodes)) @ self._keep.T

    def currents(self, solutions: np.ndarray) -> np.ndarray:
        """Each branch's, in each column."""
        return [1, 1j] @ (self._keep.T @ solutions)[self._at.i[self.problem.tree.branch_points]]

    @property
    def laws_log_determinant(self) -> float:
        """Of the slopes of the power flow's equations."""
        at, rows = self._at, self._stack.rows
        laws = np.concatenate([rows[name].ravel() for name in ("voltage law", "current law", "ties")])
        return log_determinant(self._stack.all_slopes[laws][:, np.concatenate([at.v, at.i, at.tie]).ravel()])

    def _rows(self, rows: np.ndarray) -> sparse.csr_array:
        """A column with a 1 in each of these rows, or none if the row is absent."""
        return self._keep[:, rows]


def _level_slopes(problem: Problem, at: Unknowns, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """They make each ammeter read apparent power.

    A lasting change of the voltage acts on an ammeter as a gain does, at any load. Seen at the mean load alone, it
    would look like something that no gain can make up for.
    """
    tree, flows = problem.tree, metered_flows(problem, at, state)[0]
    meters = np.flatnonzero(tree.role[tree.meter_points] == Role.current_meter)
    places = at.v[tree.meter_points[meters]]
    return meters, places, pairs(flows[meters] / (state[places] @ [1, -1j]))[:, None]


def front_groups(problem: Problem, copies: int) -> np.ndarray:
    """The group of `Elimination` for each point, and last for the whole feeder, in a system of so many snapshots."""
    tree = problem.tree
    is_first = tree.first == np.arange(len(tree.first))
    parents = np.where(is_first, np.where(tree.parent < 0, -1, tree.first[tree.parent]), tree.first)
    sizes = POINT_UNKNOWNS * copies * np.bincount(tree.first, minlength=len(parents))
    return np.append(subtree_groups(parents, sizes, FRONT_UNKNOWNS), 1)
