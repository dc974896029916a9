"""Devices that answer their own voltage: smart inverters, and loads that draw less when it is low."""

from dataclasses import dataclass

import numpy as np

from gridse.network.arrays import Network
from gridse.simulation.batch_flow import solve_batch
from gridse.simulation.inverters import Plants

# Of the voltage, in P and in Q. Trials of conservation voltage reduction find about these for mixed feeders.
P_EXPONENT, Q_EXPONENT = 0.8, 3.0
# Of the whole load. It moves a voltage far less than the power flow's own tolerance does.
TOLERANCE, MOST_ROUNDS = 1e-10, 200


def at_voltage(load_mva: np.ndarray, vm_pu: np.ndarray) -> np.ndarray:
    """What a load draws that has this power at 1 pu."""
    return load_mva.real * vm_pu**P_EXPONENT + 1j * load_mva.imag * vm_pu**Q_EXPONENT


@dataclass(frozen=True)
class Devices:
    """All that draws or feeds power. Arrays have the shape (hours, nodes)."""

    steady_mva: np.ndarray
    """The consumption at 1 pu, without the plants."""
    dependent_mva: np.ndarray | None
    """The part of it that follows the voltage."""
    plants: Plants | None

    def drawn_mva(self, vm_pu: np.ndarray, hours: np.ndarray | slice = slice(None)) -> np.ndarray:
        """At these voltages."""
        s_mva = self.steady_mva[hours].copy()
        if self.dependent_mva is not None:
            s_mva += at_voltage(self.dependent_mva[hours], vm_pu) - self.dependent_mva[hours]
        if (plants := self.plants) is not None:
            s_mva[:, plants.nodes] -= plants.output_mva(vm_pu[:, plants.nodes], plants.sun[hours])
        return s_mva

    def settled_pu(self, network: Network, source_vm_pu: np.ndarray, raised_pu: np.ndarray) -> np.ndarray:
        """The voltages that cause themselves, or NaN. Other taps than the network's have `raised_pu` them."""
        s_mva, vm_pu = self.drawn_mva(np.ones(self.steady_mva.shape)), np.empty(self.steady_mva.shape)
        hours, share, last = np.arange(len(s_mva)), np.ones(len(s_mva)), np.full(len(s_mva), np.inf)
        tolerance_mva = TOLERANCE * np.abs(network.rated_mva).sum()
        for _ in range(MOST_ROUNDS):
            vm_pu[hours] = magnitudes_pu(network, s_mva[hours], source_vm_pu[hours]) + raised_pu[hours]
            change_mva = self.drawn_mva(vm_pu[hours], hours) - s_mva[hours]
            size = np.abs(change_mva).max(axis=1)
            # A steep curve overshoots, so an hour that does not settle takes shorter steps, as a real inverter does.
            share[hours] /= np.where(size > (1 - share[hours] / 2) * last[hours], 1.5, 1)
            s_mva[hours] += share[hours, None] * change_mva
            last[hours] = size
            if not len(hours := hours[size > tolerance_mva]):
                break
        vm_pu[hours] = np.nan
        return vm_pu


def magnitudes_pu(network: Network, s_mva: np.ndarray, source_vm_pu: np.ndarray) -> np.ndarray:
    """At each node."""
    return np.abs(solve_batch(network, s_mva, source_vm_pu)[:, network.node_points])
