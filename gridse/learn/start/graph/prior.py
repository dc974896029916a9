"""What is expected of a branch's impedance before the history is seen."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gridse.learn.start.graph.tree import Tree

# What a branch must take off the squared error, in noise variances: two sigmas. From 2 to 7 predict equally well.
BRANCH_COST = 4.0
# How far a branch's impedance angle strays from the usual one [rad]: X/R from 0.5 to 2 is 45 degrees, +-0.32 rad.
ANGLE_SPREAD = 0.3
# From thin service cables to transmission lines.
X_OVER_R = (0.05, 20.0)
# The degrees of freedom of a Student's t. So heavy a tail lets a transformer be far from the usual line.
TAIL = 2.0
# The usual impedance is the median of at least this many branches, so a small tree has a single kind.
ALIKE_BRANCHES = 20
# A service, or a single-phase transformer, feeds at most so many nodes.
MOST_CUSTOMERS = 32


@dataclass(frozen=True)
class Prior:
    """A branch is like those that feed about as many nodes.

    In per unit, services and their transformers are some hundred times the primary's branches, with another X/R.
    """

    octave_z_pu: np.ndarray
    """The usual impedance of a branch that feeds 1, 2, 4, ... nodes."""
    common_z_pu: complex
    counts: np.ndarray
    """How many nodes each node stands for, by their set of phases; shape (nodes, sets)."""

    @classmethod
    def of(cls, z_pu: complex, has_phase: np.ndarray) -> "Prior":
        """Of one kind of branch, given whether each node has each phase."""
        sets = np.unique(has_phase, axis=0, return_inverse=True)[1]
        return cls(np.array([z_pu]), z_pu, np.eye(sets.max() + 1)[sets])

    def learned(self, tree: Tree) -> "Prior":
        """From a fitted tree's medians. Branches that feed many nodes have the best known angles, and count more."""
        z_pu, fed = tree.z_pu[tree.z_pu != 0], tree.sizes[tree.z_pu != 0]
        if not len(z_pu):
            return self
        apart = np.abs(np.log2(fed) - np.arange(np.log2(fed.max()) + 1)[:, None])
        alike = apart <= np.maximum(np.sort(apart)[:, :ALIKE_BRANCHES][:, -1:], 0.6)
        return Prior(np.array([_median(z_pu[each], fed[each]) for each in alike]), _median(z_pu, fed), self.counts)

    def among(self, groups: sparse.csr_array) -> "Prior":
        """With each group of nodes as one node."""
        return replace(self, counts=groups @ self.counts)

    def usual(self, feeds: np.ndarray) -> np.ndarray:
        """The impedance that is expected of each branch. One that joins nodes on different phases is no service."""
        counts = feeds @ self.counts
        is_main = np.count_nonzero(counts, axis=1) > 1
        octaves = np.log2(np.maximum(counts.sum(axis=1), np.where(is_main, MOST_CUSTOMERS, 1)))
        return np.exp(np.interp(octaves, np.arange(len(self.octave_z_pu)), np.log(self.octave_z_pu)))


def _median(z_pu: np.ndarray, fed: np.ndarray) -> complex:
    angle = np.quantile(np.angle(z_pu), 0.5, weights=fed, method="inverted_cdf")
    return np.median(np.abs(z_pu)) * np.exp(1j * np.clip(angle, *np.arctan(X_OVER_R)))


def _distance(z_pu: np.ndarray, usual_z_pu: np.ndarray) -> np.ndarray:
    """The squared size of impedances, with the part across the usual angle counting more."""
    relative = z_pu / usual_z_pu
    return relative.real**2 + (relative.imag / ANGLE_SPREAD) ** 2


def prior_cost(z_pu: np.ndarray, usual_z_pu: np.ndarray) -> float:
    """What these branches add to the squared error."""
    return float(np.sum(BRANCH_COST + (TAIL + 2) * np.log1p(_distance(z_pu, usual_z_pu) / TAIL)))


def precision(z_pu: np.ndarray, usual_z_pu: np.ndarray) -> np.ndarray:
    """Of the Gaussian in r and x that stands for the prior near each impedance, shape (branches, 2, 2)."""
    inverse = 1 / usual_z_pu
    axes = np.array([[inverse.real, -inverse.imag], [inverse.imag / ANGLE_SPREAD, inverse.real / ANGLE_SPREAD]])
    return np.einsum("b,kib,kjb->bij", (TAIL + 2) / (TAIL + _distance(z_pu, usual_z_pu)), axes, axes)


def is_forward(z_pu: np.ndarray, usual_z_pu: np.ndarray) -> np.ndarray:
    """Whether load through such a branch lowers the voltage."""
    return (z_pu / usual_z_pu).real > 0
