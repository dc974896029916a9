"""The built-in three-phase feeders: IEEE 123's tables, written as OpenDSS commands."""

import math
from collections.abc import Iterator
from typing import Any

import networkx as nx
import pandas as pd

from gridse.network.dss.circuit import Circuit
from gridse.simulation.builtin import FEET_PER_MILE, FREQUENCY_HZ, TAP_STEP_PERCENT, feeder_tables

THREE_PHASE = ("ieee123-3ph", "ieee123-trunk")
LOAD_MODELS = {"power": 1, "impedance": 2, "current": 5}
# Near enough to nothing, and far enough from it for the solver.
SWITCH_OHM, REGULATOR_PERCENT = 1e-5, 1e-3
TRUNK_SOURCE_PU, TRUNK_EVEN_SHARE, TRUNK_JOINT_FT = 1.04, 0.3, 10
Tables = dict[str, pd.DataFrame]


def build_circuit(name: str, *, published_taps: bool = False) -> Circuit:
    """At the published loads."""
    tables = feeder_tables("ieee123", published_taps=published_taps)
    return Circuit.from_script("\n".join(_commands(_trunk(tables) if name == "ieee123-trunk" else tables)), name)


def _commands(tables: Tables) -> Iterator[str]:
    kv, source = tables["buses"].set_index("bus").vn_kv, tables["sources"].iloc[0]
    yield f"Set DefaultBaseFrequency={FREQUENCY_HZ}"
    yield f"New Circuit.ieee123 bus1={source.bus} basekv={kv[source.bus]} pu={source.vm_pu} r1=0 x1=1e-5 r0=0 x0=1e-5"
    for line in tables["lines"].itertuples():
        matrices = _matrices(tables["configurations"].query(f"configuration == {line.configuration}"), line.phases)
        yield f"New Line.{line.line} {_ends(line, line.phases)} {matrices} length={line.length_ft / FEET_PER_MILE}"
    for switch in tables["switches"].itertuples():
        impedance = f"r1={SWITCH_OHM} r0={SWITCH_OHM} x1=0 x0=0 c1=0 c0=0 length=1"
        yield f"New Line.{switch.switch} {_ends(switch, switch.phases)} switch=yes {impedance}"
        yield "" if switch.closed else f"Open Line.{switch.switch} 1"
    for (label, is_ganged), bank in tables["regulators"].groupby(["regulator", "ganged"]):
        for row in bank.head(1 if is_ganged else None).itertuples():
            phases = "".join(bank.phase) if is_ganged else row.phase
            yield from _regulator(f"{label}{row.phase}", row, phases, _kv(kv[row.from_bus], len(phases) > 1))
    for row in tables["transformers"].itertuples():
        windings = f"conns=[{row.connection.replace('-', ' ')}] kvs=[{kv[row.from_bus]} {kv[row.to_bus]}]"
        size = f"kvas=[{row.sn_kva} {row.sn_kva}] xhl={row.x_percent} %loadloss={row.r_percent}"
        yield f"New Transformer.{row.transformer} buses=[{row.from_bus} {row.to_bus}] {windings} {size}"
    for row in tables["capacitors"].itertuples():
        place = f"phases=1 bus1={_at(row.bus, row.phase)} kv={_kv(kv[row.bus], False)}"
        yield f"New Capacitor.{row.bus}{row.phase} {place} kvar={row.q_kvar}"
    for row in tables["loads"].itertuples():
        place = (
            f"phases=1 bus1={_at(row.bus, row.phases)} conn={row.connection} kv={_kv(kv[row.bus], len(row.phases) > 1)}"
        )
        power = f"kw={row.p_kw} kvar={row.q_kvar} model={LOAD_MODELS[row.constant]} vminpu=0.5 vlowpu=0.4 vmaxpu=1.5"
        yield f"New Load.{row.bus}{row.phases} {place} {power}"
    yield from (f"Set VoltageBases=[{' '.join(map(str, kv.unique()))}]", "Set controlmode=off", "CalcVoltageBases")
    yield from (f"SetBusXY {bus.bus} {bus.x} {bus.y}" for bus in tables["buses"].itertuples())


