"""How wrong the fitted twin's voltages may be: by its parameters' uncertainty, and by what the history never showed."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from gridse.learn.fit.calibration import Calibration
from gridse.learn.fit.meter_errors import either_variance
from gridse.learn.fit.parameters import SHAPES
from gridse.learn.fit.response import Linearised, true_currents
from gridse.learn.start.load_prior import LEAST_OWN_SHARE
from gridse.model.loads import FACTORS
from gridse.model.objective import metered_flows, polar
from gridse.model.problem import Problem
from gridse.network.tree import Role
from gridse.tables.schema import Deviations

# Each bar is then within about 4% of what endless draws would give.
DRAWS = 300
# At a node that never had a voltmeter, nothing in the history says where a learned twin should hang it.
BLIND_STD_PU = 0.03
# A learned graph is one of several that fit the history alike, which its parameters' uncertainty does not show.
GRAPH_DOUBT = 2.0
# Of a tap's movement: what a given network's lines still take of it on IEEE 8500, and turn into an error of angle.
GIVEN_TAP_SHARE = 0.2
# Without Q, magnitudes show only r + x Q/P. Power factors that differ between loads then blur angles by this share,
# or by the second if not even the feeder's own is known.
NO_Q_ANGLE_SHARE, GUESSED_Q_ANGLE_SHARE = 0.1, 0.5
# A loaded network's largest angles. That is the bar of an unread one, until the voltages show about this much
# chi-square for each parameter. Months of smart meters show a hundred times more.
GUESSED_ANGLE_RAD, GUESSED_BELOW = 0.15, 200.0


def with_doubt(calibration: Calibration, rng: np.random.Generator) -> Problem:
    """The fitted problem, knowing how wrong it may be."""
    problem, beliefs, (usual_z, usual_std) = calibration.problem, calibration.beliefs, calibration.history.usual
    flow = Linearised(replace(problem, unbalance_variance=1.0))
    nodes, sources = np.arange(len(problem.nodes)), problem.grid.sources
    is_read = ~np.isnan(np.append(usual_z, np.nan)[problem.voltage_columns])
    doubt, flow_variance, blind = _by_parameters(calibration, problem, flow, is_read, rng)
    problem = replace(
        problem,
        meters=replace(problem.meters, variance=problem.meters.variance + flow_variance),
        node_meters=replace(problem.node_meters, blind_variance=blind + either_variance(calibration, problem)),
    )
    # A regulator answers the load, so magnitudes hardly tell its tap from the impedance beside it.
    by_taps = problem.tap_variance_above * ~is_read[:, 1]
    if beliefs.is_given:
        doubt[:, 1, 0] += GIVEN_TAP_SHARE**2 * by_taps
        return replace(problem, doubt=problem.doubt + doubt)

    doubt, is_fed = problem.doubt + GRAPH_DOUBT * doubt, ~np.isin(nodes, sources)
    # The variance of the mean of each voltmeter's readings.
    std_pu = np.append(usual_std, np.inf)[problem.voltage_columns] * [1, np.radians(1)]
    mean_variance = np.square(std_pu) / len(calibration.history.z)
    doubt[is_fed & ~is_read[:, 0], :, 0] += BLIND_STD_PU**2
    doubt[is_fed, :, -1] += _by_unexplored_loads(calibration, np.median(mean_variance[is_read]))
    others = sources[~problem.source_phases[0]]
    doubt[is_fed | np.isin(nodes, others), 1, 0] += mean_variance[others, 1][is_read[others, 1]].sum()
    no_q_share = np.average(beliefs.is_unread[problem.loads.buses, 1], weights=problem.loads.size_mva)
    angles_rad = np.angle(flow.v[problem.node_points]) * ~is_read[:, 1]
    blur = GUESSED_Q_ANGLE_SHARE if beliefs.guesses_power_factor(calibration.parameters) else NO_Q_ANGLE_SHARE
    doubt[:, 1, 0] += np.square(blur * no_q_share * angles_rad)
    doubt[is_fed & ~is_read[:, 1], 1, 0] += np.square(
        GUESSED_ANGLE_RAD * _guessed_share(calibration, flow, mean_variance)
    )
    doubt[:, 1, 0] += by_taps
    unseen = calibration.unseen_load_variance()[nodes]
    return replace(
        problem, doubt=doubt, load_variance=np.where(is_fed & ~np.isin(nodes, problem.loads.buses), unseen, 0)
    )


def _guessed_share(calibration: Calibration, flow: Linearised, mean_variance: np.ndarray) -> float:
    """Near 1 while the voltages' changes stand so little out of their noise that the graph is a guess."""
    problem = calibration.problem
    drops_pu = _moved(problem, flow, problem.loads.loadings_mva)[flow.at.v[problem.node_points]]
    shown = (np.square(drops_pu).sum(axis=2) / mean_variance).sum() / len(calibration.free)
    return 1 / (1 + (float(shown) / GUESSED_BELOW) ** 2)


