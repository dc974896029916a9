"""How strongly the phases of a feeder's branches are coupled."""

from dataclasses import replace

import numpy as np

from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.sums import Sums, drop_slopes
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import LEAST_NOISE

# Mutual over self impedance is 0.3 to 0.5 on overhead lines, up to 0.5 on cables, and 0 in a bank of transformers.
FIRST_MUTUAL_SHARE, SHARE_SPREAD = 0.35, 0.2
# A passive line has a real part from -0.5 to 1. No line in use comes near either.
REAL_SHARES, IMAGINARY_SHARES = (-0.1, 0.7), (-0.3, 0.3)


def with_mutual_share(sums: Sums) -> tuple[History, Tree]:
    """Regress the errors on the drops that a phase's own and the other phases' currents make in the coupled branches.

    Balanced loads show only the self impedance less the mutual one, so both must move at once.
    """
    history, tree, wiring = sums.history, sums.tree, sums.history.wiring
    is_coupled = wiring.carried(tree).sum(axis=1) > 1
    shared_z_pu, share = Tree(tree.feeds, tree.z_pu * is_coupled).shared_z_pu(), wiring.mutual_share
    # The unknowns are the relative change of those branches' impedances, and the change of the share.
    changes = [(1, share), (1j, 1j * share), (0, 1), (0, 1j)]
    offset = FIRST_MUTUAL_SHARE - complex(share)
    normal, pull = np.eye(4) / SHARE_SPREAD**2, np.array([0, 0, offset.real, offset.imag]) / SHARE_SPREAD**2
    for phase, is_angle, meters, errors in sums.kinds():
        drops = drop_slopes(shared_z_pu[wiring.nodes[meters.columns]], is_angle)
        slopes = np.array([drops @ wiring.seen_from(phase, history.loads, *change) for change in changes])
        weighed = (meters.weights(errors.products, LEAST_NOISE) @ slopes).reshape(4, -1)
        normal += weighed @ (slopes @ sums.load_products).reshape(4, -1).T
        pull += weighed @ errors.load_products.ravel()
    scale, step = np.linalg.solve(normal, pull).view(complex)
    share += step / (1 + scale)
    share = complex(np.clip(share.real, *REAL_SHARES), np.clip(share.imag, *IMAGINARY_SHARES))
    z_pu = tree.z_pu * (1 + scale * is_coupled)
    return replace(history, wiring=replace(wiring, mutual_share=share)), Tree(tree.feeds, z_pu)
