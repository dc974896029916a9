"""A *step* is a share by which a branch raises the voltage. Steps can make any pattern of voltages."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gridse.model.problem import Problem
from gridse.network.grid import Grid


def with_steps(problem: Problem, steps: np.ndarray) -> Grid:
    """Its grid, with these further steps."""
    branches, signs = problem.grid.branches, np.where(problem.tree.is_reversed, 1, -1)
    return replace(problem.grid, branches=replace(branches, turns=branches.turns * np.exp(signs * steps)))


def as_steps(problem: Problem, is_read: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """The least steps that make some patterns at the nodes with a voltmeter. The sources take what all share."""
    buses = sparse.eye_array(len(problem.grid.shunt_pu), format="csr")
    near, far = problem.tree.ends(problem.grid)
    across, read = buses[far] - buses[near], buses[np.flatnonzero(is_read)]
    matrix = sparse.block_array([[across.T @ across + 1e-9 * buses, read.T], [read, None]], format="csc")
    levels = spsolve(matrix, np.vstack([np.zeros((buses.shape[0], patterns.shape[1])), patterns]))
    return across @ levels.reshape(matrix.shape[0], -1)[: buses.shape[0]]


def raised(problem: Problem, is_read: np.ndarray, shares: np.ndarray) -> Problem:
    """With the voltage of each node that has a voltmeter higher by its share."""
    grid = with_steps(problem, as_steps(problem, is_read, shares[is_read, None])[:, 0])
    return replace(problem, grid=grid, source_pu=problem.source_pu * np.exp(shares[grid.sources]))


def without_gains(problem: Problem, is_read: np.ndarray, which: np.ndarray | bool = True) -> Problem:
    """The twin that gives the same readings if some voltmeters are true."""
    meters, dropped = problem.node_meters, problem.node_meters.gains * which
    problem = raised(problem, is_read, np.log1p(dropped))
    return replace(problem, node_meters=replace(meters, gains=meters.gains - dropped))
