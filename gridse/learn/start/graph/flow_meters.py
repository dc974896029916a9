"""A flow meter shows which loads lie beyond it, also where the voltages cannot."""

import numpy as np

from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.tree import Tree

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
    p_mw = np.column_stack([history.s_mva.real[:, loads], np.ones(len(flows_mw))])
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
    is_inside, votes = np.zeros(tree.feeds.shape[1], dtype=bool), np.zeros(tree.feeds.shape[1])
    votes[inside], votes[outside] = 1, -1
    for feeds in tree.feeds[tree.downwards]:
        if votes[feeds].any():
            is_inside[feeds] = votes[feeds].sum() > 0
    is_above = tree.feeds[:, inside].all(axis=1) & tree.feeds[:, outside].any(axis=1)
    is_inside &= tree.feeds[is_above].all(axis=0) & (tree.feeds[~is_above].any(axis=0))
    is_inside[inside], is_inside[outside] = True, False
    others, z_pu = tree.feeds[~is_above], tree.z_pu[~is_above]
    feeds = np.vstack([tree.feeds[is_above], others & is_inside, others & ~is_inside, is_inside])
    return Tree.of(feeds, np.r_[tree.z_pu[is_above], z_pu, z_pu, 0])
