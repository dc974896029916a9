"""A circuit's exact states, solved by OpenDSS hour by hour."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gridse.errors import InputError
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.description import Description, Part
from gridse.network.dss.engine import activate, as_input_faults, phasors, value_of
from gridse.network.dss.syntax import word
from gridse.network.dss.wiring import CUSTOMERS, SOURCES, Element
from gridse.progress import log, track
from gridse.simulation.dss.batch import Batch
from gridse.simulation.operation import Operation
from gridse.simulation.truth import states
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots

PV_PREFIX = "gridse_pv_"
# Beyond these, OpenDSS turns a load into an impedance, and so always finds some solution.
PLAUSIBLE_PU = (0.5, 1.5)
# A load's own rating may be that of another level, so the range is wider than the plausible one.
CONSTANT_POWER = (("model", 1), ("vlowpu", 0.2), ("vminpu", 0.25), ("vmaxpu", 3))
# Of the whole power: ten times what OpenDSS's own tolerance leaves.
BALANCE_SHARE = 1e-3
SIDES = ("from", "to")


def solve_hours(
    circuit: Circuit, operation: Operation, head: list[tuple[str, str]], *, regulate: bool, given: Collection[str] = ()
) -> Snapshots:
    """Voltage and power at every node, and power and current at the feeder head. NaN in hours without a solution.

    The loads at the `given` buses draw their power whatever the voltage.
    """
    if regulate and not circuit.has_regulators:
        raise InputError(f"--regulators active needs a RegControl, and {circuit.name} has none")
    wiring, lines = circuit.wiring, {line.name: line for line in circuit.parts("line")}
    ends = [(name, side, node) for name, side in head for node in wiring.nodes_at(lines[name], SIDES.index(side))]
    # A column for each node, and then one for each phase of each line at the head.
    column: dict[Any, int] = {place: index for index, place in enumerate([*circuit.nodes, *ends])}
    v_pu = np.full((len(operation.timestamps), len(circuit.nodes)), np.nan, dtype=complex)
    s_mva = np.full((len(v_pu), len(column)), np.nan, dtype=complex)
    with as_input_faults(circuit.name):
        player = _Player(circuit, np.flatnonzero(operation.pv_mw.any(axis=0)), given, regulate)
        metered = [*circuit.parts(*CUSTOMERS, *SOURCES), *player.plants, *(lines[name] for name, _ in head)]
        places = [
            (part.name, SIDES[end], wiring.node_of.get(c)) if part.kind == "line" else wiring.node_of.get(c)
            for part in metered
            for end, conductors in enumerate(part.conductors)
            for c in conductors
        ]
        cells = np.array([(column[place], index) for index, place in enumerate(places) if place in column]).T
        summing = sparse.csr_array((np.full(cells.shape[1], 1e-3), tuple(cells)), shape=(len(column), len(places)))
        meters, is_checked = None, False
        at_nodes = [*range(len(circuit.nodes)), *(column[node] for _, _, node in ends)]
        for hour in track(range(len(v_pu)), "Solving with OpenDSS"):
            if (found_pu := player.solve(operation, hour)) is not None:
                if meters is None or meters.engine is not player.engine:
                    meters = Batch(player.engine, [part.label for part in metered])
                v_pu[hour], s_mva[hour] = found_pu, summing @ meters.powers_kva()
                s_mva[hour] *= (found_pu / player.to_earth_pu())[at_nodes]  # OpenDSS's powers are to earth
                if not is_checked:
                    is_checked = _check_balance(player.engine, s_mva[hour, : len(circuit.nodes)], circuit.name)

    flows = {}
    for name, side, node in ends:
        flow_mva = s_mva[:, column[name, side, node]]
        i_ka = np.abs(flow_mva) / np.abs(v_pu[:, column[node]]) / wiring.base_kv[node]
        flows[Channel("p_mw", line=name, side=side, phase=node.phase)] = flow_mva, i_ka
    first = next(index for index, node in enumerate(circuit.nodes) if node.bus == circuit.source_buses[0])
    v_pu *= np.exp(-1j * np.angle(v_pu[:, [first]]))
    return states(operation.timestamps, circuit.nodes, v_pu, s_mva[:, : len(circuit.nodes)], flows)


def _check_balance(engine: Any, s_mva: np.ndarray, name: str) -> bool:
    """The nodes' powers must leave just what OpenDSS loses in its lines, transformers and shunts."""
    names = engine.Circuit.AllElementNames()
    is_passive = np.isin(names, engine.PDElements.AllNames()) | np.strings.startswith(names, "Fault.")
    losses_mw = phasors(engine.Circuit.AllElementLosses()).real[is_passive].sum() / 1000
    if (share := abs(s_mva.real.sum() + losses_mw) / (np.abs(s_mva).sum() + 1e-9)) > BALANCE_SHARE:
        log.warning(
            "The powers of %s miss their balance by %.1f%%, which flows in conductors that are no nodes",
            name,
            100 * share,
        )
    return True


