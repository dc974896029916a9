"""A first guess of a learned graph's large ratios. Calibration is linear in them, and cannot climb several at once."""

from dataclasses import replace

import numpy as np

from gridse.learn.start.readings import Readings
from gridse.model.problem import Problem, State
from gridse.network.grid import Grid
from gridse.solve.solver import Solver, is_settled

# Capacitors that the graph lacks move the mean voltages of one zone about this far from their middle.
DRIFT_PU = 0.015
# Of the logarithm of the whole ratio above a bus. Three regulators in a row reach about as far.
LEVELS = np.linspace(-0.35, 0.35, 351)
SNAPSHOTS = 100


def with_steps(problem: Problem, readings: Readings) -> Grid:
    """The grid with the fewest ratios that bring each voltmeter's mean within `DRIFT_PU` of its power flow."""
    grid, tree, rows = problem.grid, problem.tree, slice(None, None, 1 + len(readings.z) // SNAPSHOTS)
    z, read_pu = readings.z[rows].copy(), readings.voltages(readings.z[rows])[:, 0]
    z[:, np.setdiff1d(np.delete(problem.voltage_columns, grid.sources, axis=0), -1)] = np.nan
    flow = Solver(problem)(z, readings.std[rows])
    is_kept = is_settled(flow.figures)
    offsets = np.ma.masked_invalid(np.log(read_pu / flow.states[State.vm_pu])[is_kept]).mean(axis=0)
    misses = (np.abs(offsets[:, None] - LEVELS) / DRIFT_PU).filled(0)
    # A step costs 1, and a stray meter 2. The squares only settle ties.
    costs = np.zeros((len(tree.parent), len(LEVELS)))
    np.add.at(costs, problem.node_points, 2.0 * (misses > 1) + np.minimum(misses, 1) ** 2 / len(offsets))
    fed = np.flatnonzero(tree.parent >= 0)
    for point in fed[::-1]:
        costs[tree.parent[point]] += np.minimum(costs[point], costs[point].min() + 1)
    picks = np.full(len(costs), len(LEVELS) // 2)
    for point in fed:
        above = picks[tree.parent[point]]
        picks[point] = above if costs[point, above] <= costs[point].min() + 1 else costs[point].argmin()
    factors, branches = np.exp(LEVELS[picks[tree.bus_points]]), grid.branches
    at_ends = factors[branches.to_points]
    # The graph's impedances are referred to the source's side.
    z_pu = grid.impedances_pu * np.append(at_ends**2, at_ends[grid.coupling.mutuals].prod(axis=1))
    turns = branches.turns * factors[branches.from_points] / at_ends
    return replace(grid, branches=replace(branches, turns=turns)).with_impedances(z_pu)
