"""The voltage unbalance factor: the negative sequence over the positive."""

from collections.abc import Sequence

import numpy as np

from gridse.tables.schema import PHASE_ANGLES_DEGREE, Node

# That of EN 50160.
UNBALANCE_LIMIT = 0.02
_TURNS = np.exp(-1j * np.radians(list(PHASE_ANGLES_DEGREE.values())))


def unbalance(vm_pu: np.ndarray, va_degree: np.ndarray, nodes: Sequence[Node]) -> dict[str, np.ndarray]:
    """For each bus with all three phases, the factor in each snapshot."""
    column = {node: index for index, node in enumerate(nodes)}
    buses = [node.bus for node in nodes if node.phase == "a" and all(Node(node.bus, p) in column for p in "bc")]
    columns = np.array([column[Node(bus, phase)] for bus in buses for phase in "abc"], dtype=int).reshape(-1, 3)
    v_pu = vm_pu[:, columns] * np.exp(1j * np.radians(va_degree[:, columns]))
    return dict(zip(buses, (np.abs(v_pu @ _TURNS.conj()) / np.abs(v_pu @ _TURNS)).T, strict=True))
