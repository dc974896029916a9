"""What a network that comes with a history adds to it, and where the two disagree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gridse.errors import listing
from gridse.learn.single_phase_loads import look_single_phase
from gridse.learn.twin import Fit, Fitted
from gridse.model.layout import Layout
from gridse.network.arrays import Network
from gridse.network.grid import Grid
from gridse.network.phase_network import PhaseNetwork
from gridse.network.switching import Switching
from gridse.tables.schema import POWERS, Channel, Node
from gridse.tables.snapshots import Snapshots


def network_channels(nodes: Sequence[Node], is_injecting: np.ndarray) -> list[Channel]:
    """What a network says can be read: every voltage, and the power wherever there is load or generation."""
    return [
        node.channel(quantity)
        for node, injecting in zip(nodes, is_injecting, strict=True)
        for quantity in ("vm_pu", *(POWERS if injecting else ()))
    ]


def spelled_as(
    network: PhaseNetwork, source_buses: list[str], channels: Sequence[Channel]
) -> tuple[PhaseNetwork, list[str]]:
    """OpenDSS ignores the case of letters, so its names take the history's spelling."""
    buses = {bus.lower(): bus for channel in channels if (bus := channel.bus)}
    lines = {channel.line.lower(): channel.line for channel in channels if channel.line}
    nodes = tuple(node._replace(bus=buses.get(node.bus, node.bus)) for node in network.nodes)
    grid = replace(network.grid, labels=tuple(lines.get(label, label) for label in network.grid.labels))
    spelt, was = dict(zip(network.nodes, nodes, strict=True)), network.switching
    switching = replace(
        was,
        switches={name: lines.get(label, label) for name, label in was.switches.items()},
        ties=tuple(replace(tie, ends=tuple((spelt[a], spelt[b]) for a, b in tie.ends)) for tie in was.ties),
        capacitors=tuple(one._replace(nodes=tuple(map(spelt.__getitem__, one.nodes))) for one in was.capacitors),
        taps=tuple(one._replace(label=lines.get(one.label, one.label)) for one in was.taps),
        aliases={name: lines.get(label, label) for name, label in was.aliases.items()},
        dead_buses=tuple(buses.get(bus, bus) for bus in was.dead_buses),
    )
    return replace(network, nodes=nodes, grid=grid, switching=switching), [
        buses.get(bus.lower(), bus.lower()) for bus in source_buses
    ]


def network_faults(network: Network | PhaseNetwork, channels: Sequence[Channel], source_buses: list[str]) -> list[str]:
    """Where a history and a network do not go together."""
    grid, faults, buses = (
        network.grid if isinstance(network, PhaseNetwork) else network,
        [],
        dict.fromkeys(node.bus for node in network.nodes),
    )
    if isinstance(network, Network) and any(channel.phase for channel in channels):
        faults.append(
            "the readings are by phase, but the network is a balanced one, whose lines would all seem wrong; "
            "give an OpenDSS circuit, or no network"
        )
    if isinstance(network, Network) and not network.is_reciprocal:
        faults.append(
            "the network has an impedance whose r or x differs by direction, which no twin can have; "
            "make rtf_pu and xtf_pu equal to rft_pu and xft_pu, or give no network"
        )
    if unknown := dict.fromkeys(c.bus for c in channels if c.bus is not None and c.bus not in buses):
        faults.append(f"the network has no energised bus {listing(unknown)}; its buses are {listing(buses)}")
    lines = dict.fromkeys(grid.labels)
    if unknown := dict.fromkeys(c.line for c in channels if c.line is not None and c.line not in lines):
        faults.append(f"the network has no energised line {listing(unknown)}; its lines are {listing(lines)}")
    if set(source_buses) != set(infeeds := dict.fromkeys(network.nodes[index].bus for index in grid.sources)):
        faults.append(f"--source-bus names {listing(source_buses)}, but the network is fed at {listing(infeeds)}")
    return faults


