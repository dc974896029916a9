"""What varies beyond the twin and the meters' stated noise: taps, loads without a meter, and each meter's remainder."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.learn.fit.evidence import Evidence, Spread
from gridse.learn.fit.selection import Selection, bounded_step, factored, inverted
from gridse.learn.fit.stray import flow_variance
from gridse.model.problem import Problem

# A variance is taken up if it shows by this many deviations, and is this share of what was expected. Neighbouring hours
# are alike and real noise is not Gaussian, so chance alone goes far beyond a textbook's limits.
SIGMAS, MATERIAL_SHARE = 6.0, 0.15
# A regulator's step is 0.6% or more, and a ratio that moves by far less than one is none.
LEAST_TAP_STD = 5e-4
# Nor is a load that varies by less than a meter errs on a usual one.
LEAST_LOAD_SHARE = 0.01
# No regulator reaches further, and no one load varies by more than this share of the whole feeder's.
MOST_TAP_STD, MOST_LOAD_SHARE = 0.1, 0.5
MOST_NEW = 16
# About what a regulator and a capacitor that the twin lacks make it miss.
FIRST_VOLTAGE_PU, FIRST_FLOW_SHARE = 0.02, 0.3
# Meters that check one another would each take the whole change, so no variance falls by more than this in a step.
MOST_FALL = 30.0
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
    stray_share: float = 0.0
    """As in `NodeMeters`, for all metered loads."""
    fineness: float = 1.0
    """The variance of the customers' voltmeters over their stated one, where that is too large."""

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
            np.abs(a - b).sum() <= 0.1 * np.sum(a + b + also)
            for a, b, also in zip(vars(self).values(), vars(other).values(), (0, 0, *stated, 0, 0), strict=True)
        )

    def apply(self, problem: Problem) -> Problem:
        """The problem with these variances."""
        doubt, own = np.zeros_like(problem.doubt), problem.loads.own_covariance.copy()
        doubt[..., 0] = self.voltmeters + FLOOR_PU**2
        buses = np.unique(problem.loads.buses)
        own[problem.loads.last_at(buses)] += self.loads[buses, None] * np.eye(2)
        meters = problem.node_meters
        noise_pu = meters.assumed_pu * np.sqrt(self.fineness)
        noise_pu[problem.grid.sources] = meters.assumed_pu[problem.grid.sources]
        return replace(
            problem,
            node_meters=replace(meters, noise_pu=noise_pu, stray_shares=np.full(len(noise_pu), self.stray_share)),
            grid=replace(problem.grid, tap_std=np.sqrt(self.taps)),
            loads=replace(problem.loads, own_covariance=own),
            meters=replace(problem.meters, variance=self.flow_meters),
            doubt=doubt,
        )

    def updated(
        self, problem: Problem, evidence: Evidence, may_move: np.ndarray, may_vary: np.ndarray, least_pu: float
    ) -> "Noise":
        """One step of Fisher's scoring. `may_move` are the branches that could be regulators.

        No voltmeter is taken to be finer than `least_pu`, unless it says so.
        """
        spreads, tree, grid = evidence.spreads, problem.tree, problem.grid
        stated_pu, stated_flows = _stated(problem, evidence.usual_std)
        fineness = self._fineness(problem, spreads["vm"], evidence, least_pu)
        freed = np.zeros_like(stated_pu)
        freed[:, 0] = np.square(problem.node_meters.noise_pu) * (1 - fineness / self.fineness)
        freed[grid.sources] = 0
        vm, va = (
            _remainder(spreads[name], problem.node_points, now, usual, evidence)
            for name, now, usual in zip(("vm", "va"), (self.voltmeters + freed).T, (stated_pu - freed).T, strict=True)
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

        least = usual * np.square(problem.loads.size_mva.sum() * problem.meters.units)
        if self.stray_share:
            least = least + flow_variance(problem)

        # Taps and loads each move many voltmeters, so they are weighed together.
        (buses, parts), count = np.nonzero(may_vary), len(may_move)
        places = np.append(tree.branch_points[may_move], (1 + parts) * len(tree.parent) + tree.bus_points[buses])
        is_tap, sizes_mva = np.arange(len(places)) < count, problem.loads.size_mva
        most = np.square(np.where(is_tap, MOST_TAP_STD, MOST_LOAD_SHARE * sizes_mva.sum()))
        now = np.append(self.taps[may_move], self.loads[may_vary])
        after = _variances(evidence, places, now, most)
        if self.stray_share:  # it would take the whole change too
            after = np.where(now > 0, (now + after) / 2, after / 2)
        after *= after > np.square(np.where(is_tap, LEAST_TAP_STD, LEAST_LOAD_SHARE * np.median(sizes_mva)))
        taps, loads = np.zeros_like(self.taps), np.zeros_like(self.loads)
        taps[may_move], loads[may_vary] = after[:count], after[count:]
        return Noise(taps, loads, voltmeters, np.maximum(flow_meters, least), self.stray_share, fineness)

    def _fineness(self, problem: Problem, spread: Spread, evidence: Evidence, least_pu: float) -> float:
        """By the middle one of the customers' voltmeters, once few of them vary by more than they say."""
        meters, points = problem.node_meters, problem.node_points
        is_tested = (meters.assumed_pu > 0) & (spread.squared_variance[points] > 0)
        is_tested[problem.grid.sources] = False
        if not is_tested.any():
            return self.fineness
        points, assumed = points[is_tested], np.square(meters.assumed_pu[is_tested])
        now = np.square(meters.noise_pu[is_tested]) + self.voltmeters[is_tested, 0]
        change = (spread.squared - spread.variance)[points] / spread.squared_variance[points]
        share = float(np.median(np.maximum(now + change, now / MOST_FALL) / assumed))
        chance = np.sqrt(2 / np.sum(np.square(assumed) * spread.squared_variance[points]))
        is_shown = self.fineness < 1 or 1 - share > max(MATERIAL_SHARE, SIGMAS * chance)
        return min(max(share, least_pu**2 / float(np.median(assumed))), 1.0) if is_shown else 1.0


def _variances(evidence: Evidence, places: np.ndarray, now: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Of the few places, among those of the ratios, the P and the Q, where the scores vary more than they should."""
    sums = np.hstack([list(vars(evidence.spreads[name]).values()) for name in ("ratio", "p", "q")])[:, places]
    covariance, rows = evidence.response.covariance, 2 * len(evidence.problem.tree.parent) + places
    price = max(SIGMAS**2, MATERIAL_SHARE**2 * evidence.count / 2)
    # Where not even the largest variance would show, any misfit has another cause.
    shown = np.flatnonzero((np.square(most) * sums[3] / 2 > price) & (covariance.diagonal()[rows] > 0))
    (score, squared, variance, information), rows, after = sums[:, shown], rows[shown], np.zeros_like(now)
    own, scale = covariance.diagonal()[rows], np.sqrt(information / 2)

    def column(index: int) -> np.ndarray:
        return np.minimum(np.square(covariance[rows[index], rows]) / own / own[index], 1) * scale * scale[index]

    # The mean is the parameters' to explain.
    slope, active = (squared - score**2 / evidence.count - variance) / 2, np.flatnonzero(now[shown])
    slope += sum(column(index) * now[shown[index]] for index in active.tolist())
    # One that is in already stays at a lower price, or it would come and go in turns.
    selection = Selection(column, scale**2, slope, scale > 0, np.where(now[shown] > 0, price / 4, price), 0 * scale)
    if len(shown) and len(chosen := selection.best(active, MOST_NEW)[0]):
        unknown = inverted(factored(np.array([column(index)[chosen] for index in chosen.tolist()])))
        after[shown[chosen]] = bounded_step(unknown, unknown @ slope[chosen], np.zeros(len(chosen)))
    return np.minimum(after, most)


def _stated(problem: Problem, usual_std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The usual variances of the voltmeters and of the flow meters."""
    stated = np.square(np.append(problem.stds(usual_std, usual_std), np.inf))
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
