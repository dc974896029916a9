"""The voltage unbalance factor: the negative sequence over the positive."""

from collections.abc import Sequence

import numpy as np

from gridse.evaluation.scores import Voltages
from gridse.tables.schema import PHASE_ANGLES_DEGREE, Node

_TURNS = np.exp(-1j * np.radians(list(PHASE_ANGLES_DEGREE.values())))


def unbalance(voltages: Voltages, nodes: Sequence[Node]) -> dict[str, np.ndarray]:
    """For each bus with all three phases, the factor in each snapshot."""
    column, factors = {node: index for index, node in enumerate(nodes)}, {}
    for bus in dict.fromkeys(node.bus for node in nodes):
        if len(columns := [column[Node(bus, p)] for p in PHASE_ANGLES_DEGREE if Node(bus, p) in column]) == len(_TURNS):
            v_pu = voltages.vm_pu[:, columns] * np.exp(1j * np.radians(voltages.va_degree[:, columns]))
            factors[bus] = np.abs(v_pu @ _TURNS.conj()) / np.abs(v_pu @ _TURNS)
    return factors
