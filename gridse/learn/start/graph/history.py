"""A feeder's readings, and the power flow of a tree under its loads."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridse.learn.start.graph.load_span import LoadSpan
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import Voltmeters
from gridse.learn.start.graph.wiring import Wiring, power_flow


@dataclass(frozen=True)
class History:
    """The readings, and what is so far believed of the sources and of the coupling.

    Single precision is enough for the series, and halves both their memory and the time.
    """

    wiring: Wiring
    voltmeters: list[tuple[Voltmeters, Voltmeters]]
    """For each phase, those of ln|V| and of angles."""
    s_mva: np.ndarray
    """Shape (meters, snapshots)."""
    loads: np.ndarray
    """The meters, other than the sources', that take or give power."""
    load_span: LoadSpan
    source_vm_pu: np.ndarray
    """Shape (sources, phases, snapshots)."""
    supply: np.ndarray
    """Which source feeds each node."""

    @classmethod
    def of(
        cls, wiring: Wiring, voltmeters: list[tuple[Voltmeters, Voltmeters]], s_mva: np.ndarray, sources: np.ndarray
    ) -> "History":
        """With the first source feeding every load, and sources without a voltmeter at 1 pu."""
        read = {meter: row for each, _ in voltmeters for meter, row in zip(each.columns, each.values, strict=True)}
        unread = np.zeros(len(s_mva))
        source_vm_pu = np.exp([[read.get(meter, unread) for meter in meters] for meters in wiring.meters[sources]])
        supply = np.zeros(len(wiring.meters), dtype=int)
        supply[sources] = np.arange(len(sources))
        loads = np.flatnonzero(s_mva.any(axis=0) & ~np.isin(wiring.nodes, sources))
        s_mva = np.ascontiguousarray(s_mva.T, dtype=np.complex64)
        return cls(wiring, voltmeters, s_mva, loads, LoadSpan.of(s_mva[loads]), source_vm_pu, supply)

    @property
    def is_read(self) -> np.ndarray:
        """Whether each node reads a magnitude."""
        meters = np.concatenate([magnitudes.columns for magnitudes, _ in self.voltmeters])
        return np.isin(np.arange(len(self.supply)), self.wiring.nodes[meters])

    def power_flow(self, conductors: tuple[Tree, sparse.csr_array], batch: slice) -> tuple[np.ndarray, np.ndarray]:
        """The loads' admittances and the drops in some snapshots."""
        source_vm_pu = self.source_vm_pu[..., batch].astype(np.float32)
        at_meters_pu = source_vm_pu[self.supply[self.wiring.nodes], self.wiring.phases]
        return power_flow(*conductors, self.s_mva[:, batch], at_meters_pu)
