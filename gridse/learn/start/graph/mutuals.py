"""How strongly the phases of a feeder's branches are coupled."""

from dataclasses import replace

import numpy as np

from gridse.learn.start.graph.errors import Errors
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.tree import Tree, one_hot
from gridse.learn.start.graph.voltmeters import LEAST_NOISE
from gridse.learn.start.graph.wiring import TURNS

# Mutual over self impedance is 0.3 to 0.5 on overhead lines, up to 0.5 on cables, and 0 in a bank of transformers.
FIRST_MUTUAL_SHARE, SHARE_SPREAD = 0.35, 0.2
# A passive line has a real part from -0.5 to 1. No line in use comes near either.
REAL_SHARES, IMAGINARY_SHARES = (-0.1, 0.7), (-0.3, 0.3)


def with_mutual_share(errors: Errors) -> tuple[History, Tree]:
    """Regress the errors on the drops that a phase's own and the other phases' currents make in the coupled branches.

    Balanced loads show only the self impedance less the mutual one, so both must move at once.
    """
    history, tree, wiring = errors.history, errors.tree, errors.history.wiring
    is_coupled = wiring.carried(tree).sum(axis=1) > 1
    coupled = tree.some(is_coupled)
    drops = _drops_by_phase(errors, coupled)
    share = wiring.mutual_share
    offset = FIRST_MUTUAL_SHARE - complex(share)
    normal = np.eye(4) / SHARE_SPREAD**2
    pull = np.array([0, 0, offset.real, offset.imag]) / SHARE_SPREAD**2
    for kind in errors.kinds:
        others = np.tensordot((TURNS / TURNS[kind.phase] * (np.arange(3) != kind.phase)).astype(drops.dtype), drops, 1)
        whole = drops[kind.phase] + complex(share) * others
        # The unknowns are the relative change of those branches' impedances, and the change of the share.
        changes = np.array([whole, 1j * whole, others, 1j * others])
        homes = coupled.links[1][wiring.nodes[kind.meters.columns]]
        rows = np.concatenate([(changes.imag if kind.is_angle else changes.real)[:, homes], kind.series[None]])
        products = kind.meters.weights(kind.series, LEAST_NOISE).products(rows)
        normal += products[:4, :4]
        pull += products[:4, 4]
    scale, step = np.linalg.solve(normal, pull).view(complex)
    share += step / (1 + scale)
    share = complex(np.clip(share.real, *REAL_SHARES), np.clip(share.imag, *IMAGINARY_SHARES))
    z_pu = tree.z_pu * (1 + scale * is_coupled)
    return replace(history, wiring=replace(wiring, mutual_share=share)), Tree(tree.feeds, z_pu)


def _drops_by_phase(errors: Errors, tree: Tree) -> np.ndarray:
    """What each phase's loads drop in the self impedances, at each branch's end and last at the source."""
    wiring, loads = errors.history.wiring, errors.history.loads
    parents, homes = tree.links
    ends = len(parents) + 1
    at_ends = one_hot(3 * (homes[wiring.nodes[loads]] % ends) + wiring.phases[loads], 3 * ends).T.astype(np.float32)
    p, q = (at_ends @ part for part in np.vsplit(errors.loads, 2))
    values = (p - 1j * q).reshape(ends, 3, -1)
    for branch in reversed(range(len(parents))):
        values[parents[branch]] += values[branch]
    values[-1] = 0
    for branch, z_pu in enumerate(tree.z_pu.tolist()):
        values[branch] = values[parents[branch]] + z_pu * values[branch]
    return values.swapaxes(0, 1)
