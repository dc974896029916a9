"""The estimator of a network that has no history."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimation.checks import sample_of
from gridse.estimator import Estimator
from gridse.learn.network_alone import judged_by, network_model
from gridse.model.problem import WEAK_SOURCE_PU
from gridse.network.arrays import Network
from gridse.network.phase_network import PhaseNetwork
from gridse.tables.schema import POWERS, Channel, Deviations
from gridse.tables.snapshots import Snapshots

# A current's phasor gives a power at the estimated voltage. Each round leaves about a tenth of that one's error.
PHASOR_ROUNDS = 4


class NetworkEstimator(Estimator):
    """Each table gets a twin of its own, which has that table's flow meters, and trusts the lines as far as it may."""

    def __init__(self, network: Network | PhaseNetwork, device: Any = "auto") -> None:
        voltmeter = network.nodes[0].channel("vm_pu")
        super().__init__(network_model(network, [voltmeter]), device)
        self.network, self._models = network, dict[tuple[Channel, ...], Any]()

    def for_channels(self, channels: tuple[Channel, ...]) -> Estimator:
        """Its names are then spelt as the table spells them."""
        if self._is_suited:
            return self
        if channels not in self._models:
            if isinstance(self.network, Network) and any(channel.phase for channel in channels):
                raise InputError(
                    "the readings are by phase, but the network is a balanced one; give an OpenDSS circuit"
                )
            powers = [c._replace(quantity=name) for c in channels if c.quantity == "ia_degree" for name in POWERS]
            self._models = {channels: network_model(self.network, [*channels, *powers])}
        return self._with(self._models[channels])

    def suited_to(
        self, readings: Snapshots, deviations: Deviations | None = None, step: pd.Timedelta | None = None
    ) -> Estimator:
        """For one table, and for every part of it."""
        if self._is_suited:
            return self
        exact = self.for_channels(readings.channels)
        return self._with(judged_by(self.network, exact.learned, exact.prepared(sample_of(readings), deviations)))

    def prepared(self, readings: Snapshots, deviations: Deviations | None = None) -> Snapshots:
        """Where a current has an angle and no powers are read, it stands in for them."""
        if not self._is_suited:
            return self.suited_to(readings, deviations).prepared(readings, deviations)
        known = super().prepared(readings, deviations)
        angles = readings.of_quantities(("ia_degree",)).with_default_stds(deviations or Deviations(), ())
        return self._with_phasors(known, angles) if angles.channels else known

    def with_usual_spread(self) -> Estimator:
        """The estimate leaves the source, and loads that are all read, almost free. The network's own loads do not."""
        problem, loads = self.twin.problem, network_model(self.network, self.channels).model.problem.loads
        problem = replace(problem, loads=loads, source_variance=np.full(len(problem.source_pu), WEAK_SOURCE_PU**2))
        return self.allowing_for(self.learned.faults, replace(self.twin, problem=problem))

    def caveats(self, readings: Snapshots, deviations: Deviations | None = None) -> list[str]:
        """How far the lines were trusted, and which buses the readings leave to the prior."""
        notes, lines = self.suited_to(readings, deviations).notes, []
        if spread := notes.get("spread"):
            lines.append(
                f"The readings show the lines to be off by some {spread:.0%}; training on a history corrects them."
            )
        if held := notes.get("unobservable"):
            lines.append(
                f"The readings leave bus {listing(held)} unobservable, so only the network's own loads hold it."
            )
        return lines

    def _with(self, learned: Any) -> "NetworkEstimator":
        other = object.__new__(NetworkEstimator)
        Estimator.__init__(other, learned, self._device)
        other.network, other._is_suited = self.network, True
        return other

    def _with_phasors(self, known: Snapshots, angles: Snapshots) -> Snapshots:
        problem, z, std = self.twin.problem, known.values.copy(), known.stds.copy()
        meters = dict(
            zip(problem.meters.channels, zip(problem.meters.buses, problem.meters.units, strict=True), strict=True)
        )
        ends = [
            (n, c._replace(quantity="i_ka"))
            for n, c in enumerate(angles.channels)
            if c._replace(quantity="i_ka") in meters
        ]
        v_pu = np.exp(1j * self.twin.frame_rad) * np.ones((len(z), 1))
        for _ in range(PHASOR_ROUNDS):
            for number, current in ends:
                p, q, i = problem.columns([current._replace(quantity=name) for name in (*POWERS, "i_ka")])
                (bus, ka_per_pu), angle_rad = meters[current], np.radians(angles.values[:, number])
                rows = np.isnan(known.values[:, [p, q]]).all(axis=1) & ~np.isnan(angle_rad) & (bus < len(self.nodes))
                per_ka = v_pu[:, min(bus, len(self.nodes) - 1)] * np.exp(-1j * angle_rad) / ka_per_pu
                s_mva = per_ka * known.values[:, i]
                along, across = per_ka * known.stds[:, i], 1j * s_mva * np.radians(angles.stds[:, number])
                for column, part in ((p, np.real), (q, np.imag)):
                    z[rows, column], std[rows, column] = part(s_mva)[rows], np.hypot(part(along), part(across))[rows]
                z[rows, i] = np.nan
            found = self.twin.estimate(z, std, "refined")
            v_pu = found.vm_pu * np.exp(1j * np.radians(found.va_degree))
        return replace(known, values=z, stds=std)
