"""PV plants without a meter, whose smart inverters answer their own voltage."""

from dataclasses import dataclass

import numpy as np

from gridse.errors import InputError
from gridse.network.arrays import Network

# IEEE 1547-2018's default curves for Category B: voltages [pu], and shares of the inverter's rating.
VOLT_VAR = (0.92, 0.98, 1.02, 1.08), (0.44, 0.0, 0.0, -0.44)
VOLT_WATT = (1.06, 1.10), (1.0, 0.2)
# A few community plants, which together have this share of the feeder's rated load.
PLANTS, CAPACITY_SHARE = 4, 0.4


@dataclass(frozen=True)
class Plants:
    """Their nodes, the rating of each inverter, and the sun by hour and plant as a share of that rating."""

    nodes: np.ndarray
    rated_mva: float
    sun: np.ndarray

    @staticmethod
    def sites(network: Network, rng: np.random.Generator) -> np.ndarray:
        """In the weaker half of the feeder, where the curves matter, and at buses without a customer if it has any."""
        # A generator at a closed switch would change the order of pandapower's results.
        fed = np.setdiff1d(np.flatnonzero(np.bincount(network.node_points)[network.node_points] == 1), network.sources)
        if not len(fed):
            raise InputError("--smart-inverters needs a bus that is neither a source nor at a closed switch")
        fed = rng.permutation(fed[~network.injecting[fed]] if not network.injecting[fed].all() else fed)
        # A sample, since each bus's own impedance takes a solve.
        points = network.node_points[fed := fed[: 16 * PLANTS]]
        own_pu = np.abs(network.responses(points)[1][points, np.arange(len(points))])
        weak = fed[own_pu >= np.median(own_pu)]
        return weak[: max(1, min(PLANTS, len(weak) // 2))]

    def output_mva(self, vm_pu: np.ndarray, sun: np.ndarray) -> np.ndarray:
        """Reactive power comes first, and is given by night too."""
        q = np.interp(vm_pu, *VOLT_VAR)
        return self.rated_mva * (np.minimum(sun, np.minimum(np.interp(vm_pu, *VOLT_WATT), np.sqrt(1 - q**2))) + 1j * q)