def fit_network(history: Snapshots, source_buses: list[str], network: Network, fit: Fit) -> Fitted:
    """Calibrate a balanced network."""
    layout = Layout.of([*history.channels, *network_channels(network.nodes, network.injecting)], source_buses)
    known, given = layout.known(history), as_one_phase(network, layout)
    fitted = fit(layout, given, known.values, known.stds, None)
    corrections = _corrections(network, fitted)
    if look_single_phase(given.grid, fitted.twin, fitted.z):
        # The twin keeps what fits the readings best, but that says nothing of the lines.
        corrections |= {name: [1.0] * len(corrections[name]) for name in ("r_factor", "x_factor", "ratio_factor")}
        fitted.notes["looks_single_phase"] = True
    return replace(
        fitted,
        switching=given.switching,
        notes=fitted.notes | {"calibration": corrections, "indices": network.indices, "network": list(network.notes)},
    )


def as_one_phase(network: Network, layout: Layout) -> PhaseNetwork:
    grid, index = Grid.of(network, layout.nodes, layout.sources), {node: i for i, node in enumerate(network.nodes)}
    order, base_kv = np.array([index[node] for node in layout.nodes]), np.ones(len(grid.shunt_pu))
    for ends in ("from_points", "to_points"):
        base_kv[getattr(grid.branches, ends)[: len(network.labels)]] = network.base_kv[getattr(network.branches, ends)]
    source_pu = dict(zip(network.sources, np.abs(network.source_v_pu), strict=True))
    # A substation's transformer has a tap changer, and one between equal voltages is there for nothing else.
    buses = np.array([grid.branches.from_points, grid.branches.to_points])[:, network.transformers]
    is_regulator = np.isin(buses, grid.sources).any(axis=0) | np.isclose(base_kv[buses[0]], base_kv[buses[1]])
    return PhaseNetwork(
        nodes=layout.nodes,
        grid=grid,
        source_pu=np.array([source_pu[source] for source in order[list(layout.sources)]]),
        base_kv=base_kv,
        rated_mva=network.rated_mva[order],
        lines=np.arange(len(network.lines)),
        transformers=network.transformers,
        regulators=network.transformers[is_regulator],
        capacitor_mvar=np.zeros(len(base_kv)),
        switchable=order[:0],
        switching=_with_fused(network, grid, layout),
    )


def _with_fused(network: Network, grid: Grid, layout: Layout) -> Switching:
    """With the closed switches between buses. One in a ring of them cuts nothing, and is left out."""
    ends = zip(grid.branches.from_points.tolist(), grid.branches.to_points.tolist(), grid.labels, strict=True)
    labels = {frozenset((layout.nodes[a], layout.nodes[b])): label for a, b, label in list(ends)[len(network.labels) :]}
    pairs = {name: frozenset(network.nodes[node] for node in pair) for name, pair in network.fused.items()}
    fused = {name: labels[pair] for name, pair in pairs.items() if pair in labels}
    return replace(network.switching, switches=network.switching.switches | fused)


def _corrections(network: Network, fitted: Fitted) -> dict[str, list]:
    """Factors on each line's R and X and on each transformer's ratio, with the deviations of the lines'."""
    twin, transformers = fitted.twin, network.transformers
    given, found, lines = network.branches, twin.problem.grid.branches, slice(len(network.lines))
    corrections: dict[str, list] = {"line": list(network.lines)}
    for name, part, std in zip("rx", (np.real, np.imag), twin.branch_stds.T, strict=False):
        before = np.where(part(given.z_pu[lines]) != 0, part(given.z_pu[lines]), np.inf)
        corrections[f"{name}_factor"] = (1 + part(found.z_pu[lines] - given.z_pu[lines]) / before).tolist()
        corrections[f"{name}_factor_std"] = np.abs(std[lines] / before).tolist()
    factors = np.abs(found.turns[transformers] / given.turns[transformers])
    return corrections | {"ratio_factor": np.where(fitted.has_other_ratio[transformers], factors, 1.0).tolist()}
