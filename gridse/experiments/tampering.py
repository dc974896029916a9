"""Changes to simulated readings, for testing the bad-data detector."""

from dataclasses import dataclass

import numpy as np
import torch

from gridse.invertible import DipDNN, Recipe, seeded, train
from gridse.model.layout import Layout
from gridse.simulation.batch_flow import solve_batch
from gridse.simulation.powerflow import Flows
from gridse.simulation.simulate import Simulation, balanced
from gridse.simulation.truth import exact_channels
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots

CHANGED_SHARE = 0.3


def consistent_shift(
    hours: Simulation, channels: tuple[Channel, ...], size: float, rng: np.random.Generator
) -> np.ndarray:
    """What the meters would read more, if some customers in each snapshot drew `size` times their power more."""
    feeder = balanced(hours.feeder, "Tampering")
    network, exact = feeder.network, hours.exact
    p_mw, q_mvar = (
        exact.select([Channel(name, n.bus, phase=n.phase) for n in network.nodes]).values for name in POWERS
    )
    s_mva = (p_mw + 1j * q_mvar) * network.injecting * (1 + size * (rng.random(p_mw.shape) < CHANGED_SHARE))
    source_pu = exact.select([Channel("vm_pu", bus) for bus in feeder.source_buses]).values
    shifted = exact_channels(
        network, Flows(solve_batch(network, s_mva, source_pu), s_mva), feeder.head, exact.timestamps
    )
    return shifted.select(channels).values - exact.select(channels).values


def random_shift(consistent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Changes of the same sizes, with random signs."""
    return consistent * rng.choice([-1, 1], consistent.shape)


@dataclass(frozen=True)
class Proxy:
    """A DipDNN from the injections to the redundant readings, learned from recorded readings alone."""

    network: DipDNN
    inputs: list[int]
    others: list[int]
    scale: np.ndarray

    @classmethod
    def learn(cls, recorded: Snapshots, layout: Layout, steps: int, seed: int) -> "Proxy":
        """Each reading counts in units of its usual deviation."""
        inputs = [recorded.channels.index(channel) for channel in layout.inputs]
        others, scale = [i for i in range(len(recorded.channels)) if i not in inputs], np.median(recorded.stds, axis=0)
        with seeded(seed):
            network, values = DipDNN(max(len(inputs), len(others)), blocks=1), recorded.values / scale
        train(
            network,
            values[:, others],
            values[:, inputs],
            Recipe(steps, 3e-3, forward_weight=0, seed=seed, own_units=True),
        )
        return cls(network, inputs, others, scale)

    @torch.no_grad()
    def shift(self, values: np.ndarray, consistent: np.ndarray) -> np.ndarray:
        """The same change of the injections, with the change of the other readings that the proxy expects."""
        before, after = (
            self.network.inverse(torch.tensor((some / self.scale)[:, self.inputs]))
            for some in (values, values + consistent)
        )
        shift = consistent.copy()
        shift[:, self.others] = (after - before)[:, : len(self.others)].numpy() * self.scale[self.others]
        return shift
