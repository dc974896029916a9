"""How wrong the fitted twin's voltages may be, from the uncertainty of its parameters."""

import numpy as np
from scipy.linalg import solve_triangular

from gridse.estimation.sparse.loads import FACTORS
from gridse.estimation.sparse.objective import polar
from gridse.training.sparse.calibration import Calibration
from gridse.training.sparse.response import Linearised

# Each bar is then within about 4% of what endless draws would give.
DRAWS = 300


def doubt_of(calibration: Calibration, has_voltmeter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`Problem.doubt`, from draws of the parameters, by linear power flows."""
    problem, parameters = calibration.problem, calibration.parameters
    tree, loads, count = problem.tree, problem.loads, len(problem.tree.parent)
    flow = Linearised(problem)
    effects = parameters.effects(problem, flow.v).of(calibration.free)
    draws = solve_triangular(
        calibration.root, rng.standard_normal((len(calibration.free), DRAWS)), trans="T", lower=True
    )
    to_voltages = flow.system.picking(polar(problem, flow.at, flow.v)[1], len(problem.nodes))

    def currents(load_mva: np.ndarray) -> np.ndarray:
        """How the points' currents follow some changes of the loads, shape (loads, 2, changes)."""
        moved = np.zeros((5, count, load_mva.shape[2]))
        moved[3:, tree.load_points] = load_mva.swapaxes(0, 1)
        return flow.system.solve(flow.places.T @ moved.reshape(5 * count, -1))[flow.at.i.T.ravel()]

    def errors(series: np.ndarray) -> np.ndarray:
        """Each draw's error of each node's magnitude and angle, where the series have these values."""
        moved = np.zeros((5 * count, DRAWS))
        np.add.at(moved, effects.places, effects.coefficients[..., None] * series[effects.series] * draws)
        errors_pu = (to_voltages @ flow.system.solve(flow.places.T @ moved)).reshape(-1, 2, DRAWS)
        # A source without a voltmeter is found from the others, so it takes the error that they share.
        roots = np.maximum.accumulate(np.where(tree.parent < 0, np.arange(count), 0))[problem.node_points]
        for root in tree.bus_points[problem.grid.sources[calibration.beliefs.free_sources]]:
            if (read := (roots == root) & has_voltmeter).any():
                errors_pu[roots == root, 0] -= errors_pu[read, 0].mean(axis=0)
        return errors_pu

    shapes = parameters.series(np.eye(1 + FACTORS, FACTORS, -1))
    shapes[:, 1:] -= shapes[:, :1]
    levels = np.vstack([np.column_stack([flow.state[flow.at.i.T.ravel()], currents(loads.loadings_mva)]), shapes])
    by_level = np.stack([errors(level[:, None]) for level in levels.T], axis=2)
    own_mva = np.linalg.cholesky(loads.own_covariance) @ rng.standard_normal((len(loads.buses), 2, DRAWS))
    own = errors(np.pad(currents(own_mva), ((0, len(shapes)), (0, 0))))

    first, second = np.triu_indices(1 + FACTORS)
    products = (by_level @ by_level.mT)[..., first, second] * np.where(first == second, 1, 2)
    return np.concatenate([products, np.square(own).sum(axis=2, keepdims=True)], axis=2) / DRAWS