def _moved(problem: Problem, flow: Linearised, load_mva: np.ndarray) -> np.ndarray:
    """How the power flow's unknowns follow some changes of the loads, shape (loads, 2, changes)."""
    moved = np.zeros((flow.places.shape[0], load_mva.shape[2]))
    moved[np.add.outer(problem.tree.load_points, len(problem.tree.parent) * np.array([3, 4]))] = load_mva
    return flow.system.solve(flow.places.T @ moved)


def _by_unexplored_loads(calibration: Calibration, mean_variance: float) -> float:
    """A load that never varied by itself may hang a branch away from its true place. This grows with the own part."""
    # Where branches differ in size, only the smallest feed enough nodes to matter.
    loads, z_pu = calibration.parameters.start.loads, np.abs(calibration.beliefs.impedances.along_pu).min()
    floor = np.square(LEAST_OWN_SHARE * loads.size_mva)
    own = loads.forecast(loads.mean_mva[None], np.ones((1, 1, 2)) * 1e4 / floor[:, None]).lone_variance[0].max(axis=1)
    z_variance = 1 / (z_pu**-2 + np.maximum(own - 2 * floor, 0) / mean_variance)
    # When loads stray, those that the history saw steadiest make up most of the distance, in units of
    # their own variance or else of their meter's.
    unit = np.maximum(floor, np.square(Deviations().power_share * loads.size_mva.mean()))
    return float(2 * len(own) * np.average(unit * z_variance, weights=1 / own))


