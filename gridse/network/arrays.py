"""A network model as plain arrays, in per unit on 1 MVA."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gridse.network.switching import Switching
from gridse.tables.schema import Node


@dataclass(frozen=True)
class Branches:
    """Pi models, each behind an ideal transformer at its from end."""

    from_points: np.ndarray
    to_points: np.ndarray
    z_pu: np.ndarray
    y_shunt_pu: np.ndarray
    turns: np.ndarray
    """The complex ratio, phase shift included."""

    def currents(self, side: str, points: int) -> sparse.csr_array:
        """The matrix from the points' voltages to the currents into the branches at one side."""
        own, across = 1 / self.z_pu + self.y_shunt_pu / 2, -1 / self.z_pu
        if side == "from":
            per_from, per_to = own / np.abs(self.turns) ** 2, across / self.turns.conj()
        else:
            per_from, per_to = across / self.turns, own
        cells = np.tile(np.arange(len(own)), 2), np.concatenate([self.from_points, self.to_points])
        return sparse.csr_array((np.concatenate([per_from, per_to]), cells), shape=(len(own), points))

    def admittance(self, points: int) -> sparse.csr_array:
        """Their part of the admittance matrix."""
        ends = sparse.eye_array(points, format="csr")
        return sparse.csr_array(
            ends[self.from_points].T @ self.currents("from", points)
            + ends[self.to_points].T @ self.currents("to", points)
        )


@dataclass(frozen=True)
class Network:
    """The energised part of a network.

    A *point* is a row of the admittance matrix: a closed switch makes two nodes one point, and the open end of a line
    is a point without a node.
    """

    nodes: tuple[Node, ...]
    node_points: np.ndarray
    sources: np.ndarray
    """Indices into `nodes`."""
    source_v_pu: np.ndarray
    injecting: np.ndarray
    """For each node, whether it has load or generation."""
    rated_mva: np.ndarray
    """The size of each node's loads and generators."""
    y_pu: sparse.csr_array
    base_kv: np.ndarray
    branches: Branches
    """The lines come first."""
    lines: tuple[str, ...]
    transformers: np.ndarray
    """Indices into `branches`."""
    labels: tuple[str, ...]
    """What the tables call each branch."""
    rated_ka: np.ndarray
    """Each branch's rating at its from end, or NaN."""
    indices: dict[str, dict[str, str]]
    """The label of each `bus` and each `line`, by its index in the net."""
    notes: tuple[str, ...] = ()
    """Sentences that say what was simplified."""
    switching: Switching = field(default_factory=Switching)
    fused: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The two nodes of each closed switch between buses."""
    end_nodes: np.ndarray | None = None
    """Which of a point's nodes each branch begins and ends at, or -1; shape (2, branches)."""
    usual_mva: np.ndarray | None = None
    """What each node draws at the net's own loads."""

    @cached_property
    def is_reciprocal(self) -> bool:
        """Whether branches and shunts describe it whole. An impedance that differs by direction is neither."""
        rest = sparse.coo_array(self.y_pu - self.branches.admittance(len(self.base_kv)))
        return bool((np.abs(rest.data) <= 1e-9 * np.abs(self.y_pu.diagonal())[rest.row])[rest.row != rest.col].all())

    def responses(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """W and Z of `V = W V_source - Z I`, for every point's voltage and currents drawn at these points."""
        source_points = self.node_points[self.sources]
        free = np.setdiff1d(np.arange(len(self.base_kv)), source_points)
        factors = splu(sparse.csc_array(self.y_pu[free][:, free]))
        w = np.zeros((len(self.base_kv), len(source_points)), dtype=complex)
        w[source_points, np.arange(len(source_points))] = 1
        w[free] = -factors.solve(self.y_pu[free][:, source_points].toarray())
        z = np.zeros((len(self.base_kv), len(points)), dtype=complex)
        z[free] = factors.solve((free[:, None] == points).astype(complex))
        return w, z

    def line_end(self, line: str, side: str) -> tuple[int, np.ndarray]:
        """The point at a line's end, and the row from the points' voltages to the current into the line there."""
        index = self._line_indices[line]
        points = self.branches.from_points if side == "from" else self.branches.to_points
        return int(points[index]), self.branches.currents(side, len(self.base_kv))[[index]].toarray()[0]

    def with_branches(self, branches: Branches) -> "Network":
        """The network with other figures for the same branches."""
        change = branches.admittance(len(self.base_kv)) - self.branches.admittance(len(self.base_kv))
        return replace(self, branches=branches, y_pu=sparse.csr_array(self.y_pu + change))

    @cached_property
    def _line_indices(self) -> dict[str, int]:
        return {line: index for index, line in enumerate(self.lines)}
