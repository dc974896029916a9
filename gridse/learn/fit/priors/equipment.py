"""What is known of a feeder's equipment and meters, which says how likely an error is at each place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridse.learn.fit.likelihood import History
from gridse.linear.places import Places
from gridse.model.problem import Problem

# A source that no voltmeter shows is somewhere in its band.
UNREAD_SOURCE_STD_PU = 0.03
# Steadier loads than this would make any offset seem the twin's own.
MOST_MEAN_RATIO = 10.0
# Planners let no one capacitor move a voltage by much more than this, and no one customer by half of it.
LARGE_SHIFT_PU = 0.03


@dataclass(frozen=True)
class Equipment:
    """The twin that the fit starts from has every load that is known to be there, metered or not."""

    start: Problem
    history: History
    is_learned: bool
    """Whether any branch may be a transformer, and any bus may have something that no network names."""
    transformers: np.ndarray
    regulators: np.ndarray
    capacitor_mvar: np.ndarray
    """At each bus."""

    @cached_property
    def places(self) -> Places:
        """Of the twin."""
        return Places.of(self.start)

    @property
    def is_learned_mesh(self) -> bool:
        """Whether the graph is learned, and has loops."""
        return self.is_learned and len(self.start.tree.ties) > 0

    @cached_property
    def is_unread(self) -> np.ndarray:
        """For each known load, whether the history lacks its P, and its Q."""
        return self.history.counts[self.start.load_columns] == 0

    @property
    def lacks_q(self) -> np.ndarray:
        """For each known load, whether its meter reads P alone."""
        return self.is_unread[:, 1] & ~self.is_unread[:, 0]

    @cached_property
    def is_read(self) -> np.ndarray:
        """For each node, whether the history has its magnitude, and its angle."""
        return self.history.counts[self.start.voltage_columns] > 0

    @cached_property
    def is_fed(self) -> np.ndarray:
        """For each bus, whether it is any but a source."""
        return ~np.isin(np.arange(len(self.capacitor_mvar)), self.start.grid.sources)

    @cached_property
    def voltmeters_fed(self) -> np.ndarray:
        """How many each branch feeds, on any of its bundle's phases."""
        tree = self.start.tree
        counts = np.bincount(tree.first[self.start.node_points[self.is_read[:, 0]]], minlength=len(tree.parent) + 1)
        for point in np.unique(tree.first[tree.parent >= 0])[::-1]:
            counts[tree.first[tree.parent[point]]] += counts[point]
        return counts[tree.first[tree.branch_points]]

    @property
    def mean_ratio(self) -> float:
        """The loads' mean over what the factors move them by. A twin's mean error is so many times its changes."""
        mean_mva, varying_mva = map(np.linalg.norm, (self.start.loads.mean_mva, self.start.loads.loadings_mva))
        return min(float(mean_mva / (varying_mva + 1e-30)), MOST_MEAN_RATIO)

    @property
    def usual_mva(self) -> float:
        """The size of a load."""
        return float(np.median(self.start.loads.size_mva))

    @cached_property
    def strength_mva(self) -> np.ndarray:
        """At each bus, the power that would move its voltage by `LARGE_SHIFT_PU`. Few things there are larger."""
        tree = self.start.tree
        return LARGE_SHIFT_PU / (tree.along_paths(np.abs(tree.z_pu))[tree.bus_points].real + 1e-30)

    @property
    def total_mva(self) -> float:
        """That of all the loads on one phase."""
        return float(self.start.loads.size_mva.sum()) / len(set(self.start.grid.coupling.phases))
