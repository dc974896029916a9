"""What a tree leaves unexplained of a history's voltages."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import Voltmeters
from gridse.threads import in_threads

# Snapshots at a time: long enough rows for numpy, and some hundred megabytes on ten thousand nodes.
BATCH = 1200


@dataclass(frozen=True)
class Misses:
    """The drops that some voltmeters read, less a tree's."""

    phase: int
    is_angle: bool
    meters: Voltmeters
    series: np.ndarray
    """About the mean, shape (meters, snapshots)."""
    mean: np.ndarray


@dataclass(frozen=True)
class Errors:
    """A history as seen from one tree. They serve for any tree with about the same losses and voltages."""

    history: History
    tree: Tree
    loads: np.ndarray
    """P and then Q, each over |V|^2 and about its mean; shape (2 loads, snapshots)."""
    load_mean: np.ndarray
    kinds: list[Misses]
    """For each phase and quantity that has voltmeters."""

    @classmethod
    def of(cls, history: History, tree: Tree) -> "Errors":
        """By the tree's power flow in every snapshot."""
        snapshots = history.s_mva.shape[1]
        conductors = history.wiring.conductors(tree)
        read = [
            (phase, bool(is_angle), meters)
            for phase, both in enumerate(history.voltmeters)
            for is_angle, meters in enumerate(both)
            if len(meters.columns)
        ]
        loads = np.empty((2 * len(history.loads), snapshots), dtype=np.float32)
        misses = [np.empty(meters.values.shape, dtype=np.float32) for _, _, meters in read]

        def fill(batch: slice) -> None:
            admittance, drop = history.power_flow(conductors, batch)
            loads[: len(history.loads), batch] = admittance.real[history.loads]
            loads[len(history.loads) :, batch] = -admittance.imag[history.loads]
            for (_, is_angle, meters), series in zip(read, misses, strict=True):
                series[:, batch] = -meters.values[:, batch] - (drop.imag if is_angle else drop.real)[meters.columns]

        list(in_threads(fill, [slice(start, start + BATCH) for start in range(0, snapshots, BATCH)]))
        kinds = [Misses(*kind, series, _centre(series)) for kind, series in zip(read, misses, strict=True)]
        return cls(history, tree, loads, _centre(loads), kinds)

    @property
    def magnitudes(self) -> list[Misses]:
        """Of each phase that has voltmeters."""
        return [kind for kind in self.kinds if not kind.is_angle]

    def without_factors(self) -> "Errors":
        """Without all that follows the loads' common factors.

        Those are so strong that a slight fault, as in a service's impedance or in the losses, outweighs a wrong tree.
        """
        rest = self.history.load_span.without_factors
        return replace(self, loads=rest(self.loads), kinds=[replace(k, series=rest(k.series)) for k in self.kinds])


def _centre(series: np.ndarray) -> np.ndarray:
    """Take each row's mean off it, and return the means."""
    mean = series.mean(axis=1, dtype=float)
    series -= mean[:, None].astype(series.dtype)
    return mean
