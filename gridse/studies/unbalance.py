"""The voltage unbalance factor: the negative sequence over the positive."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridse.studies.period import Part, Peaks
from gridse.studies.time_rules import Means
from gridse.tables.schema import PHASE_ANGLES_DEGREE, Node

# EN 50160 lets this share of a week's ten-minute means lie above this limit.
UNBALANCE_LIMIT, UNBALANCE_ALLOWED_PERCENT = 0.02, 5.0
_TURNS = np.exp(-1j * np.radians(list(PHASE_ANGLES_DEGREE.values())))


def unbalance(vm_pu: np.ndarray, va_degree: np.ndarray, nodes: Sequence[Node]) -> dict[str, np.ndarray]:
    """For each bus with all three phases, the factor in each snapshot."""
    column = {node: index for index, node in enumerate(nodes)}
    buses = [node.bus for node in nodes if node.phase == "a" and all(Node(node.bus, p) in column for p in "bc")]
    columns = np.array([column[Node(bus, phase)] for bus in buses for phase in "abc"], dtype=int).reshape(-1, 3)
    v_pu = vm_pu[:, columns] * np.exp(1j * np.radians(va_degree[:, columns]))
    return dict(zip(buses, (np.abs(v_pu @ _TURNS.conj()) / np.abs(v_pu @ _TURNS)).T, strict=True))


class Unbalance:
    """The unbalance of each three-phase bus over a period, gathered from the period's parts in time order."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        no_snapshots = np.empty((0, len(nodes)))
        self._nodes, self._buses = nodes, list(unbalance(no_snapshots, no_snapshots, nodes))
        self._peaks, self._means = Peaks(np.full(len(self._buses), UNBALANCE_LIMIT)), Means([(0, UNBALANCE_LIMIT)])

    def add(self, times: pd.DatetimeIndex, part: Part) -> None:
        """Take in the next snapshots."""
        by_bus = unbalance(part.estimate.vm_pu, part.estimate.va_degree, self._nodes)
        factors = np.reshape(list(by_bus.values()), (len(by_bus), len(times))).T
        self._peaks.add(factors, 0 * factors, part)
        self._means.add(times, np.where(part.is_sound[:, None], factors, np.nan))

    def table(self, times: pd.DatetimeIndex, hours: float) -> pd.DataFrame:
        """The most unbalanced bus comes first. A snapshot stands for so many `hours`."""
        table = pd.DataFrame({"bus": self._buses, "peak_percent": 100 * self._peaks.peak}).assign(
            time=times[self._peaks.row],
            hours=hours * self._peaks.counts[0],
            week_percent=self._means.worst_week_percent()[0],
        )
        return table.sort_values("peak_percent", ascending=False, kind="stable", ignore_index=True)
