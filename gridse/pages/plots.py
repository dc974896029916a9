"""The plots of a validation or stress test."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gridse.evaluation.findings import Detail
from gridse.pages.charts import COLOURS, curves, lines, titled
from gridse.pages.page import Plot
from gridse.pages.picture import Picture, by_bus, with_limits
from gridse.studies.unbalance import UNBALANCE_LIMIT, unbalance
from gridse.tables.schema import SIGMAS_95, Limits

BAND_COLOUR = "rgba(0, 114, 178, 0.25)"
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


def pictures(detail: Detail, limits: Limits, picture: Picture) -> list[Plot]:
    """The feeder in the snapshot with the highest voltage."""
    nodes, estimate, row = detail.outcome.nodes, detail.outcome.estimate, peak_row(detail)
    vm_pu, when = by_bus(nodes, estimate.vm_pu[row]), str(detail.outcome.timestamps[row])[:16]
    hover = {"voltage": (vm_pu, "{:.4f} pu"), "95% bar": (by_bus(nodes, SIGMAS_95 * estimate.vm_pu_std[row]), "{:.4f}")}
    return [
        picture.map(f"Estimated voltage [pu] at its highest, {when}", vm_pu, hover, "Viridis"),
        picture.profile("Voltage along the feeder at that time", estimate.vm_pu[row], limits),
    ]


def by_node(detail: Detail) -> list[Plot]:
    """True and estimated magnitudes and angles in the snapshot with the highest voltage, as the paper draws them."""
    if detail.reference is None or detail.scored is not None:
        return []
    row, names = peak_row(detail), [escape(str(node)) for node in detail.outcome.nodes]
    series = {detail.reference_name: detail.reference, "gridse": detail.estimate, "DipDNN inverse": detail.analytic}
    return [
        curves(
            f"{title} node by node, {str(detail.outcome.timestamps[row])[:16]}",
            {name: (names, getattr(one, quantity)[row]) for name, one in series.items() if one is not None},
            ("node", axis),
            dotted=list(series)[1:],
            xaxis_type="category",
        )
        for title, quantity, axis in (("Magnitude", "vm_pu", "voltage [pu]"), ("Angle", "va_degree", "angle [°]"))
        if not np.isnan(getattr(detail.reference, quantity)[row]).all()
    ]


def case_plots(detail: Detail, limits: Limits, picture: Picture) -> list[Plot]:
    """How the highest voltage comes and goes, and how the estimate compares with the reference."""
    outcome, estimate, reference, row = detail.outcome, detail.estimate, detail.reference, peak_row(detail)
    assert estimate.vm_pu_std is not None
    node = int(np.nanargmax(estimate.vm_pu[row])) if not np.isnan(estimate.vm_pu[row]).all() else 0
    shown = slice(max(0, row - SHOWN_SNAPSHOTS // 2), row + SHOWN_SNAPSHOTS // 2)
    rows = _unbroken(outcome.timestamps, np.arange(len(outcome.timestamps))[shown], row)
    times, vm_pu, std_pu = outcome.timestamps[rows], estimate.vm_pu[rows, node], estimate.vm_pu_std[rows, node]
    over_time, where = with_limits(_banded(times, vm_pu, std_pu, "estimated"), limits, vm_pu), outcome.nodes[node]
    plots = [Plot(f"Voltage over time at bus {where}", titled(over_time, None, "voltage [pu]"))]
    if reference is None:
        return plots
    _dots(over_time, times, reference.vm_pu[rows, node], detail.reference_name)
    missed = _banded(times, 0 * vm_pu, std_pu, None)
    _dots(missed, times, vm_pu - reference.vm_pu[rows, node], f"estimated less {detail.reference_name}")
    errors_pu, along = by_bus(outcome.nodes, node_errors_pu(detail)), go.Figure()
    distance_pu = picture.distances([one.bus for one in outcome.nodes])
    for name, colour, squares in (
        ("RMS error", COLOURS[1], np.square(estimate.vm_pu - reference.vm_pu)),
        ("stated deviation", COLOURS[0], np.square(estimate.vm_pu_std)),
    ):
        sizes = np.sqrt(pd.DataFrame(squares).mean().to_numpy(np.float32))
        along.add_scatter(x=distance_pu, y=sizes, name=name, mode="markers", marker={"color": colour, "size": 4})
    return [
        *plots,
        Plot(f"Error over time at bus {where}", titled(missed, None, "error of magnitude [pu]")),
        picture.map("RMS error by bus [pu]", errors_pu, {"error": (errors_pu, "{:.1e}")}, "YlOrRd"),
        Plot("Error along the feeder", picture.along(along.update_yaxes(rangemode="tozero"), "of the magnitude [pu]")),
    ]


def unbalance_sentences(detail: Detail) -> list[str]:
    """None unless some bus has three phases."""
    nodes, estimate = detail.outcome.nodes, detail.outcome.estimate
    if not (factors := unbalance(estimate.vm_pu, estimate.va_degree, nodes)):
        return []
    worst, highest = max(factors, key=lambda bus: factors[bus].max()), np.max(list(factors.values()), axis=0)
    sentence = (
        f"The unbalance factor reaches {highest.max():.2%}, at bus {worst}; it passes {UNBALANCE_LIMIT:.0%} "
        f"somewhere in {np.mean(highest > UNBALANCE_LIMIT):.1%} of the snapshots."
    )
    if detail.reference is not None:
        true = np.max(list(unbalance(detail.reference.vm_pu, detail.reference.va_degree, nodes).values()))
        sentence += f" Its true peak is {true:.2%}." * bool(np.isfinite(true))
    return [sentence]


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


def _banded(x: Any, centre: np.ndarray, std: np.ndarray, name: str | None) -> go.Figure:
    edge = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "connectgaps": True}
    figure = go.Figure(go.Scatter(x=x, y=centre - SIGMAS_95 * std, showlegend=False, **edge))
    figure.add_scatter(x=x, y=centre + SIGMAS_95 * std, fill="tonexty", fillcolor=BAND_COLOUR, name="95% band", **edge)
    if name:
        figure.add_scatter(x=x, y=centre, name=name, mode="lines", line={"color": COLOURS[0]}, connectgaps=True)
    return figure


def _dots(figure: go.Figure, x: Any, y: np.ndarray, name: str) -> None:
    figure.add_scatter(x=x, y=y, name=name, mode="markers", marker={"color": COLOURS[1], "size": 5})
