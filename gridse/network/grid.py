"""A twin's network: buses joined by branches, in per unit on 1 MVA."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gridse.network.arrays import Branches, Network
from gridse.network.coupling import Coupling
from gridse.tables.schema import PHASES, Node

# Each bus's coordinates, and the pairs of buses that are joined.
FeederMap = tuple[dict[str, list[float]], list[tuple[str, str]]]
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
        ends, above = bus[[lines.from_points, lines.to_points]], bus[points]
        if network.end_nodes is not None:
            # Each capacitor, branch and switch hangs where it really does, so that a switch can be opened.
            place = {node: index for index, node in enumerate(nodes)}
            for bank in (one for one in network.switching.capacitors if one.is_on):
                own = place[bank.nodes[0]]
                np.add.at(shunt_pu, [own, above[own]], [1j * bank.mvar, -1j * bank.mvar])
            index = np.array([place[node] for node in network.nodes])
            is_own = (network.end_nodes >= 0) & (bus[network.node_points[network.end_nodes]] == ends)
            ends = np.where(is_own, index[network.end_nodes], ends)
            graph = nx.Graph([index[list(pair)].tolist() for pair in network.fused.values()])
            graph.remove_edges_from([(a, b) for a, b in graph.edges if points[a] != points[b]])
            for root in set(above[joined].tolist()) & set(graph):
                for near, far in nx.bfs_edges(graph, root):
                    above[far] = near
        lines = replace(lines, from_points=ends[0], to_points=ends[1])
        switches = Branches(above[joined], joined, none, none, none + 1)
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

    @property
    def impedances_pu(self) -> np.ndarray:
        """The branches' own, and then the mutual ones."""
        return np.append(self.branches.z_pu, self.coupling.mutual_z_pu) + 0j

    def with_impedances(self, z_pu: np.ndarray) -> "Grid":
        """With other `impedances_pu`."""
        own, mutual = np.split(z_pu, [len(self.labels)])
        return replace(
            self, branches=replace(self.branches, z_pu=own), coupling=replace(self.coupling, mutual_z_pu=mutual)
        )

    def among(self, buses: np.ndarray, branches: np.ndarray) -> "Grid":
        """The grid of some whole sites and the bundles between them, in this order. It has the sources among them."""
        at_bus, at_branch, coupling = (
            places(buses, len(self.shunt_pu)),
            places(branches, len(self.labels)),
            self.coupling,
        )
        some, is_source = (
            Branches(*(part[branches] for part in vars(self.branches).values())),
            at_bus[self.sources] >= 0,
        )
        is_mutual, is_wound = (at_branch[pairs[:, 0]] >= 0 for pairs in (coupling.mutuals, coupling.windings))
        is_shunt, (wound, spanned) = at_bus[coupling.shunts[:, 0]] >= 0, coupling.windings[is_wound].T
        return Grid(
            shunt_pu=self.shunt_pu[buses],
            sources=at_bus[self.sources[is_source]],
            source_rad=self.source_rad[is_source],
            branches=replace(some, from_points=at_bus[some.from_points], to_points=at_bus[some.to_points]),
            labels=tuple(self.labels[branch] for branch in branches),
            ka_per_pu=self.ka_per_pu[branches],
            rated_ka=self.rated_ka[branches],
            tap_std=self.tap_std[branches],
            coupling=Coupling(
                sites=coupling.sites[buses],
                phases=coupling.phases[buses],
                bundles=coupling.bundles[branches],
                mutuals=at_branch[coupling.mutuals[is_mutual]],
                mutual_z_pu=coupling.mutual_z_pu[is_mutual],
                mutual_y_pu=coupling.mutual_y_pu[is_mutual],
                windings=np.column_stack([at_branch[wound], at_bus[spanned]]),
                winding_shares=coupling.winding_shares[is_wound],
                shunts=at_bus[coupling.shunts[is_shunt]],
                shunt_pu=coupling.shunt_pu[is_shunt],
            ),
        )

    @property
    def branch_phases(self) -> list[str]:
        """The phase of each conductor's to end."""
        return [PHASES[phase] for phase in self.coupling.phases[self.branches.to_points]]

    def bus_labels(self, nodes: Sequence[Node]) -> np.ndarray:
        """What the tables call each bus."""
        return bus_labels(nodes, self.coupling.sites)

    def admittance(self, least_pu: float) -> sparse.csr_array:
        """The admittance matrix, if no conductor has less impedance than this."""
        branches, coupling, count = self.branches, self.coupling, len(self.shunt_pu)
        each, (wound, spanned) = np.arange(len(self.labels)), coupling.windings.T
        ends = sparse.eye_array(count, format="csr")
        spans = sparse.csr_array((coupling.winding_shares, (wound, spanned)), (len(each), count))
        near, far = (
            sparse.diags_array(1 / branches.turns) @ (ends[branches.from_points] + spans),
            ends[branches.to_points],
        )
        # A winding in delta has no impedance to earth.
        is_short = (np.abs(branches.z_pu) < least_pu) | np.isin(coupling.bundles, coupling.bundles[wound])
        z_pu = _symmetric(branches.z_pu + is_short * least_pu * np.sign(1 + 1j), coupling.mutuals, coupling.mutual_z_pu)
        half_pu = _symmetric(branches.y_shunt_pu, coupling.mutuals, coupling.mutual_y_pu) / 2
        y_pu = (near - far).conj().T @ _block_inverse(z_pu, coupling.bundles) @ (near - far)
        y_pu += near.conj().T @ half_pu @ near + far.T @ half_pu @ far
        return sparse.csr_array(y_pu + _symmetric(self.shunt_pu, coupling.shunts, coupling.shunt_pu))


def bus_labels(nodes: Sequence[Node], sites: np.ndarray) -> np.ndarray:
    """The labels of the nodes' sites, and then `~1`, `~2` and so on for the junctions."""
    named = dict(zip(sites[: len(nodes)].tolist(), (node.bus for node in nodes), strict=True))
    junctions = dict.fromkeys(site for site in sites.tolist() if site not in named)
    named |= {site: f"~{number}" for number, site in enumerate(junctions, 1)}
    return np.array([*(node.bus for node in nodes), *(named[site] for site in sites[len(nodes) :])], dtype=object)


def places(chosen: np.ndarray, count: int) -> np.ndarray:
    """Where each of so many things first is among the chosen, or -1."""
    place = np.full(count, -1)
    place[chosen[::-1]] = np.arange(len(chosen))[::-1]
    return place


def _symmetric(diagonal: np.ndarray, pairs: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    upper = sparse.csr_array((values, tuple(pairs.T)), (len(diagonal),) * 2)
    return sparse.csr_array(sparse.diags_array(diagonal + 0j) + upper + upper.T)


def _block_inverse(matrix: sparse.csr_array, blocks: np.ndarray) -> sparse.csr_array:
    """Of a matrix with entries only within small blocks. One solve gives a column of every block."""
    order = blocks.argsort(kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - blocks[order].searchsorted(blocks[order])
    columns = splu(sparse.csc_array(matrix)).solve(np.eye(place.max() + 1, dtype=complex)[place])
    members = sparse.csr_array((np.ones(len(blocks)), (np.arange(len(blocks)), blocks)))
    rows, others = sparse.coo_array(members @ members.T).coords
    return sparse.csr_array((columns[rows, place[others]], (rows, others)), matrix.shape)
