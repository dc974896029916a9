"""How the estimator responds to small changes of a twin, in one usual snapshot."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gridse.model.objective import Snapshot, System, Unknowns, metered_flows, objective, polar, times
from gridse.model.problem import Problem
from gridse.network.tree import Role, Tree
from gridse.solve import reference
from gridse.threads import in_threads

# Right-hand sides at a time, so that they stay in the cache.
SOLVED_TOGETHER = 16


class Linearised:
    """The estimator's linear system at the twin's mean load, for a snapshot with some deviations or with no reading."""

    def __init__(self, problem: Problem, std: np.ndarray | None = None, state: np.ndarray | None = None) -> None:
        self.at, none = Unknowns(problem), np.full(len(problem.channels), np.nan)
        at, snapshot = self.at, Snapshot.of(problem, none, np.zeros(len(none) + 1))
        self.state = reference.power_flow(problem, snapshot, at) if state is None else state
        if std is not None:
            # Only the matrix is wanted, and that depends on the readings only through the loads' forecast.
            values = np.zeros(len(none) + 1)
            values[problem.load_columns] = problem.loads.mean_mva
            snapshot = Snapshot.of(problem, values[:-1], problem.weights(values[None, :-1], std[None])[0])
            # Loads that are all at their mean would make the silent ones seem far surer than they usually are.
            usual = problem.loads.forecast(
                values[None, problem.load_columns], snapshot.weights[None, problem.load_columns], widening=1
            )
            snapshot = replace(snapshot, forecast=usual)
        self.system = system = System(objective(problem, snapshot, at, self.state), len(self.state))
        self.v, points = self.state[at.v] @ [1, 1j], np.arange(len(at.v))
        self.currents = np.vstack(true_currents(problem.tree, *self.state[at.i.T, None]))
        """As a column of the series of `Effects`."""
        nu = [(points, system.rows["voltage law"], times(np.sign(problem.tree.base_pu)))]
        ratio, powers = reference.ratio_scores(system, at, self.state), reference.load_scores(system, self.v, points)
        nus, ratios, loads = (system.picking(slopes, len(points)) for slopes in (nu, ratio, powers))
        rows = np.append(system.rows["voltmeters"][:, 0], system.rows["flow meters"])
        scales = -system.present[rows] / np.append(np.ones(len(problem.nodes)), problem.meter_units)
        readings = system.picking([(np.arange(len(rows)), rows[:, None], scales[:, None, None])], len(rows))
        self.places = sparse.vstack([nus[::2], nus[1::2], ratios, loads[::2], loads[1::2], readings], format="csr")
        """The places of `Effects`, among the system's rows."""

    def between(self, figures: sparse.csr_array) -> np.ndarray:
        """The system's inverse between every place and some figures."""
        inverse = np.empty((self.places.shape[0], figures.shape[0]))

        def solve(start: int) -> None:
            rows = slice(start, start + SOLVED_TOGETHER)
            inverse[:, rows] = self.places @ self.system.solve(figures[rows].toarray().T)

        list(in_threads(solve, range(0, figures.shape[0], SOLVED_TOGETHER)))
        return inverse


class Response:
    """The slope of the fit and its curvature both assume this one response, so that no noise passes for a slope."""

    def __init__(self, problem: Problem, usual_std: np.ndarray, is_read: np.ndarray) -> None:
        """`is_read` says which magnitudes and angles have a meter."""
        self.usual = Linearised(problem, usual_std)
        self.covariance = self.usual.between(-self.usual.places)
        """Of the scores at every two places."""
        tree, flow = problem.tree, Linearised(problem, state=self.usual.state)
        is_ammeter, units = tree.role[tree.meter_points] == Role.current_meter, problem.meter_units
        voltages = flow.system.picking(polar(problem, flow.at, flow.v)[1], len(problem.nodes))
        figures = [voltages[part::2][is_read[:, part]] for part in range(2)]
        powers = flow.system.picking(metered_flows(problem, flow.at, flow.state)[1], len(units))
        figures.append(powers[~is_ammeter] * units[~is_ammeter, None])
        unknowns = sparse.eye_array(flow.system.size, format="csr")
        figures += [unknowns[part] * units[is_ammeter, None] for part in flow.at.i[tree.meter_points[is_ammeter]].T]
        self.moves = flow.between(sparse.vstack(figures, format="csr"))
        """For each place, how the voltmeters, the power meters and both parts of each ammeter's current follow it."""
        # A gain moves its own reading alone.
        read, meters = np.flatnonzero(is_read[:, 0]), 5 * len(tree.parent) + len(problem.nodes) + np.arange(len(units))
        self.moves[5 * len(tree.parent) + read, np.arange(len(read))] = 1
        along = np.sign(flow.state[flow.at.i[tree.meter_points[is_ammeter]]] @ [1, 1j])
        rows = np.concatenate([meters[~is_ammeter], meters[is_ammeter], meters[is_ammeter]])
        shares = np.concatenate([np.ones((~is_ammeter).sum()), along.real, along.imag])
        self.moves[rows, is_read.sum() + np.arange(len(rows))] = shares
        # Each snapshot finds its sources' magnitudes anew, so a change that only mimics those must have no slope.
        sources = tree.bus_points[problem.grid.sources]
        turns = np.sign(tree.base_pu[sources, None])
        level = turns.real * self.moves[sources] + turns.imag * self.moves[len(tree.parent) + sources]
        per_std = 1 / usual_std[problem.voltage_columns[read, 0]]
        fitting = per_std[:, None] * np.linalg.pinv(level[:, : len(read)] * per_std, rtol=1e-3)
        self.moves -= self.moves[:, : len(read)] @ fitting @ level


def true_currents(tree: Tree, real: np.ndarray, imag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both parts of the points' currents, shape (points, columns), turned to their true angles."""
    cos, sin = (part(np.sign(tree.base_pu))[:, None].astype(real.dtype) for part in (np.real, np.imag))
    return (cos * real - sin * imag, sin * real + cos * imag) if sin.any() or (cos < 0).any() else (real, imag)
