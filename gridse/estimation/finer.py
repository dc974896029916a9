"""Readings at a shorter interval than the history's keep more of their noise, and of the loads' spikes."""

from dataclasses import replace

import numpy as np

from gridse.estimation.twin import Twin
from gridse.model.problem import Figure
from gridse.solve.solver import Solver, is_settled
from gridse.tables.snapshots import Snapshots


def for_finer(twin: Twin, known: Snapshots, most: float) -> Twin:
    """With its variances as much larger as the readings show. Averaging `most` of them into one explains no more."""
    problem = twin.problem
    figures = Solver(problem)(*known.arrays).figures
    figures = figures[is_settled(figures) & (figures[:, Figure.redundancy] > 0)]
    if not len(figures):
        return twin
    factor = float(np.clip(figures[:, Figure.chi_square] / figures[:, Figure.redundancy], 0, most).mean())
    meters = problem.node_meters
    problem = replace(
        problem,
        node_meters=replace(meters, noise_pu=meters.noise_pu * np.sqrt(max(factor, 1))),
        loads=replace(problem.loads, own_covariance=most * problem.loads.own_covariance),
        meters=replace(problem.meters, variance=most * problem.meters.variance),
    )
    return replace(twin, problem=problem)
