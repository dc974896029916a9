"""PV plants without a meter, whose smart inverters answer their own voltage."""

from dataclasses import dataclass

import numpy as np

from gridse.errors import InputError
from gridse.network.arrays import Network
from gridse.simulation.batch_flow import solve_batch

# IEEE 1547-2018's default curves for Category B: voltages [pu], and shares of the inverter's rating.
VOLT_VAR = (0.92, 0.98, 1.02, 1.08), (0.44, 0.0, 0.0, -0.44)
VOLT_WATT = (1.06, 1.10), (1.0, 0.2)
# A few community plants, which together have this share of the feeder's rated load.
PLANTS, CAPACITY_SHARE = 4, 0.4
# Of a rating. It moves a voltage far less than the power flow's own tolerance does.
TOLERANCE, MOST_ROUNDS = 1e-9, 200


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

    def settled_mva(self, network: Network, s_mva: np.ndarray, source_vm_pu: np.ndarray) -> np.ndarray:
        """The outputs that agree with the voltages they cause, by hour and plant. NaN where there are none."""
        output_mva, hours = self.rated_mva * self.sun + 0j, np.arange(len(s_mva))
        share, last = np.ones(len(s_mva)), np.full(len(s_mva), np.inf)
        for _ in range(MOST_ROUNDS):
            net_mva = s_mva[hours]
            net_mva[:, self.nodes] -= output_mva[hours]
            vm_pu = np.abs(solve_batch(network, net_mva, source_vm_pu[hours])[:, network.node_points[self.nodes]])
            change_mva = self.output_mva(vm_pu, self.sun[hours]) - output_mva[hours]
            size = np.abs(change_mva).max(axis=1)
            # A steep curve overshoots, so an hour that does not settle takes shorter steps, as a real inverter does.
            share[hours] /= np.where(size > (1 - share[hours] / 2) * last[hours], 1.5, 1)
            output_mva[hours] += share[hours, None] * change_mva
            last[hours] = size
            if not len(hours := hours[size > TOLERANCE * self.rated_mva]):
                break
        output_mva[hours] = np.nan
        return output_mva
