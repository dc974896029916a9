"""What a mean over an interval misses of the instant at which the voltage was read.

That power strays from each reading in proportion to the load's own variation, so one share describes it. Only the
voltmeters see it, since the flow meters read means too.
"""

from dataclasses import replace

import numpy as np

from gridse.learn.fit.evidence import Evidence, History
from gridse.model.problem import Detail, Problem
from gridse.solve.solver import Solver, is_settled

# The loads' scores must vary this much more than they should, and by this many deviations.
MATERIAL_SHARE, SIGMAS = 0.15, 3.0
# A household's instants vary a few times as much as its hours.
LEAST_SHARE, FIRST_SHARE, MOST_SHARE = 0.05, 0.1, 5.0
SNAPSHOTS, ROUNDS = 1000, 4


def stray_share(evidence: Evidence, history: History) -> float:
    """The share at which the voltmeters' scores of the loads vary as they should."""
    problem, ratios = evidence.problem, evidence.spreads["ratio"]
    share, rows = float(problem.node_meters.stray_shares.max()), slice(None, None, 1 + len(history.z) // SNAPSHOTS)
    is_tested = ratios.variance > 0
    # The whole history's scores of the voltage drops are at hand, and say whether a closer look is needed.
    if (
        not share
        and np.sum((ratios.squared > (1 + MATERIAL_SHARE / 2) * ratios.variance)[is_tested]) < is_tested.sum() / 4
    ):
        return 0.0
    z = history.z[rows].copy()
    z[:, problem.meter_columns] = np.nan

    def excess(share: float) -> float:
        some = replace(
            problem, node_meters=replace(problem.node_meters, stray_shares=np.full(len(problem.nodes), share))
        )
        return _excess(some, z, history, rows)

    if not share and excess(0.0) < 1 + max(MATERIAL_SHARE, SIGMAS * np.sqrt(2 / len(z))):
        return 0.0
    if share and excess(0.0) < 1 + MATERIAL_SHARE / 3:
        return share / 3 * (share > LEAST_SHARE)
    # Later it moves by one step a round, as the other variances do.
    for _ in range(1 if share else ROUNDS):
        share = share or FIRST_SHARE
        share = min(share * max(excess(share), 0.5) ** 2, MOST_SHARE)
    return share


def flow_variance(problem: Problem) -> np.ndarray:
    """For each flow meter, that of the stray power which passes it unread."""
    tree, drawn = problem.tree, np.zeros((len(problem.tree.parent), 2), dtype=complex)
    drawn[tree.load_points] = problem.stray_variance
    meters, points = tree.meter_reach
    passing = np.abs(tree.currents(drawn)[points]).sum(axis=1)
    return np.bincount(meters, passing, len(tree.meter_points)) * np.square(problem.meter_units)


def _excess(problem: Problem, z: np.ndarray, history: History, rows: slice) -> float:
    std, shifts = history.std[rows] * history.std_factor, history.shifts(problem, rows)
    solution = Solver(problem)(z, std, shifts, in_float64=history.in_float64, details=True)
    if not (kept := is_settled(solution.figures)).any():
        return 0.0
    sizes, sums = np.diagonal(problem.loads.own_covariance, axis1=1, axis2=2), np.zeros(2)
    for score, some in zip((Detail.p_score, Detail.q_score), sizes.T, strict=True):
        scores, variances = (solution.detail(score + n)[problem.tree.load_points][:, kept] for n in range(2))
        sums += some @ scores.var(axis=1, dtype=float), some @ variances.mean(axis=1, dtype=float)
    return float(sums[0] / sums[1]) if sums[1] > 0 else 0.0
