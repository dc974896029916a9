"""Step regulators that hold a voltage down the line, with a dead band, hour by hour."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.network.arrays import Network
from gridse.network.feeder import Feeder
from gridse.progress import track
from gridse.simulation.batch_flow import load_currents, real_blocks

CONTROL_COLUMNS = ["set_v", "band_v", "pt_ratio", "ct_primary_a", "r_v", "x_v"]
MOST_MOVES_PER_HOUR = 100


@dataclass(frozen=True)
class Regulators:
    """The transformers of a feeder that have control settings and a tap on their far side, upstream ones first."""

    feeder: Feeder
    table: pd.DataFrame

    @classmethod
    def of(cls, feeder: Feeder) -> "Regulators":
        """Find them."""
        table = feeder.net.trafo.loc[feeder.transformer_index].assign(branch=feeder.network.transformers)
        if (
            not set(CONTROL_COLUMNS) <= set(table)
            or (table := table.dropna(subset=CONTROL_COLUMNS).query("tap_side == 'lv'")).empty
        ):
            raise InputError(
                "--regulators active needs transformers with tap_side 'lv' and the columns "
                f"{', '.join(CONTROL_COLUMNS)}, "
                f"as ieee123 has; {feeder.name} has none"
            )
        return cls(feeder, table)

    def network(self, taps: np.ndarray) -> Network:
        """The network at these taps."""
        table, network = self.table, self.feeder.network
        now, before = (
            1 + table.tap_step_percent.to_numpy() / 100 * (t - table.tap_neutral.to_numpy())
            for t in (taps, table.tap_pos.to_numpy())
        )
        change = np.ones(len(network.branches.z_pu))
        change[table.branch] = now / before
        old = network.branches
        return network.with_branches(
            replace(old, turns=old.turns / change, z_pu=old.z_pu * change**2, y_shunt_pu=old.y_shunt_pu / change**2)
        )

    def taps(self, s_mva: np.ndarray, source_v_pu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each hour leaves them, and the magnitudes at the nodes with power. The first out of its band steps."""
        table, base = self.table, self.feeder.network
        loaded = np.flatnonzero(s_mva.any(axis=0))
        points, far = base.node_points[loaded], base.branches.to_points[table.branch]
        relay_volts = 1000 * base.base_kv[far] / math.sqrt(3) / table.pt_ratio.to_numpy()
        amperes = 1000 / (math.sqrt(3) * base.base_kv[far])
        compensation = ((table.r_v + 1j * table.x_v) / table.ct_primary_a).to_numpy() * amperes
        set_v, band_v, lowest, highest = table[["set_v", "band_v", "tap_min", "tap_max"]].to_numpy(float).T

        @cache
        def circuit(taps: tuple[float, ...]) -> tuple[np.ndarray, ...]:
            network = self.network(np.array(taps))
            w, z = network.responses(points)
            relay = compensation[:, None] * network.branches.currents("to", len(w))[table.branch.to_numpy()].toarray()
            relay[np.arange(len(far)), far] += relay_volts
            return w[points].T, real_blocks(z[points]), relay @ w, relay @ z

        now, result = table.tap_pos.round().to_numpy(float), np.empty((len(s_mva), len(table)))
        vm_pu = np.full(s_mva.shape, np.nan)
        for hour in track(range(len(s_mva)), "Moving the regulators"):
            for _ in range(MOST_MOVES_PER_HOUR):
                w, z, relay_w, relay_z = circuit(tuple(now))
                i_pu = load_currents(source_v_pu[[hour]] @ w, s_mva[[hour]][:, loaded], z, tolerance_pu=1e-6)[0]
                excess_v = np.abs(relay_w @ source_v_pu[hour] - relay_z @ i_pu) - set_v
                wanted = np.clip(now - np.sign(excess_v) * (np.abs(excess_v) > band_v / 2), lowest, highest)
                moving = np.flatnonzero(np.abs(wanted - now) > 0)
                if not len(moving):
                    break
                now[moving[0]] = wanted[moving[0]]
            result[hour] = now
            drop_pu = z @ np.append(i_pu.real, i_pu.imag)
            vm_pu[hour, loaded] = np.abs(source_v_pu[hour] @ w - drop_pu[: len(loaded)] - 1j * drop_pu[len(loaded) :])
        return result, vm_pu
