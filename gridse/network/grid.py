"""A twin's network: buses joined by branches, in per unit on 1 MVA."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from gridse.network.arrays import Branches, Network
from gridse.network.coupling import Coupling
from gridse.tables.schema import Node

BRANCH_COLUMNS = (
    "branch",
    "from_bus",
    "to_bus",
    "phases",
    "r_pu",
    "x_pu",
    "ratio",
    "r_pu_std",
    "x_pu_std",
    "ratio_std",
)


@dataclass(frozen=True)
class Grid:
    """The first buses are a model's nodes. The others are junctions, which no table names."""

    shunt_pu: np.ndarray
    """Each bus's admittance to earth."""
    sources: np.ndarray
    source_rad: np.ndarray
    """Each source's angle to the first."""
    branches: Branches
    """A closed switch is a branch without impedance."""
    labels: tuple[str, ...]
    """What the tables call each branch."""
    ka_per_pu: np.ndarray
    """The base current at each branch's from end; NaN where the voltage level is not known."""
    rated_ka: np.ndarray
    tap_std: np.ndarray
    """How far each branch's ratio wanders between snapshots, as a share. It is zero unless a regulator acts there."""
    coupling: Coupling

    @classmethod
    def of(cls, network: Network, nodes: Sequence[Node], sources: Sequence[int]) -> "Grid":
        """A given network, with its buses in the order of `nodes`. Its branches keep their places."""
        given = dict(zip(network.nodes, network.node_points, strict=True))
        points = np.array([given[node] for node in nodes])
        # Of the nodes that closed switches make one point, a source or else the first stands for the point.
        bus = np.full(len(network.base_kv), -1)
        bus[points[::-1]] = np.arange(len(nodes))[::-1]
        bus[points[list(sources)]] = sources
        bus[bus < 0] = len(nodes) + np.arange((bus < 0).sum())
        joined = np.flatnonzero(bus[points] != np.arange(len(nodes)))

        shunt_pu = np.zeros(max(len(nodes), bus.max() + 1), dtype=complex)
        shunt_pu[bus] = (network.y_pu - network.branches.admittance(len(bus))).diagonal()
        lines, none = network.branches, np.zeros(len(joined))
        lines = replace(lines, from_points=bus[lines.from_points], to_points=bus[lines.to_points])
        switches = Branches(bus[points[joined]], joined, none, none, none + 1)
        source_v_pu = dict(zip((network.nodes[i] for i in network.sources), network.source_v_pu, strict=True))
        return cls(
            shunt_pu=shunt_pu,
            sources=np.array(sources),
            source_rad=np.angle([source_v_pu[nodes[i]] / network.source_v_pu[0] for i in sources]),
            branches=Branches(
                *(np.concatenate([getattr(part, f.name) for part in (lines, switches)]) for f in fields(Branches))
            ),
            labels=(*network.labels, *(f"switch to {nodes[index]}" for index in joined.tolist())),
            ka_per_pu=1 / (math.sqrt(3) * network.base_kv[[*network.branches.from_points, *points[joined]]]),
            rated_ka=np.append(network.rated_ka, none + np.nan),
            tap_std=np.zeros(len(network.labels) + len(joined)),
            coupling=Coupling.none(len(shunt_pu), len(network.labels) + len(joined)),
        )

    def bus_labels(self, nodes: Sequence[Node]) -> np.ndarray:
        """What the tables call each bus."""
        return bus_labels(nodes, len(self.shunt_pu))


def bus_labels(nodes: Sequence[Node], count: int) -> np.ndarray:
    """The nodes' own labels, and then `~1`, `~2` and so on for the junctions."""
    return np.array([*(node.bus for node in nodes), *(f"~{n + 1}" for n in range(count - len(nodes)))], dtype=object)
