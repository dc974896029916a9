"""The grid that a history shows: its learned graph, with the phase shifts that the angles show."""

from dataclasses import dataclass

import numpy as np

from gridse.learn.start.frames import SHIFT_STEP_RAD, frames
from gridse.learn.start.graph import Graph, learn_graph, learn_phase_graph
from gridse.learn.start.readings import Readings
from gridse.network.arrays import Branches
from gridse.network.coupling import Coupling
from gridse.network.grid import Grid, bus_labels
from gridse.tables.schema import PHASE_ANGLES_DEGREE

NOMINAL_RAD = np.radians(list(PHASE_ANGLES_DEGREE.values()))


@dataclass(frozen=True)
class LearnedGrid:
    """A grid, and what is usual on it."""

    grid: Grid
    x_over_r: float
    mutual_share: tuple[float, float]
    usual_pu: float
    unseen_pu: float
    """A drop that is too small for the history to show."""

    @classmethod
    def of(cls, readings: Readings, phases: np.ndarray | None) -> "LearnedGrid":
        """`phases` are those of a three-phase feeder's nodes. Two of one bus on one phase are the legs of a service."""
        layout, sources = readings.layout, np.array(readings.layout.sources)
        voltages, nominal_rad = readings.voltages(readings.z), np.zeros(len(layout.nodes))
        sites = np.unique([node.bus for node in layout.nodes], return_inverse=True)[1]
        if phases is not None:
            is_first = np.isin(np.arange(len(sites)), np.unique(3 * sites + phases, return_index=True)[1])
            nominal_rad = NOMINAL_RAD[phases] + np.pi * ~is_first
        frame_rad = frames(voltages[:, 0], voltages[:, 1], nominal_rad, sources)
        voltages[:, 1] -= frame_rad
        voltages[:, 1] -= 2 * np.pi * np.round(voltages[:, 1] / (2 * np.pi))
        sample = slice(None, None, 1 + len(voltages) // 500)
        stds = np.ma.masked_array(readings.voltages(readings.std[sample]), np.isnan(voltages[sample]))
        variances = np.square(np.ma.median(stds, axis=0).filled(1))
        flows_mw = readings.z[:, [c.quantity == "p_mw" and c.line is not None for c in layout.channels]]
        read = voltages[:, 0], voltages[:, 1], variances[0], variances[1], readings.s_mva
        if phases is None:
            graph, mutual_share = learn_graph(*read, sources, flows_mw), (0.0, 0.0)
            coupling = Coupling.none(graph.points, len(graph.z_pu))
        else:
            found = learn_phase_graph(*read, phases, sites, sources, flows_mw)
            graph, coupling, mutual_share = found.graph, found.coupling, found.mutual_share
        names, none = bus_labels(layout.nodes, coupling.sites), np.zeros(len(graph.z_pu))
        angles_rad = _angles(graph, coupling, frame_rad)
        turns = np.exp(1j * (angles_rad[graph.from_points] - angles_rad[graph.to_points]))
        grid = Grid(
            shunt_pu=np.zeros(graph.points, dtype=complex),
            sources=sources,
            source_rad=frame_rad[sources],
            branches=Branches(graph.from_points, graph.to_points, graph.z_pu, 0j * none, turns),
            labels=tuple(names[graph.from_points] + ">" + names[graph.to_points]),
            ka_per_pu=none + np.nan,
            rated_ka=none + np.nan,
            tap_std=none,
            coupling=coupling,
        )
        unseen_pu = np.sqrt(np.median(variances[0, variances[0] < 1]) / len(voltages))
        return cls(grid, graph.x_over_r, mutual_share, float(np.nanmedian(voltages[sample, 0])), float(unseen_pu))


def _angles(graph: Graph, coupling: Coupling, frame_rad: np.ndarray) -> np.ndarray:
    """Each bus's angle without load. A junction is behind the same transformers as its site, or else as its feeder."""
    nominal_rad, nodes, sites = NOMINAL_RAD[coupling.phases], np.arange(len(frame_rad)), coupling.sites
    angles_rad, shift_rad = SHIFT_STEP_RAD * np.round(frame_rad / SHIFT_STEP_RAD), np.full(sites.max() + 1, np.nan)
    shift_rad[sites[nodes[::-1]]] = (angles_rad - nominal_rad[nodes])[::-1]
    starts, ends = sites[graph.from_points], sites[graph.to_points]
    while np.isnan(shift_rad[sites]).any():
        is_next = np.isnan(shift_rad[ends]) & ~np.isnan(shift_rad[starts])
        shift_rad[ends[is_next]] = shift_rad[starts[is_next]]
    return np.append(angles_rad, (nominal_rad + shift_rad[sites])[len(nodes) :])