def _regulator(name: str, row: Any, phases: str, kv: float) -> Iterator[str]:
    windings = f"phases={len(phases)} buses=[{_at(row.from_bus, phases)} {_at(row.to_bus, phases)}] kvs=[{kv} {kv}]"
    ideal = f"kvas=[5000 5000] xhl={REGULATOR_PERCENT} %loadloss=1e-5 ppm=0"
    yield f"New Transformer.{name} {windings} {ideal} taps=[1 {1 + row.tap * TAP_STEP_PERCENT / 100}]"
    relay = (
        f"vreg={row.set_v} band={row.band_v} ptratio={row.pt_ratio} ctprim={row.ct_primary_a} r={row.r_v} x={row.x_v}"
    )
    yield f"New RegControl.{name} transformer={name} winding=2 {relay}"


def _matrices(entries: pd.DataFrame, phases: str) -> str:
    """Each as its lower triangle, per mile."""
    entries = entries.set_index(["phase", "other_phase"])
    nf_per_us = 1000 / (2 * math.pi * FREQUENCY_HZ)
    columns = {"r": entries.r_ohm_per_mile, "x": entries.x_ohm_per_mile, "c": entries.b_us_per_mile * nf_per_us}
    triangle = [[(other, phase) for other in phases[: count + 1]] for count, phase in enumerate(phases)]
    return " ".join(
        f"{letter}matrix=[{' | '.join(' '.join(map(str, values[row])) for row in triangle)}]"
        for letter, values in columns.items()
    )


def _ends(row: Any, phases: str) -> str:
    return f"phases={len(phases)} bus1={_at(row.from_bus, phases)} bus2={_at(row.to_bus, phases)}"


def _at(bus: str, phases: str) -> str:
    return ".".join([bus, *(str(1 + "abc".index(phase)) for phase in phases)])


def _kv(line_to_line_kv: float, is_between_phases: bool) -> float:
    return line_to_line_kv if is_between_phases else line_to_line_kv / math.sqrt(3)


def _trunk(tables: Tables) -> Tables:
    """The three-phase lines alone, as power-grid-model needs them: it has no single-phase bus or meter.

    A lateral's load moves to its tap, and a part of each bus's load is spread evenly, so that every phase has some.
    Closed switches and regulators become short lines.
    """
    lines, switches, regulators = tables["lines"], tables["switches"].query("closed"), tables["regulators"]
    joints = pd.concat([switches.assign(line=switches.switch), regulators.assign(line=regulators.regulator)])
    joints = joints.drop_duplicates("line")[["line", "from_bus", "to_bus"]]
    source, graph = (
        tables["sources"].bus[0],
        nx.Graph(pd.concat([lines, joints])[["from_bus", "to_bus"]].to_numpy().tolist()),
    )
    wide = graph.copy()
    wide.remove_edges_from(lines.query("phases != 'abc'")[["from_bus", "to_bus"]].to_numpy().tolist())
    wide.remove_edges_from(
        regulators.groupby("regulator").filter(lambda bank: len(bank) < 3)[["from_bus", "to_bus"]].to_numpy().tolist()
    )
    kept = nx.node_connected_component(wide, source)
    tap = {bus: path[0] for bus, path in nx.multi_source_dijkstra_path(graph, kept).items()}

    loads = tables["loads"].assign(bus=tables["loads"].bus.map(tap), phases=tables["loads"].phases.str[0])
    own = loads.groupby(["bus", "phases"])[["p_kw", "q_kvar"]].sum().unstack(fill_value=0).stack(future_stack=True)
    shared = (1 - TRUNK_EVEN_SHARE) * own + TRUNK_EVEN_SHARE * own.groupby("bus").transform("mean")
    joints = joints.assign(phases="abc", configuration=1, length_ft=TRUNK_JOINT_FT)
    return {kind: table[:0] for kind, table in tables.items()} | {
        "buses": tables["buses"].query("bus in @kept"),
        "sources": tables["sources"].assign(vm_pu=TRUNK_SOURCE_PU),
        "configurations": tables["configurations"],
        "lines": pd.concat([lines, joints]).query("from_bus in @kept and to_bus in @kept"),
        "loads": shared.reset_index().assign(connection="wye", constant="power"),
    }
