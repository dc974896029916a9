"""Which phase of which node each meter reads, and how the phases of a branch act on each other."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gridse.learn.start.graph.tree import Tree, one_hot

# The phasors of a, b and c.
TURNS = np.exp(-2j * np.pi / 3 * np.arange(3))
# Each sweep shrinks the error by about twice the feeder's drop, so a last change of this share in a load's current
# leaves about 1e-6 pu of a 5% drop. Only a feeder near collapse needs all the sweeps.
SETTLED, MOST_SWEEPS = 3e-4, 14
# A half-learned tree may have no power flow; no feeder in service drops further than this.
LARGEST_DROP = 0.5


@dataclass(frozen=True)
class Wiring:
    """One tree joins the nodes, and carries all their phases. A balanced feeder has one phase, and a meter a node."""

    nodes: np.ndarray
    """Of each meter."""
    phases: np.ndarray
    mutual_share: complex
    """A branch's mutual impedance over its self impedance."""

    @classmethod
    def balanced(cls, nodes: int) -> "Wiring":
        """With the meters as the nodes."""
        return cls(np.arange(nodes), np.zeros(nodes, dtype=int), 0)

    @classmethod
    def of(cls, sites: np.ndarray, phases: np.ndarray, mutual_share: complex) -> "Wiring":
        """Each site is a node. A second meter on one phase of a site is a node of its own."""
        is_first = np.zeros(len(sites), dtype=bool)
        is_first[np.unique(np.column_stack([sites, phases]), axis=0, return_index=True)[1]] = True
        names = np.where(is_first, sites, np.max(sites) + 1 + np.arange(len(sites)))
        return cls(np.unique(names, return_inverse=True)[1], np.asarray(phases), mutual_share)

    @cached_property
    def meters(self) -> np.ndarray:
        """The meter on each phase of each node, or -1; shape (nodes, phases)."""
        meters = np.full((self.nodes.max() + 1, self.phases.max() + 1), -1)
        meters[self.nodes, self.phases] = np.arange(len(self.nodes))
        return meters

    def seen_from(self, phase: int, loads: np.ndarray) -> sparse.csr_array:
        """The map from some meters' P and Q to the nodes' P and Q that drop this phase's voltage as they do."""
        shares = np.where(self.phases[loads] == phase, 1, self.mutual_share * TURNS[self.phases[loads]] / TURNS[phase])
        places, shape = (self.nodes[loads], np.arange(len(loads))), (len(self.meters), len(loads))
        real, imag = (sparse.csr_array((part, places), shape, dtype=float) for part in (shares.real, shares.imag))
        return sparse.block_array([[real, imag], [-imag, real]], format="csr")

    def carried(self, tree: Tree) -> np.ndarray:
        """Whether each branch has each phase."""
        return tree.feeds @ (self.meters >= 0) > 0

    def conductors(self, tree: Tree) -> tuple[Tree, sparse.csr_array]:
        """The tree over the meters, and each conductor's mutual impedances, turned to its own phase's angle."""
        places, phases = np.nonzero(self.carried(tree))
        feeds = tree.feeds[places][:, self.nodes].tocoo()
        is_own = phases[feeds.row] == self.phases[feeds.col]
        z_pu = tree.z_pu[places]
        one, other = np.hstack([pairs(places).T, pairs(places).T[::-1]])
        mutual_z_pu = self.mutual_share * z_pu[one] * TURNS[phases[other]] / TURNS[phases[one]]
        mutuals = sparse.csr_array((mutual_z_pu, (one, other)), (len(places),) * 2)
        own = sparse.csr_array((feeds.data[is_own], (feeds.row[is_own], feeds.col[is_own])), feeds.shape)
        return Tree(own, z_pu), mutuals.astype(np.complex64)


def pairs(bundles: np.ndarray) -> np.ndarray:
    """All pairs of conductors of one bundle, shape (pairs, 2). The bundles are sorted."""
    firsts = [np.flatnonzero(bundles[gap:] == bundles[:-gap]) for gap in (1, 2)]
    return np.vstack([np.column_stack([first, first + gap]) for gap, first in enumerate(firsts, 1)])


def power_flow(
    tree: Tree, mutuals: sparse.csr_array, s_mva: np.ndarray, source_vm_pu: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The loads' admittances conj(S) / |V|^2, and the drops ln(V_source / V); all are (meters, snapshots)."""
    parents, homes = tree.links
    at_source_voltage = s_mva.conj() * (1 / source_vm_pu**2)
    lumped = one_hot(homes % (len(parents) + 1), len(parents) + 1).T.astype(np.float32) @ at_source_voltage
    coupled = np.flatnonzero(np.diff(mutuals.indptr))
    mutuals = mutuals[coupled][:, coupled]
    # The source's voltage over that at each branch's end.
    divider = np.ones_like(lumped)
    branches = list(zip(range(len(parents)), parents.tolist(), tree.z_pu.tolist(), strict=True))
    # The other phases' currents are those of the sweep before.
    unloaded: dict[int, np.ndarray] = {}
    following = np.ones(lumped.shape, dtype=np.float32)
    for sweep in range(MOST_SWEEPS):
        gain = following
        admittance = lumped * gain
        for branch, parent, z_pu in reversed(branches):
            divider[branch] = unloaded.get(branch, 1) + z_pu * admittance[branch]
            admittance[parent] += admittance[branch] / divider[branch]
        for branch, parent, _ in branches:
            divider[branch] *= divider[parent]
        induced = mutuals @ (admittance[coupled] / divider[coupled]) * divider[coupled]
        unloaded = dict(zip(coupled.tolist(), 1 + induced, strict=True))
        following = np.minimum(divider.real**2 + divider.imag**2, math.exp(2 * LARGEST_DROP))
        if (sweep or not len(coupled)) and np.abs(following - gain).max() < SETTLED:
            break
    divider = divider[homes]
    return at_source_voltage * gain[homes], np.log(np.abs(divider)) + 1j * np.angle(divider)