def _by_parameters(
    calibration: Calibration, problem: Problem, flow: Linearised, is_read: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Problem.doubt`, the variance of each flow meter's usual reading, and `blind_variance`; from draws."""
    parameters, tree, loads = calibration.parameters, problem.tree, problem.loads
    effects = parameters.effects(problem, flow).of(calibration.free)
    draws = solve_triangular(
        calibration.root, rng.standard_normal((len(calibration.free), DRAWS)), trans="T", lower=True
    )
    beliefs = calibration.beliefs
    draws[np.isin(calibration.free, beliefs.answers(parameters))] = 0
    gains = _gain_draws(calibration, problem, draws)
    to_voltages = flow.system.picking(polar(problem, flow.at, flow.v)[1], len(problem.nodes))

    def currents(load_mva: np.ndarray) -> np.ndarray:
        return np.vstack(true_currents(tree, *_moved(problem, flow, load_mva)[flow.at.i.T]))

    sources = tree.bus_points[problem.grid.sources[beliefs.free_sources]]
    zones = [(tree.tops(Role.tap)[problem.node_points], np.append(sources, np.flatnonzero(tree.role == Role.tap)))]
    zones += [(tree.tops()[problem.node_points], sources)] * bool(problem.angle_variance)

    roots = problem.node_points[problem.grid.sources]
    misread_pu = -gains[problem.grid.sources] * tree.base_pu[roots, None]

    def changes(series: np.ndarray, *, is_mean: bool) -> np.ndarray:
        """Each draw's change of the linear power flow, where the series have these values."""
        moved = np.zeros((flow.places.shape[0], DRAWS))
        moved[roots], moved[len(tree.parent) + roots] = is_mean * misread_pu.real, is_mean * misread_pu.imag
        np.add.at(moved, effects.places, effects.coefficients[..., None] * series[effects.series] * draws)
        return flow.system.solve(flow.places.T @ moved)

    def errors(series: np.ndarray, *, is_mean: bool = False) -> np.ndarray:
        errors_pu = (to_voltages @ changes(series, is_mean=is_mean)).reshape(-1, 2, DRAWS)
        # The voltmeters can show only how the twin's error and their gains' differ.
        errors_pu[:, 0] += is_mean * gains
        # A moving tap, or a source without a voltmeter, is found from the others, so it takes the error they share.
        for part, (tops, free) in enumerate(zones):
            for top in free:
                if (read := (tops == top) & is_read[:, part]).any():
                    errors_pu[tops == top, part] -= errors_pu[read, part].mean(axis=0)
        return errors_pu

    shapes = parameters.series(np.eye(1 + FACTORS, FACTORS, -1))
    shapes[:, 1:] -= shapes[:, :1]
    levels = np.vstack([np.column_stack([flow.currents, currents(loads.loadings_mva)]), shapes])
    by_level = np.stack([errors(level[:, None], is_mean=not n) for n, level in enumerate(levels.T)], axis=2)
    own_mva = np.linalg.cholesky(loads.own_covariance) @ rng.standard_normal((len(loads.buses), 2, DRAWS))
    own_series = np.zeros((len(shapes), DRAWS))
    own_series[SHAPES + 2 :][: len(parameters.without_q)] = own_mva[loads.last_at(parameters.without_q), 0]
    own = errors(np.vstack([currents(own_mva), own_series]))

    first, second = np.triu_indices(1 + FACTORS)
    products = (by_level @ by_level.mT)[..., first, second] * np.where(first == second, 1, 2)
    to_flows = flow.system.picking(metered_flows(problem, flow.at, flow.state)[1], len(tree.meter_points))
    flows, _ = metered_flows(problem, flow.at, flow.state)
    misses = to_flows @ changes(levels[:, :1], is_mean=True)
    misses += flows[:, None] * draws[np.isin(calibration.free, parameters.flow_gain)]
    by_choice = _at_all_nodes(calibration, problem, calibration.gain_variance[:, None])[:, 0]
    levels_at = parameters.zones(calibration.free)
    # The region above finds the level at the top of one that was cut from it.
    is_found = beliefs.is_cut & (parameters.start.tree.parent[levels_at] < 0)
    return (
        np.concatenate([products, np.square(own).sum(axis=2, keepdims=True)], axis=2) / DRAWS,
        np.square(misses).mean(axis=1) * np.square(problem.meter_units),
        np.square(gains).mean(axis=1) + by_choice + beliefs.gains.level_variance(levels_at) * ~is_found,
    )


def _gain_draws(calibration: Calibration, problem: Problem, draws: np.ndarray) -> np.ndarray:
    """For each node."""
    gains, is_gain = np.zeros((len(problem.nodes), DRAWS)), np.isin(calibration.free, calibration.parameters.gain)
    gains[calibration.free[is_gain] - calibration.parameters.gain[0]] = draws[is_gain]
    return _at_all_nodes(calibration, problem, gains)


def _at_all_nodes(calibration: Calibration, problem: Problem, values: np.ndarray) -> np.ndarray:
    """A node without a voltmeter gets the mean of those with one below the same source or moving tap."""
    is_read = np.isin(np.arange(len(values)), calibration.beliefs.gains.nodes)
    zones = np.unique(problem.tree.tops(Role.tap)[problem.node_points], return_inverse=True)[1]
    members = (zones == np.arange(zones.max() + 1)[:, None]) & is_read
    means = members @ values / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return np.where(is_read[:, None], values, means[zones])
