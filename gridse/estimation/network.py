"""A network model as plain arrays, in per unit on 1 MVA."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gridse.tables.schema import Node


@dataclass(frozen=True)
class Network:
    """The energised part of a network. A *point* is a row of the admittance matrix: a closed switch makes two
    nodes one point, and the open end of a line is a point without a node."""

    nodes: tuple[Node, ...]
    node_points: np.ndarray
    sources: np.ndarray
    """Indices into `nodes`."""
    source_v_pu: np.ndarray
    injecting: np.ndarray
    """For each node, whether it has load or generation."""
    y_pu: sparse.csr_array
    base_kv: np.ndarray
    lines: tuple[str, ...]
    line_points: np.ndarray
    """Shape (lines, 2): the from and the to end."""
    line_series_pu: np.ndarray
    line_y_pu: dict[str, sparse.csr_array]
    """For each side, the matrix from the points' voltages to the currents into the lines."""

    def responses(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """W and Z of `V = W V_source - Z I`, for every point's voltage and currents drawn at these nodes."""
        source_points = self.node_points[self.sources]
        free = np.setdiff1d(np.arange(self.y_pu.shape[0]), source_points)
        factors = splu(sparse.csc_array(self.y_pu[free][:, free]))
        w = np.zeros((self.y_pu.shape[0], len(source_points)), dtype=complex)
        w[source_points, np.arange(len(source_points))] = 1
        w[free] = -factors.solve(self.y_pu[free][:, source_points].toarray())
        z = np.zeros((self.y_pu.shape[0], len(nodes)), dtype=complex)
        z[free] = factors.solve((free[:, None] == self.node_points[nodes]).astype(complex))
        return w, z
