"""A circuit's exact states, solved by OpenDSS hour by hour."""

from typing import Any

import numpy as np

from gridse.errors import InputError
from gridse.progress import track
from gridse.simulation.dss.circuit import CUSTOMERS, PHASES, SOURCES, Circuit, Element
from gridse.simulation.dss.description import as_input_faults, phasors, solved_engine
from gridse.simulation.operation import Operation
from gridse.simulation.truth import states
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots

PV_PREFIX = "gridse_pv_"
# Beyond these, OpenDSS turns a load into an impedance, and so always finds some solution.
PLAUSIBLE_PU = (0.5, 1.5)


def solve_hours(circuit: Circuit, operation: Operation, head: list[tuple[str, str]], *, regulate: bool) -> Snapshots:
    """Voltage and power at every node, and power and current at the feeder head. NaN in hours without a solution."""
    if regulate and not circuit.description.get("RegControl"):
        raise InputError(f"--regulators active needs a RegControl, and {circuit.name} has none")
    position, hours = {node: index for index, node in enumerate(circuit.nodes)}, len(operation.timestamps)
    loads, lines = circuit.parts("load"), {line.name: line for line in circuit.parts("line")}
    sites = np.flatnonzero(operation.pv_mw.any(axis=0))
    plants = [Element("load", f"{PV_PREFIX}{site}", loads[site].terminals, True) for site in sites]
    metered = [*circuit.parts(*CUSTOMERS, *SOURCES), *plants, *(lines[name] for name, _ in head)]
    conductors = [(part, end, node) for part in metered for end, nodes in enumerate(part.terminals) for node in nodes]
    v_pu = np.full((hours, len(position)), np.nan, dtype=complex)
    s_mva = np.full((hours, len(conductors)), np.nan, dtype=complex)
    with as_input_faults(circuit.name):
        player = _Player(circuit, [(loads[site], plant) for site, plant in zip(sites, plants, strict=True)], regulate)
        for hour in track(range(hours), "Solving with OpenDSS"):
            if player.solves(operation, hour, sites):
                v_pu[hour], s_mva[hour] = player.voltages_pu(), player.powers_mva(metered)

    at_nodes, flows = np.zeros_like(v_pu), {}
    for (part, end, node), column in zip(conductors, s_mva.T, strict=True):
        side = ("from", "to")[end]
        if node is not None and part.kind == "line" and (part.name, side) in head:
            i_ka = np.abs(column / v_pu[:, position[node]]) / player.base_kv[position[node]]
            flows[Channel("p_mw", line=part.name, side=side, phase=node.phase)] = column, i_ka
        elif node is not None and part.kind != "line":
            at_nodes[:, position[node]] += column
    first = next(index for node, index in position.items() if node.bus == circuit.source_buses[0])
    return states(operation.timestamps, circuit.nodes, v_pu * np.exp(-1j * np.angle(v_pu[:, [first]])), at_nodes, flows)


class _Player:
    """An engine with the added PV, each plant a negative load on its customer's own conductors."""

    def __init__(self, circuit: Circuit, plants: list[tuple[Element, Element]], regulate: bool) -> None:
        self.circuit, self.regulate = circuit, regulate
        self.additions = [_plant_command(circuit.engine, *pair) for pair in plants]
        self.loads = [load.name for load in circuit.parts("load")] + [plant.name for _, plant in plants]
        self.generators, self.sources = circuit.parts("generator", "pvsystem"), circuit.parts(*SOURCES)
        self._restart()
        conductor = {phase: number for number, phase in PHASES.items()}
        order = {name: index for index, name in enumerate(self.engine.Circuit.AllNodeNames())}
        self.order = [order[f"{node.bus}.{conductor[str(node.phase)]}"] for node in circuit.nodes]
        volts, vm_pu = phasors(self.engine.Circuit.AllBusVolts()), np.array(self.engine.Circuit.AllBusMagPu())
        self.base_kv = np.abs(volts[self.order]) / vm_pu[self.order] / 1000

    def solves(self, operation: Operation, hour: int, sites: np.ndarray) -> bool:
        """Set an hour's powers, and say whether it has a solution."""
        from dss import DSSException

        engine, loads = self.engine, self.engine.Loads
        powers_kva = 1000 * np.concatenate([operation.load_mva[hour], -operation.pv_mw[hour, sites]])
        for name, kva in zip(self.loads, powers_kva.tolist(), strict=True):
            loads.Name(name), loads.kW(kva.real), loads.kvar(kva.imag)
        for generator, kva in zip(self.generators, 1000 * operation.generator_mva[hour], strict=True):
            if generator.kind == "generator":
                engine.Generators.Name(generator.name), engine.Generators.kW(kva.real), engine.Generators.kvar(kva.imag)
            else:
                engine.Text.Command(_pv_command(self.circuit.engine.PVsystems, generator.name, kva.real))
        for source, vm_pu in zip(self.sources, operation.source_vm_pu[hour], strict=True):
            engine.Vsources.Name(source.name), engine.Vsources.PU(vm_pu)
        try:
            engine.Solution.Solve()
        except DSSException:  # the controls did not settle
            return self._restart()
        vm_pu = np.abs(self.voltages_pu())
        is_plausible = vm_pu.min() > PLAUSIBLE_PU[0] and vm_pu.max() < PLAUSIBLE_PU[1]
        return (engine.Solution.Converged() and is_plausible) or self._restart()

    def voltages_pu(self) -> np.ndarray:
        """At the circuit's nodes."""
        return phasors(self.engine.Circuit.AllBusVolts())[self.order] / (1000 * self.base_kv)

    def powers_mva(self, elements: list[Element]) -> np.ndarray:
        """Into each conductor of each element."""
        choose, powers, values = self.engine.Circuit.SetActiveElement, self.engine.CktElement.Powers, []
        for element in elements:
            choose(f"{element.kind}.{element.name}")
            values += powers()
        return phasors(values) / 1000

    def _restart(self) -> bool:
        """A failed solution would be the next hour's start."""
        self.engine = solved_engine(self.circuit.description, *self.additions)
        self.engine.Text.Command(f"Set controlmode={'static' if self.regulate else 'off'}")
        return False


def _plant_command(engine: Any, load: Element, plant: Element) -> str:
    engine.Loads.Name(load.name)
    connection = f"phases={engine.Loads.Phases()} conn={'delta' if engine.Loads.IsDelta() else 'wye'}"
    place = f"bus1={engine.CktElement.BusNames()[0]} kv={engine.Loads.kV()}"
    return f"New Load.{plant.name} {connection} {place} kw=0 kvar=0 model=1 status=fixed vminpu=0.5 vmaxpu=1.5"


def _pv_command(rated: Any, name: str, output_kw: float) -> str:
    """Output beyond the rating is that of more plants like this one, so the inverter grows too."""
    rated.Name(name)
    plants = max(1.0, output_kw / rated.Pmpp())
    size = f"pmpp={plants * rated.Pmpp()} kva={plants * rated.kVARated()}"
    return f"Edit PVSystem.{name} {size} irradiance={output_kw / (plants * rated.Pmpp())}"
