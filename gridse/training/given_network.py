"""What a network that comes with a history adds to it, and where the two disagree."""

from gridse.errors import listing
from gridse.network.arrays import Network
from gridse.tables.schema import POWERS, Channel


def network_channels(network: Network) -> list[Channel]:
    """What a network says can be read: every voltage, and the power wherever there is load or generation."""
    return [
        Channel(quantity, node.bus, phase=node.phase)
        for node, injecting in zip(network.nodes, network.injecting, strict=True)
        for quantity in ("vm_pu", *(POWERS if injecting else ()))
    ]


def network_faults(network: Network, channels: tuple[Channel, ...], source_buses: list[str]) -> list[str]:
    """Where a history and a network do not go together."""
    faults, nodes = [], set(network.nodes)
    if unknown := dict.fromkeys(str(c.node) for c in channels if c.node is not None and c.node not in nodes):
        faults.append(
            f"the network has no energised bus {listing(unknown)}; its buses are {listing(map(str, network.nodes))}"
        )
    if unknown := dict.fromkeys(c.line for c in channels if c.line is not None and c.line not in network.labels):
        faults.append(f"the network has no energised line {listing(unknown)}; its lines are {listing(network.lines)}")
    if set(source_buses) != set(infeeds := [network.nodes[index].bus for index in network.sources]):
        faults.append(f"--source-bus names {listing(source_buses)}, but the network is fed at {listing(infeeds)}")
    return faults
