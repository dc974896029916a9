"""What the flow meters read beyond the customers' meters below them: the losses, and any load without a meter."""

from dataclasses import dataclass

import numpy as np

from gridse.model.problem import Problem
from gridse.tables.schema import Channel

# A load's size over its P, down to a power factor of 0.5.
ROOM_FACTOR = 2.0
# Enough for a gap's mean and its spread.
SNAPSHOTS = 1000


@dataclass(frozen=True)
class Balance:
    """Of each place whose flow of P is read, over all its phases."""

    channels: list[Channel]
    """One of each place's."""
    is_below: np.ndarray
    """Shape (places, the problem's loads)."""
    gaps_mw: np.ndarray
    """Shape (places, snapshots); NaN where the flow is not read."""
    unchecked_mw: np.ndarray
    """The sum of the metered loads that are below none of them."""

    @classmethod
    def of(cls, problem: Problem, z: np.ndarray) -> "Balance":
        """A customer's missing reading counts as its mean."""
        tree, meters, z = problem.tree, problem.meters, z[:: 1 + len(z) // SNAPSHOTS]
        places: dict[tuple, list[int]] = {}
        for meter, channel in enumerate(meters.channels):
            if channel.quantity == "p_mw":
                places.setdefault((channel._replace(phase=None), channel.phase is None), []).append(meter)
        firsts = [some[0] for some in places.values()]
        is_below = tree.first[:, None] == tree.first[tree.meter_points[firsts]]
        for point in np.flatnonzero(tree.parent >= 0):
            is_below[point] |= is_below[tree.parent[point]]
        is_below, columns = is_below[tree.load_points].T, problem.load_columns[:, 0]
        drawn_mw = np.where(np.isnan(z[:, columns]), problem.loads.mean_mva[:, 0], z[:, columns]).T
        drawn_mw[columns < 0] = 0
        read_mw = z[:, problem.meter_columns] * tree.meter_signs / meters.units
        flows_mw = np.reshape([read_mw[:, some].sum(axis=1) for some in places.values()], (len(places), len(z)))
        channels = [meters.channels[meter]._replace(phase=None) for meter in firsts]
        return cls(channels, is_below, flows_mw - is_below @ drawn_mw, ~is_below.any(axis=0) @ drawn_mw)

    @property
    def room_mva(self) -> float:
        """The largest load without a meter that the readings leave room for."""
        gaps_mw = np.ma.masked_invalid(np.vstack([self.gaps_mw, self.unchecked_mw]))
        return ROOM_FACTOR * float(np.sqrt(np.square(gaps_mw).mean(axis=1).max()))
