"""What a report adds for a three-phase feeder."""

from html import escape

import networkx as nx
import numpy as np
import plotly.graph_objects as go

from gridse.evaluation.findings import Detail, FeederMap
from gridse.evaluation.scores import Voltages
from gridse.evaluation.unbalance import unbalance
from gridse.pages.charts import COLOURS, titled
from gridse.pages.page import Block, Plot
from gridse.pages.plots import peak_row
from gridse.tables.schema import PHASE_ANGLES_DEGREE, Node

UNBALANCE_LIMIT = 0.02


def phase_blocks(detail: Detail, feeder_map: FeederMap | None, source_buses: list[str]) -> list[Block]:
    """Voltage by phase along the feeder, and the unbalance factor. Nothing for a balanced feeder."""
    nodes = detail.outcome.nodes
    if nodes[0].phase is None:
        return []
    plots, factors = (
        [_profile(detail, feeder_map, source_buses)],
        unbalance(Voltages.of(detail.outcome.estimate), nodes),
    )
    if not factors:
        return [plots]
    figure, worst = go.Figure(), max(factors, key=lambda bus: factors[bus].max())
    labels = [escape(bus) for bus in factors]
    figure.add_bar(x=labels, y=[values.max() for values in factors.values()], name="estimated", marker_color=COLOURS[5])
    sentence = (
        f"The unbalance factor reaches {factors[worst].max():.2%}, at bus {worst}; it passes {UNBALANCE_LIMIT:.0%} "
        f"somewhere in {np.mean(np.max(list(factors.values()), axis=0) > UNBALANCE_LIMIT):.1%} of the snapshots."
    )
    true = {} if detail.reference is None else unbalance(detail.reference, nodes)
    if true and not np.isnan(list(true.values())).any():
        peaks, marker = [values.max() for values in true.values()], {"color": COLOURS[1], "size": 5}
        figure.add_scatter(x=labels, y=peaks, name=detail.reference_name, mode="markers", marker=marker)
        sentence += f" Its true peak is {max(peaks):.2%}."
    figure.update_layout(xaxis={"type": "category", "nticks": 20}, yaxis_tickformat=".1%")
    return [
        sentence,
        [*plots, Plot("Highest unbalance factor by bus", titled(figure, "bus", "negative / positive sequence"))],
    ]


def _profile(detail: Detail, feeder_map: FeederMap | None, source_buses: list[str]) -> Plot:
    """With a map, each phase is drawn along its lines; without one, the buses keep their order."""
    nodes, row, graph = detail.outcome.nodes, peak_row(detail), nx.Graph(feeder_map[1] if feeder_map else [])
    vm_pu, buses = (
        dict(zip(nodes, detail.outcome.estimate.vm_pu[row], strict=True)),
        dict.fromkeys(n.bus for n in nodes),
    )
    hops = nx.multi_source_dijkstra_path_length(graph, set(source_buses)) if set(source_buses) <= set(graph) else {}
    is_mapped = set(buses) <= set(hops)
    place, figure = hops if is_mapped else {bus: index for index, bus in enumerate(buses)}, go.Figure()
    for colour, phase in zip(COLOURS, PHASE_ANGLES_DEGREE, strict=False):
        pieces = [[Node(bus, phase) for bus in piece] for piece in (graph.edges if is_mapped else zip(buses))]
        points = [node for piece in pieces if all(node in vm_pu for node in piece) for node in (*piece, None)]
        figure.add_scatter(
            x=[node and place[node.bus] for node in points],
            y=[node and vm_pu[node] for node in points],
            hovertext=[node and escape(str(node)) for node in points],
            name=f"phase {phase}",
            mode="lines+markers",
            line={"color": colour, "width": 1},
            marker={"size": 4},
        )
    axis = "branches from the source" if is_mapped else "bus, in the readings' order"
    return Plot(
        f"Voltage by phase along the feeder, {detail.outcome.timestamps[row]}", titled(figure, axis, "magnitude [pu]")
    )
