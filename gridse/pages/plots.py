"""The plots of a validation or stress test."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gridse.evaluation.findings import Detail, FeederMap
from gridse.pages.charts import COLOURS, lines, titled
from gridse.pages.page import Plot
from gridse.tables.schema import Limits

BAND_COLOUR = "rgba(0, 114, 178, 0.25)"
SIGMAS_95 = 1.96
SHOWN_SNAPSHOTS = 96
LEVELS = (0.1, 0.3, 0.5, 0.68, 0.8, 0.9, 0.95, 0.99)


def peak_row(detail: Detail) -> int:
    """The snapshot with the highest estimated voltage."""
    return int(np.argmax(detail.outcome.estimate.vm_pu.max(axis=1)))


def node_errors_pu(detail: Detail) -> np.ndarray:
    """Each node's RMS error: complex where there are angles to compare with, else of the magnitude."""
    assert detail.reference is not None
    distance = detail.estimate.distance_pu(detail.reference)
    distance = detail.estimate.errors(detail.reference)[0] if np.isnan(distance).all() else distance
    return np.sqrt(pd.DataFrame(np.square(distance)).mean().to_numpy())


def case_plots(detail: Detail, limits: Limits, feeder_map: FeederMap | None) -> list[Plot]:
    """Where and when the estimate is high, and how it compares with the reference."""
    outcome, estimate, reference, row = detail.outcome, detail.estimate, detail.reference, peak_row(detail)
    labels, when = [escape(str(node)) for node in outcome.nodes], f"{outcome.timestamps[row]}"
    node = int(np.nanargmax(estimate.vm_pu[row])) if not np.isnan(estimate.vm_pu[row]).all() else 0
    plots = []
    if feeder_map is not None:
        by_voltage = _map(feeder_map, detail, outcome.estimate.vm_pu[row], "Viridis", ".3f")
        plots.append(Plot(f"Estimated voltage [pu] at its highest, {when}", by_voltage))
        if reference is not None:
            plots.append(
                Plot("RMS error by bus [pu]", _map(feeder_map, detail, node_errors_pu(detail), "YlOrRd", ".1e"))
            )

    shown = slice(max(0, row - SHOWN_SNAPSHOTS // 2), row + SHOWN_SNAPSHOTS // 2)
    shown_rows = _unbroken(outcome.timestamps, np.arange(len(outcome.timestamps))[shown], row)
    by_phase = np.argsort([str(one.phase) for one in outcome.nodes], kind="stable")
    views: tuple[tuple[str, Any, Any, str | None], ...] = (
        (f"Voltage by bus, {when}", [labels[index] for index in by_phase], (row, by_phase), "bus"),
        (f"Voltage over time at bus {outcome.nodes[node]}", outcome.timestamps[shown_rows], (shown_rows, node), None),
    )
    assert estimate.vm_pu_std is not None
    for title, x, cells, axis in views:
        figure = _banded(x, estimate.vm_pu[cells], estimate.vm_pu_std[cells], "estimated")
        if reference is not None:
            _dots(figure, x, reference.vm_pu[cells], detail.reference_name)
        for limit in (limits.low_pu, limits.high_pu):
            if (
                np.nanmin(estimate.vm_pu[cells], initial=9) - 0.01
                < limit
                < np.nanmax(estimate.vm_pu[cells], initial=0) + 0.01
            ):
                figure.add_hline(limit, line={"dash": "dot", "color": "grey"}, annotation_text="limit")
        plots.append(Plot(title, titled(figure, axis, "magnitude [pu]")))
    if reference is not None:
        for title, x, cells, axis in views:
            figure = _banded(x, 0 * estimate.vm_pu[cells], estimate.vm_pu_std[cells], None)
            _dots(figure, x, (estimate.vm_pu - reference.vm_pu)[cells], f"estimated less {detail.reference_name}")
            plots.append(Plot(title.replace("Voltage", "Error", 1), titled(figure, axis, "error of magnitude [pu]")))
    return plots


def calibration(details: dict[str, Detail]) -> Plot:
    """The share of true values inside a bar, against the share that the bar promises."""
    figure = go.Figure(go.Scatter(x=[0, 1], y=[0, 1], mode="lines", line={"color": "lightgrey"}, showlegend=False))
    for colour, (case, detail) in zip(COLOURS, details.items(), strict=False):
        assert detail.reference is not None
        shares = np.array([detail.estimate.coverage(detail.reference, level) for level in LEVELS], dtype=float)
        for column, name, dash in ((0, "magnitude", "solid"), (1, "angle", "dot")):
            if not np.isnan(shares[:, column]).all():
                figure.add_scatter(
                    x=LEVELS, y=shares[:, column], name=f"{case} {name}", line={"color": colour, "dash": dash}
                )
    figure.update_layout(xaxis_tickformat=".0%", yaxis_tickformat=".0%")
    return Plot("Calibration: honest bars lie on the diagonal", titled(figure, "promised", "covered"))


def training_curves(curve: dict[str, list[float]]) -> list[Plot]:
    """The DipDNN's loss and its validation error."""
    names = {
        "training": ("Training loss of the DipDNN", "loss"),
        "validation": ("Its inverse on validation snapshots", "error [pu]"),
    }
    return [
        lines(
            title,
            [{"step": s, "value": v, "name": key} for s, v in zip(curve["steps"], curve[key], strict=True)],
            "step",
            "value",
            "name",
            ("step", axis),
        )
        for key, (title, axis) in names.items()
        if curve["steps"]
    ]


def _unbroken(timestamps: pd.DatetimeIndex, rows: np.ndarray, inside: int) -> np.ndarray:
    """The rows around one that no gap of days parts from it."""
    stretch = np.cumsum(np.append(False, timestamps[rows][1:] - timestamps[rows][:-1] > pd.Timedelta(days=2)))
    return rows[stretch == stretch[rows == inside]]


def _map(feeder_map: FeederMap, detail: Detail, values: np.ndarray, colours: str, number_format: str) -> go.Figure:
    positions, edges = feeder_map
    by_bus = pd.Series(values, index=[node.bus for node in detail.outcome.nodes]).groupby(level=0).max()
    by_bus = by_bus[by_bus.index.isin(positions)].dropna()
    wires = [[value for a, b in edges for value in (positions[a][axis], positions[b][axis], None)] for axis in (0, 1)]
    figure = go.Figure(go.Scatter(x=wires[0], y=wires[1], mode="lines", line={"color": "#b8c0cc"}, hoverinfo="skip"))
    figure.add_scatter(
        x=[positions[bus][0] for bus in by_bus.index],
        y=[positions[bus][1] for bus in by_bus.index],
        mode="markers",
        hovertext=[f"bus {escape(str(bus))}: {value:{number_format}}" for bus, value in by_bus.items()],
        hoverinfo="text",
        marker={
            "color": by_bus,
            "colorscale": colours,
            "size": 9 if len(by_bus) > 30 else 16,
            "line": {"width": 0.5, "color": "#555"},
            "colorbar": {"thickness": 12, "tickformat": number_format},
        },
    )
    return figure.update_layout(showlegend=False, xaxis_visible=False, yaxis_visible=False)


def _banded(x: Any, centre: np.ndarray, std: np.ndarray, name: str | None) -> go.Figure:
    edge = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "connectgaps": True}
    figure = go.Figure(go.Scatter(x=x, y=centre - SIGMAS_95 * std, showlegend=False, **edge))
    figure.add_scatter(x=x, y=centre + SIGMAS_95 * std, fill="tonexty", fillcolor=BAND_COLOUR, name="95% band", **edge)
    if name:
        figure.add_scatter(x=x, y=centre, name=name, mode="lines", line={"color": COLOURS[0]}, connectgaps=True)
    return figure.update_xaxes(type="category", nticks=20) if isinstance(x, list) else figure


def _dots(figure: go.Figure, x: Any, y: np.ndarray, name: str) -> None:
    figure.add_scatter(x=x, y=y, name=name, mode="markers", marker={"color": COLOURS[1], "size": 5})
