"""power-grid-model's asymmetric least squares, on the circuits that it can represent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import power_grid_model as pgm

from gridse.evaluation.least_squares.pgm_solver import IDEAL_SOURCE_VA, LEAST_STD_SHARE, WATTS_PER_MW, Solver
from gridse.evaluation.scores import Voltages
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.engine import phasors
from gridse.tables.schema import PHASE_ANGLES_DEGREE, PHASES, POWERS, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots

ORDER = [(row, column) for row in range(3) for column in range(row + 1)]


def can_represent(circuit: Circuit) -> bool:
    """Its buses and meters all have three phases, and we give it only lines."""
    is_plain = all(part.kind in ("vsource", "load", "line") and not part.opened for part in circuit.elements)
    in_order = all([c.number for c in row] == [1, 2, 3] for line in circuit.parts("line") for row in line.conductors)
    is_metered = len(circuit.customers) == 3 * len({node.bus for node in circuit.customers})
    return is_plain and in_order and is_metered and len(circuit.source_buses) == 1


class PhaseLeastSquares(Solver):
    """The circuit in power-grid-model. Like gridse, it knows the source's angles."""

    # It converges slowly on magnitudes by phase: a tighter tolerance fails often, and a looser one doubles its error.
    is_symmetric, tolerance_pu = False, 1e-5

    def __init__(self, circuit: Circuit, nodes: Sequence[Node]) -> None:
        super().__init__(circuit.description.frequency_hz, circuit.source_buses)
        self.circuit, self.nodes = circuit, nodes
        self.buses = {bus: index for index, bus in enumerate(dict.fromkeys(node.bus for node in circuit.nodes))}
        self.loaded, self.lines = list(dict.fromkeys(node.bus for node in circuit.customers)), circuit.parts("line")
        self.volts = 1000 * circuit.wiring.base_kv[circuit.nodes[0]]
        self.grid = {
            "node": self._new("node", len(self.buses), u_rated=math.sqrt(3) * self.volts),
            "asym_line": self._lines(),
            "source": self._new(
                "source", 1, node=self.buses[self.source_buses[0]], status=1, u_ref=1, sk=IDEAL_SOURCE_VA
            ),
            "asym_load": self._new(
                "asym_load",
                len(self.loaded),
                node=[self.buses[bus] for bus in self.loaded],
                status=1,
                type=0,
                p_specified=0,
                q_specified=0,
            ),
        }

    def _lines(self) -> np.ndarray:
        engine, admittances = self.circuit.engine, []
        for line in self.lines:
            engine.Circuit.SetActiveElement(f"line.{line.name}")
            admittances.append(phasors(engine.CktElement.YPrim()).reshape(6, 6))
        own, across = np.array(admittances)[:, :3, :3], np.array(admittances)[:, :3, 3:]
        z_ohm, farads = np.linalg.inv(-across), (own + across).imag / (math.pi * self.frequency_hz)
        entries = {
            f"{letter}_{PHASES[row]}{PHASES[column]}": values[:, row, column]
            for letter, values in (("r", z_ohm.real), ("x", z_ohm.imag), ("c", farads))
            for row, column in ORDER
        }
        ends = np.array([[self.buses[bus] for bus in line.buses] for line in self.lines]).T
        return self._new(
            "asym_line", len(self.lines), from_node=ends[0], to_node=ends[1], from_status=1, to_status=1, **entries
        )

    def _sensors(self, readings: Snapshots) -> dict[str, tuple[dict[str, Any], dict[str, np.ndarray]]]:
        """A sensor that lacks a phase is silent in that snapshot."""

        def read(quantity: str, places: list[Channel]) -> tuple[np.ndarray, np.ndarray]:
            some = readings.select(
                [place._replace(quantity=quantity, phase=phase) for place in places for phase in PHASES]
            )
            return some.values.reshape(len(some), -1, 3), some.stds.reshape(len(some), -1, 3)

        everywhere = [Channel("vm_pu", bus) for bus in self.buses]
        (vm_pu, std_pu), va_degree = read("vm_pu", everywhere), read("va_degree", everywhere)[0]
        va_degree[:, self.buses[self.source_buses[0]]] = list(PHASE_ANGLES_DEGREE.values())
        used, std_pu = (
            ~np.isnan(vm_pu).all(axis=(0, 2)),
            np.maximum(std_pu, LEAST_STD_SHARE * Deviations().source_vm_pu),
        )
        voltages = {
            "u_measured": self.volts * np.nan_to_num(vm_pu[:, used], nan=1.0),
            "u_sigma": np.where(np.isnan(vm_pu).any(axis=2), math.inf, self.volts * std_pu.mean(axis=2))[:, used],
            "u_angle_measured": np.radians(va_degree[:, used]),
        }

        terminal, ids = (
            pgm.MeasuredTerminalType,
            dict(zip((line.name for line in self.lines), self.grid["asym_line"]["id"], strict=True)),
        )
        places = [Channel("p_mw", bus) for bus in self.loaded] + [
            Channel("p_mw", line=n, side=s) for n, s in self.circuit.head
        ]
        sides = [terminal.branch_from if side == "from" else terminal.branch_to for _, side in self.circuit.head]
        metered = {
            "measured_object": [*self.grid["asym_load"]["id"], *(ids[name] for name, _ in self.circuit.head)],
            "measured_terminal_type": [terminal.load] * len(self.loaded) + sides,
        }
        parts, powers = [read(quantity, places) for quantity in POWERS], {}
        is_silent = np.isnan(parts[0][0] + parts[1][0]).any(axis=2, keepdims=True)
        for letter, (values, stds) in zip("pq", parts, strict=True):
            least = LEAST_STD_SHARE * np.maximum(Deviations().power_share * np.abs(values), Deviations().power_floor_mw)
            powers[f"{letter}_measured"] = WATTS_PER_MW * np.nan_to_num(values)
            powers[f"{letter}_sigma"] = np.where(is_silent, math.inf, WATTS_PER_MW * np.maximum(stds, least))
        return {
            "asym_voltage_sensor": ({"measured_object": np.flatnonzero(used)}, voltages),
            "asym_power_sensor": (metered, powers),
        }

    def _at_nodes(self, vm_pu: np.ndarray, va_rad: np.ndarray) -> Voltages:
        columns = [
            3 * self.buses[n.bus] + PHASES.index(str(n.phase)) if n.bus in self.buses else -1 for n in self.nodes
        ]
        va_rad = va_rad - va_rad[:, [self.buses[self.source_buses[0]]], :1]
        return self._picked(vm_pu.reshape(len(vm_pu), -1), va_rad.reshape(len(vm_pu), -1), columns)
