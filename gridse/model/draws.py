"""Draws of a twin: other feeders that its history allows just as well. The bounds of every answer come from them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridse.model.arrays import row_chunks
from gridse.model.entries import Entries, drops_at
from gridse.model.problem import Problem

# A deviation from so many is within an eighth of what endless draws would give.
COUNT = 32
# Of all resistances together. Copper gains 0.4% a kelvin, and another season's noon is some 10 K warmer.
SEASON_STD = 0.04
# Points times changes times draws at a time.
CHUNK_CELLS = 2_000_000


@dataclass(frozen=True)
class Draws:
    """How each differs from the twin. The last axis is the draws."""

    z_pu: np.ndarray
    """Of `Grid.impedances_pu`."""
    drawn_mva: np.ndarray
    """The steady power that each bus draws beside its meter's: by shunts, by unmetered loads, and as unread Q."""
    core_loss_mw: np.ndarray
    """The part of all that power which the shunts turn into heat."""
    source_r_pu: np.ndarray
    """Each source's own resistance. The twin has none, since its source is where the readings put it."""

    def drop_variance(self, problem: Problem, currents: np.ndarray) -> np.ndarray:
        """Of what some currents do to each node's magnitude and angle [rad]; shape (2, columns, nodes).

        `currents` have the shape (points, columns).
        """
        tree, entries = problem.tree, Entries.of(problem)
        sources, count = tree.bus_points[problem.grid.sources], len(tree.parent)
        dropping = np.append(tree.branch_points[entries.dropping], sources)
        carrying = np.append(tree.branch_points[entries.carrying], sources)
        z_pu = np.vstack([entries.frames[:, None] * self.z_pu[entries.impedances], self.source_r_pu])
        by_point = sparse.eye_array(count, format="csr", dtype=np.complex64)[:, dropping]
        z_pu, currents = z_pu.astype(np.complex64), currents.astype(np.complex64)
        variance = np.zeros((2, len(problem.nodes), currents.shape[1]))
        for columns in row_chunks(currents.shape[1], COUNT * count, CHUNK_CELLS):
            drops = z_pu[:, None] * currents[carrying, columns, None]
            moved = by_point @ drops.reshape(len(drops), -1)
            for points, feeds in tree.levels:  # for so many columns, several times as fast as `Tree.voltages`
                moved[points] += feeds @ moved
            moved = moved[problem.node_points].reshape(len(problem.nodes), -1, COUNT)
            variance[..., columns] = [np.vecdot(part, part) / COUNT for part in (moved.real, moved.imag)]
        return variance.mT

    def moves_pu(self, problem: Problem, currents: np.ndarray, ratios: np.ndarray | float = 0.0) -> np.ndarray:
        """How far each draw's voltages lie from the twin's at some currents; shape (buses, draws), in the tree's frame.

        `ratios` are further draws, of the error in each branch's ratio.
        """
        tree, rises = problem.tree, np.zeros((len(problem.tree.parent), COUNT), dtype=complex)
        drops = drops_at(problem, currents[tree.branch_points]) @ self.z_pu
        rises[tree.branch_points] = np.where(tree.is_reversed, 1, -1)[:, None] * ratios - drops
        return tree.voltages(rises)[tree.bus_points]

    def losses_mw(self, problem: Problem, currents: np.ndarray) -> np.ndarray:
        """How far each draw's mean loss lies from the twin's, over some snapshots' `currents`."""
        tree, entries = problem.tree, Entries.of(problem)
        in_branches = currents[tree.branch_points]
        products = (in_branches[entries.carrying] * in_branches[entries.dropping].conj()).mean(axis=1)
        by_impedances = ((entries.frames * products) @ self.z_pu[entries.impedances]).real
        drawn = np.zeros((len(tree.parent), COUNT), dtype=complex)
        drawn[tree.bus_points] = self.drawn_mva.conj()
        usual = currents.mean(axis=1, keepdims=True)
        before, after = ((tree.drops(i) * i.conj()).real.sum(axis=0) for i in (usual, usual + tree.currents(drawn)))
        return by_impedances + after - before + self.core_loss_mw
