"""Errors of a twin that move many voltages together, as a problem takes them."""

from dataclasses import replace

import numpy as np

from gridse.model.problem import Problem
from gridse.model.remainder import Remainder

# A feeder's errors of impedance add up along its trunk, so a few shapes hold nearly all of them.
DIRECTIONS = 4
# Draws are of the mean load, and errors grow with the load, whose peak is about twice that.
LOAD_FACTOR = 1.5


def with_shared_errors(problem: Problem, moves_pu: np.ndarray) -> Problem:
    """From draws of each bus's error, as phasors of the tree; shape (buses, draws).

    The main shapes of the magnitudes' errors are estimated in each snapshot. What they leave becomes each node's doubt.
    """
    moves_pu, nodes = LOAD_FACTOR * moves_pu / np.sqrt(moves_pu.shape[1]), len(problem.nodes)
    mixes = np.linalg.svd(moves_pu.real[:nodes], full_matrices=False)[2][:DIRECTIONS]
    shapes_pu, (near, far) = moves_pu.real @ mixes.T, problem.tree.ends(problem.grid)
    doubt, known = problem.doubt.copy(), problem.remainder
    doubt[:, 0, 0] += np.square(moves_pu.real - shapes_pu @ mixes)[:nodes].sum(axis=1)
    doubt[:, 1, 0] += np.square(moves_pu.imag[:nodes]).sum(axis=1)
    steps = np.vstack([known.steps.reshape(len(known.warming), len(far)), (shapes_pu[far] - shapes_pu[near]).T])
    return replace(problem, doubt=doubt, remainder=Remainder(np.pad(known.warming, (0, len(mixes))), steps))
