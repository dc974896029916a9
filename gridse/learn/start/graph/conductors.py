"""A graph over nodes, spelled out as the conductors of a three-phase feeder."""

from dataclasses import dataclass

import numpy as np

from gridse.learn.start.graph.graph import Graph
from gridse.learn.start.graph.wiring import Wiring, pairs
from gridse.network.coupling import Coupling

# Keeps each bundle's resistance and reactance matrices positive definite, and the coupling as lines have it.
MUTUAL_SHARES = (0.0, 0.8)


@dataclass(frozen=True)
class PhaseGraph:
    """A forest in which each point is one phase of a place, and each branch one conductor."""

    graph: Graph
    """The meters come first, and then the junctions' phases. The impedances are the self impedances."""
    coupling: Coupling
    mutual_share: tuple[float, float]
    """The usual mutual r over self r, and mutual x over self x."""

    @classmethod
    def of(cls, graph: Graph, wiring: Wiring) -> "PhaseGraph":
        """Each branch of the forest gets the phases that are needed below it."""
        points = np.pad(wiring.meters, ((0, graph.points - len(wiring.meters)), (0, 0)), constant_values=-1)
        has_phase = points >= 0
        for start, end in zip(graph.from_points[::-1], graph.to_points[::-1], strict=True):
            has_phase[start] |= has_phase[end]
        sites, phases = np.nonzero(has_phase & (points < 0))
        points[sites, phases] = len(wiring.nodes) + np.arange(len(sites))
        bundles, carried = np.nonzero(has_phase[graph.to_points])
        ends = (points[end[bundles], carried] for end in (graph.from_points, graph.to_points))
        z_pu, mutuals = graph.z_pu[bundles], pairs(bundles)
        coupled_z_pu = z_pu[mutuals[:, 0]]
        usual_z_pu = 1 + 1j * graph.x_over_r
        r_share, x_share = _shares(np.array([coupled_z_pu.sum() or usual_z_pu]), wiring.mutual_share)[:, 0]
        shares = _shares(coupled_z_pu, wiring.mutual_share)
        coupling = Coupling(
            sites=np.r_[wiring.nodes, sites],
            phases=np.r_[wiring.phases, phases],
            bundles=bundles,
            mutuals=mutuals,
            mutual_z_pu=shares[0] * coupled_z_pu.real + 1j * shares[1] * coupled_z_pu.imag,
            mutual_y_pu=np.zeros(len(mutuals), dtype=complex),
        )
        conductors = Graph(len(coupling.sites), next(ends), next(ends), z_pu, graph.x_over_r)
        return cls(conductors, coupling, (float(r_share), float(x_share)))


def _shares(z_pu: np.ndarray, share: complex) -> np.ndarray:
    """The mutual r and x over the self r and x, shape (2, branches)."""
    own, mutual = (np.array([each.real, each.imag]) for each in (z_pu, share * z_pu))
    return np.clip(np.divide(mutual, own, out=np.zeros_like(own), where=own > 0), *MUTUAL_SHARES)
