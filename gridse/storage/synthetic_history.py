"""A history made up by a format 1 model, for a sparse twin to learn from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridse.model.inverse import Inverse
from gridse.model.layout import Layout
from gridse.model.trust import Trust
from gridse.storage import format1
from gridse.storage.schema import Arrays
from gridse.tables.schema import Deviations

# A year of default meters leaves a twin at least this wrong. A finer one gets finer readings, down to this share.
USUAL_ERROR_PU, FINEST_SHARE = 2e-5, 1e-3


@dataclass(frozen=True)
class SyntheticHistory:
    """Exact inputs and outputs, as the old model believed that the feeder behaves."""

    layout: Layout
    """The model's, with a channel for every input: it knew its network's unmetered loads as well as the others."""
    x: np.ndarray
    drive: np.ndarray
    outputs: np.ndarray
    is_known: np.ndarray
    """Which outputs the old model had evidence of."""
    arrays: Arrays

    @classmethod
    def of(
        cls,
        layout: Layout,
        arrays: Arrays,
        trust: Trust,
        dipdnn: Inverse,
        *,
        knows_angles: bool,
        count: int,
        rng: np.random.Generator,
    ) -> "SyntheticHistory":
        """The twin, moved by the trusted part of the DipDNN and by what was left unexplained: taps and hidden loads."""
        source_buses = np.array([layout.nodes[source].bus for source in layout.sources])
        draws, nodes = format1.solved_draws(arrays, source_buses, count, rng), len(layout.nodes)
        factors, outputs = format1.unexplained_factors(arrays), draws.outputs.copy()
        gap = dipdnn(draws.x) - outputs[:, : 2 * nodes]
        outputs[:, : 2 * nodes] += trust.part_of(gap)
        outputs += rng.standard_normal((len(outputs), len(factors))) @ factors
        # Angles that were never read were guessed, and a feeder's own laws guess them better.
        is_known = ~format1.is_blind(arrays)
        is_known[nodes : 2 * nodes] &= knows_angles
        layout = replace(layout, channels=tuple(dict.fromkeys([*layout.channels, *layout.inputs])))
        return cls(layout, draws.x, draws.drive, outputs, is_known, arrays)

    @property
    def voltages(self) -> np.ndarray:
        """The magnitudes, then the angles from the old model's frames."""
        return self.outputs[:, : 2 * len(self.layout.nodes)]

    @cached_property
    def impedance_variance(self) -> np.ndarray:
        """How wrong the old model took its own impedances to make each voltage, on average over the draws."""
        mean = self.drive.mean(axis=0)
        variance = format1.impedance_covariance(self.arrays, mean, self.drive[:0])[:, 0, 0]
        return (variance + format1.added_variance(self.arrays, self.drive - mean))[: self.voltages.shape[1]]

    @property
    def fineness(self) -> float:
        """The real meters' noise over the default, as far as the old twin's error shows it."""
        error_pu = np.sqrt(np.median(self.impedance_variance[: len(self.layout.nodes)]))
        return float(np.clip(error_pu / USUAL_ERROR_PU, FINEST_SHARE, 1))

    def readings(self, noise_share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Values by channel, and their deviations: a share of the real meters', and the old model's steady error."""
        layout, nodes = self.layout, len(self.layout.nodes)
        outputs, units = np.where(self.is_known, self.outputs, np.nan), layout.output_units
        outputs[:, nodes : 2 * nodes] += self.arrays["twin.frame_rad"]
        # The last column takes the outputs that have no channel.
        z, variance = np.full((len(outputs), len(layout.channels) + 1), np.nan), np.zeros(len(layout.channels) + 1)
        z[:, layout.output_columns] = outputs / units
        z[:, layout.input_columns] = np.where(self.arrays["prior.is_read"], self.x, np.nan)
        variance[layout.output_columns] = format1.steady_variance(self.arrays) / units**2
        usual, sources = Deviations(), layout.source_buses
        shares, floors = np.array([usual.share_and_floor(c, at_source=c.bus in sources) for c in layout.channels]).T
        z, share = z[:, :-1], noise_share * self.fineness
        std = np.hypot(share * np.fmax(shares * np.abs(z), floors), np.sqrt(variance[:-1]))
        return z + std * rng.standard_normal(std.shape), std