class _Player:
    """An engine with the added PV, each plant a negative load on its customer's own conductors."""

    def __init__(self, circuit: Circuit, sites: np.ndarray, given: Collection[str], regulate: bool) -> None:
        self.circuit, self.sites, self.regulate, loads = circuit, sites, regulate, circuit.parts("load")
        self.plants = [replace(loads[site], name=f"{PV_PREFIX}{site}") for site in sites]
        self.description = _playable(
            circuit, {plant.name: loads[s] for plant, s in zip(self.plants, sites, strict=True)}, given
        )
        self.labels = [load.label for load in (*loads, *self.plants)]
        self.generators, self.sources = circuit.parts("generator", "pvsystem"), circuit.parts(*SOURCES)
        self._restart()
        self.reading, self.to_earth = (circuit.wiring.reading(self.engine, to_earth=one) for one in (False, True))
        # The high leg of a four-wire delta, for one, is never in that range.
        self.judged = _is_plausible(
            circuit.wiring.reading(circuit.engine) @ phasors(circuit.engine.Circuit.AllBusVolts())
        )

    def solve(self, operation: Operation, hour: int) -> np.ndarray | None:
        """The nodes' voltages [pu] at an hour's powers, if it has a solution."""
        from dss import DSSException

        engine = self.engine
        powers_kva = 1000 * np.concatenate([operation.load_mva[hour], -operation.pv_mw[hour, self.sites]])
        self.loads.set("kW", powers_kva.real)
        self.loads.set("kvar", powers_kva.imag)
        for generator, kva in zip(self.generators, 1000 * operation.generator_mva[hour], strict=True):
            if generator.kind == "generator":
                engine.Generators.Name(generator.name), engine.Generators.kW(kva.real), engine.Generators.kvar(kva.imag)
            else:
                engine.Text.Command(_pv_command(self.circuit.engine.PVsystems, generator, kva.real))
        for source, vm_pu in zip(self.sources, operation.source_vm_pu[hour], strict=True):
            engine.Vsources.Name(source.name), engine.Vsources.PU(vm_pu)
        try:
            engine.Solution.Solve()
            v_pu = self.reading @ phasors(engine.Circuit.AllBusVolts())
            if engine.Solution.Converged() and _is_plausible(v_pu[self.judged]).all():
                return v_pu
        except DSSException:  # the controls did not settle
            pass
        self._restart()
        return None

    def to_earth_pu(self) -> np.ndarray:
        """The nodes' voltages in the last solution, to earth and not to their neutrals."""
        return self.to_earth @ phasors(self.engine.Circuit.AllBusVolts())

    def _restart(self) -> None:
        """A failed solution would be the next hour's start."""
        self.engine = self.description.solved()
        self.engine.Text.Command(f"Set controlmode={'static' if self.regulate else 'off'}")
        self.loads = Batch(self.engine, self.labels)


def _is_plausible(v_pu: np.ndarray) -> np.ndarray:
    return (np.abs(v_pu) > PLAUSIBLE_PU[0]) & (np.abs(v_pu) < PLAUSIBLE_PU[1])


def _playable(circuit: Circuit, plants: dict[str, Element], given: Collection[str]) -> Description:
    """With the plants, and without multipliers, which the ratings have in them."""
    fixed = {load.label for load in circuit.parts("load") if load.buses[0] in given}
    parts = [part.plus(*CONSTANT_POWER) for part in circuit.description.parts if part.label in fixed]
    for name, load in plants.items():
        place = [(key, value_of(circuit.engine, load.label, key)) for key in ("phases", "conn", "kv")]
        plant = Part("load", name, ()).plus(*place).on_buses(activate(circuit.engine, load.label).BusNames())
        parts.append(plant.plus(("kw", 0), ("kvar", 0), *CONSTANT_POWER))
    options = circuit.description.options | {"loadmult": "1", "genmult": "1", "loadmodel": "powerflow"}
    return replace(circuit.description.with_parts(parts), options=options, places={})


def _pv_command(rated: Any, system: Element, output_kw: float) -> str:
    """Output beyond the rating is that of more plants like this one, so the inverter grows too."""
    rated.Name(system.name)
    plants = max(1.0, output_kw / rated.Pmpp())
    size = f"pmpp={plants * rated.Pmpp()} kva={plants * rated.kVARated()}"
    return f"Edit {word(system.label)} {size} irradiance={output_kw / (plants * rated.Pmpp())}"
