"""Pictures of a feeder: its map, and any figure against the electrical distance from the source."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gridse.estimator import Estimator
from gridse.network.grid import FeederMap
from gridse.pages.charts import COLOURS, titled
from gridse.pages.page import Plot
from gridse.pages.tree_drawing import tree_places, tree_wires
from gridse.studies.outline import ROOT, Outline
from gridse.tables.schema import PHASES, Limits, Node

WIRE_COLOUR = "#b8c0cc"
# Service transformers have hundreds of times a primary's impedance, which then shows only on a logarithmic axis.
LOGARITHMIC_SPREAD = 30.0


class Picture:
    """Drawn at a network's coordinates if there are any, and otherwise from the twin's tree."""

    def __init__(self, estimator: Estimator, feeder_map: FeederMap | None = None) -> None:
        outline, self.nodes, self.sources = Outline(estimator), estimator.nodes, estimator.layout.source_buses
        self.parent, self.distance_pu = outline.parent, {ROOT: 0.0}
        for bus, above in self.parent.items():
            self.distance_pu[bus] = self.distance_pu[above] + outline.graph.edges[above, bus]["z_pu"]
        edges = [(a, b) for a, b in outline.graph.edges if ROOT not in (a, b)]
        places, edges = feeder_map or (dict(estimator.notes.get("places", {})), edges)
        self.is_drawn = not places
        self.places = places = places or tree_places(self.parent)
        for bus, above in self.parent.items():  # a junction that the network does not have
            if bus not in places and above in places:
                places[bus] = places[above]
        if self.is_drawn:  # only the branches that close a loop are left to go straight
            edges = [(a, b) for a, b in edges if self.parent.get(a) != b and self.parent.get(b) != a]
        self.wires = [(places[a], places[b]) for a, b in edges if a in places and b in places]
        self.wires += tree_wires(self.parent, places) if self.is_drawn else []

    def map(
        self,
        title: str,
        values: pd.Series,
        hover: Mapping[str, tuple[pd.Series, str]],
        colours: str | Sequence[tuple[float, str]],
        *,
        marked: Collection[str] = (),
        crossed: Collection[str] = (),
        limits: tuple[float, float] | None = None,
    ) -> Plot:
        """Coloured by `values`, with more figures and their formats to `hover` over. All are by bus.

        Where buses share a place, the last of `values` lies on top.
        """
        values, figure = values[values.index.isin(self.places)].dropna(), go.Figure()
        corners = [(*wire, [np.nan] * 2) for wire in self.wires]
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
        cross = {"symbol": "x", "size": size + 2, "color": "black"}
        names = [f"bus {escape(bus)}: no supply" for bus in crossed if bus in self.places]
        figure.add_scatter(**self._of(crossed), mode="markers", marker=cross, hovertext=names, hoverinfo="text")
        if not self.is_drawn:
            figure.update_yaxes(scaleanchor="x")
        return Plot(title, figure.update_layout(showlegend=False, xaxis_visible=False, yaxis_visible=False))

    def profile(self, title: str, vm_pu: np.ndarray, limits: Limits, base_v: float | None = None) -> Plot:
        """Each node's voltage, joined to the nearest node above it on the same phase. With a base, it is in volts."""
        unit, form = ("V", ".1f") if base_v else ("pu", ".4f")
        figure, index = go.Figure(), {node: number for number, node in enumerate(self.nodes)}
        distance_pu, levels = self.distances([node.bus for node in self.nodes]), vm_pu * (base_v or 1)
        for colour, phase in zip(COLOURS, PHASES if self.nodes[0].phase else [None], strict=False):
            own, nearest = [number for node, number in index.items() if node.phase == phase], {ROOT: -1}
            for bus, above in self.parent.items():
                nearest[bus] = index.get(Node(bus, phase), nearest[above])
            pairs = np.array([(nearest[self.parent[self.nodes[number].bus]], number, -1) for number in own], dtype=int)
            x, y = (np.append(part, np.nan).astype(np.float32)[pairs.ravel()] for part in (distance_pu, levels))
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
                hovertemplate=f"bus %{{hovertext}}: %{{y:{form}}} {unit}<extra></extra>",
            )
        return Plot(title, self.along(with_limits(figure, limits, vm_pu, base_v), voltage_axis(base_v)))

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

    def _of(self, buses: Collection[str]) -> dict[str, np.ndarray]:
        return self._at(np.reshape([self.places[bus] for bus in buses if bus in self.places], (-1, 2)))

    def _at(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """From the first place, since float32 cannot tell houses apart in a state's coordinates."""
        return dict(zip("xy", (points - next(iter(self.places.values()))).T.astype(np.float32), strict=True))


def by_bus(nodes: Collection[Node], values: np.ndarray, how: str = "max") -> pd.Series:
    """One figure for all the phases of each."""
    return pd.Series(values, [node.bus for node in nodes]).groupby(level=0, sort=False).agg(how)


def voltage_axis(base_v: float | None) -> str:
    """The title of an axis in volts on this base, or else in pu."""
    return f"voltage [V, on a base of {base_v:,.0f} V]" if base_v else "voltage [pu]"


def with_limits(figure: go.Figure, limits: Limits, vm_pu: np.ndarray, base_v: float | None = None) -> go.Figure:
    """With a line at each limit that some voltages come near. A figure in volts needs their base."""
    for limit in (limits.low_pu, limits.high_pu):
        if np.nanmin(vm_pu, initial=9) - 0.02 < limit < np.nanmax(vm_pu, initial=0) + 0.02:
            figure.add_hline(limit * (base_v or 1), line={"dash": "dot", "color": "grey"}, annotation_text="limit")
    return figure
