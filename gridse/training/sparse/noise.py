"""What varies beyond the twin and the meters' stated noise: taps, loads without a meter, and each meter's remainder."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.estimation.sparse.problem import Problem
from gridse.training.sparse.evidence import Evidence, Spread
from gridse.training.sparse.selection import Selection, bounded_step, factored, inverted

# A variance is taken up if it shows by this many deviations, and is this share of what was expected. Neighbouring hours
# are alike and real noise is not Gaussian, so chance alone goes far beyond a textbook's limits.
SIGMAS, MATERIAL_SHARE = 6.0, 0.15
# A regulator's step is 0.6% or more, and a ratio that moves by far less than one is none.
LEAST_TAP_STD = 5e-4
# Nor is a load that varies by less than a meter errs on a usual one.
LEAST_LOAD_SHARE = 0.01
MOST_LOAD_SHARE = 0.5
MOST_NEW = 16
# A flow is explained no better, in shares of itself, than this share of the usual voltmeter's deviation in pu.
FINEST_FLOW_SHARE = 0.5
# About what a regulator and a capacitor that the twin lacks make it miss.
FIRST_VOLTAGE_PU, FIRST_FLOW_SHARE = 0.02, 0.3
# The least error that float64 allows a twin.
FLOOR_PU = 1e-10


@dataclass(frozen=True)
class Noise:
    """Variances, by branch, bus, node and flow meter."""

    taps: np.ndarray
    loads: np.ndarray
    """Added to the own variance of an unread P and Q, shape (buses, 2)."""
    voltmeters: np.ndarray
    """Of the magnitude and the angle, shape (nodes, 2)."""
    flow_meters: np.ndarray

    @classmethod
    def wide(cls, problem: Problem, total_mva: float) -> "Noise":
        """For a twin that is not fitted yet, so that the estimator does not bend the loads to meet the readings."""
        grid, flows = problem.grid, np.square(FIRST_FLOW_SHARE * total_mva * problem.meters.units)
        voltmeters = np.full((len(problem.nodes), 2), FIRST_VOLTAGE_PU**2)
        return cls(np.zeros(len(grid.labels)), np.zeros((len(grid.shunt_pu), 2)), voltmeters, flows)

    def is_near(self, other: "Noise", problem: Problem, usual_std: np.ndarray) -> bool:
        """Whether each kind's total is within a tenth of the other's, with the meters' stated variances counted."""
        stated = (np.where(part < 1, part, 0) for part in _stated(problem, usual_std))
        return all(
            abs(a - b).sum() <= 0.1 * (a + b + also).sum()
            for a, b, also in zip(vars(self).values(), vars(other).values(), (0, 0, *stated), strict=True)
        )

    def apply(self, problem: Problem) -> Problem:
        """The problem with these variances."""
        doubt, own = np.zeros_like(problem.doubt), problem.loads.own_covariance.copy()
        doubt[..., 0] = self.voltmeters + FLOOR_PU**2
        for bus, load in {bus: load for load, bus in enumerate(problem.loads.buses)}.items():
            own[load] += np.diag(self.loads[bus])
        return replace(
            problem,
            grid=replace(problem.grid, tap_std=np.sqrt(self.taps)),
            loads=replace(problem.loads, own_covariance=own),
            meters=replace(problem.meters, variance=self.flow_meters),
            doubt=doubt,
        )

    def updated(self, problem: Problem, evidence: Evidence, may_move: np.ndarray, may_vary: np.ndarray) -> "Noise":
        """One step of Fisher's scoring. `may_move` are the branches that could be regulators."""
        spreads, tree, grid = evidence.spreads, problem.tree, problem.grid
        stated_pu, stated_flows = _stated(problem, evidence.usual_std)
        vm, va = (
            _remainder(spreads[name], problem.node_points, now, usual, evidence)
            for name, now, usual in zip(("vm", "va"), self.voltmeters.T, stated_pu.T, strict=True)
        )
        # A twin can be bent to fit a few meters perfectly, so none counts as far better than the usual one.
        voltmeters, is_read = np.column_stack([vm, va]), stated_pu < 1
        usual = float(np.median(voltmeters[is_read])) if is_read.any() else 0.0
        voltmeters = np.maximum(voltmeters, usual * is_read)
        # A source that strays from the whole feeder is a regulator at its head, if there can be one.
        voltmeters[np.intersect1d(grid.sources, grid.branches.from_points[may_move]), 0] = usual
        flow_meters = _remainder(spreads["meter"], tree.meter_points, self.flow_meters, stated_flows, evidence)
        # An unread load's variance can explain the same misfit, and the two would take it in turns.
        flow_meters = np.where(
            self.loads.any(), np.minimum(flow_meters, (flow_meters + self.flow_meters) / 4), flow_meters
        )

        # Taps and loads each move many voltmeters, so they are weighed together.
        buses, parts = np.nonzero(may_vary)
        places = np.append(tree.branch_points[may_move], (1 + parts) * len(tree.parent) + tree.bus_points[buses])
        score, squared, variance, information = np.hstack(
            [list(vars(spreads[name]).values()) for name in ("ratio", "p", "q")]
        )[:, places]
        rows, scale = 2 * len(tree.parent) + places, np.sqrt(np.maximum(information, 0) / 2) + 1e-150
        per_own = scale / np.maximum(evidence.response.covariance.diagonal()[rows], 1e-100) ** 2

        def column(index: int) -> np.ndarray:
            squares = np.square(evidence.response.covariance[rows[index], rows])
            return (
                np.minimum(squares * np.sqrt(per_own / scale * per_own[index] / scale[index]), 1) * scale * scale[index]
            )

        now, taps = np.append(self.taps[may_move], self.loads[may_vary]), len(may_move)
        active = np.flatnonzero(now)
        # The mean is the parameters' to explain.
        slope = (squared - score**2 / evidence.count - variance) / 2 + sum(
            column(index) * now[index] for index in active.tolist()
        )
        price = np.full(len(now), max(SIGMAS**2, MATERIAL_SHARE**2 * evidence.count / 2))
        # Where only a load as large as the whole feeder's would show, any misfit has another cause.
        most = np.square(MOST_LOAD_SHARE * problem.loads.size_mva.sum())
        price[taps:][np.square(most * scale[taps:]) < price[taps:]] = 1e300
        selection = Selection(column, scale**2, slope, np.ones(len(now), dtype=bool), price, 0 * now)
        chosen = selection.best(active, MOST_NEW) if len(now) else active
        after = np.zeros_like(now)
        if len(chosen):
            covariance = inverted(factored(np.array([column(index)[chosen] for index in chosen.tolist()])))
            after[chosen] = bounded_step(covariance, covariance @ slope[chosen], np.zeros(len(chosen)))
        after[taps:] = np.minimum(after[taps:], most)
        after[taps:] *= after[taps:] > np.square(LEAST_LOAD_SHARE * np.median(problem.loads.size_mva))
        tap_variance, loads = np.zeros_like(self.taps), np.zeros_like(self.loads)
        tap_variance[may_move], loads[may_vary] = after[:taps] * (after[:taps] > LEAST_TAP_STD**2), after[taps:]
        # Nor does a flow meter. The losses that a very fine one shows outrun the fit's view of one usual snapshot.
        flow = evidence.response.usual
        flows = np.hypot(*flow.state[flow.at.i[tree.meter_points]].T) * problem.meter_units
        stated_usual = float(np.median(stated_pu[is_read])) if is_read.any() else 0.0
        least = usual * np.square(problem.loads.size_mva.sum() * problem.meters.units)
        least += stated_usual * np.square(FINEST_FLOW_SHARE * flows)
        return Noise(tap_variance, loads, voltmeters, np.maximum(flow_meters, least))


def _stated(problem: Problem, usual_std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The usual variances of the voltmeters and of the flow meters."""
    stated = np.square(np.append(usual_std, np.inf))
    return stated[problem.voltage_columns] * np.square([1, np.radians(1)]), stated[problem.meter_columns]


def _remainder(
    spread: Spread, points: np.ndarray, now: np.ndarray, stated: np.ndarray, evidence: Evidence
) -> np.ndarray:
    """Each meter's variance beyond its stated one."""
    squared, variance, information = spread.squared[points], spread.variance[points], spread.squared_variance[points]
    is_tested, count = information > 0, evidence.count
    after = now + np.divide(squared - variance, information, out=-now, where=is_tested)
    # Meters that check one another would each take the whole change, so none falls much faster than the whole misfit.
    after = np.maximum(after, now * min(evidence.chi_square / max(evidence.redundancy, 1), 1) / 10)
    share = after * np.sqrt(np.maximum(information, 0) / count)
    is_shown = share > max(MATERIAL_SHARE, SIGMAS * np.sqrt(2 / count)) / np.where(now > 0, 2, 1)
    # One that the others' doubt hides may still be far more than the meter's own.
    return after * (is_shown | ((now > 0) & (after > stated + FLOOR_PU**2)))
