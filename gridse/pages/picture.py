"""Pictures of a feeder: its map, and any figure against the electrical distance from the source."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from html import escape

import networkx as nx
import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gridse.estimator import Estimator
from gridse.network.grid import FeederMap
from gridse.pages.charts import COLOURS, titled
from gridse.pages.page import Plot
from gridse.tables.schema import PHASES, Limits, Node

WIRE_COLOUR = "#b8c0cc"
# In a drawn tree, a branch is from this much shorter to this much longer than the usual one.
STEP_RANGE = (0.3, 3.0)
# Service transformers have hundreds of times a primary's impedance, which then shows only on a logarithmic axis.
LOGARITHMIC_SPREAD = 30.0
# No bus has an empty label.
_ROOT = ""


class Picture:
    """Drawn at a network's coordinates if there are any, and otherwise from the twin's tree."""

    def __init__(self, estimator: Estimator, feeder_map: FeederMap | None = None) -> None:
        grid, self.nodes, self.sources = estimator.twin.problem.grid, estimator.nodes, estimator.layout.source_buses
        names, graph = grid.bus_labels(self.nodes), nx.Graph()
        ends = names[grid.branches.from_points], names[grid.branches.to_points]
        graph.add_weighted_edges_from([*zip(*ends, np.abs(grid.branches.z_pu), strict=True)])
        edges = [edge for edge in graph.edges if edge[0] != edge[1]]
        graph.add_weighted_edges_from((_ROOT, bus, 0.0) for bus in self.sources)
        self.parent = dict(nx.bfs_predecessors(graph, _ROOT))
        self.distance_pu = {_ROOT: 0.0}
        for bus, above in self.parent.items():
            self.distance_pu[bus] = self.distance_pu[above] + graph.edges[above, bus]["weight"]
        places, edges = feeder_map or (dict(estimator.notes.get("places", {})), edges)
        self.is_drawn = not places
        self.places, self.edges = places or self._tree_places(), edges
        for bus, above in self.parent.items():  # a junction that the network does not have
            if bus not in self.places and above in self.places:
                self.places[bus] = self.places[above]

    def map(
        self,
        title: str,
        values: pd.Series,
        hover: Mapping[str, tuple[pd.Series, str]],
        colours: str,
        *,
        marked: Collection[str] = (),
        limits: tuple[float, float] | None = None,
    ) -> Plot:
        """Coloured by `values`, with more figures and their formats to `hover` over. All are by bus."""
        values, figure = values[values.index.isin(self.places)].dropna(), go.Figure()
        wires = [(self.places[a], self.places[b]) for a, b in self.edges if a in self.places and b in self.places]
        corners = [(a, [a[0], b[1]] if self.is_drawn else a, b, [np.nan] * 2) for a, b in map(sorted, wires)]
        figure.add_scatter(
            **self._at(np.reshape(corners, (-1, 2))), line={"color": WIRE_COLOUR, "width": 1}, mode="lines"
        )
        figure.update_traces(hoverinfo="skip")
        text = "bus " + values.index.map(escape).to_series(index=values.index).astype(str)
        for name, (figures, form) in hover.items():
            text += figures.reindex(values.index).map(f"<br>{name}: {form}".format, na_action="ignore").fillna("")
        size = 14 if len(values) < 30 else 8 if len(values) < 500 else 4
        low, high = limits or (None, None)
        scale = {"colorscale": colours, "cmin": low, "cmax": high, "colorbar": {"thickness": 12, "exponentformat": "e"}}
        marker = {"color": values.to_numpy(np.float32), "size": size, "line": {"width": 0.5 * (size > 4)}, **scale}
        figure.add_scatter(**self._of(values.index), mode="markers", hovertext=text, hoverinfo="text", marker=marker)
        for buses, symbol, colour in ((self.sources, "square-open", "black"), (marked, "circle-open", COLOURS[0])):
            ring = {"symbol": symbol, "size": size + 10, "color": colour, "line": {"width": 2}}
            figure.add_scatter(**self._of(buses), mode="markers", marker=ring, hoverinfo="skip")
        if not self.is_drawn:
            figure.update_yaxes(scaleanchor="x")
        return Plot(title, figure.update_layout(showlegend=False, xaxis_visible=False, yaxis_visible=False))

    def profile(self, title: str, vm_pu: np.ndarray, limits: Limits) -> Plot:
        """Each node's voltage, joined to the nearest node above it on the same phase."""
        figure, index = go.Figure(), {node: number for number, node in enumerate(self.nodes)}
        distance_pu = self.distances([node.bus for node in self.nodes])
        for colour, phase in zip(COLOURS, PHASES if self.nodes[0].phase else [None], strict=False):
            own, nearest = [number for node, number in index.items() if node.phase == phase], {_ROOT: -1}
            for bus, above in self.parent.items():
                nearest[bus] = index.get(Node(bus, phase), nearest[above])
            pairs = np.array([(nearest[self.parent[self.nodes[number].bus]], number, -1) for number in own], dtype=int)
            x, y = (np.append(part, np.nan).astype(np.float32)[pairs.ravel()] for part in (distance_pu, vm_pu))
            line = {"color": colour, "width": 1}
            figure.add_scatter(x=x, y=y, mode="lines", line=line, opacity=0.5, hoverinfo="skip", showlegend=False)
            figure.add_scatter(
                x=x[1::3],
                y=y[1::3],
                mode="markers",
                marker={"color": colour, "size": 5 if len(index) < 500 else 2},
                name=f"phase {phase}",
                showlegend=phase is not None,
                hovertext=[escape(str(self.nodes[number])) for number in own],
                hovertemplate="bus %{hovertext}: %{y:.4f} pu<extra></extra>",
            )
        return Plot(title, self.along(with_limits(figure, limits, vm_pu), "voltage [pu]"))

    def distances(self, buses: Collection[str]) -> np.ndarray:
        """The impedance between each and the source."""
        return np.maximum([self.distance_pu[bus] for bus in buses], self._least_pu).astype(np.float32)

    def along(self, figure: go.Figure, y_title: str) -> go.Figure:
        """With the axis of those distances."""
        figure.update_xaxes(type="log" if self._least_pu else "linear", exponentformat="e")
        return titled(figure, "electrical distance from the source [pu of impedance]", y_title)

    @cached_property
    def _least_pu(self) -> float:
        """Where a logarithmic axis begins, or else zero."""
        reached = [distance for distance in self.distance_pu.values() if distance > 0] or [1.0]
        least, near, far = np.quantile(reached, [0.01, 0.1, 0.9])
        return float(max(least, near / 10)) if far > LOGARITHMIC_SPREAD * near else 0.0

    def _tree_places(self) -> dict[str, list[float]]:
        """Each end has a row of its own, and the branch that feeds most goes straight on."""
        ends, below = dict.fromkeys([_ROOT, *self.parent], 0), defaultdict(list)
        for bus, above in reversed(self.parent.items()):
            ends[bus] = max(ends[bus], 1)
            ends[above] += ends[bus]
            below[above].append(bus)
        steps = {bus: self.distance_pu[bus] - self.distance_pu[above] for bus, above in self.parent.items()}
        usual = np.median([step for step in steps.values() if step > 0] or [1.0])
        x, top, y = {_ROOT: 0.0}, {_ROOT: 0}, dict[str, float]()
        for bus in (_ROOT, *self.parent):
            below[bus].sort(key=ends.__getitem__)
            # The side branches of a trunk go above and below it in turn.
            order, row = below[bus][:: -1 if int(top[bus] + ends[bus]) % 2 else 1], top[bus]
            for child in order:
                x[child] = x[bus] + float(np.clip((steps[child] / usual) ** 0.5, *STEP_RANGE))
                top[child], row = row, row + ends[child]
        for bus in reversed(self.parent):
            y[bus] = y[below[bus][-1]] if below[bus] else float(top[bus])
        return {bus: [x[bus], y[bus]] for bus in self.parent}

    def _of(self, buses: Collection[str]) -> dict[str, np.ndarray]:
        return self._at(np.reshape([self.places[bus] for bus in buses if bus in self.places], (-1, 2)))

    def _at(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """From the first place, since float32 cannot tell houses apart in a state's coordinates."""
        return dict(zip("xy", (points - next(iter(self.places.values()))).T.astype(np.float32), strict=True))


def by_bus(nodes: Collection[Node], values: np.ndarray, how: str = "max") -> pd.Series:
    """One figure for all the phases of each."""
    return pd.Series(values, [node.bus for node in nodes]).groupby(level=0, sort=False).agg(how)


def with_limits(figure: go.Figure, limits: Limits, vm_pu: np.ndarray) -> go.Figure:
    """With a line at each limit that some voltages come near."""
    for limit in (limits.low_pu, limits.high_pu):
        if np.nanmin(vm_pu, initial=9) - 0.02 < limit < np.nanmax(vm_pu, initial=0) + 0.02:
            figure.add_hline(limit, line={"dash": "dot", "color": "grey"}, annotation_text="limit")
    return figure
