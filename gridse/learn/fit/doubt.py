"""How wrong a fitted twin's estimates may be, from how they differ between its draws."""

from dataclasses import replace

import numpy as np

from gridse.learn.fit.graph_doubt import as_doubt, graph_doubt
from gridse.learn.fit.objective import Objective
from gridse.learn.fit.posterior import Posterior
from gridse.learn.fit.steps import raised, without_gains
from gridse.linear.places import LEVELS, MEAN, SCALED
from gridse.model.entries import drops_at
from gridse.model.node_meters import CLASS_STD
from gridse.model.problem import Problem
from gridse.network.tree import Role

# A 95% bar need not reach what is rarer than this, such as a tap at one of a thousand places.
RARE_SHARE = 0.04
# A thousandth of a volt at 120 V, which only a laboratory's voltmeter resolves.
FINEST_METER_PU = 1e-5
# Of the P in one of several metered lines, and of any other flow. The right tree misses them by a tenth of this.
MOST_LINE_MISS, MOST_FLOW_MISS = 0.02, 0.15
# A real gain that is so far beyond its class would have been taken for a faulty one.
STRAINED_SIGMAS = 5.0


def with_doubt(problem: Problem, objective: Objective, posterior: Posterior, rng: np.random.Generator) -> Problem:
    """The voltmeters can show how the twin's error and their gains' differ. What those share is `blind_variance`."""
    priors, standin, offsets = objective.priors, objective.curvature.standin, posterior.offsets
    places, shape = priors.equipment.places, (len(problem.nodes), 2, offsets.shape[1])

    def errors(columns: np.ndarray) -> np.ndarray:
        return (standin.usual.voltages @ standin.system.solve(-columns)).reshape(shape)

    by_snapshot = [errors(effects @ offsets) for effects in standin.effects]
    by_level = np.einsum("sl,snpd->npld", np.linalg.pinv(objective.found.levels), by_snapshot)
    gains = priors.lasting.at(places.voltage[0], SCALED) @ offsets[objective.curvature.split :]
    shared = np.where(priors.equipment.is_read[:, :1], -gains, _zone_means(objective, -gains))
    by_level[:, 0, 0] -= shared

    # Each draw meets the loads' own variation of another snapshot.
    currents = objective.found.currents[:, rng.integers(objective.found.currents.shape[1], size=shape[2])]
    z_pu = priors.impedances.basis_pu @ offsets[: objective.curvature.split]
    drops = np.transpose([drops_at(objective.problem, i) @ z for i, z in zip(currents.T, z_pu.T, strict=True)])
    own = errors(standin.usual.in_series(drops).toarray())

    # What the twin misses at a voltmeter is an error of its own, but a learned one can take the mean into its ratios.
    equipment, is_read = priors.equipment, priors.equipment.is_read[:, 0]
    misses = priors.lasting.by_place(posterior.mean.guess.lasting)[places.voltage[0], :LEVELS]
    if equipment.is_learned:
        problem, misses[:, MEAN] = raised(problem, is_read, misses[:, MEAN]), 0
    by_level[:, 0] += misses[..., None]
    doubt = problem.doubt + as_doubt(_without_rare(by_level), own)
    blind_variance = np.square(_without_rare(shared[:, None])).mean(axis=(1, 2))
    if equipment.is_learned:
        doubt += graph_doubt(objective)
        blind_variance += CLASS_STD**2 * equipment.is_learned_mesh  # whose gains are not fitted
        if has_false_gains := _has_false_gains(problem, objective):
            # Such a twin is also as wrong in its angles as its voltmeters show it to be in its magnitudes.
            doubt[:, 1] += doubt[:, 0] * equipment.is_fed[: len(doubt), None]
            blind_variance += problem.node_meters.gains**2
        problem = without_gains(problem, is_read, has_false_gains | _is_strained(posterior.mean))
    return replace(problem, doubt=doubt, node_meters=replace(problem.node_meters, blind_variance=blind_variance))


def _is_strained(objective: Objective) -> np.ndarray:
    """Whether each node's gain is far beyond its own prior. A fit that stalls can leave a ratio's work to a gain."""
    guess, places = objective.guess, objective.priors.equipment.places
    gains = objective.priors.lasting.at(places.voltage[0], SCALED)
    variance = gains @ guess.lasting_variance(objective.priors)
    return np.square(gains @ (guess.lasting - guess.centres)) > STRAINED_SIGMAS**2 * variance


def _has_false_gains(problem: Problem, objective: Objective) -> bool:
    """A tree that stands for a mesh bends the gains to fit. Its flow meters show that, or an exact history."""
    equipment, std_factors = objective.priors.equipment, objective.guess.std_factors(objective.priors)
    (size, variance), channels = equipment.history.usual, problem.meters.channels
    magnitudes, flows = problem.voltage_columns[equipment.is_read[:, 0], 0], problem.meter_columns
    shares = np.sqrt(problem.meters.variance) / (size[flows] + 1e-30)
    has_lines = len({channel.line for channel in channels} - {None}) > 1
    is_line_p = np.array([has_lines and channel.quantity == "p_mw" for channel in channels], dtype=bool)
    lacks_loop = (shares > np.where(is_line_p, MOST_LINE_MISS, MOST_FLOW_MISS)).any()
    return bool(lacks_loop or (std_factors[magnitudes] * np.sqrt(variance[magnitudes]) < FINEST_METER_PU).all())


def _zone_means(objective: Objective, values: np.ndarray) -> np.ndarray:
    """For each node, the mean over the voltmeters below the same source or moving tap."""
    problem, is_read = objective.problem, objective.priors.equipment.is_read[:, 0]
    zones = np.unique(problem.tree.tops(Role.tap)[problem.node_points], return_inverse=True)[1]
    members = (zones == np.arange(zones.max() + 1)[:, None]) & is_read
    return (members @ values / np.maximum(members.sum(axis=1, keepdims=True), 1))[zones]


def _without_rare(errors: np.ndarray) -> np.ndarray:
    """With the few largest draws cut down to the next. The last two axes are the levels and the draws."""
    sizes = np.linalg.norm(errors, axis=-2, keepdims=True) + 1e-300
    return errors * np.minimum(np.quantile(sizes, 1 - RARE_SHARE, axis=-1, keepdims=True) / sizes, 1)
