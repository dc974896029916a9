"""The JSON of a model file: its nodes and channels, the history's span, and the notes on its training."""

from typing import Any

import pandas as pd

from gridse.model.layout import Layout
from gridse.storage.schema import known_sizes, require
from gridse.tables.schema import QUANTITIES, Channel, Node
from gridse.tables.weeks import Span

Header = dict[str, Any]
# Those that the summary and the reports read of every model.
NOTES = ("settings", "snapshots", "readings_set_aside", "has_angles", "curve")


def header_of(layout: Layout, span: Span, notes: dict[str, Any]) -> Header:
    """The part that every format has."""
    flows, channels = (
        [[c.quantity, c.bus, c.line, c.side, c.phase] for c in some] for some in (layout.flows, layout.channels)
    )
    return {
        "layout": {
            "nodes": [[node.bus, node.phase] for node in layout.nodes],
            "sources": list(layout.sources),
            "loads": list(layout.loads),
            "flows": flows,
            "channels": channels,
            "wiring": [
                [*place, {node.phase: s for node, s in shares.items()}] for place, shares in layout.found.items()
            ],
        },
        "span": [span.first.isoformat(), span.last.isoformat()],
        "notes": notes,
    }


def read_layout(header: Header) -> Layout:
    """The layout, if its parts agree."""
    stored = header["layout"]
    nodes = tuple(Node(bus=bus, phase=phase) for bus, phase in stored["nodes"])
    flows, channels = (tuple(_channel(*one) for one in stored[name]) for name in ("flows", "channels"))
    sources, loads = tuple(stored["sources"]), tuple(stored["loads"])
    known = {None, *nodes, *(Node(node.bus) for node in nodes)}
    found = {
        Node(bus, label): {Node(bus, phase): float(share) for phase, share in shares.items()}
        for bus, label, shares in stored.get("wiring", [])
    }
    require(all(shares and set(shares) <= known for shares in found.values()), "its meters must be at its nodes")
    require(len({node.phase is None for node in nodes}) == 1, "all of its nodes must have a phase, or none")
    require(all(isinstance(node.bus, str) for node in nodes), "each node must have a bus label")
    require(sources, "it has no source")
    require(
        all(type(index) is int and 0 <= index < len(nodes) for index in sources + loads),
        "its sources and loads must be indices of its nodes",
    )
    for name, some in {"node": nodes, "source or load": sources + loads, "channel": channels}.items():
        require(len(set(some)) == len(some), f"it names a {name} twice")
    for channel in flows + channels:
        require(channel.quantity in QUANTITIES and channel.node in known, f"it has the unknown channel {channel}")
    return Layout(nodes=nodes, sources=sources, loads=loads, flows=flows, channels=channels, found=found)


def read_span(header: Header) -> Span:
    """The history's first and last time."""
    first, last = map(pd.Timestamp, header["span"])
    require(first <= last, "its history must not end before it begins")
    return Span(first, last)


def read_notes(header: Header) -> dict[str, Any]:
    """The notes, which may hold more than these."""
    for name in NOTES:
        require(name in header["notes"], f"its notes lack {name}")
    return dict(header["notes"])


def sizes_of(layout: Layout) -> dict[str, int]:
    """The tensors' sizes that a layout fixes."""
    return known_sizes(
        nodes=len(layout.nodes),
        sources=len(layout.sources),
        load_nodes=len(layout.loads),
        flows=len(layout.flows),
        channels=len(layout.channels),
    )


def _channel(quantity: str, bus: str | None, line: str | None, side: str | None, phase: str | None) -> Channel:
    return Channel(quantity=quantity, bus=bus, line=line, side=side, phase=phase)
