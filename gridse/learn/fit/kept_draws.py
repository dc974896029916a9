"""The few draws of the twin that a model keeps, for the bounds of its answers."""

import numpy as np

from gridse.learn.fit.objective import Objective
from gridse.learn.fit.posterior import Posterior
from gridse.linear.places import MEAN, SCALED
from gridse.model.draws import COUNT, Draws
from gridse.model.problem import Detail
from gridse.tables.schema import SIGMAS_95

# Of the drop that all loads make together: what line-drop compensation is commonly set to undo.
HIDDEN_SHARE = 0.3


def kept_draws(objective: Objective, posterior: Posterior, rng: np.random.Generator) -> Draws:
    """They are spread over the chain, whose neighbours are alike."""
    priors, offsets = objective.priors, posterior.offsets[:, :: posterior.offsets.shape[1] // COUNT]
    impedances, lasting = np.split(offsets, [objective.curvature.split])
    p_places, q_places = priors.equipment.places.power

    def drawn_mva(series: int) -> np.ndarray:
        return (priors.lasting.at(p_places, series) + 1j * priors.lasting.at(q_places, series)) @ lasting

    return Draws(
        z_pu=(priors.impedances.basis_pu @ impedances).astype(np.complex64),
        drawn_mva=(drawn_mva(MEAN) + drawn_mva(SCALED)).astype(np.complex64),
        core_loss_mw=drawn_mva(SCALED).real.sum(axis=0),
        source_r_pu=np.outer(_source_slopes_pu(objective), rng.choice([-1, 1], COUNT)) / SIGMAS_95,
    )


def _source_slopes_pu(objective: Objective) -> np.ndarray:
    """How far each source falls with its own current.

    That may be its impedance, which a new plant would meet too, or the load of other feeders, which it would not.
    The 95% bounds reach the whole of it. Without a voltmeter, a tap changer may also hide a part of the trunk.
    """
    tree, sources = objective.problem.tree, objective.problem.grid.sources
    v_pu, i_pu = objective.found.patterns[[Detail.v, Detail.i]][:, tree.bus_points[sources], 1:]
    slopes_pu = np.maximum(-np.vecdot(v_pu, i_pu), 0) / (np.vecdot(i_pu, i_pu) + 1e-300)
    currents = tree.currents(np.isin(np.arange(len(tree.parent)), tree.load_points)[:, None] / len(tree.load_points))
    shared_pu = np.abs(tree.voltages(tree.drops(currents))[tree.load_points].real).mean() * len(sources)
    return np.hypot(slopes_pu, HIDDEN_SHARE * shared_pu * ~objective.priors.equipment.is_read[sources, 0])
