"""Leave single bad readings out of an audit, where a few of them could pass for a lasting fault."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from gridse.auditing.evidence import CHUNK_CELLS
from gridse.model.arrays import row_chunks
from gridse.model.problem import Problem
from gridse.solve.bad_data import MOST_SET_ASIDE, judge
from gridse.solve.solver import Solver
from gridse.tables.snapshots import Snapshots
from gridse.threads import in_threads

# No lasting fault is shorter.
LEAST_SNAPSHOTS = 6
# A bad reading is a spike if its channel has too few for a lasting fault among this many snapshots around it: a tenth.
AROUND = 10 * LEAST_SNAPSHOTS + 1


def examinable(problem: Problem, readings: Snapshots) -> Snapshots:
    """A copy without impossible readings and spikes. They are in the problem's channels, each with its deviation."""
    z, solver = np.where(problem.is_impossible(readings.values), np.nan, readings.values), Solver(problem)

    def set_aside(rows: slice) -> np.ndarray:
        judged = judge(solver, z[rows], readings.stds[rows], most_aside=MOST_SET_ASIDE)
        return np.isnan(judged.without_bad(z[rows])) & ~np.isnan(z[rows])

    is_bad = np.concatenate(list(in_threads(set_aside, row_chunks(len(z), len(problem.tree.parent), CHUNK_CELLS))))
    columns = np.flatnonzero(is_bad.any(axis=0))
    around = AROUND * uniform_filter1d(is_bad[:, columns].astype(np.float32), AROUND, axis=0)
    is_bad[:, columns] &= around.round() < LEAST_SNAPSHOTS
    z[is_bad] = np.nan
    return replace(readings, values=z, stds=readings.stds.copy())
