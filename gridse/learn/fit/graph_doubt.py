"""How wrong a learned graph itself may be. The twin's draws all share that graph, and so cannot show it."""

import numpy as np

from gridse.learn.fit.objective import Objective
from gridse.learn.start.load_prior import LEAST_OWN_SHARE
from gridse.linear.places import LEVELS
from gridse.model.problem import Detail

# A loaded network's largest angles. That is the bar of an unread one, until the voltages show about this much
# chi-square for each line. Months of smart meters show a hundred times more.
GUESSED_ANGLE_RAD, GUESSED_BELOW = 0.15, 400.0
# Of the drop that the voltmeters show. A regulator undoes all of the drop above it, and may stand anywhere on the way.
UNDONE_SHARE = 0.5


def graph_doubt(objective: Objective) -> np.ndarray:
    """As `Problem.doubt`."""
    equipment, doubt = objective.priors.equipment, np.zeros_like(objective.problem.doubt)
    is_fed = equipment.is_fed[: len(doubt)]
    doubt[~equipment.is_read[:, 0]] = _usual_drop(objective)
    doubt[is_fed, :, -1] += _by_steady_loads(objective)[is_fed, None]
    doubt[is_fed & ~equipment.is_read[:, 1], 1, 0] += np.square(GUESSED_ANGLE_RAD * _guessed_share(objective))
    doubt[(objective.problem.tap_variance_above > 0) & ~equipment.is_read[:, 1], 1] += _hidden_angle(objective)
    # A further source's angle is the mean of its readings.
    sources, history = objective.problem.grid.sources[1:], equipment.history
    columns = objective.problem.voltage_columns[sources, 1]
    doubt[sources, 1, 0] += np.radians(1) ** 2 * history.usual[1][columns] / np.maximum(history.counts[columns], 1)
    return doubt


def as_doubt(by_level: np.ndarray, own: np.ndarray) -> np.ndarray:
    """As in `Problem.doubt`, from errors whose last axis is the draws, after that of the levels."""
    first, second = np.triu_indices(LEVELS)
    products = (by_level @ by_level.mT)[..., first, second] * np.where(first == second, 1, 2) / by_level.shape[-1]
    return np.concatenate([products, np.square(own).mean(axis=-1, keepdims=True)], axis=-1)


def _usual_drop(objective: Objective) -> np.ndarray:
    """A learned graph places a node without a voltmeter by its load alone, and may miss by a branch."""
    problem, found = objective.problem, objective.found
    points = problem.tree.branch_points
    by_level = problem.tree.drops(found.phasors(Detail.start_i) @ np.linalg.pinv(found.levels))[points].T
    own = problem.tree.z_pu[points] * found.currents.std(axis=1)
    return as_doubt(np.stack([by_level.real, by_level.imag]), np.stack([own.real, own.imag]))


def _hidden_angle(objective: Objective) -> np.ndarray:
    """A regulator undoes the drop above it, so magnitudes do not show that impedance. It still turns the angles."""
    tree, found = objective.problem.tree, objective.found
    drops = tree.drops(found.phasors(Detail.start_i) @ np.linalg.pinv(found.levels))
    by_level = UNDONE_SHARE * tree.voltages(drops)[objective.problem.node_points].imag.mean(axis=0)
    return as_doubt(by_level[:, None], np.zeros(1))


def _by_steady_loads(objective: Objective) -> np.ndarray:
    """A load that never varied by itself may hang a branch away from its place, which shows once it does vary."""
    problem, loads = objective.problem, objective.priors.equipment.start.loads
    sizes_pu, own = np.abs(problem.tree.z_pu), loads.own_covariance[:, 0, 0]
    information = objective.found.information[objective.priors.equipment.places.step]
    usual_pu, varied = (
        np.median(sizes_pu[problem.tree.branch_points]),
        own - 2 * np.square(LEAST_OWN_SHARE * loads.size_mva),
    )
    unseen = 1 / (1 + objective.found.count * varied.clip(0) * information.max() * usual_pu**2)
    doubt = np.full(len(problem.nodes), np.square(unseen * usual_pu) @ own)
    # The doubt grows with the mean over all the loads' P and Q, of which one that stood still may be alone in moving.
    doubt[loads.buses] += (varied <= 0) * usual_pu**2 * own * 2 * len(own) / max((varied <= 0).sum(), 1)
    return doubt


def _guessed_share(objective: Objective) -> float:
    """Near 1 while the drops' changes stand so little out of their noise that the graph is a guess."""
    problem, places = objective.problem, objective.priors.equipment.places
    patterns, points = objective.found.patterns[Detail.v, :, 1:], problem.node_points
    drops = np.square(patterns[points] - patterns[problem.tree.tops()[points]]).sum(axis=1)
    shown = drops @ objective.found.information[places.voltage[0]] / max(objective.priors.impedances.lines, 1)
    return float(1 / (1 + (shown / GUESSED_BELOW) ** 2))
