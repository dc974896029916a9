"""Plots of any records, curves or pictures."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gridse.pages.page import Plot

# Okabe and Ito's colours, which colour-blind readers tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
Records = Sequence[Mapping[str, Any]]


def titled(figure: go.Figure, x_title: str | None, y_title: str) -> go.Figure:
    """The figure with its axes named."""
    if figure.layout.yaxis.type != "log":
        figure.update_yaxes(minexponent=6)  # else 9,000 kW reads 0.9e+4
    return figure.update_layout(xaxis_title=x_title, yaxis_title=y_title, yaxis_exponentformat="e")


def lines(title: str, records: Records, x: str, y: str, by: str, axes: tuple[str, str], *, logs: str = "y") -> Plot:
    """One line for each value of `by`, through the medians of repeated records. `logs` names the logarithmic axes."""
    figure = go.Figure()
    for colour, (name, group) in zip(cycle(COLOURS), pd.DataFrame(records).groupby(by, sort=False)):
        medians = group[y].astype(float).groupby(group[x]).median()
        figure.add_scatter(x=medians.index, y=medians, name=escape(str(name)), line={"color": colour})
    for axis in logs:
        figure.update_layout({f"{axis}axis": {"type": "log", "exponentformat": "e"}})
    return Plot(title, titled(figure, *axes))


def dots(title: str, records: Records, x: str, series: Mapping[str, str], axis: str) -> Plot:
    """Each record as a dot above its category `x`, on a logarithmic scale. `series` names the fields to draw."""
    figure, table = go.Figure(layout={"scattermode": "group", "yaxis_type": "log"}), pd.DataFrame(records)
    for colour, (name, field) in zip(cycle(COLOURS), series.items()):
        marker = {"color": colour, "size": 9, "opacity": 0.75}
        figure.add_scatter(x=table[x], y=table[field], name=name, mode="markers", marker=marker)
    return Plot(title, titled(figure, None, axis))


def curves(
    title: str,
    named: Mapping[str, tuple[Any, Any]],
    axes: tuple[str, str],
    *,
    dotted: Sequence[str] = (),
    **layout: Any,
) -> Plot:
    """Lines of (x, y) by name; those in `dotted` as dots."""
    figure = go.Figure(layout=layout)
    for colour, (name, (x, y)) in zip(cycle(COLOURS), named.items()):
        style = {"mode": "markers", "marker": {"color": colour, "size": 5}} if name in dotted else {"mode": "lines"}
        figure.add_scatter(x=np.asarray(x), y=np.asarray(y), name=name, line={"color": colour}, **style)
    return Plot(title, titled(figure, *axes))


def gallery(
    title: str, rows: Mapping[str, Any], *, colours: str = "gray", limits: tuple[float, float] = (0, 1)
) -> Plot:
    """A row of pictures for each name, from arrays (pictures, height, width), or with a last axis of RGB."""
    stack = np.stack([np.asarray(pictures, dtype=np.float32) for pictures in rows.values()])
    stack = np.pad(stack, [(0, 0), (0, 0), (0, 1), (0, 1), (0, 0)][: stack.ndim], constant_values=np.nan)
    count, height = len(stack), stack.shape[2]
    sheet = stack.swapaxes(1, 2).reshape(count * height, -1, *stack.shape[4:])
    if stack.ndim == 5:
        figure = go.Figure(go.Image(z=(255 * np.nan_to_num(sheet, nan=1.0).clip(0, 1)).astype(np.uint8)))
    else:
        scale = {"colorscale": colours, "zmin": limits[0], "zmax": limits[1], "showscale": colours != "gray"}
        figure = go.Figure(go.Heatmap(z=sheet, **scale))
    ticks = {"tickvals": height * (np.arange(count) + 0.5) - 1, "ticktext": list(rows), "showgrid": False}
    figure.update_yaxes(autorange="reversed", scaleanchor="x", constrain="domain", zeroline=False, **ticks)
    return Plot(title, figure.update_xaxes(visible=False, constrain="domain"))
