"""A flow meter shows which loads lie beyond it, also where the voltages cannot."""

import numpy as np

from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.tree import Tree, least_in_rows

# A load counts in a meter's reading wholly or not at all. Losses add some percent; a loop gives any share.
CLEAR_SHARE = 0.3
# The regression needs some snapshots for each load.
SNAPSHOTS_PER_LOAD = 5


def with_metered_branches(history: History, tree: Tree, flows_mw: np.ndarray) -> Tree:
    """The tree with a branch for each meter that feeds just the loads which it reads. `flows_mw` may have gaps."""
    loads, nodes, is_read = history.loads, history.wiring.nodes[history.loads], ~np.isnan(flows_mw)
    usable = np.flatnonzero(is_read.sum(axis=0) >= SNAPSHOTS_PER_LOAD * (1 + len(loads)))
    if not len(usable):
        return tree
    p_mw = np.column_stack([history.s_mva.real[loads].T, np.ones(len(flows_mw))])
    products = p_mw.T @ p_mw
    for meter in usable:
        unread = p_mw[~is_read[:, meter]]
        normal = products - unread.T @ unread
        normal[np.diag_indices_from(normal)] *= 1 + 1e-9
        shares = np.abs(
            np.linalg.solve(normal + 1e-30 * np.eye(len(normal)), np.nan_to_num(flows_mw[:, meter]) @ p_mw)
        )[:-1]
        is_beyond = shares > 0.5
        is_clear = np.abs(shares - is_beyond) < CLEAR_SHARE
        if is_clear.mean() > 0.9 and (is_beyond & is_clear).any():
            # A meter on one phase says nothing of the loads on the others.
            inside, phases = nodes[is_beyond & is_clear], history.wiring.phases[loads]
            outside = nodes[~is_beyond & is_clear & np.isin(phases, phases[is_beyond & is_clear])]
            tree = _gathered(tree, inside, np.setdiff1d(outside, inside), history.supply)
    return tree


def _gathered(tree: Tree, inside: np.ndarray, outside: np.ndarray, supply: np.ndarray) -> Tree:
    """A branch that feeds some of both kinds becomes two, unless it feeds all that are inside."""
    if not len(outside) or len(set(supply[inside])) > 1:
        return tree
    # Any other node goes with most of the known ones on the smallest subtree that has some.
    is_known = np.zeros((len(supply), 2))
    is_known[inside, 0] = is_known[outside, 1] = 1
    insiders, outsiders = (tree.feeds @ is_known).T
    voting = np.flatnonzero(insiders + outsiders)
    is_inside = np.append((insiders > outsiders)[voting], False)[least_in_rows(tree.feeds[voting].T, -voting)]
    is_above = (insiders == is_known[:, 0].sum()) & (outsiders > 0)
    is_inside &= (is_above @ tree.feeds == is_above.sum()) & (~is_above @ tree.feeds > 0)
    is_inside[inside] = True
    is_inside[outside] = False
    return tree.gathered(is_inside, is_above)
