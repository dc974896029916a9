"""Weighted least squares on a balanced network, by power-grid-model."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import power_grid_model as pgm

from gridse.evaluation.least_squares.pgm_solver import (
    IDEAL_SOURCE_VA,
    LEAST_STD_SHARE,
    MAX_ITERATIONS,
    WATTS_PER_MW,
    Solver,
)
from gridse.evaluation.scores import Voltages
from gridse.network.feeder import Feeder
from gridse.tables.schema import POWERS, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots


class LeastSquares(Solver):
    """A network in power-grid-model, with a sensor wherever gridse's tables can have a reading.

    It takes no current magnitudes, since it has no sensor for them. `pseudo` holds the mean and deviation [MVA] to
    assume for each node's consumption where it has no reading.
    """

    def __init__(
        self, feeder: Feeder, nodes: Sequence[Node], pseudo: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        super().__init__(feeder.net.f_hz, feeder.source_buses)
        self.feeder, self.network, self.nodes, self.pseudo = feeder, feeder.network, nodes, pseudo
        self.loaded = np.flatnonzero(self.network.injecting)
        self.grid = self._grid()

    def power_flow(self, s_mva: np.ndarray, source_vm_pu: np.ndarray, *, threads: int) -> Callable[[], Any]:
        """Its batch power flow on the same network, ready to be timed."""
        update = {
            kind: pgm.initialize_array("update", kind, (len(s_mva), len(self.grid[kind])))
            for kind in ("sym_load", "source")
        }
        for kind, array in update.items():
            array["id"] = self.grid[kind]["id"]
        watts, update["source"]["u_ref"] = WATTS_PER_MW * s_mva[:, self.loaded], source_vm_pu
        update["sym_load"]["p_specified"], update["sym_load"]["q_specified"] = watts.real, watts.imag
        model = pgm.PowerGridModel(self.grid, system_frequency=self.feeder.net.f_hz)
        return lambda: model.calculate_power_flow(
            calculation_method="iterative_current",
            update_data=update,
            threading=threads,
            max_iterations=MAX_ITERATIONS,
            output_component_types={"node": ["u_pu", "u_angle"]},
        )["node"]

    def _sensors(self, readings: Snapshots) -> dict[str, tuple[dict[str, Any], dict[str, np.ndarray]]]:
        return {
            "sym_voltage_sensor": self._voltage_sensors(readings),
            "sym_power_sensor": self._power_sensors(readings),
        }

    def _at_nodes(self, vm_pu: np.ndarray, va_rad: np.ndarray) -> Voltages:
        network = self.network
        point, reference = (
            dict(zip(network.nodes, network.node_points, strict=True)),
            network.node_points[network.sources[:1]],
        )
        return self._picked(vm_pu, va_rad - va_rad[:, reference], [point.get(node, -1) for node in self.nodes])

    def _grid(self) -> dict[str, np.ndarray]:
        network, branches = self.network, self.network.branches
        base_ohm = np.square(network.base_kv)
        z_ohm, y_siemens = (
            branches.z_pu * base_ohm[branches.to_points],
            branches.y_shunt_pu / base_ohm[branches.to_points],
        )
        shunts_pu = (network.y_pu - branches.admittance(len(base_ohm))).diagonal()
        grounded = np.flatnonzero(np.abs(shunts_pu) > 1e-12 * np.abs(network.y_pu.diagonal()))
        shunt_siemens = (shunts_pu / base_ohm)[grounded]
        return {
            "node": self._new("node", len(base_ohm), u_rated=1000 * network.base_kv),
            "generic_branch": self._new(
                "generic_branch",
                len(z_ohm),
                from_node=branches.from_points,
                to_node=branches.to_points,
                from_status=1,
                to_status=1,
                r1=z_ohm.real,
                x1=z_ohm.imag,
                g1=y_siemens.real,
                b1=y_siemens.imag,
                k=np.abs(branches.turns),
                theta=np.angle(branches.turns),
                sn=0,
            ),
            "shunt": self._new(
                "shunt",
                len(grounded),
                node=grounded,
                status=1,
                g1=shunt_siemens.real,
                b1=shunt_siemens.imag,
                g0=0,
                b0=0,
            ),
            "source": self._new(
                "source",
                len(network.sources),
                node=network.node_points[network.sources],
                status=1,
                u_ref=np.abs(network.source_v_pu),
                u_ref_angle=np.angle(network.source_v_pu),
                sk=IDEAL_SOURCE_VA,
            ),
            "sym_load": self._new(
                "sym_load",
                len(self.loaded),
                node=network.node_points[self.loaded],
                status=1,
                type=0,
                p_specified=0,
                q_specified=0,
            ),
        }

    def _voltage_sensors(self, readings: Snapshots) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        magnitudes = readings.select([Channel("vm_pu", node.bus) for node in self.network.nodes])
        used = ~np.isnan(magnitudes.values).all(axis=0)
        angles = Voltages.read(readings, self.network.nodes).va_degree[:, used]
        points = self.network.node_points[used]
        volts = 1000 * self.network.base_kv[points]
        values, stds = (
            magnitudes.values[:, used],
            np.maximum(magnitudes.stds[:, used], LEAST_STD_SHARE * Deviations().source_vm_pu),
        )
        # In an update NaN means "as before", so an absent reading needs an infinite deviation.
        varying = {
            "u_measured": np.nan_to_num(values, nan=1.0) * volts,
            "u_sigma": np.where(np.isnan(values), math.inf, stds * volts),
        }
        if not np.isnan(angles).all():
            varying["u_sigma"][np.isnan(angles) & ~np.isnan(angles).all(axis=0)] = math.inf
            varying["u_angle_measured"] = np.radians(
                np.where(np.isnan(angles).all(axis=0), np.nan, np.nan_to_num(angles))
            )
        return {"measured_object": points}, varying

    def _power_sensors(self, readings: Snapshots) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        network, terminal = self.network, pgm.MeasuredTerminalType
        flows = [c for c in readings.channels if c.quantity == "p_mw" and c.line in network.lines]
        places = [Channel("p_mw", network.nodes[index].bus) for index in self.loaded] + flows
        branch_ids = self.grid["generic_branch"]["id"][[network.lines.index(str(flow.line)) for flow in flows]]
        fixed = {
            "measured_object": np.concatenate([self.grid["sym_load"]["id"], branch_ids]),
            "measured_terminal_type": [terminal.load] * len(self.loaded)
            + [terminal.branch_from if flow.side == "from" else terminal.branch_to for flow in flows],
        }
        varying = {}
        for quantity, letter, part in zip(POWERS, "pq", (np.real, np.imag), strict=True):
            read = readings.select([place._replace(quantity=quantity) for place in places])
            mean, std = np.zeros(len(places)), np.full(len(places), math.inf)
            if self.pseudo is not None:
                mean[: len(self.loaded)], std[: len(self.loaded)] = (
                    part(self.pseudo[0][self.loaded]),
                    part(self.pseudo[1][self.loaded]),
                )
            least = LEAST_STD_SHARE * np.maximum(
                Deviations().power_share * np.abs(read.values), Deviations().power_floor_mw
            )
            absent = np.isnan(read.values)
            varying[f"{letter}_measured"] = WATTS_PER_MW * np.where(absent, mean, read.values)
            varying[f"{letter}_sigma"] = WATTS_PER_MW * np.where(absent, std, np.maximum(read.stds, least))
        # It wants the two deviations of a sensor both finite or both infinite.
        silent = np.isinf(varying["p_sigma"]) | np.isinf(varying["q_sigma"])
        varying["p_sigma"][silent] = varying["q_sigma"][silent] = math.inf
        return fixed, varying
